"""Turning hard links into files of their own, and hashing each on the way.

Where a file system cannot clone, uv would read each file to copy it, and the check would read it again. So uv links the
files instead, which costs little, and one reading serves both the copy and the hash.
"""

import hashlib
import os
import stat
import sys

from envkit._model import caller
from envkit._store.mounts import file_system

_CHUNK = 1 << 18
_COUNT_LINKS = {"ext3", "ext4", "overlay", "tmpfs", "xfs"}  # truthfully, which a network file system may not
_FICLONE = 0x40049409


def is_quicker_than_copying(folder: str) -> bool:
    """Whether to link and then `detach` in `folder`, which exists."""
    return file_system(folder) in _COUNT_LINKS and not can_clone(folder)


def can_clone(folder: str) -> bool:
    """Whether two files in `folder` can share their blocks until one is written. Only Linux is asked."""
    if sys.platform != "linux":
        return False
    import fcntl
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder) as original, tempfile.TemporaryFile(dir=folder) as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
    except OSError:
        return False
    return True


def detach(path: str, status: os.stat_result) -> tuple[str, os.stat_result]:
    """Put a copy in the place of the file at `path`. Returns the SHA-256 of what was written, and the copy's status."""
    digest, left, mode = hashlib.sha256(), status.st_size, stat.S_IMODE(status.st_mode)
    source = os.open(path, os.O_RDONLY)
    try:
        os.unlink(path)
        copy = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            while left > 0 and (chunk := os.read(source, _CHUNK)):
                caller.check()
                digest.update(chunk)
                left -= len(chunk)
                while chunk:
                    chunk = chunk[os.write(copy, chunk) :]
            if stat.S_IMODE((status := os.fstat(copy)).st_mode) != mode:  # the umask had a say
                os.chmod(copy, mode)
                status = os.fstat(copy)
            return digest.hexdigest(), status
        finally:
            os.close(copy)
    finally:
        os.close(source)
