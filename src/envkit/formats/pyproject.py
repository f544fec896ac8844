"""The dependencies, extras and groups of a pyproject.toml."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.spec import Requirement
from envkit.formats.detection import InputFile
from envkit.formats.document import Document, conditional
from envkit.formats.lock import EVERY
from envkit.formats.requirements_txt import Reader, Source
from envkit.formats.spec import Spec
from envkit.formats.tool_poetry import adopt_poetry_tables
from envkit.formats.tool_uv import with_uv_sources


def read_spec(file: InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]) -> Spec:
    document = Document(file.text, Source.of(file), reader.problems)
    listed = _requirements(document, reader, extras, groups)
    reader.requirements += with_uv_sources(document, listed, reader.layer, extras, groups)
    return Spec(requires_python=document.requires_python("project"))


def _requirements(
    document: Document, reader: Reader, extras: Sequence[str], groups: Sequence[str]
) -> list[Requirement]:
    """A project's dependencies with those of its extras and groups (`EVERY` for all), without the project itself."""
    adopt_poetry_tables(document, reader.layer, extras)
    if legacy := document.get(list, "tool", "uv", "dev-dependencies"):
        _add_to_group(document, "dev", legacy)
    if not document.data.keys() & {"project", "dependency-groups"}:
        raise _unlisted(document)
    if "dependencies" in document.get(list, "project", "dynamic") and not document.get(list, "project", "dependencies"):
        _read_dynamic(document, reader)
    extras = list(document.get(dict, "project", "optional-dependencies")) if EVERY in extras else extras
    own = canonicalize_name(document.get(str, "project", "name")) or "."
    listed = list(document.requirements(document.get(list, "project", "dependencies"), "dependencies"))
    listed += [Requirement(own, extras=frozenset(extras))] if extras else []
    for group in document.get(dict, "dependency-groups") if EVERY in groups else groups:
        listed += _group(document, group)
    return list(_without_project(document, own, listed))


def _add_to_group(document: Document, name: str, items: list[object]) -> None:
    members = [*document.get(list, "dependency-groups", name), *items]
    document.data["dependency-groups"] = {**document.get(dict, "dependency-groups"), name: members}


def _unlisted(document: Document) -> Exception:
    fix = "to install the project with its dependencies, write `.` in a requirements file"
    return bad_input(document.source.name, "does not list its dependencies under [project]", fix)


def _read_dynamic(document: Document, reader: Reader) -> None:
    """Of the dependencies that a build backend computes, only setuptools' `file` can be had without running it."""
    files = document.get(dict, "tool", "setuptools", "dynamic", "dependencies").get("file")
    if not files:
        raise _unlisted(document)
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
                yield from document.requirements([item], key)


def _without_project(document: Document, own: str, listed: list[Requirement]) -> Iterator[Requirement]:
    """Replace `project[extra]` by what the extra lists."""
    pending: list[tuple[Requirement, frozenset[str]]] = [(requirement, frozenset()) for requirement in listed]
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
