"""The dependencies, extras and groups of a pyproject.toml."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input, failure
from envkit._model.spec import Requirement
from envkit._model.text import join_words
from envkit.formats.detection import InputFile
from envkit.formats.document import Document, conditional
from envkit.formats.lock import EVERY
from envkit.formats.requirements_txt import Reader
from envkit.formats.spec import Spec
from envkit.formats.tool_poetry import adopt_poetry_tables
from envkit.formats.tool_uv import Listing, as_editable, conflicts, with_uv_tables
from envkit.formats.workspace import Workspace, name_of


def read_spec(file: InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]) -> Spec:
    document = Document.of(file, reader.problems)
    standardise(document, reader, extras)
    if not document.data.keys() & {"project", "dependency-groups"}:
        raise _unlisted(document)
    if "dependencies" in document.get(list, "project", "dynamic") and not document.get(list, "project", "dependencies"):
        _read_dynamic(document, reader)
    workspace, listing = Workspace.of(document), listed(document, extras, groups)
    require_compatible(workspace, [listing])
    spec = with_uv_tables(workspace, [listing], reader)
    return dataclasses.replace(spec, requires_python=document.requires_python("project"))


def standardise(document: Document, reader: Reader, extras: Sequence[str]) -> None:
    """Restate Poetry's tables and uv's older list of development dependencies as the standard ones. Call it once."""
    adopt_poetry_tables(document, reader.layer, extras)
    if legacy := document.get(list, "tool", "uv", "dev-dependencies"):
        _add_to_group(document, "dev", legacy)


def listed(document: Document, extras: Sequence[str], groups: Sequence[str], *, whole: bool = False) -> Listing:
    """A project's dependencies with those of its extras and groups (`EVERY` for all), without the project itself.

    With `whole`, a project whose backend computes them is listed in their place.
    """
    own = name_of(document) or "."
    found = list(document.requirements(document.get(list, "project", "dependencies"), "dependencies"))
    names = [*document.get(dict, "project", "optional-dependencies")] if EVERY in extras and not whole else extras
    found += [Requirement(own, extras=frozenset(names), origin=document.source.name)] if names or whole else []
    for group in document.get(dict, "dependency-groups") if EVERY in groups else groups:
        found += _group(document, group)
    if not whole:
        return Listing(document, [*_without_project(document, own, found)], extras, groups)
    itself = (
        dataclasses.replace(as_editable(document, one.extras), marker=one.marker) for one in found if one.name == own
    )
    return Listing(document, [*itself, *(one for one in found if one.name != own)], extras, groups)


def listed_groups(document: Document, groups: Sequence[str], *, flat: bool = True) -> Listing:
    """Groups alone, without their project's dependencies. If `flat`, `project[extra]` is what that extra lists."""
    found = [one for group in groups for one in _group(document, group)]
    return Listing(
        document, [*_without_project(document, name_of(document) or ".", found)] if flat else found, (), groups
    )


def stated_dependencies(document: Document, reader: Reader) -> dict[str, list[Requirement]] | None:
    """A project's requirements by extra, "" for none; or None if they cannot be told without running its backend.

    Those that the backend only copies can: setuptools' `file`, and the lists of uv-dynamic-versioning.
    """
    if "project" not in document.data:
        return None
    dynamic, stated = document.get(list, "project", "dynamic"), {}
    hooks = document.get(dict, "tool", "hatch", "metadata", "hooks")
    copied = hooks["uv-dynamic-versioning"] if [*hooks] == ["uv-dynamic-versioning"] else {}
    tables = {**copied, **document.get(dict, "tool", "setuptools", "dynamic")}
    for key, empty in (("dependencies", list), ("optional-dependencies", dict)):
        value: Any = tables.get(key) if key in dynamic else document.get(empty, "project", key)
        if value is None:
            return None
        by_extra: Mapping[str, Any] = {"": value} if key == "dependencies" else value
        for extra, items in by_extra.items():
            stated[str(canonicalize_name(extra))] = _copied(document, items, extra or key, reader)
    return stated


def _copied(document: Document, items: Any, key: str, reader: Reader) -> list[Requirement]:
    if not isinstance(items, dict):
        # Such a version pins a sibling, which has its source in any case.
        return [*document.requirements((re.sub(r"[=~]= *\{\{.*?\}\}", "", str(item)) for item in items), key)]
    own = Reader.offline(document.problems)
    _include(document, items.get("file", []), own)
    reader.files += own.files
    return own.requirements


def groups_in(file: InputFile) -> list[str]:
    reader = Reader.offline()
    document = Document.of(file, reader.problems)
    standardise(document, reader, ())
    return [*document.get(dict, "dependency-groups")]


def default_groups(document: Document, offered: Collection[str]) -> list[str]:
    """The groups that the project's tool installs unasked."""
    written = document.get(dict, "tool", "uv").get("default-groups")
    if written is not None:
        return [EVERY] if written == "all" else [*map(str, document.get(list, "tool", "uv", "default-groups"))]
    if "poetry" in document.get(dict, "tool") and "uv" not in document.get(dict, "tool"):
        tables = document.get(dict, "tool", "poetry", "group")
        optional = [name for name in tables if document.get(dict, "tool", "poetry", "group", name).get("optional")]
        return sorted({*offered} - {*map(canonicalize_name, optional)})
    return ["dev"] * ("dev" in offered)


def require_compatible(workspace: Workspace, listings: Sequence[Listing]) -> None:
    """Refuse extras and groups that [tool.uv] says cannot go together."""
    chosen = set()
    for listing in listings:
        package = name_of(listing.document)
        chosen |= {(package, "", ""), *((package, "extra", canonicalize_name(name)) for name in listing.extras)}
        chosen |= {(package, "group", canonicalize_name(name)) for name in listing.groups}
    for items in conflicts(workspace.root, workspace.members.values()):
        clashing = sorted(item for item in items if item in chosen or (*item[:2], EVERY) in chosen)
        if len(clashing) > 1:
            words = join_words(f"the {kind} {name}" if kind else package for package, kind, name in clashing)
            message = f"{words} cannot go together, as tool.uv.conflicts in {workspace.root.source.name} says"
            raise failure("conflict", clashing[0][2] or clashing[0][0], message, "choose only one of them")


def _add_to_group(document: Document, name: str, items: list[object]) -> None:
    members = [*document.get(list, "dependency-groups", name), *items]
    document.data["dependency-groups"] = {**document.get(dict, "dependency-groups"), name: members}


def _unlisted(document: Document) -> Exception:
    fix = "to install the project with its dependencies, name its folder, or write `.` in a requirements file"
    return bad_input(document.source.name, "does not list its dependencies under [project]", fix)


def _read_dynamic(document: Document, reader: Reader) -> None:
    """Of the dependencies that a build backend computes, only setuptools' `file` can be had without running it."""
    files = document.get(dict, "tool", "setuptools", "dynamic", "dependencies").get("file")
    if not files:
        raise _unlisted(document)
    _include(document, files, reader)


def _include(document: Document, files: object, reader: Reader) -> None:
    for name in map(str, files if isinstance(files, list) else [files]):
        try:
            reader.include(name, document.source, constraint=False)
        except ValueError as error:
            document.problems.add(document.origin(name, "dependencies"), name, error)


def _extra(document: Document, name: str) -> Iterator[Requirement]:
    key = document.chosen(name, document.get(dict, "project", "optional-dependencies"), "extra")
    return document.requirements(document.get(list, "project", "optional-dependencies", key), key)


def _group(document: Document, name: str) -> Iterator[Requirement]:
    """Groups are walked here, and not by packaging, so that each requirement keeps its line."""
    offered: Mapping[str, object] = document.get(dict, "dependency-groups")
    pending: list[tuple[str, tuple[str, ...]]] = [(name, ())]
    seen = set()
    for wanted, parents in pending:
        key = document.chosen(wanted, offered, "dependency group")
        if key in parents:
            raise bad_input(document.source.name, f"dependency groups form a cycle: {' -> '.join([*parents, key])}")
        if key in seen:
            continue
        seen.add(key)
        for item in document.get(list, "dependency-groups", key):
            if isinstance(item, dict) and list(item) == ["include-group"]:
                pending.append((str(item["include-group"]), (*parents, key)))
            else:
                limits = frozenset(limit for one in (*parents, key) for limit in _python_limits(document, one))
                yield from (conditional(one, limits) for one in document.requirements([item], key))


def _python_limits(document: Document, group: str) -> Iterator[str]:
    """uv lets a group need another Python than its project."""
    for limit in document.requires_python("tool", "uv", "dependency-groups", group) or ():
        yield f"python_full_version {limit.operator} '{limit.version}'"


def _without_project(document: Document, own: str, found: list[Requirement]) -> Iterator[Requirement]:
    """Replace `project[extra]` by what the extra lists."""
    pending: list[tuple[Requirement, frozenset[str]]] = [(requirement, frozenset()) for requirement in found]
    seen = set()
    for requirement, conditions in pending:
        if requirement.name != own or requirement.url:
            yield conditional(requirement, conditions)
            continue
        if requirement.marker:
            conditions |= {str(requirement.marker)}
        for extra in sorted(requirement.extras):
            if (extra, conditions) not in seen:
                seen.add((extra, conditions))
                pending += [(member, conditions) for member in _extra(document, extra)]
