"""The files that an index or a find-links location offers."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import requests
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._index import cache
from envkit._index.http import CHUNK, Client, open_local
from envkit._model.errors import failure
from envkit._model.releases import File, Release, wheel_tags
from envkit._model.text import storable_url
from envkit._model.urls import local_path, url_filename, without_login

logger = logging.getLogger(__name__)

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.1"
_LOGIN = re.compile(rb"""://[^/\s"'<>]*@""")
_ABSOLUTE_LINK = re.compile(r"""https?://[^\s"'<>]+""")
# PyTorch's index is a storage bucket, which answers 403 for a project that it does not hold.
_FORBIDDEN_MEANS_ABSENT = ("download.pytorch.org",)


def project_files(client: Client, index: str, name: str, max_age: float) -> list[File]:
    if folder := local_path(index):
        page = folder / name / "index.html"
        return _local_page(page) if page.is_file() else _folder(folder / name)
    absent = (403, 404, 410) if urlsplit(index).hostname in _FORBIDDEN_MEANS_ABSENT else (404, 410)
    return _remote_page(client, f"{index}{name}/", max_age, absent)


def linked_files(client: Client, location: str, max_age: float) -> dict[str, list[File]]:
    """The files at a find-links location, by project."""
    path = local_path(location)
    if _split_filename(url_filename(location)):
        files = [named_file(location)]
    elif path is None:
        files = _remote_page(client, location, max_age, absent=())
    elif path.exists():
        files = _folder(path) if path.is_dir() else _local_page(path)
    else:
        logger.warning("find-links location %s does not exist", path)
        files = []
    by_project = defaultdict(list)
    for file in files:
        if parts := _split_filename(file.filename):
            by_project[parts[0]].append(file)
    return dict(by_project)


def group_releases(name: str, source: str, files: Iterable[File]) -> list[Release]:
    """The releases that `files` make up, newest first. A malformed or foreign file name is passed over."""
    by_version: dict[Version, list[File]] = defaultdict(list)
    for file in files:
        parts = _split_filename(file.filename)
        if parts and parts[0] == name:
            by_version[parts[1]].append(file)
    releases = []
    for version in sorted(by_version, reverse=True):
        wheels = sorted((file for file in by_version[version] if file.tags), key=lambda file: file.filename)
        sdists = (file for file in by_version[version] if not file.tags)
        sdist = min(sdists, key=lambda file: (file.yanked is not None, file.filename.endswith(".zip")), default=None)
        releases.append(Release(name, version, source, tuple(wheels), sdist))
    return releases


def named_file(url: str) -> File:
    """A file known by its address alone."""
    address, _, fragment = url.partition("#")
    filename = url_filename(address)
    sha256 = next((part[7:] for part in fragment.split("&") if part.startswith("sha256=")), None)
    return File(filename, without_login(address), wheel_tags(filename), sha256)


def _split_filename(filename: str) -> tuple[str, Version] | None:
    # Not packaging's parsers: they expand every tag, and a large listing has tens of thousands of names.
    if "/" in filename or "\\" in filename:
        return None
    if filename.endswith(".whl"):
        parts = filename[:-4].split("-")
        well_formed = all(parts) and (len(parts) == 5 or (len(parts) == 6 and parts[2][0].isdigit()))
        return _name_and_version(parts[0], parts[1]) if well_formed else None
    stem = filename.removesuffix(".tar.gz").removesuffix(".zip")
    return _name_and_version(*stem.rpartition("-")[::2]) if stem != filename else None


@lru_cache(maxsize=4096)
def _name_and_version(name: str, version: str) -> tuple[str, Version] | None:
    try:
        return canonicalize_name(name), Version(version)
    except ValueError:
        return None


def _folder(folder: Path) -> list[File]:
    try:
        return [named_file((folder / name).as_uri()) for name in sorted(os.listdir(folder))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise failure("index-unreachable", str(folder), f"cannot list {folder}: {error.strerror}") from None


def _local_page(page: Path) -> list[File]:
    with open_local(page) as file:
        return list(_html_files(file.read(), page.as_uri()))


def _remote_page(client: Client, url: str, max_age: float, absent: tuple[int, ...]) -> list[File]:
    key = f"listing {storable_url(url)}"
    cached = cache.recall(key, max_age) if max_age else None
    if cached is None:
        headers = {"Accept": _ACCEPT, "Cache-Control": "max-age=0"}
        page = client.get(without_login(url), _page, headers=headers, absent=absent) or b"html\n\n"
        if storable_url(url) != without_login(url) or _LOGIN.search(page):  # its links hold a secret
            page = _ABSOLUTE_LINK.sub(lambda link: storable_url(link[0]), page.decode("utf-8", "replace")).encode()
    kind, base, body = (cached or page).split(b"\n", 2)
    try:
        files = list((_json_files if kind == b"json" else _html_files)(body, base.decode()))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise failure("index-error", url, f"{url} did not answer with a package listing") from None
    if cached is None:
        cache.remember(key, page)
    return files


def _page(response: requests.Response) -> bytes:
    """A listing as it is cached: its kind, its address after redirects, and its body."""
    kind = "json" if "json" in response.headers.get("Content-Type", "") else "html"
    return f"{kind}\n{response.url}\n".encode() + b"".join(response.iter_content(CHUNK))


def _json_files(body: bytes, base: str) -> Iterator[File]:
    for entry in json.loads(body)["files"]:
        url, yanked = entry["url"].partition("#")[0], entry.get("yanked")
        if not url.startswith("https://") or "@" in url:
            url = without_login(urljoin(base, url))
        yield File(
            entry["filename"],
            url,
            wheel_tags(entry["filename"]),
            (entry.get("hashes") or {}).get("sha256"),
            entry.get("requires-python"),
            entry.get("upload-time"),
            entry.get("size"),
            "" if yanked is True else yanked or None,
        )


def _html_files(body: bytes, base: str) -> Iterator[File]:
    import pypi_simple  # slow to import, and most indexes answer in JSON

    try:
        links = list(pypi_simple.parse_links_stream([body.decode("utf-8", "replace")], base_url=base))
    except pypi_simple.UnsupportedRepoVersionError as error:
        raise failure("index-error", base, f"{base} cannot be read: {error}") from None
    for link in links:
        requires_python, uploaded, yanked = (
            link.get_str_attrib(f"data-{key}") for key in ("requires-python", "upload-time", "yanked")
        )
        yield named_file(link.url)._replace(requires_python=requires_python, uploaded=uploaded, yanked=yanked)
