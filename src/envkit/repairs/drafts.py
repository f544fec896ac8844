"""A draft: the user's spec and the steps that change it. Any of the steps can be left out again."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from envkit._model.conda import CondaDependency
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit.diagnosis.edits import with_versions
from envkit.formats.spec import Spec

Wanted = Requirement | CondaDependency


@dataclass(frozen=True)
class Put:
    """Put `new` in the place of `old`, or add or drop a line."""

    old: Wanted | None
    new: Wanted | None
    why: str = field(compare=False)

    @property
    def name(self) -> str:
        return next(line.name for line in (self.new, self.old) if line)


@dataclass(frozen=True)
class Limit:
    """Hold a project to these versions, on the lines that name it or on a new one.

    A `tight` limit is known to be the loosest that cures. A `soft` one gives way where the set would not resolve.
    `conda` is the package's name there, if conda installs it.
    """

    name: str
    specifier: str
    why: str = field(compare=False)
    tight: bool = field(default=False, compare=False)
    soft: bool = field(default=False, compare=False)
    conda: str = ""


@dataclass(frozen=True)
class BuildLimit:
    name: str
    specifier: str
    why: str = field(compare=False)


@dataclass(frozen=True)
class Unisolated:
    name: str
    why: str = field(compare=False)


Step = Put | Limit | BuildLimit | Unisolated


class Slot(NamedTuple):
    """A line as the user wrote it and as it is now, with the reasons for the difference."""

    old: Wanted | None
    new: Wanted | None
    reasons: tuple[str, ...] = ()
    moved: bool = False  # as opposed to narrowed


class Cost(NamedTuple):
    """How much a draft changes. The lower of two is the better."""

    changes: int
    dropped: int
    moved: int


@dataclass(frozen=True)
class Draft:
    original: Spec = field(compare=False)
    target: Target = field(compare=False)
    steps: tuple[Step, ...] = ()

    def adding(self, steps: Iterable[Step]) -> "Draft":
        return self.with_steps([*self.steps, *steps])

    def with_steps(self, steps: Iterable[Step]) -> "Draft":
        return Draft(self.original, self.target, tuple(dict.fromkeys(steps)))

    @cached_property
    def slots(self) -> list[Slot]:
        spec = self.original
        written: list[Wanted] = [*spec.requirements, *spec.constraints, *spec.overrides, *spec.dependencies]
        slots = [Slot(line, line) for line in dict.fromkeys(written)]
        for step in self.steps:
            if isinstance(step, Put):
                slots = _put(slots, step)
            elif isinstance(step, Limit):
                slots = _limited_in_conda(slots, step) if step.conda else self._limited(slots, step)
        return slots

    @cached_property
    def changed(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.old != slot.new]

    @property
    def build_steps(self) -> list[BuildLimit | Unisolated]:
        return [step for step in self.steps if isinstance(step, BuildLimit | Unisolated)]

    @property
    def cost(self) -> Cost:
        dropped, moved = sum(slot.new is None for slot in self.changed), sum(slot.moved for slot in self.changed)
        return Cost(len(self.changed) + len(self.build_steps), dropped, moved)

    @cached_property
    def spec(self) -> Spec:
        """The spec with the steps applied. A changed line has no hashes yet, so none are demanded."""
        spec, now = self.original, {slot.old: slot.new for slot in self.slots if slot.old}
        if not self.steps:
            return spec
        added = [slot.new for slot in self.slots if slot.old is None]

        def requirements(lines: Sequence[Wanted], more: Sequence[Wanted | None] = ()) -> tuple[Requirement, ...]:
            return tuple(line for line in (*map(now.get, lines), *more) if isinstance(line, Requirement))

        conda = (*map(now.get, spec.dependencies), *added)
        limits = (f"{step.name}{step.specifier}" for step in self.steps if isinstance(step, BuildLimit))
        builds = dataclasses.replace(
            spec.indexes.builds,
            constraints=(*spec.indexes.builds.constraints, *limits),
            no_isolation=spec.indexes.builds.no_isolation | {s.name for s in self.steps if isinstance(s, Unisolated)},
        )
        return dataclasses.replace(
            spec,
            requirements=requirements(spec.requirements, added),
            constraints=requirements(spec.constraints),
            overrides=requirements(spec.overrides),
            dependencies=tuple(line for line in conda if isinstance(line, CondaDependency)),
            indexes=dataclasses.replace(spec.indexes, builds=builds, require_hashes=False),
        )

    def lines(self, name: str) -> list[Requirement]:
        """The requirements and constraints on a project that hold on the target."""
        every = (*self.spec.requirements, *self.spec.constraints)
        return [line for line in every if line.name == name and line.applies_to(self.target)]

    def is_pinned(self, name: str) -> bool:
        return any(line.pinned_version or line.url for line in self.lines(name))

    def _limited(self, slots: list[Slot], limit: Limit) -> list[Slot]:
        def holds(slot: Slot) -> bool:
            line = slot.new
            return isinstance(line, Requirement) and line.name == limit.name and line.applies_to(self.target)

        def narrowed(slot: Slot) -> Slot:
            assert isinstance(slot.new, Requirement)
            both = _both(slot.new.specifier, limit.specifier)
            if slot.new.url or both == slot.new.specifier or (both and slot.new.pinned_version):
                return slot
            moved = slot.moved or (both is None and slot.old is not None)
            line = with_versions(slot.new, limit.specifier if both is None else str(both))
            return Slot(slot.old, line, (*slot.reasons, limit.why), moved)

        held = [slot for slot in slots if holds(slot)]
        # A constraint installs nothing, so a package that is to be added needs a line of its own.
        if not held or (not limit.specifier and all(slot.old in self.original.constraints for slot in held)):
            return [*slots, Slot(None, Requirement(limit.name, SpecifierSet(limit.specifier)), (limit.why,))]
        return [narrowed(slot) if holds(slot) else slot for slot in slots]


def _put(slots: list[Slot], step: Put) -> list[Slot]:
    def is_meant(line: Wanted | None) -> bool:
        old = step.old
        return bool(line and old and (type(line), line.name, line.origin) == (type(old), old.name, old.origin))

    if step.old is None:
        return [*slots, Slot(None, step.new, (step.why,))]
    return [Slot(s.old, step.new, (*s.reasons, step.why), s.old is not None) if is_meant(s.new) else s for s in slots]


def _limited_in_conda(slots: list[Slot], limit: Limit) -> list[Slot]:
    def holds(slot: Slot) -> bool:
        return isinstance(slot.new, CondaDependency) and slot.new.name == limit.conda

    def narrowed(slot: Slot) -> Slot:
        assert isinstance(slot.new, CondaDependency)
        floor = [slot.new.version] * (limit.specifier.startswith("<") and slot.new.version.startswith(">"))
        line = slot.new._replace(version=",".join([*floor, limit.specifier]) or "*", build="*")
        moved = slot.old is not None and not floor and slot.new.version != "*"
        return Slot(slot.old, line, (*slot.reasons, limit.why), slot.moved or moved)

    if not any(map(holds, slots)):
        return [*slots, Slot(None, CondaDependency(limit.conda, limit.specifier or "*"), (limit.why,))]
    return [narrowed(slot) if holds(slot) else slot for slot in slots]


def _both(old: SpecifierSet, bound: str) -> SpecifierSet | None:
    """The versions in both, without the clauses that `bound` makes idle; None if there are none."""
    new = SpecifierSet(bound)
    if (old & new).is_unsatisfiable():
        return None
    if bound.startswith("==") and not bound.endswith("*"):
        return new

    def is_idle(clause: str, version: str) -> bool:
        return clause[0] in "<>" and clause[0] == bound[:1] and not new.contains(version, prereleases=True)

    return SpecifierSet(",".join(str(one) for one in old if not is_idle(str(one), one.version))) & new
