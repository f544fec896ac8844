"""Which source leads for a release.

Sources lead in the order in which they are asked, so that a private package beats a public namesake. PyTorch's
indexes are the exception: beside their own builds they list old copies of common packages, which must not lead.
"""

import re
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from packaging.version import Version

from envkit._model.errors import EnvkitError
from envkit._model.indexes import IndexSettings
from envkit._model.releases import Release

_BUILD = r"(cpu|cu\d{2,3}|rocm\d[\d.]*|xpu)"
# `/whl/cu128`, `/whl/nightly/cpu`, `/whl/torch_stable.html`, and mirrors such as `/pytorch-wheels/cu128/`.
_TORCH_PATH = re.compile(
    rf"(/whl|torch[\w.-]*)([/-](nightly|test|lts/[\d.]+))?[/-]({_BUILD}[\w-]*|torch_\w+\.html)"
    r"(/\+?simple|/torch_\w+\.html)?/?$|torch[\w.-]*/whl/?$",
    re.IGNORECASE,
)


def source_ranks(
    releases: Sequence[Release], settings: IndexSettings, listing: Callable[[str], Sequence[Release]]
) -> Callable[[Release], int]:
    """Return the rank of each of a project's `releases` by its source; lower leads.

    What PyTorch's index only passes on ranks with the last source, so that the newest release of the two wins.
    """
    sources = list(dict.fromkeys(release.source for release in releases))
    passed_on: set[tuple[str, Version]] = set()
    for place, source in enumerate(sources[:-1]):
        own = [release for release in releases if release.source == source]
        later = [release for release in releases if release.source in sources[place + 1 :]]
        hashes = {file.filename: file.sha256 for release in later for file in release.files}
        if _TORCH_PATH.search("/" + "".join(urlsplit(source)[1:3]).rpartition("@")[2]):
            labelled = any(release.version.local for release in own)
            passed_on.update((source, each.version) for each in own if not _is_own_build(each, labelled, hashes))
        elif max(release.version for release in later) > max(release.version for release in own):
            # Under any other address only true copies give way: a private package never does.
            copies = [release for release in own if _is_copy(release, hashes)]
            if copies and _is_index(source, settings) and _lists_torch_builds(source, listing):
                passed_on.update((source, copy.version) for copy in copies)
    return lambda release: releases[-1].rank if (release.source, release.version) in passed_on else release.rank


def _is_copy(release: Release, hashes: dict[str, str | None]) -> bool:
    """Whether a later source has the same files, as far as the listings tell."""
    shared = [(file.sha256, hashes[file.filename]) for file in release.files if file.filename in hashes]
    return bool(shared) and all(own == other for own, other in shared if own and other)


def _is_own_build(release: Release, labelled: bool, hashes: dict[str, str | None]) -> bool:
    """Some of PyTorch's builds have no `+label`, such as torchvision's for CUDA on aarch64."""
    if release.version.local:
        return True
    compiled = any(not (wheel.tags or "").endswith("-any") for wheel in release.wheels)
    rebuilt = any(wheel.filename in hashes for wheel in release.wheels)
    return compiled and (labelled or rebuilt) and not _is_copy(release, hashes)


def _is_index(source: str, settings: IndexSettings) -> bool:
    """A folder or page of wheels is a choice of files, and leads with all of them."""
    return not any(urlsplit(link).path == urlsplit(source).path for link in settings.find_links)


def _lists_torch_builds(source: str, listing: Callable[[str], Sequence[Release]]) -> bool:
    try:
        builds = listing("torch")
    except EnvkitError:
        return False  # some index refuses to be asked for a project that nobody required
    return any(build.source == source and re.match(_BUILD, build.version.local or "") for build in builds)
