"""Reading what a package says of itself, with the least download and without running its code."""

import contextlib
import hashlib
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from email.parser import HeaderParser
from functools import lru_cache, partial
from typing import IO, TYPE_CHECKING, NamedTuple

from packaging import requirements
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._index.downloads import Client
from envkit._model.errors import EnvkitError, failure
from envkit._model.files import open_local
from envkit._model.releases import File, Metadata
from envkit._model.spec import Parent, Requirement
from envkit._model.urls import local_path

if TYPE_CHECKING:
    from requests import Response

SMALL_DOWNLOAD = 2_000_000
_METADATA_LIMIT = 10_000_000
_BLOCK = 1 << 16
_WHEEL_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_SDIST_METADATA = re.compile(r"(\./)?[^/]+/PKG-INFO")
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, KeyError)
# What old tools wrote and uv still accepts: `>=5.1.*`, `>=2.7"`, `>=1.0<2`.
_REPAIRS = [(r"([<>~]=?\s*[\d.]+?)\.?\*", r"\1"), (r"""(\d)["']+(?=\)?$)""", r"\1"), (r"(\d)\s*(?=[<>!]=?\d)", r"\1,")]


def header_block(data: bytes) -> str:
    return data.decode("utf-8", "replace").replace("\r\n", "\n").partition("\n\n")[0]


def parse_metadata(text: str, subject: str) -> Metadata:
    headers = HeaderParser().parsestr(text)
    try:
        name, version = canonicalize_name(headers.get("Name", "").strip()), Version(headers.get("Version", ""))
    except ValueError:
        raise broken_package(subject, "its metadata has no valid version") from None
    requires, malformed, origin, parent = [], [], f"{name}=={version}", Parent(name, version)
    for line in headers.get_all("Requires-Dist", []):
        line = " ".join(line.split())
        parsed = _requirement(line)
        if parsed is None:
            malformed.append(line)
            parsed = _requirement(_repaired(line))
        if parsed is not None:
            requires.append(Requirement(*parsed, origin=origin, parent=parent))
    provided = frozenset(canonicalize_name(extra.strip()) for extra in headers.get_all("Provides-Extra", []))
    return Metadata(name, version, tuple(requires), headers.get("Requires-Python"), provided, tuple(malformed))


class _Asked(NamedTuple):
    name: str
    specifier: SpecifierSet
    extras: frozenset[str]
    marker: Marker | None
    url: str | None


@lru_cache(maxsize=1 << 13)
def _requirement(line: str) -> _Asked | None:
    """Releases repeat each other's lines, and lines each other's markers, so each half is parsed once."""
    wanted, separator, marker = line.partition(";")
    try:
        if separator and "@" not in wanted:
            unmarked = _requirement(wanted.strip())
            return unmarked and unmarked._replace(marker=_marker(marker.strip()))
        parsed = requirements.Requirement(line)
    except ValueError:
        return None
    extras = frozenset(map(canonicalize_name, parsed.extras))
    return _Asked(canonicalize_name(parsed.name), parsed.specifier, extras, parsed.marker, parsed.url)


_marker = lru_cache(maxsize=1 << 10)(Marker)


def _repaired(line: str) -> str:
    """The line with its versions mended or, failing that, left out: the dependency itself is never dropped."""
    wanted, separator, marker = line.partition(";")
    for pattern, replacement in _REPAIRS:
        wanted = re.sub(pattern, replacement, wanted.strip())
    return (wanted if _requirement(wanted) else re.split(r"[\s(<>=!~]", wanted)[0]) + separator + marker


def broken_package(subject: str, problem: str) -> EnvkitError:
    return failure("broken-package", subject, f"{subject} cannot be used: {problem}", "use another file or version")


def published_metadata(client: Client, wheel: File) -> str | None:
    """The wheel's metadata as a file of its own, which many indexes serve without saying so."""
    if "?" in wheel.url:
        return None
    data = client.get(
        f"{wheel.url}.metadata", lambda reply: client.read(reply, _METADATA_LIMIT), absent=range(400, 502)
    )
    text = header_block(data or b"")
    return text if text and re.search("^Name:", text, re.MULTILINE) else None


def wheel_metadata(client: Client, wheel: File, *, may_download: bool) -> str | None:
    """The metadata inside a wheel; None where that takes a large download and `may_download` is off."""
    with open_wheel(client, wheel, may_download) as stream:
        if stream is None:
            return None
        try:
            return _zip_member(stream, _WHEEL_METADATA)
        except _DAMAGED_ARCHIVE:
            if wheel.hashes:  # a mismatch is the better explanation
                with downloaded(client, wheel):
                    pass
            raise broken_package(wheel.filename, "it is not a whole wheel") from None


def member_hashes(client: Client, wheel: File, members: Collection[str]) -> dict[str, str]:
    """The SHA-256 of some of a wheel's files; empty if it lacks one, or if reading them takes a large download."""
    with open_wheel(client, wheel, may_download=False) as stream, contextlib.suppress(*_DAMAGED_ARCHIVE):
        if stream is not None:
            with zipfile.ZipFile(stream) as archive:
                if all(archive.getinfo(member).file_size <= SMALL_DOWNLOAD for member in members):
                    return {member: hashlib.sha256(archive.read(member)).hexdigest() for member in members}
    return {}


def sdist_metadata(client: Client, sdist: File) -> str | None:
    """A source archive's own PKG-INFO, if the standard lets it be trusted: from version 2.2, and not dynamic."""
    with downloaded(client, sdist) as stream, contextlib.suppress(*_DAMAGED_ARCHIVE):
        text = _zip_member(stream, _SDIST_METADATA) if sdist.filename.endswith(".zip") else _tar_metadata(stream)
        headers = HeaderParser().parsestr(text)
        dynamic = {field.strip().lower() for field in headers.get_all("Dynamic", [])}
        if headers.get("Metadata-Version", "").strip() >= "2.2" and "requires-dist" not in dynamic:
            return text
    return None


def _zip_member(stream: IO[bytes], pattern: re.Pattern[str]) -> str:
    with zipfile.ZipFile(stream) as archive:
        name = next(filter(pattern.fullmatch, archive.namelist()), "")
        with archive.open(name) as member:
            return header_block(member.read(_METADATA_LIMIT))


def _tar_metadata(stream: IO[bytes]) -> str:
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            if _SDIST_METADATA.fullmatch(member.name) and (content := archive.extractfile(member)):
                return header_block(content.read(_METADATA_LIMIT))
    return ""


@contextlib.contextmanager
def downloaded(client: Client, file: File) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        path = local_path(file.url) or stack.enter_context(client.fetched(file))[0]
        yield stack.enter_context(open_local(path))


@contextlib.contextmanager
def open_wheel(client: Client, wheel: File, may_download: bool) -> Iterator[IO[bytes] | None]:
    if not wheel.url.startswith("file:"):
        # The tail holds a wheel's directory and metadata. Not every server takes a range counted from the end.
        headers = _range(max(0, wheel.size - _BLOCK), wheel.size - 1) if wheel.size else _range(0, 0)
        size, part = client.get(wheel.url, partial(_size_and_part, client), headers=headers) or (0, None)
        if part is not None:
            yield io.BufferedReader(_RemoteFile(client, wheel.url, size, part if size == wheel.size else None), _BLOCK)
            return
        if not (may_download or 0 < size <= SMALL_DOWNLOAD):
            yield None
            return
    with downloaded(client, wheel) as stream:
        yield stream


def _range(first: int, last: int) -> dict[str, str]:
    return {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}


def _size_and_part(client: Client, response: "Response") -> tuple[int, bytes | None]:
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    if response.status_code == 206 and total.isdigit():
        return int(total), client.read(response, _BLOCK)
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdigit() else 0, None


class _RemoteFile(io.RawIOBase):
    """A file read by range requests."""

    def __init__(self, client: Client, url: str, size: int, tail: bytes | None) -> None:
        self._client, self._url, self._size, self._position = client, url, size, 0
        self._tail_start = max(0, size - _BLOCK)
        self._tail = tail or self._fetch(self._tail_start, size)

    def _fetch(self, start: int, end: int) -> bytes:
        data = self._client.get(
            self._url, partial(self._client.read, limit=end - start), headers=_range(start, end - 1)
        )
        if data is None or len(data) != end - start:
            raise failure("index-error", self._url, f"{self._url} did not send the range of bytes asked for")
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        start = self._position
        if start >= self._tail_start:
            data = self._tail[start - self._tail_start :][: len(buffer)]
        else:
            data = self._fetch(start, min(start + len(buffer), self._tail_start))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
