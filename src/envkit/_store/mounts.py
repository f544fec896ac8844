"""Telling from the mount table whether `flock` on a folder is seen by every machine that mounts it."""

import os
import re

_TABLE = "/proc/self/mountinfo"
_NFS_LOCAL = {"nolock", "local_lock=all", "local_lock=flock"}
# The options that keep locks on one node.
_LOCAL_WITH = {
    "nfs": _NFS_LOCAL,
    "nfs4": _NFS_LOCAL,
    "lustre": {"localflock", "noflock"},
    "cifs": {"nobrl"},
    "smb3": {"nobrl"},
    "ocfs2": {"localflocks"},
    "gfs2": {"localflocks"},
}
# Here that depends on the server or on settings that the table does not show.
_DOUBTFUL = {"9p", "beegfs", "gpfs", "vboxsf", "virtiofs"}
# FUSE keeps locks in the local kernel unless the daemon takes them over. These do, or are not shared at all.
_SOUND_FUSE = {"glusterfs", "ceph-fuse", "juicefs", "fuse-overlayfs", "squashfuse", "squashfuse_ll"}


def locks_are_local(path: str) -> bool:
    """Whether other machines may share `path` without seeing this one's locks. False where there is no mount table."""
    text = _table()
    if not any(f" - {kind}" in text for kind in (*_LOCAL_WITH, *_DOUBTFUL, "fuse")):  # most machines, kept quick
        return False
    kind, options = mount_of(os.path.realpath(path), text)
    family, _, daemon = kind.partition(".")
    if family == "fuse":
        return daemon not in _SOUND_FUSE
    return kind in _DOUBTFUL or not options.isdisjoint(_LOCAL_WITH.get(kind, ()))


def file_system(path: str) -> str:
    """The type of the file system that `path` is on; empty where there is no mount table."""
    return mount_of(os.path.realpath(path), _table())[0]


def _table() -> str:
    try:
        with open(_TABLE, "rb") as table:
            return os.fsdecode(table.read())
    except OSError:
        return ""


def mount_of(path: str, table: str) -> tuple[str, set[str]]:
    """The type and options of the innermost mount above `path`; of several at one place, the last."""
    found, depth = "", -1
    for line in table.split("\n"):
        mount, separator, file_system = line.partition(" - ")
        point = mount.split(" ")[4].rstrip("/") if separator else ""
        if "\\" in point:
            point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point)
        if separator and len(point) >= depth and f"{path}/".startswith(f"{point}/"):
            found, depth = file_system, len(point)
    return found.partition(" ")[0], set(found.rpartition(" ")[2].split(","))
