"""An environment against what a lock pins for its machine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.pylock import Package, PackageArchive
from packaging.utils import canonicalize_version

from envkit._model.report import Finding
from envkit._model.urls import url_filename
from envkit.fingerprints.fingerprint import Fingerprint
from envkit.fingerprints.identity import added_strays, install_faults, is_metadata, version_finding
from envkit.fingerprints.reports import error, few, some, warning

_REBUILD = "or build the environment from the lock: `envkit ensure LOCK`"


def against_pins(pins: Sequence[Package], worker: Fingerprint) -> Iterator[Finding]:
    pinned: dict[str, Package] = {pin.name: pin for pin in pins}
    installed = worker.context["packages"]
    for name in sorted(pinned.keys() | worker.identity["packages"].keys()):
        pin, found = pinned.get(name), installed.get(name)
        if pin and found and is_pinned_version(pin, found["version"], (found["direct_url"] or {}).get("url")):
            yield from _content(pin, worker)
        elif pin or not found["conda"]:  # what conda installed is not a Python lock's to list
            expected = str(pin.version or "pinned") if pin else None
            finding = version_finding(name, expected, found and found["version"], where="in the lock")
            yield replace(finding, fixes=(*finding.fixes, _REBUILD))
    yield from install_faults(worker, None, "worker")
    if strays := [*added_strays(worker)]:
        # A lock says nothing of other files, so they are no error.
        lines = ["files that belong to no package can be loaded on the worker", *few(strays)]
        yield warning("stray-file", some(strays), lines, "remove those that you did not mean to be there")


def is_pinned_version(pin: Package, found: str, origin: object) -> bool:
    """Whether the version `found`, installed from the URL `origin` if any, is the pin's. 1.0+cpu is not 1.0."""
    if pin.version is None or canonicalize_version(pin.version) == canonicalize_version(found):
        return True
    if canonicalize_version(pin.version.public) != canonicalize_version(found.partition("+")[0]):
        return False
    names = [wheel.filename for wheel in pin.wheels or ()]
    names += [url_filename(pin.archive.url or pin.archive.path or "")] if pin.archive else []
    if any(name.endswith(".whl") for name in names):  # the label may be in the file's name alone
        return isinstance(origin, str) and url_filename(origin) in names
    return bool(pin.sdist or pin.archive or pin.vcs) and not pin.version.local  # a build may add one


def _content(pin: Package, worker: Fingerprint) -> Iterator[Finding]:
    found = worker.context["packages"][pin.name]
    if any(not is_metadata(file) for file in found["altered"]):
        lines = [f"{pin.name} {found['version']} was changed after it was installed on the worker"]
        fix = f"reinstall {pin.name}, bypassing the installer's cache"
        yield error("package-content", pin.name, lines + few(found["altered"]), fix, _REBUILD)
    origin = (found["direct_url"] or {}).get("vcs_info")
    commit = origin.get("commit_id") if isinstance(origin, dict) else None
    if pin.vcs and commit and commit != pin.vcs.commit_id:
        lines = [f"{pin.name} is commit {pin.vcs.commit_id} in the lock and {commit} on the worker"]
        yield error("package-content", pin.name, lines, f"reinstall {pin.name} from that commit", _REBUILD)
    if pin.archive and (other := _other_archive(pin.archive, found["direct_url"] or {})):
        lines = [f"{pin.name} came from {other} on the worker, which is not the lock's file"]
        yield error("package-content", pin.name, lines, f"reinstall {pin.name} from the locked file", _REBUILD)
    if found["editable"] and not pin.directory:
        lines = [f"{pin.name} is a release in the lock, and runs from {found['editable']['path']} on the worker"]
        yield error("editable-source", pin.name, lines, f"reinstall {pin.name} from the locked file", _REBUILD)


def _other_archive(locked: PackageArchive, origin: Mapping[str, Any]) -> str | None:
    """The noted address, if its hash or a wheel's name shows another file. A true copy may lie anywhere."""
    url, info = str(origin.get("url")), origin.get("archive_info")
    if not isinstance(info, dict):
        return None
    noted = info.get("hashes")
    if isinstance(noted, dict) and (kinds := noted.keys() & locked.hashes.keys()):
        return url if any(noted[kind] != locked.hashes[kind] for kind in kinds) else None
    names = {url_filename(url), url_filename(locked.url or locked.path or "")}
    return url if len(names) > 1 and all(name.endswith(".whl") for name in names) else None
