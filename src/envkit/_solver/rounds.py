"""Solving in rounds: let uv choose, hold its choice against envkit's rules, and ask again if a rule was broken."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from packaging.version import Version

from envkit._index.listings import named_file
from envkit._model.errors import bad_input
from envkit._model.releases import Direct, Release
from envkit._model.spec import Requirement, Spec
from envkit._model.target import Target
from envkit._model.urls import Reference, local_path
from envkit._solver.catalog import Catalog
from envkit._solver.ranking import Policy, is_yanked
from envkit._solver.results import Kind, Pin, Solution, Unsolvable
from envkit._solver.view import Demand, Edge, View
from envkit._uv.resolver import run_resolver
from envkit.compatibility.tags import fits, python_allowed

Member = TypeVar("Member")

_USUAL_TIERS = 4


def solve(
    spec: Spec,
    targets: Sequence[Target],
    catalog: Catalog,
    *,
    preferred: Mapping[str, Version] | None = None,
    lenient: bool = False,
    ignore: Collection[str] = (),
) -> Solution | Unsolvable:
    """Choose one version of each package for all of `targets`, keeping those in `preferred` where they still do.

    `lenient` lets a release with no usable file be chosen as a last resort, so that every blocker shows at once as a
    pin of kind "unfit". Projects named in `ignore` are left out wherever they are required.
    """
    policy = Policy(catalog.settings, targets, preferred or {})
    rounds = _Rounds(spec, targets, catalog, policy, ignore)
    outcome = rounds.run()
    if isinstance(outcome, Unsolvable):
        policy.may_compile_any = True
        outcome = rounds.run()
    if isinstance(outcome, Unsolvable) and lenient:
        policy.lenient = True
        outcome = rounds.run()
        if isinstance(outcome, Solution):
            return _without_avoidable_blockers(outcome, rounds, policy)
    return outcome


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
    def __init__(
        self, spec: Spec, targets: Sequence[Target], catalog: Catalog, policy: Policy, ignored: Collection[str]
    ) -> None:
        self._targets, self._catalog, self._policy, self._ignored = targets, catalog, policy, ignored
        self._written = [requirement for requirement in spec.requirements if requirement.name not in ignored]
        self._constraints = [c for c in (*spec.constraints, *spec.site_constraints) if any(map(c.applies_to, targets))]
        self._directs: dict[str, Direct] = {}
        self._needs: dict[str, frozenset[Target]] = {}
        self._tier_count = _USUAL_TIERS
        for requirement in (*self._written, *self._constraints):
            if requirement.specifier.prereleases:
                policy.wants_prereleases.add(requirement.name)
            if requirement.pinned_version and any(map(requirement.applies_to, targets)):
                policy.pinned.setdefault(requirement.name, requirement.specifier)
            if not catalog.settings.allows_wheels(requirement.name):
                policy.may_compile.add(requirement.name)

    def run(self) -> Solution | Unsolvable:
        try:
            return self._run()
        except _Refused as refusal:
            return refusal.outcome

    def _run(self) -> Solution | Unsolvable:
        wanted = [requirement for requirement in self._written if any(map(requirement.applies_to, self._targets))]
        wanted = [self._take_direct(requirement) if requirement.url else requirement for requirement in wanted]
        self._catalog.prefetch(requirement.name for requirement in wanted if requirement.name not in self._directs)
        roots = [Edge(each, target) for each in wanted for target in self._targets if each.applies_to(target)]
        while roots:
            view = View(self._catalog, self._policy, self._tier_count, self._needs, self._directs, self._ignored)
            constraints = [view.line(constraint) for constraint in self._constraints if constraint.specifier]
            chosen = run_resolver(view, self._tier_count, [line for _, line in view.lines(roots)], constraints)
            if isinstance(chosen, str):
                if (failure := self._failure(chosen, view, roots)) is not None:
                    return failure
            elif (solution := self._accepted(chosen, view, roots)) is not None:
                return solution
        return Solution({})

    def _failure(self, explanation: str, view: View, roots: Sequence[Edge]) -> Unsolvable | None:
        demands = view.demands(roots, lambda name: sorted(view.edges.get(name, ()), reverse=True))
        if self._take_new_directs(demands):
            return None
        return Unsolvable(explanation, {name: self._limits(name, d.requirements) for name, d in demands.items()})

    def _accepted(self, chosen: Mapping[str, Version], view: View, roots: Sequence[Edge]) -> Solution | None:
        """The solution, or None once the next round has been told what was wrong with this one."""
        demands = view.demands(roots, lambda name: [chosen[name]] if name in chosen else [])
        if self._take_new_directs(demands):
            return None
        pins = {name: self._pin(name, chosen[name], demands[name], view) for name in sorted(demands)}
        if any([self._mend_assumptions(pin, view) for pin in pins.values()]):  # noqa: C419 - each mends its own
            return None
        if any([self._mend_choice(pin, pin.release) for pin in pins.values() if pin.release]):  # noqa: C419
            return None
        unread = [pin.release for pin in pins.values() if pin.release and pin.kind == "source" and not pin.metadata]
        return None if any([self._catalog.build(release) for release in unread]) else Solution(pins)  # noqa: C419

    def _pin(self, name: str, version: Version, demand: Demand, view: View) -> Pin:
        targets = tuple(target for target in self._targets if target in demand.targets)
        metadata = view.metadata(name, version, targets[0])
        direct = self._directs.get(name)
        release = None if direct else view.release(name, version)
        kind = self._policy.kind(release, targets) if release else _direct_kind(self._directs[name], targets)
        return Pin(name, version, release, direct, metadata, kind, targets, tuple(demand.requirements))

    def _mend_assumptions(self, pin: Pin, view: View) -> bool:
        needs, assumed = frozenset(pin.targets), view.assumed_needs[pin.name]
        # Once known, the set only grows, so that the rounds come to an end.
        self._needs[pin.name] = needs | self._needs.get(pin.name, needs)
        if self._needs[pin.name] != assumed:
            return True
        tiers = view.tiers.get(pin.name, ())
        if len(tiers) > self._tier_count and any(pin.version in tier for tier in tiers[self._tier_count - 1 :]):
            self._tier_count = len(tiers)
            return True
        return False

    def _mend_choice(self, pin: Pin, release: Release) -> bool:
        name, policy = pin.name, self._policy
        kept = policy.preferred.get(name) == pin.version
        if pin.kind == "wheel" and (kept or not (pin.version.is_prerelease or is_yanked(release))):
            return False
        limits = self._limits(name, pin.required_by)
        if is_yanked(release) and not kept and not any(limit.pinned_version for limit in limits):
            return _add(policy.withdrawn, (name, pin.version))
        allowed = [
            other
            for other in self._catalog.releases(name)
            if not is_yanked(other) and all(limit.specifier.contains(other.version, True) for limit in limits)
        ]
        invited = policy.settings.pre or any(limit.specifier.prereleases for limit in limits)
        finals = (other for other in allowed if other.source == release.source and not other.version.is_prerelease)
        if pin.version.is_prerelease and not invited and any(policy.kind(f, pin.targets) != "unfit" for f in finals):
            return _add(policy.no_prereleases, name)
        if pin.kind != "source":
            return False
        if all(any(policy.kind(other, [target]) == "wheel" for other in allowed) for target in pin.targets):
            # Each target has wheels of some version: that is a disagreement to report, not a reason to compile.
            common = any(policy.kind(other, pin.targets) == "wheel" for other in allowed)
            if not common:
                return _add(policy.needs_common_wheel, name)
        passed_over = any(other.wheels and other.version > pin.version for other in allowed)
        return passed_over and not policy.may_compile_any and _add(policy.may_compile, name)

    def _limits(self, name: str, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [*requirements, *(constraint for constraint in self._constraints if constraint.name == name)]

    def _take_new_directs(self, demands: Mapping[str, Demand]) -> bool:
        """Take up the URLs that dependencies and constraints give. Returns whether there were any."""
        known = len(self._directs)
        for name, demand in demands.items():
            by_url = (limit for limit in self._limits(name, demand.requirements) if limit.url)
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
            direct = self._catalog.direct(requirement)
        name = direct.metadata.name if direct.metadata else requirement.name or f"unnamed-{abs(hash(reference))}"
        if requirement.name not in ("", name):
            raise bad_input(requirement.origin, f"{requirement} holds the package {name}, not {requirement.name}")
        named = dataclasses.replace(requirement, name=name)
        earlier = self._directs.setdefault(name, direct).requirement
        if earlier.url != requirement.url:
            raise _Refused(f"{earlier.located} and {named.located} give {name} two sources", earlier, named)
        return named


class _Refused(Exception):
    """The requirements cannot be met, whatever uv would choose."""

    def __init__(self, explanation: str, *requirements: Requirement) -> None:
        self.outcome = Unsolvable(explanation, {requirements[-1].name: list(requirements)})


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
