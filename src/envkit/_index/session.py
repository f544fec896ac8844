"""Asking indexes. What the cache can answer starts no connection, and imports nothing that makes one."""

import threading
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from envkit._index.logins import Logins
from envkit._model.indexes import IndexSettings

if TYPE_CHECKING:
    from requests import Response

    from envkit._index.transport import Transport

Result = TypeVar("Result")

CONCURRENT_REQUESTS = 16


class Session:
    """Connections to indexes, which any thread may use."""

    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self.logins = Logins(settings)
        self._transport: Transport | None = None
        self._starting = threading.Lock()

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def get(
        self,
        url: str,
        consume: Callable[["Response"], Result],
        *,
        headers: Mapping[str, str] | None = None,
        absent: Container[int] = (),
    ) -> Result | None:
        """Return what `consume` makes of the response, or None for a status in `absent`. Passing faults are retried."""
        return self._started().request(url, consume, headers, absent)

    def put(self, url: str, file: Path) -> None:
        """Upload a file."""
        self._started().request(url, lambda _: None, None, (), file)

    def read(self, response: "Response", limit: int) -> bytes:
        """A response's body, cut off just past `limit` bytes."""
        return self._started().read(response, limit)

    def _started(self) -> "Transport":
        with self._starting:
            if self._transport is None:
                from envkit._index.transport import Transport  # a third of the time of a warm `explain`

                self._transport = Transport(self._settings, self.logins, CONCURRENT_REQUESTS)
            return self._transport
