"""What [tool.uv] says of a project's dependencies: their sources, and the constraints and overrides on them.

Passing a source over would install a public namesake in a package's place. `uv_settings` reads the indexes.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.indexes import Tie
from envkit._model.spec import Requirement
from envkit._model.urls import local_path
from envkit.formats.addresses import absolute_url, table_address
from envkit.formats.document import Document, conditional
from envkit.formats.lock import EVERY
from envkit.formats.parsing import parse_marker, parse_requirement
from envkit.formats.requirements_txt import Reader
from envkit.formats.spec import Spec
from envkit.formats.workspace import PYPROJECT, Workspace, name_of, project_in

Table = Mapping[str, Any]

_HONOURED = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")
_DYNAMIC_LISTS = {"dependencies", "optional-dependencies"}


class Listing(NamedTuple):
    """The requirements that one project lists for these extras and groups."""

    document: Document
    requirements: Sequence[Requirement] = ()
    extras: Iterable[str] = ()
    groups: Iterable[str] = ()


def with_uv_tables(workspace: Workspace, listings: Sequence[Listing], reader: Reader) -> Spec:
    """Give `reader` the requirements, each pointed at its source, with the constraints and the settings that hold."""
    root, sources = workspace.root, _Sources(reader)
    for listing in listings:
        reader.requirements += sources.applied(listing, workspace)
    constraints, overrides = (
        sources.applied(Listing(root, _limits(root, key, reader)), workspace) for key in _HONOURED[:2]
    )
    sources.follow(workspace, [listing.document for listing in listings])
    direct = {one.name for one in reader.requirements if one.url and not one.marker}
    reader.constraints += [*constraints, *dict.fromkeys(one for one in sources.located if one.name not in direct)]
    adopt_settings(workspace, reader, sources.indexes)
    excluded = (name for name in root.get(list, "tool", "uv", "exclude-dependencies") if isinstance(name, str))
    return Spec(
        overrides=tuple(overrides),
        excluded=frozenset(map(canonicalize_name, excluded)),
        not_installed=frozenset(sources.virtual),
        environments=tuple(environments(root, "environments")),
        site_files=tuple(dict.fromkeys([*workspace.files, *sources.files])),
        patterns=tuple(workspace.patterns),
    )


def adopt_settings(workspace: Workspace, reader: Reader, more_indexes: Sequence[Table] = ()) -> None:
    """A workspace has the settings of its root. Other projects' indexes serve only the packages that name them."""
    table = dict(workspace.root.get(dict, "tool", "uv"))
    table |= {key: [] for key in _HONOURED if key in table}
    indexes = [*workspace.root.get(list, "tool", "uv", "index")]
    for index in more_indexes:
        if not any(isinstance(one, dict) and one.get("name") == index["name"] for one in indexes):
            indexes.append(index)
    reader.layer.uv_table = {**table, "index": indexes} if indexes else table
    location = workspace.root.source.location
    reader.layer.uv_file = location if isinstance(location, Path) else None


def environments(root: Document, key: str) -> Iterator[Marker]:
    written = root.get(dict, "tool", "uv").get(key, [])
    for text in map(str, written if isinstance(written, list) else [written]):
        try:
            yield parse_marker(text)
        except ValueError as error:
            root.problems.add(root.origin(text, key), text, error)


def conflicts(root: Document, members: Iterable[Document] = ()) -> list[frozenset[tuple[str, str, str]]]:
    """The sets of which only one may be chosen. An item is a package, `extra`, `group` or "", and a name."""

    def item(table: Table, owner: str) -> tuple[str, str, str]:
        kind = next((kind for kind in ("extra", "group") if kind in table), "")
        return canonicalize_name(str(table.get("package", owner))), kind, canonicalize_name(str(table.get(kind, "")))

    found = []
    for document in dict.fromkeys([root, *members]):
        try:
            sets = document.get(list, "tool", "uv", "conflicts")
            found += [frozenset(item(table, name_of(document)) for table in _tables(one)) for one in sets]
        except ValueError:
            raise bad_input(document.source.name, "tool.uv.conflicts must be a list of lists of tables") from None
    return found


def source_choices(document: Document, workspace: Workspace, name: str) -> tuple[Document, list[Table]]:
    """A package's sources, with the file that gives them. A member's own replace its root's."""
    for owner in (document, workspace.root):
        for written, entry in owner.get(dict, "tool", "uv", "sources").items():
            if canonicalize_name(written) == name:
                return owner, _tables(entry)
    return document, []


def is_virtual(document: Document) -> bool:
    return document.get(dict, "tool", "uv").get("package") is False


def _limits(root: Document, key: str, reader: Reader) -> list[Requirement]:
    items = root.get(list, "tool", "uv", key)
    for other in (key, *["exclude-dependencies"] * (key == "override-dependencies")):
        if any(isinstance(item, dict) for item in root.get(list, "tool", "uv", other)):
            instead = "an entry that is for one package's dependencies alone is left out"
            reader.layer.ignore(f"{root.source.name} ({other})", instead, "run `uv lock`, and envkit uses that lock")
    return [*root.requirements([item for item in items if not isinstance(item, dict)], key)]


class _Sources:
    """Gathers the sources of a project, and of every local project that it leads to.

    `located` are constraints that keep each such package at its address, whoever requires it. `virtual` are the
    addresses of projects that give only their dependencies.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._reached: list[Requirement] = []
        self.located: list[Requirement] = []
        self.virtual: set[str] = set()
        self.indexes: list[Table] = []
        self.files: list[Path] = []

    def applied(self, listing: Listing, workspace: Workspace) -> list[Requirement]:
        """Point each requirement at its repository, URL or path, and tie packages to their indexes."""
        chosen, pointed = self._chosen(listing, workspace), []
        for requirement in listing.requirements:
            owner, choices = chosen.get("" if requirement.url else requirement.name, (listing.document, []))
            try:
                direct = [self._redirected(owner, workspace, requirement, one) for one in choices if "index" not in one]
            except ValueError as error:
                owner.problems.add(owner.origin(requirement.name, "sources"), f"{requirement.name} = ...", error)
                continue
            self._reached += direct
            pointed += direct
            if not direct or any("marker" in choice for choice in choices):
                pointed.append(requirement)  # for the machines that no marker covers; elsewhere the address decides
        return pointed

    def follow(self, workspace: Workspace, done: Sequence[Document]) -> None:
        """Take in the sources of each local project that was reached, and then of the other members."""
        for document in filter(lists_dynamically, done):
            self._take(document, workspace, ())
        seen = {document.folder for document in done}
        members = {member.folder: member for member in workspace.members.values()}
        is_alone = [*members] == [workspace.root.folder]
        others = [as_editable(member) for member in members.values() if not is_alone or self._reached]
        while self._reached or others:
            requirement = (self._reached or others).pop(0)
            self.located.append(dataclasses.replace(requirement, extras=frozenset(), line=None))
            folder = local_path(requirement.url or "")
            if folder is None or not folder.is_dir():
                continue
            self.files.append(folder / PYPROJECT)
            project = members.get(folder) or project_in(folder, self._reader.problems)
            if project and is_virtual(project):
                self.virtual.add(folder.as_uri())
            if project and folder not in seen:
                seen.add(folder)
                self._take(project, workspace if folder in members else Workspace.of(project), requirement.extras)

    def _take(self, document: Document, workspace: Workspace, extras: Iterable[str]) -> None:
        self.files += workspace.files
        names = _names_listed(document)
        if names is None:  # only a build tells, so any of its sources may count
            tables = (one.get(dict, "tool", "uv", "sources") for one in (document, workspace.root))
            names = [canonicalize_name(name) for table in tables for name in table]
        listed = [Requirement(name, origin=document.source.name) for name in names if name != name_of(document)]
        self.applied(Listing(document, listed, extras), workspace)

    def _chosen(self, listing: Listing, workspace: Workspace) -> dict[str, tuple[Document, list[Table]]]:
        """Each package's sources that hold, with the file that gives them. A member's own replace its root's."""
        selected = {
            "extra": {*map(canonicalize_name, listing.extras)},
            "group": {*map(canonicalize_name, listing.groups)},
        }
        entries = {
            str(canonicalize_name(written)): (owner, written, entry)
            for owner in (workspace.root, listing.document)
            for written, entry in owner.get(dict, "tool", "uv", "sources").items()
        }
        chosen = {}
        for name, (owner, written, entry) in entries.items():
            origin = owner.origin(written, "sources")
            try:
                chosen[name] = owner, [choice for choice in _tables(entry) if _is_selected(choice, selected)]
                for choice in chosen[name][1] or _shared_choices(workspace.root, _tables(entry)):
                    if "index" in choice:
                        self._tie(name, choice, origin, (owner, workspace.root))
            except ValueError as error:
                owner.problems.add(origin, f"{written} = ...", error)
        return chosen

    def _tie(self, name: str, choice: Table, origin: str, owners: Sequence[Document]) -> None:
        marker = parse_marker(str(choice["marker"])) if "marker" in choice else None
        self._reader.layer.tie(Tie(name, str(choice["index"]), marker, origin))
        for owner in owners:
            for index in _tables(owner.get(list, "tool", "uv", "index")):
                if index.get("name") == choice["index"] and isinstance(index.get("url"), str):
                    url = absolute_url(index["url"], [owner.folder])
                    self.indexes.append({**index, "url": url, "explicit": True, "default": False})

    def _redirected(
        self, owner: Document, workspace: Workspace, requirement: Requirement, choice: Table
    ) -> Requirement:
        address = (
            _member(owner, workspace, requirement.name, choice) if choice.get("workspace") else table_address(choice)
        )
        if address is None:
            raise ValueError("a source has git, url, path, index or workspace")
        editable = bool(choice.get("editable", choice.get("workspace")))
        located = parse_requirement(address, requirement.origin, [owner.folder], editable=editable)
        if choice.get("package") is False and located.url:
            self.virtual.add(located.url)
        moved = dataclasses.replace(
            located, name=requirement.name, extras=requirement.extras, marker=requirement.marker
        )
        return conditional(moved, frozenset([str(parse_marker(str(choice["marker"])))] if "marker" in choice else []))


def as_editable(document: Document, extras: Iterable[str] = ()) -> Requirement:
    """The project itself."""
    url, origin = document.folder.as_uri(), document.source.name
    return Requirement(name_of(document), extras=frozenset(extras), url=url, editable=True, origin=origin)


def lists_dynamically(document: Document) -> bool:
    """Whether only its build backend can tell what a project requires."""
    return not _DYNAMIC_LISTS.isdisjoint(map(str, document.get(list, "project", "dynamic")))


def _names_listed(document: Document) -> list[str] | None:
    if lists_dynamically(document):
        return None
    extras = document.get(dict, "project", "optional-dependencies")
    lines = [line for extra in extras for line in document.get(list, "project", "optional-dependencies", extra)]
    listed = document.requirements([*document.get(list, "project", "dependencies"), *lines], "dependencies")
    return [*dict.fromkeys(one.name for one in listed if not one.url)]


def _shared_choices(root: Document, choices: list[Table]) -> list[Table]:
    """uv solves all extras and groups at once, so one's index holds for the others, unless they may conflict."""
    alone = len({str(choice.get("index")) for choice in choices}) == 1
    return choices if alone and not root.get(list, "tool", "uv", "conflicts") else []


def _tables(value: object) -> list[Table]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError("expected a table")
    return items


def _is_selected(choice: Table, selected: Mapping[str, set[Any]]) -> bool:
    return all(names & {EVERY, canonicalize_name(str(choice[key]))} for key, names in selected.items() if key in choice)


def _member(owner: Document, workspace: Workspace, name: str, choice: Table) -> str:
    """The folder of a member of this workspace, of the one that the source names, or else of one further up."""
    named = isinstance(choice["workspace"], str)
    if name in workspace.members and not named:
        return workspace.members[name].folder.as_uri()
    for folder in [(owner.folder / choice["workspace"]).resolve()] if named else (owner.folder, *owner.folder.parents):
        head = project_in(folder, owner.problems)
        if head and (member := Workspace.headed_by(head).members.get(name)):
            return member.folder.as_uri()
    raise ValueError("no member of the workspace has this name")
