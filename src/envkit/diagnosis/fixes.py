"""Fixes that change a pin: the nearest releases that fit, each solved with the rest of the set."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from packaging.version import Version

from envkit._model.releases import Release
from envkit._model.report import Fix
from envkit._model.spec import Requirement
from envkit._solver.ranking import is_yanked
from envkit.compatibility.mismatch import why_unfit
from envkit.compatibility.tags import best_wheel
from envkit.diagnosis.edits import with_versions
from envkit.diagnosis.problem import Problem, Trial, needs_compiler
from envkit.diagnosis.releases import finals, has_wheel, installable

_FURTHEST = 40  # releases away; one further off is no longer a version of what the user asked for
_FURTHEST_BUILT = 3  # where each one has to be built to learn what it requires


class PinFix(NamedTuple):
    """`size` sorts fixes by how much they change: a new source build, then the releases that are skipped."""

    size: tuple[int, ...]
    fix: Fix


def smallest_first(fixes: Iterable[PinFix]) -> list[str]:
    return list(dict.fromkeys(fix for _, fix in sorted(fixes, key=lambda each: each.size)))


def nearest_releases(
    problem: Problem,
    line: Requirement,
    anchor: Version,
    *,
    clearing: str | None = None,
    suits: Callable[[Release], bool] = lambda release: True,
) -> list[PinFix]:
    """Other pins for `line`, on either side of `anchor`. `clearing` is a dependency that must cease to be trouble.

    A pre-release is named only where no release will do.
    """
    releases = [release for release in problem.catalog.releases(line.name) if not is_yanked(release)]
    stable = finals(releases)
    fixes, misses = _either_side(problem, line, anchor, stable, clearing, suits)
    newest = max((release.version for release in stable), default=anchor)
    if not fixes and (coming := [r for r in releases if r.version.is_prerelease and r.version > newest]):
        fixes, _ = _either_side(problem, line, anchor, coming, clearing, suits)
    return [fixes[side] for side in problem.may_move(line.name, fixes)] if fixes else misses


def _either_side(
    problem: Problem,
    line: Requirement,
    anchor: Version,
    releases: Sequence[Release],
    clearing: str | None,
    suits: Callable[[Release], bool],
) -> tuple[dict[str, PinFix], list[PinFix]]:
    """The fix on each side that has one, and a word on the nearest release of each side that has none."""
    fitting, furthest = [release for release in releases if has_wheel(release, problem.target)], _FURTHEST
    if not any(release.wheels for release in releases):
        fitting = [r for r in releases if installable(r, problem.target, problem.catalog.settings)]
        furthest = _FURTHEST_BUILT if problem.catalog.build_python else furthest
    for_newer_python = _python_is_too_new(problem, clearing or line.name)
    if for_newer_python:
        fitting = [release for release in fitting if not _predates_python(problem, release, anchor)]
    versions = sorted({release.version for release in fitting if suits(release)})
    sides = {
        "older": [version for version in reversed(versions) if version < anchor][:furthest],
        "newer": [version for version in versions if version > anchor][:furthest],
    }
    fixes, misses = {}, []
    for side, candidates in sides.items():
        if not candidates:
            continue
        version, trial = _nearest(problem, line, candidates, clearing or line.name)
        pin = with_versions(line, f"=={version}")
        low, high = sorted([anchor, version])
        skipped = len({release.version for release in releases if low < release.version < high})
        compiles = bool(trial.solution and problem.newly_compiled(trial.solution))
        size = (compiles, for_newer_python and side == "older", skipped)
        if trial.solution or (trial.untried and clearing is None):
            which = f"the nearest {side} release that fits"
            which = "as only a pre-release fits" if version.is_prerelease and not anchor.is_prerelease else which
            extra = [*(new for old, new in trial.change.replaced if new and old.name != line.name), *trial.change.added]
            also = "".join(f", with {new}" for new in extra if new.name != line.name)
            fixes[side] = PinFix(size, problem.fix(f"use {pin}, {which}{also}", trial))
        elif clearing is None:
            miss = Fix(f"{pin} is the nearest {side} release that fits", "tried: it does not resolve as things are")
            misses.append(PinFix(size, miss))
    return fixes, misses


def _python_is_too_new(problem: Problem, name: str) -> bool:
    pin = problem.solution.pins.get(name)
    mismatch = why_unfit(pin.release.wheels, problem.target) if pin and pin.release else None
    return (mismatch.code if mismatch else problem.blocked.get(name)) == "python-too-new"


def _predates_python(problem: Problem, release: Release, anchor: Version) -> bool:
    """An earlier release than one that is too old for this Python fits only because it says nothing of Pythons."""
    wheel = best_wheel(release.wheels, problem.target)
    if release.version > anchor or wheel is None or not (wheel.tags or "").startswith("py"):
        return False
    anchored = (r for r in problem.catalog.releases(release.name) if r.version == anchor)
    dates = [file.uploaded for each in anchored for file in each.files if file.uploaded]
    return bool(dates and wheel.uploaded and wheel.uploaded < min(dates))


def _nearest(
    problem: Problem, line: Requirement, candidates: Sequence[Version], clearing: str
) -> tuple[Version, Trial]:
    """Try the nearest; failing that, let the solver pick among ever fewer of the rest."""

    def attempt(among: Sequence[Version]) -> Trial:
        listed = {release.version for release in problem.catalog.releases(line.name)}
        low, high = min(among), max(among)
        gaps = [f"!={version}" for version in listed.difference(among) if low < version < high and not version.local]
        exact = f"=={low}" if low == high else ",".join([f">={low.public}", f"<={high.public}", *gaps])
        change = problem.replacing(line, with_versions(line, exact))
        return harmless(problem, problem.attempt(change, clearing=[clearing]), clearing)

    best = candidates[0], attempt(candidates[:1])
    if best[1].solution or best[1].untried:
        return best
    failed, end, upto = 1, len(candidates), len(candidates)  # candidates[:failed] do not resolve
    while failed < end:
        trial = attempt(candidates[failed:upto])
        chosen = trial.solution.pins[line.name].version if trial.solution else None
        if chosen in candidates[failed:upto]:
            end = candidates.index(chosen)
            best = candidates[end], trial
        else:
            failed = upto
        # The solver takes the newest that it can, which among older releases is the nearest too.
        upto = end if candidates[0] > candidates[-1] else (failed + end + 1) // 2
    version, trial = best
    if trial.solution is None:
        return best
    # That solution holds this very version, so it is one for the exact pin too.
    others = trial.change._replace(
        replaced=tuple(pair for pair in trial.change.replaced if pair[0].name != line.name),
        added=tuple(new for new in trial.change.added if new.name != line.name),
    )
    exact = problem.replacing(line, with_versions(line, f"=={version}")).adding(others)
    return version, Trial(exact, trial.solution, None, trial.aside)


def harmless(problem: Problem, trial: Trial, clearing: str) -> Trial:
    """The trial, as a failure if it leaves `clearing` in trouble or trades it for a set that is unlikely to run.

    Where all that it lacks is a limit on another package, such as `numpy<2`, the limit becomes part of the change.
    """
    if trial.solution is None:
        return trial
    pin = trial.solution.pins.get(clearing)
    # A warning is not worth a compiler: the fix for that would lead straight back.
    if (pin and needs_compiler(pin)) or (not problem.blocked and problem.newly_compiled(trial.solution)):
        return Trial(trial.change)
    known = problem.incompatibilities()
    faults = [f for f in problem.incompatibilities(trial.solution) if f not in known or clearing in (f.name, f.other)]
    to_cure = {fault.kind for fault in known if clearing in (fault.name, fault.other) and not problem.blocked}
    # Two majors of CUDA, or twins, may well run: they spoil only a fix that is meant to cure them.
    fault = next((fault for fault in faults if fault.needs or fault.kind in to_cure), None)
    if fault is None:
        return trial
    changed = {*(old.name for old, _ in trial.change.replaced), *(new.name for new in trial.change.added)}
    pinned = any(line.pinned_version for line in problem.wanted if line.name == fault.other)
    if not fault.needs or fault in known or fault.other in changed or pinned:
        return Trial(trial.change)
    limited = problem.attempt(trial.change.adding(problem.limiting(fault.other, fault.needs)), clearing=[clearing])
    held = limited.solution.pins.get(fault.other) if limited.solution else None
    return harmless(problem, limited, clearing) if held and not needs_compiler(held) else Trial(trial.change)


def root_fixes(problem: Problem, requirement: Requirement) -> list[PinFix]:
    """For a dependency: other releases of the user's own requirement that pulled it in."""
    root = problem.chain(requirement)[0]
    pin = problem.solution.pins.get(root.name)
    if root is requirement or pin is None or pin.release is None:
        return []
    return nearest_releases(problem, root, pin.version, clearing=requirement.name)
