"""Requests to an index, as pip's settings would make them, with a precise error for each way that they fail."""

import hashlib
import os
import posixpath
import shutil
import ssl
import threading
import time
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from urllib3.exceptions import ReadTimeoutError

from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import StrPath, replacing
from envkit._model.indexes import IndexSettings
from envkit._model.text import usable_url
from envkit._model.urls import local_path, url_filename, without_login

Result = TypeVar("Result")

CONCURRENT_REQUESTS = 16
CHUNK = 1 << 20
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class Client:
    """A session that any thread may use."""

    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._logins = [urlsplit(url) for url in settings.urls_with_credentials() if urlsplit(url).username]
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "envkit"
        self._session.mount("http://", HTTPAdapter(pool_maxsize=4 * CONCURRENT_REQUESTS))
        self._session.mount("https://", _TlsAdapter(settings))
        self._slots = threading.BoundedSemaphore(CONCURRENT_REQUESTS)

    def close(self) -> None:
        self._session.close()

    def with_login(self, url: str) -> str:
        """Return `url` with the user and password of the closest configured address on the same server."""
        parts = urlsplit(usable_url(url))
        same_server = [
            login
            for login in self._logins
            if (login.scheme, login.netloc.rpartition("@")[2]) == (parts.scheme, parts.netloc)
        ]
        closest = max(same_server, key=lambda login: _shared_folders(login.path, parts.path), default=parts)
        return parts._replace(netloc=closest.netloc).geturl()

    def get(
        self,
        url: str,
        consume: Callable[[requests.Response], Result],
        *,
        headers: Mapping[str, str] | None = None,
        absent: Container[int] = (),
    ) -> Result | None:
        """Return what `consume` makes of the response, or None for a status in `absent`. Passing faults are retried."""
        if self._settings.offline:
            raise failure("offline", url, f"{url} is not cached, and envkit is offline", "run once without --offline")
        attempt = 0
        while True:
            attempt += 1
            try:
                with self._slots, self._send(url, headers) as response:
                    if response.status_code in absent:
                        _ = response.content  # read to the end, so that the connection is kept
                        return None
                    response.raise_for_status()
                    return consume(response)
            except requests.RequestException as error:
                if attempt > self._retries_for(error):
                    raise self._explain(url, error, attempt) from None
            time.sleep(min(0.1 * 2**attempt, 4))

    def _send(self, url: str, headers: Mapping[str, str] | None) -> requests.Response:
        address = self.with_login(url)
        parts, proxy = urlsplit(address), self._settings.proxy
        return self._session.get(
            without_login(address),
            auth=HTTPBasicAuth(*map(unquote_to_bytes, (parts.username, parts.password or "")))
            if parts.username
            else None,
            headers=headers,
            proxies={"http": proxy, "https": proxy} if proxy else None,
            timeout=self._settings.timeout,
            stream=True,
        )

    def download(self, url: str, destination: StrPath, sha256: str | None = None) -> str:
        """Save a file, whole or not at all, and return its SHA-256."""

        def save(response: requests.Response) -> None:
            file.seek(0)
            file.truncate()
            file.writelines(response.iter_content(CHUNK))

        with replacing(destination) as file:
            if path := local_path(url):
                with open_local(path) as source:
                    shutil.copyfileobj(source, file)
            else:
                self.get(url, save, headers={"Accept-Encoding": "identity"})
            file.flush()
            return checked_sha256(Path(file.name), url, sha256)

    def _retries_for(self, error: requests.RequestException) -> int:
        if isinstance(error, requests.HTTPError):
            return self._settings.retries if error.response.status_code in _PASSING_STATUSES else 0
        if isinstance(error, requests.exceptions.SSLError | ValueError):
            return 0
        return min(1, self._settings.retries) if _timed_out(error) else self._settings.retries

    def _explain(self, url: str, error: requests.RequestException, attempts: int) -> EnvkitError:
        tried = f" ({attempts} attempts)" if attempts > 1 else ""
        if isinstance(error, requests.HTTPError):
            answer = f"{url} answered {error.response.status_code} {error.response.reason}{tried}"
            if error.response.status_code in (401, 403):
                fix = "give the right login in ~/.netrc, or in the URL of --extra-index-url or PIP_EXTRA_INDEX_URL"
                return failure("index-forbidden", url, answer, f"{fix}; a lock never holds one")
            return failure("index-error", url, answer, "try again later, or ask whoever runs the index")
        if isinstance(error, requests.exceptions.SSLError):
            return failure(
                "tls-failure",
                url,
                f"no trusted TLS connection to {url}\n{_root_cause(error)}",
                "if your site has its own certificate authority, pass its bundle with --cert or PIP_CERT",
            )
        if _timed_out(error):
            message = f"{url} stalled: no data for {self._settings.timeout:g} s{tried}"
            return failure("index-timeout", url, message, "try again, or allow longer with PIP_TIMEOUT")
        if isinstance(error, requests.exceptions.ChunkedEncodingError | requests.exceptions.ContentDecodingError):
            message = f"the download of {url} was cut short{tried}"
            return failure("download-incomplete", url, message, "try again; if it repeats, suspect a proxy or mirror")
        if isinstance(error, ValueError):
            return bad_input(url, "not an address that can be fetched")
        route = " through the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
        message = f"cannot reach {url}{route}{tried}\n{_root_cause(error)}"
        return failure("index-unreachable", url, message, "check the address, the network and any proxy settings")


def open_local(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise bad_input(path, f"cannot read it: {error.strerror}") from None


def checked_sha256(path: Path, url: str, expected: str | None = None) -> str:
    digest = hashlib.sha256()
    with open_local(path) as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    if expected and digest.hexdigest() != expected.lower():
        raise failure(
            "hash-mismatch",
            url_filename(url),
            f"{url} does not have the hash that was promised\nexpected sha256 {expected}\ngot {digest.hexdigest()}",
            "the file was changed or damaged on its way: ask whoever runs the index before you lock again",
        )
    return digest.hexdigest()


def _shared_folders(first: str, second: str) -> int:
    return len(posixpath.commonpath([first or "/", second or "/"]))


def _timed_out(error: requests.RequestException) -> bool:
    return isinstance(error, requests.Timeout) or any(isinstance(cause, ReadTimeoutError) for cause in error.args)


def _root_cause(error: BaseException) -> BaseException:
    cause = error.__cause__ or error.__context__
    return _root_cause(cause) if cause else error


class _TlsAdapter(HTTPAdapter):
    """Loads the CA bundle once. Left alone, requests loads it for each connection, which outweighs the transfer."""

    def __init__(self, settings: IndexSettings) -> None:
        super().__init__(pool_maxsize=4 * CONCURRENT_REQUESTS)
        self._settings = settings
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._loading = threading.Lock()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        server, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        trusted = not {server["host"], urlsplit(request.url).netloc}.isdisjoint(self._settings.trusted_hosts)
        with self._loading:
            if trusted not in self._contexts:
                self._contexts[trusted] = self._context(trusted)
        return server, {"ssl_context": self._contexts[trusted], "cert_reqs": self._contexts[trusted].verify_mode}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context does the checking."""

    def _context(self, trusted: bool) -> ssl.SSLContext:
        context, bundle = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self._settings.cert
        try:
            if trusted:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif bundle:
                context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
            else:
                context.load_default_certs()
                context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
            if bundle := self._settings.client_cert:
                context.load_cert_chain(bundle)
        except OSError as error:
            raise bad_input(bundle, f"cannot load it as a PEM certificate: {error.strerror}") from None
        return context
