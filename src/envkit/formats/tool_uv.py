"""[tool.uv.sources]: passing it over would install a public namesake in a package's place."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from envkit._model.indexes import Tie
from envkit._model.spec import Requirement
from envkit.formats.addresses import table_address
from envkit.formats.document import Document, conditional
from envkit.formats.lock import EVERY
from envkit.formats.parsing import parse_marker, parse_requirement
from envkit.formats.settings import Layer


def with_uv_sources(
    document: Document, listed: Sequence[Requirement], layer: Layer, extras: Sequence[str], groups: Sequence[str]
) -> Iterator[Requirement]:
    """Point each requirement at its repository, URL or path. `layer` gets the ties to indexes, and the settings."""
    layer.uv_table = document.get(dict, "tool", "uv")
    selected = {"extra": set(map(canonicalize_name, extras)), "group": set(map(canonicalize_name, groups))}
    sources: dict[str, list[dict[str, Any]]] = {}
    for written, entry in document.get(dict, "tool", "uv", "sources").items():
        name, origin = canonicalize_name(written), document.origin(written, "sources")
        try:
            sources[name] = [choice for choice in _tables(entry) if _is_selected(choice, selected)]
            for choice in sources[name] or _shared_choices(document, _tables(entry)):
                if "index" in choice:
                    marker = parse_marker(str(choice["marker"])) if "marker" in choice else None
                    layer.tie(Tie(name, str(choice["index"]), marker, origin))
        except ValueError as error:
            document.problems.add(origin, f"{written} = ...", error)
    for requirement in listed:
        choices = [] if requirement.url else sources.get(requirement.name, [])
        try:
            direct = [_redirected(document, requirement, choice) for choice in choices if "index" not in choice]
        except ValueError as error:
            document.problems.add(document.origin(requirement.name, "sources"), f"{requirement.name} = ...", error)
            continue
        yield from direct
        if not direct or any("marker" in choice for choice in choices):
            yield requirement  # for the machines that no marker covers; elsewhere the address decides


def _shared_choices(document: Document, choices: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """uv solves all extras and groups at once, so one's index holds for the others, unless they may conflict."""
    alone = len({str(choice.get("index")) for choice in choices}) == 1
    return choices if alone and not document.get(list, "tool", "uv", "conflicts") else []


def _tables(value: object) -> list[dict[str, Any]]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError("expected a table")
    return items


def _is_selected(choice: Mapping[str, Any], selected: Mapping[str, set[Any]]) -> bool:
    return all(names & {EVERY, canonicalize_name(str(choice[key]))} for key, names in selected.items() if key in choice)


def _redirected(document: Document, requirement: Requirement, choice: Mapping[str, Any]) -> Requirement:
    address = _member(document, requirement.name) if choice.get("workspace") else table_address(choice)
    if address is None:
        raise ValueError("a source has git, url, path, index or workspace")
    editable = bool(choice.get("editable", choice.get("workspace")))
    located = parse_requirement(address, requirement.origin, [document.folder], editable=editable)
    moved = dataclasses.replace(located, name=requirement.name, extras=requirement.extras, marker=requirement.marker)
    return conditional(moved, frozenset([str(Marker(str(choice["marker"])))] if "marker" in choice else []))


def _member(document: Document, name: str) -> str:
    """The folder of a workspace's member, in the workspace that this project heads or belongs to."""
    for root in (document.folder, *document.folder.parents):
        head = document.beside(root)
        patterns = head.get(list, "tool", "uv", "workspace", "members") if head else []
        relative = [pattern for pattern in map(str, patterns) if not pattern.startswith("/") and pattern != "."]
        for folder in (
            [root, *(path for pattern in relative for path in sorted(root.glob(pattern)))] if patterns else []
        ):
            member = document.beside(folder)
            if member and canonicalize_name(member.get(str, "project", "name")) == name:
                return folder.as_uri()
    raise ValueError("no member of the workspace has this name")
