"""Which files of a local project count as its source."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from envkit._model import caller

NATIVE_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f", ".f90", ".cmake")
CODE = (".py", ".pyi", *NATIVE_CODE)

PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")

_BUILD_OUTPUT = ("build", "dist")
# What marks a folder as an environment, a cache or a store.
_NOT_SOURCE = ({"pyvenv.cfg"}, {"conda-meta"}, {"CACHEDIR.TAG"}, {"entries", "locks"})
_NAMED_ELSEWHERE = r"""(?i)(?<![^\s"'=:])(?:(?:\.\./)+\w[\w./-]*|\.[\w.-]{0,30}version[\w.-]*(?=["'\s]))"""
_MOST_LINKED_FILES = 2000
_MOST_LINKED_BYTES = 100_000_000


def source_files(root: str) -> Iterator[str]:
    """The files under `root`, by name, less hidden ones, build output, caches and environments.

    Then come those that its packaging names outside it, or as a hidden version file. Stores depend on this order.
    """
    yield from _files_in(root, "", ())
    named: set[str] = set()
    for path in filter(os.path.isfile, (os.path.join(root, name) for name in PACKAGING_FILES)):
        with open(path, encoding="utf-8", errors="replace") as file:
            named.update(re.findall(_NAMED_ELSEWHERE, file.read(1_000_000)))
    for name in sorted(named):
        path = os.path.join(root, name)
        if os.path.isfile(path):
            yield name
        elif (
            os.path.isdir(path) and os.access(path, os.R_OK) and not set(os.listdir(path)).intersection(PACKAGING_FILES)
        ):
            yield from _linked_files(root, name.rstrip("/") + "/", (os.path.realpath(root),))  # but no other project


def _files_in(root: str, folder: str, links: tuple[str, ...]) -> Iterator[str]:
    """`links` are the real places of the symbolic links that led to `folder`."""
    caller.check()
    with os.scandir(os.path.join(root, folder)) as listing:
        children = {child.name: child for child in listing}
    if folder and any(marks <= children.keys() for marks in _NOT_SOURCE):
        return
    for name, child in sorted(children.items()):
        if name.startswith(".") or name == "__pycache__" or name.endswith(".egg-info"):
            continue
        if child.is_symlink() and not os.path.exists(child.path):
            continue
        if child.is_file():
            yield folder + name
        elif child.is_dir() and (folder or name not in _BUILD_OUTPUT) and os.access(child.path, os.R_OK | os.X_OK):
            walk = _linked_files if child.is_symlink() else _files_in
            yield from walk(root, f"{folder}{name}/", links)


def _linked_files(root: str, folder: str, links: tuple[str, ...]) -> Iterator[str]:
    """Links often lead to data sets, so of a large folder only the code counts, if its first files hold any."""
    link = os.path.join(root, folder.rstrip("/"))
    here, target = os.path.realpath(os.path.dirname(link)), os.path.join(os.path.realpath(link), "")
    if any(os.path.join(place, "").startswith(target) for place in (here, *links)):
        return  # it leads back to a folder that is being read
    files = _files_in(root, folder, (*links, here))
    first = list(islice(files, _MOST_LINKED_FILES))
    sizes = (os.path.getsize(os.path.join(root, name)) for name in first)
    if len(first) < _MOST_LINKED_FILES and sum(sizes) < _MOST_LINKED_BYTES:
        yield from first
    elif any(name.endswith(CODE) for name in first):
        yield from (name for name in (*first, *files) if name.endswith(CODE))
