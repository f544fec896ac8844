"""A change to the requirements, and the edits that make it in the user's own files."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model.report import Edit
from envkit._model.spec import Line, Requirement
from envkit.formats.spec import Spec

_NAME_AND_EXTRAS = re.compile(r"([\w.-]+)(\s*\[[^\]]*\])?")


class Change(NamedTuple):
    """Each of `replaced` is a user's requirement and what takes its place, if anything. `added` are new ones."""

    replaced: tuple[tuple[Requirement, Requirement | None], ...] = ()
    added: tuple[Requirement, ...] = ()

    def adding(self, other: "Change") -> "Change":
        return Change((*self.replaced, *other.replaced), (*self.added, *other.added))

    def applied_to(self, spec: Spec) -> Spec:
        replaced = dict(self.replaced)
        kept = (replaced.get(requirement, requirement) for requirement in spec.requirements)
        return dataclasses.replace(spec, requirements=(*filter(None, kept), *self.added))


def with_versions(requirement: Requirement, specifier: str) -> Requirement:
    """The same project, extras and marker, from an index and in these versions."""
    return dataclasses.replace(
        requirement, specifier=SpecifierSet(specifier), url=None, editable=False, hashes=frozenset()
    )


def edits_for(change: Change, spec: Spec, *, option: str | None = None) -> list[Edit]:
    """The edits that make `change` and add an `option` line, or none where any part of that cannot be written.

    A file with hashes takes no new version, since that would need its own hashes and those of all that it requires.
    """
    lines = [old.line for old, _ in change.replaced]
    brings_new = bool(change.added) or any(new for _, new in change.replaced)
    if None in lines or (brings_new and spec.indexes.require_hashes):
        return []
    rewritten: dict[tuple[str | None, int], tuple[Line, str | None]] = {}  # a line of TOML may hold several
    for old, new in change.replaced:
        assert old.line
        _, text = rewritten.get(old.line[:2], (old.line, old.line.text))
        rewritten[old.line[:2]] = old.line, _rewritten(old.line, text or "", _spelt(new, old) if new else None)
    additions = [*map(str, change.added), *filter(None, [option])]
    place = _place_to_add(spec, [line for line in lines if line])
    if additions and (place is None or (place.form != "line" and (option or place.form == "item"))):
        return []
    if additions and place and place.form == "string":
        _, text = rewritten.get(place[:2], (place, place.text))
        last = re.search(r"""(["'])(?=[\s,\]]*(#.*)?$)""", text or "")
        if not (text and last):
            return []
        more = "".join(f", {last[1]}{addition}{last[1]}" for addition in additions)
        rewritten[place[:2]], additions = (place, text[: last.end()] + more + text[last.end() :]), []
    edits = [edit for line, text in rewritten.values() for edit in _line_edits(line, text)]
    return [*edits, *(Edit(place.file, None, None, addition) for addition in additions if place)]


def _place_to_add(spec: Spec, changed: list[Line]) -> Line | None:
    """Beside what is changed, or else in the file that the user named rather than one that it includes."""
    written = [requirement.line for requirement in spec.requirements if requirement.line]
    own = [line for line in written if line.file is None or (spec.path and line.file.endswith(spec.path.name))]
    return next(iter([*changed, *own, *written]), None)


def _line_edits(line: Line, new: str | None) -> Iterator[Edit]:
    yield Edit(line.file, line.number, line.text, new)
    for number, text in enumerate(line.continued, start=line.number + 1):
        yield Edit(line.file, number, text, None)


def _spelt(new: Requirement, old: Requirement) -> str:
    """`new`, with the name, extras and marker as the user typed them wherever they stay the same."""
    assert old.line
    written = old.line.written
    typed = _NAME_AND_EXTRAS.match(written)
    if typed and canonicalize_name(typed[1]) == new.name and new.extras == old.extras:
        text = f"{typed[0]}{new.specifier}"
    else:
        text = str(new)
    if new.marker == old.marker:
        marker = re.search(r"\s+;.*|;\s.*" if old.url else r"\s*;.*", written)
        return text + (marker[0] if marker else "")
    in_double_quotes = f'"{written}"' in old.line.text
    return f"{text}; " + (str(new.marker).replace('"', "'") if in_double_quotes else str(new.marker))


def _rewritten(line: Line, text: str, new: str | None) -> str | None:
    """`text` with the line's requirement replaced by `new`, or dropped. None is a line with nothing left in it."""
    if line.form == "string":
        string = rf"""(["']){re.escape(line.written)}\1"""
        if new:
            return re.sub(string, lambda match: f"{match[1]}{new}{match[1]}", text, count=1)
        text = re.sub(rf"{string}\s*,? *", "", text, count=1).rstrip()
        return text if text.removeprefix("#").partition("#")[0].strip() else None  # a script's lines start with #
    if new and line.written in text and not line.continued:
        return text.replace(line.written, new, 1)
    # An index that is named on the same line stays.
    return " ".join([*filter(None, [new]), *re.sub(r"--hash[= ]\S+", "", line.options).split()]) or None
