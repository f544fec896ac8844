"""Paths and URLs as users write them, made absolute and safe to hand to another program."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from envkit._model import caller
from envkit._model.secrets import with_variable_names
from envkit._model.urls import local_path

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{1,30}://|file:")
_DOWNLOAD_SCHEMES = ("https", "http")
_VCS_SCHEMES = ("git+https", "git+http", "git+ssh", "git+file", "git+git")


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def written_path(text: str) -> Path:
    """The path, perhaps relative, that a path or a `file:` URL names."""
    return local_path(re.sub(r"^file://(?=\.|%2E)", "file:", text)) or Path(caller.expanduser(text.replace("\\", "/")))


def absolute_url(text: str, folders: Sequence[Path] = (), *, vcs: bool = False) -> str:
    """Return `text` as an absolute URL, or raise ValueError. A relative path starts at the first folder that has it."""
    if is_url(text) and not text.startswith("file:"):
        return with_variable_names(_checked(text, (*_DOWNLOAD_SCHEMES, *_VCS_SCHEMES) if vcs else _DOWNLOAD_SCHEMES))
    path = written_path(text)
    choices = [Path(caller.abspath(folder / path)) for folder in folders or [Path()]]
    return next(filter(_is_package if vcs else os.path.exists, choices), choices[-1]).as_uri()


def _is_package(path: Path) -> bool:
    return any(map(os.path.isfile, (path, path / "pyproject.toml", path / "setup.py")))


def _checked(url: str, schemes: Sequence[str]) -> str:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        # urlsplit's own message would quote a part of the password.
        raise ValueError("the URL's host or port is malformed (write / # ? in a password as %2F %23 %3F)") from None
    if parts.scheme not in schemes:
        raise ValueError(f"{parts.scheme}:// is not supported here, only {', '.join(schemes)} and file")
    if not parts.hostname and parts.scheme != "git+file":
        raise ValueError("the URL has no host")
    revision = parts.path.rpartition("@")[2] if parts.scheme in _VCS_SCHEMES else ""
    if any(unquote(part).startswith("-") for part in (parts.netloc, parts.hostname or "", revision)):
        raise ValueError("a host or a revision cannot start with a dash")
    return parts.scheme + url[len(parts.scheme) :].replace(" ", "%20")


def table_address(table: Mapping[str, Any]) -> str | None:
    """The URL or path of a table with `git`, `url` or `path`, as uv and Poetry write it."""
    fragment = f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
    if "git" in table:
        revision = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
        url = str(table["git"]).removeprefix("git+")
        return f"git+{url if '://' in url else 'ssh://' + url.replace(':', '/', 1)}{revision}{fragment}"
    if "path" in table:
        path = str(table["path"])
        return path if path.startswith(("/", ".")) or ":" in path else f"./{path}"
    return f"{table['url']}{fragment}" if "url" in table else None
