"""poetry.lock, in its formats 1 and 2. It names each file and its hash, and gives no address."""

import dataclasses
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._index.pages import split_filename
from envkit._model.errors import bad_input
from envkit._model.indexes import Index
from envkit._model.releases import SOURCE_ARCHIVES
from envkit._model.secrets import storable_url
from envkit._model.spec import Requirement, name_in
from envkit.formats.commands import in_folder, shown
from envkit.formats.detection import InputFile, open_input
from envkit.formats.document import Document
from envkit.formats.lock import EVERY, Graph, Lock, Origin
from envkit.formats.packages import Edges, note, noted
from envkit.formats.poetry_config import read_poetry_config
from envkit.formats.poetry_versions import condition, python_range, version_range
from envkit.formats.pylock import lock_toml, new_pylock
from envkit.formats.reading import written_spec
from envkit.formats.requirements_txt import Reader
from envkit.formats.tool_poetry import declare_sources

Table = Mapping[str, Any]

MAIN = "main"  # the group of the project's own dependencies, which is always installed

_EXTRA_TEST = re.compile(r"""\bextra *([=!])= *["'](.*?)["']""")
_HASHED_PROJECT_KEYS = ("requires-python", "dependencies", "optional-dependencies")
_FIRST_HASHED_KEYS = ("dependencies", "dev-dependencies", "source", "extras")


def read_lock(file: InputFile) -> Lock:
    data, project = lock_toml(file), _project_beside(file.path)
    metadata, entries = data["metadata"], data.get("package", [])
    version = Version(metadata.get("lock-version", "1"))
    if version.major > 2:
        problem = f"its format is version {version}, and envkit reads up to version 2"
        raise bad_input(file.name, problem, "upgrade envkit")
    counts = Counter[str](canonicalize_name(entry["name"]) for entry in entries)
    names, split = set(counts), {name for name, count in counts.items() if count > 1}
    edges = [_edges(entry, split, knows_extras=version >= Version("1.1")) for entry in entries]
    depended_on = {canonicalize_name(name) for entry in entries for name in entry.get("dependencies", {})}
    groups: dict[str, bool] = {canonicalize_name(one): True for entry in entries for one in _groups_of(entry)}
    groups = {MAIN: True, **groups, **(_groups(project) if project else {})}
    apart = {canonicalize_name(name): files for name, files in metadata.get("files", {}).items()}
    unnamed = {canonicalize_name(name): hashes for name, hashes in metadata.get("hashes", {}).items()}
    packages = [_package(entry, names, apart, unnamed) for entry in entries]
    if version < Version("2.1"):
        packages = [
            _for_its_pythons(*pair) if pair[0].name in split else pair[0]
            for pair in zip(packages, entries, strict=True)
        ]
    pylock = new_pylock(
        packages,
        requires_python=SpecifierSet(python_range(metadata.get("python-versions", "*"))),
        extras=[*data.get("extras", {})],
        dependency_groups=sorted(groups),
        default_groups=sorted(name for name, is_default in groups.items() if is_default),
    )
    origin = Origin(
        file.format,
        file.name,
        file.path,
        in_folder("poetry lock", "--directory", file.path),
        [file.path.with_name("pyproject.toml")],
        # The format keeps only a hash of its inputs; what nothing else needs was certainly among them.
        [Requirement(package) for package in sorted(names - depended_on)],
        extras=[EVERY],
        groups=[EVERY],
        universal=True,
        conflicts="extra != " in file.text,
        source_hash=_source_hash(metadata.get("content-hash", ""), file.text),
    )
    if version >= Version("2.1"):
        return Lock(pylock, file.path.parent, origin=origin)
    # Before format 2.1 a package has no marker of its own, and only the project tells which machines need it.
    roots = _roots(project, split) if project else _topmost(data, names - depended_on)
    return Lock(pylock, file.path.parent, graph=Graph([*roots], edges), origin=origin)


def read_settings(lock: Lock, reader: Reader) -> list[Path]:
    try:
        if project := _project_beside(lock.base / "poetry.lock"):
            declare_sources(project, reader.layer)  # for what builds need
        named = {(one.index, name): None for one in lock.pylock.packages for name in noted(one, "source")}
        for url, name in named:  # for their logins
            reader.layer.declare(Index(url or "", name, explicit=True), [lock.base])
    except ValueError as error:
        raise bad_input(lock.name, f"one of its sources cannot be used: {error}") from None
    return [*lock.origin.sources, *read_poetry_config(lock.base, reader)]


def source_hashes(file: InputFile) -> set[str]:
    """The hashes that Poetry would accept for this pyproject.toml. Before 2.3 it left out [dependency-groups]."""
    document = Document.of(file)
    poetry, own = document.get(dict, "tool", "poetry"), document.get(dict, "project")
    project = {key: own[key] for key in _HASHED_PROJECT_KEYS if key in own}
    tables = {key: poetry[key] for key in (*_FIRST_HASHED_KEYS, "group") if key in poetry}

    def digest(groups: Table) -> str:
        standard = {key: value for key, value in (("project", project), ("dependency-groups", groups)) if value}
        content = standard | {"tool": {"poetry": tables}} if standard else dict.fromkeys(_FIRST_HASHED_KEYS) | tables
        return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()

    whole = digest(document.get(dict, "dependency-groups"))
    return {whole, f"{whole} old", f"{digest({})} old"}


def _source_hash(digest: str, text: str) -> str:
    """The recorded hash, marked if a Poetry before 2.3 made it."""
    writer = re.match(r"#.*Poetry (\d{1,4})\.(\d{1,4})", text[:200])
    is_old = writer and (int(writer[1]), int(writer[2])) < (2, 3)
    return digest + " old" * bool(is_old) if re.fullmatch("[0-9a-f]{64}", digest) else ""


def _project_beside(lock: Path) -> Document | None:
    path = lock.with_name("pyproject.toml")
    if not os.path.isfile(path):
        return None
    file = open_input(shown(path))
    return Document.of(file)


def _groups(project: Document) -> dict[str, bool]:
    """Each group of the project, and whether Poetry installs it unasked."""
    own = project.get(dict, "tool", "poetry", "group")
    has_old_table = bool(project.get(dict, "tool", "poetry", "dev-dependencies"))
    plain = [*project.get(dict, "dependency-groups"), *["dev"] * has_old_table]
    optional = {name: project.get(dict, "tool", "poetry", "group", name).get("optional") for name in own}
    return {canonicalize_name(name): not optional.get(name) for name in (*plain, *own)}


def _groups_of(entry: Table) -> Sequence[str]:
    return [*entry.get("groups", [entry.get("category", MAIN)])]


def _roots(project: Document, split: Set[str]) -> Iterator[Requirement]:
    extras = [*project.get(dict, "tool", "poetry", "extras"), *project.get(dict, "project", "optional-dependencies")]
    parts: list[tuple[str, list[str], list[str]]] = [("", [], [])]
    parts += [(f"'{canonicalize_name(extra)}' in extras", [extra], []) for extra in extras]
    parts += [(f"'{group}' in dependency_groups", [], [group]) for group in _groups(project).keys() - {MAIN}]
    for test, extras, named in sorted(parts):
        for one in written_spec(project.source.name, extras, named)[0].requirements:
            marker = " and ".join(f"({text})" for text in (test, str(one.marker or "")) if text)
            # The lock has the last word on a version, unless it holds several.
            versions = one.specifier if one.name in split else SpecifierSet()
            yield Requirement(one.name, versions, one.extras, _marker(marker))


def _topmost(data: Table, names: Set[str]) -> Iterator[Requirement]:
    """With no project, what nothing else needs stands for what it asked for."""
    for entry in data.get("package", []):
        name, (group, *_) = canonicalize_name(entry["name"]), _groups_of(entry)
        extras = [extra for extra, members in data.get("extras", {}).items() if name in map(canonicalize_name, members)]
        optional = " or ".join(f"extra == '{extra}'" for extra in extras) if entry.get("optional") else ""
        if name in names or optional:
            yield Requirement(name, extras=frozenset(_extras_of(entry)), marker=_marker(optional or _in_group(group)))


def _package(
    entry: Table, names: Set[str], apart: Mapping[Any, Sequence[Table]], unnamed: Mapping[Any, Any]
) -> Package:
    """Format 1 lists the files `apart` from the packages, and its first writers gave only `unnamed` hashes."""
    name, extras, version = canonicalize_name(entry["name"]), _extras_of(entry), Version(entry["version"])
    source = _source(entry, entry.get("files") or apart.get(name, []), version)
    return Package(
        name=name,
        version=version,
        marker=_package_marker(entry),
        tool=note(
            lacking_extras=[extra for extra in extras if _is_lacking(extras[extra], names)],
            source=[entry["source"].get("reference", "").lower()] if source.get("index") else [],
            hashes=[digest if ":" in digest else f"sha256:{digest}" for digest in unnamed.get(name, ())],
        ),
        **source,
    )


def _for_its_pythons(package: Package, entry: Table) -> Package:
    """Of several versions, only those that run on a Python are among the choices for it."""
    try:
        marker = _marker(condition({"python": entry.get("python-versions", "*")}))
    except ValueError:
        return package
    return dataclasses.replace(package, marker=package.marker or marker)


def _package_marker(entry: Table) -> Marker | None:
    """`markers` is one for every group, or a table by group; a group that is left out needs the package everywhere."""
    markers, groups = entry.get("markers", {}), entry.get("groups", [MAIN])
    by_group = markers if isinstance(markers, dict) else dict.fromkeys(groups, markers)
    cases = [" and ".join(f"({test})" for test in (_in_group(one), by_group.get(one)) if test) for one in groups]
    return _marker(" or ".join(f"({case})" for case in cases)) if all(cases) else None


def _in_group(group: str) -> str:
    return "" if group == MAIN else f"'{canonicalize_name(group)}' in dependency_groups"


def _marker(text: str) -> Marker | None:
    """A marker with its tests of the project's extras restated as the standard has them in a lock."""
    text = _EXTRA_TEST.sub(lambda test: f"'{test[2]}' {'in' if test[1] == '=' else 'not in'} extras", text)
    return Marker(text.replace("<empty>", "os_name == ''")) if text else None


def _extras_of(entry: Table) -> dict[str, Sequence[str]]:
    return {canonicalize_name(extra): lines for extra, lines in entry.get("extras", {}).items()}


def _edges(entry: Table, split: Set[str], *, knows_extras: bool) -> Edges:
    """Format 1.0 does not say which extras an edge asks for, and lists what one adds only where it was asked for."""
    extras, own = _extras_of(entry), canonicalize_name(entry["name"])
    members = {extra: [*map(name_in, lines)] for extra, lines in extras.items()}
    edges: dict[str, list[Requirement]] = {"": []}
    for written, choices in entry.get("dependencies", {}).items():
        name = canonicalize_name(written)
        for choice in choices if isinstance(choices, list) else [choices]:
            table = choice if isinstance(choice, dict) else {"version": choice}
            edge = Requirement(
                name,
                _range(table.get("version", "*")) if name in split else SpecifierSet(),
                frozenset(map(canonicalize_name, table.get("extras", ()))),
                _marker(_EXTRA_TEST.sub("os_name != ''", condition(table))),
            )
            adding = [extra for extra in extras if name in members[extra]] if table.get("optional") else []
            for extra in adding if adding and knows_extras else [""]:
                edges.setdefault(extra, []).append(edge)
    return edges | {extra: [*edges.get(extra, ()), *_own_extras(own, lines)] for extra, lines in extras.items()}


def _range(constraint: str) -> SpecifierSet:
    """No limit where a package's own constraint has no standard form."""
    try:
        return version_range(constraint)
    except ValueError:
        return SpecifierSet()


def _own_extras(name: str, lines: Sequence[str]) -> Iterator[Requirement]:
    """As in `all = ["NAME[fast,plot]"]`."""
    for line in lines:
        if name_in(line) == name and (inner := re.search(r"\[(.*?)\]", line)):
            yield Requirement(name, extras=frozenset(canonicalize_name(one.strip()) for one in inner[1].split(",")))


def _is_lacking(lines: Sequence[str], names: Set[str]) -> bool:
    """Old formats drop these lines' markers, so an extra is lacking only if none of its packages is locked."""
    wanted = {name_in(line) for line in lines if ";" not in line}
    return bool(wanted) and wanted.isdisjoint(names)


def _source(entry: Table, files: Sequence[Table], version: Version) -> dict[str, Any]:
    source = entry.get("source", {})
    kind, inside = source.get("type"), source.get("subdirectory")
    hashes = {file["file"]: dict([file["hash"].split(":")] if ":" in file.get("hash", "") else []) for file in files}
    if kind == "directory":
        return {"directory": PackageDirectory(path=source["url"], editable=bool(entry.get("develop")))}
    if kind == "git":
        url = source["url"] if "://" in source["url"] else "ssh://" + source["url"].replace(":", "/", 1)
        revision = None if source.get("reference") == "HEAD" else source.get("reference")
        commit = source.get("resolved_reference") or revision or ""  # format 1.0 has the commit as its reference
        return {
            "vcs": PackageVcs(type="git", url=url, requested_revision=revision, commit_id=commit, subdirectory=inside)
        }
    if kind in ("file", "url"):
        place = {"path" if kind == "file" else "url": source["url"]}
        return {"archive": PackageArchive(**place, hashes=next(iter(hashes.values()), {}), subdirectory=inside)}
    # Format 1 lists the files of all of a package's versions together, and eggs among them.
    names = [name for name in hashes if (parts := split_filename(name)) and parts[1] == version]
    sdists = (name for ending in SOURCE_ARCHIVES for name in names if name.endswith(ending))
    return {
        "index": storable_url(source["url"]) if source else None,
        "wheels": [PackageWheel(name=name, hashes=hashes[name]) for name in names if name.endswith(".whl")] or None,
        "sdist": next((PackageSdist(name=name, hashes=hashes[name]) for name in sdists), None),
    }
