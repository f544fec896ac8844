"""Fetching what an index or a find-links location lists, from the network, a folder or the cache."""

import contextlib
import dataclasses
import logging
import marshal
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from packaging.version import Version

from envkit._index import cache, pages
from envkit._index.excerpts import excerpt
from envkit._index.logins import LOGIN_FIX, ForbiddenError
from envkit._index.pages import Listing, named_file
from envkit._index.session import Session
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.files import MEGABYTE, open_local
from envkit._model.indexes import Index
from envkit._model.releases import File
from envkit._model.report import Report
from envkit._model.secrets import as_written, is_masked, storable_link, storable_url, url_identity
from envkit._model.urls import local_path, url_filename

if TYPE_CHECKING:
    from requests import Response

logger = logging.getLogger(__name__)

LARGEST_LISTING = 100 * MEGABYTE

_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.1",
    "Cache-Control": "max-age=0",
}
# PyTorch's index is a storage bucket, which answers 403 for a project that it does not hold.
_FORBIDDEN_MEANS_ABSENT = ("download.pytorch.org",)

_Rows = tuple[list[tuple[Any, ...]], str | None]  # a listing as plain data, which loads faster than JSON


@dataclasses.dataclass
class Page:
    """A listing that is read no further than it is needed. It is the `text` that came, cached `rows`, or `whole`."""

    url: str
    project: str | None
    text: tuple[bytes, str] | None = None  # with its content type
    rows: _Rows | None = None
    whole: Listing | None = None
    from_cache: bool = False  # and the index was not asked whether it still holds
    _parts: dict[Version, Listing] = dataclasses.field(default_factory=dict)

    def listing(self, version: Version | None = None) -> Listing:
        """All the files. Given a `version`, others than its own may be missing, but never all of them."""
        if version and self.text and (part := self._part(version, *self.text)):
            return part
        if self.whole is None and self.text:
            self.whole = _parsed(self.url, url_identity(self.url), *self.text, self.project)
        return self.whole or _from_rows(self.rows or ([], None))

    def _part(self, version: Version, body: bytes, content_type: str) -> Listing | None:
        if version not in self._parts and (part := excerpt(body, version, "json" in content_type)):
            with contextlib.suppress(EnvkitError):  # the whole page says what is wrong, if anything is
                if (listing := _parsed(self.url, url_identity(self.url), part, content_type, self.project)).files:
                    self._parts[version] = listing
                    if not self.from_cache:
                        rows = [*map(tuple, listing.files)], listing.quarantine
                        cache.remember(_key(self.url, version), marshal.dumps(rows, 2))
        return self._parts.get(version)


class _Reply(NamedTuple):
    """`base` is where the request led, after any redirects."""

    status: int
    base: str
    body: bytes
    content_type: str
    etag: str


def listing_at(session: Session, index: Index, name: str) -> Listing:
    """What an index or a find-links location lists for a project now."""
    if index.flat:
        return Listing(linked_files(session, index.url, 0).get(name, []))
    return project_page(session, index, name, 0).listing()


def project_page(session: Session, index: Index, name: str, max_age: float, version: Version | None = None) -> Page:
    """What `index` lists for a project; no files if it does not know it. A copy up to `max_age` seconds old will do.

    `version` is the one release that is likely to be read.
    """
    if folder := local_path(index.url):
        page = folder / name / "index.html"
        return Page(index.url, name, whole=_local_page(page) if page.is_file() else Listing(_folder(folder / name)))
    absent = {404, 410, *index.absent_statuses, *[403] * (urlsplit(index.url).hostname in _FORBIDDEN_MEANS_ABSENT)}
    try:
        return _remote_page(session, _page_url(index, name), name, max_age, absent, version)
    except EnvkitError as error:
        raise _with_switch(error, index) from None


def recent_release(index: Index, name: str, version: Version, max_age: float) -> Listing | None:
    """What `Page.listing` gave for this version, if that was lately. Loading it is quicker than loading the page."""
    key = _key(_page_url(index, name), version)
    cached = cache.recall(key) if cache.age(key) < max_age < math.inf else None  # offline, the page may be newer
    return _from_rows(marshal.loads(cached)) if cached else None


def _page_url(index: Index, name: str) -> str:
    root, mark, query = index.url.partition("?")
    return f"{root.rstrip('/')}/{name}/{mark}{query}"


def _key(url: str, version: Version | None = None) -> str:
    return f"listing-3 {url_identity(url)} {version or ''}"


def _from_rows(rows: _Rows) -> Listing:
    return Listing([File(*row) for row in rows[0]], rows[1])


def linked_files(session: Session, location: str, max_age: float) -> dict[str, list[File]]:
    """The files at a find-links location, by project."""
    path = local_path(location)
    if pages.split_filename(url_filename(location)):
        files = [named_file(location)]
    elif path is None:
        try:
            files = _remote_page(session, location, None, max_age, absent=set()).listing().files
        except EnvkitError as error:
            raise _with_switch(error, Index(location, flat=True)) from None
    elif path.exists():
        files = _folder(path) if path.is_dir() else _local_page(path).files
    else:
        logger.warning("find-links location %s does not exist", path)
        files = []
    by_project = defaultdict(list)
    for file in files:
        if parts := pages.split_filename(file.filename):
            by_project[parts[0]].append(file)
    return dict(by_project)


def _with_switch(error: EnvkitError, index: Index) -> EnvkitError:
    """The error, with the flag that would get past this index."""
    (finding,) = error.report.findings
    which = index.name or storable_url(index.url)
    if isinstance(error, ForbiddenError) and not index.flat:
        fix = f"if this index answers 403 for every project that it lacks, pass --ignore-403 {which}"
    elif finding.code in ("index-unreachable", "index-timeout", "index-error"):
        fix = f"if nothing that you need comes from there, pass --skip-index {which}"
    else:
        return error
    return error_for(Report([dataclasses.replace(finding, fixes=(*finding.fixes, fix))]))


def _folder(folder: Path) -> list[File]:
    try:
        return [named_file((folder / name).as_uri()) for name in sorted(os.listdir(folder))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise failure("index-unreachable", str(folder), f"cannot list {folder}: {error.strerror}") from None


def _local_page(page: Path) -> Listing:
    with open_local(page) as file:
        return _parsed(page.as_uri(), page.as_uri(), file.read(LARGEST_LISTING + 1), "text/html", None)


def _remote_page(
    session: Session, url: str, project: str | None, max_age: float, absent: set[int], version: Version | None = None
) -> Page:
    """Where only one `version` is wanted, the page is cached as it came, and the rest of it is not read."""
    key = _key(url)
    age, etag, kept = _recalled(key, url, project)
    # A signed link is cached without its signature. It serves only offline, where nothing is fetched anyway.
    if kept and age < max_age and (etag is not None or max_age == math.inf):
        return dataclasses.replace(kept, from_cache=True)

    def receive(response: "Response") -> _Reply:
        body, headers = session.read(response, LARGEST_LISTING), response.headers
        return _Reply(
            response.status_code, response.url, body, headers.get("Content-Type", ""), headers.get("ETag", "")
        )

    reply = session.get(url, receive, headers=_HEADERS | {"If-None-Match": etag} if etag else _HEADERS, absent=absent)
    if reply and reply.status == 304 and kept and etag:
        if reply.base == url_identity(url):
            cache.renew(key)
            return kept
        reply = session.get(url, receive, headers=_HEADERS, absent=absent)  # from elsewhere, links may lead elsewhere
    direct = reply is not None and reply.base == url_identity(url)
    etag = reply.etag if reply and direct else ""
    if reply and version and direct and _may_be_kept(url, reply.body):
        page = Page(url, project, text=(reply.body, reply.content_type))
        page.listing(version)  # only a listing is cached
        cache.remember(key, marshal.dumps((etag, page.text, None), 2))
        return page
    files, quarantine = _parsed(url, reply.base, reply.body, reply.content_type, project) if reply else Listing([])
    if "${" in url:
        files = [file._replace(url=as_written(file.url, url)) for file in files]
    signed = {file.url: storable_link(file.url) for file in files if "?" in file.url}
    rows = [tuple(file._replace(url=signed[file.url]) if file.url in signed else file) for file in files]
    masked = any(map(is_masked, signed.values()))
    cache.remember(key, marshal.dumps((None if masked else etag, None, (rows, quarantine)), 2))
    return Page(url, project, whole=Listing(files, quarantine))


def _may_be_kept(url: str, body: bytes) -> bool:
    """A page with no query and no login in it, from an address with no variable, holds no secret."""
    return len(body) <= LARGEST_LISTING and "${" not in url and b"?" not in body and b"@" not in body


def _recalled(key: str, url: str, project: str | None) -> tuple[float, str | None, Page | None]:
    """A cached page with its age and its ETag. That is empty if it has none, and None if its links cannot be used."""
    age, cached = cache.age(key), cache.recall(key)
    if not cached:
        return math.inf, None, None
    etag, text, rows = marshal.loads(cached)
    return age, etag, Page(url, project, text=text, rows=rows)


def _without_variables(file: File) -> File:
    """A server's link must not name a variable, whose value it would then be sent."""
    return file._replace(url=file.url.replace("${", "$%7B"))


def _parsed(url: str, base: str, body: bytes, content_type: str, project: str | None) -> Listing:
    """`base` is where `url` led, after any redirects."""
    if len(body) > LARGEST_LISTING:
        raise failure("index-error", url, f"{url} is larger than the limit of {LARGEST_LISTING // MEGABYTE} MB")
    try:
        is_json = "json" in content_type
        listing = pages.parse_json(body, base) if is_json else pages.parse_html(body, base, project, url_identity(url))
    except pages.SignInPageError:
        raise failure("index-forbidden", url, f"{url} answered with a sign-in page", LOGIN_FIX) from None
    except ValueError as error:
        message = f"{url} did not answer with a package listing: {error}"
        raise failure("index-error", url, message, "check the index's address, and whether it needs a login") from None
    return listing._replace(files=[_without_variables(file) if "${" in file.url else file for file in listing.files])
