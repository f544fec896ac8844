"""What an index adds to the cause of a failed run: release dates, and the release in which a name came or went."""

import ast
import contextlib
import dataclasses
import logging
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence

from packaging.version import Version

from envkit._faults.causes import Cause, Kind, Sought
from envkit._faults.dates import DATED_KINDS, Boundary, version_of, with_boundary, with_dates
from envkit._faults.evidence import Evidence
from envkit._faults.runs import running_files
from envkit._model import caller
from envkit._model.errors import EnvkitError
from envkit._model.exceptions import Stopped
from envkit._model.indexes import IndexSettings
from envkit._model.releases import Release
from envkit._model.supervisor import Supervisor
from envkit._solver.catalog import Catalog

PATIENCE_SECONDS = 20
_LISTING_SECONDS = 86400  # old releases do not change
_LARGEST_MODULE = 2_000_000

logger = logging.getLogger(__name__)


def dated(causes: Sequence[Cause], indexes: IndexSettings, seconds: float = PATIENCE_SECONDS) -> list[Cause]:
    """The causes with bounds from the index. If it does not answer in time, they stay as they are."""
    found = list(causes)

    def work(catalog: Catalog) -> None:
        for position, cause in enumerate(causes):
            if cause.kind in DATED_KINDS:
                names = [package.name for package in (*cause.suspects, cause.user) if package]
                catalog.prefetch(names)
                found[position] = with_dates(cause, {name: _days(catalog.releases(name)) for name in names})
        for position, cause in enumerate(found):
            if cause.kind is Kind.MOVED and cause.sought and (edge := _boundary(catalog, cause)):
                found[position] = with_boundary(cause, edge)

    if any(cause.kind in DATED_KINDS for cause in causes):
        logger.info("Asking the index for release dates")
        _patiently(work, indexes, seconds)
    return list(found)


def with_requirements(evidence: Evidence, indexes: IndexSettings) -> Evidence:
    """A log does not say what its packages require, nor what their files import, so take that from the index."""
    packages = dict(evidence.packages)
    sources: list[str] = []

    def work(catalog: Catalog) -> None:
        for position, (package, path) in enumerate(list(running_files(evidence).items())[:2]):
            releases = _with_wheels(catalog.releases(package.name))
            same = [release for release in releases if release.version == version_of(package)]
            sample = same or releases[:: -max(1, len(releases) // 4)]
            catalog.prefetch_metadata(release.wheels[0] for release in sample)
            found = filter(None, map(catalog.metadata, sample))
            names = [needed.name for each in found for needed in each.requires if "extra" not in str(needed.marker)]
            packages[package.name] = package._replace(requires=tuple(dict.fromkeys(names)))
            if position == 0:
                member = path.rpartition("-packages/")[2]
                sources.extend(_text(catalog, release, member) for release in sample)

    _patiently(work, indexes, PATIENCE_SECONDS)
    return dataclasses.replace(evidence, packages=dict(packages), source="\n".join(sources))


def _patiently(work: Callable[[Catalog], None], indexes: IndexSettings, seconds: float) -> None:
    # A date given for resolving must not hide the releases that came after it.
    settings = dataclasses.replace(indexes, exclude_newer=None)
    with (
        contextlib.suppress(Stopped, EnvkitError, OSError, zipfile.BadZipFile, zlib.error, EOFError),
        caller.Call(supervisor=Supervisor(caller.current().supervisor, seconds=seconds)),
        Catalog(settings, max_age=_LISTING_SECONDS) as catalog,
    ):
        work(catalog)
    caller.check()


def _days(releases: Sequence[Release]) -> dict[Version, str]:
    days = {release.version: [file.uploaded[:10] for file in release.files if file.uploaded] for release in releases}
    return {version: min(uploads) for version, uploads in days.items() if uploads}


def _with_wheels(releases: Sequence[Release]) -> list[Release]:
    """Oldest first."""
    usable = {r.version: r for r in reversed(releases) if r.wheels and not r.version.is_prerelease}
    return [usable[version] for version in sorted(usable)]


def _boundary(catalog: Catalog, cause: Cause) -> Boundary | None:
    """Bisect the releases by reading one file of each wheel. No package's code runs."""
    suspect, sought = cause.suspects[0], cause.sought
    assert sought
    releases, installed = _with_wheels(catalog.releases(suspect.name)), version_of(suspect)
    known: dict[int, bool | None] = {}

    def has(index: int) -> bool | None:
        if index not in known:
            known[index] = _provides(catalog, releases[index], sought)
        return known[index]

    if not releases:
        return None
    last = len(releases) - 1
    start = next((i for i, release in enumerate(releases) if release.version == installed), None if installed else last)
    if start is None or has(start) is None or (installed and has(start)):
        return None  # reading the source does not show this fault
    if has(last):
        lacking, having = (start if installed else next((i for i in _back_from(last) if has(i) is False), None)), last
    else:
        then = [i for i in range(start) if str(releases[i].version) == cause.facts.get("then")]
        lacking, having = start, next((i for i in [*then, *_back_from(start)] if has(i)), -1)
    if lacking is None or having < 0:
        return None
    while abs(lacking - having) > 1:
        middle = (lacking + having) // 2
        if has(middle) is None:
            return None
        lacking, having = (lacking, middle) if has(middle) else (middle, having)
    return Boundary(releases[max(lacking, having)].version, added=having > lacking)


def _back_from(start: int) -> list[int]:
    """Ever longer steps, though never so long as to leap over a name's whole life."""
    steps = sorted({1, 2, 4, 8, *range(0, start, max(4, start // 8)), start})
    return [start - step for step in steps if 0 < step <= start]


@contextlib.contextmanager
def _opened(catalog: Catalog, release: Release) -> Iterator[zipfile.ZipFile | None]:
    wheel = min(release.wheels, key=lambda file: ("linux" not in file.filename, file.size or 0))
    with catalog.open_wheel(wheel) as stream:
        yield zipfile.ZipFile(stream) if stream else None


def _text(catalog: Catalog, release: Release, member: str) -> str:
    with _opened(catalog, release) as archive:
        if archive is None or member not in archive.namelist():
            return ""
        with archive.open(member) as file:
            return file.read(_LARGEST_MODULE).decode(errors="replace")


def _provides(catalog: Catalog, release: Release, sought: Sought) -> bool | None:
    """None where the source cannot tell, as for a compiled module or a star import."""
    with _opened(catalog, release) as archive:
        if archive is None:
            return None
        stem = sought.module.replace(".", "/")
        names = [name for name in archive.namelist() if name.startswith((f"{stem}/", f"{stem}."))]
        if not sought.name or not names:
            return bool(names)
        if any(name.startswith((f"{stem}/{sought.name}/", f"{stem}/{sought.name}.")) for name in names):
            return True
        for name in {f"{stem}.py", f"{stem}/__init__.py"}.intersection(names):
            with archive.open(name) as member:
                return _binds(member.read(_LARGEST_MODULE), sought.name)
    return None


def _binds(source: bytes, name: str) -> bool | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pending: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError):
        return None
    starred = False
    while pending:
        node = pending.pop()
        if isinstance(node, ast.alias):
            starred |= node.name == "*"
            bound = node.asname or node.name
        elif isinstance(node, ast.Constant):  # in a table of lazy or deprecated names
            bound = str(node.value)
        else:
            bound = getattr(node, "name", None) or getattr(node, "id", "")
        if bound == name:
            return True
        if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) or bound == "__getattr__":
            pending += ast.iter_child_nodes(node)
    return None if starred else False
