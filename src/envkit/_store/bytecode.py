"""Removing `.pyc` files that were cut short.

On a full disk, most Pythons keep the part of a `.pyc` that they could write. Its header is sound, so it is never
compiled again, and every later import of that module fails.
"""

import marshal
import os
import sys
from collections.abc import Iterable, Mapping

# Each `__pycache__` of an environment, with its change time when its files were last found whole.
Checked = Mapping[str, int]

_HEADER_BYTES = 16
_BLOCK_BYTES = 512
_SLACK_NS = 2 * 10**9  # a file is written a moment before it is renamed into its folder
_TIMEOUT = 600
_PRINT_BROKEN = f"""
import marshal, sys
for number, path in enumerate(sys.stdin.buffer.read().split(b"\\0")):
    try:
        with open(path, "rb") as file:
            data = file.read()
        if sys.implementation.cache_tag.encode() in path.rpartition(b"__pycache__")[2]:
            marshal.loads(data[{_HEADER_BYTES}:])
    except OSError:
        pass
    except Exception:
        print(number)
"""


def is_unchanged(root: str, checked: Checked) -> bool:
    """Whether no bytecode was written since. Python renames each new file into place, which changes its folder."""
    try:
        return all(os.lstat(f"{root}/{folder}").st_ctime_ns == changed for folder, changed in checked.items())
    except OSError:
        return False


def remove_broken(root: str, folders: Iterable[str], checked: Checked, *, whole_blocks_only: bool = False) -> Checked:
    """Read the bytecode in `folders` that is newer than `checked` says, and delete what does not load.

    A full disk ends a file at the end of a block, so `whole_blocks_only` finds what that did and reads next to nothing.
    Raises `OSError` if a broken file cannot be deleted.
    """
    now: dict[str, int] = {}
    suspects = []
    for folder in folders:
        try:
            now[folder] = os.lstat(f"{root}/{folder}").st_ctime_ns
            if now[folder] != checked.get(folder):
                with os.scandir(f"{root}/{folder}") as listing:
                    files = [
                        (file.path, file.stat()) for file in listing if file.name.endswith(".pyc") and file.is_file()
                    ]
                new = [file for file in files if file[1].st_ctime_ns > checked.get(folder, 0) - _SLACK_NS]
                suspects += [path for path, status in new if not (whole_blocks_only and status.st_size % _BLOCK_BYTES)]
        except OSError:
            continue
    ours = {path for path in suspects if f".{sys.implementation.cache_tag}." in os.path.basename(path)}
    for path in [*filter(_is_broken, ours), *_broken_for(root, [path for path in suspects if path not in ours])]:
        import logging

        logging.getLogger(__name__).warning("Removing %s, which was cut short, as a full disk leaves it", path)
        try:
            os.unlink(path)
        except FileNotFoundError:
            continue
    return now


def _is_broken(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            marshal.loads(file.read()[_HEADER_BYTES:])
    except OSError:
        return False
    except (EOFError, ValueError, TypeError):
        return True
    return False


def _broken_for(root: str, paths: list[str]) -> list[str]:
    """Only the Python that wrote a `.pyc` can read it, so the environment's own is asked about another version's."""
    places = (os.path.join(root, name) for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    if not paths or not (python := next(filter(os.path.exists, places), None)):
        return []
    import subprocess

    from envkit._model.process import run_to_end

    try:
        command, listed = [python, "-I", "-S", "-B", "-c", _PRINT_BROKEN], os.fsencode("\0".join(paths))
        answer = run_to_end(command, input=listed, capture_output=True, timeout=_TIMEOUT, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [paths[int(number)] for number in answer.split() if number.isdigit()]
