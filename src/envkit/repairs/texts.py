"""The user's files as they were read, edited line by line, and written back with all else as it was."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from envkit._model.errors import failure
from envkit._model.files import holding, read_bytes, write_result
from envkit.formats.detection import LARGEST_TEXT, Format, format_of

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Hunk(NamedTuple):
    """What became of line `number`, or a line that is added at the end. `new` may be several lines."""

    file: str | None
    number: int | None
    old: str | None
    new: str | None
    reasons: Mapping[str, str]  # by the line that each is about


class Text:
    """One file, called `name`. `lines` keep their numbers: a dropped one is None, and an added one joins another."""

    def __init__(self, name: str | None, data: bytes) -> None:
        self.name = name
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark, "utf-8")
        # Either way, a byte that is no text comes back as it was.
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "surrogatepass"
        whole = len(data) - len(data) % (1 if self._encoding == "utf-8" else 2)
        parts = re.split(r"(\r\n|\r|\n)", data[len(self._mark) : whole].decode(self._encoding, self._errors))
        self.original, self._ends = parts[::2], [*parts[1::2], ""]
        self.lines: list[str | None] = [*self.original]
        self._appended: list[tuple[str, str]] = []
        self._reasons: dict[int, dict[str, str]] = {}

    @cached_property
    def format(self) -> Format:
        return format_of("\n".join(self.original), os.path.basename(self.name or ""))

    def line(self, number: int) -> str:
        return self.lines[number - 1] or ""

    def replace(self, number: int, new: str | None, why: str) -> None:
        before, self.lines[number - 1] = self.line(number).split("\n"), new
        reasons = self._reasons.setdefault(number, {})
        inherited = [reasons.pop(line) for line in before if line in reasons and line not in (new or "").split("\n")]
        fresh = [line for line in (new or "").split("\n") if line not in before] if new else [""]
        for line in fresh[:1]:
            reasons[line] = "; ".join(dict.fromkeys(filter(None, [*inherited, why])))

    def insert_after(self, number: int, new: str, why: str) -> None:
        self.replace(number, "\n".join(filter(None, [self.lines[number - 1], new])), why)

    def append(self, new: str, why: str) -> None:
        self._appended.append((new, why))

    def hunks(self) -> Iterator[Hunk]:
        for number, (old, new) in enumerate(zip(self.original, self.lines, strict=True), start=1):
            if old != new:
                yield Hunk(self.name, number, old, new, self._reasons.get(number, {}))
        for new, why in self._appended:
            yield Hunk(self.name, None, None, new, {new.partition("\n")[0]: why})

    def data(self) -> bytes:
        usual = self._ends[0] or "\n"
        kept = ((line, end) for line, end in zip(self.lines, self._ends, strict=True) if line is not None)
        text = "".join(line.replace("\n", end or usual) + end for line, end in kept)
        if self._appended and text:
            text += usual * (text[-1] not in "\r\n") + usual * text.rstrip("\r\n").endswith("\\")
        text += "".join(new.replace("\n", usual) + usual for new, _ in self._appended)
        return self._mark + text.encode(self._encoding, self._errors)


class Files:
    """Every file that a spec was read from. `contents` is what they held then, by real path."""

    def __init__(self, contents: Mapping[str, bytes] | None = None) -> None:
        self.contents = dict(contents or {})
        self.texts: dict[str | None, Text] = {}  # a list of lines is under None

    def text(self, name: str | None) -> Text:
        real = name and os.path.realpath(name)
        if real not in self.texts:
            assert real
            with holding(self.contents):
                self.texts[real] = Text(name, read_bytes(real, limit=LARGEST_TEXT) if self.has(real) else b"")
        return self.texts[real]

    def has(self, name: str) -> bool:
        return os.path.realpath(name) in self.contents or os.path.exists(name)

    def hunks(self) -> list[Hunk]:
        return [hunk for text in self.texts.values() for hunk in text.hunks()]

    def edited(self) -> dict[str, bytes]:
        return {real: text.data() for real, text in self.texts.items() if real and any(text.hunks())}

    def write(self, results: Mapping[str, bytes], watched: Mapping[str, str]) -> None:
        """Replace each file whole, unless one of them or of the `watched` ones has changed since it was read."""
        for real in dict.fromkeys(
            [*watched, *(real for real in results if real in self.texts or real in self.contents)]
        ):
            now = read_bytes(real, limit=LARGEST_TEXT) if os.path.isfile(real) else None
            if now != self.contents.get(real):
                name = watched.get(real, real)
                message = f"{name} changed while it was being repaired, so nothing was written"
                raise failure("file-changed", name, message, "run repair again")
        # What a file includes is there before the file names it.
        for real, data in reversed([*results.items()]):
            write_result(real, data)
