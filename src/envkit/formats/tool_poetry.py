"""Poetry's own tables in pyproject.toml, restated as the standard ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.indexes import MAIN_INDEX, Index, Tie
from envkit.formats.addresses import table_address
from envkit.formats.document import Document
from envkit.formats.parsing import parse_marker
from envkit.formats.settings import Layer

_CLAUSE = re.compile(r"(?:(\^|~=|~|[<>=!]={0,2}) *)?([^\s,]+)")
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
        project.setdefault("requires-python", specifiers(str(main.pop("python", "*"))))
        _declare_sources(document, layer)
        _tie_packages(document, layer, chosen_extras)
    except ValueError as error:
        raise bad_input(document.source.name, f"[tool.poetry]: {error}") from None
    required = {name: entry for name, entry in main.items() if not all(map(_is_optional, _choices(entry)))}
    if "dependencies" in project:  # Poetry's table then only says where they come from
        required = {name: entry for name, entry in required.items() if any(map(table_address, _choices(entry)))}
    project["dependencies"] = [*document.get(list, "project", "dependencies"), *_lines(document, required)]
    extras = dict(document.get(dict, "project", "optional-dependencies"))
    for extra in document.get(dict, "tool", "poetry", "extras"):
        names = {canonicalize_name(str(name)) for name in document.get(list, "tool", "poetry", "extras", extra)}
        extras[extra] = [*_lines(document, {name: main[name] for name in main if canonicalize_name(name) in names})]
    groups = dict(document.get(dict, "dependency-groups"))
    for group in document.get(dict, "tool", "poetry", "group"):
        listed = document.get(dict, "tool", "poetry", "group", group, "dependencies")
        groups[group] = [*document.get(list, "dependency-groups", group), *_lines(document, listed)]
    document.data |= {"project": {**project, "optional-dependencies": extras}, "dependency-groups": groups}
    if legacy := document.get(dict, "tool", "poetry", "dev-dependencies"):
        groups["dev"] = [*document.get(list, "dependency-groups", "dev"), *_lines(document, legacy)]


def _declare_sources(document: Document, layer: Layer) -> None:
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
                condition = _EXTRA.sub(lambda clause: _extra_verdict(clause, extras), _condition(choice))
                marker, origin = parse_marker(condition) if condition else None, document.origin(name, name)
                layer.tie(Tie(canonicalize_name(name), str(choice["source"]).lower(), marker, origin))


def _extra_verdict(clause: re.Match[str], extras: Sequence[str]) -> str:
    """`extra == "gpu"` as a condition that holds on every machine, or on none."""
    chosen = canonicalize_name(clause[2]) in map(canonicalize_name, extras)
    return 'python_version >= "0"' if chosen == (clause[1] == "==") else 'python_version < "0"'


def _choices(entry: object) -> list[dict[str, Any]]:
    items = entry if isinstance(entry, list) else [entry]
    return [item if isinstance(item, dict) else {"version": item} for item in items]


def _is_optional(choice: Mapping[str, Any]) -> bool:
    return bool(choice.get("optional"))


def _lines(document: Document, dependencies: Mapping[str, object]) -> Iterator[str]:
    for name, entry in dependencies.items():
        try:
            yield from (_line(name, choice) for choice in _choices(entry))
        except (ValueError, TypeError) as error:
            document.problems.add(document.origin(name, name), f"{name} = {entry!r}", error)


def _line(name: str, choice: Mapping[str, Any]) -> str:
    extras = f"[{','.join(choice['extras'])}]" if choice.get("extras") else ""
    address = table_address(choice)
    wanted = f" @ {address.replace(' ', '%20')} " if address else specifiers(str(choice.get("version", "*")))
    condition = _condition(choice)
    return f"{name}{extras}{wanted}" + (f"; {condition}" if condition else "")


def _condition(choice: Mapping[str, Any]) -> str:
    pythons = map(Specifier, filter(None, specifiers(str(choice.get("python", "*"))).split(",")))
    conditions = [
        *(f'python{"_full" * (one.version.count(".") > 1)}_version {one.operator} "{one.version}"' for one in pythons),
        *([f'sys_platform == "{choice["platform"]}"'] if "platform" in choice else []),
        *([f"({choice['markers']})"] if "markers" in choice else []),
    ]
    return " and ".join(conditions)


def specifiers(constraint: str) -> str:
    """`^1.2` as `>=1.2,<2`, `~1.2` as `>=1.2,<1.3`, and `1.2` as `==1.2`."""
    if "|" in constraint:
        raise ValueError("alternatives (||) have no standard form; write one range")
    clauses = []
    for operator, version in _CLAUSE.findall(constraint):
        if operator in ("^", "~"):
            release = Version(version).release
            first_nonzero = next((place for place, number in enumerate(release) if number), len(release) - 1)
            place = first_nonzero if operator == "^" else min(1, len(release) - 1)
            clauses += [f">={version}", "<" + ".".join(map(str, [*release[:place], release[place] + 1]))]
        elif version != "*":
            clauses.append(("==" if operator in ("", "=") else operator) + version)
    return ",".join(clauses)
