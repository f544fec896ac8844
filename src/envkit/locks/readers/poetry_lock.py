"""poetry.lock, in its formats 1 and 2."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.spec import Requirement
from envkit._model.urls import Reference
from envkit.formats.formats import written_spec
from envkit.formats.poetry import specifiers
from envkit.locks.readers.commands import in_folder
from envkit.locks.readers.shape import AnyLock, Pinned, hashes_of, listed_file
from envkit.locks.readers.uv_lock import marker_with_every_extra

Table = Mapping[str, Any]


def read_poetry_lock(name: str, path: Path, data: Table) -> AnyLock:
    metadata, entries = data["metadata"], data.get("package", [])
    version = Version(metadata.get("lock-version", "1"))
    if version.major > 2:
        raise bad_input(name, f"its format is version {version}, and envkit reads up to version 2", "upgrade envkit")
    names = {canonicalize_name(entry["name"]) for entry in entries}
    old_files = {canonicalize_name(package): files for package, files in metadata.get("files", {}).items()}
    packages = [_pinned(entry, path.parent, names, old_files) for entry in entries]
    depended_on = {edge.name for package in packages for edge in package.requires[""]}
    project = path.with_name("pyproject.toml")
    # Before format 2.1 a package has no marker of its own, and only the project tells which machines need it.
    needs_roots = version < Version("2.1") and os.path.isfile(project)
    return AnyLock(
        name,
        packages,
        in_folder("poetry lock", "--directory", path),
        tool="poetry",
        sources=[project],
        # The format keeps only a hash of its inputs; what nothing else needs was certainly among them.
        made_from=[Requirement(package) for package in sorted(names - depended_on)],
        extras=["*"],
        groups=["*"],
        requires_python=_range(metadata.get("python-versions", "*")),
        universal=True,
        roots=written_spec(project, ["*"], ["*"])[0].requirements if needs_roots else None,
    )


def _range(constraint: str) -> SpecifierSet:
    """No limit where Poetry's constraint has no standard form."""
    try:
        return SpecifierSet(specifiers(constraint))
    except ValueError:
        return SpecifierSet()


def _pinned(entry: Table, base: Path, names: Set[str], old_files: Mapping[Any, Sequence[Table]]) -> Pinned:
    name, source = canonicalize_name(entry["name"]), entry.get("source", {})
    files = tuple(listed_file(one["file"], one.get("hash")) for one in entry.get("files") or old_files.get(name, []))
    extras = entry.get("extras", {})
    return Pinned(
        name,
        Version(entry["version"]),
        _marker(entry),
        files=files,
        hashes=hashes_of(files),
        address=_address(source, base),
        commit=source.get("resolved_reference"),
        requires={"": [*_edges(entry.get("dependencies", {}))]},
        lacking_extras=frozenset(canonicalize_name(extra) for extra in extras if _is_lacking(extras[extra], names)),
    )


def _marker(entry: Table) -> Marker | None:
    markers = entry.get("markers")
    if isinstance(markers, dict):  # by group; a group that is left out needs the package everywhere
        everywhere = any(group not in markers for group in entry.get("groups", []))
        markers = None if everywhere else " or ".join(f"({marker})" for marker in markers.values())
    return marker_with_every_extra(markers) if markers else None


def _edges(dependencies: Table) -> Iterator[Requirement]:
    for name, entry in dependencies.items():
        for choice in entry if isinstance(entry, list) else [entry]:
            table = choice if isinstance(choice, dict) else {"version": choice}
            marker = marker_with_every_extra(table["markers"]) if "markers" in table else None
            yield Requirement(canonicalize_name(name), _range(table.get("version", "*")), marker=marker)


def _is_lacking(lines: Sequence[str], names: Set[str]) -> bool:
    """Old formats drop these lines' markers, so an extra is lacking only if none of its packages is locked."""
    wanted = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines if ";" not in line}
    return bool(wanted) and wanted.isdisjoint(names)


def _address(source: Table, base: Path) -> Reference | None:
    kind = source.get("type")
    if kind in ("directory", "file"):
        return Reference(Path(os.path.normpath(base / source["url"])).as_uri())
    if kind == "git":
        url = source["url"] if "://" in source["url"] else "ssh://" + source["url"].replace(":", "/", 1)
        revision = source.get("reference")
        return Reference(url, "git", None if revision == "HEAD" else revision, source.get("subdirectory"))
    return Reference(source["url"], subdirectory=source.get("subdirectory")) if kind == "url" else None
