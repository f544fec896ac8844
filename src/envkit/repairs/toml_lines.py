"""Edits to TOML that leave its layout alone: in a pyproject.toml, or in the comments of a script."""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envkit._model.spec import Requirement
from envkit.formats.detection import SCRIPT_START
from envkit.repairs.texts import Text

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|#.*|\S""")
_HEADER = re.compile(r"\s*\[\[?\s*([\w.\"' -]+?)\s*\]\]?\s*(#.*)?")
_POETRY = "tool.poetry.dependencies"


class _Row(NamedTuple):
    """A line of TOML. Lines that were added share a `number`, and `part` counts them."""

    number: int
    part: int
    table: str
    code: str


class _Toml:
    """`first` to `last` are the lines that hold TOML, each behind `prefix`."""

    def __init__(self, text: Text) -> None:
        self.text, self.first, self.last, self.prefix = text, 1, len(text.original), ""
        for number, line in enumerate(text.original, start=1):
            if re.match(SCRIPT_START, line):
                self.first, self.last, self.prefix = number + 1, number, "# "
            elif self.prefix and not line.startswith("#"):
                break
            elif self.prefix and line.rstrip() == "# ///":
                self.last = number - 1

    def rows(self) -> Iterator[_Row]:
        table = ""
        for number in range(self.first, self.last + 1):
            for part, line in enumerate(self.text.line(number).split("\n")):
                code = line[len(self.prefix) :]
                header = _HEADER.fullmatch(code)
                table = re.sub(r"[\"' ]", "", header[1]) if header else table
                yield _Row(number, part, table, code)

    def end_of(self, table: str) -> int | None:
        """The last line of a table that holds more than a comment."""
        filled = (row for row in self.rows() if row.table == table and row.code.partition("#")[0].strip())
        return max((row.number for row in filled), default=None)

    def add_to_array(self, table: str, key: str, item: str, why: str) -> bool:
        """Returns whether there is such an array."""
        rows = (row for row in self.rows() if row.table == table)
        depth, before = 0, None
        for row in dropwhile(lambda row: not re.match(rf"""\s*["']?{key}["']?\s*=\s*\[""", row.code), rows):
            for token in (token for token in _TOKEN.finditer(row.code) if not token[0].startswith("#")):
                depth += (token[0] == "[") - (token[0] == "]")
                if token[0] == "]" and not depth and before:
                    self._insert(*before, json.dumps(item), why, on_same_line=before[0] == row)
                    return True
                before = row, token
        return False

    def _insert(self, row: _Row, last: re.Match[str], item: str, why: str, *, on_same_line: bool) -> None:
        """Put `item` after the array's `last` token."""
        head, tail, comma = row.code[: last.end()], row.code[last.end() :], "," * (last[0] not in "[,")
        if on_same_line:
            self._put(row, f"{head}{comma}{' ' * (last[0] != '[')}{item}{tail}", why)
            return
        holds_key = "=" in re.split("[\"']", row.code)[0]
        indent = row.code[: len(row.code) - len(row.code.lstrip())] + "    " * holds_key
        self._put(row, f"{head}{comma}{tail}", "")
        self._put(row, f"{head}{comma}{tail}\n{indent}{item}{',' * (not comma)}", why)

    def _put(self, row: _Row, code: str, why: str) -> None:
        lines = self.text.line(row.number).split("\n")
        lines[row.part] = self.prefix + code.replace("\n", f"\n{self.prefix}")
        self.text.replace(row.number, "\n".join(lines), why)

    def add_line(self, after: int, code: str, why: str) -> None:
        self.text.insert_after(after, (self.prefix + code).rstrip(), why)


def add_dependency(text: Text, new: Requirement, why: str, *, in_place: bool) -> bool:
    """Returns whether the file has a place for it. Unless `in_place`, only a list that is there already counts."""
    toml = _Toml(text)
    table = "" if toml.prefix else "project"
    if toml.add_to_array(table, "dependencies", str(new), why):
        return True
    if end := toml.end_of(_POETRY):
        toml.add_line(end, _entry(json.dumps(new.name) if "." in new.name else new.name, new), why)
        return True
    is_computed = any(re.match(r"\s*dynamic\s*=", code) for _, _, own, code in toml.rows() if own == table)
    if in_place and not is_computed and (end := toml.end_of(table)):
        toml.add_line(end, f"dependencies = [{json.dumps(str(new))}]", why)
        return True
    return False


def add_uv_setting(text: Text, key: str, item: str, why: str) -> bool:
    """Add to a list under [tool.uv]. That table would make a project uv's, so Poetry's gets none."""
    toml = _Toml(text)
    if toml.add_to_array("tool.uv", key, item, why):
        return True
    end, rows = toml.end_of("tool.uv"), [*toml.rows()]
    is_dotted = any(re.match(r"\s*(tool\.)?uv\s*[.=]", code) for _, _, table, code in rows if table in ("", "tool"))
    if end is None and (is_dotted or any(table.startswith("tool.poetry") for _, _, table, _ in rows)):
        return False
    if end is None:
        end = max(number for number, _, _, code in rows if code.strip())
        text.replace(end, f"{text.line(end)}\n{toml.prefix.strip()}\n{toml.prefix}[tool.uv]", "")
    toml.add_line(end, f"{key} = [{json.dumps(item)}]", why)
    return True


def replace_entry(text: Text, number: int, old: Requirement, new: Requirement | None, why: str) -> bool:
    """Change `name = "^1.2"` or `name = {version = "^1.2"}` in one of Poetry's tables. Returns whether it is one."""
    line = text.line(number)
    entry = re.match(r"""\s*["']?([\w.-]+)["']?\s*=\s*(?:\{.*?\bversion\s*=\s*)?(["'])(.*?)\2""", line)
    if (
        not entry
        or canonicalize_name(entry[1]) != old.name
        or (new and (new.marker, new.extras) != (old.marker, old.extras))
    ):
        return False
    if new is None:
        text.replace(number, None, why)
        return True
    name = entry[1] if new.name == old.name else new.name
    versions = line[entry.end(1) : entry.start(3)] + (str(new.specifier) or "*")
    text.replace(number, line[: entry.start(1)] + name + versions + line[entry.end(3) :], why)
    return True


def _entry(key: str, new: Requirement) -> str:
    return f"{key} = {json.dumps(str(new.specifier) or '*')}"
