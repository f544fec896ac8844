"""Finding a whole entry, in the user's store or a shared one, and building one that is missing."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import StrPath, write_atomically
from envkit._model.folders import default_store
from envkit._store import locking
from envkit._store.entries import Entry, Notes, Slot, Verify
from envkit._store.inventory import Inventory

FORMAT = "v1"
MAX_SIZE = "ENVKIT_MAX_SIZE"
PACKED_PINS = "packed.zip"


class Draft(NamedTuple):
    """Where a build works. Programs that write to `path` must hold `locks`, and those that only run there `lease`,
    so that one which outlives the builder cannot meet the next build."""

    path: str
    notes: Notes
    lease: int
    locks: Sequence[int]


class Store:
    """The user's own store, and the shared ones behind it, which are only read. `deadline` limits `find`.

    A change to what the patterns in `writable` name is no damage.
    """

    def __init__(
        self,
        root: StrPath | None = None,
        shared: StrPath | Sequence[StrPath] | None = None,
        deadline: locking.Deadline | None = None,
        writable: Sequence[str] = (),
    ) -> None:
        if shared is None:
            shared = caller.environ().get("ENVKIT_SHARED_STORES", "").split(os.pathsep)
        self.root = _absolute(root or caller.environ().get("ENVKIT_STORE") or default_store())
        named: Sequence[StrPath] = [shared] if isinstance(shared, str | os.PathLike) else shared
        others = [_absolute(folder) for folder in named if folder]
        self._folders = [os.path.join(root, FORMAT) for root in dict.fromkeys([self.root, *others])]
        self._locks = [locking.Locks(folder) for folder in self._folders]
        self.locks = self._locks[0]
        self._deadline = deadline or locking.Deadline()
        self.writable = writable
        self._reported: set[str] = set()

    def own(self, *names: str) -> str:
        return os.path.join(self._folders[0], *names)

    def everywhere(self, *names: str) -> list[str]:
        """The same path in each store, the user's own first."""
        return [os.path.join(folder, *names) for folder in self._folders]

    def pins(self, name: str) -> Iterator[bytes]:
        """What each store remembers under this name, the user's own first."""
        for folder in self.everywhere("pins"):
            try:
                with open(os.path.join(folder, name), "rb") as file:
                    data: bytes | None = file.read()
            except OSError:
                data = None
                if os.path.exists(archive := os.path.join(folder, PACKED_PINS)):
                    from envkit._store.packed_pins import packed_pins

                    data = packed_pins(archive, name)
            if data is not None:
                yield data

    def remember(self, folder: str, name: str, data: bytes) -> None:
        """Write a small file if there is room and permission; without it, the next call only takes longer."""
        with contextlib.suppress(OSError):
            os.makedirs(self.own(folder), exist_ok=True)
            write_atomically(self.own(folder, name), data)

    def find(self, key: str, verify: Verify) -> Entry | None:
        """Lease and return a sound entry. This writes nothing that it cannot do without."""
        for locks, key_folder in zip(self._locks, self.everywhere("entries", key), strict=True):
            try:
                for slot in Slot.all_in(key_folder):
                    if entry := self._claim(slot, verify, locks):
                        return entry
            except OSError as error:
                self._warn_once(f"Cannot read {error.filename or key_folder}: {error.strerror}")
        return None

    def at(self, path: str, verify: Verify) -> Entry | None:
        """`find`, for the very entry at `path`, in whichever store that lies."""
        key_folder, generation = os.path.split(path)
        folder = os.path.dirname(os.path.dirname(key_folder))
        folders = self._folders if folder in self._folders else [*map(os.path.realpath, self._folders)]
        folder = folder if folder in folders else os.path.realpath(folder)
        locks = self._locks[folders.index(folder)] if folder in folders else locking.Locks(folder)
        try:
            return self._claim(Slot(key_folder, int(generation)), verify, locks) if generation.isdecimal() else None
        except OSError as error:
            self._warn_once(f"Cannot read {error.filename or key_folder}: {error.strerror}")
            return None

    def obtain(
        self,
        key: str,
        build: Callable[[Draft], Inventory],
        *,
        verify: Verify,
        deadline: locking.Deadline,
        details: Mapping[str, Any],
        needs: Sequence[Entry] = (),
    ) -> Entry:
        """Find the entry or build it. `details` go in its manifest; `needs` are entries that it depends on."""
        if entry := self.find(key, verify):
            return entry
        if any(character < " " or "\ud800" <= character <= "\udfff" for character in self.root):
            problem = "the store's path has a line break, a tab or a byte that is not text, which no script can name"
            raise bad_input(ascii(self.root), problem, "choose another folder with --store or ENVKIT_STORE")
        with self.explaining(), self.locks.exclusively(self.own("entries", key, "build.lock"), deadline) as build_lock:
            if entry := self.find(key, verify):
                return entry
            slot = self._vacant_slot(key)
            notes = Notes([slot.notes])
            with contextlib.ExitStack() as on_failure:
                lease = self.locks.share(slot.lease, deadline)
                assert lease is not None
                leases = [lease]
                on_failure.callback(locking.release, leases)
                on_failure.callback(slot.clear)
                inventory = build(Draft(slot.path, notes, leases[0], [build_lock, *leases]))
                header = slot.commit(inventory, details, needs)
                on_failure.pop_all()
        entry = Entry(slot, header, leases, notes)
        entry.built = True
        self._lease_needs(entry, "none")
        _mark_used(slot)
        return entry

    @contextlib.contextmanager
    def turn(self, name: str | None, deadline: locking.Deadline) -> Iterator[None]:
        """Let one process at a time do the work called `name`. In a store that cannot be written, all go ahead."""
        with contextlib.ExitStack() as held:
            if name:
                with contextlib.suppress(OSError):
                    held.enter_context(self.locks.exclusively(self.own("locks", name), deadline))
            yield

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a failure to write into a finding."""
        try:
            yield
        except OSError as error:
            where = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else self.root
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message = f"the disk is full: cannot write {where} ({error.strerror})"
                fixes = ("free some space, for example with `envkit prune`", "or choose another disk with --store")
                raise failure("disk-full", where, message, *fixes) from None
            raise failure(
                "store-unwritable",
                self.root,
                f"cannot write to the store at {self.root}: {error.strerror or error} ({where})",
                "choose a folder of your own with --store or ENVKIT_STORE",
                "name a read-only store with --shared-store or ENVKIT_SHARED_STORES",
            ) from None

    def _claim(self, slot: Slot, verify: Verify, locks: locking.Locks) -> Entry | None:
        if not os.path.exists(slot.manifest):
            return None
        own, leases = locks is self.locks, self._lease(slot, locks)
        if leases is None:
            return None
        with contextlib.ExitStack() as unless_sound:
            unless_sound.callback(locking.release, leases)
            header = slot.read_header()
            if header is None:
                return None
            if header["path"] != slot.path and os.path.realpath(header["path"]) != os.path.realpath(slot.path):
                self._warn_once(f"Passing over {slot.path}: it was built at {header['path']}, which its scripts name")
                return None
            spare = self.own("notes", header["id"])
            notes = Notes([slot.notes, spare]) if own else Notes([spare], read_only=[slot.notes])
            entry = Entry(slot, header, leases, notes)
            if damage := entry.damage(verify, self.writable) or self._lease_needs(entry, verify):
                self._warn_once(f"The environment at {slot.path} is damaged: {damage}")
                if own:
                    with contextlib.suppress(OSError):
                        slot.retire()  # so that a weaker check does not hand it out
                return None
            unless_sound.pop_all()
        _mark_used(slot)
        return entry

    def _lease(self, slot: Slot, locks: locking.Locks) -> list[int] | None:
        """None if the entry is being removed. A store that cannot be written may have to be used with no lease."""
        try:
            lease = locks.share(slot.lease, self._deadline, lambda: os.path.exists(slot.manifest))
        except EnvkitError as error:
            own = locks is self.locks and os.access(slot.lease, os.W_OK)
            if own or error.report.findings[0].code != "cannot-lock":
                raise
            self._warn_once(f"The file system of {slot.path} cannot lock, so a prune may not see it in use")
            return locking.share_on_this_node(slot.lease)
        return None if lease is None else [lease]

    def _lease_needs(self, entry: Entry, verify: Verify) -> str | None:
        for path in entry.needs.values():
            needed = self.at(path, verify)
            if needed is None:
                return f"{path}, which it needs, is gone"
            entry.leases += needed.leases
            entry.layers += needed.layers
        return None

    def _vacant_slot(self, key: str) -> Slot:
        """Clear what earlier builds left, and return the first generation that no job holds."""
        key_folder = self.own("entries", key)
        held = set()
        for slot in Slot.all_in(key_folder):
            slot.retire()
            with self.locks.if_free(slot.lease) as free:
                if free:
                    slot.clear()
                else:
                    held.add(slot.path)
        return next(slot for number in count() if (slot := Slot(key_folder, number)).path not in held)

    def _warn_once(self, message: str) -> None:
        import logging

        if message not in self._reported:
            self._reported.add(message)
            logging.getLogger(__name__).warning("%s", message)


def _mark_used(slot: Slot) -> None:
    with contextlib.suppress(OSError):
        os.utime(slot.lease)


def _absolute(path: StrPath) -> str:
    expanded = caller.expanduser(path)
    if expanded.partition(os.sep)[0] == "~":
        raise bad_input(expanded, "there is no home folder for ~ to stand for", "give the store's full path")
    return caller.abspath(expanded)
