"""poetry.lock, in its formats 1 and 2. It names each file and its hash, and gives no address."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.spec import Requirement
from envkit.formats.commands import in_folder
from envkit.formats.detection import InputFile
from envkit.formats.lock import EVERY, Graph, Lock, Origin
from envkit.formats.packages import note
from envkit.formats.poetry_versions import specifiers
from envkit.formats.pylock import lock_toml, new_pylock
from envkit.formats.reading import written_spec
from envkit.formats.uv_lock import lock_marker

Table = Mapping[str, Any]

_EXTRA_TEST = re.compile(r"""\bextra *[=!]= *(["']).*?\1""")


def read_lock(file: InputFile) -> Lock:
    data, project = lock_toml(file), file.path.with_name("pyproject.toml")
    metadata, entries = data["metadata"], data.get("package", [])
    version = Version(metadata.get("lock-version", "1"))
    if version.major > 2:
        problem = f"its format is version {version}, and envkit reads up to version 2"
        raise bad_input(file.name, problem, "upgrade envkit")
    names = {canonicalize_name(entry["name"]) for entry in entries}
    old_files = {canonicalize_name(package): files for package, files in metadata.get("files", {}).items()}
    edges = [{"": [*_edges(entry.get("dependencies", {}))]} for entry in entries]
    groups = sorted({group for entry in entries for group in entry.get("groups", [])})
    pylock = new_pylock(
        [_package(entry, names, old_files) for entry in entries],
        requires_python=_range(metadata.get("python-versions", "*")),
        extras=[*data.get("extras", {})],
        default_groups=groups,
    )
    depended_on = {edge.name for row in edges for edge in row[""]}
    origin = Origin(
        file.format,
        file.name,
        file.path,
        in_folder("poetry lock", "--directory", file.path),
        [project],
        # The format keeps only a hash of its inputs; what nothing else needs was certainly among them.
        [Requirement(package) for package in sorted(names - depended_on)],
        extras=[EVERY],
        groups=[EVERY],
        universal=True,
        conflicts="extra != " in file.text,
    )
    # Before format 2.1 a package has no marker of its own, and only the project tells which machines need it.
    needs_roots = version < Version("2.1") and os.path.isfile(project)
    graph = Graph(written_spec(project, [EVERY], [EVERY])[0].requirements, edges) if needs_roots else None
    return Lock(pylock, file.path.parent, graph=graph, origin=origin)


def _range(constraint: str) -> SpecifierSet:
    """No limit where Poetry's constraint has no standard form."""
    try:
        return SpecifierSet(specifiers(constraint))
    except ValueError:
        return SpecifierSet()


def _package(entry: Table, names: Set[str], old_files: Mapping[Any, Sequence[Table]]) -> Package:
    name, extras = canonicalize_name(entry["name"]), entry.get("extras", {})
    return Package(
        name=name,
        version=Version(entry["version"]),
        marker=_marker(entry),
        tool=note(lacking_extras=[canonicalize_name(extra) for extra in extras if _is_lacking(extras[extra], names)]),
        **_source(entry.get("source", {}), entry.get("files") or old_files.get(name, [])),
    )


def _marker(entry: Table) -> Marker | None:
    """`markers` is one for every group, or a table by group; a group that is left out needs the package everywhere."""
    markers, groups = entry.get("markers", {}), entry.get("groups", [])
    if not groups:
        return lock_marker(markers) if markers else None
    by_group = markers if isinstance(markers, dict) else dict.fromkeys(groups, markers)
    cases = (f"'{one}' in dependency_groups" + (f" and ({by_group[one]})" if one in by_group else "") for one in groups)
    return lock_marker(" or ".join(f"({case})" for case in cases))


def _edges(dependencies: Table) -> Iterator[Requirement]:
    """A package's own extras count as chosen: Poetry lists what they add only where something asked for them."""
    for name, entry in dependencies.items():
        for choice in entry if isinstance(entry, list) else [entry]:
            table = choice if isinstance(choice, dict) else {"version": choice}
            marker = lock_marker(_EXTRA_TEST.sub("os_name != ''", table["markers"])) if "markers" in table else None
            yield Requirement(canonicalize_name(name), _range(table.get("version", "*")), marker=marker)


def _is_lacking(lines: Sequence[str], names: Set[str]) -> bool:
    """Old formats drop these lines' markers, so an extra is lacking only if none of its packages is locked."""
    wanted = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines if ";" not in line}
    return bool(wanted) and wanted.isdisjoint(names)


def _source(source: Table, files: Sequence[Table]) -> dict[str, Any]:
    kind, inside = source.get("type"), source.get("subdirectory")
    hashes = {file["file"]: dict([file["hash"].split(":")] if ":" in file.get("hash", "") else []) for file in files}
    if kind == "directory":
        return {"directory": PackageDirectory(path=source["url"])}
    if kind == "git":
        url = source["url"] if "://" in source["url"] else "ssh://" + source["url"].replace(":", "/", 1)
        revision = None if source.get("reference") == "HEAD" else source.get("reference")
        commit = source.get("resolved_reference", "")
        return {
            "vcs": PackageVcs(type="git", url=url, requested_revision=revision, commit_id=commit, subdirectory=inside)
        }
    if kind in ("file", "url"):
        place = {"path" if kind == "file" else "url": source["url"]}
        return {"archive": PackageArchive(**place, hashes=next(iter(hashes.values()), {}), subdirectory=inside)}
    sdists = (PackageSdist(name=name, hashes=hashes[name]) for name in hashes if not name.endswith(".whl"))
    return {
        "index": source.get("url"),
        "wheels": [PackageWheel(name=name, hashes=hashes[name]) for name in hashes if name.endswith(".whl")] or None,
        "sdist": next(sdists, None),
    }
