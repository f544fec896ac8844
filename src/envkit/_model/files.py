"""Reading users' files and writing ours, the same way everywhere."""

import codecs
import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from envkit._model.errors import EnvkitError, bad_input
from envkit._model.temporary import temporary_name

StrPath = str | os.PathLike[str]

MEGABYTE = 1_000_000


def read_bytes(path: StrPath, *, limit: int) -> bytes:
    """Return a file's bytes, or raise an input error if it is unreadable or longer than `limit`."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise bad_input(os.fspath(path), f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit:
        raise bad_input(os.fspath(path), f"larger than the limit of {limit // MEGABYTE} MB")
    return data


def decode(data: bytes) -> str:
    """Return text as editors and PowerShell save it; a byte that is not UTF-8 becomes U+FFFD."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: StrPath, *, limit: int) -> str:
    return decode(read_bytes(path, limit=limit))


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
