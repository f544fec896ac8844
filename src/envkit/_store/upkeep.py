"""Listing a store's entries, and removing those that no job holds."""

import contextlib
import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envkit._model.temporary import remove_leftovers, remove_tree
from envkit._store.entries import Slot
from envkit._store.store import Store


@dataclass(frozen=True)
class Listed:
    """An entry as it stands. One that is not `complete` is being built, or was left by a kill or by damage."""

    slot: Slot
    complete: bool
    size: int
    last_used: float
    in_use: bool
    needs: frozenset[str]
    details: Mapping[str, Any]


def list_entries(store: Store) -> list[Listed]:
    """The entries of the user's own store, the most recently used first."""
    slots = [slot for key in _names_in(store.own("entries")) for slot in Slot.all_in(store.own("entries", key))]
    return sorted((_describe(store, slot) for slot in slots), key=lambda entry: -entry.last_used)


def prune_entries(store: Store, *, unused_for: float | None, max_size: int | None, dry_run: bool) -> list[Listed]:
    """Remove leftovers, entries unused for that many seconds, and then the least recently used down to `max_size`."""
    cutoff = None if unused_for is None else time.time() - unused_for
    remaining = {entry.slot.path: entry for entry in reversed(list_entries(store))}
    total = sum(entry.size for entry in remaining.values())
    removed: list[Listed] = []
    while True:  # removing an entry may free one that it needed
        needed = {path for entry in remaining.values() for path in entry.needs}
        before = len(removed)
        for entry in sorted(remaining.values(), key=lambda entry: entry.complete):
            stale = unused_for == 0 or (cutoff is not None and entry.last_used <= cutoff)
            unwanted = not entry.complete or stale or (max_size is not None and total > max_size)
            free = not entry.in_use and entry.slot.path not in needed
            if unwanted and free and (dry_run or _remove(store, entry)):
                removed.append(remaining.pop(entry.slot.path))
                total -= entry.size
        if len(removed) == before:
            break
    if not dry_run:
        for folder in (*_temporary_folder(), store.own("pins"), store.own("requests")):
            remove_leftovers(folder)
    if cutoff is not None and not dry_run:
        _forget_shortcuts(store, cutoff)
    return removed


def _describe(store: Store, slot: Slot) -> Listed:
    header = slot.read_header()
    size = header["size"] if header else _size_on_disk(slot.path)
    needs, details = (header["needs"].values(), header.get("details", {})) if header else ((), {})
    return Listed(
        slot, bool(header), size, _modified(slot.lease), store.locks.is_held(slot.lease), frozenset(needs), details
    )


def _remove(store: Store, entry: Listed) -> bool:
    with store.locks.if_free(entry.slot.lease) as free:
        if not free or (entry.last_used and _modified(entry.slot.lease) != entry.last_used):  # used since it was listed
            return False
        entry.slot.clear()
        return True


def _forget_shortcuts(store: Store, cutoff: float) -> None:
    """Drop old records that only save time. Remembered pins stay: they decide what a request means."""
    for kind in ("requests", "notes"):
        for name in _names_in(store.own(kind)):
            if not name.startswith(".") and _modified(path := store.own(kind, name)) <= cutoff:
                remove_tree(path)


def _temporary_folder() -> list[str]:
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


def _size_on_disk(root: str) -> int:
    size = 0
    for parent, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size
