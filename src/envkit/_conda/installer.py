"""Installing exactly the given conda packages, with no conda program."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envkit._conda.child import call, require_extra
from envkit._index.kept import file_hashes
from envkit._model.conda import CondaPackage, storable_address
from envkit._model.errors import InputError, failure
from envkit._model.events import PackageEvent, tell
from envkit._model.folders import default_store
from envkit._model.indexes import IndexSettings
from envkit._model.temporary import remove_tree
from envkit._model.text import counted
from envkit._model.threads import Pool
from envkit._store.caches import mark_used, using_caches

if TYPE_CHECKING:
    from rattler import RepoDataRecord

logger = logging.getLogger(__name__)

_DOWNLOADS = 8


@using_caches()
def install_conda(
    packages: Sequence[CondaPackage],
    prefix: str,
    settings: IndexSettings,
    *,
    archives: Path | None = None,
    locks: Sequence[int] = (),
    elsewhere: tuple[str, str] | None = None,
) -> None:
    """`archives` is a folder of the packages' files, already checked; without it they are downloaded.

    They are unpacked anew beside `prefix`, in a folder that is then deleted, so no file is shared with a cache.
    `elsewhere` is the subdir and the folder that they are for, if not this machine's. Then none of their scripts runs.
    """
    require_extra("rattler", "installing conda packages")
    logger.info("Installing %s", counted(len(packages), "conda package"))
    for package in packages:
        tell(PackageEvent(package.name, package.version, "planned"))
    scratch = f"{prefix}.unpacked"
    os.makedirs(scratch, exist_ok=True)
    try:
        files = (
            [archives / one.filename for one in packages]
            if archives
            else fetch_archives(packages, settings, Path(scratch))
        )
        call(_install, packages, files, prefix, elsewhere, folder=scratch, locks=locks)
    finally:
        with contextlib.suppress(OSError):
            remove_tree(scratch)
    for package in packages:
        tell(PackageEvent(package.name, package.version, "installed"))


def _install(
    packages: Sequence[CondaPackage], files: Sequence[Path], prefix: str, elsewhere: tuple[str, str] | None
) -> None:
    import asyncio

    asyncio.run(_link(packages, files, prefix, elsewhere))
    for package in packages:
        _restore_origin(package, Path(prefix, "conda-meta", f"{package.name}-{package.version}-{package.build}.json"))


async def _link(
    packages: Sequence[CondaPackage], files: Sequence[Path], prefix: str, elsewhere: tuple[str, str] | None
) -> None:
    import rattler
    from rattler.exceptions import InstallerError

    records = [await _record(package, file) for package, file in zip(packages, files, strict=True)]
    try:
        await rattler.install(
            records,
            prefix,
            Path.cwd() / "packages",
            platform=rattler.Subdir(elsewhere[0]) if elsewhere else None,
            alternative_target_prefix=elsewhere[1] if elsewhere else None,
            execute_link_scripts=not elsewhere,
            show_progress=False,
        )
    except InstallerError as error:
        from envkit._uv.installer import raise_if_disk_full

        raise_if_disk_full(str(error), prefix)
        raise failure("install-failed", "conda", f"the conda packages could not be installed\n{error}") from None


async def _record(package: CondaPackage, file: Path) -> "RepoDataRecord":
    from rattler import BuildString, PackageRecord, RepoDataRecord
    from rattler.package_streaming import PackageArchive

    site = None
    if package.name == "python" and file.suffix == ".conda":  # a free-threaded build names its own site-packages
        index = await (await PackageArchive.from_path(file)).read_file("info/index.json")
        site = json.loads(index or "{}").get("python_site_packages_path")
    subdir, depends = package.url.split("/")[-2], [*package.depends]
    record = PackageRecord(
        package.name,
        package.version,
        BuildString(package.build),
        0,
        subdir,
        depends=depends,
        python_site_packages_path=site,
    )
    return RepoDataRecord(record, package.filename, file.as_uri(), file.parent.as_uri())


def _restore_origin(package: CondaPackage, path: Path) -> None:
    """Note where the package is published, in place of the local file, so that it can be captured."""
    record = json.loads(path.read_bytes())
    record |= json.loads(Path(record.pop("extracted_package_dir"), "info", "index.json").read_bytes())
    url, depends = storable_address(package.url), [f"{name} {spec}".strip() for name, spec in package.depends.items()]
    record |= {"url": url, "channel": url.rsplit("/", 2)[0], "depends": depends or record.get("depends", [])}
    record |= {kind: value for kind, value in (("sha256", package.sha256), ("md5", package.md5)) if value}
    record.pop("link", None)
    path.write_text(json.dumps(record), encoding="utf-8")


def fetch_archives(packages: Sequence[CondaPackage], settings: IndexSettings, spare: Path) -> list[Path]:
    """A sound file of each package, in the cache or, if that cannot be written, in `spare`."""
    from envkit._index.downloads import Client

    def fetch(package: CondaPackage) -> Path:
        path = cached_path(package)
        if is_sound(path, package):
            return path
        if os.path.exists(path):
            logger.warning("The cached %s was damaged, and is downloaded again", path)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        path = path if os.access(path.parent, os.W_OK) else spare / package.filename
        client.download(package.url, path, package.sha256 or None)
        if not package.sha256 and not is_sound(path, package):
            raise failure("hash-mismatch", package.filename, f"{package.url} does not have the MD5 that was promised")
        return path

    with contextlib.closing(Client(settings)) as client, Pool(_DOWNLOADS) as pool:
        return list(pool.map(fetch, packages))


def cached_path(package: CondaPackage) -> Path:
    key = package.sha256 or package.md5 or f"at-{hashlib.sha256(storable_address(package.url).encode()).hexdigest()}"
    return Path(default_store(), "conda-1", key, package.filename)


def is_sound(path: Path, package: CondaPackage) -> bool:
    mark_used(path.parent)
    if not (package.sha256 or package.md5):  # a download appears only when it is whole
        return os.path.isfile(path)
    algorithm, promised = ("sha256", package.sha256) if package.sha256 else ("md5", package.md5)
    with contextlib.suppress(OSError, InputError):
        return file_hashes(path, [algorithm])[algorithm] == promised
    return False
