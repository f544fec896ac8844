"""Files at an address: `https://` with the settings of an index, and `s3://` through fsspec."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests

from envkit._index.downloads import chunks_of
from envkit._index.session import Session
from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.events import told_of
from envkit._model.files import MEGABYTE, StrPath, not_replaceable
from envkit._model.indexes import IndexSettings
from envkit._model.secrets import redact, usable_url
from envkit._model.temporary import temporary_folder
from envkit._model.urls import is_address, url_filename

Result = TypeVar("Result")

_CHUNK = 1 << 20
_S3_LOGIN = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for a public bucket, FSSPEC_S3_ANON=true"


def fetch(
    address: str,
    consume: Callable[[Iterator[bytes], str], Result],
    settings: IndexSettings | None = None,
    known: str = "",
) -> Result | None:
    """What `consume` makes of the file's chunks and its ETag; None if that is still `known`. It may be called again."""
    settings = settings or _default_settings()
    if _scheme(address) == "s3":
        with _bucket(address, settings) as (bucket, key):
            details = bucket.info(key)
            if details["type"] != "file":
                raise bad_input(address, "a folder, and not a file", "name a file in it")
            if known and details.get("ETag") == known:
                return None
            with bucket.open(key, "rb", block_size=16 * _CHUNK) as file:
                chunks = told_of(iter(partial(file.read, _CHUNK), b""), url_filename(address), details["size"])
                return consume(chunks, details.get("ETag", ""))

    def answer(response: requests.Response) -> list[Result]:
        if response.status_code == 304:
            return []
        return [consume(chunks_of(response, address), response.headers.get("ETag", ""))]

    with contextlib.closing(Session(settings)) as session:
        found = session.get(address, answer, headers={"If-None-Match": known} if known else {}, absent=(404, 410))
    if found is None:
        raise bad_input(address, "no such file")
    return found[0] if found else None


def read_address(address: str, limit: int, settings: IndexSettings | None = None) -> bytes:
    """`read_bytes` for an address. Nothing is written to disk, since a spec may hold a password."""
    return fetch(address, lambda chunks, _: whole(address, chunks, limit), settings) or b""


def whole(address: str, chunks: Iterator[bytes], limit: int) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limit:
            raise bad_input(address, f"larger than the limit of {limit // MEGABYTE} MB")
    if re.match(rb"(?i)\s*<(!doctype )?html", data):
        raise bad_input(address, "a web page, and not the file", "give the raw file's address, and any login it needs")
    return bytes(data)


@contextlib.contextmanager
def output_file(
    output: StrPath, kind: str, is_kind: Callable[[str], bool], settings: IndexSettings | None = None
) -> Iterator[Path]:
    """The path at which to write `output`: itself or, for an address, a temporary file that is then uploaded.

    What lies there is replaced only if it is empty or `is_kind`, which gets a file that starts as it does.
    """
    if not is_address(output):
        if os.path.exists(output) and not _is_replaceable(os.fspath(output), is_kind):
            raise not_replaceable(output, kind)
        yield Path(output)
        return
    address, settings = str(output), settings or _default_settings()
    if settings.offline:
        raise failure("offline", address, f"cannot write {address}: envkit is offline", "write a file instead")
    with temporary_folder() as scratch:
        path = Path(scratch, "output" + "".join(Path(urlsplit(address).path).suffixes[-2:]))
        if _scheme(address) == "s3":
            with _bucket(address, settings) as (bucket, key), contextlib.suppress(FileNotFoundError):
                path.write_bytes(bucket.cat_file(key, start=0, end=65536) if bucket.info(key)["size"] else b"")
                if not _is_replaceable(str(path), is_kind):
                    raise not_replaceable(address, kind)
                path.unlink()
        yield path
        if _scheme(address) == "s3":
            with _bucket(address, settings) as (bucket, key):
                if not bucket.exists(key.partition("/")[0]):
                    raise bad_input(address, "no such bucket")
                # With two parts at a time, s3fs 2024.6 stores a damaged file.
                bucket.put_file(str(path), key, chunksize=32 * _CHUNK, max_concurrency=1)
        else:
            with contextlib.closing(Session(settings)) as session:
                session.put(address, path)


def _is_replaceable(path: str, is_kind: Callable[[str], bool]) -> bool:
    return os.path.isfile(path) and (not os.path.getsize(path) or is_kind(path))


def _default_settings() -> IndexSettings:
    return IndexSettings(cert=caller.environ().get("PIP_CERT") or caller.environ().get("REQUESTS_CA_BUNDLE"))


def _scheme(address: str) -> str:
    scheme = address.partition(":")[0].lower()
    if scheme not in ("https", "http", "s3"):
        raise bad_input(address, f"{scheme}:// is not supported here, only https, http and s3")
    return scheme


@contextlib.contextmanager
def _bucket(address: str, settings: IndexSettings) -> Iterator[tuple[Any, str]]:
    """The file system and `BUCKET/KEY`. What goes wrong in the block becomes a finding."""
    key = usable_url(address).partition("://")[2]
    if not re.fullmatch(r"[\w.-]+/.*[^/]", key):
        shown = re.sub(r"://.*@", "://", address)  # a secret key often has a slash, which hides it from `redact`
        raise bad_input(shown, "not the address of a file", "write s3://BUCKET/KEY, with no login")
    if settings.offline:
        raise failure("offline", address, f"{address} is not cached, and envkit is offline", "leave out --offline")
    try:
        import fsspec
        from botocore import exceptions

        limits = {"retries": {"max_attempts": settings.retries}, "connect_timeout": settings.timeout}
        # Unless told, fsspec remembers listings for as long as the process lives.
        bucket = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False, config_kwargs=limits)
    except ImportError:
        message = f"{address} needs s3fs, which is not installed"
        raise failure("extra-missing", "s3", message, "pip install 'envkit[s3]'") from None
    bucket.retries = 1  # botocore has tried again already
    try:
        yield bucket, key
    except FileNotFoundError:
        raise bad_input(address, "no such file") from None
    except (PermissionError, exceptions.NoCredentialsError, exceptions.ProfileNotFound) as error:
        raise _refusal("index-forbidden", address, error, _S3_LOGIN) from None
    except exceptions.SSLError as error:
        raise _refusal("tls-failure", address, error, "name your site's CA bundle in AWS_CA_BUNDLE") from None
    except exceptions.ParamValidationError:
        raise bad_input(address, "not the address of a file", "write s3://BUCKET/KEY") from None
    except OSError as error:  # which s3fs makes of any other answer
        raise _refusal("index-error", address, error, "try again, or ask whoever runs the store") from None
    except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
        raise _refusal("index-unreachable", address, error, "check the network and AWS_ENDPOINT_URL") from None


def _refusal(code: str, address: str, error: Exception, fix: str) -> EnvkitError:
    return failure(code, address, f"cannot reach {address}\n{redact(str(error))}", fix)
