"""Making a draft resolve: each round applies a typed fix for every blocker at once."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from packaging.version import Version

from envkit._model.errors import EnvkitError
from envkit._model.report import Finding, Fix, Report
from envkit._model.spec import Requirement
from envkit._solver import Pin, Solution, Unsolvable, solve
from envkit._solver.view import extras_named
from envkit.diagnosis.blockers import Blocker, find_blockers
from envkit.diagnosis.edits import Change, with_versions
from envkit.diagnosis.fixes import nearest_releases, smallest_first
from envkit.diagnosis.missing import PLACEHOLDERS, as_version, mistaken_name
from envkit.diagnosis.outcome import blocker_finding
from envkit.diagnosis.problem import Problem, Trial
from envkit.diagnosis.unfit import pin_fixes
from envkit.diagnosis.warnings import extra_warnings
from envkit.repairs.conda import conda_steps
from envkit.repairs.drafts import Draft, Limit, Put, Step
from envkit.repairs.solving import PipPart, Resolved, Solver, compiled

logger = logging.getLogger(__name__)

_MOST_ROUNDS = 16
_MOST_READ = 10
# What a freeze made on Python 2 lists, and Python 3 has built in. Model-compiled, December 2026.
_FOR_PYTHON_2 = ("enum34", "functools32", "futures", "ipaddress", "subprocess32", "wsgiref")
_BY_NAME_ALONE = ("wrong-name", "stdlib-module", "freeze-artifact")


@dataclasses.dataclass
class Offers(Problem):
    """A problem that keeps the change behind each fix. A fix's own edits are for display, with secrets masked.

    Two findings may have a fix in the same words, so ask for one's `changes` before making the next.
    """

    trials: dict[str, Trial] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, part: PipPart, solution: Solution | None = None) -> "Offers":
        return cls(part.spec, part.target, part.reader, solution or Solution({}))

    def fix(self, action: str, trial: Trial, *words: Any, **named: Any) -> Fix:
        fix = super().fix(action, trial, *words, **named)
        self.trials[fix] = trial
        return fix

    def changes(self, fixes: Iterable[str], *, untested: bool = False) -> list[Change]:
        """What these fixes change, best first. Unless `untested`, only those that resolved."""
        trials = [self.trials[fix] for fix in fixes if fix in self.trials and any(self.trials[fix].change)]
        trials = [trial for trial in trials if trial.solution or untested]
        return [trial.change for trial in sorted(trials, key=self._harm)]

    def _harm(self, trial: Trial) -> tuple[bool, ...]:
        if trial.solution is None:
            return (True,)
        pins, kept = trial.solution.pins, (new for _, new in trial.change.replaced if new)
        loses_extra = any(new.name in pins and unknown_extras(new, pins[new.name]) for new in kept)
        return False, loses_extra, bool(self.newly_compiled(trial.solution))


def unknown_extras(line: Requirement, pin: Pin) -> frozenset[str]:
    if pin.metadata is None:
        return frozenset()
    return line.extras - pin.metadata.extras.union(*map(extras_named, pin.metadata.requires))


def steps_of(change: Change, why: str) -> list[Step]:
    added = (Limit(line.name, str(line.specifier), why, tight=True) for line in change.added)
    return [*(Put(old, new, why) for old, new in change.replaced), *added]


def reason(finding: Finding) -> str:
    """Its first line, without the file and line that a diff shows anyway."""
    return re.sub(r" \((?:[^()]*:|line )\d+\)", "", finding.headline)


class UnresolvedError(EnvkitError):
    """A draft does not resolve. `draft` has the fixes for those blockers that have one."""

    draft: Draft

    @classmethod
    def of(cls, draft: Draft, findings: Sequence[Finding]) -> "UnresolvedError":
        error = cls(Report(findings))
        error.draft = draft
        return error


class UnreadableError(UnresolvedError):
    """The build that was to tell a package's dependencies failed, with `cause`."""

    cause: EnvkitError


def make_resolve(draft: Draft, solver: Solver) -> Resolved:
    """Solve the draft, with no change but that its soft limits give way. Raises an `UnresolvedError`."""
    while isinstance(outcome := _solved(draft, solver), Unsolvable):
        soft = [step for step in draft.steps if isinstance(step, Limit) and step.soft and step.name in outcome.involved]
        if not soft:
            raise UnresolvedError.of(draft, [Finding("conflict", "error", "requirements", outcome.explanation)])
        draft = draft.with_steps(step for step in draft.steps if step not in soft)
    return outcome


def _solved(draft: Draft, solver: Solver) -> Resolved | Unsolvable:
    try:
        solver.part(draft)
    except EnvkitError as error:
        if error.report.exit_status != 1:
            raise
        words = set(re.findall(r"[\w.-]+", error.report.findings[0].message))
        limits = (step for step in draft.steps if isinstance(step, Limit))
        return Unsolvable(error.report.findings[0].message, {}, frozenset(s.name for s in limits if s.conda in words))
    try:
        return solver.solve(draft)
    except EnvkitError as error:
        if error.report.exit_status != 1:
            raise
        unreadable = UnreadableError(error.report)
        unreadable.draft, unreadable.cause = draft, error
        raise unreadable from None


def prepared(draft: Draft, solver: Solver) -> Draft:
    """The draft with every blocker fixed. Once anything has to change, so do the pins that have no wheel."""
    start, seen, findings = draft, list[Sequence[object]](), list[Finding]()
    for _ in range(_MOST_ROUNDS):
        try:
            part = solver.part(draft)
        except EnvkitError as error:
            findings, steps = [*error.report.findings], conda_steps(draft, error)
        else:
            circling = [slot.new for slot in draft.slots] in seen or len(seen) > _MOST_ROUNDS // 2
            seen.append([slot.new for slot in draft.slots])
            findings, steps = _round(draft, part, solver, circling)
        if not steps or draft.adding(steps) == draft:
            break
        logger.info("Changing %s", ", ".join(dict.fromkeys(step.name for step in steps)))
        draft = draft.adding(steps)
    if findings:
        raise UnresolvedError.of(draft, findings)
    return _pruned(draft, start, solver) if len(draft.steps) > len(start.steps) + 1 else draft


def _round(draft: Draft, part: PipPart, solver: Solver, circling: bool) -> tuple[list[Finding], list[Step]]:
    problem = Offers.of(part)
    blockers = find_blockers(problem)
    if not blockers:
        steps = [*_placeholders(problem), *_renamed_extras(problem, draft)]
        if steps := steps or (with_wheels(problem, solver) if draft.steps else []):
            return [], steps
        if isinstance(_solved(draft, solver), Resolved):
            return [], []
        problem = Offers(part.spec, part.target, part.builder)  # the cause lies in what only building showed
        blockers = find_blockers(problem)
    findings, chosen = list[Finding](), list[Step]()
    for blocker in blockers:
        findings.append(blocker_finding(problem, blocker))
        steps = [] if circling else _fixed(problem, blocker, findings[-1], solver)
        if not {step.name for step in chosen} & {step.name for step in steps}:
            chosen += steps
    return findings, chosen or [*_relaxed(problem, blockers, findings)] or [*_dropped(problem, blockers, findings)]


def _fixed(problem: Offers, blocker: Blocker, finding: Finding, solver: Solver) -> list[Step]:
    if blocker.name in _FOR_PYTHON_2 and (own := [line for line in problem.wanted if line.name == blocker.name]):
        return [Put(line, None, f"{line.name} gave Python 2 a part of Python 3's standard library") for line in own]
    for change in problem.changes(finding.fixes, untested=finding.code in _BY_NAME_ALONE):
        # A name that looks misspelt may be a private package's, so another project is only proposed.
        if finding.code != "no-such-project" or all(new and new.name == old.name for old, new in change.replaced):
            return steps_of(change, reason(finding))
    lines = [line for line in blocker.requirements if line in problem.spec.requirements and not line.url]
    if blocker.kind in ("no-version", "unfit") and lines and (pin := _nearest(lines[0], problem, solver)):
        return steps_of(problem.replacing(lines[0], pin), reason(finding))
    return []


def _nearest(line: Requirement, problem: Problem, solver: Solver) -> Requirement | None:
    """With no solve: what that conflicts with is for the next round."""
    anchor = min(filter(None, (as_version(one.version.removesuffix(".*")) for one in line.specifier)), default=None)
    usable = {release.version: release for release in solver.usable(line.name, problem.target)}
    if anchor is None or not usable:
        return None
    listed = sorted({anchor, *(release.version for release in solver.listings.releases(line.name))})
    place = {version: index for index, version in enumerate(listed)}
    # An older release that fits a Python which is too new for this one does so by saying nothing of Pythons.
    later = {version for version in usable if version > anchor}
    too_old = problem.blocked.get(line.name, "python-too-new") == "python-too-new"
    near = sorted((too_old and later) or usable, key=lambda one: (abs(place[one] - place[anchor]), one < anchor))
    # pip and uv refuse a release whose metadata is malformed, and the file is for them too.
    read = ((version, solver.listings.metadata(usable[version])) for version in near[:_MOST_READ])
    version = next((version for version, metadata in read if not (metadata and metadata.malformed)), near[0])
    return with_versions(line, f"=={version}")


def _placeholders(problem: Offers) -> Iterator[Step]:
    """Names such as `sklearn`, which resolve to an archive that refuses to build."""
    for line in problem.wanted:
        pin = problem.solution.pins.get(line.name)
        if line.name in PLACEHOLDERS and pin and pin.kind == "source" and pin.version != Version("0"):
            yield from next(renamings(problem, line), ())


def _renamed_extras(problem: Offers, draft: Draft) -> Iterator[Step]:
    """A pin that has moved may call its extra by another name: `cuda12` for `cuda12-pip`."""
    moved = {slot.new.name for slot in draft.changed if slot.new}
    for pin in (pin for name, pin in problem.solution.pins.items() if name in moved):
        for finding in extra_warnings(problem, pin):
            for change in problem.changes(finding.fixes):
                if all(new and len(new.extras) == len(old.extras) for old, new in change.replaced):
                    yield from steps_of(change, f"{pin.name} {pin.version} has another name for that extra")


def renamings(problem: Offers, line: Requirement) -> Iterator[list[Step]]:
    """Where the name tables know the line for an import's name, conda's, or no package of an index."""
    if finding := mistaken_name(problem, line):
        yield from (steps_of(change, reason(finding)) for change in problem.changes(finding.fixes, untested=True))


def with_wheels(problem: Offers, solver: Solver) -> list[Step]:
    """Move each pin that has wheels for other Pythons alone. The user's own go first, since the others follow them."""
    target, own, others = problem.target, list[Step](), list[Pin]()
    for pin in map(problem.solution.pins.__getitem__, compiled(problem.solution, target, problem.catalog.settings)):
        lines = [line for line in problem.wanted if line.name == pin.name and line.specifier]
        if lines and (new := _nearest(with_versions(lines[0], f"=={pin.version}"), problem, solver)):
            own += steps_of(problem.replacing(lines[0], new), _no_wheel(pin, problem))
        elif not lines:
            others.append(pin)
    return own or next((steps for pin in others for steps in wheel_options(problem, pin)), [])


def wheel_options(problem: Offers, pin: Pin, why: str = "") -> Iterator[list[Step]]:
    """Releases with a wheel: of the package itself, of its prebuilt twin, or of what requires it."""
    assert pin.release
    fixes = pin_fixes(problem, [*pin.required_by, *problem.constraints(pin.name)], pin.release)
    return (steps_of(change, why or _no_wheel(pin, problem)) for change in problem.changes(fixes))


def _no_wheel(pin: Pin, problem: Problem) -> str:
    return f"{pin.name} {pin.version} has no wheel for Python {problem.target.python_version._replace(patch=None)}"


def _relaxed(problem: Offers, blockers: Sequence[Blocker], findings: Sequence[Finding]) -> Iterator[Step]:
    """Where no single move ends a conflict: free the lines in it, or else all, and let the solver keep what it can."""
    conflicts = [(b, f) for b, f in zip(blockers, findings, strict=True) if b.kind in ("clash", "unsolved", "unfit")]
    if not conflicts:
        return
    limited = [line for line in (*problem.wanted, *problem.spec.constraints) if line.specifier and not line.url]
    involved = {problem.chain(line)[0].name: reason(f) for b, f in reversed(conflicts) for line in b.requirements}
    preferred = {line.name: version for line in limited if (version := as_version(line.pinned_version))}
    ignored = [blocker.name for blocker in blockers if blocker.kind in ("no-project", "no-path")]
    along = f"it has to move as well: {reason(conflicts[0][1])}"

    def rewritten(new: Mapping[Requirement, Requirement]) -> Offers:
        requirements = tuple(new.get(line, line) for line in problem.spec.requirements)
        constraints = tuple(new.get(line, line) for line in problem.spec.constraints)
        spec = dataclasses.replace(problem.spec, requirements=requirements, constraints=constraints)
        return Offers(spec, problem.target, problem.catalog)

    # Each release of a project with no wheels has to be built to be judged, so those are freed last.
    ready = [line for line in limited if any(release.wheels for release in problem.catalog.releases(line.name))]
    for free in dict.fromkeys([(*(line for line in ready if line.name in involved),), (*ready,), (*limited,)]):
        spec = rewritten({line: with_versions(line, "") for line in free}).spec
        outcome = solve(spec, [problem.target], problem.catalog, preferred=preferred, ignore=ignored)
        if isinstance(outcome, Solution):
            break
    else:
        return
    chosen = {name: pin.version for name, pin in outcome.pins.items()}
    moves = {
        line: with_versions(line, f"=={chosen[line.name]}")
        for line in free
        if line.name in chosen and not line.specifier.contains(chosen[line.name], prereleases=True)
    }
    for line in [line for line in moves if line.name in preferred and line in problem.wanted]:
        # The solver took the newest that fits, and the user's own is the nearer guess at what the code needs.
        moved = rewritten(moves)
        moved.solution, moved.blocked = outcome, dict.fromkeys(ignored, "no-project")
        for change in moved.changes(smallest_first(nearest_releases(moved, moves[line], preferred[line.name])))[:1]:
            if not change.added and len(change.replaced) == 1:
                moves[line] = change.replaced[0][1] or moves[line]
    yield from (Put(old, new, involved.get(old.name, along)) for old, new in moves.items())


def _dropped(problem: Offers, blockers: Sequence[Blocker], findings: Sequence[Finding]) -> Iterator[Step]:
    """The last resort, for a line of which no release goes with the rest. A freeze has such lines: pip let them in."""
    for blocker, finding in zip(blockers, findings, strict=True):
        pins = [side for side in blocker.requirements if side.pinned_version and not side.parent]
        roots = (problem.chain(side)[0] for side in blocker.requirements if side.parent)
        for root in (root for root in roots if blocker.kind == "clash" and pins and root in problem.wanted):
            # Only these two are solved: other lines may clash with that pin too, and have a release that does not.
            pair = dataclasses.replace(problem.spec, requirements=(*pins, with_versions(root, "")))
            if root.pinned_version and isinstance(solve(pair, [problem.target], problem.catalog), Unsolvable):
                yield from steps_of(problem.replacing(root, None), reason(finding))
                return


def _pruned(draft: Draft, start: Draft, solver: Solver) -> Draft:
    """Take back the moves that other moves made needless. Only a line that was sound by itself can go back."""
    for slot in draft.changed:
        old = slot.old
        if not (isinstance(old, Requirement) and slot.new and slot.new.name == old.name and not old.url):
            continue
        without = draft.with_steps(step for step in draft.steps if step in start.steps or step.name != old.name)
        part = solver.part(without)
        if without == draft or not any(one.version in old.specifier for one in solver.usable(old.name, part.target)):
            continue
        outcome = solve(part.spec, [part.target], part.reader, explained=False)
        if isinstance(outcome, Solution) and not compiled(outcome, part.target, part.spec.indexes):
            with contextlib.suppress(UnresolvedError):
                draft = make_resolve(without, solver).draft
    return draft
