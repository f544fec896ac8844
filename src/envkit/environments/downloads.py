"""A spec that is given by its address. A bundle is kept in the store, and fetched again only when it has changed."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

from envkit._model.files import replacing, write_atomically
from envkit._model.secrets import storable_link
from envkit._model.urls import is_address
from envkit._remote import fetch, whole
from envkit._store.caches import mark_used
from envkit._store.inventory import digest_of
from envkit.environments.request import Request
from envkit.formats.detection import LARGEST_TEXT, InputFile, downloaded_input, starts_a_bundle
from envkit.formats.reading import read_download, site_spec

logger = logging.getLogger(__name__)


def downloaded(request: Request, address: str) -> Request:
    """The request for what lies at `address`: a bundle's copy, or a text that has been read."""
    if not is_address(address):
        return request
    store, settings = request.store, site_spec(**request.options).indexes
    name = digest_of("download", storable_link(address))  # a signature differs every time
    copy, tag = Path(store.own("downloads", name, "job.envkit")), Path(store.own("downloads", name, "etag"))
    mark_used(copy.parent)
    if settings.offline and copy.exists():
        return request._replace(spec=str(copy))

    def keep(chunks: Iterator[bytes], etag: str) -> InputFile | None:
        first = next(chunks, b"")
        if not starts_a_bundle(first):
            return downloaded_input(address, whole(address, itertools.chain([first], chunks), LARGEST_TEXT))
        logger.info("Downloading %s", address)
        with store.explaining():
            copy.parent.mkdir(parents=True, exist_ok=True)
            tag.unlink(missing_ok=True)
        with replacing(copy) as file:
            for chunk in itertools.chain([first], chunks):
                with store.explaining():
                    file.write(chunk)
        write_atomically(tag, etag.encode())
        return None

    with store.turn(name, request.deadline):  # of many jobs that start at once, one downloads
        text = fetch(address, keep, settings, tag.read_text() if tag.exists() and copy.exists() else "")
    if text:
        return request._replace(spec=read_download(text, **request.options))
    return request._replace(spec=str(copy))
