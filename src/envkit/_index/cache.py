"""Listings and metadata kept on disk. Losing or lacking this cache costs only time."""

import contextlib
import hashlib
import math
import os
import time
import zlib
from pathlib import Path

import platformdirs

from envkit._model.files import write_atomically


def _folder() -> Path:
    return platformdirs.user_cache_path("envkit") / "index-1"


def writable_folder() -> Path | None:
    with contextlib.suppress(OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return _folder() if os.access(_folder(), os.W_OK) else None


def _path(key: str) -> Path:
    return _folder() / hashlib.sha256(key.encode()).hexdigest()


def _checksum(value: bytes) -> bytes:
    """A record cut short by a crash would otherwise pass for a package with fewer dependencies."""
    return b"%x" % zlib.crc32(value)


def recall(key: str, max_age: float = math.inf) -> bytes | None:
    with contextlib.suppress(OSError):
        if abs(time.time() - _path(key).stat().st_mtime) < max_age:
            checksum, _, value = _path(key).read_bytes().partition(b"\n")
            return value if checksum == _checksum(value) else None
    return None


def remember(key: str, value: bytes) -> None:
    with contextlib.suppress(OSError):
        if writable_folder():
            write_atomically(_path(key), _checksum(value) + b"\n" + value)
