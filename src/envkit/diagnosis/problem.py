"""One set of requirements on one target: what is known so far, and solving it again with something changed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from envkit._model.errors import EnvkitError
from envkit._model.report import Fix
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Pin, Solution, solve
from envkit._solver.catalog import Catalog
from envkit._solver.ranking import usable_wheels
from envkit.compatibility.packages import Incompatibility, Package, incompatibilities
from envkit.compatibility.tags import best_wheel
from envkit.diagnosis.edits import Change, edits_for, with_versions
from envkit.formats.spec import Spec

# A long file of bad pins would otherwise take a time that grows with the square of its length.
_MOST_TRIALS = 80
_UNCHANGED = Change()


@dataclass(frozen=True)
class Trial:
    """What came of a change. `solution` is None where it does not resolve, or where `untried` says why nobody knows.

    `aside` are the other blockers, which were left out.
    """

    change: Change = _UNCHANGED
    solution: Solution | None = None
    untried: str | None = None
    aside: tuple[str, ...] = ()


@dataclass
class Problem:
    """Requirements on a target.

    Attributes:
        solution: What resolves without the blockers.
        blocked: Each project that stands in the way, with its cause.
        roots: For a blocked dependency, the user's own requirement that pulled it in.
        prereleases: Those that the solver passed over on its way to a conflict.
        directions: For each project, and for "python", whether the fixes so far move it to "older" or "newer".
    """

    spec: Spec
    target: Target
    catalog: Catalog
    solution: Solution = field(default_factory=lambda: Solution({}))
    blocked: dict[str, str] = field(default_factory=dict)
    roots: dict[str, str] = field(default_factory=dict)
    prereleases: dict[str, Version] = field(default_factory=dict)
    directions: dict[str, Collection[str]] = field(default_factory=dict)
    _trials: dict[object, Trial] = field(default_factory=dict)
    _faults: tuple[Solution | None, list[Incompatibility]] = field(default_factory=lambda: (None, []))

    @property
    def wanted(self) -> list[Requirement]:
        """The user's own requirements that hold on the target."""
        return [requirement for requirement in self.spec.requirements if requirement.applies_to(self.target)]

    def constraints(self, name: str) -> list[Requirement]:
        every = (*self.spec.constraints, *self.spec.site_constraints)
        return [constraint for constraint in every if constraint.name == name and constraint.applies_to(self.target)]

    def chain(self, requirement: Requirement) -> list[Requirement]:
        """From the user's own line down to `requirement`."""
        parent = self.solution.pins.get(requirement.parent.name) if requirement.parent else None
        if parent is None or parent.metadata is None or requirement.parent != (parent.name, parent.metadata.version):
            return [requirement]
        return [*self.solution.chain(parent.name), requirement]

    def describe(self, requirement: Requirement) -> str:
        """The requirement with its file and line, or with the chain that pulled it in."""
        return f"{requirement}{self._whence(requirement)}"

    def describe_pin(self, name: str) -> str:
        pin = self.solution.pins[name]
        first = pin.required_by[0]
        return f"{first if first.url or first.pinned_version == str(pin.version) else pin}{self._whence(first)}"

    def _whence(self, requirement: Requirement) -> str:
        chain = self.chain(requirement)
        if len(chain) == 1:
            return f" ({requirement.origin})" if requirement.origin else ""
        return f" (required by {' -> '.join([chain[0].located, *(link.origin for link in chain[2:])])})"

    def replacing(self, line: Requirement, new: Requirement | None) -> Change:
        """Put `new` in the place of `line`, or add it where that is no line of the user's.

        The user's other lines for that project follow, each with its own extras, unless they agree with `new` already.
        """
        if line not in self.spec.requirements:
            return Change(added=(new,) if new else ())
        others = [other for other in self.wanted if other.name == line.name and other != line]
        if new is None or new.name != line.name:
            return Change(((line, new), *((other, None) for other in others)))
        exact = new.pinned_version
        at_odds = (o for o in others if o.url or (o.specifier and not (exact and o.specifier.contains(exact, True))))
        return Change(((line, new), *((other, with_versions(other, str(new.specifier))) for other in at_odds)))

    def line_for(self, name: str) -> Requirement:
        """The user's line for a project, or else its bare name."""
        return next((line for line in self.wanted if line.name == name), Requirement(name))

    def limiting(self, name: str, specifier: str) -> Change:
        """Hold a project to these versions, on the user's line for it or on a new one."""
        line = self.line_for(name)
        return self.replacing(line, with_versions(line, specifier))

    def attempt(
        self, change: Change = _UNCHANGED, *, clearing: Collection[str] = (), target: Target | None = None
    ) -> Trial:
        """Solve with a change, or on another target. Other blockers, but for `clearing`, are left out."""
        changed = {*(old.name for old, _ in change.replaced), *(new.name for new in change.added)}
        beneath = (name for name, root in self.roots.items() if root in changed)
        aside = tuple(sorted(self.blocked.keys() - {*changed, *clearing, *beneath}))
        key = (change, aside, target)
        if key not in self._trials:
            self._trials[key] = self._solve(change, target or self.target, aside)
        return self._trials[key]

    def _solve(self, change: Change, target: Target, aside: tuple[str, ...]) -> Trial:
        if len(self._trials) >= _MOST_TRIALS:
            return Trial(change, untried=f"envkit stops after {_MOST_TRIALS} trials")
        try:
            outcome = solve(change.applied_to(self.spec), [target], self.catalog, ignore=aside, explained=False)
        except EnvkitError as error:
            return Trial(change, untried=error.report.findings[0].headline)
        return Trial(change, outcome if isinstance(outcome, Solution) else None, None, aside)

    def fix(
        self, action: str, trial: Trial, success: str = "", failure: str = "tried: that alone is not enough"
    ) -> Fix:
        """Return `action`, with what came of trying it in brackets and with the edits that make the change."""
        edits = edits_for(trial.change, self.spec)
        if trial.untried or trial.solution is None:
            return Fix(action, f"not tried: {trial.untried}" if trial.untried else failure, edits=edits)
        note = success or ("resolves with your other pins" if len(self.spec.requirements) > 1 else "resolves")
        if trial.change != _UNCHANGED and (compiled := self.newly_compiled(trial.solution)):
            note += f", but builds {', '.join(compiled)} from source"
        if trial.aside:
            others = join_words(trial.aside) if len(trial.aside) <= 3 else f"the {len(trial.aside)} other blockers"
            note += f", leaving aside {others}"
        pins = trial.solution.pins.values() if trial.change != _UNCHANGED else ()
        known = {str(pin) for pin in self.solution.pins.values()}  # those have a warning of their own
        if unread := [pin.name for pin in pins if pin.metadata is None and pin.release and str(pin) not in known]:
            note += f", as far as can be told without building {join_words(unread)}"
        return Fix(action, note, edits=edits, tried=None if trial.aside or unread else "resolves")

    def newly_compiled(self, solution: Solution) -> list[str]:
        """The packages that another solution must compile, and this one need not."""
        already = {pin.name for pin in self.solution.pins.values() if pin.kind == "source"}
        return [pin.name for pin in solution.pins.values() if needs_compiler(pin) and pin.name not in already]

    def incompatibilities(self, solution: Solution | None = None) -> list[Incompatibility]:
        """The packages that are unlikely to run together, in this solution or another."""
        if solution:
            return incompatibilities(self.packages(solution), self.target)
        if self._faults[0] is not self.solution:  # every trial is held against these
            self._faults = self.solution, incompatibilities(self.packages(), self.target)
        return self._faults[1]

    def packages(self, solution: Solution | None = None) -> dict[str, Package]:
        """What is known of each package that the target installs."""
        every = (solution or self.solution).pins.values()
        pins = [pin for pin in every if self.target in pin.targets and pin.kind != "unfit"]
        requires: dict[str, set[str]] = {pin.name: set() for pin in pins if pin.metadata}
        for pin in pins:
            for parent in filter(None, (requirement.parent for requirement in pin.required_by)):
                requires.get(parent.name, set()).add(pin.name)
        return {pin.name: self._package(pin, requires.get(pin.name)) for pin in pins}

    def _package(self, pin: Pin, requires: Collection[str] | None) -> Package:
        direct = pin.direct.file if pin.direct and pin.kind == "wheel" else None
        wheel = best_wheel(usable_wheels(pin.release), self.target) if pin.release else direct
        optional = {need.name for need in pin.metadata.requires} if pin.metadata else ()
        return Package(pin.version, wheel, requires, optional)

    def needs(self, pin: Pin) -> list[Requirement]:
        """What a chosen package requires on the target, with the extras asked of it."""
        extras = {""}.union(*(by.extras for by in pin.required_by))
        requires = pin.metadata.requires if pin.metadata else ()
        return [need for need in requires if any(need.applies_to(self.target, extra) for extra in extras)]

    def may_move(self, name: str, sides: Mapping[str, object]) -> Collection[str]:
        """Which of `sides` ("older", "newer") a finding may offer, so that no fix undoes an earlier finding's."""
        allowed = [side for side in sides if side in self.directions.get(name, sides)]
        if allowed:
            self.directions[name] = allowed
        return allowed


def needs_compiler(pin: Pin) -> bool:
    """A release that has wheels for other machines is no pure Python, unlike most that have none."""
    return pin.kind == "source" and pin.release is not None and bool(pin.release.wheels)
