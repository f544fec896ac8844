"""Choosing what to remove from a store and the caches, and removing it."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from envkit._model.temporary import remove_leftovers
from envkit._store import caches
from envkit._store.caches import Part, disk_use
from envkit._store.entries import Notes, Slot
from envkit._store.store import Store
from envkit._store.unpacked import Unpacked, remove_unpacked, tidy_unpacked


class Listed(NamedTuple):
    """An entry as it stands. One that is not `complete` is being built, or was left by a kill or by damage."""

    slot: Slot
    complete: bool
    size: int
    last_used: float
    in_use: bool
    needs: frozenset[str]
    details: Mapping[str, Any]

    @property
    def path(self) -> str:
        return self.slot.path


Item = Listed | Unpacked | Part


def list_entries(store: Store) -> list[Listed]:
    """The entries of the user's own store, the most recently used first."""
    slots = [slot for key in _names_in(store.own("entries")) for slot in Slot.all_in(store.own("entries", key))]
    return sorted((_describe(store, slot) for slot in slots), key=lambda entry: -entry.last_used)


def list_parts(store: Store) -> list[Part]:
    return [part for cache in caches.caches_of(store) for part in caches.parts_of(cache)]


def evict(
    store: Store, items: Iterable[Item], *, unused_for: float | None, max_size: int | None, dry_run: bool
) -> list[Item]:
    """Remove leftovers, items unused for that many seconds, and then the least recently used down to `max_size`."""
    cutoff = None if unused_for is None else time.time() - unused_for
    in_order = sorted(items, key=lambda item: (_is_whole(item), _is_minor(item), item.last_used))
    remaining = {item.path: item for item in in_order}
    total = sum(item.size for item in remaining.values())
    minor = sum(item.size for item in remaining.values() if _is_minor(item))
    removed: list[Item] = []
    while True:  # removing an entry may free an older one that it needed
        needed = {path for item in remaining.values() if not isinstance(item, Part) for path in item.needs}
        for item in [*remaining.values()]:
            stale = unused_for == 0 or (cutoff is not None and item.last_used <= cutoff)
            # Nothing large goes for the sake of what is minor.
            too_much = max_size is not None and total - (0 if _is_minor(item) else minor) > max_size
            free = not item.in_use and item.path not in needed
            if (not _is_whole(item) or stale or too_much) and free and (dry_run or _remove(store, item)):
                removed.append(remaining.pop(item.path))
                total, minor = total - item.size, minor - item.size * _is_minor(item)
                if not isinstance(item, Part) and item.needs:
                    break
        else:
            break
    if not dry_run:
        _tidy(store)
    return removed


def with_disk_use(entry: Listed) -> Listed:
    """The entry with all that it takes as its size: bytecode, manifest and notes too. An idle one is measured once."""
    slot, notes, use = entry.slot, Notes([entry.slot.notes]), repr(entry.last_used).encode()
    noted_use, _, size = (notes.read("disk-use") or b"").partition(b" ")
    if noted_use == use and size.isdigit() and not entry.in_use:
        return entry._replace(size=int(size))
    measured = sum(map(disk_use, (slot.path, slot.manifest, slot.notes))) + 2 * 4096  # this note, and the key's folder
    if entry.complete and not entry.in_use and os.path.isdir(slot.notes):
        notes.write("disk-use", b"%s %d" % (use, measured))
    return entry._replace(size=measured)


def _is_whole(item: Item) -> bool:
    return not isinstance(item, Listed) or item.complete


def _is_minor(item: Item) -> bool:
    return isinstance(item, Part) and item.cache.minor and not item.in_use


def _describe(store: Store, slot: Slot) -> Listed:
    header = slot.read_header()
    size = header["size"] if header else disk_use(slot.path)
    needs, details = (header["needs"].values(), header.get("details", {})) if header else ((), {})
    return Listed(
        slot, bool(header), size, _modified(slot.lease), store.locks.is_held(slot.lease), frozenset(needs), details
    )


def _remove(store: Store, item: Item) -> bool:
    if isinstance(item, Part):
        return caches.remove_part(item)
    if isinstance(item, Unpacked):
        return remove_unpacked(item.path)
    with store.locks.if_free(item.slot.lease) as free:
        if not free or (item.last_used and _modified(item.slot.lease) != item.last_used):  # used since it was listed
            return False
        item.slot.clear()
        return True


def _tidy(store: Store) -> None:
    """Remove what killed commands left, and the lock files of what is no longer there."""
    for folder in (*_temporary_folder(), store.own("pins"), store.own("requests")):
        remove_leftovers(folder)
    for cache in caches.caches_of(store):
        caches.tidy(cache)
    tidy_unpacked(store.root)
    store.locks.remove_free(store.own("locks"))
    for key in _names_in(store.own("entries")):
        if not Slot.all_in(folder := store.own("entries", key)):
            with contextlib.suppress(OSError), store.locks.if_free(lock := os.path.join(folder, "build.lock")) as free:
                if free and not Slot.all_in(folder):
                    store.locks.remove_free(folder)
                    os.unlink(lock)
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def _temporary_folder() -> Sequence[str]:
    try:
        return [tempfile.gettempdir()]
    except FileNotFoundError:  # none can be written, as on the full disk that a prune is to clear
        return []


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except FileNotFoundError:
        return 0
