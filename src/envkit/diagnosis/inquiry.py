"""One set of requirements on one target: what is known so far, and solving it again with something changed."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from envkit._model.errors import EnvkitError
from envkit._model.spec import Requirement, Spec
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Solution, solve
from envkit._solver.catalog import Catalog

# A long file of bad pins would otherwise take a time that grows with the square of its length.
_MOST_TRIALS = 80


@dataclass(frozen=True)
class Trial:
    """`solution` is None where the changed set does not resolve, or where `untried` says why nobody knows."""

    solution: Solution | None = None
    untried: str | None = None
    aside: tuple[str, ...] = ()

    def note(self, success: str, failure: str = "tried: that alone is not enough") -> str:
        """What to put in brackets after the fix."""
        if self.untried:
            return f"not tried: {self.untried}"
        if self.solution is None:
            return failure
        names = join_words(self.aside) if len(self.aside) <= 3 else f"the {len(self.aside)} other blockers"
        return f"{success}, leaving aside {names}" if self.aside else success


@dataclass
class Inquiry:
    """`blocked` maps each project that stands in the way to its cause, and `solution` is what resolves without them."""

    spec: Spec
    target: Target
    catalog: Catalog
    solution: Solution = field(default_factory=lambda: Solution({}))
    blocked: dict[str, str] = field(default_factory=dict)
    roots: dict[str, str] = field(default_factory=dict)  # for a blocked dependency, the line that pulled it in
    _trials: dict[object, Trial] = field(default_factory=dict)

    @property
    def wanted(self) -> list[Requirement]:
        return [requirement for requirement in self.spec.requirements if requirement.applies_to(self.target)]

    @property
    def resolves(self) -> str:
        return "resolves with your other pins" if len(self.spec.requirements) > 1 else "resolves"

    def constraints(self, name: str) -> list[Requirement]:
        every = (*self.spec.constraints, *self.spec.site_constraints)
        return [constraint for constraint in every if constraint.name == name and constraint.applies_to(self.target)]

    def chain(self, requirement: Requirement) -> list[Requirement]:
        """From the user's own line down to `requirement`."""
        parent = self.solution.pins.get(requirement.origin.partition("==")[0])
        if parent is None or str(parent) != requirement.origin:
            return [requirement]
        return [*self.solution.chain(parent.name), requirement]

    def describe(self, requirement: Requirement) -> str:
        """The requirement with its file and line, or with the chain that pulled it in."""
        chain = self.chain(requirement)
        if len(chain) == 1:
            return requirement.located
        path = " -> ".join([chain[0].located, *(link.origin for link in chain[2:])])
        return f"{requirement} (required by {path})"

    def describe_pin(self, name: str) -> str:
        pin = self.solution.pins[name]
        first = pin.required_by[0]
        if first.url or first.pinned_version == str(pin.version):
            return self.describe(first)
        return f"{pin}{self.describe(first).removeprefix(str(first))}"

    def attempt(
        self,
        replaced: Collection[str] = (),
        by: Sequence[Requirement] = (),
        *,
        clearing: Collection[str] = (),
        target: Target | None = None,
    ) -> Trial:
        """Solve with the lines for some projects replaced. Other blockers, but for `clearing`, are left out."""
        beneath = (name for name, root in self.roots.items() if root in replaced)
        aside = tuple(sorted(self.blocked.keys() - {*replaced, *clearing, *beneath}))
        key = (tuple(replaced), tuple(by), aside, target)
        if key not in self._trials:
            kept = [requirement for requirement in self.spec.requirements if requirement.name not in replaced]
            spec = dataclasses.replace(self.spec, requirements=(*kept, *by))
            self._trials[key] = self._solve(spec, target or self.target, aside)
        return self._trials[key]

    def _solve(self, spec: Spec, target: Target, aside: tuple[str, ...]) -> Trial:
        if len(self._trials) >= _MOST_TRIALS:
            return Trial(untried=f"envkit stops after {_MOST_TRIALS} trials")
        try:
            outcome = solve(spec, [target], self.catalog, ignore=aside)
        except EnvkitError as error:
            return Trial(untried=error.report.findings[0].message.partition("\n")[0])
        return Trial(outcome if isinstance(outcome, Solution) else None, None, aside)
