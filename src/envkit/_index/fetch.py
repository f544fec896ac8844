"""Fetching a requirement file that another one includes by URL."""

import contextlib
from typing import TYPE_CHECKING

from envkit._model.files import MEGABYTE
from envkit._model.indexes import IndexSettings

if TYPE_CHECKING:
    from requests import Response

_LIMIT = 10 * MEGABYTE


def fetch_include(url: str, settings: IndexSettings) -> bytes:
    """The file's bytes, cut just past the limit on a spec's size so that the reader refuses it."""
    from envkit._index.http import Client  # few specs need it, and it is slow to import

    with contextlib.closing(Client(settings)) as client:
        return client.get(url, _read) or b""


def _read(response: "Response") -> bytes:
    data = bytearray()
    for chunk in response.iter_content(MEGABYTE):
        data += chunk
        if len(data) > _LIMIT:
            break
    return bytes(data)
