"""Installing exactly the given files with uv, and naming the cause when that fails."""

import contextlib
import dataclasses
import glob
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import tomli_w
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envkit._index.kept import kept_file
from envkit._model import caller
from envkit._model.builds import ALL
from envkit._model.errors import EnvkitError, failure
from envkit._model.events import PackageEvent, tell
from envkit._model.indexes import IndexSettings
from envkit._model.temporary import temporary_folder
from envkit._model.threads import Pool
from envkit._model.urls import url_filename
from envkit._store.caches import mark_used, using_caches
from envkit._store.store import MAX_SIZE
from envkit._uv import messages
from envkit._uv.access import Access
from envkit._uv.builds.backend import Builder, MissingModuleError, UnexplainedError, concurrent_builds
from envkit._uv.builds.sources import Source
from envkit._uv.builds.wheels import build
from envkit._uv.command import run_uv, spare_uv_cache, uv_environment
from envkit._uv.layout import LOCK_FILE
from envkit._uv.messages import raise_if_disk_full
from envkit._uv.origins import lost_label, record_origin
from envkit._uv.progress import Downloads
from envkit._uv.sharing import index_for_uv, unpacked_in

__all__ = ["Installer", "UnexplainedError", "describe", "raise_if_disk_full", "site_packages", "source_file"]

_DOWNLOADS = 8


@dataclasses.dataclass(frozen=True)
class Installer:
    """Installs into the environment at `path`. uv holds `locks`."""

    path: str
    settings: IndexSettings
    locks: Sequence[int] = ()
    hard_links: bool = False
    compile_bytecode: bool = False
    cache: str | None = None  # in place of uv's own

    @using_caches()
    def install(self, packages: Sequence[Package], *, again: bool = False, use_cache: bool = True) -> list[Package]:
        """Install, or install `again`, packages that `Lock.select` has narrowed to one source each.

        Source code is built while the wheels are installed. What is built against the environment comes last.
        Returns the packages that were built, each as its wheel. Raises an `UnexplainedError` where another try
        without `use_cache` may help, and otherwise the `EnvkitError` that names the cause.

            Installer(venv, settings).install(lock.select(target))
        """
        builder = Builder(Path(self.path), self.settings, self.locks, use_cache)
        builds, sources = self.settings.builds, [package for package in packages if not wheel_name(package)]

        def install(wheels: Sequence[Package], origins: Sequence[Package]) -> None:
            if wheels:
                self._install_wheels(wheels, origins, again=again, use_cache=use_cache)

        def in_isolation(package: Package) -> Package | None:
            optional = [MissingModuleError] * (package.name in builds.isolation_optional)
            with contextlib.suppress(*optional):
                return built_package(package, builder) if builds.recipe(package.name).isolated else None
            return None

        pool = Pool(concurrent_builds())
        try:
            building = pool.map(in_isolation, sources)
            install(ready := [*filter(wheel_name, packages)], ready)
            early = {wheel.name: wheel for wheel in building if wheel}
        finally:
            pool.shutdown(cancel_futures=True)
        built = [*early.values()]
        install(built, [package for package in sources if package.name in early])
        for package, wheel in _against_environment([one for one in sources if one.name not in early], builder):
            install([wheel], [package])
            built.append(wheel)
        return built

    def _install_wheels(
        self, wheels: Sequence[Package], origins: Sequence[Package], *, again: bool, use_cache: bool
    ) -> None:
        """`origins` are the same packages as the lock has them."""
        # uv's "clone" falls back to hard links, while its "copy" clones wherever the file system can.
        arguments = ["pip", "install", "--python", self.path, "--preview-features", "pylock", "--no-deps"]
        arguments += ["--link-mode", "hardlink" if self.hard_links else "copy", "--requirements", "pylock.toml"]
        arguments += ["--compile-bytecode"] * self.compile_bytecode
        arguments += [] if use_cache else ["--no-cache"]
        arguments += [f"--reinstall-package={package.name}" for package in wheels if again]
        # uv would read every find-links location, though all that it can use here is a login.
        environ = uv_environment(dataclasses.replace(self.settings, no_index=True, find_links=()))
        if self.cache:
            environ |= {"UV_CACHE_DIR": self.cache, "UV_NO_CACHE": "0"}
        with temporary_folder() as scratch, contextlib.closing(Access(self.settings)) as access:
            with Pool(_DOWNLOADS) as pool:
                usable = [*pool.map(lambda one: _bare(_local_copy(one, access, Path(scratch))), wheels)]
            wanted = self._not_at_hand(usable, arguments, environ, scratch) if use_cache else usable
            _write_pylock(wanted, scratch)
            urls = [file.url for file in map(source_file, usable) if file and file.url and not file.path]
            downloads = Downloads({one.name: wheel_name(one) or "" for one in usable})
            while wanted:
                logins = access.logins(urls)
                indexes = f"{logins} {_indexes(wanted)}".strip()  # which uv does not ask, since it has the addresses
                command, given = (arguments, {"UV_INDEX": indexes}) if indexes else ([*arguments, "--no-index"], {})
                result = run_uv(command, environ | given, cwd=scratch, pass_fds=self.locks, follower=downloads)
                if not result.returncode:
                    downloads.finish()
                    break
                may_refresh = "--refresh" not in arguments and not self.settings.offline
                if may_refresh and messages.HASH_MISMATCH.search(result.stderr):
                    # uv may hold what the address gave earlier, for as long as the server allowed.
                    arguments.append("--refresh")
                    continue
                error = self._explain(result.stderr, wheels, access, Path(scratch))
                if access.logins(urls) == logins:  # or else the keyring has given a new one
                    raise error
        if caller.environ().get(MAX_SIZE):  # so that the budget spares what is used often
            for folder in (folder for package in wanted for folder in unpacked_in(environ["UV_CACHE_DIR"], package)):
                mark_used(folder)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(os.path.join(self.path, LOCK_FILE), 0o644)  # uv leaves it open to every user's writing
        sites = site_packages(self.path)
        for package, installed in zip(origins, usable, strict=True):
            if package.directory or package.vcs or package.archive != installed.archive or lost_label(sites, package):
                record_origin(sites, package)
        for wheel in wheels:
            tell(PackageEvent(wheel.name, str(wheel.version) if wheel.version else None, "installed"))

    def _not_at_hand(
        self, wheels: list[Package], arguments: Sequence[str], environ: Mapping[str, str], scratch: str
    ) -> list[Package]:
        """Install the wheels that the user's uv has, if its cache is not the one in use, and return the others."""
        cache = None if self.cache else spare_uv_cache()
        cached = [wheel for wheel in wheels if cache and wheel.index and unpacked_in(cache, wheel)]
        if not cache or not cached:
            return wheels
        _write_pylock(cached, scratch)
        command, environ = [*arguments, "--offline"], {**environ, "UV_CACHE_DIR": cache, "UV_INDEX": _indexes(cached)}
        failed = run_uv(command, environ, cwd=scratch, pass_fds=self.locks).returncode
        return [wheel for wheel in wheels if failed or wheel not in cached]

    def _explain(self, output: str, packages: Sequence[Package], access: Access, scratch: Path) -> EnvkitError:
        raise_if_disk_full(output, self.path)
        words = messages.uv_words(output)
        named = messages.CULPRIT.search(output)
        package = next((package for package in packages if named and package.name == named[1]), None)
        subject = describe(package) if package else "the environment"
        file = source_file(package) if package else None
        for file_path in (file.path for file in map(source_file, packages) if file):
            if file_path and not os.path.exists(file_path):
                return failure("install-failed", file_path, f"{file_path} is gone", "put it back, or lock again")
        if messages.HASH_MISMATCH.search(output):
            message = f"the file of {subject} does not have the hash that was recorded for it\n{words}"
            return failure("hash-mismatch", subject, message, "if it was meant to change, lock again")
        if messages.OFFLINE.search(output):
            message = f"{subject} needs a file that is not cached, and --offline is set\n{words}"
            return failure("offline", subject, message, "build once without --offline, or use a bundle")
        if file and file.url and not file.path and messages.NOT_DOWNLOADED.search(output):
            access.download(file.url, file.hashes, scratch)  # raises the precise cause, which uv gives only as text
        return UnexplainedError(failure("install-failed", subject, f"uv could not install {subject}\n{words}").report)


def site_packages(path: str) -> list[str]:
    """The real folders of an environment that distributions are installed in."""
    pattern = "Lib/site-packages" if sys.platform == "win32" else "lib*/*/site-packages"
    found = (os.path.join(path, folder) for folder in glob.glob(pattern, root_dir=path))
    root = os.path.realpath(path)
    folders = {os.path.join(path, os.path.relpath(os.path.realpath(folder), root)) for folder in found}
    return sorted(folders) or [os.path.join(path, "site-packages")]  # older PyPy


def source_file(package: Package) -> PackageWheel | PackageSdist | PackageArchive | None:
    return package.wheels[0] if package.wheels else package.sdist or package.archive


def describe(package: Package) -> str:
    return f"{package.name}=={package.version}" if package.version else package.name


def wheel_name(package: Package) -> str | None:
    """The file name of a package's wheel; None if it has to be built."""
    if package.archive:
        name = Path(package.archive.path or url_filename(package.archive.url or "")).name
        return name if name.endswith(".whl") else None
    return Path(package.wheels[0].filename).name if package.wheels else None


def built_package(package: Package, builder: Builder) -> Package:
    """A lock's package of source code, as the wheel that is built from it."""
    built = build(Source.of(package, describe(package)), builder)
    name, version, _, _ = parse_wheel_filename(built.path.name)
    # A build may add a label, such as the torch that it was made for. A folder's version may change under a lock.
    other_version = (
        package.version and not package.directory and Version(version.public) != Version(package.version.public)
    )
    if name != package.name or other_version:
        message = f"building {describe(package)} gave {name}=={version}"
        raise failure("broken-package", describe(package), message, "if it was meant to change, lock again")
    wheel = PackageWheel(name=built.path.name, path=str(built.path), hashes={"sha256": built.sha256})
    return Package(name=name, version=version, wheels=[wheel])


def _against_environment(packages: list[Package], builder: Builder) -> Iterator[tuple[Package, Package]]:
    """Yield each package with its wheel, to be installed before the next is built: one may need another."""
    builds = dataclasses.replace(builder.settings.builds, no_isolation=frozenset([ALL]))
    builder = dataclasses.replace(builder, settings=dataclasses.replace(builder.settings, builds=builds))
    waiting: list[MissingModuleError] = []
    while packages:
        package = packages.pop(0)
        try:
            wheel = built_package(package, builder)
        except MissingModuleError as error:
            packages.append(package)
            waiting.append(error)
            if len(waiting) == len(packages):
                raise waiting[0] from None
        else:
            waiting.clear()
            yield package, wheel


def _local_copy(package: Package, access: Access, scratch: Path) -> Package:
    """The package with a local copy in place of a file that was downloaded already, or whose address is secret."""
    file = source_file(package)
    if file is None or file.url is None or file.path:
        return package
    kept = kept_file(file.hashes.get("sha256"), url_filename(file.url))
    if not (kept or access.is_secret(file.url)):
        return package
    path = str(kept or access.download(file.url, file.hashes, scratch / package.name))
    if package.wheels:
        return dataclasses.replace(package, wheels=[dataclasses.replace(package.wheels[0], url=None, path=path)])
    assert package.archive
    return dataclasses.replace(package, archive=dataclasses.replace(package.archive, url=None, path=path))


def _indexes(packages: Sequence[Package]) -> str:
    return " ".join(dict.fromkeys(package.index for package in packages if package.index))


def _write_pylock(packages: Sequence[Package], folder: str) -> None:
    pylock = Pylock(lock_version=Version("1.0"), created_by="envkit", packages=packages)
    Path(folder, "pylock.toml").write_text(tomli_w.dumps(pylock.to_dict()), encoding="utf-8")


def _bare(package: Package) -> Package:
    """Just the file. uv refuses a version where the build label is in the file's name and not in its metadata."""
    version = None if "+" in (wheel_name(package) or "") else package.version
    return dataclasses.replace(
        package,
        version=version,
        index=index_for_uv(package),
        marker=None,
        dependencies=None,
        attestation_identities=None,
        tool=None,
    )
