"""Writing members as gzipped tar: compressed on all cores, in a few megabytes of memory."""

import hashlib
import os
import struct
import tarfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import BinaryIO

from envkit._model.errors import failure
from envkit._model.threads import Pool
from envkit._store.inventory import FOLDER
from envkit.shipping.portable.tree import Member

# A gzip header with a comment, which is the format's name and version.
GZIP_START = b"\x1f\x8b\x08\x10\0\0\0\0\0\x03envkit-pack 1\0"
_BLOCK = 1 << 20
_PART = 24 << 20
_LEVEL = 3  # a third of the usual level's time, for a tenth more bytes
_THREADS = min(8, os.cpu_count() or 1)
_GENERATED_AT = 1_577_836_800  # 2020, since tar warns of a date that is very old
_MODES = {"file": 0o644, "program": 0o755, FOLDER: 0o755, "link": 0o777}
_TYPES = {FOLDER: tarfile.DIRTYPE, "link": tarfile.SYMTYPE}

Members = Iterable[tuple[str, Member]]


def write_tar_gz(members: Members, file: BinaryIO) -> None:
    with Pool(_THREADS) as pool:
        _compress(_tar(members), file.write, pool)


def write_parts(members: Members, file: BinaryIO) -> None:
    """A layer's stream: archives that can be checked and unpacked side by side, each after its size and hash."""
    with Pool(_THREADS) as pool:
        for part in _parts(members):
            start, digest = file.tell(), hashlib.sha256()
            first = start + file.write(_part_line(0, digest.hexdigest()))

            def write(data: bytes, update: Callable[[bytes], None] = digest.update) -> None:
                update(data)
                file.write(data)

            _compress(_tar(part), write, pool)
            end = file.tell()
            file.seek(start)
            file.write(_part_line(end - first, digest.hexdigest()))
            file.seek(end)
    file.write(b"end\n")


def _part_line(size: int, sha256: str) -> bytes:
    return f"part {size:12} {sha256}\n".encode()


def _parts(members: Members) -> Iterator[list[tuple[str, Member]]]:
    part, size = list[tuple[str, Member]](), 0
    for path, member in members:
        part.append((path, member))
        size += member.size + 4096  # making a file costs about as much as unpacking that many bytes
        if size >= _PART:
            yield part
            part, size = [], 0
    if part:
        yield part


def _tar(members: Members) -> Iterator[bytes]:
    for path, member in members:
        header = tarfile.TarInfo(path)
        header.mode, header.type = _MODES[member.kind], _TYPES.get(member.kind, tarfile.REGTYPE)
        header.linkname = member.content if member.kind == "link" else ""
        if isinstance(member.source, bytes):
            header.size, header.mtime = len(member.source), _GENERATED_AT
            yield header.tobuf(tarfile.GNU_FORMAT)
            yield from (member.source[start : start + _BLOCK] for start in range(0, header.size, _BLOCK))
        else:
            yield from _file(header, member.source, member.content)
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _file(header: tarfile.TarInfo, source: str, sha256: str) -> Iterator[bytes]:
    """It keeps its date, by which Python tells whether a .pyc is still good."""
    with open(source, "rb", buffering=0) as file:
        status, digest = os.fstat(file.fileno()), hashlib.sha256()
        header.size, header.mtime = status.st_size, int(status.st_mtime)
        yield header.tobuf(tarfile.GNU_FORMAT)
        left = header.size
        while left and (chunk := file.read(min(left, _BLOCK))):
            digest.update(chunk)
            left -= len(chunk)
            yield chunk
    if left or sha256 not in ("", digest.hexdigest()):
        raise failure("package-content", source, f"{source} changed while it was being packed", "try again")


def _compress(chunks: Iterable[bytes], write: Callable[[bytes], object], pool: Pool) -> None:
    """One gzip member, as pigz makes it: blocks that are deflated apart, and each end on a whole byte."""
    pending: deque[Future[bytes]] = deque()
    checksum = size = 0
    write(GZIP_START)
    for block in _blocks(chunks):
        checksum, size = zlib.crc32(block, checksum), size + len(block)
        pending.append(pool.submit(_deflate, block))
        if len(pending) > _THREADS + 2:
            write(pending.popleft().result())
    for deflated in pending:
        write(deflated.result())
    write(zlib.compressobj(wbits=-zlib.MAX_WBITS).flush() + struct.pack("<II", checksum, size % 2**32))


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytearray]:
    block = bytearray()
    for chunk in chunks:
        block += chunk
        if len(block) >= _BLOCK:
            yield block
            block = bytearray()
    yield block


def _deflate(block: bytearray) -> bytes:
    compressor = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS)
    return compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH)
