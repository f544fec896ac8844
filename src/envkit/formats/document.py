"""TOML that lists requirements: pyproject.toml, or the metadata block of a script."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.files import parse_toml, read_text
from envkit._model.spec import Line, Requirement
from envkit._model.text import join_words
from envkit.formats.detection import LARGEST_TEXT, InputFile
from envkit.formats.parsing import parse_requirement
from envkit.formats.requirements_txt import Problems, Source

Value = TypeVar("Value")

_STRING = re.compile(r""""((?:[^"\\]|\\.)*)"?|'([^']*)'?|#.*""")
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "a string"}


class Document:
    """TOML that lists requirements, and the line of each."""

    def __init__(self, text: str, source: Source, problems: Problems, as_written: str | None = None) -> None:
        """`as_written` is the file that holds `text` on the same line numbers, where that is a script."""
        self.source, self.problems = source, problems
        self._written = (as_written or text).split("\n")
        self.data = parse_toml(text, source.name)
        self.folder = Path(source.location or "").parent
        self._lines: dict[str, list[int]] = {}
        self._keys: dict[str, int] = {}
        for number, line in enumerate(text.split("\n"), start=1):
            if "=" in line:
                self._keys.setdefault(line.partition("=")[0].strip(" \t\"'"), number)
            for double, single in _STRING.findall(line):
                self._lines.setdefault(double.replace('\\"', '"') or single, []).append(number)

    @classmethod
    def of(cls, file: InputFile, problems: Problems | None = None) -> "Document":
        return cls(file.text, Source.of(file), Problems() if problems is None else problems)

    def beside(self, folder: Path) -> "Document | None":
        """The pyproject.toml of another folder."""
        path = folder / "pyproject.toml"
        if not os.path.isfile(path):
            return None
        return Document(read_text(path, limit=LARGEST_TEXT), Source(str(path), path), self.problems)

    def get(self, kind: type[Value], *keys: str) -> Value:
        """The value under `keys`, or an empty one."""
        value: Any = self.data
        for depth, key in enumerate(keys, start=1):
            expected: type = kind if depth == len(keys) else dict
            value = value.get(key, expected())
            if not isinstance(value, expected):
                raise bad_input(self.source.name, f"{'.'.join(keys[:depth])} must be {_KINDS[expected]}")
        return value  # type: ignore[no-any-return]

    def origin(self, text: str, key: str) -> str:
        number = self._number(text, key)
        return f"{self.source.name}:{number}" if number else self.source.name

    def _line(self, text: str, key: str) -> Line | None:
        """None for a requirement that is not in the file as this very string, such as one of Poetry's."""
        number = self._number(text, key)
        line = self._written[number - 1].removesuffix("\r") if number else ""
        written = text if f"'{text}'" in line else text.replace('"', '\\"')
        found = f"'{written}'" in line or f'"{written}"' in line
        return Line(self.source.name, number, line, written, "string") if found and not self._is_poetrys() else None

    def _is_poetrys(self) -> bool:
        """Poetry's lists of extras hold bare names, which look like requirements."""
        return bool(self.get(dict, "tool", "poetry", "extras"))

    def _number(self, text: str, key: str) -> int:
        """Where `text` stands, at or after the line that sets `key`. TOML parsers keep no positions."""
        start, numbers = self._keys.get(key, 0), self._lines.get(text, [])
        as_key = self._keys.get(re.split(r"[^\w.-]", text)[0], start)
        return next((number for number in numbers if number >= start), numbers[0] if numbers else as_key)

    def requirements(self, items: Iterable[object], key: str) -> Iterator[Requirement]:
        for item in items:
            if isinstance(item, Requirement):  # one of Poetry's, which no standard text can hold
                yield item
                continue
            origin = self.origin(str(item), key)
            try:
                if not isinstance(item, str):
                    raise ValueError("a requirement is a string")
                requirement = parse_requirement(item.strip(), origin, [self.folder])
                yield dataclasses.replace(requirement, line=self._line(item, key))
            except ValueError as error:
                self.problems.add(origin, str(item), error)

    def requires_python(self, *table: str) -> SpecifierSet | None:
        text = self.get(str, *table, "requires-python")
        try:
            return SpecifierSet(text) if text else None
        except InvalidSpecifier:
            fix = 'write it like ">=3.10"'
            raise bad_input(self.origin(text, "requires-python"), f"{text!r} is no range of versions", fix) from None

    def chosen(self, name: str, offered: Iterable[str], kind: str) -> str:
        """The document's own spelling of an extra or a group."""
        spellings = {canonicalize_name(key): key for key in offered}
        if canonicalize_name(name) not in spellings:
            raise bad_input(self.source.name, f"has no {kind} {name!r}; it has {join_words(spellings) or 'none'}")
        return spellings[canonicalize_name(name)]


def conditional(requirement: Requirement, conditions: frozenset[str]) -> Requirement:
    """The requirement, only where each of these markers holds too."""
    if not conditions:
        return requirement
    markers = [*sorted(conditions), *([requirement.marker] if requirement.marker else [])]
    return dataclasses.replace(requirement, marker=Marker(" and ".join(f"({marker})" for marker in markers)))
