"""Finding everything that stops a set from resolving, in one pass."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from envkit._index.pages import named_file
from envkit._model.releases import Release
from envkit._model.spec import Requirement, exact_pin
from envkit._model.urls import Reference, local_path
from envkit._solver import Pin, Solution, Unsolvable, solve
from envkit.compatibility.mismatch import Mismatch, why_unfit
from envkit.diagnosis.missing import BUILD_FOLDER
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.releases import allowed, installable, nearest_miss

Kind = Literal["no-project", "no-version", "no-path", "clash", "unfit", "unsolved"]


class Blocker(NamedTuple):
    """`requirements` are those at fault. An unfit one has the `release` that comes nearest, and why it misses."""

    kind: Kind
    name: str
    requirements: Sequence[Requirement]
    release: Release | None = None
    mismatch: Mismatch | None = None
    account: str = ""


def find_blockers(problem: Problem) -> list[Blocker]:
    """Return all that stops the requirements from resolving, and leave in `problem` what resolves without it.

    Each project that the solver trips over is left out, and the rest solved again. Once that succeeds, those that
    were only in the way of a release that need not be chosen are put back.

    Raises:
        EnvkitError: An index did not answer, or a package could not be read.
    """
    blockers = [*_unusable_files(problem), *_unusable_lines(problem)]
    _note(problem, blockers)
    suspects: dict[str, Blocker] = {}
    cleared: set[str] = set()
    met: dict[str, list[Requirement]] = {}
    while True:
        ignored = {*problem.blocked, *suspects}
        outcome = solve(problem.spec, [problem.target], problem.catalog, lenient=True, ignore=ignored)
        if isinstance(outcome, Solution):
            problem.solution = outcome
            innocent = next(
                (name for name in _parents_first(suspects, met) if _is_avoidable(name, ignored, problem)), None
            )
            if innocent is None:
                break
            cleared.add(innocent)
            del suspects[innocent]
            continue
        met = {**outcome.requirements, **met}
        problem.prereleases = {**outcome.prereleases, **problem.prereleases}
        new = {
            suspect.name: suspect for suspect in _suspects(outcome, problem) if suspect.name not in ignored | cleared
        }
        if not new:
            lines = [requirement for requirement in problem.wanted if requirement.name in outcome.involved]
            unsolved = Blocker("unsolved", "", lines, account=outcome.explanation)
            return _note(problem, [*blockers, *suspects.values(), *([] if suspects else [unsolved])])
        suspects |= new
    # What the solver met may come from releases that it gave up; what the chosen ones require is the better witness.
    confirmed = [found for name in suspects for found in _judge(name, _limits(name, problem), problem)]
    unfit = [_unfit_pin(pin, problem) for pin in outcome.pins.values() if _is_first_unfit(pin, outcome)]
    return _note(problem, [*blockers, *(confirmed or suspects.values()), *unfit])


def _parents_first(names: Collection[str], met: Mapping[str, Sequence[Requirement]]) -> list[str]:
    """Leaving a project out hides what it requires, so it must be judged before those."""

    def ancestors(name: str) -> int:
        found = [name]
        for each in found:
            found += {need.parent.name for need in met.get(each, ()) if need.parent}.difference(found)
        return len(found)

    return sorted(names, key=ancestors)


def _is_avoidable(name: str, ignored: Collection[str], problem: Problem) -> bool:
    """Whether other releases of what requires a project would leave a version of it, so that it is no blocker."""
    links = [link for need in _limits(name, problem) for link in problem.chain(need)[:-1]]
    if links and all(link.pinned_version for link in links):
        return False  # there are no other releases to take
    others = {*ignored} - {name}
    outcome = solve(
        problem.spec, [problem.target], problem.catalog, lenient=True, ignore=others, childless=[name], explained=False
    )
    return isinstance(outcome, Solution) and not (name in outcome.pins and outcome.pins[name].kind == "unfit")


def _note(problem: Problem, blockers: list[Blocker]) -> list[Blocker]:
    problem.blocked = {b.name: b.mismatch.code if b.mismatch else b.kind for b in blockers if b.name}
    pulled_in = (b for b in blockers if b.name and all(line.name != b.name for line in problem.spec.requirements))
    problem.roots = {blocker.name: problem.chain(blocker.requirements[0])[0].name for blocker in pulled_in}
    return blockers


def _unusable_files(problem: Problem) -> Iterator[Blocker]:
    """Paths that are not there, and wheels that do not fit by their name."""
    for requirement in (requirement for requirement in problem.wanted if requirement.url):
        url = Reference.parse(requirement.url or "").url
        file, path = named_file(url), local_path(url)
        missing = path is not None and not path.exists()
        frozen = missing and requirement.name and BUILD_FOLDER.search(url)
        mismatch = why_unfit([file], problem.target) if file.tags and not frozen else None
        if not (missing or mismatch):
            continue
        name = requirement.name or canonicalize_name(file.filename.partition("-")[0]) or "unnamed"
        named = dataclasses.replace(requirement, name=name)
        lines = tuple(named if line is requirement else line for line in problem.spec.requirements)
        problem.spec = dataclasses.replace(problem.spec, requirements=lines)
        yield Blocker("unfit" if mismatch else "no-path", name, [requirement], None, mismatch)


def _unusable_lines(problem: Problem) -> Iterator[Blocker]:
    """What the listings alone show to be wrong with the user's own lines."""
    lines = defaultdict(list)
    for requirement in problem.wanted:
        lines[requirement.name].append(requirement)
    limits = {name: [*written, *problem.constraints(name)] for name, written in lines.items()}
    indexed = [name for name in limits if not any(limit.url for limit in limits[name])]
    problem.catalog.prefetch(indexed, {name: pin for name in indexed if (pin := exact_pin(limits[name]))})
    for name in indexed:
        yield from _judge(name, limits[name], problem)


def _judge(name: str, limits: Sequence[Requirement], problem: Problem) -> list[Blocker]:
    """Why no release can meet all of `limits`; nothing if one can."""
    if not limits:
        return []
    if len({limit.url for limit in limits if limit.url}) > 1:
        return [Blocker("clash", name, [limit for limit in limits if limit.url])]
    if any(limit.url for limit in limits):
        return []
    releases, settings = problem.catalog.releases(name, exact_pin(limits)), problem.catalog.settings
    if not releases:
        return [Blocker("no-project", name, limits[:1])]
    candidates = allowed(releases, limits)
    if any(installable(release, problem.target, settings) for release in candidates):
        return []
    if candidates:
        release, mismatch = nearest_miss(candidates, problem.target, settings) or (candidates[0], None)
        return [Blocker("unfit", name, limits, release, mismatch)]
    releases = problem.catalog.releases(name)
    if unmet := [limit for limit in limits if not allowed(releases, [limit])]:
        return [Blocker("no-version", name, [limit]) for limit in unmet]
    pair = next((pair for pair in combinations(limits, 2) if not allowed(releases, pair)), limits)
    return [Blocker("clash", name, pair)]


def _suspects(outcome: Unsolvable, problem: Problem) -> Iterator[Blocker]:
    """Projects in the solver's account that the newest release of each requirer leaves no version of."""
    for name in sorted(outcome.involved & outcome.requirements.keys()):
        by_requirer: dict[object, Requirement] = {}
        for requirement in outcome.requirements[name]:
            by_requirer.setdefault(requirement.parent.name if requirement.parent else requirement, requirement)
        yield from _judge(name, list(by_requirer.values()), problem)[:1]


def _limits(name: str, problem: Problem) -> list[Requirement]:
    """What the user, and the packages chosen, require of a project that was left out."""
    required = [requirement for requirement in problem.wanted if requirement.name == name]
    required += [need for pin in problem.solution.pins.values() for need in problem.needs(pin) if need.name == name]
    return [*required, *problem.constraints(name)] if required else []


def _is_first_unfit(pin: Pin, solution: Solution) -> bool:
    """What an unfit package requires is no blocker of its own: it changes with the fix."""
    above = solution.chain(pin.name)[:-1] if pin.kind == "unfit" else None
    return above is not None and all(solution.pins[link.name].kind != "unfit" for link in above)


def _unfit_pin(pin: Pin, problem: Problem) -> Blocker:
    limits = [*pin.required_by, *problem.constraints(pin.name)]
    if pin.release is None:
        file = (pin.direct and pin.direct.file) or named_file(pin.name)
        declared = file._replace(requires_python=pin.metadata.requires_python if pin.metadata else None)
        return Blocker("unfit", pin.name, limits, None, why_unfit([declared], problem.target))
    miss = nearest_miss([pin.release], problem.target, problem.catalog.settings)
    return next(
        iter(_judge(pin.name, limits, problem)), Blocker("unfit", pin.name, limits, pin.release, miss and miss[1])
    )
