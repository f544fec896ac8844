"""One copy of a wheel in uv's cache, whether uv or envkit fetched it."""

import glob
import os
import re
from urllib.parse import urljoin

from packaging.pylock import Package

from envkit._uv.layout import CACHED_WHEELS


def index_for_uv(package: Package) -> str | None:
    """The index that uv is to file a wheel under. It takes one from its cache only if it is given that index too.

    uv knows the default index only without the last slash. A wheel with no SHA-256 gets none, so that uv asks its
    server: nothing else would tell it from another file of its name.
    """
    wheel = package.wheels[0] if package.wheels else None
    if not wheel or wheel.path or "sha256" not in wheel.hashes or not (wheel.url or "").startswith("http"):
        return None
    if package.index and re.fullmatch(r"https?://[\w.:/~%+-]+", package.index):
        return package.index.rstrip("/")
    return urljoin(wheel.url or "", "/")


def unpacked_in(cache: str, package: Package) -> list[str]:
    """The folders in one of uv's caches that hold a wheel of this release."""
    if not package.wheels:
        return []
    version = package.wheels[0].filename.split("-")[1]
    patterns = (pattern.format(package.name, glob.escape(version)) for pattern in CACHED_WHEELS)
    links = (os.path.join(cache, link) for pattern in patterns for link in glob.glob(pattern, root_dir=cache))
    return [os.path.realpath(link) for link in links if os.path.isdir(link)]
