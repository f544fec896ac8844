"""Fetching a requirement file that another one includes by URL."""

import contextlib

from envkit._model.files import MEGABYTE
from envkit._model.indexes import IndexSettings

_LIMIT = 10 * MEGABYTE


def fetch_include(url: str, settings: IndexSettings) -> bytes:
    """The file's bytes, cut just past the limit on a spec's size so that the reader refuses it."""
    from envkit._index.session import Session  # few specs need it, and it is slow to import

    with contextlib.closing(Session(settings)) as session:
        return session.get(url, lambda response: session.read(response, _LIMIT)) or b""
