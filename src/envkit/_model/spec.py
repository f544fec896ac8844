"""One requirement, and where it was written."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.secrets import redact
from envkit._model.target import Target


class Alternatives(SpecifierSet):
    """The versions in any of several ranges, as with Poetry's `||`. As text it is the one range around them all."""

    def __init__(self, choices: Sequence[SpecifierSet]) -> None:
        self.choices = tuple(choices)
        lowest, highest = ([_bound(choice, side) for choice in choices] for side in "><")
        bounds = [f">={min(filter(None, lowest))[0]}"] if all(lowest) else []
        if all(highest):
            version, is_included = max(filter(None, highest))
            bounds.append(f"<{'=' * is_included}{version}")
        super().__init__(",".join(bounds))

    def contains(self, item: Version | str, prereleases: bool | None = None, installed: bool | None = None) -> bool:
        return any(choice.contains(item, prereleases, installed) for choice in self.choices)

    def __reduce__(self) -> tuple[object, ...]:
        return Alternatives, (self.choices,)


def _bound(choice: SpecifierSet, side: str) -> tuple[Version, bool] | None:
    """Where a range ends below (">") or above ("<"), and whether that version may be in it."""
    bounds = []
    for clause in (one for one in choice if one.operator.startswith((side, "==", "~="))):
        version = Version(clause.version.removesuffix(".*"))
        stem = version.release[:-1] if clause.operator == "~=" else version.release
        if side == "<" and (clause.operator == "~=" or clause.version.endswith("*")):
            bounds.append((Version(".".join(map(str, [*stem[:-1], stem[-1] + 1]))), False))
        else:
            bounds.append((Version(version.public), "=" in clause.operator))
    return (max if side == ">" else min)(bounds, default=None)


class Line(NamedTuple):
    """Where a user wrote a requirement. `text` is line `number` as it stands in `file`, which is None for a list.

    `written` is the requirement itself within that line, before variables are filled in. `form` says whether it is a
    line of a requirements file, a string of a TOML list or an item of a YAML list. `continued` holds the further lines
    that a backslash joins to this one, and `options` what follows the requirement on all of them.
    """

    file: str | None
    number: int
    text: str
    written: str
    form: Literal["line", "string", "item"] = "line"
    continued: tuple[str, ...] = ()
    options: str = ""


class Parent(NamedTuple):
    """The release whose metadata holds a requirement."""

    name: str
    version: Version


@dataclass(frozen=True)
class Requirement:
    """One requirement, and where it was written.

    `name` is normalised, and is empty for a path or URL that names no package. `url` is absolute (`https:`, `file:`
    or `git+...:`, with any `#subdirectory=`) and may hold credentials. `hashes` read `sha256:...`. `origin` is only
    for messages: `file:line`, or `name==version` for a package's own dependency. Code reads `line` and `parent`.
    """

    name: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    url: str | None = field(default=None, repr=False)
    editable: bool = False
    hashes: frozenset[str] = frozenset()
    origin: str = ""
    line: Line | None = field(default=None, compare=False, repr=False)
    parent: Parent | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash((self.name, self.origin))  # these tell most apart, and a range or a marker is slow to hash

    def __str__(self) -> str:
        """The requirement in one spelling, with no marker and no secret."""
        named = self.name + (f"[{','.join(sorted(self.extras))}]" if self.extras else "")
        if self.url is None:
            return f"{named}{self.specifier}"
        return f"{named} @ {redact(self.url)}" if self.name else f"{redact(self.url)}{named}"

    @property
    def located(self) -> str:
        """`open3d==0.15.2 (requirements.txt:6)`."""
        return f"{self} ({self.origin})" if self.origin else str(self)

    @property
    def pinned_version(self) -> str | None:
        """The one version that `==` or `===` asks for."""
        exact = (s.version for s in self.specifier if s.operator in ("==", "===") and not s.version.endswith("*"))
        return next(exact, None)

    def applies_to(self, target: Target, extra: str = "") -> bool:
        try:
            return self.marker is None or self.marker.evaluate({**target.marker_environment(), "extra": extra})
        except (UndefinedComparison, UndefinedEnvironmentName):
            return False  # as uv has it; in a user's own file, such a marker is refused when it is read


def exact_pin(requirements: Iterable[Requirement]) -> str | None:
    """The version that the first exact one of some requirements asks for."""
    return next(filter(None, (requirement.pinned_version for requirement in requirements)), None)


def name_in(line: str) -> str:
    """The name that a requirement starts with, whatever follows it."""
    return canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
