"""Taking apart the addresses in requirements, listings and locks."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit


class Reference(NamedTuple):
    """`git+https://example.org/a.git@v1#subdirectory=b`, in parts. `url` keeps any credentials."""

    url: str
    vcs: str | None = None
    revision: str | None = None
    subdirectory: str | None = None
    sha256: str | None = None

    @classmethod
    def parse(cls, address: str) -> "Reference":
        url, _, fragment = address.partition("#")
        options = dict(parse_qsl(fragment))
        vcs, plus, _ = url.partition(":")[0].partition("+")
        if not plus:
            return cls(url, None, None, options.get("subdirectory"), options.get("sha256"))
        url = url.removeprefix(f"{vcs}+")
        revision = urlsplit(url).path.rpartition("@")[2] if "@" in urlsplit(url).path else None
        return cls(url.removesuffix(f"@{revision}"), vcs, revision, options.get("subdirectory"))


def is_address(location: object) -> bool:
    """Whether a file that the user names is a URL, and not a path."""
    return isinstance(location, str) and re.match(r"[A-Za-z][\w+.-]{1,30}://", location) is not None


def local_path(url: str) -> Path | None:
    """The path that a `file:` URL names; None for any other URL."""
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # slow to import

    parts = urlsplit(url)
    share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(share + parts.path))


def url_filename(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if "@" in parts.netloc else url
