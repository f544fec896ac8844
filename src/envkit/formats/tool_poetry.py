"""Poetry's own tables in pyproject.toml, restated as the standard ones."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.indexes import MAIN_INDEX, Index, Tie
from envkit._model.spec import Requirement, name_in
from envkit.formats.addresses import table_address
from envkit.formats.document import Document
from envkit.formats.parsing import parse_marker, parse_requirement
from envkit.formats.poetry_versions import condition, python_range, version_range
from envkit.formats.settings import Layer

_EXTRA = re.compile(r"""\bextra *([=!]=) *["']([^"']*)["']""")
_PRIORITIES = ("primary", "supplemental", "explicit", "default", "secondary")  # Poetry 2 dropped the last two


def adopt_poetry_tables(document: Document, layer: Layer, chosen_extras: Sequence[str]) -> None:
    """Fill in [project] and [dependency-groups] from [tool.poetry], where they say nothing themselves.

    `layer` gets the sources, and the packages that are tied to one.
    """
    if not document.get(dict, "tool", "poetry"):
        return
    project = {"name": document.get(str, "tool", "poetry", "name"), **document.get(dict, "project")}
    project["dynamic"] = []
    main = dict(document.get(dict, "tool", "poetry", "dependencies"))
    try:
        ranges = [document.get(str, "project", "requires-python"), python_range(str(main.pop("python", "*")))]
        project["requires-python"] = ",".join(filter(None, ranges))
        declare_sources(document, layer)
        _tie_packages(document, layer, chosen_extras)
    except ValueError as error:
        raise bad_input(document.source.name, f"[tool.poetry]: {error}") from None
    required = {name: entry for name, entry in main.items() if not all(map(_is_optional, _choices(entry)))}
    if "dependencies" in project:  # Poetry's table then only narrows them, and says where they come from
        named = {name_in(str(one)): str(one) for one in document.get(list, "project", "dependencies")}
        required = {
            name: [_under(choice, named[canonicalize_name(name)]) for choice in _choices(entry)]
            for name, entry in required.items()
            if canonicalize_name(name) in named
        }
    project["dependencies"] = [*document.get(list, "project", "dependencies"), *_lines(document, required)]
    extras = dict(document.get(dict, "project", "optional-dependencies"))
    for extra in document.get(dict, "tool", "poetry", "extras"):
        names = {canonicalize_name(str(name)) for name in document.get(list, "tool", "poetry", "extras", extra)}
        extras[extra] = [*_lines(document, {name: main[name] for name in main if canonicalize_name(name) in names})]
    groups = dict(document.get(dict, "dependency-groups"))
    for group in document.get(dict, "tool", "poetry", "group"):
        listed = document.get(dict, "tool", "poetry", "group", group, "dependencies")
        included = document.get(list, "tool", "poetry", "group", group, "include-groups")
        groups[group] = [*document.get(list, "dependency-groups", group), *_lines(document, listed)]
        groups[group] += [{"include-group": name} for name in included]
    if document.get(dict, "tool", "poetry", "requires-plugins"):
        layer.ignore(f"requires-plugins in {document.source.name}", "envkit runs none of Poetry's plugins")
    document.data |= {"project": {**project, "optional-dependencies": extras}, "dependency-groups": groups}
    if legacy := document.get(dict, "tool", "poetry", "dev-dependencies"):
        groups["dev"] = [*document.get(list, "dependency-groups", "dev"), *_lines(document, legacy)]


def declare_sources(document: Document, layer: Layer) -> None:
    """Primary sources count as one, and take the main index's place unless it is among them, as `PyPI`."""
    indexes = []
    for source in document.get(list, "tool", "poetry", "source"):
        name = str(source.get("name", "")).lower() if isinstance(source, dict) else ""
        if not isinstance(source, dict) or not (source.get("url") or name == "pypi"):
            raise ValueError("a source is a table with a name and a url")
        priority = source.get("priority", "secondary" if source.get("secondary") else "primary")
        if priority not in _PRIORITIES:
            raise ValueError(f"a source's priority is one of {', '.join(_PRIORITIES)}")
        later = priority in ("secondary", "supplemental")
        url = str(source.get("url") or MAIN_INDEX)
        indexes.append(Index(url, name, explicit=priority == "explicit", pooled=not later, supplemental=later))
    if not any(index.url == MAIN_INDEX for index in indexes):
        replaced = any(index.pooled and not index.explicit for index in indexes)
        indexes += [Index(MAIN_INDEX, "pypi", explicit=replaced)]
    for index in indexes:
        layer.declare(index, [document.folder])


def _tie_packages(document: Document, layer: Layer, extras: Sequence[str]) -> None:
    groups = (("group", group, "dependencies") for group in document.get(dict, "tool", "poetry", "group"))
    for keys in (("dependencies",), ("dev-dependencies",), *groups):
        for name, entry in document.get(dict, "tool", "poetry", *keys).items():
            for choice in (choice for choice in _choices(entry) if "source" in choice):
                written = _EXTRA.sub(lambda clause: _extra_verdict(clause, extras), condition(choice))
                marker, origin = parse_marker(written) if written else None, document.origin(name, name)
                layer.tie(Tie(canonicalize_name(name), str(choice["source"]).lower(), marker, origin))


def _extra_verdict(clause: re.Match[str], extras: Sequence[str]) -> str:
    """`extra == "gpu"` as a condition that holds on every machine, or on none."""
    chosen = canonicalize_name(clause[2]) in map(canonicalize_name, extras)
    return 'python_version >= "0"' if chosen == (clause[1] == "==") else 'python_version < "0"'


def _choices(entry: object) -> list[dict[str, Any]]:
    items = entry if isinstance(entry, list) else [entry]
    return [item if isinstance(item, dict) else {"version": item} for item in items]


def _under(choice: Mapping[str, Any], line: str) -> dict[str, Any]:
    """`choice`, only where the marker of the standard `line` holds."""
    markers = filter(None, [line.partition(";")[2].strip(), choice.get("markers")])
    return {**choice, "markers": both} if (both := " and ".join(f"({one})" for one in markers)) else dict(choice)


def _is_optional(choice: Mapping[str, Any]) -> bool:
    return bool(choice.get("optional"))


def _lines(document: Document, dependencies: Mapping[str, object]) -> Iterator[Requirement]:
    for name, entry in dependencies.items():
        origin = document.origin(name, name)
        try:
            yield from (_requirement(name, choice, origin, document.folder) for choice in _choices(entry))
        except (ValueError, TypeError) as error:
            document.problems.add(origin, f"{name} = {entry!r}", error)


def _requirement(name: str, choice: Mapping[str, Any], origin: str, folder: Path) -> Requirement:
    extras = f"[{','.join(choice['extras'])}]" if choice.get("extras") else ""
    address, marker = table_address({"path": choice["file"]} if "file" in choice else choice), condition(choice)
    text = name + extras + (f" @ {address.replace(' ', '%20')} " if address else "") + (f"; {marker}" if marker else "")
    found = parse_requirement(text, origin, [folder], editable=bool(choice.get("develop") and "path" in choice))
    # Naming a pre-release is how the standard invites them.
    invited = ",>=0.dev0" if choice.get("allow-prereleases") else ""
    versions = version_range("||".join(part + invited for part in str(choice.get("version", "*")).split("||")))
    return found if address else dataclasses.replace(found, specifier=versions)
