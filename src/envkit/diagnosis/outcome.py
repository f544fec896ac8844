"""From the outcome of solving to findings: for `explain`, and for every resolution that envkit makes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.version import Version

from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Solution, Unsolvable, solve
from envkit._solver.catalog import Catalog
from envkit.diagnosis import conflicts, missing
from envkit.diagnosis.blockers import Blocker, find_blockers
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.unfit import pin_fixes, unfit_finding
from envkit.diagnosis.warnings import gpu_warnings, incompatible_pins, pin_warnings
from envkit.formats.spec import Spec

LISTING_SECONDS = 300


def failure_report(spec: Spec, targets: Sequence[Target], catalog: Catalog) -> Report:
    """Why a solve failed. The report always holds an error."""
    with _never_building(catalog) as reader:
        problems = [Problem(spec, target, reader) for target in targets]
        found = {problem.target: findings_for(problem, find_blockers(problem)) for problem in problems}
        if not any(problem.blocked for problem in problems) and len(targets) > 1:
            solutions = {problem.target: problem.solution for problem in problems}
            report = Report([*conflicts.disagreements(solutions, reader), *merged(found)])
        else:
            report = Report(merged(found))
    if not report.ok:
        return report
    # The cause lies in what only building showed, or runs through several packages and targets.
    problem = Problem(spec, targets[0], catalog)
    if len(targets) == 1 and (blockers := find_blockers(problem)):
        return Report(findings_for(problem, blockers))
    outcome = solve(spec, targets, catalog)
    account = f"\nThe solver's account: {outcome.explanation}" if isinstance(outcome, Unsolvable) else ""
    message = f"no one set of versions serves {join_words(map(str, targets))}{account}"
    return Report([Finding("conflict", "error", "requirements", message), *report.findings])


def review(solution: Solution, spec: Spec, targets: Sequence[Target], catalog: Catalog) -> list[Finding]:
    """What a user should know about a set that resolved."""
    with _never_building(catalog) as reader:
        return merged({t: findings_for(Problem(spec, t, reader, solution.on(t)), []) for t in targets})


def _never_building(catalog: Catalog) -> contextlib.AbstractContextManager[Catalog]:
    """Trying a fix must not run the code of releases that nobody asked for."""
    if catalog.build_python is None:
        return contextlib.nullcontext(catalog)
    return Catalog(catalog.settings, max_age=LISTING_SECONDS)


def merged(found: Mapping[Target, Iterable[Finding]]) -> list[Finding]:
    """The findings of each target, once each, and saying which targets they hold for where there are several."""
    holders: dict[Finding, list[Target]] = {}
    for target, findings in found.items():
        for finding in findings:
            holders.setdefault(finding, []).append(target)
    return [f if len(found) == 1 else conflicts.on_target(f, targets) for f, targets in holders.items()]


def findings_for(problem: Problem, blockers: Sequence[Blocker]) -> list[Finding]:
    """An error for each blocker, and the warnings about what resolves without them, with fixes that were tried."""
    errors = [blocker_finding(problem, blocker) for blocker in blockers]
    gpu = gpu_warnings(problem, dict(_unfound_builds(problem, blockers)))
    return [*errors, *gpu, *pin_warnings(problem), *incompatible_pins(problem)]


def _unfound_builds(problem: Problem, blockers: Sequence[Blocker]) -> Iterator[tuple[str, tuple[Version, str]]]:
    for blocker in blockers:
        for line in blocker.requirements[:1] if blocker.kind in ("no-project", "no-version") else ():
            if (version := missing.as_version(line.pinned_version)) and version.local:
                yield blocker.name, (version, problem.describe(line))


def blocker_finding(problem: Problem, blocker: Blocker) -> Finding:
    if blocker.kind == "unsolved":
        return conflicts.indirect_conflict(problem, blocker.requirements, blocker.account)
    line = blocker.requirements[0]
    if blocker.kind == "clash":
        return conflicts.direct_conflict(problem, blocker.name, blocker.requirements)
    if blocker.kind == "no-path":
        return missing.missing_path(problem, blocker.name, line)
    if not line.url and (mistaken := missing.mistaken_name(problem, line)):
        return mistaken
    if blocker.mismatch:
        return unfit_finding(problem, blocker.requirements, blocker.release, blocker.mismatch, "error")
    if blocker.release:
        return _forbidden_format(problem, blocker)
    if (pinned := missing.as_version(line.pinned_version)) and pinned.local:
        return missing.local_version(problem, line, pinned)
    if blocker.kind == "no-version":
        return missing.missing_version(problem, line)
    return missing.missing_project(problem, line)


def _forbidden_format(problem: Problem, blocker: Blocker) -> Finding:
    assert blocker.release
    who = problem.describe(blocker.requirements[0])
    if not problem.catalog.settings.allows_wheels(blocker.name):
        message = f"{who} has no source archive, and --no-binary forbids its wheels"
        return Finding("source-build", "error", blocker.name, message, ("drop --no-binary for it (not tried)",))
    message = f"{who} has no wheels, and --only-binary forbids building it from source"
    fixes = (*pin_fixes(problem, blocker.requirements, blocker.release), "drop --only-binary (not tried)")
    return Finding("source-build", "error", blocker.name, message, fixes)
