"""Built wheels, kept under all that shaped them. Losing this cache costs only time.

A build is one folder, renamed into place whole and never changed, so a reader needs no lock and a kill leaves nothing
half written. Builders of one source take turns, so that it is compiled once.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from envkit._model.folders import cache_folder
from envkit._model.temporary import remove_tree, temporary_folder
from envkit._store.caches import mark_used
from envkit._store.inventory import file_sha256
from envkit._store.locking import Deadline
from envkit._store.store import Store

Against = Mapping[str, str | None]

_NOTE = "build.json"
_SUPERSEDED_SECONDS = 86400


class Built(NamedTuple):
    """A wheel, or just its METADATA. `commit` is that of a repository."""

    path: Path
    sha256: str
    commit: str | None = None


class WheelCache:
    """Builds are filed by their `source`, and there by the `key` of everything else."""

    def __init__(self) -> None:
        self._store = Store(cache_folder("builds"), ())  # for its locks, which suit any file system

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder to build in, on the cache's own disk: the system's temporary files may be held in memory."""
        with self._store.explaining():
            os.makedirs(self._store.own("work"), exist_ok=True)
            with temporary_folder(self._store.own("work")) as folder:
                yield Path(folder)

    def turn(self, source: str) -> contextlib.AbstractContextManager[None]:
        return self._store.turn(source, Deadline())

    def find(self, source: str, key: str, holds: Callable[[Against], bool]) -> Built | None:
        """A sound build, for which what it was built against still `holds`."""
        for folder in sorted(Path(self._store.own("wheels", source)).glob(f"{key}-*")):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                note = json.loads((folder / _NOTE).read_bytes())
                if holds(note["against"]):
                    mark_used(folder)
                    if file_sha256(str(folder / note["file"])) == note["sha256"]:
                        return Built(folder / note["file"], note["sha256"])
        return None

    def keep(self, source: str, key: str, file: Path, against: Against) -> Built:
        """Take over `file`, with the scratch folder that it lies in."""
        sha256 = file_sha256(str(file))
        (file.parent / _NOTE).write_text(json.dumps({"file": file.name, "sha256": sha256, "against": against}))
        folder = Path(self._store.own("wheels", source, f"{key}-{os.urandom(4).hex()}"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        file.parent.rename(folder)
        return Built(folder / file.name, sha256)

    def drop_unused(self, source: str) -> None:
        """Every edit of a local project leaves a wheel behind."""
        for folder in Path(self._store.own("wheels", source)).glob("*"):
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > _SUPERSEDED_SECONDS:
                    remove_tree(str(folder))
