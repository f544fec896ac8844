"""What solving gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
        by_origin = {str(pin): pin for pin in self.pins.values()}
        chain = [self.pins[name].required_by[0]]
        while parent := by_origin.pop(chain[0].origin, None):
            chain.insert(0, parent.required_by[0])
        return chain


@dataclass(frozen=True)
class Unsolvable:
    """`requirements` holds, by project, every requirement and constraint met while solving."""

    explanation: str
    requirements: Mapping[str, list[Requirement]]
