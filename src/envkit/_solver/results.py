"""What solving gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from envkit._model.releases import Direct, Metadata, Release
from envkit._model.spec import Requirement
from envkit._model.target import Target

Kind = Literal["wheel", "source", "unfit"]


@dataclass(frozen=True)
class Pin:
    """A chosen package: a `release` from an index, or a `direct` path or URL.

    `metadata` is None where it cannot be known without running the package's code; a direct package's `version`
    is then 0. `required_by` lists the shallowest requirement first, and holds no constraints.
    """

    name: str
    version: Version
    release: Release | None
    direct: Direct | None
    metadata: Metadata | None
    kind: Kind
    targets: tuple[Target, ...]
    required_by: tuple[Requirement, ...]

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Solution:
    """`pins` has one pin of each project. In a fleet, `other_builds` are the same releases for further targets."""

    pins: Mapping[str, Pin]
    other_builds: tuple[Pin, ...] = ()

    @classmethod
    def of(cls, pins: Sequence[Pin]) -> "Solution":
        first: dict[str, Pin] = {}
        return cls(first, tuple(pin for pin in pins if first.setdefault(pin.name, pin) is not pin))

    @property
    def every_pin(self) -> list[Pin]:
        return [*self.pins.values(), *self.other_builds]

    def on(self, target: Target) -> "Solution":
        """The same solution, with the build that `target` takes of each project."""
        return Solution({**self.pins, **{pin.name: pin for pin in self.other_builds if target in pin.targets}})

    def chain(self, name: str) -> list[Requirement]:
        """The requirements that lead from the user's own line down to `name`."""
        unvisited = dict(self.pins)
        chain = [self.pins[name].required_by[0]]
        while chain[0].parent and (parent := unvisited.pop(chain[0].parent.name, None)):
            chain.insert(0, parent.required_by[0])
        return chain


@dataclass(frozen=True)
class Unsolvable:
    """No solution. `explanation` is the solver's own account, for people alone.

    `requirements` holds, by project, every requirement and constraint met while solving, and `involved` the projects
    that take part in the conflict. `prereleases` were passed over though they might have done, as nobody asked for one.
    """

    explanation: str
    requirements: Mapping[str, list[Requirement]]
    involved: frozenset[str] = frozenset()
    prereleases: Mapping[str, Version] = field(default_factory=dict)
