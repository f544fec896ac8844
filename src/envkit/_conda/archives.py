"""Downloading conda archives. Only archives are cached, and each is hashed whenever it is used."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from envkit._model.conda import CondaPackage
from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings

_CHUNK = 1 << 20
_DOWNLOADS = 8


def fetch_archives(packages: Sequence[CondaPackage], settings: IndexSettings, spare: Path) -> list[Path]:
    """A sound file of each package, in the cache or, if that cannot be written, in `spare`."""
    from envkit._index.http import Client

    def fetch(package: CondaPackage) -> Path:
        path = cached_path(package)
        if is_sound(path, package):
            return path
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        path = path if os.access(path.parent, os.W_OK) else spare / package.filename
        client.download(package.url, path, package.sha256 or None)
        if not package.sha256 and not is_sound(path, package):
            raise failure("hash-mismatch", package.filename, f"{package.url} does not have the MD5 that was promised")
        return path

    with contextlib.closing(Client(settings)) as client, ThreadPoolExecutor(_DOWNLOADS) as pool:
        return list(pool.map(fetch, packages))


def cached_path(package: CondaPackage) -> Path:
    return platformdirs.user_cache_path("envkit") / "conda-1" / (package.sha256 or package.md5) / package.filename


def is_sound(path: Path, package: CondaPackage) -> bool:
    digest = hashlib.sha256() if package.sha256 else hashlib.md5(usedforsecurity=False)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest() == (package.sha256 or package.md5)
