"""An older name of `_index.downloads`."""

from envkit._index.downloads import CONCURRENT_REQUESTS, Client, checked_sha256, file_hashes

__all__ = ["CONCURRENT_REQUESTS", "Client", "checked_sha256", "file_hashes"]
