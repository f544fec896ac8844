"""pip's requirement files, with their includes."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import MEGABYTE, decode, read_text
from envkit._model.spec import Requirement
from envkit.formats.addresses import absolute_url, is_url, written_path
from envkit.formats.parsing import parse_requirement
from envkit.formats.problems import Problems
from envkit.formats.settings import Layer
from envkit.formats.variables import Variables

LARGEST_SPEC = 10 * MEGABYTE
DEEPEST_INCLUDE = 32
LONGEST_LINE = 200_000

_EDITABLE = re.compile(r"(?:--editable[ =]|-e)\s*")
_INDEX_OPTION = re.compile(r"(-[if]|--(extra-)?index-url|--find-links|--trusted-host)[ =]*\S*$")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_CONTROL = re.compile("[\x00-\x1f\x7f]")
_BLANK = re.compile(r"[^\S\n ]")
_FIRST_OPTION = re.compile(r"(?:^| )(?=-)")
_INVISIBLE = re.compile("[\ufeff\u200b]")


class Source(NamedTuple):
    """A file as messages name it, and its path or URL. A list of lines has neither."""

    name: str = ""
    location: Path | str | None = None

    @property
    def folders(self) -> list[Path]:
        """Where a relative path may start: pip means the working folder, and many writers mean the file's."""
        return [Path(), self.location.parent] if isinstance(self.location, Path) else []

    @property
    def identity(self) -> str | None:
        return os.path.realpath(self.location) if isinstance(self.location, Path) else self.location


class Reader:
    """Gathers what requirement files say. `fetch` gets an include that is a URL; `problems` gets the bad lines.

    When `offline`, the variables for indexes and credentials need not be set, and `unfetched` maps each include that
    is a URL to whether it holds only constraints.
    """

    def __init__(
        self, variables: Variables, problems: Problems, fetch: Callable[[str], bytes] | None, *, offline: bool = False
    ) -> None:
        self.requirements: list[Requirement] = []
        self.constraints: list[Requirement] = []
        self.files: list[Path] = []
        self.layer = Layer()
        self.unfetched: dict[str, bool] = {}
        self._variables, self._problems, self._fetch, self._offline = variables, problems, fetch, offline
        self._open: list[Source] = []
        self._done: set[tuple[str | None, bool]] = set()
        self._size = 0

    def read(self, text: str, source: Source, *, constraint: bool = False) -> None:
        name = source.name or "the list of requirements"
        self._size += len(text)
        if self._size > LARGEST_SPEC:
            raise bad_input(name, f"takes the spec past the limit of {LARGEST_SPEC // MEGABYTE} MB")
        if "\0" in text:
            raise bad_input(name, "not text: it holds zero bytes", "save it as UTF-8")
        if isinstance(source.location, Path):
            self.files.append(source.location)
        self._done.add((source.identity, constraint))
        self._open.append(source)
        for number, line in _logical_lines(text):
            origin = f"{source.name}:{number}" if source.name else f"line {number}"
            try:
                self._read_line(line, origin, source, constraint)
            except ValueError as error:
                self._problems.add(origin, line, error)
        self._open.pop()

    def include(self, reference: str, parent: Source, *, constraint: bool) -> None:
        """Read the file that `parent` names, or raise ValueError. One named twice is read once."""
        source = _locate(reference, parent)
        if source.identity in [opened.identity for opened in self._open]:
            names = [opened.name for opened in (*self._open, source) if opened.name]
            raise ValueError(f"the includes form a cycle: {' -> '.join(names)}")
        if len(self._open) > DEEPEST_INCLUDE:
            raise ValueError(f"includes are nested deeper than the limit of {DEEPEST_INCLUDE}")
        if self._offline and isinstance(source.location, str):
            self.unfetched[source.location] = constraint
        elif (source.identity, constraint) not in self._done:
            self.read(self._text_of(source), source, constraint=constraint)

    def _text_of(self, source: Source) -> str:
        if isinstance(source.location, Path):
            try:
                return read_text(source.location, limit=LARGEST_SPEC)
            except EnvkitError as error:
                raise ValueError(error.report.findings[0].message) from None
        if self._fetch is None:
            raise ValueError("an include is not downloaded here; save the file and name its path")
        return decode(self._fetch(str(source.location)))

    def _read_line(self, line: str, origin: str, source: Source, constraint: bool) -> None:
        if len(line) > LONGEST_LINE:
            raise ValueError(f"longer than the limit of {LONGEST_LINE:,} characters")
        if self._offline and _INDEX_OPTION.match(line):
            return
        line = self._variables.expand(line, secrets=not self._offline).strip()
        if _CONTROL.search(line):
            raise ValueError("it holds a control character")
        editable = _EDITABLE.match(line)
        text, *option_text = _FIRST_OPTION.split(line[editable.end() :] if editable else line, maxsplit=1)
        options = _parse_options(option_text[0]) if option_text else {}
        hashes = options.get("hashes", ())
        if text:
            quoted = _QUOTED.fullmatch(text.strip())
            text = quoted[2] if quoted else text.strip()
            requirement = parse_requirement(text, origin, source.folders, editable=bool(editable), hashes=hashes)
            if constraint and (editable or not requirement.name):
                raise ValueError("a constraint names a package, and is not editable")
            (self.constraints if constraint else self.requirements).append(requirement)
        elif hashes:
            raise ValueError("--hash follows no requirement: end the line before it with a backslash")
        elif editable:
            raise ValueError("-e needs a path or a URL")
        if options:
            self.layer.add({**options, "require_hashes": hashes or options.get("require_hashes")}, source.folders[::-1])
        for reference in options.get("requirements", ()):
            self.include(reference, source, constraint=constraint)
        for reference in options.get("constraints", ()):
            self.include(reference, source, constraint=True)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its continuations and without its comment. The parser's own way is quadratic in blanks."""
    parts: list[str] = []
    first = 0
    for number, line in enumerate([*_BLANK.sub(" ", _INVISIBLE.sub("", text)).split("\n"), ""], start=1):
        if not line and not parts:
            continue
        line = "" if line.startswith("#") else line.partition(" #")[0].rstrip()
        first = first if parts else number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield first, whole
            parts = []


def _locate(reference: str, parent: Source) -> Source:
    if isinstance(parent.location, str):
        reference = urljoin(parent.location, reference)
        if reference.startswith("file:"):
            raise ValueError("a downloaded file cannot include a local one")
    if is_url(reference) and not reference.startswith("file:"):
        url = absolute_url(reference)
        return Source(url.partition("?")[0].partition("://")[2].rpartition("@")[2], url)
    path = written_path(reference)
    folder = parent.location.parent if isinstance(parent.location, Path) else Path.cwd()
    return Source(os.path.normpath(Path(parent.name).parent / path), folder / path)


def _parse_options(text: str) -> dict[str, Any]:
    # Most files have no option but hashes, and pip's parser takes longer to import than they take to read.
    if all(word.startswith("--hash=") for word in text.split()):
        return {"hashes": [word.removeprefix("--hash=") for word in text.split()]}
    from envkit.formats.line_options import parse_options

    return parse_options(text)
