"""TLS for every connection of a client, set up once."""

import os
import ssl
import threading
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import requests

from envkit._index.connections import Adapter, TlsSocket
from envkit._model.errors import bad_input
from envkit._model.indexes import IndexSettings


class SharedContext(ssl.SSLContext):
    """A context that no connection alters.

    urllib3 sets the ALPN list for each connection. OpenSSL then frees the old list, which another thread may be
    copying into its ClientHello, and the server answers that with TLSV1_ALERT_DECODE_ERROR.
    """

    sslsocket_class = TlsSocket

    def __init__(self, protocol: int) -> None:
        super().set_alpn_protocols(["http/1.1"])

    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        """It is set already."""


class TlsAdapter(Adapter):
    """Loads the CA bundle once. Left alone, requests loads it for each connection, which outweighs the transfer."""

    def __init__(self, settings: IndexSettings, connections: int) -> None:
        super().__init__(connections, settings.proxy)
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
        context, bundle = SharedContext(ssl.PROTOCOL_TLS_CLIENT), self._settings.cert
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
