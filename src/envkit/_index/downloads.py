"""Downloading files, whole and with the hashes that were promised."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from envkit._index import listings
from envkit._index.pages import split_filename
from envkit._index.session import CONCURRENT_REQUESTS, Session
from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.events import told_of
from envkit._model.files import StrPath, open_local, replacing
from envkit._model.releases import HASH_ALGORITHMS
from envkit._model.secrets import is_masked, storable_url
from envkit._model.urls import local_path, url_filename

if TYPE_CHECKING:
    from requests import Response

__all__ = ["CONCURRENT_REQUESTS", "Client", "checked_sha256", "chunks_of", "file_hashes"]

_CHUNK = 1 << 18


class Client(Session):
    """A session that also saves files."""

    def with_login(self, url: str) -> str:
        """Return `url` as another program needs it: with its variables filled in, and with its login."""
        return self.logins.with_login(url)

    def download(self, url: str, destination: StrPath, hashes: str | Mapping[str, str] | None = None) -> str:
        """Save a file, whole or not at all, and return its SHA-256. `hashes` are as for `checked_sha256`."""

        def save(response: "Response") -> None:
            file.seek(0)
            file.truncate()
            file.writelines(chunks_of(response, url))

        with replacing(destination) as file:
            if path := local_path(url):
                with open_local(path) as source:
                    while chunk := source.read(_CHUNK):
                        file.write(chunk)
                        caller.check()
            else:
                self.get(self._unmasked(url) if is_masked(url) else url, save, headers={"Accept-Encoding": "identity"})
            file.flush()
            return checked_sha256(Path(file.name), url, hashes)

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


def file_hashes(path: Path, algorithms: Iterable[str]) -> dict[str, str]:
    """A file's digests in hexadecimal, by algorithm."""
    digests = {algorithm: hashlib.new(algorithm, usedforsecurity=False) for algorithm in algorithms}
    with open_local(path) as file:
        while chunk := file.read(_CHUNK):
            for digest in digests.values():
                digest.update(chunk)
            caller.check()
    return {algorithm: digest.hexdigest() for algorithm, digest in digests.items()}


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
