"""Connections that are cut when their call has to stop, and that go through that call's own proxies."""

import contextlib
import os
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, LocationParseError, NameResolutionError, NewConnectionError
from urllib3.util.connection import allowed_gai_family

from envkit._model import caller

_LOOKUP_SECONDS = 30  # for which an answer serves
_POLL_SECONDS = 0.05


class _Lookup:
    """A server's addresses, asked for once by all who connect together: some resolvers lose one query of a burst.

    Nothing can interrupt the system's resolver, so it has a thread that a stopped call need not wait for.
    """

    def __init__(self, host: str, port: int) -> None:
        self._addresses: Sequence[Any] = ()
        self._error: Exception | None = None
        self._started = time.monotonic()
        self._thread = threading.Thread(target=self._ask, args=(host, port), daemon=True)
        self._thread.start()

    def serves(self) -> bool:
        return self._error is None and time.monotonic() < self._started + _LOOKUP_SECONDS

    def addresses(self) -> Sequence[Any]:
        while self._thread.is_alive():
            self._thread.join(_POLL_SECONDS)
            caller.check()
        if self._error:
            raise self._error
        return self._addresses

    def _ask(self, host: str, port: int) -> None:
        try:
            self._addresses = socket.getaddrinfo(host, port, allowed_gai_family(), socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            self._error = error


_lookups: dict[tuple[int, str, int], _Lookup] = {}
_looking_up = threading.Lock()


def _addresses(host: str, port: int) -> Sequence[Any]:
    key = os.getpid(), host, port  # a fork has none of the threads
    with _looking_up:
        if key not in _lookups or not _lookups[key].serves():
            _lookups[key] = _Lookup(host, port)
        lookup = _lookups[key]
    return lookup.addresses()


def _cut_on_stop(connection: socket.socket) -> None:
    def cut() -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # TLS's own would take the reader's state away

    caller.on_stop(cut)


class TlsSocket(ssl.SSLSocket):
    """TLS moves the connection into a new socket, which has to be watched from the handshake on."""

    def do_handshake(self, block: bool = False) -> None:
        _cut_on_stop(self)
        super().do_handshake(block)


class _Connection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """urllib3's own shows the socket only once it is connected."""
        try:
            *first, last = _addresses(self._dns_host.strip("[]"), self.port)
            for address in first:
                with contextlib.suppress(OSError):
                    return self._connected(*address)
            return self._connected(*last)
        except UnicodeError:
            raise LocationParseError(self.host) from None
        except socket.gaierror as error:
            raise NameResolutionError(self.host, self, error) from error
        except TimeoutError as error:
            raise ConnectTimeoutError(self, f"no connection to {self.host} in time") from error
        except OSError as error:
            raise NewConnectionError(self, f"no connection to {self.host}: {error}") from error

    def _connected(self, family: int, kind: int, protocol: int, _name: str, address: Any) -> socket.socket:
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(family, kind, protocol))
            _cut_on_stop(connection)
            for option in self.socket_options or ():
                connection.setsockopt(*option)
            connection.settimeout(self.timeout if isinstance(self.timeout, float | int) else None)
            connection.connect(address)
            on_failure.pop_all()
        return connection


class _TlsConnection(_Connection, HTTPSConnection):
    pass


_IN_PLACE_OF = {HTTPConnection: _Connection, HTTPSConnection: _TlsConnection}


class Adapter(HTTPAdapter):
    """`proxy` is the one that the settings name, which overrules every variable."""

    def __init__(self, connections: int, proxy: str | None) -> None:
        super().__init__(pool_maxsize=connections)
        own = _proxies(caller.environ())
        self._own_proxies = None if proxy or own == _proxies(os.environ) else own  # requests reads the process's

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _IN_PLACE_OF.get(pool.ConnectionCls, pool.ConnectionCls)
        return pool

    def send(self, request: Any, *arguments: Any, **options: Any) -> Any:
        if (own := self._own_proxies) is not None:
            direct = urllib.request.proxy_bypass_environment(urlsplit(request.url).netloc, own)  # type: ignore[attr-defined]
            options["proxies"] = {} if direct else own
            request.headers.pop("Proxy-Authorization", None)  # after a redirect, the login of the process's proxy
        return super().send(request, *arguments, **options)


def _proxies(environ: Mapping[str, str]) -> dict[str, str]:
    """By scheme. As everywhere, a name in small letters overrules one in capitals."""
    names = sorted(name for name in environ if name.lower().endswith("_proxy"))
    return {name.lower().removesuffix("_proxy"): environ[name] for name in names if environ[name]}
