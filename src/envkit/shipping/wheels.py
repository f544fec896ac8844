"""One wheel for each package of a bundle: downloaded, or built here where the result fits the target."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.pylock import Package, PackageWheel
from packaging.utils import parse_wheel_filename

from envkit._index.http import CONCURRENT_REQUESTS, Client, checked_sha256
from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.urls import url_filename
from envkit._uv.installer import Installer, describe, source_file
from envkit._uv.venvs import create_venv
from envkit.compatibility.mismatch import wheel_file
from envkit.compatibility.tags import fits

logger = logging.getLogger(__name__)


def gather_wheels(
    packages: Sequence[Package], target: Target, settings: IndexSettings, scratch: Path, python: Callable[[], Path]
) -> list[Package]:
    """Each package with one local wheel. `python` gives the interpreter for builds, if there are any."""

    def fetched(package: Package) -> Package:
        file, name = source_file(package), _wheel_name(package)
        assert file
        assert name
        if file.path:
            return _local(package, Path(file.path), name, file.hashes.get("sha256"))
        client.download(file.url or "", scratch / name, file.hashes.get("sha256"))
        return _local(package, scratch / name, name)

    sources = [package for package in packages if not _wheel_name(package)]
    built = _built(sources, target, settings, scratch, python()) if sources else []
    with contextlib.closing(Client(settings)) as client, ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        return sorted([*built, *pool.map(fetched, filter(_wheel_name, packages))], key=lambda package: package.name)


def _wheel_name(package: Package) -> str | None:
    if package.archive:
        name = Path(package.archive.path or url_filename(package.archive.url or "")).name
        return name if name.endswith(".whl") else None
    return Path(package.wheels[0].filename).name if package.wheels else None


def _local(package: Package, path: Path, name: str, sha256: str | None = None) -> Package:
    wheel = PackageWheel(name=name, path=str(path), hashes={"sha256": checked_sha256(path, str(path), sha256)})
    return Package(name=package.name, version=parse_wheel_filename(name)[1], wheels=[wheel])


def _built(
    packages: Sequence[Package], target: Target, settings: IndexSettings, scratch: Path, python: Path
) -> list[Package]:
    """Installing is uv's one way to build from an archive, a folder and a repository alike; it caches the wheels."""
    for package in packages:
        if package.sdist and not settings.allows_source(package.name):
            message = f"the lock has only source code of {describe(package)}, and --only-binary is set"
            raise failure("source-build", package.name, message, "lock again with --only-binary")
        logger.info("Building a wheel of %s", describe(package))
    venv, cache = str(scratch / "venv"), scratch / "uv-cache"
    create_venv(venv, str(python), settings, seed_pip=False, timeout=None, locks=())
    Installer(venv, settings, lambda: None, cache=str(cache)).install([*map(_as_it_stands, packages)])
    found = (path for path in cache.glob("sdists-*/**/*.whl") if "src" not in path.relative_to(cache).parts)
    wheels = {parse_wheel_filename(path.name)[0]: path for path in found if path.is_file()}
    unfit = [package for package in packages if not _fits(wheels[package.name].name, target)]
    Report(_refusal(package, wheels[package.name].name, target) for package in unfit).raise_for_errors()
    return [_local(package, wheels[package.name], wheels[package.name].name) for package in packages]


def _as_it_stands(package: Package) -> Package:
    if package.directory and package.directory.editable:
        logger.warning("%s is editable; the bundle holds a copy of it as it is now", package.name)
        package = dataclasses.replace(package, directory=dataclasses.replace(package.directory, editable=False))
    return dataclasses.replace(package, requires_python=None)


def _fits(filename: str, target: Target) -> bool:
    """A plain `linux_` tag does not say so, but such a wheel needs this machine's libc, or a newer one."""
    here, there = Target().system, target.system
    libc_fits = here.libc == there.libc and (here.version or (0, 0)) <= (there.version or (0, 0))
    return fits(wheel_file(filename), target) and (libc_fits or "-linux_" not in filename)


def _refusal(package: Package, filename: str, target: Target) -> Finding:
    message = (
        f"{describe(package)} has no wheel for {target}, and one built here does not fit it\n"
        f"This machine is {Target().platform}, and its build gives {filename}."
    )
    fixes = ("make the bundle on a machine like the target", "or build the wheel there, and offer it with --find-links")
    return Finding("source-build", "error", package.name, message, fixes)
