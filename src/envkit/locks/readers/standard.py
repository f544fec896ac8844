"""pylock.toml, from envkit or any other tool."""

from pathlib import Path

from packaging.pylock import Package
from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from envkit._model.spec import Requirement
from envkit._model.toml import parse_toml
from envkit._model.urls import Reference
from envkit.formats.pylock import parse_pylock
from envkit.locks.lock import Lock
from envkit.locks.readers.commands import argument, find_sources, read_header
from envkit.locks.readers.shape import AnyLock, Pinned, hashes_of, listed_file
from envkit.locks.table import checked_table


def read_pylock(name: str, path: Path, text: str) -> AnyLock:
    pylock = parse_pylock(parse_toml(text, name), name)
    checked_table(pylock, name)
    return from_lock(Lock(pylock, path.parent), name, path, text)


def from_lock(lock: Lock, name: str, path: Path, text: str = "") -> AnyLock:
    pylock, table, header = lock.pylock, lock.table, read_header(text)
    anew = "pip lock -r SOURCE" if pylock.created_by == "pip" else "envkit lock SOURCE"
    return AnyLock(
        name,
        [_pinned(package, lock) for package in pylock.packages],
        f"envkit lock {argument(path)}" if table else header.command or f"{anew} -o {argument(path)}",
        tool="envkit" if table else "pylock",
        sources=lock.sources or find_sources(header.sources, path),
        made_from=[_recorded(line, name) for line in table.get("requirements", ())],
        records_extras=bool(table),
        extras=table.get("extras") or pylock.extras or header.extras,
        groups=table.get("groups") or header.groups or [*(pylock.dependency_groups or ())],
        default_groups=pylock.default_groups or (),
        targets=lock.targets,
        requires_python=pylock.requires_python,
        environments=pylock.environments or (),
    )


def _recorded(line: str, origin: str) -> Requirement:
    parsed = Pep508(line)
    extras = frozenset(map(canonicalize_name, parsed.extras))
    return Requirement(canonicalize_name(parsed.name), parsed.specifier, extras, parsed.marker, origin=origin)


def _pinned(package: Package, lock: Lock) -> Pinned:
    named = [(one.filename, one.hashes) for one in (*(package.wheels or ()), package.sdist) if one]
    if package.archive:
        named.append((package.archive.url or package.archive.path or "", package.archive.hashes))
    files = tuple(listed_file(name, f"sha256:{hashes.get('sha256', '')}") for name, hashes in named)
    address = None
    if direct := package.vcs or package.archive or package.directory:
        url = Path(lock.absolute(direct.path)).as_uri() if direct.path else getattr(direct, "url", "")
        vcs, revision = (package.vcs.type, package.vcs.requested_revision) if package.vcs else (None, None)
        address = Reference(url, vcs, revision, direct.subdirectory)
    return Pinned(
        package.name,
        package.version,
        package.marker,
        str(package.requires_python or "") or None,
        files,
        hashes_of(files),
        address,
        package.vcs.commit_id if package.vcs else None,
    )
