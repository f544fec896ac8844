"""What a folder holds, and how to tell quickly that it still does."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from envkit._model import caller
from envkit._model.quick import data_sha256

FOLDER = "folder"
_CHUNK = 1 << 18  # which stays in the processor's cache between reading and hashing
_BATCH = 64
_SECOND = 10**9
_MISSING = -1
_UNSETTLED = 0


def digest_of(*parts: object) -> str:
    """A name for plain data."""
    return data_sha256(ascii(parts).encode())[:24]


def file_sha256(path: str) -> str:
    import hashlib

    digest = hashlib.sha256()
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        while chunk := os.read(descriptor, _CHUNK):
            digest.update(chunk)
            caller.check()
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def stamp(status: os.stat_result) -> int:
    """A number that changes when a file is written, even with its size kept and its date put back."""
    if status.st_ctime_ns % _SECOND == 0 and time.time() - status.st_ctime < 2:
        return _UNSETTLED  # times in whole seconds cannot show a second write within this one
    return status.st_ctime_ns + status.st_mtime_ns + status.st_size


def same_stamp(recorded: int, current: int) -> bool:
    return recorded == current != _UNSETTLED


def current_stamps(root: str, paths: Sequence[str] | Sequence[bytes]) -> list[int]:
    """`stamp` of every path, or a number that is no stamp for one that is missing."""
    if os.stat in os.supports_dir_fd:
        folder = os.open(root, os.O_RDONLY)
        try:
            lstat = os.lstat
            return [(s := lstat(path, dir_fd=folder)).st_ctime_ns + s.st_mtime_ns + s.st_size for path in paths]
        except OSError:
            pass
        finally:
            os.close(folder)
    return [_stamp_at(f"{root}/{os.fsdecode(path)}") for path in paths]


def _stamp_at(path: str) -> int:
    try:
        return stamp(os.lstat(path))
    except OSError:
        return _MISSING


def _is_cache(prefix: str, name: str) -> bool:
    """What ordinary use writes: bytecode, and the cache that conda's fontconfig keeps in its environment."""
    return name == "__pycache__" or (name == "fontconfig" and prefix == "var/cache/")


def walk(root: str, folder: str = ".") -> list[str]:
    """`folder` and everything under it but caches, relative to `root`. Links are not followed."""
    paths: list[str] = []
    pending = [(folder, True)]
    while pending:
        path, is_folder = pending.pop()
        paths.append(path)
        if is_folder:
            caller.check()
            prefix = "" if path == "." else f"{path}/"
            with os.scandir(f"{root}/{path}") as listing:
                children = [
                    (prefix + child.name, child.is_dir(follow_symlinks=False))
                    for child in listing
                    if not _is_cache(prefix, child.name)
                ]
            pending += sorted(children, reverse=True)
    return paths


class Inventory:
    """Each path's content (`folder`, `link:TARGET`, `file:SHA256` or `program:SHA256`), stamp, and the total size."""

    def __init__(self, contents: Mapping[str, str], stamps: Sequence[int] = (), size: int = 0) -> None:
        self.contents = contents
        self.stamps = stamps
        self.size = size

    @classmethod
    def take(cls, root: str, *, detach: bool = False) -> "Inventory":
        """With `detach`, a file that has other hard links is replaced by a copy."""
        paths = walk(root)
        examined = _examine(root, paths, detach)
        if detach:  # which has moved the folders' stamps
            folders = [number for number, (content, _, _) in enumerate(examined) if content == FOLDER]
            for number in folders:
                examined[number] = _examine_one(f"{root}/{paths[number]}")
        contents, stamps, sizes = zip(*examined, strict=True)
        return cls(dict(zip(paths, contents, strict=True)), stamps, sum(sizes))

    def again(self, root: str) -> "Inventory":
        """The folder as it is now. Only what is new, or has a new stamp, is read."""
        paths, known = walk(root), dict(zip(self.contents, self.stamps, strict=True))
        stamps = dict(zip(paths, current_stamps(root, paths), strict=True))
        moved = [path for path in paths if not same_stamp(known.get(path, _UNSETTLED), stamps[path])]
        contents, size = {path: self.contents.get(path, "") for path in paths}, self.size
        for path, (content, new_stamp, new_size) in zip(moved, _examine(root, moved), strict=True):
            contents[path], stamps[path] = content, new_stamp
            size += 0 if path in known else new_size
        return Inventory(contents, list(stamps.values()), size)

    def file_hashes(self) -> dict[str, str]:
        """The SHA-256 of each regular file."""
        described = ((path, *content.partition(":")) for path, content in self.contents.items())
        return {path: digest for path, kind, _, digest in described if kind in ("file", "program")}

    def changes(self, root: str, is_exempt: Callable[[str], bool] | None = None) -> list[tuple[str, str]]:
        """Each path that was "changed", "deleted" or "added". Only those whose stamps moved are read.

        A new stamp alone is no change: copying a store, linking to a file and importing all cause one.
        """
        paths = list(self.contents)
        stamps = list(self.stamps) if len(self.stamps) == len(paths) else [_UNSETTLED] * len(paths)
        current = current_stamps(root, paths) if self.stamps and os.path.isdir(root) else [_MISSING] * len(paths)
        moved = [number for number, old in enumerate(stamps) if not same_stamp(old, current[number])]
        if is_exempt:  # which is not read either
            for number in (exempt := {number for number in moved if is_exempt(paths[number])}):
                stamps[number] = current[number]
            moved = [number for number in moved if number not in exempt]
        changes: list[tuple[str, str]] = []
        for number, (content, new_stamp, _) in zip(moved, _examine(root, [paths[n] for n in moved]), strict=True):
            path, stamps[number] = paths[number], new_stamp
            if content != self.contents[path]:
                changes.append((path, "changed" if content else "deleted"))
            elif content == FOLDER:
                unknown = self._unknown_in(root, path)
                changes += [(added, "added") for added in unknown if not (is_exempt and is_exempt(added))]
        if not changes:
            self.stamps = stamps
        return changes

    def _unknown_in(self, root: str, folder: str) -> Iterable[str]:
        prefix = "" if folder == "." else f"{folder}/"
        found = (prefix + name for name in sorted(os.listdir(f"{root}/{folder}")) if not _is_cache(prefix, name))
        return [path for path in found if path not in self.contents]


def _examine(root: str, paths: Sequence[str], detach: bool = False) -> list[tuple[str, int, int]]:
    def examine_batch(start: int) -> list[tuple[str, int, int]]:
        return [examine(f"{root}/{path}") for path in paths[start : start + _BATCH]]

    examine = _detaching() if detach else _examine_one

    if len(paths) <= _BATCH:
        return examine_batch(0)
    from envkit._model.threads import Pool

    with Pool(min(8, os.cpu_count() or 1)) as pool:
        return [result for batch in pool.map(examine_batch, range(0, len(paths), _BATCH)) for result in batch]


def _detaching() -> Callable[[str], tuple[str, int, int]]:
    from envkit._store.detaching import detach

    def examine(path: str) -> tuple[str, int, int]:
        status = os.lstat(path)
        if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
            return _examine_one(path)
        sha256, status = detach(path, status)
        return f"{_kind(status)}:{sha256}", stamp(status), status.st_size

    return examine


def _kind(status: os.stat_result) -> str:
    return "program" if status.st_mode & stat.S_IXUSR else "file"


def _examine_one(path: str) -> tuple[str, int, int]:
    """Content, stamp and size. The stamp is taken first, so that a write during the reading shows next time."""
    try:
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return FOLDER, stamp(status), 0
        if stat.S_ISLNK(status.st_mode):
            return f"link:{os.readlink(path)}", stamp(status), 0
        if not stat.S_ISREG(status.st_mode):
            return "special", stamp(status), 0
        return f"{_kind(status)}:{file_sha256(path)}", stamp(status), status.st_size
    except (FileNotFoundError, NotADirectoryError):
        return "", _MISSING, 0
    except PermissionError:
        return "unreadable", _MISSING, 0
