"""uv.lock."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import bad_input, failure
from envkit._model.spec import Requirement
from envkit._model.text import join_words
from envkit._uv.export import export_lock
from envkit.formats.commands import argument, in_folder
from envkit.formats.detection import InputFile
from envkit.formats.folder import Folder
from envkit.formats.lock import EVERY, EVERY_MEMBER, Graph, Lock, Origin
from envkit.formats.locked import locked_spec
from envkit.formats.packages import Edges, filename_in, note
from envkit.formats.parts import Parts
from envkit.formats.pylock import lock_toml, new_pylock, parse_pylock
from envkit.formats.spec import Spec
from envkit.formats.workspace import PYPROJECT, name_of

Table = Mapping[str, Any]

_EXTRA_TEST = re.compile(r"""\bextra *([=!])= *(["'])(.*?)\2""")
# Where extras or groups conflict, uv tests for one as `extra-4-demo-cpu`: its kind, the length of its package's name,
# that name and its own.
_CONFLICT_ITEM = re.compile(r"(extra|group|project)-(\d+)-(.*)")


def read_project_lock(file: InputFile, folder: Folder | None, parts: Parts) -> Spec:
    """What uv says that it installs from its lock. `folder` is None for a script's lock, or for a copy that lies alone.

    uv reads no lock under another name or without its project, and cannot export one that lacks hashes without
    downloading every file. For those, the lock's graph is walked here.
    """
    script = _script_of(file.path)
    if folder or (script and os.path.isfile(script)):
        where = folder.path if folder else file.path.parent
        export = export_lock(where, script=script, **dataclasses.asdict(parts))
        if export.text:
            data = lock_toml(file._replace(text=export.text))
            pylock = parse_pylock({"packages": [], **data}, file.name)
            sources = [script or file.path.with_name(PYPROJECT)]
            origin = Origin(file.format, file.name, file.path, _command(file.path), sources, universal=True)
            return Spec(lock=Lock(pylock, where, origin=origin), requires_python=pylock.requires_python)
        if export.is_conflict:
            raise failure("conflict", file.name, f"{file.name}: {export.refusal}", "choose only one of them")
        if not export.is_uvs_own_limit:
            Lock.parse(file)  # which says more of a damaged lock
            fix = f"if the project has changed since it was locked, run: {_command(file.path)}"
            raise bad_input(file.name, f"uv refuses it: {export.refusal}", fix)
    return _walked(file, folder, parts)


def _walked(file: InputFile, folder: Folder | None, parts: Parts) -> Spec:
    lock, data = Lock.parse(file), lock_toml(file)
    members, manifest = members_in(data), data.get("manifest", {})
    target = parts.package or (name_of(folder.document) if folder else _root_name(members))
    if target and target not in members:
        raise bad_input(target, f"the workspace has no such member; it has {join_words(members) or 'none'}")
    if target and lock.origin.conflicts and not parts.all_packages:
        # Markers here know a group by its name alone, so another member's must not pass for the chosen one's.
        others = rf"'group-(?!{len(target)}-{re.escape(target)}-)\d+-[^']*'"
        file = file._replace(text=re.sub(others, "'group-0--of-another-member'", file.text))
        lock, data = Lock.parse(file), lock_toml(file)
        members, manifest = members_in(data), data.get("manifest", {})
    defaults = members.get(target, manifest).get("default-groups", ["dev"])
    if folder:
        document = folder.workspace.members.get(target, folder.document)
        defaults = document.get(dict, "tool", "uv").get("default-groups", ["dev"])
    groups = (
        lock.groups if defaults == "all" else [name for name in map(canonicalize_name, defaults) if name in lock.groups]
    )
    assert lock.graph
    alone = "" if parts.all_packages else target
    roots = [*_roots(manifest, members, alone, others=False)]
    if alone and alone != _root_name(members):
        # A member has its root's groups only by asking, and only where it has none of that name.
        own = members[alone].get("metadata", {}).get("requires-dev", {})
        root = members.get(_root_name(members), {}).get("dev-dependencies", manifest.get("dependency-groups", {}))
        inherited = (name for name in parts.chosen_groups((), root) if name in root and name not in own)
        roots = [*_roots({}, members, alone, others=False), *(_edge(one) for name in inherited for one in root[name])]
    graph = lock.graph._replace(roots=roots)
    lock = dataclasses.replace(lock, graph=graph, pylock=dataclasses.replace(lock.pylock, default_groups=groups))
    project = Path(lock.absolute(folder_of(members[target]["source"]) or ".")) if target else None
    return locked_spec(lock, dataclasses.replace(parts, package=None, all_packages=False), project)


def members_in(data: Table) -> dict[str, Table]:
    listed = data.get("manifest", {}).get("members", [])
    return {entry["name"]: entry for entry in data.get("package", []) if _is_member(entry, listed)}


def _root_name(members: Table) -> str:
    return next((name for name, entry in members.items() if folder_of(entry["source"]) == "."), "")


def _script_of(path: Path) -> Path | None:
    return path.with_suffix("") if path.name.endswith(".py.lock") else None


def _command(path: Path) -> str:
    script = _script_of(path)
    return f"uv lock --script {argument(script)}" if script else in_folder("uv lock", "--directory", path)


def read_lock(file: InputFile) -> Lock:
    data, path = lock_toml(file), file.path
    if not isinstance(data["version"], int):
        raise ValueError("version is not a whole number")
    if data["version"] != 1:
        problem = f"its format is version {data['version']}, and envkit reads version 1"
        raise bad_input(file.name, problem, "upgrade envkit")
    entries, manifest = data.get("package", []), data.get("manifest", {})
    members = members_in(data)
    declared = [entry.get("metadata", {}) for entry in members.values()]
    unowned_groups = manifest.get("dependency-groups", {})
    recorded = [*manifest.get("requirements", []), *_flat(unowned_groups)]
    recorded += [e for one in declared for e in (*one.get("requires-dist", []), *_flat(one.get("requires-dev", {})))]
    extras = {name for one in members.values() for name in one.get("optional-dependencies", {})}
    extras.update(name for one in declared for name in one.get("provides-extras", []))
    groups = {*unowned_groups, *(name for one in declared for name in one.get("requires-dev", {}))}
    groups.update(name for one in members.values() for name in one.get("dev-dependencies", {}))
    counts = Counter(entry["name"] for entry in entries)
    defaults = members.get(_root_name(members), manifest).get("default-groups", ["dev"])
    pylock = new_pylock(
        [_package(entry, is_split=counts[entry["name"]] > 1) for entry in entries],
        requires_python=SpecifierSet(data["requires-python"]),
        environments=[*map(lock_marker, data.get("supported-markers", []))],
        extras=sorted(extras),
        dependency_groups=sorted(groups),
        default_groups=sorted(groups if defaults == "all" else groups.intersection(defaults)),
    )
    script = _script_of(path)
    # A member that is gone makes the lock stale, and a root need not be a member.
    inner = (path.parent / (folder_of(entry["source"]) or ".") / PYPROJECT for entry in members.values())
    projects = dict.fromkeys(
        [path.with_name(PYPROJECT), *(Path(os.path.normpath(one)) for one in inner if one.exists())]
    )
    origin = Origin(
        file.format,
        file.name,
        path,
        _command(path),
        [script] if script else [*projects],
        [_edge(edge) for edge in recorded if edge["name"] not in members],
        extras=[EVERY],
        groups=[EVERY],
        overridden=frozenset(canonicalize_name(edge["name"]) for edge in manifest.get("overrides", [])),
        exact=True,
        universal=True,
        conflicts=bool(data.get("conflicts")),
        exclusive=[
            frozenset((kind, item[kind]) for item in items for kind in ("extra", "group") if kind in item)
            for items in data.get("conflicts", ())
        ],
    )
    graph = Graph([*_roots(manifest, members, _root_name(members), others=True)], [*map(_edges, entries)])
    return Lock(pylock, path.parent, graph=graph, origin=origin)


@lru_cache(maxsize=1024)
def lock_marker(text: str) -> Marker:
    """A marker with its tests of `extra` restated as the standard has them in a lock."""

    def restated(test: re.Match[str]) -> str:
        kind, name = "extra", test[3]
        if item := _CONFLICT_ITEM.fullmatch(name):
            kind, name = item[1], item[3][int(item[2]) + 1 :]
        if kind == "project":
            return f"os_name {'!=' if test[1] == '=' else '=='} ''"
        return f"'{name}' {'in' if test[1] == '=' else 'not in'} {'extras' if kind == 'extra' else 'dependency_groups'}"

    return Marker(_EXTRA_TEST.sub(restated, text))


def _roots(manifest: Table, members: Table, target: str, *, others: bool) -> Iterator[Requirement]:
    """As `uv sync` has it: the member `target`, or else all. The `others` come with `EVERY_MEMBER`, for a check."""
    yield from map(_edge, manifest.get("requirements", []))
    for group, edges in manifest.get("dependency-groups", {}).items():
        yield from (_edge(edge, f"'{group}' in dependency_groups") for edge in edges)
    for name, entry in members.items():
        scope = [f"'{EVERY_MEMBER}' in dependency_groups"] if target not in ("", name) else []
        if scope and not others:
            continue
        yield _edge({"name": name}, *scope)
        for extra in entry.get("optional-dependencies", {}):
            yield _edge({"name": name, "extra": [extra]}, *scope, f"'{extra}' in extras")
        for group in entry.get("dev-dependencies", {}):
            yield _edge({"name": name, "extra": [f"group {group}"]}, *scope, f"'{group}' in dependency_groups")


def _is_member(entry: Table, listed: Sequence[str]) -> bool:
    return entry["name"] in listed or folder_of(entry["source"]) == "."


def folder_of(source: Table) -> str | None:
    return source.get("editable") or source.get("virtual") or source.get("directory")


def _flat(groups: Table) -> Iterator[Table]:
    return (edge for edges in groups.values() for edge in edges)


def _edge(edge: Table, *conditions: str) -> Requirement:
    markers = " and ".join(f"({one})" for one in (*conditions, edge.get("marker")) if one)
    return Requirement(
        canonicalize_name(edge["name"]),
        SpecifierSet(f"=={edge['version']}" if "version" in edge else ""),
        frozenset(map(canonicalize_name, edge.get("extra") or edge.get("extras") or ())),
        lock_marker(markers) if markers else None,
        _source_key(edge["source"]) if "source" in edge else None,
    )


def _source_key(source: Table) -> str:
    return str(sorted(source.items()))


def _edges(entry: Table) -> Edges:
    edges = {
        "": entry.get("dependencies", []),
        **entry.get("optional-dependencies", {}),
        **{f"group {group}": members for group, members in entry.get("dev-dependencies", {}).items()},
    }
    return {extra: [*map(_edge, members)] for extra, members in edges.items()}


def _package(entry: Table, *, is_split: bool) -> Package:
    source = entry["source"]
    forks = " or ".join(f"({marker})" for marker in entry.get("resolution-markers", []))
    return Package(
        name=canonicalize_name(entry["name"]),
        version=Version(entry["version"]) if "version" in entry else None,
        marker=lock_marker(forks) if forks else None,
        tool=note(not_installed=["virtual"] if "virtual" in source else [], source=[_source_key(source)] * is_split),
        **_source(entry, source),
    )


def _source(entry: Table, source: Table) -> dict[str, Any]:
    if "git" in source:
        parts = urlsplit(source["git"])
        url, query = parts._replace(query="", fragment="").geturl(), dict(parse_qsl(parts.query))
        revision, inside = query.get("rev") or query.get("tag") or query.get("branch"), query.get("subdirectory")
        vcs = PackageVcs(
            type="git", url=url, requested_revision=revision, commit_id=parts.fragment, subdirectory=inside
        )
        return {"vcs": vcs}
    if folder := folder_of(source):
        return {"directory": PackageDirectory(path=folder, editable="editable" in source)}
    wheels, sdist = entry.get("wheels", []), entry.get("sdist")
    if "url" in source or "path" in source:
        hashes, inside = _hashes(wheels[0] if wheels else sdist or {}), source.get("subdirectory")
        return {
            "archive": PackageArchive(
                url=source.get("url"), path=source.get("path"), hashes=hashes, subdirectory=inside
            )
        }
    registry = source["registry"]

    def located(file: Table) -> dict[str, Any]:
        url, path = file.get("url"), os.path.join(registry, file["path"]) if "path" in file else None
        return {"name": filename_in(url or path or file["filename"]), "url": url, "path": path, "hashes": _hashes(file)}

    return {
        "index": registry if "://" in registry else None,
        "wheels": [PackageWheel(**located(wheel)) for wheel in wheels] or None,
        "sdist": None if sdist is None else PackageSdist(**located({"filename": "source.tar.gz", **sdist})),
    }


def _hashes(file: Table) -> dict[str, str]:
    algorithm, _, digest = file.get("hash", "").partition(":")
    return {algorithm: digest} if digest else {}
