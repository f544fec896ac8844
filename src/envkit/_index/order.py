"""Which indexes are asked, and in what order."""

import contextlib
import re
from functools import cache
from importlib.util import find_spec

from envkit._model.indexes import IndexSettings


@cache
def default_index() -> str:
    """pypi-simple's constant. Importing it loads pydantic and BeautifulSoup, which takes as long as a small solve."""
    with contextlib.suppress(OSError), open(getattr(find_spec("pypi_simple"), "origin", ""), "rb") as source:
        if stated := re.search(rb'^PYPI_SIMPLE_ENDPOINT\b[^=]*= "(.+)"', source.read(), re.MULTILINE):
            return stated[1].decode()
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def index_urls(settings: IndexSettings) -> list[str]:
    """The indexes by priority: the extra ones, then the main one, and the public one last wherever it was named."""
    if settings.no_index:
        return []
    named = [*settings.extra_index_urls, settings.index_url or default_index()]
    urls = list(dict.fromkeys(url.rstrip("/") + "/" for url in named))
    return urls if len(urls) == 1 else sorted(urls, key=lambda url: url == default_index())
