"""Reading the pages of the simple repository API, and the names of files. Bytes in, data out: nothing is fetched."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from html.parser import HTMLParser
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.releases import HASH_ALGORITHMS, SOURCE_ARCHIVES, File, Release, wheel_tags
from envkit._model.urls import url_filename, without_login

_SIGN_IN = re.compile(r"\b(sign|log)[ -]?(in|on)\b|\bauthenticat|\bunauthori[sz]ed|\bsso\b", re.IGNORECASE)
_HEADING = re.compile(r"\b(links for|index of|directory listing)\b", re.IGNORECASE)
_PACKAGE_FILE = re.compile(r"-\d.*\.(whl|zip|tar|tgz|tbz|txz|gz|bz2|xz|egg|exe|msi|rpm)$")


class Listing(NamedTuple):
    """The files on a page. `quarantine` is the reason, which may be empty, that the index withholds a project."""

    files: list[File]
    quarantine: str | None = None


class SignInPageError(ValueError):
    """The page asks for a login."""


def parse_json(body: bytes, base: str) -> Listing:
    """Read a project's page in JSON. Links start at `base`. Raises ValueError if it is no such page."""
    try:
        page = json.loads(body)
        _check_version(page.get("meta", {}).get("api-version"))
        status = page.get("project-status") or {"status": page.get("meta", {}).get("project-status")}
        quarantine = str(status.get("reason") or "") if status.get("status") == "quarantined" else None
        return Listing([_json_file(entry, base) for entry in page["files"]], quarantine)
    except (KeyError, TypeError, AttributeError, RecursionError, json.JSONDecodeError):
        raise ValueError("it is other JSON, or none") from None


def _json_file(entry: Mapping[str, Any], base: str) -> File:
    filename, url, yanked, hashes = entry["filename"], entry["url"], entry.get("yanked"), entry.get("hashes") or {}
    if "#" in url:
        url = url.partition("#")[0]
    if not url.startswith("https://") or "@" in url:
        url = without_login(urljoin(base, url))
    sha256 = hashes.get("sha256")
    fields = (
        filename,
        url,
        wheel_tags(filename),
        sha256,
        entry.get("requires-python"),
        entry.get("upload-time"),
        entry.get("size"),
        "" if yanked is True else yanked or None,
        None if sha256 else _strongest(hashes),
    )
    return tuple.__new__(File, fields)  # half the time of `File(...)`, for each of many thousands


def parse_html(body: bytes, base: str, project: str | None = None, asked: str | None = None) -> Listing:
    """Read `project`'s page or, with none, a find-links page. Links start at `base`, which is where `asked` led.

    Raises `SignInPageError` for a page that asks for a login, and ValueError for any other that is plainly not the
    project's: taken for an empty listing, either would let a namesake on the next index win.
    """
    page = _HtmlPage()
    try:
        page.feed(body.decode("utf-8", "replace"))
    except AssertionError:  # how older Pythons refuse a malformed declaration
        raise ValueError("it is not HTML") from None
    _check_version(page.meta.get("pypi:repository-version"))
    diverted = _page_name(asked or base) != _page_name(base)
    base = urljoin(base, page.base)
    files = [file for link in page.links if (file := _html_file(link, base))]
    if not files and not any(name.startswith("pypi:") for name in page.meta):
        _check_empty_page(page, project, diverted=diverted)
    quarantined = page.meta.get("pypi:project-status") == "quarantined"
    return Listing(files, page.meta.get("pypi:project-status-reason", "") if quarantined else None)


class _HtmlPage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[dict[str, str]] = []
        self.meta: dict[str, str] = {}
        self.text: list[str] = []
        self.base = ""
        self.asks_password = self.acts = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "a":
            self.links.append(given)
        elif tag == "base":
            self.base = self.base or given.get("href", "")
        elif tag == "meta":
            self.meta[given.get("name", "")] = given.get("content", "")
        self.asks_password |= tag == "input" and given.get("type", "").lower() == "password"
        self.acts |= tag in ("form", "script", "iframe") or given.get("http-equiv", "").lower() == "refresh"

    def handle_data(self, data: str) -> None:
        self.text.append(data)


def _html_file(link: Mapping[str, str], base: str) -> File | None:
    try:
        href = link.get("href", "").strip()
        file = named_file(href if href.startswith("https://") else urljoin(base, href))
    except ValueError:
        return None
    if not _PACKAGE_FILE.search(file.filename):
        return None
    requires_python, uploaded, yanked = (
        link.get(f"data-{key}") for key in ("requires-python", "upload-time", "yanked")
    )
    return file._replace(requires_python=requires_python or None, uploaded=uploaded, yanked=yanked)


def _page_name(url: str) -> str:
    """The last part of the path, which a redirect to a mirror or to HTTPS leaves alone."""
    return canonicalize_name(urlsplit(url).path.removesuffix("index.html").rstrip("/").rpartition("/")[2])


def _check_empty_page(page: _HtmlPage, project: str | None, *, diverted: bool) -> None:
    text = " ".join(page.text).strip()
    spelt = r"[-_.]+".join(map(re.escape, (project or "").split("-")))
    rest, mentions = re.subn(rf"\b{spelt}\b", "", text, flags=re.IGNORECASE) if project else (text, 0)
    if page.asks_password or (_SIGN_IN.search(rest) and not _HEADING.search(text)):
        raise SignInPageError
    if diverted and not _HEADING.search(text):
        raise ValueError("it redirects to another page, which lists no file")
    if project and not _HEADING.search(text) and (page.acts or (text and not mentions)):
        raise ValueError("it is a web page of another kind")


def _check_version(version: object) -> None:
    if version and str(version).partition(".")[0] != "1":
        raise ValueError(f"it has version {version} of the API, and envkit reads 1")


def named_file(url: str) -> File:
    """A file known by its address alone, with the hash in its fragment."""
    address, _, fragment = url.partition("#")
    filename, hashes = url_filename(address), dict(part.partition("=")[::2] for part in fragment.split("&"))
    other = None if "sha256" in hashes else _strongest(hashes)
    return File(filename, without_login(address), wheel_tags(filename), hashes.get("sha256"), other_hash=other)


def _strongest(hashes: Mapping[str, str]) -> str | None:
    return next((f"{name}:{hashes[name].lower()}" for name in HASH_ALGORITHMS if hashes.get(name)), None)


def group_releases(
    name: str, source: str, files: Iterable[File], rank: int = 0, only: Version | None = None
) -> list[Release]:
    """The releases that `files` make up, newest first, or `only` the builds of one. Foreign files are passed over."""
    by_version: dict[Version, list[File]] = defaultdict(list)
    last, group = None, list[File]()
    for file in files:
        parts = split_filename(file.filename)
        if parts is not last:  # a release's files come together, and a version is slow to look up
            last, group = parts, by_version[parts[1]] if parts and parts[0] == name else []
        group.append(file)
    releases = []
    wanted = (one for one in by_version if not only or one == only or (one.local and Version(one.public) == only))
    for version in sorted(wanted, reverse=True):
        group = by_version[version]
        wheels = sorted([file for file in group if file.tags], key=attrgetter("filename"))
        sdists = [file for file in group if not file.tags]
        sdist = sdists[0] if len(sdists) == 1 else min(sdists, key=_sdist_order, default=None)
        releases.append(Release(name, version, source, tuple(wheels), sdist, rank))
    return releases


def _sdist_order(sdist: File) -> tuple[bool, int]:
    return sdist.yanked is not None, [sdist.filename.endswith(suffix) for suffix in SOURCE_ARCHIVES].index(True)


def split_filename(filename: str) -> tuple[str, Version] | None:
    """The project and version that a wheel or a source archive is named after; None for any other file."""
    # Not packaging's parsers: they expand every tag, and a large listing has tens of thousands of names.
    if "/" in filename or "\\" in filename:
        return None
    if filename.endswith(".whl"):
        parts = filename[:-4].split("-")
        well_formed = all(parts) and (len(parts) == 5 or (len(parts) == 6 and parts[2][0].isdigit()))
        return _name_and_version(parts[0], parts[1]) if well_formed else None
    suffix = next(filter(filename.endswith, SOURCE_ARCHIVES), None)
    return _name_and_version(*filename.removesuffix(suffix).rpartition("-")[::2]) if suffix else None


@lru_cache(maxsize=4096)
def _name_and_version(name: str, version: str) -> tuple[str, Version] | None:
    try:
        return canonicalize_name(name), Version(version)
    except ValueError:
        return None
