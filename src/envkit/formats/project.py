"""A folder as a spec: what its tool installs there, which is more than any one of its files says."""

import dataclasses
from collections.abc import Iterator, Sequence

from packaging.pylock import Package, PackageDirectory
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.spec import Requirement
from envkit._model.text import join_words
from envkit.formats.commands import shown
from envkit.formats.detection import Format, InputFile, open_input, require_spec
from envkit.formats.document import Document
from envkit.formats.folder import PIP, SETUP_FILES, UV, Choice, Folder, unread_locks
from envkit.formats.lock import EVERY, Graph, Lock
from envkit.formats.locked import lies_at, locked_spec
from envkit.formats.parts import Parts
from envkit.formats.poetry_config import read_poetry_config, why_no_package
from envkit.formats.project_python import ignored, setup_python, with_pinned_python
from envkit.formats.pyproject import (
    default_groups,
    listed,
    listed_groups,
    require_compatible,
    standardise,
    stated_dependencies,
)
from envkit.formats.requirements_txt import Reader
from envkit.formats.setup_cfg import adopt_setup_config
from envkit.formats.spec import Spec
from envkit.formats.tool_uv import Listing, adopt_settings, as_editable, conflicts, lists_dynamically, with_uv_tables
from envkit.formats.variables import Variables
from envkit.formats.workspace import PYPROJECT, name_of


def read_project(folder: Folder, choice: Choice, parts: Parts, reader: Reader, variables: Variables) -> Spec:
    """What the chosen tool would install. Requirements, constraints and settings are left in `reader`.

    A lock's module may offer `read_project_lock(file, folder, parts) -> Spec`, where its tool has rules of its own. A
    spec's may offer `default_groups(file) -> Sequence[str]`.
    """
    findings, reader.start = [*unread_locks(folder.path)], folder.path
    if choice.tool is UV:
        parts = parts.with_uv_variables(variables)
        if variables.get("UV_NO_EDITABLE"):
            findings.append(ignored("UV_NO_EDITABLE", "the project is installed editable"))
    if choice.tool.table == "poetry" and _is_package(folder, folder.document, choice) and not parts.no_install_project:
        lack, looked_for = why_no_package(folder.document)
        folder = folder._replace(files=[*folder.files, *looked_for])
        if lack:
            parts = dataclasses.replace(parts, no_install_project=True)
            instead = f"the project itself is not installed, since {lack}"
            findings.append(ignored("Poetry's package mode", instead, "if that is meant, set package-mode = false"))
    if choice.tool is PIP and not folder.is_buildable and folder.has_setup_config:
        adopt_setup_config(folder, reader)
        instead = "its requirements are installed without the project, which cannot be built from this file alone"
        findings.append(ignored(folder.document.source.name, instead, "add a pyproject.toml with a [build-system]"))
    if choice.file.name in (*SETUP_FILES, *[PYPROJECT] * choice.tool.installs_project):
        spec = _from_sources(folder, choice, parts, reader)
        if choice.tool.table == "poetry":
            spec = dataclasses.replace(spec, site_files=(*spec.site_files, *read_poetry_config(folder.path, reader)))
    elif (
        file := require_spec(open_input(shown(choice.file)))
    ).format is Format.PYPROJECT and choice.tool.table == "pixi":
        spec = _from_file(file._replace(format=Format.PIXI), folder, choice, parts, reader)
    elif file.format.is_lock:
        spec = _from_lock(file, folder, choice, parts, reader)
    else:
        spec = _from_file(file, folder, choice, parts, reader)
    if choice.tool in (UV, PIP) and _loses_commands(folder, choice) and not parts.no_install_project:
        instead = "the project itself is not installed, since it has no [build-system]"
        findings.append(ignored(f"{folder.document.source.name} (scripts)", instead, "add a [build-system] table"))
    if parts.no_install_project:
        spec = dataclasses.replace(spec, not_installed=spec.not_installed | {_target(folder, parts).folder.as_uri()})
    if not spec.is_conda:
        spec = with_pinned_python(spec, folder, variables.get("UV_PYTHON") if choice.tool is UV else None)
    return dataclasses.replace(
        spec,
        path=choice.file,
        folder=folder.path,
        site_files=tuple(dict.fromkeys([*spec.site_files, *folder.files])),
        patterns=tuple(folder.workspace.patterns),
        findings=(*spec.findings, *findings),
    )


def _loses_commands(folder: Folder, choice: Choice) -> bool:
    document = folder.document
    is_meant = "package" in document.get(dict, "tool", "uv") or _is_package(folder, document, choice)
    return not is_meant and bool(document.get(dict, "project", "scripts"))


def _from_lock(file: InputFile, folder: Folder, choice: Choice, parts: Parts, reader: Reader) -> Spec:
    if choice.tool is UV or folder.uses(UV):
        adopt_settings(folder.workspace, reader)
    if own_way := getattr(file.format.module, "read_project_lock", None):
        spec: Spec = own_way(file, folder, parts)
        return spec
    lock = Lock.parse(file)
    has_project = any(lies_at(one, folder.path, lock) for one in lock.pylock.packages)
    left_out = lock.conda or parts.no_install_project or "selection" in lock.table
    if choice.tool.installs_project and _is_package(folder, folder.document, choice) and not (has_project or left_out):
        lock = _with_project(lock, folder)
    return locked_spec(lock, parts, folder.path)


def _with_project(lock: Lock, folder: Folder) -> Lock:
    document = folder.document
    name = canonicalize_name(name_of(document) or document.get(str, "tool", "poetry", "name"))
    if not name or name in lock.by_name:
        return lock
    entry = Package(name=name, directory=PackageDirectory(path=str(folder.path), editable=True))
    graph = lock.graph and Graph([*lock.graph.roots, Requirement(name)], [*lock.graph.edges, {}])
    pylock = dataclasses.replace(lock.pylock, packages=[*lock.pylock.packages, entry])
    return dataclasses.replace(lock, pylock=pylock, graph=graph)


def _from_file(file: InputFile, folder: Folder, choice: Choice, parts: Parts, reader: Reader) -> Spec:
    module, data = file.format.module, folder.document.data
    if choice.tool is PIP and (folder.is_buildable or data.keys() & {"project", "dependency-groups"}):
        module.read_spec(file, reader, (), ())
        return _from_sources(folder, choice, parts, reader)
    _members(folder, parts)
    groups = parts.chosen_groups(getattr(module, "default_groups", lambda _: ())(file), ())
    groups += (EVERY,) * (EVERY in parts.groups)
    spec: Spec = module.read_spec(file, reader, parts.extras, groups)
    return dataclasses.replace(spec, extras=parts.extras, groups=groups)


def _from_sources(folder: Folder, choice: Choice, parts: Parts, reader: Reader) -> Spec:
    """The project with no lock."""
    workspace, chosen = folder.workspace, _members(folder, parts)
    everyone = [*dict.fromkeys([folder.document, workspace.root, *workspace.members.values()])]
    for document in everyone:
        standardise(document, reader, parts.extras)
    offered = {str(canonicalize_name(name)) for one in chosen for name in one.get(dict, "dependency-groups")}
    groups = parts.chosen_groups(default_groups(_target(folder, parts), offered), offered)
    # A member can have its root's groups too, but only by asking.
    shared = {*map(canonicalize_name, workspace.root.get(dict, "dependency-groups"))} - offered
    inherited = [name for name in parts.chosen_groups((), shared) if name in shared]
    own = tuple(name for name in groups if name not in inherited)
    listings = [
        _listing(folder, document, choice, dataclasses.replace(parts, groups=own), chosen) for document in chosen
    ]
    listings += [listed_groups(workspace.root, inherited)] if inherited else []
    for document in filter(lists_dynamically, everyone):
        # Its metadata has these too. Read here, they have their lines, and an edit to their file is noticed.
        stated = stated_dependencies(document, reader) if document.get(dict, "tool", "setuptools", "dynamic") else None
        if stated and document in chosen:
            listings.append(Listing(document, stated[""]))
    require_compatible(workspace, listings)
    spec = with_uv_tables(workspace, listings, reader)
    if choice.tool is UV and not conflicts(workspace.root, everyone):
        reader.constraints += _other_parts(everyone, reader.requirements)
    ranges = [one for document in everyone if (one := document.requires_python("project"))] or setup_python(folder)
    return dataclasses.replace(
        spec,
        extras=parts.extras,
        groups=groups,
        requires_python=SpecifierSet(",".join(map(str, ranges))) if ranges else None,
        not_installed=spec.not_installed
        | {one.folder.as_uri() for one in chosen if not _is_package(folder, one, choice)},
    )


def _listing(folder: Folder, document: Document, choice: Choice, parts: Parts, chosen: Sequence[Document]) -> Listing:
    """What one of the `chosen` members gives. It takes the extras and groups that it has, or that none has."""

    def own(names: Sequence[str], *table: str) -> list[str]:
        offers = [{*map(canonicalize_name, one.get(dict, *table))} for one in (document, *chosen)]
        unknown = [name for name in names if not any(name in offer for offer in offers)]
        is_open = lists_dynamically(document) and "project" in table
        takes_unknown = is_open or (
            document is chosen[0] and not ("project" in table and any(map(lists_dynamically, chosen)))
        )
        return [name for name in names if name in offers[0] or name == EVERY or (takes_unknown and name in unknown)]

    is_package = _is_package(folder, document, choice)
    computed = lists_dynamically(document) or (is_package and "project" not in document.data)
    extras, groups = own(parts.extras, "project", "optional-dependencies"), own(parts.groups, "dependency-groups")
    listing = listed(document, extras, groups, whole=computed)
    is_left_out = parts.no_install_project and document is _target(folder, parts)
    itself = [as_editable(document)] * (is_package and not computed and not is_left_out)
    return listing._replace(requirements=[*listing.requirements, *itself])


def _other_parts(members: Sequence[Document], required: Sequence[Requirement]) -> Iterator[Requirement]:
    """uv solves every member, extra and group at once, so those that are not installed limit the versions too."""
    for document in members:
        for one in listed(document, [EVERY], [EVERY], whole=lists_dynamically(document)).requirements:
            if one.specifier and one not in required:
                yield dataclasses.replace(one, extras=frozenset())


def _members(folder: Folder, parts: Parts) -> list[Document]:
    workspace, target = folder.workspace, _target(folder, parts)
    if parts.all_packages or (target is workspace.root and not name_of(target)):
        return [*dict.fromkeys([target, *workspace.members.values()])]
    return [target]


def _target(folder: Folder, parts: Parts) -> Document:
    members = folder.workspace.members
    if parts.package and parts.package not in members:
        raise bad_input(parts.package, f"the workspace has no such member; it has {join_words(members) or 'none'}")
    return members[parts.package] if parts.package else folder.document


def _is_package(folder: Folder, document: Document, choice: Choice) -> bool:
    """Whether the tool installs the project's own code."""
    if "poetry" in document.get(dict, "tool") and choice.tool is not UV:
        return document.get(dict, "tool", "poetry").get("package-mode", True) is not False
    if choice.tool is UV:
        declared = document.get(dict, "tool", "uv").get("package", "build-system" in document.data)
        return bool(declared and name_of(document))
    return folder.is_buildable
