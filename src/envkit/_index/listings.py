"""Fetching what an index or a find-links location lists, from the network, a folder or the cache."""

import dataclasses
import logging
import marshal
import math
import os
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import requests

from envkit._index import cache, pages
from envkit._index.pages import Listing, named_file
from envkit._index.session import LOGIN_FIX, ForbiddenError, Session, open_local
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.files import MEGABYTE
from envkit._model.indexes import Index
from envkit._model.releases import File
from envkit._model.report import Report
from envkit._model.secrets import as_written, is_masked, storable_link, storable_url, url_identity
from envkit._model.urls import local_path, url_filename

logger = logging.getLogger(__name__)

LARGEST_LISTING = 100 * MEGABYTE

_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.1",
    "Cache-Control": "max-age=0",
}
# PyTorch's index is a storage bucket, which answers 403 for a project that it does not hold.
_FORBIDDEN_MEANS_ABSENT = ("download.pytorch.org",)


def listing_at(session: Session, index: Index, name: str) -> Listing:
    """What an index or a find-links location lists for a project now."""
    if index.flat:
        return Listing(linked_files(session, index.url, 0).get(name, []))
    return project_listing(session, index, name, 0)


def project_listing(session: Session, index: Index, name: str, max_age: float) -> Listing:
    """What `index` lists for a project; no files if it does not know it. A copy up to `max_age` seconds old will do."""
    if folder := local_path(index.url):
        page = folder / name / "index.html"
        return _local_page(page) if page.is_file() else Listing(_folder(folder / name))
    root, mark, query = index.url.partition("?")
    absent = {404, 410, *index.absent_statuses, *[403] * (urlsplit(root).hostname in _FORBIDDEN_MEANS_ABSENT)}
    try:
        return _remote_page(session, f"{root.rstrip('/')}/{name}/{mark}{query}", name, max_age, absent)
    except EnvkitError as error:
        raise _with_switch(error, index) from None


def linked_files(session: Session, location: str, max_age: float) -> dict[str, list[File]]:
    """The files at a find-links location, by project."""
    path = local_path(location)
    if pages.split_filename(url_filename(location)):
        files = [named_file(location)]
    elif path is None:
        try:
            files = _remote_page(session, location, None, max_age, absent=set()).files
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


def _remote_page(session: Session, url: str, project: str | None, max_age: float, absent: set[int]) -> Listing:
    def receive(response: requests.Response) -> tuple[str, bytes, str]:
        return response.url, session.read(response, LARGEST_LISTING), response.headers.get("Content-Type", "")

    key = f"listing-2 {url_identity(url)}"
    if max_age and (cached := cache.recall(key, max_age)):
        rows, quarantine = marshal.loads(cached)
        # A signed link is cached without its signature. It serves only offline, where nothing is fetched anyway.
        if max_age == math.inf or not any(is_masked(row[1]) for row in rows):
            return Listing([File(*row) for row in rows], quarantine)
    page = session.get(url, receive, headers=_HEADERS, absent=absent)
    files, quarantine = _parsed(url, *page, project) if page else Listing([])
    files = [_without_variables(file) if "${" in file.url else file for file in files]
    if "${" in url:
        files = [file._replace(url=as_written(file.url, url)) for file in files]
    rows = [tuple(file._replace(url=storable_link(file.url)) if "?" in file.url else file) for file in files]
    cache.remember(key, marshal.dumps((rows, quarantine), 2))  # JSON would add half to the time that a listing takes
    return Listing(files, quarantine)


def _without_variables(file: File) -> File:
    """A server's link must not name a variable, whose value it would then be sent."""
    return file._replace(url=file.url.replace("${", "$%7B"))


def _parsed(url: str, base: str, body: bytes, content_type: str, project: str | None) -> Listing:
    """`base` is where `url` led, after any redirects."""
    if len(body) > LARGEST_LISTING:
        raise failure("index-error", url, f"{url} is larger than the limit of {LARGEST_LISTING // MEGABYTE} MB")
    try:
        if "json" in content_type:
            return pages.parse_json(body, base)
        return pages.parse_html(body, base, project, url_identity(url))
    except pages.SignInPageError:
        raise failure("index-forbidden", url, f"{url} answered with a sign-in page", LOGIN_FIX) from None
    except ValueError as error:
        message = f"{url} did not answer with a package listing: {error}"
        raise failure("index-error", url, message, "check the index's address, and whether it needs a login") from None
