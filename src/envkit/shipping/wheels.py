"""One wheel for each package of a bundle: downloaded, or built here where the result fits the target."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.pylock import Package, PackageWheel
from packaging.utils import parse_wheel_filename

from envkit._index.downloads import CONCURRENT_REQUESTS, Client, checked_sha256
from envkit._model.indexes import IndexSettings
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.threads import Pool
from envkit._uv.builds.backend import Builder, concurrent_builds
from envkit._uv.installer import Installer, built_package, describe, source_file, wheel_name
from envkit._uv.venvs import create_venv
from envkit.compatibility.mismatch import wheel_file
from envkit.compatibility.tags import fits
from envkit.environments.plan import require_allowed

logger = logging.getLogger(__name__)

_ELSEWHERE = (
    "make the file on a machine like the target",
    "or build the wheel there, and offer it with --find-links",
)


def gather_wheels(
    packages: Sequence[Package],
    target: Target,
    settings: IndexSettings,
    scratch: Path,
    python: Callable[[], Path],
    *,
    editable: bool = False,
) -> list[Package]:
    """Each package with one local wheel. `python` gives the interpreter for builds, if there are any.

    With `editable`, an editable project's wheel only points to its folder.
    """

    def fetched(package: Package) -> Package:
        file, name = source_file(package), wheel_name(package)
        assert file
        assert name
        if file.path:
            return _local(package, Path(file.path), name, file.hashes.get("sha256"))
        client.download(file.url or "", scratch / name, file.hashes.get("sha256"))
        return _local(package, scratch / name, name)

    sources = [_as_it_stands(package, settings, editable) for package in packages if not wheel_name(package)]
    with contextlib.closing(Client(settings)) as client, Pool(CONCURRENT_REQUESTS) as pool:
        wheels = list(pool.map(fetched, filter(wheel_name, packages)))
    if sources:
        wheels += _built(sources, wheels, target, Builder(python(), settings), scratch)
    return sorted(wheels, key=lambda package: package.name)


def _local(package: Package, path: Path, name: str, sha256: str | None = None) -> Package:
    wheel = PackageWheel(name=name, path=str(path), hashes={"sha256": checked_sha256(path, str(path), sha256)})
    return Package(name=package.name, version=parse_wheel_filename(name)[1], wheels=[wheel])


def _built(
    sources: Sequence[Package], wheels: Sequence[Package], target: Target, builder: Builder, scratch: Path
) -> list[Package]:
    builds = builder.settings.builds
    if all(builds.recipe(one.name).isolated and one.name not in builds.isolation_optional for one in sources):
        with Pool(concurrent_builds()) as pool:
            built = list(pool.map(lambda package: built_package(package, builder), sources))
    else:
        venv, settings = str(scratch / "venv"), builder.settings
        Report(_no_environment(one, target) for one in wheels if not _runs_here(one, target)).raise_for_errors()
        create_venv(venv, str(builder.python), settings)
        installer = Installer(venv, settings, hard_links=True, cache=str(scratch / "uv-cache"))
        built = installer.install([*wheels, *sources])
    names = {package.name: wheel_name(package) or "" for package in built}
    Report(
        _refusal(one, names[one.name], target) for one in sources if not _fits(names[one.name], target)
    ).raise_for_errors()
    return built


def _as_it_stands(package: Package, settings: IndexSettings, editable: bool) -> Package:
    require_allowed(package, settings)
    if package.directory and package.directory.editable and not editable:
        logger.warning("%s is editable; the bundle holds a copy of it as it is now", package.name)
        package = dataclasses.replace(package, directory=dataclasses.replace(package.directory, editable=False))
    return package


def _fits(filename: str, target: Target) -> bool:
    """A plain `linux_` tag does not say so, but such a wheel needs this machine's libc, or a newer one."""
    here, there = Target().system, target.system
    libc_fits = here.libc == there.libc and (here.version or (0, 0)) <= (there.version or (0, 0))
    return fits(wheel_file(filename), target) and (libc_fits or "-linux_" not in filename)


def _runs_here(package: Package, target: Target) -> bool:
    return fits(wheel_file(wheel_name(package) or ""), Target(target.python, abi=target.abi))


def _no_environment(package: Package, target: Target) -> Finding:
    message = f"a package is built against its environment, and {describe(package)} for {target} does not run here"
    return Finding("source-build", "error", package.name, message, _ELSEWHERE)


def _refusal(package: Package, filename: str, target: Target) -> Finding:
    message = (
        f"{describe(package)} has no wheel for {target}, and one built here does not fit it\n"
        f"This machine is {Target().platform}, and its build gives {filename}."
    )
    return Finding("source-build", "error", package.name, message, _ELSEWHERE)
