"""Files that were downloaded to learn their hash, kept under that hash so that installing them takes no download."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from envkit._model import caller
from envkit._model.files import open_local
from envkit._model.folders import cache_folder

_CHUNK = 1 << 18


def kept_folder() -> str:
    return cache_folder("files-1")


def kept_file(sha256: str | None, filename: str) -> Path | None:
    """The kept file with this hash, if there is one and it is whole."""
    with contextlib.suppress(OSError):
        if sha256 and sha256.isalnum() and (path := Path(kept_folder(), sha256.lower(), filename)).is_file():
            os.utime(path.parent)  # its date is its last use
            return path if file_hashes(path, ["sha256"])["sha256"] == sha256.lower() else None
    return None


def file_hashes(path: Path, algorithms: Iterable[str]) -> dict[str, str]:
    """A file's digests in hexadecimal, by algorithm."""
    digests = {algorithm: hashlib.new(algorithm, usedforsecurity=False) for algorithm in algorithms}
    with open_local(path) as file:
        while chunk := file.read(_CHUNK):
            for digest in digests.values():
                digest.update(chunk)
            caller.check()
    return {algorithm: digest.hexdigest() for algorithm, digest in digests.items()}
