"""`lock-stale` for a uv.lock. It records all that it was made from, and as for `uv lock --check`, any change counts."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envkit._model.errors import bad_input
from envkit._model.files import parse_toml
from envkit._model.report import Finding
from envkit._model.spec import Requirement
from envkit._model.text import join_words
from envkit._model.urls import Reference, local_path
from envkit.formats.detection import InputFile
from envkit.formats.document import Document, conditional
from envkit.formats.lock import Origin
from envkit.formats.pyproject import listed_groups, standardise, stated_dependencies
from envkit.formats.requirements_txt import Reader
from envkit.formats.script import script_document
from envkit.formats.tool_uv import is_virtual, source_choices
from envkit.formats.uv_lock import folder_of, members_in
from envkit.formats.workspace import PYPROJECT, Workspace, name_of, project_in
from envkit.locks import uv_options
from envkit.locks import uv_requirements as requirements
from envkit.locks.uv_requirements import Entry, Table

_FROM_AN_INDEX = re.compile(r'name = ".*"\nversion = ".*"\nsource = \{ registry = ".*" \}\n')
_EXTRA = re.compile(r'extra == "([^"]*)"')
_DROPPED = "no longer has"  # such findings come last
_LIMITS = {
    "constraints": "constraint-dependencies",
    "overrides": "override-dependencies",
    "build-constraints": "build-constraint-dependencies",
}


def uv_lock_changes(file: InputFile, origin: Origin) -> tuple[list[Finding], list[Path]]:
    """How a uv.lock and its project differ, and the files that were read to tell. No code is run."""
    try:
        check = _Check(file, origin)
        findings = sorted(dict.fromkeys(check.findings()), key=lambda one: one.message.endswith(_DROPPED))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        problem = f"it or its project is malformed: {error}".partition("\n")[0]
        raise bad_input(file.name, problem, f"run: {origin.command}") from None
    check.reader.problems.raise_any()
    return findings, [*check.files, *check.reader.files]


class _Check:
    def __init__(self, file: InputFile, origin: Origin) -> None:
        self._origin, self._folder = origin, file.path.parent
        # Of a package from an index, only the first lines matter here, and the rest is most of the file.
        blocks = file.text.split("\n[[package]]\n")
        blocks = [start[0] if (start := _FROM_AN_INDEX.match(block)) else block for block in blocks]
        self._data = parse_toml("\n[[package]]\n".join(blocks), file.name)
        self._manifest, self._packages = self._data.get("manifest", {}), self._data.get("package", [])
        self._python = SpecifierSet(self._data["requires-python"])
        self._revision = self._data.get("revision", 0)
        self.reader = Reader.offline()
        self._is_script = file.path.name.endswith(".py.lock")
        root = script_document(origin.sources[0], self.reader.problems) if self._is_script else self._read(self._folder)
        assert root
        self._workspace = Workspace(root, {}) if self._is_script else Workspace.headed_by(root)
        self._settings = uv_options.settings_of(root)
        self.files = [*origin.sources, *self._workspace.files, self._folder / "uv.toml"]

    def findings(self) -> Iterator[Finding]:
        root, members = self._workspace.root, self._workspace.members
        locked = members_in(self._data)
        for name in sorted(members.keys() ^ locked.keys()):
            yield self._stale(
                name, f"lacks the member {name}" if name in members else f"has {name}, which is no member"
            )
        for entry in self._packages:
            if folder := folder_of(entry["source"]):
                yield from self._project(entry, Path(os.path.normpath(self._folder / folder)), entry["name"] in locked)
        if self._is_script:
            listed = root.requirements(root.get(list, "dependencies"), "dependencies")
            yield from self._compare(root, self._workspace, listed, self._manifest.get("requirements", ()))
        elif not name_of(root):
            yield from self._groups(root, self._workspace, self._manifest.get("dependency-groups", {}))
            yield from self._default_groups(root, self._manifest)
        for key, setting in _LIMITS.items():
            lines = [one for one in self._settings.get(setting, ()) if isinstance(one, str)]
            held = [one for one in self._manifest.get(key, ()) if "name" in one]
            yield from self._compare(root, self._workspace, root.requirements(lines, setting), held, kind=key[:-1])
        for subject, words in uv_options.changes(self._data, self._settings, self._workspace, self._folder):
            yield self._stale(subject, words)

    def _read(self, folder: Path) -> Document | None:
        return project_in(folder, self.reader.problems)

    def _project(self, entry: Table, folder: Path, is_member: bool) -> Iterator[Finding]:
        """A member, or a project that a path leads to."""
        name, metadata = entry["name"], entry.get("metadata", {})
        self.files.append(folder / PYPROJECT)
        if is_member and name not in self._workspace.members:
            return
        document = self._workspace.members[name] if is_member else self._read(folder)
        if not folder.is_dir() or (document and (document.folder != folder or name_of(document) not in ("", name))):
            yield self._stale(name, f"takes {name} from {folder}, where it no longer is")
            return
        # A member inside another project's folder does not find its root, and so has none of the root's sources.
        between = (path for path in folder.parents if self._folder in path.parents)
        inherits = is_member and not any(os.path.isfile(path / PYPROJECT) for path in between)
        workspace = self._workspace if inherits or document is None else Workspace.of(document)
        stated = stated_dependencies(document, self.reader) if document else None
        if document:
            yield from self._identity(entry, document, is_member)
        if document and stated is not None:
            yield from self._dependencies(entry, document, workspace, stated)
        else:
            message = f"{self._origin.name} was not checked against what {name} requires, which only a build can tell"
            fix = self._origin.command.replace("uv lock", "uv lock --check")
            yield Finding("undetermined", "warning", name, message, (f"to be sure, run: {fix}",))
        if document:
            yield from self._groups(document, workspace, metadata.get("requires-dev", {}))

    def _dependencies(
        self, entry: Table, document: Document, workspace: Workspace, stated: dict[str, list[Requirement]]
    ) -> Iterator[Finding]:
        name, metadata = entry["name"], entry.get("metadata", {})
        held: dict[str, list[Table]] = defaultdict(list)
        for table in metadata.get("requires-dist", ()):
            for extra in _EXTRA.findall(str(Marker(table["marker"])) if "marker" in table else "") or [""]:
                held[extra].append(table)
        offered = {*metadata.get("provides-extras", ())}  # which the first revision lacks
        for extra in sorted((stated.keys() ^ offered) - {""} if self._revision else ()):
            yield self._stale(name, f"{'lacks' if extra in stated else 'still has'} {name}'s extra {extra}")
        for extra in dict.fromkeys([*stated, *held]):
            found = [*self._compare(document, workspace, stated.get(extra, ()), held[extra], extra=extra)]
            if found and document.get(list, "project", "dynamic"):
                # A backend may have put what an extra lists in the place of `project[extra]`.
                flat = _flattened(name, stated, extra)
                found = found if [*self._compare(document, workspace, flat, held[extra], extra=extra)] else []
            yield from found

    def _identity(self, entry: Table, document: Document, is_member: bool) -> Iterator[Finding]:
        name, written = entry["name"], document.get(str, "project", "version")
        if name_of(document) and _version(written) != _version(entry.get("version", "")):
            has = f"{name} {entry.get('version', 'with no version')}"
            yield self._stale(name, f"has {has}, and {document.source.name} says {written or 'that it is computed'}")
        if is_member:
            is_needed = any(one["name"] == name != owner["name"] for owner in self._packages for one in _all_in(owner))
            is_needed |= any(
                one["name"] == name for group in self._manifest.get("dependency-groups", {}).values() for one in group
            )
            is_built = document.get(dict, "tool", "uv").get("package", "build-system" in document.data or is_needed)
            if is_built == ("virtual" in entry["source"]):
                yield self._stale(name, f"was made when {name} was {'not ' * is_built}a package to install")
            yield from self._default_groups(document, entry)

    def _default_groups(self, document: Document, held: Table) -> Iterator[Finding]:
        def plain(groups: Any) -> object:
            return groups if groups == "all" else {*map(canonicalize_name, ["dev"] if groups is None else groups)}

        written = document.get(dict, "tool", "uv").get("default-groups")
        if self._revision >= 5 and plain(written) != plain(held.get("default-groups")):
            yield self._stale("default-groups", f"was made with other default groups than {document.source.name} has")

    def _groups(self, document: Document, workspace: Workspace, held: Table) -> Iterator[Finding]:
        if "poetry" not in document.get(dict, "tool"):
            standardise(document, self.reader, ())
        written = {str(canonicalize_name(group)) for group in document.get(dict, "dependency-groups")}
        for group in sorted({*written, *held}):
            listed = listed_groups(document, [group], flat=False).requirements if group in written else ()
            yield from self._compare(document, workspace, listed, held.get(group, ()), group=group)
            if (group in written) != (group in held) and not (listed or held.get(group)) and self._revision:
                yield self._stale(group, f"{'lacks' if group in written else 'still has'} the empty group {group}")

    def _compare(
        self,
        document: Document,
        workspace: Workspace,
        listed: Iterable[Requirement],
        held: Iterable[Table],
        *,
        kind: str = "",
        extra: str = "",
        group: str = "",
    ) -> Iterator[Finding]:
        sides: dict[str, tuple[list[Entry], list[Entry]]] = defaultdict(lambda: ([], []))
        for one in listed:
            is_itself = one.name == name_of(document)
            sources = [] if is_itself else [*self._sources(document, workspace, one, extra, group)]
            sides[one.name][0].append(Entry(one, sources))
        for table in held:
            entry = requirements.recorded(table, self._folder)
            is_itself = entry.requirement.name == name_of(document)
            sides[entry.requirement.name][1].append(entry._replace(sources=()) if is_itself else entry)
        part = f" under the extra {extra}" if extra else f" in the group {group}" if group else ""
        the = f"the {kind.replace('-', ' ')} " if kind else ""
        for name, (ours, theirs) in sorted(sides.items()):
            old = join_words(dict.fromkeys(str(one.requirement) for one in theirs))
            new = join_words(dict.fromkeys(one.requirement.located for one in ours))
            if not ours:
                yield self._stale(name, f"was made from {the}{old}{part}, which {document.source.name} {_DROPPED}")
            elif not theirs:
                yield self._stale(name, f"was made without {the}{new}{part}")
            elif requirements.differ(ours, theirs, self._python, extra):
                is_alike = {str(one.requirement) for one in ours} == {str(one.requirement) for one in theirs}
                was = "from another source or with another marker" if is_alike else f"from {the}{old}"
                yield self._stale(name, f"does not match {the}{new}{part}: it was made {was}")
            elif not kind:
                yield from self._unmet(ours)

    def _unmet(self, entries: Sequence[Entry]) -> Iterator[Finding]:
        """A pin that a merge or an editor has moved."""
        overridden = {one.get("name") for one in self._manifest.get("overrides", ())}
        for one in (entry.requirement for entry in entries if not entry.sources and not entry.requirement.marker):
            versions = [
                entry["version"] for entry in self._packages if entry["name"] == one.name and "version" in entry
            ]
            if versions and one.name not in overridden and not any(one.specifier.contains(v, True) for v in versions):
                yield self._stale(one.name, f"does not satisfy {one.located}: it has {one.name}=={versions[0]}")

    def _sources(
        self, document: Document, workspace: Workspace, one: Requirement, extra: str, group: str
    ) -> Iterator[tuple[Marker | None, requirements.Source]]:
        owner, choices = source_choices(document, workspace, one.name)
        choices = [
            choice
            for choice in choices
            if all(
                canonicalize_name(choice.get(key, name)) == name for key, name in (("extra", extra), ("group", group))
            )
        ]
        for choice in choices:
            yield Marker(choice["marker"]) if "marker" in choice else None, self._source(one, choice, owner, workspace)
        if one.url and not choices:
            reference = Reference.parse(one.url)
            if reference.vcs:
                options = {"rev": reference.revision, "subdirectory": reference.subdirectory}
                yield None, requirements.git_source(reference.url, options)
            elif path := local_path(reference.url):
                yield None, requirements.path_source(path, editable=False, virtual=False)
            else:
                yield None, requirements.url_source(reference.url, reference.subdirectory)

    def _source(self, one: Requirement, choice: Table, owner: Document, workspace: Workspace) -> requirements.Source:
        if "git" in choice:
            return requirements.git_source(choice["git"], choice)
        if "url" in choice:
            return requirements.url_source(choice["url"], choice.get("subdirectory"))
        if "index" in choice:
            for holder in (owner, workspace.root):
                tables = [*holder.get(list, "tool", "uv", "index"), *self._settings.get("index", ())]
                if index := next((table for table in tables if table.get("name") == choice["index"]), None):
                    return requirements.index_source(index["url"], holder.folder)
            return "index", choice["index"]
        if isinstance(other := choice.get("workspace"), str) and (head := self._read((owner.folder / other).resolve())):
            workspace = Workspace.headed_by(head)
        project = (
            workspace.members.get(one.name) if "workspace" in choice else self._read(owner.folder / choice["path"])
        )
        path = project.folder if project else owner.folder / choice.get("path", "")
        virtual = not choice.get("package", not (project and is_virtual(project)))
        return requirements.path_source(path, editable=choice.get("editable", "workspace" in choice), virtual=virtual)

    def _stale(self, subject: str, words: str) -> Finding:
        return Finding("lock-stale", "error", subject, f"{self._origin.name} {words}", (self._origin.command,))


def _all_in(entry: Table) -> Iterator[Table]:
    metadata = entry.get("metadata", {})
    yield from metadata.get("requires-dist", ())
    for group in metadata.get("requires-dev", {}).values():
        yield from group


def _flattened(name: str, stated: dict[str, list[Requirement]], extra: str) -> list[Requirement]:
    pending, seen, flat = [*stated.get(extra, ())], {extra}, []
    for one in pending:
        if one.name != name:
            flat.append(one)
        for other in sorted(one.extras - seen) if one.name == name else ():
            seen.add(other)
            pending += (
                conditional(each, frozenset([str(one.marker)] if one.marker else [])) for each in stated.get(other, ())
            )
    return flat


def _version(text: str) -> Version | str:
    try:
        return Version(text)
    except InvalidVersion:
        return text
