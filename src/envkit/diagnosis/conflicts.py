"""Findings for requirements that rule each other out, and for targets that do."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from envkit._model.report import Finding, Fix
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Solution
from envkit._solver.catalog import Catalog
from envkit.compatibility.mismatch import why_unfit
from envkit.diagnosis.edits import Change, with_versions
from envkit.diagnosis.fixes import PinFix, nearest_releases, root_fixes, smallest_first
from envkit.diagnosis.missing import as_version
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.releases import allowed, has_wheel


def direct_conflict(problem: Problem, name: str, sides: Sequence[Requirement]) -> Finding:
    """Requirements on one project that no release of it meets together."""
    constraints = problem.constraints(name)
    words = [f"{'the constraint ' if side in constraints else ''}{problem.describe(side)}" for side in sides]
    message = f"{words[0]} conflicts with {join_words(words[1:])}\nNo release of {name} meets them together."
    written = [side for side in sides if side in problem.spec.requirements]
    fixes: list[str] = []
    moves: list[PinFix] = []
    for side in sides:
        if side in constraints:
            fixes.append(f"change the constraint at {side.origin} (not tried)")
        elif len(written) > 1 and side in written:
            fixes.append(_keep_only(problem, side))
        elif side in written:
            moves += _loosened(problem, side)
        else:
            moves += root_fixes(problem, side)
    remark, by_prerelease = _by_prerelease(problem)
    fixes = [*by_prerelease, *smallest_first(moves), *fixes]
    fallback = "put the two in separate environments (tried: no nearby release of either resolves)"
    return Finding("conflict", "error", name, message + remark, dict.fromkeys(fixes or [fallback]))


def _keep_only(problem: Problem, kept: Requirement) -> str:
    """Drop the user's other lines for a project, but not the extras that they ask for."""
    others = [line for line in problem.wanted if line.name == kept.name and line != kept]
    whole = dataclasses.replace(kept, extras=kept.extras.union(*(line.extras for line in others)))
    widened = ((kept, whole),) if whole != kept and not kept.url else ()
    trial = problem.attempt(Change((*widened, *((line, None) for line in others))))
    return problem.fix(f"keep only {kept.located}{f', as {whole}' if widened else ''}", trial)


def _loosened(problem: Problem, line: Requirement) -> list[PinFix]:
    """The pin nearest to the user's own that the other side accepts."""
    trial = problem.attempt(problem.replacing(line, with_versions(line, "")))
    if trial.solution is None or line.url:
        return []
    pin = trial.solution.pins[line.name]
    limits = [*pin.required_by, *problem.constraints(line.name)]
    bounds = (as_version(specifier.version.removesuffix(".*")) for specifier in line.specifier)
    anchor = min(filter(None, bounds), default=pin.version)
    nearest = nearest_releases(problem, line, anchor, clearing=line.name, suits=lambda r: bool(allowed([r], limits)))
    if nearest or line.name in problem.directions:
        return nearest
    exact = with_versions(line, f"=={pin.version}")
    return [PinFix((True,), problem.fix(f"use {exact}", problem.attempt(problem.replacing(line, exact))))]


def _by_prerelease(problem: Problem) -> tuple[str, list[str]]:
    """A sentence and a fix, where the set resolves as written once the pre-releases passed over are asked for."""
    if not problem.prereleases:
        return "", []
    change = Change()
    for name, version in problem.prereleases.items():
        change = change.adding(problem.limiting(name, f"=={version}"))
    trial = problem.attempt(change, clearing=problem.blocked)
    if trial.solution is None:
        return "", []
    pins = join_words(map(str, [*(new for _, new in change.replaced), *change.added]))
    remark = f"\nOnly a pre-release fits, and none is taken unasked while releases exist: {pins}."
    return remark, [problem.fix(f"use {pins}, as only a pre-release fits", trial)]


def indirect_conflict(problem: Problem, lines: Sequence[Requirement], account: str) -> Finding:
    """A conflict that runs through several packages, so that no one project shows it."""
    named = join_words(line.located for line in lines) or "the requirements"
    message = f"{named} cannot be installed{' together' if len(lines) != 1 else ''}\nThe solver's account: {account}"
    remark, fixes = _by_prerelease(problem)
    fixes += smallest_first(fix for line in lines if line.specifier for fix in _loosened(problem, line))
    return Finding("conflict", "error", lines[0].name if lines else "requirements", message + remark, fixes)


def disagreements(solutions: Mapping[Target, Solution], catalog: Catalog) -> Iterator[Finding]:
    """Each target resolves by itself: the projects of which no one version serves them all."""
    for name in sorted({name for solution in solutions.values() for name in solution.pins}):
        pins = {target: solution.pins[name] for target, solution in solutions.items() if name in solution.pins}
        if len({pin.version.public for pin in pins.values()}) < 2:
            continue
        limits = [limit for pin in pins.values() for limit in pin.required_by]
        common = allowed(catalog.releases(name), limits)
        if any(all(has_wheel(release, target) or not release.wheels for target in pins) for release in common):
            continue
        lines = [f"no one version of {name} serves every target"]
        for target, pin in pins.items():
            lines.append(f"{target} takes {pin.version}, for {pin.required_by[0].located}.")
            misses = ((o, why_unfit(pin.release.wheels, o)) for o in pins if pin.release)
            lines += [f"  On {other}, {pin.version} {miss.reason}." for other, miss in misses if miss][:1]
        fixes = (
            "lock each target by itself (each resolves)",
            "bring the machines to one Python and platform (not tried)",
        )
        yield Finding("conflict", "error", name, "\n".join(lines), fixes)


def on_target(finding: Finding, targets: Sequence[Target]) -> Finding:
    """Say which of several targets a finding is about."""
    message = f"{finding.message}\nThis holds for {join_words(map(str, targets))}."
    # Each fix was tried for one target at a time, which does not show that its edits serve them all.
    fixes = tuple(Fix(fix, edits=fix.edits) if isinstance(fix, Fix) else fix for fix in finding.fixes)
    return dataclasses.replace(finding, message=message, fixes=fixes)
