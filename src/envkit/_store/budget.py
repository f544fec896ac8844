"""`ENVKIT_MAX_SIZE`: keeping a store and the caches under a size. A reuse only reads one small file here."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from envkit._model import caller
from envkit._model.errors import EnvkitError
from envkit._store.entries import Entry
from envkit._store.store import MAX_SIZE, Store

if TYPE_CHECKING:
    from envkit._store import caches, eviction

_TRUSTED_SECONDS = 600  # jobs add bytecode, and commands that build nothing add to the caches
_FOLDERS_BYTES = 20 * 4096  # the store's and the caches' own folders


class Budget:
    """The file `budget` in the store holds the size that was last found to be kept."""

    def __init__(self, store: Store, size: str) -> None:
        self._store, self._size, self._flag = store, size, store.own("budget")
        if not self._was_kept():
            self.limit()  # a malformed one is refused before anything is built

    def limit(self) -> int:
        from envkit._store.amounts import parse_size

        return parse_size(self._size, MAX_SIZE)

    def watch(self, find: Callable[[], Entry]) -> Entry:
        """Return what `find` does, with the budget kept now, and again just before the entry is closed."""
        try:
            entry = find()
        except EnvkitError as error:
            if error.report.findings[0].code not in ("cancelled", "timed-out"):
                self.enforce()  # a build that failed has filled the caches too
            raise
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(entry.close)
            if entry.built or not self._was_kept():
                self.enforce()
            on_failure.pop_all()
        entry.before_close = functools.partial(self._enforce_with, dict(caller.environ()))
        return entry

    def enforce(self) -> None:
        """Remove the least recently used that is not in use, until the rest fits. A failure here fails no job."""
        import logging

        from envkit._model.text import counted
        from envkit._store.eviction import Listed

        logger = logging.getLogger(__name__)
        if not os.access(self._store.own(), os.W_OK):
            return
        try:
            removed, over = self.evict(dry_run=False)
        except (OSError, EnvkitError) as error:
            logger.warning("Cannot keep the store within %s: %s", MAX_SIZE, error)
            return
        if entries := sum(isinstance(item, Listed) for item in removed):
            logger.info("Removed %s, to stay within %s", counted(entries, "environment"), MAX_SIZE)
        if over:
            logger.warning("What is in use takes %s bytes more than %s=%s", f"{over:,}", MAX_SIZE, self._size)

    def evict(self, *, dry_run: bool) -> "tuple[list[eviction.Item], int]":
        """What was removed, and the bytes by which the rest is still too large."""
        from envkit._store import caches, eviction

        store = self._store
        items: list[eviction.Item] = [
            *map(eviction.with_disk_use, eviction.list_entries(store)),
            *map(_spare_new_shortcuts, eviction.list_parts(store)),
        ]
        room = self.limit() - caches.disk_use(store.own("pins")) - _FOLDERS_BYTES
        removed = eviction.evict(store, items, unused_for=None, max_size=room, dry_run=dry_run)
        over = max(0, sum(item.size for item in items) - sum(item.size for item in removed) - room)
        if not dry_run:
            with contextlib.suppress(OSError), open(self._flag, "wb") as flag:
                flag.write(b"" if over else os.fsencode(self._size))
        return removed, over

    def _enforce_with(self, variables: Mapping[str, str]) -> None:
        with caller.Call(variables=variables):  # they say where the caches are
            self.enforce()

    def _was_kept(self) -> bool:
        try:
            with open(self._flag, "rb") as flag:
                age = time.time() - os.fstat(flag.fileno()).st_mtime
                return abs(age) < _TRUSTED_SECONDS and flag.read() == os.fsencode(self._size)
        except OSError:
            return False


def _spare_new_shortcuts(part: "caches.Part") -> "caches.Part":
    """Or else, while the jobs alone are over the budget, each reuse would lose the record that makes it quick."""
    is_new = part.cache.kind == "shortcuts" and time.time() - part.last_used < _TRUSTED_SECONDS
    return part._replace(in_use=True) if is_new else part
