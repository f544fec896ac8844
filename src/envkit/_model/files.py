"""Reading users' files and writing ours, the same way everywhere."""

import codecs
import contextlib
import os
import re
import sys
from _thread import get_ident
from collections.abc import Iterator
from typing import Any, BinaryIO

from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.temporary import temporary_name

StrPath = caller.StrPath

MEGABYTE = 1_000_000
MOST_KEY_PARTS = 100  # tomllib's memory grows with the square of this: 40,000 parts take 2 GB
_LONG_KEY = rf"""(?:^|[\[{{,])[ \t]*(?:(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')[ \t]*\.[ \t]*){{{MOST_KEY_PARTS}}}"""
_SYNTAX_FIXES = {
    "\0": "save it as UTF-8",
    "<<<<<<<": "finish the merge: it holds git's conflict markers",
    "```": "remove the ``` lines that came with pasted text",
    "\xa0": "retype the no-break spaces that came with pasted text",
    "\N{LEFT DOUBLE QUOTATION MARK}": "retype the curly quotes that came with pasted text",
}
_held: dict[int, dict[str, bytes]] = {}  # by thread


@contextlib.contextmanager
def holding(contents: dict[str, bytes]) -> Iterator[None]:
    """In the block, this thread reads a file from `contents`, by its real path. One that is not there yet is added."""
    _held[get_ident()] = contents
    try:
        yield
    finally:
        del _held[get_ident()]


def read_bytes(path: StrPath, *, limit: int) -> bytes:
    """Return a file's bytes, or raise an input error if it is unreadable or longer than `limit`."""
    contents = _held.get(get_ident())
    if contents is None or "\0" in os.fspath(path):
        return _from_disk(path, limit)
    if (real := os.path.realpath(caller.anchored(path))) not in contents:
        contents[real] = _from_disk(path, limit)
    return contents[real]


def _from_disk(path: StrPath, limit: int) -> bytes:
    try:
        with open(caller.anchored(path), "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise bad_input(os.fspath(path), f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit:
        raise bad_input(os.fspath(path), f"larger than the limit of {limit // MEGABYTE} MB")
    return data


def open_local(path: StrPath) -> BinaryIO:
    try:
        return open(path, "rb")
    except OSError as error:
        raise bad_input(os.fspath(path), f"cannot read it: {error.strerror}") from None


def decode(data: bytes) -> str:
    """Return text as editors and PowerShell save it; a byte that is not UTF-8 becomes U+FFFD."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    return data.removeprefix(codecs.BOM_UTF8).decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: StrPath, *, limit: int) -> str:
    return decode(read_bytes(path, limit=limit))


def syntax_fixes(text: str) -> list[str]:
    """The usual causes of a syntax error that `text` shows signs of. A parser says only where it stopped."""
    uncommented = re.sub("#.*", "", text)
    return [fix for sign, fix in _SYNTAX_FIXES.items() if sign in uncommented]


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """Read a TOML document, or raise an input error that names `source`."""
    if sys.version_info >= (3, 11):  # imported here, since a reuse reads no TOML
        import tomllib
    else:
        import tomli as tomllib

    if any(line.count(".") >= MOST_KEY_PARTS and re.search(_LONG_KEY, line) for line in text.split("\n")):
        raise bad_input(source, f"a dotted key has more than the limit of {MOST_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise bad_input(source, f"not valid TOML: {error}", *syntax_fixes(text)) from None


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path`, whole, only if the block ends without an error."""
    from pathlib import Path  # which a reuse does without

    destination = Path(os.path.realpath(path))
    if os.path.exists(path) and not destination.is_file():  # /dev/stdout, a pipe: nothing to replace
        with open(path, "wb") as stream:
            yield stream
        return
    partial = destination.with_name(f".{destination.name[:48]}.{temporary_name(str(destination.parent))}.part")
    try:
        with open(partial, "xb") as file:
            yield file
        with contextlib.suppress(FileNotFoundError):
            partial.chmod(destination.stat().st_mode)
        os.replace(partial, destination)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: StrPath, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_result(path: StrPath, data: bytes) -> None:
    """Write a file that the user named, atomically, or raise an input error."""
    try:
        write_atomically(path, data)
    except OSError as error:
        raise bad_input(os.fspath(path), f"cannot write it: {error.strerror}") from None


def not_replaceable(path: StrPath, kind: str) -> EnvkitError:
    """The error for an output that would overwrite a file of another kind."""
    return bad_input(
        os.fspath(path), f"it exists, and is not {kind}", "give the output another name, or delete this file"
    )
