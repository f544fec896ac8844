"""`list_envs` and `prune`: listing a store's entries, and removing those that no job holds."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.temporary import remove_leftovers, remove_tree
from envkit._store.entries import Slot
from envkit._store.store import Store

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_SECONDS |= {f"{name}s": seconds for name, seconds in _SECONDS.items() if len(name) > 1}
_BYTES = {"": 1, "b": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


@dataclass(frozen=True)
class StoredEnv:
    """An environment in the store, as `list_envs` and `prune` return it.

    Attributes:
        path: Its folder.
        size: Its files' size in bytes, without bytecode.
        last_used: When it was last built or reused.
        in_use: Whether a process holds its lease, so that `prune` will leave it.
        complete: False while it is being built, and for what a killed build or damage left.
        python: Its Python's version. This and the rest are empty unless it is complete.
        spec: The path or the requirements that it was first built for.
        packages: What is installed in it.
    """

    path: Path
    size: int
    last_used: datetime
    in_use: bool
    complete: bool
    python: str | None
    spec: str | None
    packages: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The entry as `--json` prints it."""
        spelled = {"path": str(self.path), "last_used": self.last_used.isoformat(), "packages": [*self.packages]}
        return vars(self) | spelled


def list_envs(*, store: StrPath | None = None) -> list[StoredEnv]:
    """List the store's environments, the most recently used first.

    Args:
        store: The store's folder (default: `ENVKIT_STORE`, or else `envkit` in the user's cache folder).

    Raises:
        EnvkitError: The store cannot be read.

    Example:
        >>> [env.spec for env in list_envs() if env.in_use]
        ['/srv/job/requirements.txt']
    """
    opened = Store(store, ())
    with opened.explaining():
        return [_public(entry) for entry in list_entries(opened)]


def prune(
    *,
    older_than: str | float | timedelta | None = None,
    max_size: str | int | None = None,
    all: bool = False,
    dry_run: bool = False,
    store: StrPath | None = None,
) -> list[StoredEnv]:
    """Remove environments that no job is using, and return them. With no argument, only leftovers go.

    Args:
        older_than: Remove what was last used longer ago than this: `"30d"`, a `timedelta` or seconds.
        max_size: Remove the least recently used until the rest take no more than this: `"50GB"`, or bytes.
        all: Remove every environment that is not in use.
        dry_run: Remove nothing, and return what would go.
        store: As for `list_envs`.

    Raises:
        InputError: An age or a size is malformed.
        EnvkitError: The store cannot be written or locked.

    Example:
        >>> sum(env.size for env in prune(older_than="30d", max_size="50GB"))
        1218000000
    """
    age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    seconds = None if age is None else _amount(age, _SECONDS, "not a length of time", "30d, 12h or 45min")
    limit = None if max_size is None else int(_amount(max_size, _BYTES, "not a size", "50GB, 500MB or 2GiB"))
    opened = Store(store, ())
    with opened.explaining():
        removed = prune_entries(opened, unused_for=0 if all else seconds, max_size=limit, dry_run=dry_run)
    return [_public(entry) for entry in removed]


def _amount(value: str | float, units: dict[str, int], problem: str, examples: str) -> float:
    if not isinstance(value, str):
        if 0 <= value < 1e30:
            return value
    elif (match := re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())) and match[2] in units:
        return float(match[1]) * units[match[2]]
    raise bad_input(repr(value), problem, f"write it like {examples}")


def _public(entry: "_Listed") -> StoredEnv:
    return StoredEnv(
        Path(entry.slot.path),
        entry.size,
        datetime.fromtimestamp(int(entry.last_used), timezone.utc),
        entry.in_use,
        entry.complete,
        entry.details.get("python"),
        entry.details.get("spec"),
        tuple(entry.details.get("packages", ())),
    )


@dataclass(frozen=True)
class _Listed:
    """An entry as it stands. One that is not `complete` is being built, or was left by a kill or by damage."""

    slot: Slot
    complete: bool
    size: int
    last_used: float
    in_use: bool
    needs: frozenset[str]
    details: Mapping[str, Any]


def list_entries(store: Store) -> list[_Listed]:
    """The entries of the user's own store, the most recently used first."""
    slots = [slot for key in _names_in(store.own("entries")) for slot in Slot.all_in(store.own("entries", key))]
    return sorted((_describe(store, slot) for slot in slots), key=lambda entry: -entry.last_used)


def prune_entries(store: Store, *, unused_for: float | None, max_size: int | None, dry_run: bool) -> list[_Listed]:
    """Remove leftovers, entries unused for that many seconds, and then the least recently used down to `max_size`."""
    cutoff = None if unused_for is None else time.time() - unused_for
    remaining = {entry.slot.path: entry for entry in reversed(list_entries(store))}
    total = sum(entry.size for entry in remaining.values())
    removed: list[_Listed] = []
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


def _describe(store: Store, slot: Slot) -> _Listed:
    header = slot.read_header()
    size = header["size"] if header else _size_on_disk(slot.path)
    needs, details = (header["needs"].values(), header.get("details", {})) if header else ((), {})
    return _Listed(
        slot, bool(header), size, _modified(slot.lease), store.locks.is_held(slot.lease), frozenset(needs), details
    )


def _remove(store: Store, entry: _Listed) -> bool:
    with store.locks.if_free(entry.slot.lease) as free:
        if not free or (entry.last_used and _modified(entry.slot.lease) != entry.last_used):  # used since it was listed
            return False
        entry.slot.clear()
        return True


def _forget_shortcuts(store: Store, cutoff: float) -> None:
    """Drop old records that only save time. Remembered pins stay: they decide what a request means."""
    for kind in ("requests", "notes", "downloads"):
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
