"""The layers that `job.sh` and `push` unpacked into a store.

Workers keep them with shell alone: the rules here are those of owners.sh and remote.sh, and docs/formats.md has them.
"""

import contextlib
import glob
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from envkit._model.temporary import remove_tree

_LEASE_SECONDS = 30 * 86400  # of a job on another host, which cannot be asked
_SILENT_SECONDS = 3600  # of an unpacker there
_NAMES_A_LAYER = re.compile(rb"(?:VIRTUAL_ENV=|CONDA_PREFIX=)?(/.*/packs-1/[0-9a-f]{24})(?:/bin/[^:]*)?")


class Unpacked(NamedTuple):
    """A whole layer, with what its `.envkit/about` says."""

    path: str
    size: int
    last_used: float
    in_use: bool
    needs: frozenset[str]
    details: dict[str, Any]


def list_unpacked(store: str) -> list[Unpacked]:
    folders = [folder for folder in _in_store(store, "[0-9a-f]" * 24) if os.path.isdir(folder)]
    running = _running() if folders else set()
    layers = []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):  # it is being removed, or is not envkit's
            layers.append(_describe(folder, running))
    below_a_job = {path for layer in layers if layer.in_use for path in layer.needs}  # a job holds only its top layer
    return [layer._replace(in_use=layer.in_use or layer.path in below_a_job) for layer in layers]


def remove_unpacked(folder: str) -> bool:
    """Remove a layer unless it is in use. A job leases first and looks second, so one that comes meanwhile shows."""
    if _is_leased(folder) or os.path.realpath(folder) in _running():
        return False
    aside = f"{folder}.work.{_owner()}"
    try:
        os.rename(folder, aside)
    except FileNotFoundError:
        return False
    if _is_leased(folder):
        with contextlib.suppress(OSError):  # unless that job has unpacked it again
            os.rename(aside, folder)
            return False
    remove_tree(aside)
    return True


def tidy_unpacked(store: str) -> None:
    """Remove what killed unpackers left, and the leases of layers that are gone."""
    for path in [*_in_store(store, "*.work.*"), *_in_store(store, "*.lock.*")]:
        with contextlib.suppress(OSError):
            owner = os.readlink(path) if os.path.islink(path) else os.path.basename(path).partition(".work.")[2]
            if not _runs(owner, path, _SILENT_SECONDS):
                remove_tree(path)
    for path in _in_store(store, "*.use"):
        if not os.path.exists(path.removesuffix(".use")):
            with contextlib.suppress(OSError):
                for lease in Path(path).iterdir():
                    if not _runs(lease.name, str(lease), _LEASE_SECONDS):
                        lease.unlink()
                os.rmdir(path)


def _in_store(store: str, pattern: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(store), "packs-1", pattern))


def _describe(folder: str, running: set[str]) -> Unpacked:
    about = Path(folder, ".envkit", "about")
    pairs = [line.partition(" ")[::2] for line in about.read_text("utf-8", "replace").splitlines()]
    facts = dict(pairs)
    return Unpacked(
        folder,
        int(facts.get("size", 0)),
        os.path.getmtime(f"{folder}.use" if os.path.isdir(f"{folder}.use") else about),
        _is_leased(folder) or os.path.realpath(folder) in running,
        frozenset(os.path.join(os.path.dirname(folder), value) for key, value in pairs if key == "needs"),
        facts | {"packages": [value for key, value in pairs if key == "package"]},
    )


def _is_leased(folder: str) -> bool:
    leases = Path(f"{folder}.use").glob("*")
    return any(_runs(lease.name, str(lease), _LEASE_SECONDS) for lease in leases)


def _running() -> set[str]:
    """The layers that this machine's processes were started from, or have active."""
    named = (_NAMES_A_LAYER.fullmatch(word) for word in _words(("cmdline", "environ")) if b"/packs-1/" in word)
    return {os.path.realpath(os.fsdecode(match[1])) for match in named if match}


def _words(names: Iterable[str]) -> Iterator[bytes]:
    for path in (path for name in names for path in glob.glob(f"/proc/[0-9]*/{name}")):
        with contextlib.suppress(OSError):
            yield from Path(path).read_bytes().split(b"\0")


def _runs(owner: str, file: str, trusted: float) -> bool:
    """Whether the owner of `file` runs. One that cannot be seen from here does while `file` is newer than `trusted`."""
    try:
        match owner.split("+"):
            case [_, space, pid, started] if space and space == _space():
                return _started(pid) == started
        return time.time() - os.lstat(file).st_mtime <= trusted
    except OSError:
        return False


def _owner() -> str:
    space = _space()
    return f"host+{space}+{os.getpid()}+{_started('self') if space else int(time.time())}"


def _space() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii")
        return f"{boot.partition('-')[0]}-{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""


def _started(pid: str) -> str | None:
    fields = Path("/proc", pid, "stat").read_bytes().rpartition(b") ")[2].decode().split()
    return None if fields[0] == "Z" else fields[19]
