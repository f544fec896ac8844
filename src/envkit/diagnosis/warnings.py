"""What resolves but deserves a word: yanked releases, source builds, and packages that do not go together."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit._model.releases import Release
from envkit._model.report import Finding
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_some, join_words
from envkit._solver import Pin
from envkit._solver.ranking import is_yanked
from envkit._solver.view import extras_named
from envkit.compatibility.cuda import TORCH_FAMILY, named_cuda
from envkit.compatibility.mismatch import why_unfit
from envkit.compatibility.names import OS_NAMES, dotted
from envkit.compatibility.packages import Incompatibility, Package, incompatibilities, torch_of
from envkit.diagnosis.edits import Change
from envkit.diagnosis.fixes import PinFix, harmless, nearest_releases, smallest_first
from envkit.diagnosis.gpu import judge_gpu, one_cuda_fixes
from envkit.diagnosis.missing import FOREIGN_PACKAGES, PLACEHOLDERS, in_stdlib, mistaken_name
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.releases import has_wheel
from envkit.diagnosis.unfit import pin_fixes, unfit_finding

_FIRST_STRICT_PIP = Version("24.1")


def pin_warnings(problem: Problem) -> Iterator[Finding]:
    """What a user should know about each chosen package."""
    for pin in problem.solution.pins.values():
        if pin.kind == "unfit" or problem.target not in pin.targets:
            continue
        if trap := _trap(problem, pin):
            yield trap
            continue
        if pin.release and is_yanked(pin.release):
            reason = next(filter(None, (file.yanked for file in pin.release.files)), "no reason was given")
            message = f"{problem.describe_pin(pin.name)} was yanked by its maintainers: {reason}"
            yield Finding("yanked", "warning", pin.name, message, pin_fixes(problem, pin.required_by, pin.release))
        if pin.kind == "source" and pin.release and not has_wheel(pin.release, problem.target):
            yield from _source_build(problem, pin)
        elif pin.metadata is None:
            line = pin.direct.requirement if pin.direct else pin.required_by[0]  # which may name no package
            message = f"what {problem.describe(line)} requires is unknown without building or downloading it"
            yield Finding("dependencies-unknown", "warning", line.name or str(line), message)
        yield from _unasked_prerelease(problem, pin)
        yield from _other_build(problem, pin)
        yield from extra_warnings(problem, pin)


def _unasked_prerelease(problem: Problem, pin: Pin) -> Iterator[Finding]:
    if pin.release is None or not pin.version.is_prerelease or problem.catalog.settings.pre:
        return
    invited = any(limit.specifier.prereleases for limit in (*pin.required_by, *problem.constraints(pin.name)))
    own = (release for release in problem.catalog.releases(pin.name) if release.source == pin.release.source)
    if not invited and any(not release.version.is_prerelease for release in own):
        message = f"{problem.describe_pin(pin.name)} is taken because only a pre-release fits"
        yield Finding("pre-release", "warning", pin.name, message)


def _other_build(problem: Problem, pin: Pin) -> Iterator[Finding]:
    """Who names an index of torch's builds means those, and not the plain one that a later source falls back on."""
    if pin.name not in TORCH_FAMILY or pin.release is None or pin.version.local:
        return
    rank, line = pin.release.rank, problem.line_for(pin.name)
    for build in (r for r in problem.catalog.releases(pin.name) if r.version.local and r.rank < rank and r.wheels):
        mismatch = why_unfit(build.wheels, problem.target)
        if mismatch is None or mismatch.code not in ("wrong-os", "wrong-arch"):
            message = (
                f"{problem.describe_pin(pin.name)} is the plain build from {pin.release.source}\n"
                f"{build.source} is asked first, and none of its +{build.version.local} builds suits the target and "
                "the other requirements."
            )
            nearest = nearest_releases(problem, line, pin.version, suits=lambda release: release.rank < rank)
            yield Finding("local-version", "warning", pin.name, message, smallest_first(nearest))
            return


def extra_warnings(problem: Problem, pin: Pin) -> Iterator[Finding]:
    """An extra that the release lacks adds nothing: `jax[cuda12-pip]` gives a JAX with no CUDA."""
    asking = [line for line in pin.required_by if line.extras and (line.parent or line.applies_to(problem.target))]
    if pin.metadata is None or not asking:
        return
    # Old metadata names its extras only in markers.
    known = pin.metadata.extras.union(*map(extras_named, pin.metadata.requires))
    for line in asking:
        if unknown := sorted(line.extras - known):
            names = f"extra{'s' * (len(unknown) > 1)} {join_words(unknown)}"
            message = f"{problem.describe(line)} asks for the {names}, which {pin} does not have, so nothing is added"
            message += f"\nIts extras are {join_some(sorted(known), 20)}." if known else "\nIt has no extras."
            written = line in problem.spec.requirements
            fixes = _extra_fixes(problem, line, known) if written and not line.url else []
            yield Finding("unknown-extra", "warning" if written else "info", pin.name, message, fixes)


def _extra_fixes(problem: Problem, line: Requirement, known: frozenset[str]) -> list[str]:
    def meant(extra: str) -> list[str]:
        shortened = sorted((other for other in known if extra.startswith(f"{other}-")), key=len)
        return [extra] if extra in known else shortened[-1:] or get_close_matches(extra, known, 1)

    respelt = dataclasses.replace(line, extras=frozenset(each for extra in line.extras for each in meant(extra)))
    action = f"if you meant {respelt}, write that" if respelt.extras - line.extras else f"write {respelt}"
    return [problem.fix(action, problem.attempt(Change(((line, respelt),))))]


def _trap(problem: Problem, pin: Pin) -> Finding | None:
    """A name that is on the index, but is not what the user is after."""
    line = pin.required_by[0]
    if pin.release is None or pin.kind != "source":
        return None
    if pin.name in PLACEHOLDERS:
        return mistaken_name(problem, line, "warning" if pin.version == Version("0") else "error")  # sklearn 0.0 builds
    suspect = in_stdlib(pin.name, problem.target) or pin.name in FOREIGN_PACKAGES
    return mistaken_name(problem, line, "warning") if suspect and line in problem.spec.requirements else None


def _source_build(problem: Problem, pin: Pin) -> Iterator[Finding]:
    assert pin.release
    mismatch = why_unfit(pin.release.wheels, problem.target)
    limits = [*pin.required_by, *problem.constraints(pin.name)]
    lines, fixes = [f"{problem.describe_pin(pin.name)} will be built from source"], []
    lines[0] += ", which usually takes a compiler and may fail" if mismatch else ": that release has no wheels"
    if mismatch and mismatch.code == "wrong-os":
        # Wheels for systems that lack a compiler, and source for the rest, is how such a project means to be installed.
        lines.append(f"That release has a source archive, and no wheel for {OS_NAMES[problem.target.system.os]}.")
        fixes = pin_fixes(problem, limits, pin.release)
    elif mismatch:
        yield unfit_finding(problem, limits, pin.release, mismatch, "warning")
    if pin.metadata is None:
        lines.append("Its dependencies cannot be known without building it, so they were not checked.")
    elif mismatch:
        lines.append("Its dependencies were read from a wheel for another target; a build may differ.")
    yield Finding("source-build", "warning", pin.name, "\n".join(lines), fixes)


def incompatible_pins(problem: Problem) -> Iterator[Finding]:
    """The chosen packages that are unlikely to run together, with fixes that were tried."""
    packages = problem.packages()
    for fault in incompatibilities(packages, problem.target):
        yield _incompatible(fault, packages, problem.describe_pin, _cures(problem, fault))


def locked_warnings(packages: Mapping[str, Package], target: Target, lock: str) -> list[Finding]:
    """The packages of a ready lock that are unlikely to run together. No index is asked, so no fix is tried."""

    def describe(name: str) -> str:
        return f"{name}=={packages[name].version} ({lock})"

    faults = incompatibilities(packages, target)
    return [_incompatible(fault, packages, describe, [], ", and lock again") for fault in faults]


def _incompatible(
    fault: Incompatibility,
    packages: Mapping[str, Package],
    describe: Callable[[str], str],
    fixes: list[str],
    then: str = "",
) -> Finding:
    name, other = fault.name, fault.other
    one, two = describe(name), describe(other)
    if fault.kind == "numpy":
        code, advice = "abi-mismatch", f"require numpy<2, or a later {name}"
        message = f"{one} was compiled before NumPy 2, and is unlikely to work beside {two}"
        message += "\nCode that is compiled against NumPy 1 fails when it loads NumPy 2."
    elif fault.kind == "torch":
        code, advice = "abi-mismatch", f"require torch{fault.needs}, or the {name} that was released with this torch"
        series = dotted(torch_of(name, packages[name].version)) + " and later" * fault.needs.startswith(">")
        message = f"{one} is made for torch {series}, and is unlikely to load beside {two}"
    elif fault.kind == "twin":
        code, advice = "package-clash", f"keep only one of {name} and {other}"
        message = f"{one} and {two} are builds of the same modules, and overwrite each other's files"
    else:
        code, library = "cuda-mixed", "CUDA" if fault.kind == "cuda" else "cuDNN"
        advice = f"take releases of both that are built for one major version of {library}"
        message = f"{one} is for {library} {fault.majors[0]}, but {two} is for {library} {fault.majors[1]}"
        message += "\nEach may run alone. Their libraries can overwrite each other, or clash in one process."
    return Finding(code, "warning", name, message, fixes or [f"{advice}{then} (not tried)"])


def _cures(problem: Problem, fault: Incompatibility) -> list[str]:
    if fault.kind == "twin":
        lines = [line for line in problem.wanted if line.name in (fault.name, fault.other)]
        trials = [(line, problem.attempt(problem.replacing(line, None))) for line in lines]
        cured = [(line, trial) for line, trial in trials if trial.solution and line.name not in trial.solution.pins]
        return [problem.fix(f"remove {line.located}", trial) for line, trial in cured]
    if not fault.needs:
        return one_cuda_fixes(problem, fault) if fault.kind == "cuda" else []
    pinned = {line.name for line in problem.wanted if line.pinned_version or line.url}
    fixes: list[PinFix] = []
    if fault.other not in pinned:
        # A limit on a package that nobody pinned leaves every pin as it is, so it comes first.
        trial = harmless(problem, problem.attempt(problem.limiting(fault.other, fault.needs)), fault.name)
        fixes += [PinFix((), problem.fix(f"require {fault.other}{fault.needs}", trial))] if trial.solution else []
    for name in (fault.name, fault.other) if fault.other in pinned else (fault.name,):
        # An old compiled package is old because of what requires it; torch's companions are chosen by themselves.
        own = problem.line_for(name)
        line = problem.solution.chain(name)[0] if fault.kind == "numpy" and name == fault.name else own
        if (pin := problem.solution.pins[line.name]).release:
            nearest = nearest_releases(problem, line, pin.version, clearing=name, suits=partial(_may_cure, fault, pin))
            fixes += [fix._replace(size=(line.name in pinned, *fix.size)) for fix in nearest]
    return smallest_first(fixes)


def _may_cure(fault: Incompatibility, pin: Pin, release: Release) -> bool:
    """What the version alone rules out need not be solved for."""
    if pin.name == fault.other:
        return release.version in SpecifierSet(fault.needs)
    return fault.kind != "numpy" or release.version > pin.version


def gpu_warnings(problem: Problem, unresolved: Mapping[str, tuple[Version, str]]) -> list[Finding]:
    """`unresolved` holds the pins that are blocked, with where they were written: their builds are judged too."""
    pins = {name: pin for name, pin in problem.solution.pins.items() if problem.target in pin.targets}
    versions = {name: pin.version for name, pin in pins.items()} | {name: pin[0] for name, pin in unresolved.items()}
    if not any(
        name.startswith(("torch", "nvidia-", "cuda-")) or named_cuda(f"{name}-{v.local}")
        for name, v in versions.items()
    ):
        return []
    return judge_gpu(
        versions,
        problem.target,
        describe=lambda name: unresolved[name][1] if name in unresolved else problem.describe_pin(name),
        problem=problem,
    )


def refused_by_pip(problem: Problem) -> Iterator[Finding]:
    """Releases that envkit installs, but whose metadata a current pip rejects."""
    pip = problem.target.pip
    if pip and Version(pip) < _FIRST_STRICT_PIP:
        return
    for pin in problem.solution.pins.values():
        if pin.release and pin.metadata and pin.metadata.malformed:
            message = (
                f"{problem.describe_pin(pin.name)} has a malformed requirement, `{pin.metadata.malformed[0]}`\n"
                f"pip {_FIRST_STRICT_PIP} and later pass such a release over, and uv some of them; envkit installs it."
            )
            fixes = ("install it with envkit, or with `pip<24.1` (not tried)",)
            yield Finding("pip-too-new", "error" if pip else "warning", pin.name, message, fixes)
