"""Solving in rounds: let uv choose, hold its choice against envkit's rules, and ask again if a rule was broken."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from packaging.version import Version

from envkit._index.pages import named_file
from envkit._model.errors import bad_input, failure
from envkit._model.releases import Direct, File, Release
from envkit._model.spec import Requirement, exact_pin
from envkit._model.target import Target
from envkit._model.urls import Reference, local_path
from envkit._solver.catalog import Catalog
from envkit._solver.memory import memory_of
from envkit._solver.pinned import Unpinned
from envkit._solver.ranking import Policy, Tiers, is_yanked
from envkit._solver.replay import Recorder
from envkit._solver.results import Kind, Pin, Solution, Unsolvable
from envkit._solver.view import Demand, Edge, Knowledge, View
from envkit._uv.messages import projects_named
from envkit._uv.resolver import run_resolver
from envkit.compatibility.tags import fits, python_allowed
from envkit.formats.lock import EVERY
from envkit.formats.spec import Spec

Member = TypeVar("Member")

_FIRST_CONNECTIONS, _FEW_CONNECTIONS = 32, 8  # after uv's first run, the catalog has most answers at hand
_TIERS_OF_AN_ACCOUNT = 4
_MOST_REVISIONS = 4  # of the targets that need one project, after which the rounds must come to an end


def solve(
    spec: Spec,
    targets: Sequence[Target],
    catalog: Catalog,
    *,
    preferred: Mapping[str, Version] | None = None,
    lenient: bool = False,
    ignore: Collection[str] = (),
    childless: Collection[str] = (),
    explained: bool = True,
) -> Solution | Unsolvable:
    """Choose one version of each package for all of `targets`.

    Args:
        spec: The requirements and constraints.
        targets: The machines. A package need fit only those that require it.
        catalog: The indexes.
        preferred: Versions to keep where they still do.
        lenient: Let a release with no usable file be chosen as a last resort, so that every blocker shows at once as
            a pin of kind "unfit".
        ignore: Projects to leave out wherever they are required.
        childless: Projects to solve for as if they required nothing.
        explained: Give a failure its account and the projects involved, which takes one more run of uv.

    Raises:
        EnvkitError: An index did not answer, or a package could not be read. Having no solution is no error.

    Example:
        >>> with Catalog(spec.indexes) as catalog:
        ...     outcome = solve(spec, [Target("3.11", "win_amd64")], catalog)
    """
    memory = memory_of(catalog)
    policy = Policy(catalog.settings, tuple(dict.fromkeys(targets)), preferred or {}, catalog.releases, memory)
    located = {one.name for one in spec.constraints if one.url and all(map(one.applies_to, targets))}
    known = Knowledge({*ignore, *spec.excluded}, childless, tuple(spec.overrides), spec.no_deps, located)
    known.tier_count = memory.tier_count
    rounds = _Rounds(spec, catalog, policy, known)
    outcome = rounds.run()
    if isinstance(outcome, Unsolvable):
        policy.may_compile_any = True
        outcome = rounds.run()
    if isinstance(outcome, Unsolvable) and lenient:
        policy.lenient = True
        outcome = rounds.run()
        if isinstance(outcome, Solution):
            return _without_avoidable_blockers(outcome, rounds, policy)
    return rounds.run(whole=True) if isinstance(outcome, Unsolvable) and explained else outcome


def _without_avoidable_blockers(solution: Solution, rounds: "_Rounds", policy: Policy) -> Solution:
    """A dependency is no blocker if another release of what requires it would do without it."""
    suspects = [pin.name for pin in solution.pins.values() if pin.kind == "unfit" and len(solution.chain(pin.name)) > 1]
    for name in suspects:
        policy.must_fit.add(name)
        other = rounds.run()
        if isinstance(other, Solution) and _blockers(other) < _blockers(solution):
            solution = other
        else:
            policy.must_fit.remove(name)
    return solution


def _blockers(solution: Solution) -> set[str]:
    return {pin.name for pin in solution.pins.values() if pin.kind == "unfit"}


class _Rounds:
    def __init__(self, spec: Spec, catalog: Catalog, policy: Policy, known: Knowledge) -> None:
        self._targets, self._catalog, self._policy, self._known = policy.targets, catalog, policy, known
        self._written = [requirement for requirement in spec.requirements if requirement.name not in known.ignored]
        constraints = (*spec.constraints, *spec.site_constraints)
        self._constraints = [constraint for constraint in constraints if any(map(constraint.applies_to, self._targets))]
        self._directs = known.directs
        self._revisions: Counter[str] = Counter()
        for requirement in (*self._written, *self._constraints, *spec.overrides):
            policy.written.setdefault(requirement.name, []).append(requirement)
            if (pin := requirement.pinned_version) and all(map(requirement.applies_to, self._targets)):
                policy.pins.setdefault(requirement.name, pin)
            if requirement.specifier.prereleases:
                policy.wants_prereleases.add(requirement.name)
            if not catalog.settings.allows_wheels(requirement.name):
                policy.may_compile.add(requirement.name)

    def run(self, *, whole: bool = False) -> Solution | Unsolvable:
        """Only when uv is shown the `whole` set, pins and all, does its account of a failure speak of those."""
        if whole:
            self._known.tier_count = max(self._known.tier_count, _TIERS_OF_AN_ACCOUNT)
        try:
            return self._run(whole)
        except _Refused as refusal:
            return refusal.outcome

    def _run(self, whole: bool) -> Solution | Unsolvable:
        wanted = [requirement for requirement in self._written if any(map(requirement.applies_to, self._targets))]
        wanted = [self._take_direct(requirement) if requirement.url else requirement for requirement in wanted]
        roots = [Edge(each, target) for each in wanted for target in self._targets if each.applies_to(target)]
        while roots:
            view = View(self._catalog, self._policy, self._known)
            lines = [line for _, line in view.lines(roots, written=True)]
            # A constraint of some targets only is held by the policy, since uv would bind the others too.
            everywhere = (c for c in self._constraints if c.specifier and all(map(c.applies_to, self._targets)))
            constraints = [constraint.name + view.range(constraint, written=True) for constraint in everywhere]
            if whole:
                chosen = run_resolver(view, self._known.tier_count, lines, constraints, _FEW_CONNECTIONS)
            else:
                chosen = self._choose(view, lines, constraints)
            if isinstance(chosen, str):
                if (unsolvable := self._failure(chosen, view, roots)) is not None:
                    return unsolvable
            elif (solution := self._accepted(chosen, view, roots)) is not None:
                return solution
        return Solution({})

    def _choose(self, view: View, lines: Sequence[str], constraints: Sequence[str]) -> dict[str, Version] | str:
        """As `run_resolver`, with an empty account. uv is asked only what pins leave open, and only once."""
        tiers, memory = self._known.tier_count, self._policy.memory
        rest = Unpinned(view, constraints)
        if not rest.follow(lines):
            return ""
        if not (lines := rest.lines):
            return rest.pinned
        runs = memory.runs.setdefault((tiers, tuple(lines), tuple(rest.constraints)), [])
        run = next((run for run in reversed(runs) if run.holds_for(rest)), None)
        if run is None:
            recorder = Recorder(rest)
            connections = _FEW_CONNECTIONS if any(memory.runs.values()) else _FIRST_CONNECTIONS
            chosen = run_resolver(recorder, tiers, lines, rest.constraints, connections)
            runs.append(run := recorder.run(chosen))
        return "" if run.chosen is None else run.chosen | rest.pinned

    def _failure(self, explanation: str, view: View, roots: Sequence[Edge]) -> Unsolvable | None:
        demands = view.demands(roots, lambda name: sorted(view.edges.get(name, ()), reverse=True))
        if self._take_new_directs(demands):
            return None
        limits = {name: self._limits(name, demand, _needs(demand)) for name, demand in demands.items()}
        return Unsolvable(explanation, limits, projects_named(explanation), dict(self._policy.no_prereleases))

    def _accepted(self, chosen: Mapping[str, Version], view: View, roots: Sequence[Edge]) -> Solution | None:
        """The solution, or None once the next round has been told what was wrong with this one."""
        demands = view.demands(roots, lambda name: [chosen[name]] if name in chosen else [])
        if self._take_new_directs(demands):
            return None
        if sum(self._mend_assumptions(name, chosen[name], demand, view) for name, demand in demands.items()):
            return None
        pins = [pin for name in sorted(demands) for pin in self._pins(name, chosen[name], demands[name], view)]
        if sum(self._mend_choice(pin, pin.release) for pin in pins if pin.release):
            return None
        unread = [pin.release for pin in pins if pin.release and pin.kind == "source" and not pin.metadata]
        return None if not self._known.no_deps and sum(map(self._build, unread)) else Solution.of(pins)

    def _build(self, release: Release) -> bool:
        if release.sdist:
            self._check_before_building(release.sdist, self._policy.written.get(release.name, ()))
        return self._catalog.build(release)

    def _check_before_building(self, archive: File, requirements: Iterable[Requirement]) -> None:
        """A build runs the archive's code, so a hash that the spec gives is checked first."""
        hashed = [requirement for requirement in requirements if requirement.hashes]
        promised = {digest.lower() for requirement in hashed for digest in requirement.hashes}
        if promised and self._catalog.build_python and not self._catalog.matching([archive], promised):
            message = f"{archive.filename} has no hash that {hashed[0].origin} allows, and was not built"
            fix = "if the hashes were made on another platform, add this one's; if not, the file has been changed"
            raise failure("hash-mismatch", hashed[0].name or archive.filename, message, fix)

    def _pins(self, name: str, version: Version, demand: Demand, view: View) -> Iterator[Pin]:
        """One pin for each build that some target takes, the solver's own choice first."""
        needs, direct = _needs(demand), self._directs.get(name)
        releases = {t: None if direct else view.release(name, version, t) for t in self._targets if t in needs}
        builds: dict[Version, list[Target]] = {version: []}
        for target, release in releases.items():
            builds.setdefault(release.version if release else version, []).append(target)
        for build, targets in builds.items():
            if targets:
                metadata, release = view.metadata(name, version, targets[0]), releases[targets[0]]
                kind = self._policy.kind(release, targets) if release else _direct_kind(self._directs[name], targets)
                required_by = tuple(each for each, holders in demand.items() if not holders.isdisjoint(targets))
                yield Pin(name, build, release, direct, metadata, kind, tuple(targets), required_by)

    def _mend_assumptions(self, name: str, version: Version, demand: Demand, view: View) -> bool:
        """Whether the round was wrong about which targets need a project, or ranked its releases too coarsely."""
        known, assumed, needs = self._known, view.assumed_needs[name], _needs(demand)
        unread = not needs.issubset(view.read_for[name, version])
        revisable = needs != assumed and name in view.tiers and name not in known.read_in_full
        if unread or (revisable and _order(self._policy.tiers(view.releases(name), needs)) != _order(view.tiers[name])):
            known.needs[name] = needs
            self._revisions[name] += 1
            if needs == assumed or self._revisions[name] >= _MOST_REVISIONS:
                known.read_in_full.add(name)
            return True
        tiers = view.tiers.get(name, ())
        # uv sees the last tiers as one, and so may have passed over a better version for a newer one.
        place = next((place for place, tier in enumerate(tiers) if version in tier), 0)
        passed_over = (other for tier in tiers[known.tier_count - 1 : place] for other in tier if other < version)
        limits = [need.specifier for need in demand] if place and len(self._targets) == 1 else ()
        if any(all(limit.contains(other, True) for limit in limits) for other in passed_over):
            known.tier_count = self._policy.memory.tier_count = place + 1
            return True
        return False

    def _mend_choice(self, pin: Pin, release: Release) -> bool:
        name, policy = pin.name, self._policy
        kept = policy.preferred.get(name) == pin.version
        if pin.kind == "wheel" and (kept or not (pin.version.is_prerelease or is_yanked(release))):
            return False
        limits = self._limits(name, pin.required_by, pin.targets)
        if is_yanked(release) and not kept and not any(limit.pinned_version for limit in limits):
            return _add(policy.withdrawn, (name, pin.version))
        allowed = [
            other
            for other in self._catalog.releases(name, exact_pin(limits))
            if not is_yanked(other) and all(limit.specifier.contains(other.version, True) for limit in limits)
        ]
        invited = policy.settings.pre or any(limit.specifier.prereleases for limit in limits)
        finals = (other for other in allowed if other.source == release.source and not other.version.is_prerelease)
        if pin.version.is_prerelease and not invited and any(policy.kind(f, pin.targets) != "unfit" for f in finals):
            is_new = name not in policy.no_prereleases
            policy.no_prereleases[name] = pin.version
            return is_new
        if pin.kind != "source":
            return False
        if all(any(policy.kind(other, [target]) == "wheel" for other in allowed) for target in pin.targets):
            # Each target has wheels of some version: that is a disagreement to report, not a reason to compile.
            common = any(policy.kind(other, pin.targets) == "wheel" for other in allowed)
            if not common:
                return _add(policy.needs_common_wheel, name)
        passed_over = any(other.wheels and other.version > pin.version for other in allowed)
        return passed_over and not policy.may_compile_any and _add(policy.may_compile, name)

    def _limits(self, name: str, requirements: Iterable[Requirement], targets: Collection[Target]) -> list[Requirement]:
        return [*requirements, *(c for c in self._constraints if c.name == name and any(map(c.applies_to, targets)))]

    def _take_new_directs(self, demands: Mapping[str, Demand]) -> bool:
        """Take up the URLs that dependencies and constraints give. Returns whether there were any."""
        known = len(self._directs)
        located = {constraint.name for constraint in self._constraints if constraint.url}
        located.update([need.name for demand in demands.values() for need in demand if need.url])
        for name in [name for name in demands if name in located]:
            by_url = (limit for limit in self._limits(name, demands[name], _needs(demands[name])) if limit.url)
            if name not in self._directs and (requirement := next(by_url, None)):
                self._take_direct(requirement)
        return len(self._directs) > known

    def _take_direct(self, requirement: Requirement) -> Requirement:
        """Learn the package at a requirement's URL, and return the requirement with that package's name."""
        reference = Reference.parse(requirement.url or "")
        path, file = local_path(reference.url), named_file(reference.url)
        if file.tags and not all(fits(file, target) for target in self._targets if requirement.applies_to(target)):
            if not self._policy.lenient:
                raise _Refused(f"{requirement.located} does not fit", requirement)
            direct = Direct(requirement, None, file)
        elif path and not path.exists():
            raise _Refused(f"{requirement.located} does not exist", requirement)
        else:
            if not (file.tags or reference.vcs or (path and path.is_dir())):
                namesakes = self._policy.written.get(requirement.name, ()) if requirement.name else ()
                self._check_before_building(named_file(requirement.url or ""), [requirement, *namesakes])
            direct = self._catalog.direct(requirement)
        name = direct.metadata.name if direct.metadata else requirement.name or f"unnamed-{abs(hash(reference))}"
        if requirement.name not in ("", name):
            raise bad_input(requirement.origin, f"{requirement} holds the package {name}, not {requirement.name}")
        offered = direct.metadata.extras if direct.metadata else frozenset()
        extras = offered if EVERY in requirement.extras else requirement.extras
        named = dataclasses.replace(requirement, name=name, extras=extras)
        earlier = self._directs.setdefault(name, direct).requirement
        if earlier.url != requirement.url:
            raise _Refused(f"{earlier.located} and {named.located} give {name} two sources", earlier, named)
        return named


class _Refused(Exception):
    """The requirements cannot be met, whatever uv would choose."""

    def __init__(self, explanation: str, *requirements: Requirement) -> None:
        name = requirements[-1].name
        self.outcome = Unsolvable(explanation, {name: list(requirements)}, frozenset({name}))


def _needs(demand: Demand) -> frozenset[Target]:
    return frozenset[Target]().union(*demand.values())


def _order(tiers: Tiers) -> list[tuple[Version, str]]:
    """The versions and their sources, as the solver would try them."""
    return [(version, tier[version].release.source) for tier in tiers for version in sorted(tier, reverse=True)]


def _direct_kind(direct: Direct, targets: Sequence[Target]) -> Kind:
    requires_python = direct.metadata.requires_python if direct.metadata else None
    if not all(python_allowed(requires_python, t) and (not direct.file or fits(direct.file, t)) for t in targets):
        return "unfit"
    return "wheel" if direct.file and direct.file.tags else "source"


def _add(members: set[Member], member: Member) -> bool:
    """Add to a set, and return whether that changed it."""
    new = member not in members
    members.add(member)
    return new
