"""The commands that mend a lock, and what the command in a compiled file's header tells."""

import os
import re
import shlex
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from envkit._model import caller
from envkit._model.files import StrPath
from envkit._model.urls import is_address

_HEADER = re.compile(r"^# +((?:pip-compile|uv pip compile|uv export|envkit lock)\b.{0,2000})$", re.MULTILINE)
_NOT_A_SOURCE = re.compile(r"-[ocb]|--(output-file|format|config|(build-)?constraints?|overrides?|excludes?)")
_PART_OF_A_PROJECT = ("--only-", "--package", "--script", "--pro", "--directory", "--no-emit-package", "--prune")


class Header(NamedTuple):
    command: str = ""
    sources: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


def read_header(text: str) -> Header:
    match = _HEADER.search(text, 0, 3000)
    if not match:
        return Header()
    words = [word.strip("'\"") for word in re.sub(r"(--[\w-]+)=", r"\1 ", match[1]).split()]
    pairs = list(pairwise(words))
    files = [
        word for flag, word in pairs if word.endswith((".in", ".txt", ".toml")) and not _NOT_A_SOURCE.fullmatch(flag)
    ]
    if words[:2] == ["uv", "export"] and not any(word.startswith(_PART_OF_A_PROJECT) for word in words):
        files = ["pyproject.toml"]
    extras, groups = (
        ["*"] if f"--all-{kind}s" in words else [word for flag, word in pairs if flag == f"--{kind}"]
        for kind in ("extra", "group")
    )
    # Quoted afresh: the header is someone else's text, and a fix gets pasted into a shell.
    command = shlex.join(word.strip("'\"") for word in match[1].split())
    return Header(command, tuple(files), tuple(extras), tuple(groups))


def find_sources(names: Iterable[str], lock: Path) -> list[Path]:
    """A header's paths start where the tool was run, which is the lock's folder or one above it."""
    found = (
        next((up / name for up in lock.parents if os.path.isfile(up / name)), lock.parent / name) for name in names
    )
    return [path for path in dict.fromkeys(Path(os.path.normpath(path)) for path in found) if path != lock]


def shown(path: StrPath) -> str:
    """A path as short as it can be given from the working folder."""
    if is_address(path):
        return str(path)
    absolute = Path(caller.abspath(path))
    return str(absolute.relative_to(Path(caller.cwd())) if absolute.is_relative_to(Path(caller.cwd())) else absolute)


def argument(path: StrPath) -> str:
    """A path as one word of a command."""
    text = shown(path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def in_folder(command: str, flag: str, lock: Path) -> str:
    return command if lock.parent == Path(caller.cwd()) else f"{command} {flag} {argument(lock.parent)}"
