"""A local project is built where it lies, as pip does it: its git history and its neighbours may be part of it.

So nothing holds its files still. This tells what they are, and whether a wheel was really made of them.
"""

import contextlib
import hashlib
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from envkit._model import caller
from envkit._model.files import MEGABYTE, read_text
from envkit._model.process import run_engine
from envkit._model.trees import CODE, NATIVE_CODE, PACKAGING_FILES, source_files
from envkit._store.inventory import digest_of, file_sha256, stamp

_RECIPES = (*PACKAGING_FILES, "CMakeLists.txt", "meson.build", "Cargo.toml", "MANIFEST.in")
_BINARIES = (".so", ".pyd", ".dylib")
_VERSION_FROM_GIT = r"setuptools.scm|hatch.vcs|versioneer|versioningit|dynamic.versioning|\bpbr\b|\"scm\""


class Snapshot:
    """A project's files at one moment. `earlier` spares reading those that have not been touched since."""

    def __init__(self, root: Path, editable: bool, earlier: "Snapshot | None" = None) -> None:
        self._root, self._editable = root, editable
        self._files: dict[str, tuple[int, str]] = {}
        for name in source_files(str(root)):
            if not editable or _shapes_an_editable(name):
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    now, known = stamp(os.stat(root / name)), earlier._files.get(name) if earlier else None
                    self._files[name] = (
                        known if known and known[0] == now != 0 else (now, file_sha256(f"{root}/{name}"))
                    )
        # An editable install may load its binaries from `build`, and setuptools' may rely on its egg-info.
        output = sorted(map(str, [*root.glob("build/*"), *root.glob("*.egg-info")])) if editable else []
        self.digest = digest_of([(name, digest) for name, (_, digest) in self._files.items()], output, _history(root))

    def again(self) -> "Snapshot":
        return Snapshot(self._root, self._editable, self)

    def doubts(self, before: "Snapshot", wheel: Path) -> set[str]:
        """The files touched since `before`, by the build or by a person, that `wheel` may hold in another state."""
        touched = {name for name, _ in before._files.items() ^ self._files.items()}
        if self._editable or wheel.suffix != ".whl":
            touched = {name for name in touched if name.endswith((*NATIVE_CODE, *_RECIPES)) and name in before._files}
        elif touched:
            touched = set(self._not_as_packed(touched, before, wheel))
        return {name for name in touched if not self._is_cythons(name)}

    def same_content(self, before: "Snapshot", names: set[str]) -> bool:
        return all(self._files.get(name, (0, ""))[1] == before._files.get(name, (0, ""))[1] for name in names)

    def _not_as_packed(self, names: set[str], before: "Snapshot", wheel: Path) -> Iterator[str]:
        with zipfile.ZipFile(wheel) as archive:
            members: dict[str, list[str]] = {}
            for member in archive.namelist():
                members.setdefault(member.rpartition("/")[2], []).append(member)
            for name in names:
                packed = {hashlib.sha256(archive.read(one)).hexdigest() for one in members.get(Path(name).name, ())}
                if name in self._files and self._files[name][1] in packed:
                    continue
                if packed or name.endswith((*CODE, *_RECIPES) if name in before._files else ".py"):
                    yield name

    def _is_cythons(self, name: str) -> bool:
        return name.endswith((".c", ".cpp")) and f"{name.rpartition('.')[0]}.pyx" in self._files


def _shapes_an_editable(name: str) -> bool:
    return name.endswith((*CODE, *_RECIPES, *_BINARIES)) or name.lower().startswith(("requirements", "version"))


def _history(root: Path) -> str:
    """Where git stands, for a project that takes its version from there."""
    texts = (read_text(root / name, limit=10 * MEGABYTE) for name in PACKAGING_FILES if (root / name).is_file())
    if any(re.search(_VERSION_FROM_GIT, text) for text in texts):
        with contextlib.suppress(FileNotFoundError):
            return run_engine(
                "git", ["git", "describe", "--tags", "--always", "--long"], caller.environ(), cwd=root
            ).stdout
    return ""
