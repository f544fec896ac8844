"""Findings for requirements that rule each other out, and for targets that do."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from envkit._model.report import Finding
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Solution
from envkit._solver.catalog import Catalog
from envkit.compatibility.mismatch import why_unfit
from envkit.diagnosis.inquiry import Inquiry
from envkit.diagnosis.missing import as_version
from envkit.diagnosis.offers import allowed, has_wheel
from envkit.diagnosis.repins import nearest_releases, repinned, root_fixes


def clash(inquiry: Inquiry, name: str, sides: Sequence[Requirement]) -> Finding:
    constraints = inquiry.constraints(name)
    words = [f"{'the constraint ' if side in constraints else ''}{inquiry.describe(side)}" for side in sides]
    message = f"{words[0]} conflicts with {join_words(words[1:])}\nNo release of {name} meets them together."
    written = [side for side in sides if side in inquiry.spec.requirements]
    fixes = []
    for side in sides:
        if side in constraints:
            fixes.append(f"change the constraint at {side.origin} (not tried)")
        elif len(written) > 1 and side in written:
            note = inquiry.attempt([name], [side]).note(inquiry.resolves)
            fixes.append(f"keep only {side.located} ({note})")
        elif side in written:
            fixes += _loosened(inquiry, side)
        else:
            fixes += root_fixes(inquiry, side)
    fallback = "put the two in separate environments (tried: no nearby release of either resolves)"
    return Finding("conflict", "error", name, message, tuple(fixes or [fallback]))


def _loosened(inquiry: Inquiry, line: Requirement) -> list[str]:
    """The pin nearest to the user's own that the other side accepts."""
    trial = inquiry.attempt([line.name], [repinned(line, "")])
    if trial.solution is None or line.url:
        return []
    pin = trial.solution.pins[line.name]
    limits = [*pin.required_by, *inquiry.constraints(line.name)]
    bounds = (as_version(specifier.version.removesuffix(".*")) for specifier in line.specifier)
    anchor = min(filter(None, bounds), default=pin.version)
    nearest = nearest_releases(inquiry, line, anchor, clearing=line.name, suits=lambda r: bool(allowed([r], limits)))
    return nearest or [f"use {repinned(line, f'=={pin.version}')} ({trial.note(inquiry.resolves)})"]


def tangle(inquiry: Inquiry, lines: Sequence[Requirement], account: str) -> Finding:
    """A conflict that runs through several packages, so that no one project shows it."""
    named = join_words(line.located for line in lines) or "the requirements"
    message = f"{named} cannot be installed{' together' if len(lines) != 1 else ''}\nThe solver's account: {account}"
    fixes = [fix for line in lines if line.specifier for fix in _loosened(inquiry, line)]
    return Finding("conflict", "error", lines[0].name if lines else "requirements", message, tuple(fixes))


def disagreements(solutions: Mapping[Target, Solution], catalog: Catalog) -> Iterator[Finding]:
    """Each target resolves by itself: the projects of which no one version serves them all."""
    for name in sorted({name for solution in solutions.values() for name in solution.pins}):
        pins = {target: solution.pins[name] for target, solution in solutions.items() if name in solution.pins}
        if len({pin.version for pin in pins.values()}) < 2:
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
    return dataclasses.replace(finding, message=f"{finding.message}\nThis holds for {join_words(map(str, targets))}.")
