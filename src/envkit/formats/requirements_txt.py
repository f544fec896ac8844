"""pip's requirement files, with their includes."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from urllib.parse import urljoin

from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import MEGABYTE, decode, read_text
from envkit._model.report import Finding, Report
from envkit._model.secrets import redact
from envkit._model.spec import Line, Requirement
from envkit.formats.addresses import absolute_url, is_url, written_path
from envkit.formats.build_settings import config_settings
from envkit.formats.detection import LARGEST_TEXT, InputFile
from envkit.formats.lock import EVERY
from envkit.formats.parsing import parse_requirement
from envkit.formats.settings import Layer
from envkit.formats.spec import Spec
from envkit.formats.variables import Variables

if TYPE_CHECKING:
    import optparse

DEEPEST_INCLUDE = 32
LONGEST_LINE = 200_000

_EDITABLE = re.compile(r"(?:--editable[ =]|-e)\s*")
_INDEX_OPTION = re.compile(r"(-[if]|--(extra-)?index-url|--find-links|--trusted-host)[ =]*\S*$")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_CONTROL = re.compile("[\x00-\x1f\x7f]")
_BLANK = re.compile(r"[^\S\n ]")
_FIRST_OPTION = re.compile(r"(?:^| )(?=-)")
_INVISIBLE = re.compile("[\ufeff\u200b]")
_REFUSALS = {
    "install_options": "--install-option is not supported",
    "global_options": "--global-option is not supported",
    "editables": "-e must start its line",
}
# ClearML writes `sys.version`; a remark such as "# Python 3.8.1 or later" asks for nothing.
_CLEARML_HEADER = re.compile(r"\s*#\s*Python\s+(\d\.\d{1,2})\.\d+\S*(?:\s+[(|]|\s*$)", re.MULTILINE)
_MOST_REPORTED = 100
_LONGEST_QUOTE = 200
_CREDENTIALS = re.compile(r"(?<![^\s/=])(?!\w+(?:\+\w+)?://)[^/\s]*:\S*@")

# What a line that is no requirement usually turns out to be.
_FIXES = {
    r"[!%]?(python3? -m |uv )?(pip3?|conda) install\b": "leave out the command, and write one requirement a line",
    r"[\w.-]+ ?= ?\d[^=]*$": "write == in place of =",
    r"[\w.-]+=[^=]+=[^=]+$": "this is conda's form; write name==version",
    r"[\w.-]+ +\d\S*$|Package +Version": "this looks like `pip list`; write name==version, as `pip freeze` does",
    r"[\w.-]+ ?(==)? ?[\^~] ?\d": "write a range such as >=1.2,<2",
    r"(<{7}|={7}|>{7})": "finish the merge: this is one of git's conflict markers",
    r".*[^\x00-\x7f]": "retype the characters that are not ASCII, and save the file as UTF-8",
    r"\w[\w.\[\]<>=!~+*-]*,? +[A-Za-z]": "write one requirement a line",
}


def read_spec(file: InputFile, reader: "Reader", extras: Sequence[str], groups: Sequence[str]) -> Spec:
    refuse_parts(file, extras, groups)
    reader.read(file.text, Source.of(file))
    header = _CLEARML_HEADER.match(file.text)
    return Spec(python=header[1] if header else None)


def refuse_parts(file: InputFile, extras: Sequence[str], groups: Sequence[str]) -> None:
    if {*extras, *groups} - {EVERY}:
        raise bad_input(file.name or "the list of requirements", "only a project or a lock has extras and groups")


class Problems:
    """Bad lines, gathered so that one run reports them all."""

    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def add(self, origin: str, line: str, cause: object) -> None:
        line = _CREDENTIALS.sub("****@", redact(line)[: 10 * _LONGEST_QUOTE])[:_LONGEST_QUOTE]
        fixes = [fix for pattern, fix in _FIXES.items() if re.match(pattern, line)]
        self.include(bad_input(origin, f"cannot read `{line}`: {str(cause)[: 5 * _LONGEST_QUOTE]}", *fixes[:1]))

    def include(self, error: EnvkitError) -> None:
        self._findings += error.report.findings
        if len(self._findings) >= _MOST_REPORTED:
            Report(self._findings, f"Stopped after {_MOST_REPORTED} bad lines.").raise_for_errors()

    def raise_any(self) -> None:
        Report(self._findings).raise_for_errors()


class Source(NamedTuple):
    """A file as messages name it, and its path or URL. A list of lines has neither."""

    name: str = ""
    location: Path | str | None = None

    @classmethod
    def of(cls, file: InputFile) -> "Source":
        return cls(file.name, file.address or file.path) if file.name else cls()

    @property
    def folders(self) -> Sequence[Path]:
        """Where a relative path may start: pip means the working folder, and many writers mean the file's."""
        return _folders_of(self.location) if isinstance(self.location, Path) else []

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
        self.start: Path | None = None  # in place of the working folder, for a project's own files
        self.unfetched: dict[str, bool] = {}
        self.variables, self.problems, self._fetch, self._offline = variables, problems, fetch, offline
        self._open: list[Source] = []
        self._done: set[tuple[str | None, bool]] = set()
        self._size = 0

    @classmethod
    def offline(cls, problems: Problems | None = None) -> "Reader":
        return cls(Variables(), Problems() if problems is None else problems, None, offline=True)

    def read(self, text: str, source: Source, *, constraint: bool = False) -> None:
        name = source.name or "the list of requirements"
        self._size += len(text)
        if self._size > LARGEST_TEXT:
            raise bad_input(name, f"takes the spec past the limit of {LARGEST_TEXT // MEGABYTE} MB")
        if "\0" in text:
            raise bad_input(name, "not text: it holds zero bytes", "save it as UTF-8")
        if isinstance(source.location, Path):
            self.files.append(source.location)
        self._done.add((source.identity, constraint))
        self._open.append(source)
        physical = text.replace("\r\n", "\n").split("\n")
        for number, last, line in _logical_lines(text):
            origin = f"{source.name}:{number}" if source.name else f"line {number}"
            try:
                self._read_line(line, origin, source, constraint, number, physical[number - 1 : last])
            except ValueError as error:
                self.problems.add(origin, line, error)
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

    def expand(self, text: str) -> str:
        """Fill in each `${NAME}`, or raise ValueError."""
        return self.variables.expand(text, secrets=not self._offline)

    def _text_of(self, source: Source) -> str:
        if isinstance(source.location, Path):
            try:
                return read_text(source.location, limit=LARGEST_TEXT)
            except EnvkitError as error:
                raise ValueError(error.report.findings[0].message) from None
        if self._fetch is None:
            raise ValueError("an include is not downloaded here; save the file and name its path")
        return decode(self._fetch(str(source.location)))

    def _read_line(
        self, line: str, origin: str, source: Source, constraint: bool, number: int, physical: Sequence[str]
    ) -> None:
        if len(line) > LONGEST_LINE:
            raise ValueError(f"longer than the limit of {LONGEST_LINE:,} characters")
        if self._offline and _INDEX_OPTION.match(line):
            return
        typed, line = line, self.expand(line).strip()
        if not line.isprintable() and _CONTROL.search(line):
            raise ValueError("it holds a control character")
        folders = [self.start, *source.folders[1:]] if self.start else source.folders
        editable = _EDITABLE.match(line)
        text, *option_text = _FIRST_OPTION.split(line[editable.end() :] if editable else line, maxsplit=1)
        options = _parse_options(option_text[0]) if option_text else {}
        hashes = options.get("hashes", ())
        if text:
            quoted = _QUOTED.fullmatch(text.strip())
            text = quoted[2] if quoted else text.strip()
            # A downloaded file cannot be edited.
            place = None if isinstance(source.location, str) else _as_written(typed, source, number, physical)
            requirement = parse_requirement(text, origin, folders, editable=bool(editable), hashes=hashes, line=place)
            if constraint and (editable or not requirement.name):
                raise ValueError("a constraint names a package, and is not editable")
            (self.constraints if constraint else self.requirements).append(requirement)
            if given := options.get("config_settings"):
                if not requirement.name:
                    raise ValueError("--config-settings needs the package's name: write `name @ address`")
                self.layer.extend("builds", [config_settings(given, requirement.name)])
        elif "config_settings" in options:
            raise ValueError("--config-settings follows no requirement")
        elif hashes:
            raise ValueError("--hash follows no requirement: end the line before it with a backslash")
        elif editable:
            raise ValueError("-e needs a path or a URL")
        if options and not (options.keys() == {"hashes"} and self.layer.values.get("require_hashes")):
            self.layer.add({**options, "require_hashes": hashes or options.get("require_hashes")}, folders[::-1])
        for reference in options.get("requirements", ()):
            self.include(reference, source, constraint=constraint)
        for reference in options.get("constraints", ()):
            self.include(reference, source, constraint=True)


@lru_cache(maxsize=DEEPEST_INCLUDE)
def _folders_of(file: Path) -> Sequence[Path]:
    return Path(), file.parent


def _as_written(logical: str, source: Source, number: int, physical: Sequence[str]) -> Line:
    start = editable.end() if (editable := _EDITABLE.match(logical)) else 0
    option = _FIRST_OPTION.search(logical, start + 1)
    written, options = (logical[: option.start()].strip(), logical[option.end() :]) if option else (logical, "")
    quoted = _QUOTED.fullmatch(written)
    first, *continued = physical
    return Line(source.name or None, number, first, quoted[2] if quoted else written, "line", tuple(continued), options)


def _logical_lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Each line with its continuations and without its comment, after the numbers of its first and last part.

    The parser's own way is quadratic in blanks.
    """
    parts: list[str] = []
    first = 0
    if not text.replace("\n", "").isprintable():
        text = _BLANK.sub(" ", _INVISIBLE.sub("", text))
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        if not line and not parts:
            continue
        line = "" if line.startswith("#") else line.partition(" #")[0].rstrip()
        first = first if parts else number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield first, number, whole
            parts = []


def _locate(reference: str, parent: Source) -> Source:
    if isinstance(parent.location, str):
        scheme, _, rest = parent.location.partition(":")  # urljoin does not know s3
        reference = reference if is_url(reference) else scheme + urljoin(f"http:{rest}", reference).removeprefix("http")
        if reference.startswith("file:"):
            raise ValueError("a downloaded file cannot include a local one")
    if is_url(reference) and not reference.startswith("file:"):
        url = reference if reference.startswith("s3://") else absolute_url(reference)
        return Source(url.partition("?")[0].partition("://")[2].rpartition("@")[2], url)
    path = written_path(reference)
    folder = parent.location.parent if isinstance(parent.location, Path) else Path(caller.cwd())
    return Source(os.path.normpath(Path(parent.name).parent / path), Path(caller.anchored(folder / path)))


def _parse_options(text: str) -> dict[str, Any]:
    """The options that are given, by pip's names for them; or a ValueError."""
    # Most files have no option but hashes, and pip's parser takes longer to import than they take to read.
    hashes = [word.removeprefix("--hash=") if word.startswith("--hash=") else None for word in text.split()]
    if None not in hashes:
        return {"hashes": hashes}
    import optparse

    # A backslash here is a Windows path's, not an escape.
    words = shlex.split(text.replace("\\", "/")) if '"' in text or "'" in text else text.split()
    # Fresh values keep the shared parser's default lists empty.
    values, rest = _parser().parse_args(words, optparse.Values())
    if rest:
        raise ValueError("text is left over after the options: put quotes round a path with spaces")
    for name in vars(values).keys() & _REFUSALS.keys():
        raise ValueError(_REFUSALS[name])
    return vars(values)


@cache
def _parser() -> "optparse.OptionParser":
    import optparse

    import pip_requirements_parser as grammar

    class Parser(optparse.OptionParser):
        def error(self, msg: str) -> NoReturn:
            raise ValueError(msg)

    options = [make() for make in (*grammar.SUPPORTED_OPTIONS, *grammar.SUPPORTED_OPTIONS_REQ)]
    options.append(optparse.Option("-C", "--config-settings", action="append"))
    return Parser(option_list=options, add_help_option=False)
