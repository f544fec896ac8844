"""What an existing conda environment has, against what a spec or a lock asks of conda."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from envkit._model.conda import CondaDependency, CondaPackage
from envkit._model.report import Finding
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.identity import version_finding
from envkit.fingerprints.reports import error, few
from envkit.formats.conda_specs import satisfies

_REBUILD = "build the environment from the lock: `envkit ensure LOCK`"


def unmet(prefix: Path, dependencies: Sequence[CondaDependency]) -> list[str]:
    """Why the environment at `prefix` does not satisfy these dependencies; empty if it does."""
    present, reasons = _present(prefix), []
    if not present:
        return ["it is not a conda environment"]
    for one in (one for one in dependencies if not one.name.startswith("__")):
        if one.name not in present:
            reasons.append(f"it lacks {one.located}")
        elif not satisfies(one, *present[one.name]):
            reasons.append(f"it has {one.name} {' '.join(present[one.name])}, not {one.located}")
    return reasons


def unlike(prefix: Path, locked: Sequence[CondaPackage]) -> list[str]:
    """A lock's packages must be there in their very builds, with no other conda package beside them."""
    others = sorted(_present(prefix).keys() - {package.name for package in locked})
    exact = [CondaDependency(p.name, f"=={p.version}", p.build, origin="the lock") for p in locked]
    return [f"it has {name}, which is not in the lock" for name in others] + unmet(prefix, exact)


def _present(prefix: Path) -> dict[str, tuple[str, str]]:
    names = (record.stem.rsplit("-", 2) for record in prefix.glob("conda-meta/*-*-*.json"))
    return {name: (version, build) for name, version, build in names}


def against_conda(locked: Sequence[CondaPackage], worker: Fingerprint) -> Iterator[Finding]:
    pinned, installed = {package.name: package for package in locked}, worker.context["conda"]
    if not installed:
        yield error("package-missing", "conda", ["the lock is conda's, and the worker's environment is not"], _REBUILD)
    for name in sorted(pinned.keys() | installed.keys()) if installed else ():
        pin, found = pinned.get(name), installed.get(name)
        if not pin or not found or pin.version != found["version"]:
            versions = pin.version if pin else None, found["version"] if found else None
            yield version_finding(name, *versions, where="in the lock", conda=True)
        elif pin.build != found["build"]:
            lines = [f"{name} {pin.version} is the build {pin.build} in the lock and {found['build']} on the worker"]
            yield error("package-content", name, lines, _REBUILD)
        elif found["altered"]:
            lines = [f"the conda package {name} was changed after it was installed on the worker"]
            yield error("package-content", name, lines + few(found["altered"]), _REBUILD)
