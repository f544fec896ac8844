"""Temporary files whose names tell which process made them, so that a later one can remove what a kill left."""

import contextlib
import functools
import os
import re
import sys
import time
from collections.abc import Iterator

from envkit._model import caller
from envkit._model.exceptions import Stopped

_NAME = r"envkit-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}(\.part)?$"
_ABANDONED_SECONDS = 2 * 86400  # for a process on another machine, which cannot be asked
_NO_PROCESS = 999_999_999
_swept: set[str] = set()


def temporary_name(folder: str) -> str:
    """A new name for a temporary file in `folder`. The first call for a folder removes the leftovers in it."""
    if folder not in _swept:
        _swept.add(folder)
        remove_leftovers(folder)
    return f"envkit-{machine_id()}-{os.getpid()}-{os.urandom(4).hex()}"


@contextlib.contextmanager
def temporary_folder(inside: "str | os.PathLike[str] | None" = None) -> Iterator[str]:
    """A private folder for the block, among the system's temporary files or, hidden, `inside` another."""
    import tempfile

    parent = caller.abspath(tempfile.gettempdir() if inside is None else inside)
    folder = os.path.join(parent, ("" if inside is None else ".") + temporary_name(parent))
    os.mkdir(folder, 0o700)
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):  # such as a file that is still open on Windows: a later sweep gets it
            remove_temporary(folder)


def remove_temporary(path: str) -> None:
    """Remove what has a `temporary_name`. What a stop leaves is disowned, since this process may run for months."""
    try:
        remove_tree(path)
    except Stopped:
        parent, name = os.path.split(path)
        with contextlib.suppress(OSError):
            os.rename(path, os.path.join(parent, name.replace(f"-{os.getpid()}-", f"-{_NO_PROCESS}-")))
        _swept.discard(parent)
        raise


def remove_leftovers(folder: str) -> None:
    """Remove the temporary files in `folder` of envkit processes that have ended."""
    try:
        names = [name for name in os.listdir(folder) if "envkit-" in name]
    except OSError:
        return
    for name in names:
        if match := re.search(_NAME, name):
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                status, running = os.lstat(path), is_running(match[1], int(match[2]))
                ours = sys.platform == "win32" or status.st_uid == os.geteuid()
                if ours and not running and (running is False or time.time() - status.st_mtime > _ABANDONED_SECONDS):
                    remove_tree(path)


def is_running(machine: str, pid: int) -> bool | None:
    """Whether a process still runs, or None if that cannot be told from here."""
    if sys.platform == "win32" or machine != machine_id():
        return None
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@functools.cache
def machine_id() -> str:
    """A name shared by the processes that see each other's ids: one boot of one host, in one container."""
    import socket
    import zlib

    parts = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return f"{zlib.crc32(ascii(parts).encode()):08x}"


def remove_tree(path: str) -> None:
    """Delete a file or folder, read-only ones included. A stopped call soon leaves the rest, as a kill would."""
    import shutil

    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    if (supervisor := caller.current().supervisor) and os.name != "nt":  # where a walk would follow junctions
        for folder, _, _ in os.walk(path, topdown=False):
            if supervisor.is_overdue():
                raise Stopped
            shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        os.chmod(path, 0o700)
        for parent, folders, files in os.walk(path):
            for name in [*folders, *files] if os.name == "nt" else folders:
                if not os.path.islink(child := os.path.join(parent, name)):
                    os.chmod(child, 0o700)
        shutil.rmtree(path)
