"""The search on one Python: make it resolve, make it run, and then give back all that was not needed."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from packaging.version import Version

from envkit._faults import reporting
from envkit._faults.causes import Cause, KeepOne, Kind, UsePython
from envkit._faults.evidence import Package
from envkit._model.errors import EnvkitError
from envkit._model.report import Finding
from envkit._model.text import join_some
from envkit._solver import Solution, solve
from envkit.compatibility.packages import known_twins
from envkit.diagnosis.history import dated
from envkit.repairs import cures, dates, shrinking
from envkit.repairs.cures import Option
from envkit.repairs.drafts import BuildLimit, Draft, Limit, Step, Unisolated
from envkit.repairs.resolving import UnreadableError, UnresolvedError, make_resolve, prepared
from envkit.repairs.solving import Resolved, Solver, compiled
from envkit.repairs.strays import dropping_strays
from envkit.repairs.trials import Bench, Check, Fault, Outcome, Stage, failed_build

MOST_TRIALS = 40  # to find a cure; shrinking it takes what it takes
_TRIALS_FOR_STRAYS = 3  # where only lines fail that the project has no use for
_PATIENCE_SECONDS = 600  # so long that the answer does not hang on how fast the index is
_NO_DATE_CURES = (
    *(Kind.LIBRARY_MISSING, Kind.TWINS, Kind.REMOVED_FROM_PYTHON, Kind.PYTHON_LACKS, Kind.HIDDEN),
    Kind.LIBRARY_SHADOWED,
)


class State(NamedTuple):
    """A draft and what came of it. `at` is None where it does not resolve."""

    draft: Draft
    at: Resolved | None
    outcome: Outcome

    @property
    def merit(self) -> tuple[int, ...]:
        return self.outcome.stage, len(self.outcome.passed), -len(self.outcome.faults)


class Search:
    """`moments` are the times to go back to, best first. `best` is the state that came furthest so far."""

    def __init__(self, solver: Solver, bench: Bench, moments: Sequence[dates.Moment]) -> None:
        self._solver, self._bench, self._moments = solver, bench, moments
        self._seen: set[Draft] = set()
        self._hopeless: set[tuple[object, ...]] = set()
        self._failed: set[Check] = set()
        self._shown: list[str] = []
        self._to_beat = math.inf
        self._most_trials, self._has_met_strays = MOST_TRIALS, False
        self._cure_compiles: set[str] = set()
        self.best: State | None = None
        self.python_hints: list[str] = []  # the Pythons that a fault has asked for

    def start(self, draft: Draft) -> None:
        """Make it resolve, and try it once."""
        self.best = self._try(draft, changing=True)
        self._note_hints(self.best)

    def finish(self, to_beat: float = math.inf) -> None:
        """Leave in `best` the smallest draft that runs, or else the one that came furthest.

        A draft that fails with `to_beat` changes, which cure the spec on another Python, is taken no further.
        """
        start, self._to_beat = self.best, to_beat
        assert start
        if cured := self._cure(start):
            self.best = cured
            self.best = self._shrunk(cured, start.draft.steps)

    def _note_hints(self, state: State) -> None:
        minor = (state.at.part.target if state.at else state.draft.target).python_version.minor
        for cause in (fault.cause for fault in state.outcome.faults if fault.cause):
            self.python_hints += [cure.specifier for cure in cause.cures if isinstance(cure, UsePython)]
            self.python_hints += [f"<3.{minor}"] * (cause.kind is Kind.BUILD_PYTHON_TOO_NEW)
            self.python_hints += [f"!=3.{minor}.*"] * (cause.kind is Kind.PYTHON_LACKS)

    def _try(
        self, draft: Draft, *, changing: bool = False, only: Collection[Check] = (), may_compile: set[str] | None = None
    ) -> State:
        try:
            draft = prepared(draft, self._solver) if changing else draft
            at = make_resolve(draft, self._solver)
        except UnreadableError as error:
            part = self._solver.part(error.draft)
            guess = solve(part.spec, [part.target], part.reader)
            at = Resolved(error.draft, part, guess if isinstance(guess, Solution) else Solution({}))
            return State(error.draft, at, Outcome(Stage.BUILD, [failed_build(error.cause)]))
        except UnresolvedError as error:
            faults = [Fault(Check("resolve", finding.subject), finding) for finding in error.report.findings]
            return State(error.draft, None, Outcome(Stage.RESOLVE, faults))
        # Compiling an old release takes minutes, and seldom ends well: that is too much to pay for one line less.
        for name in sorted(_compiles(at) - may_compile) if may_compile is not None else ():
            finding = Finding("source-build", "error", name, f"{name} has no wheel")
            return State(at.draft, at, Outcome(Stage.BUILD, [Fault(Check("build", name), finding)]))
        return self._run(at, only)

    def _run(self, at: Resolved, only: Collection[Check] = ()) -> State:
        draft, spec = at.draft, at.draft.spec
        conda = {package.name: name for name, package in at.from_conda.items()}
        own = [slot.new for slot in draft.slots if slot.old and slot.new and slot.old not in draft.original.constraints]
        named = [conda.get(line.name, line.name) for line in own]
        changes = [*(str(s.new or f"no {s.old}") for s in draft.changed), *map(_build_words, draft.build_steps)]
        note = join_some(sorted(changes, key=self._shown.__contains__), 4)  # what is new in this trial leads
        self._shown = changes
        try:
            outcome = self._bench.run(at.lock(), spec, named, only, note)
        except EnvkitError as error:
            if error.report.findings[0].code != "hash-missing":
                raise
            outcome = Outcome(Stage.RESOLVE, [Fault(Check("resolve", f.subject), f) for f in error.report.findings])
        if outcome.runs and (twins := [*_twins(at, named)]):
            outcome = dataclasses.replace(outcome, faults=twins)
        self._failed.update(fault.check for fault in outcome.faults)
        return State(draft, at, outcome)

    # Finding a cure

    def _cure(self, state: State) -> State | None:
        """The first time that stray lines fail, they are dropped if the search finds nothing better."""
        drops = [*dropping_strays(state.outcome.faults, state.at)] if state.at and not self._has_met_strays else []
        if not drops:
            return self._search(state)
        self._has_met_strays = True
        if len(drops) == len(state.outcome.faults):
            self._most_trials = self._bench.count + _TRIALS_FOR_STRAYS
        if cured := self._search(state):
            return cured
        self._most_trials = self._bench.count + MOST_TRIALS
        self._hopeless.clear()
        return self._search(self._try(state.draft.adding(drops)))

    def _search(self, state: State) -> State | None:
        if state.outcome.runs:
            return state
        assert self.best
        self.best = max(self.best, state, key=lambda one: one.merit)
        faults = [fault for fault in state.outcome.faults if fault.signature not in self._hopeless]
        firm = state.draft.with_steps(step for step in state.draft.steps if not _is_soft(step))
        if state.at is None or not faults or firm.cost.changes >= self._to_beat:
            return None
        self._note_hints(state)
        faults = self._with_dates(faults, state.at)
        for option in self._options(faults, state, state.at):
            if self._bench.count >= self._most_trials:
                return None
            attempt = self._attempt(state, option)
            if attempt and _is_progress(state.outcome, attempt.outcome, lenient=any(map(_is_soft, option))):
                if cured := self._cure(attempt):
                    return cured
                if any(fault.signature in self._hopeless for fault in state.outcome.faults):
                    return None  # it has outlasted every cure already
        self._hopeless.update(fault.signature for fault in state.outcome.faults)
        return None

    def _with_dates(self, faults: Sequence[Fault], at: Resolved) -> list[Fault]:
        """One fault of each cause, with the bounds that the index shows."""
        distinct = [
            *{(f.signature[1:] if f.cause and f.check.action != "build" else f.check): f for f in faults}.values()
        ]
        known = [fault for fault in distinct if fault.cause]
        causes = dated([fault.cause for fault in known if fault.cause], at.draft.spec.indexes, _PATIENCE_SECONDS)
        better = {fault.check: fault._replace(cause=cause) for fault, cause in zip(known, causes, strict=True)}
        return [better.get(fault.check, fault) for fault in distinct]

    def _options(self, faults: Sequence[Fault], state: State, at: Resolved) -> Iterator[Option]:
        """In the order of respect for the author: bounds and additions, an earlier date, and only then their pins."""
        solver, before = self._solver, state.draft.cost
        lazy = [filter(None, cures.direct_options(fault, at, solver, state.outcome.twins)) for fault in faults]
        if state.outcome.stage is Stage.BUILD:
            firsts = [next(options, ()) for options in lazy]
            yield [*chain(*firsts)]
            yield from chain(firsts, *lazy)
        else:

            def is_gentle(option: Option) -> bool:
                return state.draft.adding(option).cost[1:] <= before[1:]

            direct = [[*options] for options in lazy]
            gentle = [[*filter(is_gentle, options)] for options in direct]
            undatable = [bool(fault.cause and fault.cause.kind in _NO_DATE_CURES) for fault in faults]
            ready = [mild or all_of * bare for mild, all_of, bare in zip(gentle, direct, undatable, strict=True)]
            yield [*{step.name: step for options in ready[::-1] for step in next(iter(options), ())}.values()][::-1]
            yield from chain(*ready)
            if not all(undatable):
                yield from self._earlier(faults, at)
                moves = [[*cures.moving_options(fault, at, solver)] for fault in faults]
                yield from filter(is_gentle, chain(*moves))
            yield from chain(*direct)
            for moment in self._moments:
                if moment.versions:
                    yield dates.holds(moment, at, solver, f"as {moment.words}", pins_too=True)
        for fault in faults:
            yield from cures.moving_options(fault, at, solver)

    def _earlier(self, faults: Sequence[Fault], at: Resolved) -> Iterator[Option]:
        causes = [fault.cause for fault in faults if fault.cause]
        users = [*dict.fromkeys(cause.user.name for cause in causes if cause.user)][:2]
        suspects = [*dict.fromkeys(suspect.name for cause in causes for suspect in cause.suspects)]
        for moment in chain(self._moments, dates.later_guesses(self._moments, at, users, self._solver.listings)):
            limits = dates.holds(moment, at, self._solver, f"as {moment.words}")
            yield sorted(limits, key=lambda one: suspects.index(one.name) if one.name in suspects else len(suspects))

    def _attempt(self, state: State, option: Option) -> State | None:
        """None for an option that is not worth a trial."""
        draft = state.draft.adding(option)
        if draft in self._seen or draft == state.draft or state.at is None:
            return None
        self._seen.add(draft)
        if state.outcome.stage is Stage.BUILD or draft.cost[1:] > state.draft.cost[1:]:
            # A pin that moves may take others along.
            firm = draft.with_steps(step for step in draft.steps if not _is_soft(step))
            attempt = self._try(draft if draft == firm else self._prepared(firm, draft), changing=draft == firm)
            return attempt if attempt.at else None
        try:
            at = make_resolve(draft, self._solver)
        except UnresolvedError:
            return None
        return None if _compiles(at) - _compiles(state.at) else self._run(at)

    def _prepared(self, firm: Draft, draft: Draft) -> Draft:
        try:
            return draft.adding(prepared(firm, self._solver).steps)
        except UnresolvedError:
            return draft

    # Shrinking it

    def _shrunk(self, cured: State, settled: Sequence[Step]) -> State:
        """Trials run only the checks that have failed before. If the answer then fails another, that one joins them."""
        self._cure_compiles = _compiles(cured.at) if cured.at else set()
        while True:
            watched = cured.outcome.passed & self._failed
            draft = self._fewest(cured.draft, settled, watched)
            for step in [step for step in draft.steps if isinstance(step, Limit) and step not in settled]:
                draft = self._loosened(draft, step, watched)
            smaller = self._probe(draft, watched if watched == cured.outcome.passed else ())
            if smaller.outcome.runs:
                return smaller
            if watched == cured.outcome.passed & self._failed:
                return cured

    def _probe(self, draft: Draft, watched: Collection[Check]) -> State:
        return self._try(draft.with_steps(map(_firm, draft.steps)), only=watched, may_compile=self._cure_compiles)

    def _fewest(self, draft: Draft, settled: Sequence[Step], watched: Collection[Check]) -> Draft:
        def only(steps: Sequence[Step]) -> Draft:
            return draft.with_steps(step for step in draft.steps if step in settled or step in steps)

        optional = [step for step in draft.steps if step not in settled]
        base = only(())
        optional.sort(key=lambda step: base.adding([step]).cost[1:])
        return only(shrinking.fewest(optional, lambda steps: self._probe(only(steps), watched).outcome.runs))

    def _loosened(self, draft: Draft, limit: Limit, watched: Collection[Check]) -> Draft:
        def putting(new: Limit | None) -> Draft:
            return draft.with_steps(filter(None, (new if step == limit else step for step in draft.steps)))

        def to(specifier: str, why: str = limit.why) -> Draft:
            return putting(dataclasses.replace(limit, specifier=specifier, why=why))

        if limit.tight:
            return draft
        good = self._probe(draft, watched).at
        without = self._probe(putting(None), watched)
        if good is None or limit.name not in good.versions or without.at is None:
            return draft
        name, working = limit.name, good.versions[limit.name]
        if name not in without.at.versions:  # it was missing, so any release may do
            without = self._probe(to(""), watched)
            if without.outcome.runs:
                return to("", _needed(limit, self._probe(putting(None), watched)))
        failing = without.at.versions.get(name) if without.at else None
        if failing is None or failing == working:
            return draft
        low, high = sorted([working, failing])
        listed = [release.version for release in self._solver.usable(name, good.part.target)]
        between = [version for version in listed if low < version < high][:: 1 if working < failing else -1]
        operator = "==" if without.draft.is_pinned(name) or working > failing else "<="
        failures = {failing: without}

        def works(version: Version) -> bool:
            failures[version] = self._probe(to(f"{operator}{version}"), watched)
            return failures[version].outcome.runs

        count = None
        # Reading wheels shows where a name went, which saves the trials of a search.
        while count is None and working < failing and (gone := self._removal(failures[failing], name)):
            if not working < gone <= failing:
                break
            failures[gone], failing = failures[failing], gone
            between = [version for version in between if version < gone]
            if not between or works(between[-1]):
                count = len(between)
            else:
                failing = between.pop()
        count = shrinking.furthest(between, works) if count is None else count
        last, first_bad = [working, *between][count], [*between, failing][count]
        why = _broken_by(limit, first_bad, failures.get(first_bad, without))
        if without.draft.is_pinned(name):
            return to(f"=={last}", why)
        return to(f">={last}" if working > failing else shrinking.below(first_bad, last), why)

    def _removal(self, state: State, name: str) -> Version | None:
        """The release of a package that took away what the first fault of `state` needs."""
        cause = state.outcome.faults[0].cause
        if state.at is None or cause is None or cause.sought is None or cause.culprit != name:
            return None
        (cause,) = dated([cause], state.draft.spec.indexes, _PATIENCE_SECONDS)
        return Version(cause.facts["removed"]) if "removed" in cause.facts else None


def _is_progress(before: Outcome, after: Outcome, *, lenient: bool) -> bool:
    """Whether a fault has gone, and no other has come in its place. A date may well bring faults of its own."""
    if after.stage != before.stage:
        return after.stage > before.stage or (lenient and after.stage is Stage.BUILD)
    gone = {fault.signature for fault in before.faults} - {fault.signature for fault in after.faults}
    if any(fault.cause is None and fault.check == old.check for fault in after.faults for old in before.faults):
        gone = {signature for signature in gone if signature[0] not in {fault.check for fault in after.faults}}
    hidden = any(fault.check.action == "import" for fault in after.faults) and before.faults[0].check.action == "run"
    return bool(gone) and (lenient or not (hidden or any(fault.check in before.passed for fault in after.faults)))


def _twins(at: Resolved, named: Sequence[str]) -> Iterator[Fault]:
    """Two releases of the same modules run here by the order in which envkit installs them, and with uv by chance."""
    versions = at.versions
    for names in combinations(sorted({*named} & versions.keys()), 2):
        if names[1] in known_twins(names[0]) and versions[names[0]] != versions[names[1]]:
            packages = tuple(Package(name, str(versions[name])) for name in names)
            cause = Cause(Kind.TWINS, names[0], None, (KeepOne(names),), packages, facts={"module": "the same modules"})
            yield Fault(Check("install", " beside ".join(names)), reporting.finding(cause), cause)


def _is_soft(step: Step) -> bool:
    return isinstance(step, Limit) and step.soft


def _firm(step: Step) -> Step:
    return dataclasses.replace(step, soft=False) if isinstance(step, Limit) else step


def _compiles(at: Resolved) -> set[str]:
    return {*compiled(at.solution, at.part.target, at.part.spec.indexes)}


def _build_words(step: BuildLimit | Unisolated) -> str:
    return f"{step.name}{step.specifier} for builds" if isinstance(step, BuildLimit) else f"{step.name} unisolated"


def _needed(limit: Limit, without: State) -> str:
    return cures.why_of(without.outcome.faults[0]) if limit.soft and without.outcome.faults else limit.why


def _broken_by(limit: Limit, version: Version, state: State) -> str:
    """Why a limit stops where it does, from the trial of the first release that fails."""
    fault = state.outcome.faults[0]
    cause = fault.cause
    if cause and cause.sought and cause.user and cause.culprit == limit.name:
        return f"{cause.user} needs {cause.sought}, which {limit.name} {version} does not have"
    if not limit.soft and not (cause and cause.kind in (Kind.MOVED, Kind.UNKNOWN)):
        return limit.why
    error = cause.error.partition(" (/")[0][:120] if cause else ""
    failing = "the smoke command" if fault.check.action == "run" else fault.check
    return f"{failing} fails with {limit.name} {version}" + (f": {error}" if error else "")
