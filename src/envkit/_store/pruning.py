"""`list_envs` and `prune`: listing a store's entries and the caches, and removing what no job holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from envkit._model import caller
from envkit._model.files import StrPath
from envkit._model.temporary import remove_tree
from envkit._store.amounts import parse_age, parse_size
from envkit._store.budget import Budget
from envkit._store.caches import Part
from envkit._store.eviction import Item, Listed, evict, list_entries, list_parts
from envkit._store.packed_pins import pack_pins
from envkit._store.store import MAX_SIZE, PACKED_PINS, Store
from envkit._store.unpacked import Unpacked, list_unpacked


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
        kind: `environment`, or with `caches=True` the name of a cache, such as `built-wheels`.
    """

    path: Path
    size: int
    last_used: datetime
    in_use: bool
    complete: bool
    python: str | None
    spec: str | None
    packages: tuple[str, ...]
    kind: str = "environment"

    def to_dict(self) -> dict[str, Any]:
        """The entry as `--json` prints it."""
        spelled = {"path": str(self.path), "last_used": self.last_used.isoformat(), "packages": [*self.packages]}
        return vars(self) | spelled


def list_envs(*, store: StrPath | None = None, caches: bool = False) -> list[StoredEnv]:
    """List the store's environments, those of packs and pushes too, the most recently used first.

    Args:
        store: The store's folder (default: `ENVKIT_STORE`, or else `envkit` in the user's cache folder).
        caches: End the list with a row for each of envkit's caches.

    Raises:
        EnvkitError: The store cannot be read.

    Example:
        >>> [env.spec for env in list_envs() if env.in_use]
        ['/srv/job/requirements.txt']
    """
    opened = Store(store, ())
    with opened.explaining():
        return [*map(_environment, _entries(opened)), *_caches(list_parts(opened) if caches else ())]


def prune(
    *,
    older_than: str | float | timedelta | None = None,
    max_size: str | int | None = None,
    all: bool = False,
    dry_run: bool = False,
    store: StrPath | None = None,
    pins: bool = False,
    caches: bool = False,
) -> list[StoredEnv]:
    """Remove environments and parts of the caches that no job is using, and return the environments.

    With no limit given, leftovers go, and what is beyond `ENVKIT_MAX_SIZE`.

    Args:
        older_than: Remove what was last used longer ago than this: `"30d"`, a `timedelta` or seconds.
        max_size: Remove the least recently used until the rest take no more than this: `"50GB"`, or bytes.
        all: Remove all that is not in use.
        dry_run: Remove nothing, and return what would go.
        store: As for `list_envs`.
        pins: Forget the remembered pins too, so that unpinned requirements are resolved again.
        caches: End the list with a row for what went from each cache.

    Raises:
        InputError: An age or a size is malformed.
        EnvkitError: The store cannot be written or locked.

    Example:
        >>> sum(env.size for env in prune(older_than="30d", max_size="50GB"))
        1218000000
    """
    seconds = None if older_than is None else parse_age(older_than)
    limit = None if max_size is None else parse_size(max_size)
    opened, budget = Store(store, ()), caller.environ().get(MAX_SIZE)
    with opened.explaining():
        if budget and seconds is None and limit is None and not all:
            removed = Budget(opened, budget).evict(dry_run=dry_run)[0]
        else:
            items: list[Item] = [*_entries(opened), *list_parts(opened)]
            removed = evict(opened, items, unused_for=0 if all else seconds, max_size=limit, dry_run=dry_run)
        if pins and not dry_run:
            remove_tree(opened.own("pins"))
        elif all and not dry_run:
            pack_pins(opened.own("pins", PACKED_PINS), opened.locks)
    entries = [_environment(item) for item in removed if not isinstance(item, Part)]
    return entries + _caches(item for item in removed if caches and isinstance(item, Part))


def _entries(store: Store) -> list[Listed | Unpacked]:
    entries: list[Listed | Unpacked] = [*list_entries(store), *list_unpacked(store.root)]
    return sorted(entries, key=lambda entry: -entry.last_used)


def _environment(entry: Listed | Unpacked) -> StoredEnv:
    return StoredEnv(
        Path(entry.path),
        entry.size,
        _date(entry.last_used),
        entry.in_use,
        isinstance(entry, Unpacked) or entry.complete,
        entry.details.get("python"),
        entry.details.get("spec"),
        tuple(entry.details.get("packages", ())),
    )


def _caches(parts: Iterable[Part]) -> list[StoredEnv]:
    """One row for each kind."""
    kinds: dict[str, list[Part]] = {}
    for part in parts:
        kinds.setdefault(part.cache.kind, []).append(part)
    return [_cache(kind, kinds[kind]) for kind in sorted(kinds)]


def _cache(kind: str, parts: Sequence[Part]) -> StoredEnv:
    folder = Path(parts[0].cache.folder)
    size, used = sum(part.size for part in parts), max(part.last_used for part in parts)
    return StoredEnv(folder, size, _date(used), any(part.in_use for part in parts), True, None, None, (), kind)


def _date(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), timezone.utc)
