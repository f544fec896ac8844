"""Locking an environment.yml: conda-lock chooses conda's packages, and envkit's solver pip's beside them."""

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._conda.resolving import Solved, blaming_conda, pip_section, solve_platform
from envkit._interpreters import local_target
from envkit._model.conda import (
    PLATFORMS,
    CondaPackage,
    subdir_of,
    with_conda_python,
)
from envkit._model.errors import EnvkitError, error_for
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._model.threads import Pool
from envkit.formats.conda_lock import conda_lock
from envkit.formats.lock import Lock
from envkit.formats.pylock import recorded_target
from envkit.formats.spec import Spec
from envkit.locks.pip import builder, kept_pins, lock_pip

logger = logging.getLogger(__name__)


def lock_conda(
    spec: Spec, targets: Sequence[Target], previous: Lock | None = None, released: Collection[str] = ()
) -> Lock:
    """With no targets, the lock is for the file's `platforms`, or else for this machine."""
    listed = [Target(platform=PLATFORMS[subdir]) for subdir in spec.platforms]
    machines: dict[str, list[Target]] = {}
    for target in targets or listed or [local_target(Target().python).with_python(None)]:
        machines.setdefault(subdir_of(target), []).append(target)
    logger.info("Solving the conda packages for %s", join_words(machines))

    def solve(subdir: str) -> Solved:
        earlier = previous.conda_on(subdir).values() if previous else ()
        kept = [one for one in earlier if canonicalize_name(one.name) not in released]
        return solve_platform(spec, machines[subdir], kept)

    with Pool(len(machines)) as pool:
        solved = dict(zip(machines, pool.map(solve, machines), strict=True))
    wheels, findings, table = {}, list[Finding](), dict[str, Any]()
    preferred = kept_pins(previous, released)
    for subdir, (packages, _) in solved.items():
        installed = [with_conda_python(target, packages["python"]) for target in machines[subdir]]
        if spec.requirements:
            lock = _lock_beside(spec, installed, packages, preferred)
            wheels[subdir] = lock.select(min(installed, key=lambda target: target.system.version or (0, 0)))
            findings += lock.report.findings
            table["requirements"] = lock.table["requirements"]
            preferred = kept_pins(lock, ()) | preferred  # the same versions on each platform, where they do
        table.setdefault("targets", []).extend(map(_recorded, installed))
        for python in filter(None, (target.asked_python for target in machines[subdir])):
            table.setdefault("python", {})[subdir] = python
    sources = [str(spec.path)] if spec.path else []
    table |= {"sources": sources, **({"variables": dict(spec.env_vars)} if spec.env_vars else {})}
    conda = {subdir: one.packages.values() for subdir, one in solved.items()}
    hashes = {subdir: one.content_hash for subdir, one in solved.items()}
    return dataclasses.replace(conda_lock(conda, wheels, spec.channels, table, hashes), report=Report(findings))


def _lock_beside(
    spec: Spec, targets: Sequence[Target], conda: Mapping[str, CondaPackage], preferred: Mapping[str, Version]
) -> Lock:
    spec, provided = pip_section(spec, conda.values())
    try:
        return lock_pip(spec, targets, build_python=builder(targets), preferred=preferred, provided=provided)
    except EnvkitError as error:
        raise error_for(Report(blaming_conda(one, spec, provided) for one in error.report.findings)) from None


def _recorded(target: Target) -> dict[str, str]:
    return recorded_target(target) | ({"cpu_level": target.cpu_level} if target.cpu_level else {})
