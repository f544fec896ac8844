"""Downloading files, whole and with the hashes that were promised."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from envkit._index import cache, listings
from envkit._index.kept import file_hashes, kept_file, kept_folder
from envkit._index.pages import split_filename
from envkit._index.session import CONCURRENT_REQUESTS, Session
from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.events import told_of
from envkit._model.files import StrPath, open_local, replacing
from envkit._model.indexes import IndexSettings
from envkit._model.releases import HASH_ALGORITHMS, File
from envkit._model.secrets import is_masked, storable_url, url_identity
from envkit._model.temporary import temporary_folder
from envkit._model.urls import local_path, url_filename

if TYPE_CHECKING:
    from requests import Response

__all__ = ["CONCURRENT_REQUESTS", "Client", "checked_sha256", "chunks_of", "file_hashes"]

_CHUNK = 1 << 18


class Client(Session):
    """A session that also saves files."""

    def __init__(self, settings: IndexSettings) -> None:
        super().__init__(settings)
        self._learnt: dict[str, str] = {}  # by address, the SHA-256 of each file that `fetched` has kept

    def with_login(self, url: str) -> str:
        """Return `url` as another program needs it: with its variables filled in, and with its login."""
        return self.logins.with_login(url)

    def download(self, url: str, destination: StrPath, hashes: str | Mapping[str, str] | None = None) -> str:
        """Save a file, whole or not at all, and return its SHA-256. `hashes` are as for `checked_sha256`."""
        sha256 = hashes if isinstance(hashes, str) else (hashes or {}).get("sha256")
        with replacing(destination) as file:
            if path := local_path(url) or kept_file(sha256, url_filename(url)):
                with open_local(path) as source:
                    while chunk := source.read(_CHUNK):
                        file.write(chunk)
                        caller.check()
            else:
                self._save(url, file)
            file.flush()
            return checked_sha256(Path(file.name), url, hashes)

    @contextlib.contextmanager
    def fetched(self, file: File) -> Iterator[tuple[Path, str]]:
        """A remote file on this disk for the block, and its SHA-256, once it has proved to have its listed hashes.

        One that is listed with no SHA-256 is kept in the cache. It will be needed again: to be hashed, and installed.
        """
        to_keep = not file.sha256 and split_filename(url_filename(file.url))
        if not (to_keep and os.access(folder := kept_folder(), os.W_OK)):
            with temporary_folder() as scratch:
                path = Path(scratch, "download")
                yield path, self.download(file.url, path, file.hashes)
        else:
            path = self._kept(file, folder)
            yield path, path.parent.name

    def _kept(self, file: File, folder: str) -> Path:
        key, filename = f"download {url_identity(file.url)}", url_filename(file.url)
        if path := kept_file(self._learnt.get(file.url), filename):
            return path
        sha256, _, etag = (cache.recall(key) or b"").decode().partition(" ")
        earlier = kept_file(sha256, filename) if etag else None
        with temporary_folder(folder) as scratch:
            with open(new := Path(scratch, "download"), "wb") as stream:
                current = self._save(file.url, stream, etag if earlier else "")
            sha256 = checked_sha256(earlier if earlier and current is None else new, file.url, file.hashes)
            path = Path(folder, sha256, filename)
            if current is not None:
                path.parent.mkdir(exist_ok=True)
                os.replace(new, path)
                cache.remember(key, f"{sha256} {current}".encode())
        self._learnt[file.url] = sha256
        return path

    def _save(self, url: str, stream: BinaryIO, etag: str = "") -> str | None:
        """Return the file's ETag, which may be empty; or None, with nothing written, if it still has this `etag`."""

        def save(response: "Response") -> str | None:
            stream.seek(0)
            stream.truncate()
            stream.writelines(chunks_of(response, url))
            return None if etag and response.status_code == 304 else response.headers.get("ETag", "")

        headers = {"Accept-Encoding": "identity", **({"If-None-Match": etag} if etag else {})}
        return self.get(self._unmasked(url) if is_masked(url) else url, save, headers=headers)

    def _unmasked(self, url: str) -> str:
        """The address that a lock has without its secret: as the spec gives it, or as its index now signs it."""
        settings, filename = self._settings, url_filename(url)
        for given in (address.partition("#")[0] for address in settings.addresses()):
            if storable_url(given) == url and not is_masked(given):
                return given
        if (parts := split_filename(filename)) and not settings.offline:
            of_lock = (index for index in settings.declared if index.explicit and index.url)
            for index in dict.fromkeys([*of_lock, *settings.sources_for(parts[0])]):
                for file in listings.listing_at(self, index, parts[0]).files:
                    if file.filename == filename:
                        return file.url
        return url


def chunks_of(response: "Response", url: str) -> Iterator[bytes]:
    """A file's body, with the events of its download."""
    stated = "" if "Content-Encoding" in response.headers else response.headers.get("Content-Length", "")
    return told_of(response.iter_content(_CHUNK), url_filename(url), int(stated) if stated.isdecimal() else None)


def checked_sha256(path: Path, url: str, hashes: str | Mapping[str, str] | None = None) -> str:
    """A file's SHA-256. Raises `hash-mismatch` unless it has `hashes`: a SHA-256, or digests by algorithm."""
    promised = {"sha256": hashes} if isinstance(hashes, str) else hashes or {}
    known = {name: digest.lower() for name, digest in promised.items() if digest and name in HASH_ALGORITHMS}
    found = file_hashes(path, {"sha256", *known})
    for name, expected in known.items():
        if found[name] != expected:
            raise failure(
                "hash-mismatch",
                url_filename(url),
                f"{url} does not have the hash that was promised\nexpected {name} {expected}\ngot {found[name]}",
                "the file was changed or damaged on its way: ask whoever runs the index before you lock again",
            )
    return found["sha256"]
