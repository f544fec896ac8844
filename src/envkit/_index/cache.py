"""Listings and metadata kept on disk. Losing or lacking this cache costs only time."""

import contextlib
import hashlib
import math
import os
import time
import zlib

from envkit._model.folders import cache_folder
from envkit._model.temporary import temporary_name


def _folder() -> str:
    return cache_folder("index-1")


def writable_folder() -> str | None:
    with contextlib.suppress(OSError):
        if os.access(folder := _folder(), os.W_OK):
            return folder
    return None


def _path(key: str) -> str:
    return os.path.join(_folder(), hashlib.sha256(key.encode()).hexdigest())


def _checksum(value: bytes) -> bytes:
    """A record cut short by a crash would otherwise pass for a package with fewer dependencies."""
    return b"%x" % zlib.crc32(value)


def recall(key: str) -> bytes | None:
    with contextlib.suppress(OSError), open(_path(key), "rb") as file:
        checksum, _, value = file.read().partition(b"\n")
        return value if checksum == _checksum(value) else None
    return None


def age(key: str) -> float:
    """The seconds since a record was written or renewed."""
    with contextlib.suppress(OSError):
        return abs(time.time() - os.stat(_path(key)).st_mtime)
    return math.inf


def renew(key: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(_path(key))


def remember(key: str, value: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = os.path.dirname(path := _path(key))
        try:  # `write_atomically` cares for links and modes, which doubles the cost of a small record
            with open(partial := os.path.join(folder, f".{temporary_name(folder)}.part"), "xb") as file:
                file.writelines([_checksum(value), b"\n", value])
            os.replace(partial, path)
        except BaseException:
            os.unlink(partial)
            raise
