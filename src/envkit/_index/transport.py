"""Requests to an index, as pip's settings would make them, with a precise error for each way that they fail."""

import contextlib
import re
import ssl
import threading
import time
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from requests.auth import HTTPBasicAuth
from urllib3.exceptions import InvalidHeader, ReadTimeoutError
from urllib3.util import Retry

from envkit._index.connections import Adapter
from envkit._index.logins import LOGIN_FIX, ForbiddenError, Login, Logins
from envkit._index.tls import TlsAdapter
from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import MEGABYTE, open_local
from envkit._model.indexes import IndexSettings
from envkit._model.secrets import VARIABLE, is_masked, usable_url
from envkit._model.urls import without_login

Result = TypeVar("Result")


_PASSING_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 527)  # the 52x are Cloudflare's
_LONGEST_WAIT = 60  # seconds, for Retry-After
_TIMEOUTS_FOR_A_BODY = 20


class _Session(requests.Session):
    """requests reads through every variable for each request, to learn a proxy that depends only on the server."""

    def __init__(self) -> None:
        super().__init__()
        self._by_server: dict[tuple[str, str], Any] = {}

    def merge_environment_settings(self, url: Any, proxies: Any, *others: Any, **named: Any) -> Any:
        if (server := urlsplit(url)[:2]) not in self._by_server:
            self._by_server[server] = super().merge_environment_settings(url, proxies, *others, **named)
        return self._by_server[server]


class Transport:
    """The connections behind a `Session`."""

    def __init__(self, settings: IndexSettings, logins: Logins, connections: int) -> None:
        self._settings = settings
        self._logins = logins
        self._session = _Session()
        self._session.auth = lambda request: request  # or requests would add a login from the process's own netrc
        self._session.headers["User-Agent"] = "envkit"
        self._session.mount("http://", Adapter(4 * connections, settings.proxy))
        self._session.mount("https://", TlsAdapter(settings, 4 * connections))
        self._slots = threading.BoundedSemaphore(connections)

    def close(self) -> None:
        self._session.close()

    def request(
        self,
        url: str,
        consume: Callable[[requests.Response], Result],
        headers: Mapping[str, str] | None,
        absent: Container[int],
        upload: Path | None = None,
    ) -> Result | None:
        if self._settings.offline:
            raise failure("offline", url, f"{url} is not cached, and envkit is offline", "run once without --offline")
        if unset := re.search(VARIABLE, usable_url(url)):
            raise bad_input(url, f"the variable {unset[1]} is not set")
        if is_masked(url):
            fix = "give the address again, or lock with `${NAME}` in place of the secret, and set that variable here"
            raise failure("index-forbidden", url, f"{url} was stored without its secret", fix)
        attempt = 0
        while True:
            attempt += 1
            caller.check()
            try:
                with self._slots, self._send(url, headers, upload) as response:
                    if response.status_code in absent:
                        self.read(response, MEGABYTE)  # to the end, so that the connection is kept
                        return None
                    response.raise_for_status()
                    if upload and response.status_code >= 300:
                        raise requests.HTTPError(response=response)
                    return consume(response)
            except requests.RequestException as error:
                wait = _retry_after(error)
                if attempt > self._retries_for(error) or wait > _LONGEST_WAIT:
                    raise self._explain(url, error, attempt) from None
            finally:
                caller.check()  # a connection that was cut can look like a fault, or like the end of a body
            caller.sleep(max(wait, min(0.1 * 2**attempt, 4)))

    def read(self, response: requests.Response, limit: int) -> bytes:
        """A response's body, cut off just past `limit` bytes. One that trickles on and on counts as stalled."""
        deadline = time.monotonic() + _TIMEOUTS_FOR_A_BODY * self._settings.timeout
        body = bytearray()
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > limit:
                break
            if time.monotonic() > deadline:
                raise _EndlessError
        return bytes(body)

    def _send(self, url: str, headers: Mapping[str, str] | None, upload: Path | None) -> requests.Response:
        def send(login: Login | None) -> requests.Response:
            secret = [(part or "").encode(errors="surrogateescape") for part in login or ()]
            with open_local(upload) if upload else contextlib.nullcontext() as body:
                return self._session.request(
                    "PUT" if upload else "GET",
                    without_login(usable_url(url)),
                    data=body,
                    auth=HTTPBasicAuth(*secret) if secret else None,
                    headers=headers,
                    proxies={"http": proxy, "https": proxy} if proxy else None,
                    timeout=self._settings.timeout,
                    stream=True,
                    allow_redirects=not upload,  # after a 302, requests would GET, and call that a success
                )

        proxy, tried = self._settings.proxy, self._logins.find(url)
        response = send(tried)
        if response.status_code == 401:
            self._logins.ask_keyring(url)
            if (found := self._logins.find(url)) != tried:
                response.close()
                return send(found)
        return response

    def _retries_for(self, error: requests.RequestException) -> int:
        if isinstance(error, requests.HTTPError):
            return self._settings.retries if error.response.status_code in _PASSING_STATUSES else 0
        if isinstance(error, ValueError | _EndlessError) or _untrusted(error):
            return 0
        return min(1, self._settings.retries) if _timed_out(error) else self._settings.retries

    def _explain(self, url: str, error: requests.RequestException, attempts: int) -> EnvkitError:
        tried = f" ({attempts} attempts)" if attempts > 1 else ""
        if isinstance(error, requests.HTTPError):
            answer = f"{url} answered {error.response.status_code} {error.response.reason}{tried}"
            if error.response.status_code in (401, 403):
                refusal = failure("index-forbidden", url, answer, LOGIN_FIX)
                return ForbiddenError(refusal.report) if error.response.status_code == 403 else refusal
            when = f"in {wait:.0f} s, as it asks" if (wait := _retry_after(error)) else "later"
            return failure("index-error", url, answer, f"try again {when}, or ask whoever runs the index")
        if isinstance(error, requests.exceptions.SSLError):
            message = f"no trusted TLS connection to {url}{tried}\n{_root_cause(error)}"
            fix = "if your site has its own certificate authority, pass its bundle with --cert or PIP_CERT"
            return failure("tls-failure", url, message, fix if _untrusted(error) else "try again, or suspect a proxy")
        if isinstance(error, _EndlessError) or _timed_out(error):
            seconds = self._settings.timeout
            message = f"{url} stalled: no data for {seconds:g} s{tried}"
            if isinstance(error, _EndlessError):
                message = f"{url} was still sending after the limit of {_TIMEOUTS_FOR_A_BODY * seconds:g} s"
            return failure("index-timeout", url, message, "try again, or allow longer with PIP_TIMEOUT")
        if isinstance(error, requests.exceptions.ChunkedEncodingError | requests.exceptions.ContentDecodingError):
            message = f"the download of {url} was cut short{tried}"
            return failure("download-incomplete", url, message, "try again; if it repeats, suspect a proxy or mirror")
        if isinstance(error, ValueError):
            return bad_input(url, "not an address that can be fetched")
        route = " through the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
        message = f"cannot reach {url}{route}{tried}\n{_root_cause(error)}"
        return failure("index-unreachable", url, message, "check the address, the network and any proxy settings")


class _EndlessError(requests.RequestException):
    """A body went on for longer than any real one takes."""


def _retry_after(error: requests.RequestException) -> float:
    """The seconds that the server asked us to wait."""
    try:
        return Retry().parse_retry_after(error.response.headers["Retry-After"]) if error.response is not None else 0
    except (KeyError, InvalidHeader, ValueError, OverflowError):
        return 0


def _timed_out(error: requests.RequestException) -> bool:
    return isinstance(error, requests.Timeout) or any(isinstance(cause, ReadTimeoutError) for cause in error.args)


def _untrusted(error: requests.RequestException) -> bool:
    return isinstance(_root_cause(error), ssl.SSLCertVerificationError)


def _root_cause(error: BaseException) -> BaseException:
    cause = error.__cause__ or error.__context__
    return _root_cause(cause) if cause else error
