"""Copies of the Python commands from below that start the top layer's Python, and so see its packages."""

import base64
import glob
import hashlib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from envkit._model.layout import python_in

# An installer's two ways to name a Python; the first is for a path that is long or has spaces.
_SHEBANG = re.compile(
    rb"#!/bin/sh\n'''exec' (?P<quoted>.+) \"\$0\" \"\$@\"(?:\n' '''| #''')\n|#! ?(?P<plain>[^\r\n]+)\r?\n"
)
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?w?")
_LONGEST_SHEBANG = 127


def retargeted(script: str, folder: str, is_below: Callable[[str], bool]) -> bytes | None:
    """The text of `script` for the environment at `folder`; None unless it names a Python that `is_below`."""
    try:
        with open(script, "rb") as file:
            text = b"#!" + file.read() if file.read(2) == b"#!" else b""
    except OSError:
        return None
    named = interpreter_of(text)
    if named is None:
        return None
    (python, *options), end = named
    if not (_PYTHON.fullmatch(os.path.basename(python)) and is_below(python)):
        return None
    return _shebang(python_in(folder), options) + text[end:]


def interpreter_of(script: bytes) -> tuple[list[str], int] | None:
    """The program that a script names, with its options, and where the lines that say so end."""
    match = _SHEBANG.match(script)
    if match is None:
        return None
    try:
        words = shlex.split(os.fsdecode(match["quoted"])) if match["quoted"] else os.fsdecode(match["plain"]).split()
    except ValueError:
        return None
    return (words, match.end()) if words else None


def _shebang(python: str, options: list[str]) -> bytes:
    line = os.fsencode(" ".join([f"#!{python}", *options]))
    if len(line) <= _LONGEST_SHEBANG and " " not in python:
        return line + b"\n"
    quoted = "'" + python.replace("'", "'\"'\"'") + "'"
    return b"#!/bin/sh\n'''exec' %b \"$0\" \"$@\"\n' '''\n" % os.fsencode(" ".join([quoted, *options]))


def amended_records(below: str, sites: Iterable[str], commands: Mapping[str, bytes]) -> dict[str, bytes]:
    """The RECORDs and conda's records under `below` that list one of `commands`, with the hashes of the copies.

    All paths start at the environment's folder.
    """
    swaps = [
        swap
        for path, text in commands.items()
        for swap in zip(_spellings(Path(below, path).read_bytes()), _spellings(text), strict=True)
    ]
    patterns = [*(f"{glob.escape(site)}/*.dist-info/RECORD" for site in sites), "conda-meta/*.json"]
    records = {}
    for path in (path for pattern in patterns for path in glob.glob(pattern, root_dir=below)) if swaps else ():
        text = original = Path(below, path).read_bytes()
        for old, new in swaps if b"bin/" in text else ():
            text = text.replace(old, new)
        if text != original:
            records[path] = text
    return records


def _spellings(content: bytes) -> tuple[bytes, bytes]:
    """A file as a RECORD describes it, and as conda does."""
    digest = hashlib.sha256(content).digest()
    return b"%b,%d" % (base64.urlsafe_b64encode(digest).rstrip(b"="), len(content)), digest.hex().encode()
