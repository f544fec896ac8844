"""Tracing an installed package back to its file, repository or folder."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.pylock import Package
from packaging.tags import parse_tag
from packaging.version import Version

from envkit._index.pages import named_file
from envkit._model import caller
from envkit._model.errors import UndeterminedError
from envkit._model.process import run_to_end
from envkit._model.releases import Direct, File, Release
from envkit._model.report import Finding
from envkit._model.secrets import is_masked, storable_url, with_variable_names
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.urls import local_path
from envkit._solver import Pin
from envkit._solver.catalog import Catalog
from envkit.compatibility import cuda
from envkit.compatibility.tags import best_wheel, fits
from envkit.formats.spec import Spec
from envkit.locks.pins import lock_entries

_CONDA_BUILD_PATH = re.compile(r"/(conda-bld|feedstock_root|croot|tmp/build|ci(_\w+)?)/")
_PYTORCH_BUILD = re.compile(r"cpu|cu\d+|rocm[\d.]+|xpu")


class Installed(NamedTuple):
    """`facts` are the fingerprint's. A seed is a pip, setuptools or wheel that nothing requires."""

    name: str
    facts: Mapping[str, Any]
    is_seed: bool

    def __str__(self) -> str:
        return f"{self.name}=={self.facts['version']}"

    @property
    def origin(self) -> Mapping[str, Any]:
        """Its direct_url.json, unless that only names the folder in which conda built it."""
        return {} if self.is_from_conda else self.facts["direct_url"] or {}

    @property
    def is_from_conda(self) -> bool:
        url = str((self.facts["direct_url"] or {}).get("url", ""))
        is_build_path = url.startswith("file:") and _CONDA_BUILD_PATH.search(url) and not os.path.exists(_path(url))
        return bool(self.facts["conda"] or self.facts["installer"] == "conda" or is_build_path)


def not_reproducible(subject: str, message: str, *fixes: str) -> Finding:
    return Finding("not-reproducible", "warning", subject, message, fixes)


class Tracer:
    """Makes a lock's entries; `findings` and `left_out` gather what falls short."""

    def __init__(self, catalog: Catalog, target: Target) -> None:
        self.findings: list[Finding] = []
        self.left_out: list[str] = []
        self._catalog, self._target = catalog, target

    def entries(self, installed: Sequence[Installed]) -> list[Package]:
        wanted = [one for one in installed if not (one.is_seed and one.name == "pip") and not self._is_artifact(one)]
        self._catalog.prefetch(one.name for one in wanted if not one.origin and not one.facts["editable"])
        pins = [pin for package in wanted if (pin := self._pin(package))]
        # A release's `source` is named as its index only if this catalog knows it, and PyTorch's may be new to it.
        indexes = {pin.name: pin.release.source for pin in pins if pin.release and _is_pytorchs(pin.release)}
        entries = lock_entries(pins, Spec(), [self._target], self._catalog)
        return [dataclasses.replace(entry, index=indexes.get(entry.name, entry.index)) for entry in entries]

    def _is_artifact(self, package: Installed) -> bool:
        if (package.name, package.facts["version"]) != ("pkg-resources", "0.0.0"):
            return False
        message = f"{package} is left out: it is a part of Debian's and Ubuntu's setuptools, and no real package"
        self.findings.append(Finding("freeze-artifact", "info", package.name, message))
        return True

    def _pin(self, package: Installed) -> Pin | None:
        try:
            version = _version(package)
            direct = self._direct(package)
            release = None if direct else self._release(package, version)
        except _UntraceableError as error:
            if not package.is_seed:
                reason, *fixes = error.args
                self.left_out.append(str(package))
                self.findings.append(not_reproducible(package.name, f"{package} is left out: {reason}", *fixes))
            return None
        asked = Requirement(package.name, origin="the environment")
        return Pin(package.name, version, release, direct, None, "wheel", (self._target,), (asked,))

    def _direct(self, package: Installed) -> Direct | None:
        origin, checkout = package.origin, package.facts["editable"]
        url = str(origin.get("url", "")) + _query(package)
        fragment = f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
        if checkout and checkout["commit"]:
            self.findings += [
                not_reproducible(package.name, *words) for words in checkout_warnings(package.name, checkout)
            ]
            return Direct(Requirement(package.name, url=checkout_address(checkout)), commit=checkout["commit"])
        if vcs := origin.get("vcs_info"):
            revision = f"@{vcs['requested_revision']}" if vcs.get("requested_revision") else ""
            address = f"{vcs['vcs']}+{url}{revision}{fragment}"
            return Direct(Requirement(package.name, url=address), commit=vcs["commit_id"])
        url = Path(checkout["path"]).as_uri() if checkout else url
        if not url or (url.startswith("file:") and not os.path.exists(_path(url))):
            return None
        if url.startswith("file:"):
            message = f"{package} comes from {_path(url)}, which another machine must have too"
            self.findings.append(not_reproducible(package.name, message, "put it on an index or in a git repository"))
        file = named_file(url)._replace(sha256=_archive_hash(origin)) if "archive_info" in origin else None
        return Direct(Requirement(package.name, url=url + fragment, editable=bool(checkout)), file=file)

    def _release(self, package: Installed, version: Version) -> Release:
        """The release, narrowed to the one file that is installed, or else to the nearest."""
        releases = [one for one in self._catalog.releases(package.name) if one.version == version]
        if package.origin:  # its path is gone, and only the same bytes will do: a namesake may be anybody's
            digest = _archive_hash(package.origin)
            same = [_narrowed(one, file) for one in releases for file in one.files if digest and file.sha256 == digest]
            if not same:
                raise _UntraceableError(f"it came from {_path(package.origin['url'])}, which is gone")
            return same[0]
        releases = releases or self._from_pytorch(package.name, version)
        if not releases:
            raise _UntraceableError("no index has it", "name its index with --extra-index-url or --find-links")
        for release in () if package.is_from_conda else releases:
            if wheel := _installed_wheel(release, package.facts["tags"], self._target):
                return _narrowed(release, wheel)
        return self._nearest(package, releases)

    def _nearest(self, package: Installed, releases: Sequence[Release]) -> Release:
        wheels = [_narrowed(one, wheel) for one in releases if (wheel := best_wheel(one.wheels, self._target))]
        sources = [_narrowed(one, one.sdist) for one in releases if one.sdist and fits(one.sdist, self._target)]
        if wheels and not package.is_seed:
            how = "is conda's build" if package.is_from_conda else "was installed from a file that no index has"
            message = f"{package} {how}; the lock holds {wheels[0].files[0].filename}, whose content may differ"
            self.findings.append(not_reproducible(package.name, message))
        if wheels:
            return wheels[0]
        if not sources or not self._catalog.settings.allows_source(package.name):
            raise _UntraceableError(f"its index has no wheel of it for {self._target}")
        message = f"{package} has no wheel for {self._target}, so each machine builds it from source"
        self.findings.append(Finding("source-build", "warning", package.name, message))
        return sources[0]

    def _from_pytorch(self, name: str, version: Version) -> list[Release]:
        settings = self._catalog.settings
        is_its_build = name.startswith(("torch", "xformers")) and _PYTORCH_BUILD.fullmatch(version.local or "")
        if settings.no_index or settings.offline or not is_its_build:
            return []
        index = f"{cuda.TORCH_INDEX}{version.local}"
        try:
            with Catalog(dataclasses.replace(settings, index_url=index, extra_index_urls=(), find_links=())) as catalog:
                return [one for one in catalog.releases(name) if one.version == version]
        except UndeterminedError as error:
            cause = error.report.findings[0].message
            fix = "name a mirror of it with --extra-index-url"
            raise _UntraceableError(f"its index, {index}, could not be asked\n{cause}", fix) from None


class _UntraceableError(Exception):
    """A package that no lock can hold. The arguments are the reason, then the fixes."""


def _version(package: Installed) -> Version:
    try:
        return Version(package.facts["version"])
    except ValueError:
        raise _UntraceableError("a lock cannot hold its malformed version") from None


def _query(package: Installed) -> str:
    """A fingerprint leaves out the query of an address, which may choose the file. So it is read where it stands."""
    if not (folder := package.facts.get("query_in")):
        return ""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        url = storable_url(json.loads(Path(folder, "direct_url.json").read_bytes())["url"])
        address, mark, query = with_variable_names(url).partition("?")
        if address == package.origin["url"] and mark and not is_masked(url):
            return mark + query
    reason = f"it came from {package.origin.get('url')} with a query that is secret, or is not in the fingerprint"
    raise _UntraceableError(reason, "capture on that machine; give a secret as ${NAME} in the requirement's URL")


def _path(url: str) -> Path:
    return local_path(url) or Path(url)


def _is_pytorchs(release: Release) -> bool:
    return release.source.startswith(cuda.TORCH_INDEX)


def _archive_hash(origin: Mapping[str, Any]) -> str | None:
    info = origin.get("archive_info") or {}
    algorithm, _, digest = str(info.get("hash", "")).partition("=")
    return (info.get("hashes") or {}).get("sha256") or (digest if algorithm == "sha256" else None)


def _installed_wheel(release: Release, recorded: Sequence[str], target: Target) -> File | None:
    """The wheel whose name has the tags of the installed WHEEL file. Some are renamed after they are built."""
    installed = {tag for text in recorded if text.count("-") == 2 for tag in parse_tag(text)}
    fitting = {wheel: parse_tag(wheel.tags or "") for wheel in release.wheels if fits(wheel, target)}
    same = [wheel for wheel, tags in fitting.items() if tags == installed]
    overlapping = [wheel for wheel, tags in fitting.items() if tags & installed]
    only_choice = [*fitting] if len(fitting) == 1 and release.sdist is None else []
    return best_wheel(same or overlapping or only_choice, target)


def _narrowed(release: Release, file: File) -> Release:
    file = file._replace(yanked=None)  # it is what works here
    return dataclasses.replace(release, wheels=(file,) if file.tags else (), sdist=None if file.tags else file)


_SCP_ADDRESS = re.compile(r"([\w.-]+@)?([\w.-]{2,}):(?!//)/?(.+)")


def checkout_address(checkout: Mapping[str, Any]) -> str:
    """The repository's remote, or else the repository itself, as a requirement's URL."""
    subdirectory = checkout["subdirectory"]
    root = Path(os.path.realpath(checkout["path"]))
    root = [root, *root.parents][len(Path(subdirectory).parts)]
    remote = checkout["remote"] or "."
    if scp := _SCP_ADDRESS.fullmatch(remote):
        remote = f"ssh://{scp[1] or 'git@'}{scp[2]}/{scp[3]}"
    url = remote if "://" in remote else Path(os.path.normpath(root / remote)).as_uri()
    return f"git+{url}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def checkout_warnings(name: str, checkout: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each way in which the commit falls short of what runs here, with its fix."""
    path, commit = checkout["path"], checkout["commit"][:12]
    if checkout["dirty"]:
        yield (
            f"{name} has uncommitted changes in {path}; the lock holds commit {commit}",
            "commit them, and capture again",
        )
    if not checkout["remote"]:
        yield (
            f"{name}'s repository has no remote, so another machine must have {path} too",
            "push it, and capture again",
        )
    elif _is_unpushed(path, checkout["commit"]):
        yield f"{name}'s commit {commit} is on no branch of its remote, as far as {path} knows", "push it"


def _is_unpushed(path: str, commit: str) -> bool:
    environ = {name: value for name, value in caller.environ().items() if not name.startswith("GIT_")}
    command = ["git", "-C", path, "for-each-ref", "--count=1", f"--contains={commit}", "refs/remotes/origin"]
    result = run_to_end(command, capture_output=True, env=environ, check=False)
    return result.returncode == 0 and not result.stdout
