"""Findings for a release with no wheel for the target, and the changes to the target that would help."""

import dataclasses
from collections.abc import Sequence

from packaging.markers import Marker

from envkit._model.releases import Release
from envkit._model.report import Finding, Severity
from envkit._model.spec import Requirement
from envkit._model.target import Platform, Target
from envkit._model.threads import Pool
from envkit.compatibility.mismatch import PYTHON_CAUSES, Mismatch
from envkit.compatibility.names import OS_NAMES, arch_name, base_name, dotted, python_names
from envkit.compatibility.nearest import RELEASED_PYTHONS, nearest_platform, same_flavour
from envkit.compatibility.packages import known_twins
from envkit.compatibility.tags import fits
from envkit.diagnosis.edits import with_versions
from envkit.diagnosis.fixes import nearest_releases, root_fixes, smallest_first
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.releases import allowed, has_wheel, installable

_SYS_PLATFORMS = {"linux": "linux", "macos": "darwin", "windows": "win32"}


def unfit_finding(
    problem: Problem, limits: Sequence[Requirement], release: Release | None, mismatch: Mismatch, severity: Severity
) -> Finding:
    """`release` is None for a wheel named by its path or URL."""
    first = limits[0]
    name, who = first.name or mismatch.filename, problem.describe(first)
    lines = [f"{who} {mismatch.reason}"]
    has_source = release is not None and release.sdist is not None and fits(release.sdist, problem.target)
    if severity == "warning" or has_source:
        lines = [f"{who} has no wheel for the target: {wheel_words(mismatch)}"]
    if release and first.pinned_version is None:
        nearest = f"The allowed release that comes nearest is {release.version}."
        lines += [] if mismatch.code.startswith("wrong-") else [nearest]
        lines += [f"It is also held to {problem.describe(limit)}." for limit in limits[1:] if limit.specifier][:3]
    fixes = _marker_fix(problem, first, release, mismatch) if release else []
    if release and mismatch.code == "pip-too-old":
        fixes += _target_fixes(problem, limits, mismatch)
    if release:
        fixes += pin_fixes(problem, limits, release)
    if release and mismatch.code != "pip-too-old":
        fixes += _target_fixes(problem, limits, mismatch)
    if release is None:
        fixes += wheel_fixes(mismatch, problem.target)
    if has_source and severity == "error":
        fixes.append("drop --only-binary, to build it from its source archive (not tried)")
    return Finding(mismatch.code, severity, name, "\n".join(lines), tuple(fixes))


def wheel_words(mismatch: Mismatch) -> str:
    """Why no wheel fits a release that has a source archive too, and so is not made for other systems alone."""
    return f"{'each of its wheels' if mismatch.code == 'wrong-os' else 'it'} {mismatch.reason}"


def pin_fixes(problem: Problem, limits: Sequence[Requirement], release: Release) -> list[str]:
    """Releases with a wheel: of the project itself where the limits allow one, or else of what requires it."""
    if limits[0] in problem.spec.requirements:
        nearest = smallest_first(nearest_releases(problem, limits[0], release.version))
        return [*_prebuilt_twin(problem, limits[0], release), *nearest]
    releases = allowed(problem.catalog.releases(release.name), limits)
    if any(has_wheel(other, problem.target) for other in releases):
        own = nearest_releases(problem, Requirement(release.name), release.version, clearing=release.name)
        if own:
            return smallest_first(own)
    return smallest_first(root_fixes(problem, next((limit for limit in limits if limit.specifier), limits[0])))


def _prebuilt_twin(problem: Problem, line: Requirement, release: Release) -> list[str]:
    """`psycopg2-binary` for `psycopg2`. Only a known twin: anybody may publish under such a name."""
    name = f"{line.name}-binary"
    if name not in known_twins(line.name):
        return []
    twin = dataclasses.replace(with_versions(line, str(line.specifier)), name=name)
    trial = problem.attempt(problem.replacing(line, twin))
    if trial.solution is None or trial.solution.pins[name].kind != "wheel" or release.name in trial.solution.pins:
        return []
    return [problem.fix(f"use {twin}, the same code with wheels", trial)]


def wheel_fixes(mismatch: Mismatch, target: Target) -> list[str]:
    """For a lone wheel, whose name is all there is to go by."""
    project, version = mismatch.filename.split("-")[:2]
    fixes = [f"{change_words(mismatch, target)} (the wheel fits then)"] if mismatch.target else []
    return [*fixes, f"get the wheel of {project} {version} for {target}, if there is one (not tried)"]


def change_words(mismatch: Mismatch, target: Target) -> str:
    """What to do to turn `target` into the one that fits."""
    changed = mismatch.target or target
    system, steps = changed.system, []
    for code in mismatch.codes:
        if code == "pip-too-old":
            steps.append(f"upgrade pip to {changed.pip} or later")
        elif code in PYTHON_CAUSES:
            python = changed.python_version
            own_minor = python.minor == target.python_version.minor and code == "python-too-old"
            steps.append(f"use {'a later patch of ' if own_minor else ''}{python_names([python])}")
        elif code == "wrong-os":
            steps.append(f"run it on {OS_NAMES[system.os]}")
        elif code == "wrong-arch":
            steps.append(f"use a Python for {arch_name(system.arch)}")
        else:
            where = "a system" if system.os == "macos" else "a system or container"
            steps.append(f"use {where} with {base_name(system)} {dotted(system.version)} or later")
    return ", and ".join(steps)


def _target_fixes(problem: Problem, limits: Sequence[Requirement], mismatch: Mismatch) -> list[str]:
    if mismatch.target is None or mismatch.code == "wrong-os":
        return []
    other_python = mismatch.target.python_version != problem.target.python_version._replace(patch=None)
    only_python = other_python and PYTHON_CAUSES.issuperset(mismatch.codes)
    if only_python and (fix := _python_fix(problem, limits, mismatch.target)):
        return [fix]
    alike = {name for name, cause in problem.blocked.items() if cause in mismatch.codes}
    trial = problem.attempt(clearing=alike | {limits[0].name}, target=mismatch.target)
    if other_python:
        side = _side(mismatch.target, problem.target)
        opposed = {"older": "python-too-old", "newer": "python-too-new"}[side] in problem.blocked.values()
        # Where that Python only moves the trouble to another package, the next fix would be to move back.
        moved_on = problem.newly_compiled(trial.solution) if trial.solution else not trial.untried
        if opposed or (only_python and moved_on and len(alike) <= 1):
            return []
        if not problem.may_move("python", {side: trial}):
            return []
    failure = "tried: this package fits then, but something else still does not"
    return [problem.fix(change_words(mismatch, problem.target), trial, "everything then resolves as written", failure)]


def _side(other: Target, target: Target) -> str:
    return "older" if other.python_version.minor < target.python_version.minor else "newer"


def _python_fix(problem: Problem, limits: Sequence[Requirement], nearest: Target) -> str | None:
    """Every Python on which the set resolves as pinned, with a wheel of this package."""
    name, catalog, target = limits[0].name, problem.catalog, problem.target
    alike = {blocked for blocked, cause in problem.blocked.items() if cause in PYTHON_CAUSES} | {name}
    aside = problem.blocked.keys() - alike
    lines = [line for line in problem.wanted if not line.url and line.name not in aside]
    releases = allowed(catalog.releases(name), limits)

    def promising(other: Target) -> bool:
        """What the listings say saves solving for most Pythons."""
        choices = (
            allowed(catalog.releases(line.name, line.pinned_version), [line])
            for line in lines
            if line.applies_to(other)
        )
        return any(has_wheel(release, other) for release in releases) and all(
            any(installable(release, other, catalog.settings) for release in choice) for choice in choices
        )

    own = target.python_version._replace(patch=None)
    pythons = [python for python in RELEASED_PYTHONS if python != own and same_flavour(python, nearest.python_version)]
    others = [dataclasses.replace(target, python=str(python), abi=None, markers={}) for python in pythons]
    opposite = {"python-too-new": "older", "python-too-old": "newer"}
    sides = {opposite[cause] for cause in problem.blocked.values() if cause in opposite}
    others = list(filter(promising, others)) if len(sides) < 2 else []
    with Pool(4) as pool:
        trials = zip(others, pool.map(lambda other: problem.attempt(clearing=alike, target=other), others), strict=True)
        resolved = {other: trial for other, trial in trials if trial.solution}
    # A Python on which another package must be compiled will do only for want of a better one.
    clean = {other: t for other, t in resolved.items() if t.solution and not problem.newly_compiled(t.solution)}
    resolved = clean or (resolved if problem.blocked else {})
    movable = problem.may_move("python", {_side(other, target): other for other in resolved})
    resolved = {other: trial for other, trial in resolved.items() if _side(other, target) in movable}
    if not resolved:
        return None
    names = python_names((other.python_version for other in resolved), "or")
    return problem.fix(f"use {names}", next(iter(resolved.values())), "everything resolves there as written")


def _marker_fix(problem: Problem, line: Requirement, release: Release, mismatch: Mismatch) -> list[str]:
    """For a package of other systems alone. One with a source archive is meant to be built where it has no wheel."""
    if mismatch.code != "wrong-os" or line not in problem.spec.requirements or release.sdist:
        return []
    own = problem.target.system
    systems = {_os_of(own, wheel.tags or "") for wheel in release.wheels} - {None}
    if own.os in systems:
        return []
    only = next(iter(systems)) if len(systems) == 1 else None
    marker = f'sys_platform == "{_SYS_PLATFORMS[only]}"' if only else f'sys_platform != "{_SYS_PLATFORMS[own.os]}"'
    marked = dataclasses.replace(line, marker=Marker(f"({line.marker}) and {marker}" if line.marker else marker))
    action = f"if {OS_NAMES[own.os]} can do without it, write `{line}; {marked.marker}`"
    trial = problem.attempt(problem.replacing(line, marked))
    return [problem.fix(action, trial, "the rest resolves without it", "tried: something else still requires it")]


def _os_of(own: Platform, tags: str) -> str | None:
    system = nearest_platform(own, tags.rpartition("-")[2].partition(".")[0])
    return system.os if system else None
