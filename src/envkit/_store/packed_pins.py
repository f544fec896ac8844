"""Remembered pins in one archive. `prune --all` may not forget them, but it need not keep a file for each."""

import contextlib
import os
import zipfile
import zlib

from envkit._model.files import replacing
from envkit._store.locking import Locks

_UNREADABLE = (OSError, KeyError, zipfile.BadZipFile, zlib.error)


def pack_pins(path: str, locks: Locks) -> None:
    """Move the loose pins beside the archive into it. On a full disk, or beside another prune, they stay."""
    folder = os.path.dirname(path)
    with contextlib.suppress(OSError), locks.if_free(f"{path}.lock") as free:
        names = [name for name in os.listdir(folder) if name.isalnum()] if free else []
        if not names:
            return
        loose = {name: _read(os.path.join(folder, name)) for name in names}
        with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in (_packed(path) | loose).items():
                archive.writestr(name, data)
        for name, data in loose.items():
            if _read(os.path.join(folder, name)) == data:  # or else it was refreshed meanwhile
                os.unlink(os.path.join(folder, name))


def packed_pins(archive: str, name: str) -> bytes | None:
    with contextlib.suppress(*_UNREADABLE), zipfile.ZipFile(archive) as packed:
        return packed.read(name)
    return None


def _packed(path: str) -> dict[str, bytes]:
    with contextlib.suppress(FileNotFoundError, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
    return {}


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
