"""`lock-stale` and `lock-uncovered` for conda's own part of an environment.yml and a conda-lock.yml."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from envkit._model.conda import CondaSpec, find_subdir, reached, storable_address
from envkit._model.errors import bad_input
from envkit._model.report import Finding
from envkit._model.spec import Spec
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit.formats.conda_specs import satisfies
from envkit.locks.conda.lock import CondaLock
from envkit.locks.readers.shape import AnyLock


def stale(lock: AnyLock, specs: Mapping[str, Spec], fix: str) -> Iterator[Finding]:
    files = {name: spec for name, spec in specs.items() if isinstance(spec, CondaSpec)}
    if not files:
        return
    if lock.conda is None:
        problem = f"it asks for conda packages, which {lock.name} cannot hold"
        raise bad_input(next(iter(files)), problem, f"lock it, and check the conda-lock.yml against {lock.name}")
    conda, platforms = lock.conda.including([entry["category"] for entry in lock.conda.entries]), defaultdict(list)
    for target in conda.targets:
        for fault in _faults(conda, files, target, whole=len(files) == len(specs) >= len(lock.sources)):
            platforms[fault].append(find_subdir(target) or "")
    for (subject, words), affected in platforms.items():
        scope = f" for {join_words(dict.fromkeys(affected))}" if len(affected) < len(conda.targets) else ""
        yield Finding("lock-stale", "error", subject, f"{lock.name} {words}{scope}", (fix,))
    for subject, words in _changed_settings(conda, files):
        yield Finding("lock-stale", "error", subject, f"{lock.name} {words}", (fix,))


def _faults(lock: CondaLock, files: Mapping[str, CondaSpec], target: Target, whole: bool) -> Iterator[tuple[str, str]]:
    packages = lock.conda_on(find_subdir(target))
    wanted = [one for spec in files.values() for one in spec.dependencies_on(target) if not one.name.startswith("__")]
    for one in wanted:
        package = packages.get(one.name)
        if package is None or not satisfies(one, package.version, package.build):
            yield one.name, f"does not satisfy {one.located}: it has {package or f'no {one.name}'}"
        elif one.channel and f"/{one.channel.rpartition('://')[2].strip('/')}/" not in package.url:
            yield one.name, f"does not satisfy {one.located}: it takes {one.name} from another channel"
    unneeded = packages.keys() - reached(packages, ["python", "pip", *(one.name for one in wanted)]).keys()
    topmost = unneeded.difference(*(packages[name].depends for name in unneeded))
    for name in sorted(topmost) if whole else ():
        yield name, f"holds {name}, which nothing in {join_words(files, 'or')} leads to"


def _changed_settings(lock: CondaLock, files: Mapping[str, CondaSpec]) -> Iterator[tuple[str, str]]:
    names = join_words(files)
    channels = [*dict.fromkeys(storable_address(one) for spec in files.values() for one in spec.channels)]
    if lock.sources and channels != [*map(storable_address, lock.channels)]:
        yield (
            "channels",
            f"was made from the channels {', '.join(lock.channels)}, and {names} has {', '.join(channels)}",
        )
    variables = {name: value for spec in files.values() for name, value in spec.env_vars.items()}
    if "targets" in lock.table and variables != lock.table.get("variables", {}):  # conda-lock itself keeps none
        yield "variables", f"does not have the variables that {names} sets"
    for subdir in sorted({one for spec in files.values() for one in spec.platforms} - lock.content_hashes.keys()):
        yield subdir, f"is not for {subdir}, one of the platforms of {names}"


def uncovered(lock: AnyLock, targets: Sequence[Target]) -> Iterator[Finding]:
    """A platform that the lock lacks altogether is reported as it is for any lock."""
    for target in targets:
        if lock.conda and lock.is_meant_for(target):
            brought = lock.conda.as_installed(target).python_version
            faults = [(one.subject, one.message, one.fixes) for one in lock.conda.unfit_for(target)]
            if target.python_version not in (brought, brought._replace(patch=None)):
                fix = f"{lock.relock} --python {target.python}"
                faults.append(("python", f"{lock.name} brings Python {brought}, so it is not for {target}", (fix,)))
            yield from (Finding("lock-uncovered", "error", *fault) for fault in faults)
