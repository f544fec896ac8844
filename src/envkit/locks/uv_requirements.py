"""Holding the requirements that a uv.lock records against those that are written. uv respells each, so sense counts."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.urls import Reference, local_path
from envkit.formats.packages import place_of

Table = Mapping[str, Any]
Source = tuple[object, ...]

_MOST_MACHINES = 5000
_COMPARISON = re.compile(r'(\w+) (?:\S+|not in) "([^"]*)"|"([^"]*)" (?:\S+|not in) (\w+)')
_OS_VARIABLES = ("sys_platform", "platform_system", "os_name")
# uv writes a test of one of these as a test of another.
_SYSTEMS = [
    ("other", "Other", "posix"),
    ("win32", "Windows", "nt"),
    *((name.lower(), name, "posix") for name in ("Linux", "Darwin", "AIX", "Android", "Emscripten")),
]


class Entry(NamedTuple):
    """A requirement, with the sources that it has where their markers hold. Elsewhere it is from any index."""

    requirement: Requirement
    sources: Sequence[tuple[Marker | None, Source]] = ()

    def on(self, machine: Mapping[str, str]) -> Iterator[tuple[object, ...]]:
        one = self.requirement
        if one.marker is None or one.marker.evaluate(machine):
            holding = [source for marker, source in self.sources if marker is None or marker.evaluate(machine)]
            for source in holding or [()]:
                yield one.extras, one.specifier if not source or source[0] == "index" else None, source

    @property
    def markers(self) -> list[Marker]:
        return [*filter(None, (self.requirement.marker, *(marker for marker, _ in self.sources)))]


def recorded(table: Table, root: Path) -> Entry:
    """An entry of `requires-dist` or of the manifest."""
    requirement = Requirement(
        canonicalize_name(table["name"]),
        SpecifierSet(table.get("specifier", "")),
        frozenset(map(canonicalize_name, table.get("extras", ()))),
        Marker(table["marker"]) if "marker" in table else None,
    )
    source: Source = ()
    if key := next((key for key in ("editable", "virtual", "directory", "path") if key in table), None):
        source = path_source(root / table[key], editable=key == "editable", virtual=key == "virtual")
    elif "git" in table:
        parts = urlsplit(table["git"])
        source = git_source(parts._replace(query="", fragment="").geturl(), dict(parse_qsl(parts.query)))
    elif "url" in table:
        source = url_source(table["url"], table.get("subdirectory"))
    elif "index" in table:
        source = index_source(table["index"], root)
    return Entry(requirement, [(None, source)] if source else [])


def path_source(path: Path, *, editable: bool, virtual: bool) -> Source:
    return "path", os.path.realpath(path), "virtual" if virtual else editable


def git_source(url: str, options: Table) -> Source:
    revision = next(((key, options[key]) for key in ("rev", "tag", "branch") if options.get(key)), None)
    return "git", place_of(Reference(url.removeprefix("git+"), "git", None, options.get("subdirectory"))), revision


def url_source(url: str, subdirectory: str | None) -> Source:
    return "url", place_of(Reference(url, None, None, subdirectory))


def index_source(url: str, folder: Path) -> Source:
    path = local_path(url) or (None if "://" in url else folder / url)
    return "index", os.path.realpath(path) if path else place_of(Reference(url, None, None, None))


def differ(ours: Sequence[Entry], theirs: Sequence[Entry], python: SpecifierSet, extra: str = "") -> bool:
    """Whether two lists of requirements on one package mean something else on some machine."""
    if bool(ours) != bool(theirs):
        return True
    for machine in machines([marker for one in (*ours, *theirs) for marker in one.markers], python):
        machine["extra"] = extra
        first, second = ({asked for one in side for asked in one.on(machine)} for side in (ours, theirs))
        if first != second:
            return True
    return False


def machines(markers: Iterable[Marker], python: SpecifierSet) -> Iterator[dict[str, str]]:
    """Marker values that between them tell apart any two of these markers that are not the same."""
    words: dict[str, set[str]] = {}
    for match in (match for marker in markers for match in _COMPARISON.finditer(str(marker))):
        words.setdefault(match[1] or match[4], set()).update(re.split(r"[ ,]+", match[2] or match[3] or ""))
    words.pop("extra", None)
    choices: list[list[dict[str, str]]] = []
    if numbers := words.pop("python_version", set()) | words.pop("python_full_version", set()):
        allowed = (one for one in versions_around([*numbers, *(one.version for one in python)]) if one in python)
        choices.append(
            [{"python_full_version": str(one), "python_version": f"{one.major}.{one.minor}"} for one in allowed]
        )
    if not words.keys().isdisjoint(_OS_VARIABLES):
        systems = [dict(zip(_OS_VARIABLES, system, strict=True)) for system in _SYSTEMS]
        named = [(variable, word) for variable in _OS_VARIABLES for word in sorted(words.pop(variable, ()))]
        others = [{**systems[0], key: word} for key, word in named if all(one[key] != word for one in systems)]
        choices.append([*systems, *others])
    choices += [[{variable: word} for word in ("0", *sorted(found))] for variable, found in words.items()]
    usual = Target().marker_environment()
    for parts in islice(product(*choices), _MOST_MACHINES):
        yield {**usual, **{key: value for part in parts for key, value in part.items()}}


def versions_around(texts: Iterable[str]) -> list[Version]:
    """Python versions at, and on each side of, each of these."""
    found = set()
    for match in filter(None, (re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", text) for text in texts)):
        major, minor, patch = (int(part or 0) for part in match.groups())
        found |= {(major, minor, max(0, patch + step)) for step in (-1, 0, 1)}
        found |= {(major, minor + 1, 0), (major, minor - 1, 99) if minor else (max(0, major - 1), 99, 0)}
    return [Version(".".join(map(str, parts))) for parts in sorted(found)]
