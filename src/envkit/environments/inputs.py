"""The files behind a request, recorded so that a change to any of them is cheap to notice."""

import contextlib
import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

from envkit._model.files import decode
from envkit._model.secrets import without_logins
from envkit._model.trees import PACKAGING_FILES, source_files
from envkit._store.inventory import digest_of, file_sha256, same_stamp, stamp

Kind = Literal["text", "processor", "file", "package", "link", "glob", "project", "editable", "site"]

ABSENT = "absent"

_LONGEST_TEXT = 100_000_000


class Input(NamedTuple):
    """A `text` is read every time, a `link` followed and a `glob` matched. The rest are read if their stamp moves."""

    kind: Kind
    path: str
    stamp: int
    digest: str

    @classmethod
    def observe(cls, kind: Kind, path: str, known_digest: str | None = None) -> "Input":
        return cls(kind, path, _stamp(kind, path), known_digest or _digest(kind, path))

    def again(self) -> "Input":
        """The same input as it is now. A package's file that was tidied away still counts as it was."""
        if self.kind not in ("text", "processor", "link", "glob") and same_stamp(
            self.stamp, _stamp(self.kind, self.path)
        ):
            return self
        now = self.observe(self.kind, self.path)
        return self if self.kind == "package" and now.digest == ABSENT else now

    def packaging_written_between(self, start: int, end: int) -> bool:
        """Whether it is a project, and what states its dependencies was written between these times in nanoseconds."""
        with contextlib.suppress(OSError):
            names = _project_files("editable", self.path) if self.kind in ("project", "editable") else ()
            return any(start <= os.stat(os.path.join(self.path, name)).st_ctime_ns <= end for name in names)
        return False


def _stamp(kind: Kind, path: str) -> int:
    try:
        if kind in ("file", "package"):
            return stamp(os.stat(path))
        if kind in ("project", "editable", "site"):
            stamps = [(name, stamp(os.stat(os.path.join(path, name)))) for name in _project_files(kind, path)]
            return int(digest_of(stamps)[:15], 16) if all(value for _, value in stamps) else 0
    except OSError:
        pass
    return 0


def _digest(kind: Kind, path: str) -> str:
    try:
        if kind == "link":
            return os.path.realpath(path)
        if kind == "processor":
            with open(path, "rb") as file:
                return digest_of(next((line for line in file if line.startswith(b"flags")), b""))
        if kind == "glob":
            import glob

            return digest_of(sorted(glob.glob(path, recursive=True)))
        if kind in ("file", "package"):
            return file_sha256(path)
        if kind == "text":
            with open(path, "rb") as file:
                text = decode(file.read(_LONGEST_TEXT))
            return digest_of(without_logins(text))
        return digest_of([(name, _digest("file", os.path.join(path, name))) for name in _project_files(kind, path)])
    except OSError:
        return ABSENT


def _project_files(kind: Kind, root: str) -> Iterable[str]:
    """An editable project's code is live, so only what describes its packaging counts."""
    if kind == "project":
        return source_files(root)
    names = sorted(os.listdir(root))
    if kind == "site":
        return _install_records(root, names)
    return [name for name in names if name in PACKAGING_FILES or name.lower().startswith(("requirements", "version"))]


def _install_records(folder: str, names: Iterable[str]) -> list[str]:
    """The files in a folder of packages, or of conda's records, that every install and removal there changes."""
    records = []
    for name in names:
        if name.endswith((".dist-info", ".egg-info", "EGG-INFO")) and os.path.isdir(path := os.path.join(folder, name)):
            records += [f"{name}/{file}" for file in sorted({"METADATA", "PKG-INFO", "RECORD"} & {*os.listdir(path)})]
        elif name.endswith(".json" if folder.endswith("conda-meta") else (".egg-info", ".egg-link", ".pth")):
            records.append(name)
    return records
