"""An older name of `_index.downloads`."""

from envkit._index.downloads import fetch_include

__all__ = ["fetch_include"]
