"""`lock-stale`: sources and a lock that have drifted apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envkit._model.conda import find_subdir, reached, storable_address
from envkit._model.errors import bad_input
from envkit._model.indexes import same_index
from envkit._model.report import Finding
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._model.urls import Reference
from envkit.formats.commands import shown
from envkit.formats.conda_specs import satisfies
from envkit.formats.detection import Format, open_input
from envkit.formats.lock import Lock, Origin
from envkit.formats.packages import LockedPackage, noted, place_of
from envkit.formats.spec import Spec
from envkit.locks.scope import Scope, where


def has_source_hash(origin: Origin, files: Sequence[Path]) -> bool | None:
    """Whether the source has the hash that Poetry or pipenv recorded; None if there is no such hash or file."""
    if not origin.source_hash or len(files) != 1:
        return None
    file = open_input(shown(files[0]))
    if file.format is not (Format.PIPFILE if origin.format is Format.PIPFILE_LOCK else Format.PYPROJECT):
        return None
    return origin.source_hash in origin.format.module.source_hashes(file)


def unsatisfied(scope: Scope, spec: Spec, machines: Sequence[Target], fix: str) -> Iterator[Finding]:
    """What the sources ask for, and the lock does not give."""
    recorded_extras = _extras_by_name(scope.origin.requirements)
    with_address = {one.name for one in (*spec.requirements, *spec.constraints) if one.url}
    asked = [*((one, True) for one in named(scope, spec.requirements)), *((one, False) for one in spec.constraints)]
    offered = [(machine, scope.on(machine)) for machine in machines]
    for requirement, is_required in asked:
        faults: dict[str, list[Target]] = defaultdict(list)
        held = [pair for pair in offered if scope.holds(requirement.marker, pair[0])] if requirement.marker else offered
        applying = [machine for machine, _ in held]
        verdicts: dict[tuple[LockedPackage, ...], str | None] = {}
        for machine, by_name in held:
            entries = tuple(by_name.get(requirement.name, ()))
            if entries not in verdicts:
                verdicts[entries] = _fault(scope, requirement, entries) if entries or is_required else None
            if fault := verdicts[entries]:
                faults[fault].append(machine)
        if applying and is_required and not faults:
            faults = dict.fromkeys(_changed_form(scope, requirement, recorded_extras, with_address), applying)
        if faults:
            reasons = "; ".join(f"it {fault}{where(affected, applying)}" for fault, affected in faults.items())
            message = f"{scope.name} does not satisfy {requirement.located}: {reasons}"
            yield Finding("lock-stale", "error", requirement.name or str(requirement), message, (fix,))
    yield from _from_other_index(scope, spec, machines, fix)


def _from_other_index(scope: Scope, spec: Spec, machines: Sequence[Target], fix: str) -> Iterator[Finding]:
    """Packages that the sources tie to one index, and the lock takes from another."""
    for tie in spec.indexes.ties:
        index = next((one for one in spec.indexes.declared if one.name == tie.index), None)
        rivals = {
            other.index for other in spec.indexes.ties if (other.package, other.marker) == (tie.package, tie.marker)
        }
        # A folder, the site's own index and a choice between extras leave nothing certain to compare.
        if index is None or index.flat or not index.url.startswith("http") or len(rivals) > 1:
            continue
        applying = (machine for machine in machines if scope.holds(tie.marker, machine))
        for entries in (scope.on(machine).get(tie.package, ()) for machine in applying):
            urls = [one.entry.index for one in entries if one.entry and one.entry.index]
            if urls and not any(same_index(url, index.url) for url in urls):
                message = f"{scope.name} takes {tie.package} from {urls[0]}, and {tie.origin} ties it to {index.url}"
                yield Finding("lock-stale", "error", tie.package, message, (fix,))
                break


def dropped(scope: Scope, spec: Spec, sources: str, machines: Sequence[Target], fix: str) -> Iterator[Finding]:
    """What the lock was made from, and the sources no longer ask for."""
    requirements = named(scope, spec.requirements)
    still_named = _extras_by_name(requirements)
    gone: dict[tuple[str, str], list[Target]] = defaultdict(list)
    for machine in machines:
        wanted = _extras_by_name([one for one in requirements if scope.holds(one.marker, machine)])
        # Where markers are not recorded, only a name that is gone altogether counts.
        wanted = wanted if scope.origin.exact else still_named
        for name, extras in _extras_by_name(
            [r for r in scope.origin.requirements if scope.holds(r.marker, machine)]
        ).items():
            if name not in wanted:
                gone[name, name].append(machine)
            elif lost := extras - wanted[name]:
                gone[name, f"{name}[{','.join(sorted(lost))}]"].append(machine)
    for (name, what), affected in gone.items():
        only = where(affected, machines) if name in still_named else ""
        message = f"{scope.name} was made from {what}, which is no longer asked for{only} in {sources}"
        yield Finding("lock-stale", "error", name, message, (fix,))


def wrong_python(scope: Scope, spec: Spec, source: str, fix: str) -> Iterator[Finding]:
    for target in scope.lock.targets:
        if spec.requires_python and not spec.requires_python.contains(target.python_version.full):
            message = f"{scope.name} is for Python {target.python}, but {source} needs Python {spec.requires_python}"
            yield Finding("lock-stale", "error", "python", message, (f"{fix} --python VERSION",))


def conda_changes(scope: Scope, specs: Mapping[str, Spec], fix: str) -> Iterator[Finding]:
    """How conda's own part of an environment.yml and of its lock differ."""
    lock, files = scope.lock, {name: spec for name, spec in specs.items() if spec.is_conda}
    if not files:
        return
    if lock.conda is None:
        problem = f"it asks for conda packages, which {scope.name} cannot hold"
        raise bad_input(next(iter(files)), problem, f"lock it, and check the conda-lock.yml against {scope.name}")
    platforms = defaultdict(list)
    for target in lock.targets:
        for fault in _conda_faults(lock, files, target, whole=len(files) == len(specs) >= len(lock.sources)):
            platforms[fault].append(find_subdir(target) or "")
    for (subject, words), affected in platforms.items():
        only = f" for {join_words(dict.fromkeys(affected))}" if len(affected) < len(lock.targets) else ""
        yield Finding("lock-stale", "error", subject, f"{scope.name} {words}{only}", (fix,))
    for subject, words in _changed_settings(lock, files):
        yield Finding("lock-stale", "error", subject, f"{scope.name} {words}", (fix,))


def named(scope: Scope, requirements: Sequence[Requirement]) -> list[Requirement]:
    """Give a bare path or URL the name of the lock's entry that came from there."""
    names = {one.place: one.name for one in scope.lock.packages if one.address}
    return [
        one if one.name else replace(one, name=names.get(place_of(Reference.parse(one.url or "")), ""))
        for one in requirements
    ]


def _extras_by_name(requirements: Sequence[Requirement]) -> dict[str, frozenset[str]]:
    extras: dict[str, frozenset[str]] = {}
    for requirement in requirements:
        extras[requirement.name] = extras.get(requirement.name, frozenset()) | requirement.extras
    return extras


def _fault(scope: Scope, requirement: Requirement, entries: Sequence[LockedPackage]) -> str | None:
    """None if any of the entries will do."""
    if not entries:
        return f"has no {requirement.name or 'package from there'}"
    if requirement.name in scope.origin.overridden:
        return None
    faults = [_entry_fault(requirement, entry) for entry in entries]
    return None if None in faults else faults[0]


def _entry_fault(requirement: Requirement, entry: LockedPackage) -> str | None:
    if requirement.url:
        wanted = Reference.parse(requirement.url)
        if entry.address is None or entry.place != place_of(wanted):
            return f"takes {entry.name} from {entry.address.url if entry.address else 'an index'}"
        revision = wanted.revision
        # A compiled file keeps the commit alone, which cannot be held against a branch or a tag offline.
        unknowable = entry.address.revision == entry.commit and not _is_commit(revision)
        is_that_commit = revision and (entry.commit or "").startswith(revision)
        if revision != entry.address.revision and not is_that_commit and not unknowable:
            return f"has {entry}"
    elif entry.version and not requirement.specifier.contains(entry.version, prereleases=True):
        return f"has {entry}"
    kinds = tuple({digest.partition(":")[0] for digest in entry.hashes}) if requirement.hashes else ()
    allowed = {digest.lower() for digest in requirement.hashes if digest.startswith(kinds)}
    if allowed and allowed.isdisjoint(entry.hashes):
        return f"has other hashes of {entry}"
    if requirement.extras and (lacking := sorted(requirement.extras & noted(entry.entry, "lacking-extras"))):
        return f"lacks the packages of {entry.name}'s extra {join_words(lacking)}"
    return None


def _changed_form(
    scope: Scope, requirement: Requirement, recorded_extras: dict[str, frozenset[str]], with_address: set[str]
) -> Iterator[str]:
    """Changes that a pin's version does not show, and the recorded inputs do."""
    name, entries = requirement.name, scope.lock.by_name.get(requirement.name, ())
    locked_extras = recorded_extras.get(name, frozenset()).union(*(entry.requires for entry in entries))
    if scope.origin.exact and (added := sorted(requirement.extras - locked_extras)):
        yield f"was made without {name}'s extra {join_words(added)}"
    if scope.is_own and name in recorded_extras and not requirement.url and with_address.isdisjoint({name, ""}):
        yield from (f"takes {name} from {entry.address.url}" for entry in entries if entry.address)


def _is_commit(revision: str | None) -> bool:
    return revision is not None and len(revision) >= 7 and not revision.strip("0123456789abcdef")


def _conda_faults(lock: Lock, files: Mapping[str, Spec], target: Target, whole: bool) -> Iterator[tuple[str, str]]:
    packages = lock.conda.on(find_subdir(target), lock.groups) if lock.conda else {}
    wanted = [one for spec in files.values() for one in spec.dependencies_on(target) if not one.name.startswith("__")]
    for one in wanted:
        package = packages.get(one.name)
        if package is None or not satisfies(one, package.version, package.build):
            yield one.name, f"does not satisfy {one.located}: it has {package or f'no {one.name}'}"
        elif one.channel and f"/{one.channel.rpartition('://')[2].strip('/')}/" not in package.url:
            yield one.name, f"does not satisfy {one.located}: it takes {one.name} from another channel"
    implied = [] if lock.origin.format is Format.PIXI_LOCK else ["python", "pip"]
    unneeded = packages.keys() - reached(packages, [*implied, *(one.name for one in wanted)]).keys()
    whole &= lock.origin.format is not Format.CONDA_LIST  # which does not say what needs what
    topmost = unneeded.difference(*(packages[name].depends for name in unneeded))
    for name in sorted(topmost) if whole else ():
        yield name, f"holds {name}, which nothing in {join_words(files, 'or')} leads to"


def _changed_settings(lock: Lock, files: Mapping[str, Spec]) -> Iterator[tuple[str, str]]:
    assert lock.conda
    names = join_words(files)
    channels = [*dict.fromkeys(storable_address(one) for spec in files.values() for one in spec.channels)]
    locked, is_pixis = [*map(storable_address, lock.conda.channels)], lock.origin.format is Format.PIXI_LOCK
    if is_pixis:  # which records an address for each name
        locked = [next((name for name in channels if url.endswith(f"/{name}")), url) for url in locked]
        wanted = {subdir for spec in files.values() for subdir in spec.platforms}
        for subdir in sorted(lock.conda.content_hashes.keys() - wanted):
            yield subdir, f"is for {subdir}, which is none of the platforms of {names}"
    if (lock.sources or (is_pixis and locked)) and channels != locked:
        yield (
            "channels",
            f"was made from the channels {', '.join(lock.conda.channels)}, and {names} has {', '.join(channels)}",
        )
    variables = {name: value for spec in files.values() for name, value in spec.env_vars.items()}
    if "targets" in lock.table and variables != lock.table.get("variables", {}):  # conda-lock itself keeps none
        yield "variables", f"does not have the variables that {names} sets"
    asking = [spec for spec in files.values() if spec.dependencies or not is_pixis]  # pixi omits what is empty
    for subdir in sorted({one for spec in asking for one in spec.platforms} - lock.conda.content_hashes.keys()):
        yield subdir, f"is not for {subdir}, one of the platforms of {names}"
