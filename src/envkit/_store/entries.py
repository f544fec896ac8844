"""One generation of one key on disk: its folder, manifest, lease and notes."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from envkit._model.files import write_atomically
from envkit._model.quick import dump_json, load_json
from envkit._model.temporary import remove_tree as remove_tree
from envkit._store import bytecode
from envkit._store.inventory import FOLDER, Inventory, digest_of
from envkit._store.locking import release
from envkit._store.stamps import are_unchanged

Verify = Literal["none", "stat", "hash"]

_STAMP_BYTES = 8


class Slot:
    """The place of an entry, whole or not. A key has several generations only while a damaged one is in use."""

    def __init__(self, key_folder: str, generation: int) -> None:
        self.key = os.path.basename(key_folder)
        self.path = os.path.join(key_folder, str(generation))
        self.manifest = f"{self.path}.manifest"
        self.lease = f"{self.path}.lease"
        self.notes = f"{self.path}.notes"

    @classmethod
    def all_in(cls, key_folder: str) -> "list[Slot]":
        try:
            stems = {name.partition(".")[0] for name in os.listdir(key_folder) if not name.endswith(".lease")}
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [cls(key_folder, number) for number in sorted(int(stem) for stem in stems if stem.isdecimal())]

    def read_header(self) -> dict[str, Any] | None:
        """The manifest's first line, or None if there is no readable manifest."""
        try:
            with open(self.manifest, "rb") as manifest:
                header = load_json(manifest.readline())
        except (FileNotFoundError, ValueError):
            return None
        return header if isinstance(header, dict) and header.keys() >= {"id", "path", "size", "needs"} else None

    def commit(self, inventory: Inventory, details: Mapping[str, Any], needs: "Sequence[Entry]") -> dict[str, Any]:
        header = {
            "id": os.urandom(12).hex(),
            "path": self.path,
            "size": inventory.size,
            "needs": {entry.key: entry.path for entry in needs},
            "details": dict(details),
        }
        os.makedirs(self.notes, exist_ok=True)
        write_atomically(os.path.join(self.notes, "stamps"), _packed(inventory.stamps))
        write_atomically(os.path.join(self.notes, "paths"), _joined(inventory.contents))
        checked = bytecode.remove_broken(self.path, _bytecode_folders(inventory), {}, whole_blocks_only=True)
        write_atomically(os.path.join(self.notes, "bytecode"), dump_json(checked))
        lines = (header, list(inventory.contents), list(inventory.contents.values()))
        write_atomically(self.manifest, b"".join(dump_json(line) + b"\n" for line in lines))
        return header

    def retire(self) -> None:
        """No manifest, no environment. The files stay for whoever still holds the lease."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.manifest)

    def clear(self) -> None:
        """Delete all but the lease. The caller holds that, exclusively or as the builder."""
        self.retire()
        folder, generation = os.path.split(self.path)
        for name in os.listdir(folder):
            if name.lstrip(".").partition(".")[0] == generation and not name.endswith(".lease"):
                remove_tree(os.path.join(folder, name))


class Notes:
    """Small facts that spare work, kept beside an entry or, where that is read-only, in the user's own store."""

    def __init__(self, folders: Sequence[str], read_only: Sequence[str] = ()) -> None:
        self._folders = folders
        self._read_only = read_only

    def read(self, name: str) -> bytes | None:
        for folder in [*reversed(self._folders), *self._read_only]:
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as note:
                return note.read()
        return None

    def write(self, name: str, data: bytes = b"") -> None:
        """Keep a note if there is room and permission; without it, the work is only done again."""
        for folder in self._folders:
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)
                write_atomically(os.path.join(folder, name), data)
                return


class Entry:
    """A whole entry, leased until `close()`. `leases` are its own and those of the entries it needs.

    `layers` are this entry and then all those that it needs, directly or not.
    """

    def __init__(self, slot: Slot, header: Mapping[str, Any], leases: list[int], notes: Notes) -> None:
        self.slot = slot
        self.key = slot.key
        self.path: str = header["path"]
        self.details: Mapping[str, Any] = header.get("details", {})
        self.needs: Mapping[str, str] = header["needs"]
        self.leases = leases
        self.notes = notes
        self.built = False
        self.layers = [self]
        self.before_close: Callable[[], object] | None = None

    def close(self) -> None:
        last_step, self.before_close = self.before_close, None
        try:
            if last_step:
                last_step()
        finally:
            release(self.leases)

    def damage(self, verify: Verify, writable: Sequence[str] = ()) -> str | None:
        """What is wrong with the files, in words, or None. Those that match `writable` do not count."""
        if not os.path.isdir(self.path):
            return "its folder was deleted"
        if verify == "none":
            return None
        # Stamps that pass over a change must not serve a caller who has not allowed it.
        name = f"stamps-{digest_of(*writable)}" if writable else "stamps"
        noted = self.notes.read(name) or self.notes.read("stamps") or b""
        listed = self.notes.read("paths") or b""  # quicker to read than the manifest
        checked = self._checked_bytecode() if verify == "stat" else None
        if checked is not None and are_unchanged(self.path, listed, noted):
            return None if bytecode.is_unchanged(self.path, checked) else self._mend_bytecode(checked, checked)
        try:
            inventory = self._inventory(noted if verify == "stat" else b"")
        except (FileNotFoundError, ValueError, TypeError):
            return "its manifest is unreadable"
        from envkit._store import writable as allowed

        def is_exempt(path: str) -> bool:
            is_new = path not in inventory.contents
            return allowed.is_writable(writable, path) or (
                is_new and allowed.holds_only_writable(self.path, writable, path)
            )

        if changes := inventory.changes(self.path, is_exempt if writable else None):
            (path, how), more = changes[0], f", with {len(changes) - 1} more" if changes[1:] else ""
            return f"{path} was {how}{more}{allowed.hint(changes)}"
        # What only another user can write is that user's to mend, unless every byte was asked for.
        folders = _bytecode_folders(inventory) if verify == "hash" or os.access(self.path, os.W_OK) else ()
        if problem := self._mend_bytecode(folders, checked or {}):
            return problem
        if (fresh := _packed(inventory.stamps)) != noted:
            self.notes.write(name, fresh)
        if listed != _joined(inventory.contents):
            self.notes.write("paths", _joined(inventory.contents))
        return None

    def changes(self) -> list[tuple[str, str]]:
        """Each path that was "changed", "deleted" or "added" since the entry was built."""
        return self._inventory(self.notes.read("stamps") or b"").changes(self.path)

    def contents(self) -> Mapping[str, str]:
        """Each path with its content, as the manifest has it."""
        return self._inventory(b"").contents

    def _inventory(self, noted: bytes) -> Inventory:
        stamps = [] if len(noted) % _STAMP_BYTES else memoryview(noted).cast("q").tolist()
        with open(self.slot.manifest, "rb") as manifest:
            manifest.readline()
            paths = load_json(manifest.readline())
            return Inventory(dict(zip(paths, load_json(manifest.readline()), strict=True)), stamps)

    def _checked_bytecode(self) -> bytecode.Checked | None:
        if not os.access(self.path, os.W_OK):
            return {}
        try:
            return dict(load_json(self.notes.read("bytecode") or b""))
        except (ValueError, TypeError):
            return None

    def _mend_bytecode(self, folders: Iterable[str], checked: bytecode.Checked) -> str | None:
        try:
            now = bytecode.remove_broken(self.path, folders, checked)
        except OSError as error:
            return f"{os.path.relpath(error.filename, self.path)} is cut short, and cannot be deleted"
        self.notes.write("bytecode", dump_json(now))
        return None


def _bytecode_folders(inventory: Inventory) -> list[str]:
    return [f"{path}/__pycache__" for path, content in inventory.contents.items() if content == FOLDER]


def _joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("\0".join(paths))


def _packed(stamps: Sequence[int]) -> bytes:
    from array import array

    return array("q", [stamp % 2**63 for stamp in stamps]).tobytes()
