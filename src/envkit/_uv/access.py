"""Getting uv to the files that take a login or a secret, with neither left in its cache."""

import posixpath
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from envkit._model.indexes import IndexSettings
from envkit._model.secrets import holds_secret, storable_url
from envkit._model.urls import url_filename

if TYPE_CHECKING:
    from envkit._index.downloads import Client


class Access:
    """For one install. Any thread may use it; close it afterwards."""

    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._private_hosts = {urlsplit(url).hostname for url in settings.direct_urls if storable_url(url) != url}
        self._client: Client | None = None
        self._starting = threading.Lock()

    def close(self) -> None:
        if self._client:
            self._client.close()

    def is_secret(self, url: str) -> bool:
        """Whether envkit must fetch this file itself. uv writes an address into its cache and the environment."""
        return holds_secret(url) or urlsplit(url).hostname in self._private_hosts

    def download(self, url: str, hashes: Mapping[str, str], folder: Path) -> Path:
        """Fetch a file, or raise the precise cause. A login that the keyring gave is in `logins` from then on."""
        folder.mkdir(exist_ok=True)
        self._started().download(url, destination := folder / url_filename(url), hashes)
        return destination

    def logins(self, urls: Iterable[str]) -> str:
        """The logins for these files, as the value of `UV_INDEX`: uv tries an index's login on all of its server."""
        if self._client is None and not self._settings.urls_with_credentials():
            return ""  # uv reads netrc itself
        folders: dict[tuple[str, str], list[str]] = {}
        for parts in (urlsplit(self._started().with_login(url)) for url in urls):
            if "@" in parts.netloc:
                folders.setdefault((parts.scheme, parts.netloc), []).append(posixpath.dirname(parts.path) or "/")
        return " ".join(f"{'://'.join(server)}{posixpath.commonpath(paths)}" for server, paths in folders.items())

    def _started(self) -> "Client":
        with self._starting:
            if self._client is None:
                from envkit._index.downloads import Client  # slow to import, and most installs do without

                self._client = Client(self._settings)
            return self._client
