"""Searching on one Python after another, for as long as another could do with fewer changes."""

import contextlib
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from envkit._interpreters import Interpreter
from envkit._model.errors import EnvkitError
from envkit._model.target import Target
from envkit._solver import Solution, solve
from envkit._solver.catalog import Catalog
from envkit.environments.pythons import choose_python
from envkit.environments.reading import Reading
from envkit.environments.request import Request
from envkit.formats.spec import Spec
from envkit.repairs.dates import Moment
from envkit.repairs.drafts import Draft, Limit
from envkit.repairs.projects import with_computed_lines
from envkit.repairs.pythons import Candidate, ranked_pythons
from envkit.repairs.search import Search, State
from envkit.repairs.solving import Solver, compiled
from envkit.repairs.trials import Bench

logger = logging.getLogger(__name__)

_MOST_PYTHONS = 3
_OF_NO_PYTHON = ("no-such-project", "no-such-file", "smoke-failed", "library-missing", "hash-missing")


class Attempt(NamedTuple):
    """A search on one Python. `asked` is how a user asks for that one, and None where `ensure` takes it unasked."""

    search: Search
    asked: str | None
    is_fetched: bool

    @property
    def state(self) -> State:
        assert self.search.best
        return self.search.best

    @property
    def rank(self) -> tuple[int, ...]:
        state = self.state
        return (0, *state.draft.cost) if state.outcome.runs else (1, *(-part for part in state.merit))


class Chooser(contextlib.ExitStack):
    """`request` holds the caller's Python, smoke commands and time limit, and a scratch store for fetched Pythons."""

    def __init__(self, request: Request, spec: Spec, listings: Catalog, moments: Sequence[Moment], folder: str) -> None:
        super().__init__()
        self._request, self._spec, self._listings, self._moments, self._folder = (
            request,
            spec,
            listings,
            moments,
            folder,
        )
        self._attempts: list[Attempt] = []
        self._benches: list[Bench] = []

    @property
    def best(self) -> Attempt | None:
        """So far."""
        return min((one for one in self._attempts if one.search.best), key=lambda one: one.rank, default=None)

    @property
    def trials(self) -> int:
        return sum(bench.count for bench in self._benches)

    def run(self) -> Attempt:
        request, spec = self._request, self._spec
        day = min((moment.day for moment in self._moments if moment.day), default="")
        is_open = request.python is None and not spec.is_conda
        candidates = ranked_pythons(spec, self._listings, day, fetch=request.fetch_python) if is_open else []
        waiting: Attempt | None = None
        while candidates and len(self._attempts) < _MOST_PYTHONS and (candidate := self._next(candidates)):
            candidates.remove(candidate)
            try:
                python = candidate.interpreter or self._python(candidate.minor)
            except EnvkitError as error:
                if error.report.findings[0].code != "python-not-found":
                    raise
                continue
            attempt = self._start(python, None if candidate.is_default else candidate.minor, not candidate.interpreter)
            # Where the first fault asks for another Python, that one may well need no search at all.
            if len(self._attempts) == 1 and any(one.misfits <= candidate.misfits for one in self._hinted(candidates)):
                waiting = attempt
            else:
                attempt.search.finish(self._to_beat)
        if not self._attempts:
            self._start(self._python(request.python), request.python, False).search.finish()
        assert self.best
        if waiting:
            self._benches[0].forget_installed()
            waiting.search.finish(self._to_beat)
        return self.best

    @property
    def _to_beat(self) -> float:
        return self.best.state.draft.cost.changes if self.best and self.best.state.outcome.runs else math.inf

    def _python(self, wanted: str | None) -> Interpreter | Target:
        return self.enter_context(choose_python(self._request._replace(python=wanted), Reading(self._spec, None)))[0]

    def _start(self, python: Interpreter | Target, asked: str | None, is_fetched: bool) -> Attempt:
        target, executable = (python.target, python.executable) if isinstance(python, Interpreter) else (python, None)
        logger.info("Trying %s", f"Python {target.python}" if executable else "conda", extra={"lasting": True})
        solver = self.enter_context(Solver(self._listings.on(target), target, executable))
        spec = self._spec
        if executable:
            spec = with_computed_lines(spec, target, solver.part(Draft(spec, target)).builder)
        self._benches.append(Bench(self._folder, python, self._request.smoke, self._request.deadline))
        self._attempts.append(Attempt(Search(solver, self._benches[-1], self._moments), asked, is_fetched))
        self._attempts[-1].search.start(Draft(spec, target))
        return self._attempts[-1]

    def _hinted(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that the faults so far have asked for."""
        hints = [hint for one in self._attempts for hint in one.search.python_hints if hint]
        return [one for one in candidates if hints and one.target.python_version.full in SpecifierSet(",".join(hints))]

    def _first(self, candidates: Sequence[Candidate]) -> Candidate:
        """What the pins require may lack a wheel too, and only solving shows that."""
        fitting = [one for one in candidates if not one.misfits]
        troubles: dict[Candidate, float] = {}
        for one in fitting if len(fitting) > 1 else ():
            solution = self._solution(one)
            troubles[one] = len(compiled(solution, one.target, self._listings.settings)) if solution else math.inf
            if not troubles[one]:
                break
        return min(troubles, key=troubles.__getitem__, default=candidates[0])

    def _next(self, candidates: Sequence[Candidate]) -> Candidate | None:
        if self.best is None:
            return self._first(candidates)
        state, hinted = self.best.state, self._hinted(candidates)
        if not state.outcome.runs:
            is_of_no_python = all(fault.finding.code in _OF_NO_PYTHON for fault in state.outcome.faults)
            return None if is_of_no_python else (hinted or candidates)[0]
        # A name that was wrong here is wrong on every Python, while a pin that had to move may stay on another.
        lines = [(slot.old.name, slot.new and slot.new.name) for slot in state.draft.changed if slot.old and slot.moved]
        renamed, moved = {old for old, new in lines if old != new}, {old for old, new in lines if old == new}
        hopeful = (one for one in hinted or candidates if len(one.misfits | renamed) < state.draft.cost.changes)
        return next((one for one in hopeful if hinted or moved - one.misfits or self._keeps_bounds(one, state)), None)

    def _keeps_bounds(self, candidate: Candidate, state: State) -> bool:
        """Whether a Python that is not older than the file's time gets by itself what the cure's bounds ask for."""
        limits = [step for step in state.draft.steps if isinstance(step, Limit)]
        solution = self._solution(candidate) if limits and candidate.is_of_its_time else None
        pins = solution.pins if solution else {}
        return bool(pins) and all(
            one.name in pins and pins[one.name].version in SpecifierSet(one.specifier) for one in limits
        )

    def _solution(self, candidate: Candidate) -> Solution | None:
        outcome = solve(self._spec, [candidate.target], self._listings.on(candidate.target), explained=False)
        return outcome if isinstance(outcome, Solution) else None
