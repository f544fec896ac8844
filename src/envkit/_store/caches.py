"""envkit's caches, as parts that can be measured and removed one at a time. Losing one costs only time."""

import contextlib
import glob
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from envkit._model import caller
from envkit._model.errors import EnvkitError
from envkit._model.folders import cache_folder, default_store
from envkit._model.temporary import remove_leftovers, remove_temporary, temporary_name
from envkit._store.locking import Deadline, Locks, release
from envkit._store.store import Store

_USERS = "in-use"


class Cache(NamedTuple):
    """Each of `parts` is a pattern in `folder`. What is `minor` is small, and quick to get again.

    A program that works in the cache holds its `lock` file, if it has one.
    """

    kind: str
    folder: str
    parts: tuple[str, ...] = ("*",)
    minor: bool = False
    lock: str | None = None


class Part(NamedTuple):
    """A file or folder of a cache. Its date is its last use."""

    cache: Cache
    path: str
    size: int
    last_used: float
    in_use: bool


def caches_of(store: Store) -> list[Cache]:
    """The store's own shortcuts, and the caches that all of the user's stores share."""
    found = [
        Cache("shortcuts", store.own(), ("requests/*", "notes/*"), minor=True),
        Cache("bundles", store.own("downloads")),
    ]
    with contextlib.suppress(OSError, EnvkitError):  # with no home and no temporary folder, there are no others
        root = os.path.dirname(cache_folder(_USERS))
        found += [
            Cache("listings", os.path.join(root, "index-1"), ("[0-9a-f]*",), minor=True),
            Cache("listings", os.path.join(root, "index-1", "uv"), ("*-v[0-9]*",), minor=True, lock=".lock"),
            Cache("shortcuts", os.path.join(root, "home"), ("*", ".*"), minor=True),
            Cache("built-wheels", os.path.join(root, "builds"), ("v1/wheels/*/*",)),
            # `.tmp*` is what a cancelled uv had unpacked so far.
            Cache("wheels", os.path.join(root, "uv"), ("archive-v*/*", "[!a]*-v[0-9]*", ".tmp*"), lock=".lock"),
            Cache("wheels", os.path.join(root, "files-1")),
            Cache("conda-packages", os.path.join(default_store(), "conda-1")),
        ]
    return found


def parts_of(cache: Cache) -> list[Part]:
    busy = bool(cache.lock) and Locks(cache.folder).is_held(os.path.join(cache.folder, cache.lock or ""))
    names = [name for pattern in cache.parts for name in glob.glob(pattern, root_dir=cache.folder)]
    since, parts = _in_use_since() if names else None, []
    for path in (os.path.join(cache.folder, name) for name in names):
        with contextlib.suppress(FileNotFoundError):
            used = os.lstat(path).st_mtime
            parts.append(Part(cache, path, disk_use(path), used, busy or (since is not None and used >= since)))
    return parts


def remove_part(part: Part) -> bool:
    """Remove it, unless it was used since it was listed or is another user's. No reader sees it half removed."""
    cache = part.cache
    lock = cache.lock and Locks(cache.folder).if_free(os.path.join(cache.folder, cache.lock))
    with contextlib.suppress(OSError, EnvkitError), lock or contextlib.nullcontext(True) as free:
        if free and os.lstat(part.path).st_mtime == part.last_used:
            os.rename(part.path, aside := os.path.join(cache.folder, f".{temporary_name(cache.folder)}"))
            remove_temporary(aside)
            return True
    return False


def tidy(cache: Cache) -> None:
    """Remove what killed commands left in the cache, and the lock files that nobody holds."""
    remove_leftovers(cache.folder)
    if cache.kind == "built-wheels":
        builds = Store(cache.folder, ())
        remove_leftovers(builds.own("work"))
        for source in glob.glob("*", root_dir=builds.own("wheels")):
            with contextlib.suppress(OSError):
                if not os.listdir(folder := builds.own("wheels", source)):
                    os.makedirs(builds.own("locks"), exist_ok=True)
                    with builds.locks.if_free(builds.own("locks", source)) as free:  # no build is about to fill it
                        if free:
                            os.rmdir(folder)
        builds.locks.remove_free(builds.own("locks"))
        _tidy_beside(os.path.dirname(cache.folder))


def _tidy_beside(root: str) -> None:
    """The folders that hold nothing to measure: a push's scratch files, and links to environments."""
    remove_leftovers(os.path.join(root, "push"))
    for name in glob.glob("links/*", root_dir=root):
        with contextlib.suppress(OSError):
            if os.path.islink(link := os.path.join(root, name)) and not os.path.exists(link):
                os.unlink(link)


@contextlib.contextmanager
def using_caches() -> Iterator[None]:
    """Keep every prune away from the parts that are added or `mark_used` during the block."""
    held: list[int] = []
    path = None
    with contextlib.suppress(OSError, EnvkitError):  # nobody prunes a cache that cannot be written
        folder = cache_folder(_USERS)
        path = os.path.join(folder, temporary_name(folder))
        held += filter(None, [Locks(folder).share(path, Deadline())])
    try:
        yield
    finally:
        release(held)
        if path:
            with contextlib.suppress(OSError):
                os.unlink(path)


def mark_used(path: str | os.PathLike[str]) -> None:
    """Call this before reading a part, so that it cannot go in between."""
    with contextlib.suppress(OSError):
        os.utime(path)


def _in_use_since() -> float | None:
    """When the oldest `using_caches` block that still runs began."""
    starts = []
    with contextlib.suppress(OSError):
        locks = Locks(folder := cache_folder(_USERS))
        for name in glob.glob("envkit-*", root_dir=folder):
            with contextlib.suppress(FileNotFoundError):
                if locks.is_held(path := os.path.join(folder, name)):
                    starts.append(os.stat(path).st_mtime)
    return min(starts, default=None)


def disk_use(path: str) -> int:
    """The bytes that a file or folder takes, in whole blocks. What is gone or unreadable takes none."""
    size, pending = 0, [path]
    while pending:
        try:
            status = os.lstat(path := pending.pop())
            size += max(status.st_size, getattr(status, "st_blocks", 0) * 512)
            if stat.S_ISDIR(status.st_mode):
                caller.check()
                pending += [f"{path}/{name}" for name in os.listdir(path)]
        except OSError:
            continue
    return size
