"""An environment against what a lock pins for its machine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.pylock import Package
from packaging.utils import canonicalize_version

from envkit._model.report import Finding
from envkit.fingerprints.fingerprint import Fingerprint
from envkit.fingerprints.identity import added_strays, install_faults, is_metadata, version_finding
from envkit.fingerprints.reports import error, few, some, warning

_REBUILD = "or build the environment from the lock: `envkit ensure LOCK`"


def against_pins(pins: Sequence[Package], worker: Fingerprint) -> Iterator[Finding]:
    pinned: dict[str, Package] = {pin.name: pin for pin in pins}
    installed = worker.context["packages"]
    for name in sorted(pinned.keys() | worker.identity["packages"].keys()):
        pin, found = pinned.get(name), installed.get(name)
        if pin and found and _same_version(pin, found["version"]):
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


def _same_version(pin: Package, found: str) -> bool:
    return pin.version is None or canonicalize_version(pin.version) == canonicalize_version(found)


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
    if found["editable"] and not pin.directory:
        lines = [f"{pin.name} is a release in the lock, and runs from {found['editable']['path']} on the worker"]
        yield error("editable-source", pin.name, lines, f"reinstall {pin.name} from the locked file", _REBUILD)
