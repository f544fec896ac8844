"""The packed layers that one Ray node keeps for the others. This module travels by value, and needs no envkit."""

import contextlib
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

CHUNK = 8 * 2**20


class Streams:
    """Each is held open, so that another job may remove its file. The folder keeps only the latest job's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, IO[bytes]] = {}

    def hold(self, layers: Collection[str]) -> list[str]:
        """Keep these and no others. Return those that are not here."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if self.folder.stat().st_uid != os.getuid():  # type: ignore[attr-defined, unused-ignore]
            raise PermissionError(f"{self.folder} belongs to another user")
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.name not in layers:
                    path.unlink()
                elif path.name not in self._files:
                    self._files[path.name] = path.open("rb")
        return [layer for layer in layers if layer not in self._files]

    def append(self, layer: str, chunk: bytes) -> None:
        """An empty chunk ends the stream."""
        if layer not in self._files:
            self._files[layer] = tempfile.NamedTemporaryFile(dir=self.folder, delete=False)  # noqa: SIM115
        file = self._files[layer]
        file.write(chunk)
        if not chunk:
            file.flush()
            os.fsync(file.fileno())
            with contextlib.suppress(FileNotFoundError):
                os.replace(file.name, self.folder / layer)

    def read(self, layer: str, offset: int) -> bytes:
        return os.pread(self._files[layer].fileno(), CHUNK, offset)  # type: ignore[attr-defined, no-any-return, unused-ignore]
