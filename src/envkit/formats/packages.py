"""One entry of a lock, with what follows from it worked out once."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.pylock import Package
from packaging.version import Version

from envkit._model.releases import File, wheel_tags
from envkit._model.secrets import MASK, VARIABLE, storable_url
from envkit._model.spec import Requirement
from envkit._model.urls import Reference, url_filename

Source = TypeVar("Source", bound=Any)
Edges = Mapping[str, Sequence[Requirement]]

_NAME = re.compile(r"[\w.-]+", re.ASCII)


@dataclass(frozen=True, eq=False)
class LockedPackage:
    """`entry` is the package as a pylock.toml has it, and None for one of conda's.

    `files` is empty where the format lists none, and `address` is set unless an index gave the package. `requires`
    holds its dependencies by extra ("" for always), where the lock's markers are on those edges.
    """

    name: str
    version: Version | None
    marker: Marker | None
    entry: Package | None = None
    files: tuple[File, ...] = ()
    hashes: frozenset[str] = frozenset()
    address: Reference | None = None
    commit: str | None = None
    requires: Edges = field(default_factory=dict)

    @classmethod
    def of(cls, entry: Package, base: Path, requires: Edges) -> "LockedPackage":
        if not _NAME.fullmatch(entry.name):
            raise ValueError(f"{entry.name[:80]!r} is not a package's name")
        python = str(entry.requires_python or "") or None
        named = [(wheel.filename, wheel.hashes) for wheel in entry.wheels or ()]
        named += [(entry.sdist.filename, entry.sdist.hashes)] if entry.sdist else []
        if archive := entry.archive:
            named.append((filename_in(archive.url or archive.path or ""), archive.hashes))
        files = tuple(File(name, name, wheel_tags(name), hashes.get("sha256"), python) for name, hashes in named)
        hashes = {f"{kind}:{digest}" for _, one in named for kind, digest in one.items()}.union(noted(entry, "hashes"))
        commit = entry.vcs.commit_id or None if entry.vcs else None
        address = _address(entry, base)
        return cls(entry.name, entry.version, entry.marker, entry, files, frozenset(hashes), address, commit, requires)

    def __str__(self) -> str:
        if self.commit:
            return f"{self.name} at commit {self.commit[:12]}"
        return f"{self.name}=={self.version}" if self.version else f"{self.name} @ {self.address and self.address.url}"

    @property
    def place(self) -> tuple[str, str, str] | None:
        return self.address and place_of(self.address)


def note(**facts: Sequence[str]) -> dict[str, Any] | None:
    """The `tool` table of an entry, for what another format records and the standard has no key for."""
    given = {key.replace("_", "-"): sorted(values) for key, values in facts.items() if values}
    return {"envkit": given} if given else None


def noted(entry: Package | None, key: str) -> frozenset[str]:
    table = (entry.tool or {}).get("envkit") if entry else None
    values = table.get(key) if isinstance(table, dict) else None
    return frozenset(map(str, values)) if isinstance(values, list) else frozenset()


def filename_in(location: str) -> str:
    """The name of the file at a path or a URL."""
    return url_filename(location.replace("\\", "/"))


def place_of(address: Reference) -> tuple[str, str, str]:
    """An address, with no credentials and in one spelling."""
    parts = urlsplit(storable_url(address.url))
    path = unquote(parts.path).rstrip("/").removesuffix(".git" if address.vcs else "")
    path += re.sub(VARIABLE, MASK, f"?{parts.query}") if parts.query else ""
    return parts.netloc.rpartition("@")[2].lower(), path, (address.subdirectory or "").strip("/")


def absolute_path(path: str, base: Path) -> str:
    return os.path.normpath(os.path.join(os.path.realpath(base), path))


def relative_path(path: str, folder: Path) -> str:
    """`path` as a lock in `folder` spells it."""
    real = Path(os.path.realpath(Path(path).parent), Path(path).name)
    same_drive = real.anchor == Path(os.path.realpath(folder)).anchor
    return Path(os.path.relpath(real, os.path.realpath(folder)) if same_drive else real).as_posix()


def with_paths(package: Package, convert: Callable[[str], str]) -> Package:
    def converted(source: Source) -> Source:
        return dataclasses.replace(source, path=convert(source.path)) if source and source.path else source

    return dataclasses.replace(
        package,
        wheels=package.wheels and list(map(converted, package.wheels)),
        sdist=converted(package.sdist),
        archive=converted(package.archive),
        directory=converted(package.directory),
        vcs=converted(package.vcs),
    )


def _address(entry: Package, base: Path) -> Reference | None:
    direct = entry.vcs or entry.archive or entry.directory
    if direct is None:
        return None
    url = Path(absolute_path(direct.path, base)).as_uri() if direct.path else getattr(direct, "url", "")
    vcs, revision = (entry.vcs.type, entry.vcs.requested_revision) if entry.vcs else (None, None)
    address = Reference(url, vcs, revision, direct.subdirectory)
    if not all(isinstance(part, str | None) for part in (*address, entry.vcs and entry.vcs.commit_id)):
        raise TypeError(f"the source of {entry.name} is malformed")
    urlsplit(url)  # which raises now what it would raise later
    return address
