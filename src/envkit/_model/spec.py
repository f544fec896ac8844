"""One requirement, and where it was written."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit._model.target import Target
from envkit._model.text import redact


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
