"""Edits to an environment.yml that leave its layout alone."""

import re
from collections.abc import Sequence

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from envkit._model.conda import CondaDependency
from envkit._model.errors import failure
from envkit.formats.conda_specs import parse_dependency
from envkit.formats.yaml_text import compose
from envkit.repairs.texts import Text


def spelt(line: CondaDependency) -> str:
    """As people write it: `numpy=1.26`, `numpy<2`."""
    prefix = re.fullmatch(r"([\w.+!]+)\.\*", line.version)
    versions = f"={prefix[1]}" if prefix else line.version if line.version[0] in "=<>!~" else f" {line.version}"
    plain = line.name + versions.removesuffix(" *") if line.build == "*" else str(line._replace(channel=""))
    return f"{line.channel}::{plain}" if line.channel else plain


def replace(text: Text, old: CondaDependency, new: CondaDependency | None, why: str) -> None:
    number = int(old.origin.rpartition(":")[2])
    items = [item.value[0][1] if isinstance(item, MappingNode) else item for item in _dependencies(text).value]
    on_line = (item for item in items if isinstance(item, ScalarNode) and item.start_mark.line + 1 == number)
    written = next((item.value for item in on_line if parse_dependency(item.value).name == old.name), None)
    line = text.line(number)
    if written is None or written not in line:
        raise failure("not-repaired", old.name, f"{old.located} cannot be rewritten", "write it on one line of its own")
    item = rf"""(?<![\w.-])(["']?){re.escape(written)}\1(?![\w.=<>-])"""
    if new:
        flow = "'" * ("," in spelt(new) and not line.lstrip().startswith("-"))
        text.replace(number, re.sub(item, lambda m: f"{m[1] or flow}{spelt(new)}{m[1] or flow}", line, count=1), why)
    else:
        text.replace(
            number, None if line.lstrip().startswith("-") else re.sub(rf"{item}\s*,?\s*", "", line, count=1), why
        )


def add_conda(text: Text, new: CondaDependency, why: str) -> None:
    section = _dependencies(text)
    _add(text, section, [item for item in section.value if isinstance(item, ScalarNode)][-1:], spelt(new), why)


def add_pip(text: Text, line: str, why: str) -> bool:
    """Returns whether the file has a place for it."""
    section = _dependencies(text)
    for pip in (
        value for item in section.value if isinstance(item, MappingNode) for k, value in item.value if k.value == "pip"
    ):
        if isinstance(pip, SequenceNode) and pip.value:
            _add(text, pip, pip.value[-1:], line, why)
            return True
        return False
    if section.flow_style or not section.value:
        return False
    last = section.value[-1]
    number, dash = last.start_mark.line + 1, _dash(text, last)
    if not any(item.value == "pip" or re.match("pip[ =<>]", str(item.value)) for item in section.value):
        _add(text, section, [last], "pip", "conda needs it for a pip section")
    if f"{dash}pip:" not in text.line(number).split("\n"):
        text.insert_after(number, f"{dash}pip:", "")
    text.insert_after(number, f"  {dash}{line}", why)
    return True


def _add(text: Text, section: SequenceNode, last: Sequence[Node], line: str, why: str) -> None:
    """Add an item after `last`, or else as the first."""
    anchor = (last or section.value)[0]
    number = (section if section.flow_style else anchor).start_mark.line + 1
    own, *added = text.line(number).split("\n")
    if section.flow_style:
        brackets = text.original[number - 1][: section.start_mark.column].count("[")
        parts = own.split("[")
        parts[brackets + 1] = f"'{line}', {parts[brackets + 1]}"
        lines = ["[".join(parts), *added]
    elif (new := _dash(text, anchor) + line) in added:
        return
    elif not last:
        lines = [new, own, *added]
    else:  # a pip section that was added stays at the end
        place = next((index for index, one in enumerate(added) if one.endswith("pip:")), len(added))
        lines = [own, *added[:place], new, *added[place:]]
    text.replace(number, "\n".join(filter(None, lines)), why)


def _dash(text: Text, item: Node) -> str:
    return text.original[item.start_mark.line].partition("-")[0] + "- "


def _dependencies(text: Text) -> SequenceNode:
    root = compose("\n".join(text.original).encode(errors="replace").decode(), text.name or "")
    assert root
    section: SequenceNode = next(value for key, value in root.value if key.value == "dependencies")
    return section
