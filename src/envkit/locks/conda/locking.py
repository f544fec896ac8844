"""Locking an environment.yml: conda-lock chooses conda's packages, and envkit's solver pip's beside them."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._conda.solver import solve_conda
from envkit._interpreters import local_target
from envkit._model.conda import (
    PLATFORMS,
    CondaDependency,
    CondaPackage,
    CondaSpec,
    reached,
    subdir_of,
)
from envkit._model.errors import EnvkitError, UndeterminedError, bad_input, error_for, failure
from envkit._model.report import Finding, Report
from envkit._model.target import PythonVersion, Target
from envkit._model.text import join_words
from envkit.formats.conda_specs import both, parse_dependency, satisfies, version_matches
from envkit.locks.conda.lock import CondaLock, assembled, for_conda, meant_python, with_python
from envkit.locks.conda.names import by_pypi_name, pypi_name, pypi_version
from envkit.locks.lock import Lock
from envkit.locks.locking import builder, kept_pins
from envkit.locks.resolution import lock_spec, recorded_target

logger = logging.getLogger(__name__)


class _Solved(NamedTuple):
    packages: Mapping[str, CondaPackage]
    content_hash: str


def lock_conda(
    spec: CondaSpec, targets: Sequence[Target], previous: Lock | None = None, released: Collection[str] = ()
) -> CondaLock:
    """With no targets, the lock is for the file's `platforms`, or else for this machine."""
    listed = [Target(platform=PLATFORMS[subdir]) for subdir in spec.platforms]
    machines: dict[str, list[Target]] = {}
    for target in targets or listed or [for_conda(local_target(Target().python), None)]:
        machines.setdefault(subdir_of(target), []).append(target)
    logger.info("Solving the conda packages for %s", join_words(machines))

    def solve(subdir: str) -> _Solved:
        earlier = previous.conda_on(subdir).values() if isinstance(previous, CondaLock) else ()
        kept = [one for one in earlier if canonicalize_name(one.name) not in released]
        return _solve_platform(spec, machines[subdir], kept)

    with ThreadPoolExecutor(len(machines)) as pool:
        solved = dict(zip(machines, pool.map(solve, machines), strict=True))
    wheels, findings, table = {}, list[Finding](), dict[str, Any]()
    preferred = kept_pins(previous, released)
    for subdir, (packages, _) in solved.items():
        installed = [with_python(target, packages["python"]) for target in machines[subdir]]
        if spec.requirements:
            lock = _lock_pip(spec, installed, packages, preferred)
            wheels[subdir] = lock.select(min(installed, key=lambda target: target.system.version or (0, 0)))
            findings += lock.report.findings
            table["requirements"] = lock.table["requirements"]
            preferred = kept_pins(lock, ()) | preferred  # the same versions on each platform, where they do
        table.setdefault("targets", []).extend(map(recorded_target, installed))
        for python in filter(None, map(meant_python, machines[subdir])):
            table.setdefault("python", {})[subdir] = python
    table |= {"sources": [str(spec.path)], **({"variables": dict(spec.env_vars)} if spec.env_vars else {})}
    conda = {subdir: one.packages.values() for subdir, one in solved.items()}
    hashes = {subdir: one.content_hash for subdir, one in solved.items()}
    return dataclasses.replace(assembled(conda, wheels, spec.channels, table, hashes), report=Report(findings))


def _solve_platform(spec: CondaSpec, targets: Sequence[Target], kept: Sequence[CondaPackage]) -> _Solved:
    pythons = sorted({python for target in targets if (python := meant_python(target))})
    if len(pythons) > 1:
        problem = f"a conda lock holds one Python for each platform, and these are {join_words(pythons)}"
        raise bad_input(subdir_of(targets[0]), problem, "write one lock for each Python, with -o")
    wanted = _merged([*spec.dependencies_on(targets[0]), CondaDependency("python")])
    if pythons:
        wanted = _merged([*wanted.values(), _asking_for(Target(pythons[0]).python_version, wanted["python"])])
    solved = _solve_keeping(spec, wanted, targets, kept)
    # Where conda brings a package that the pip section wants in another version, conda is asked for that one.
    brought, machine = by_pypi_name(solved.packages.values()), with_python(targets[0], solved.packages["python"])
    narrowed = []
    for one in (*spec.requirements, *spec.constraints):
        package = brought.get(one.name) if one.applies_to(machine) and not one.url else None
        if package and not one.specifier.contains(pypi_version(package) or "0", prereleases=True):
            with contextlib.suppress(ValueError):
                narrowed.append(parse_dependency(f"{package.name}{one.specifier}")._replace(origin=one.origin))
    narrowed = [one for one in narrowed if one.name not in wanted]
    return _solve_keeping(spec, _merged([*wanted.values(), *narrowed]), targets, kept) if narrowed else solved


def _merged(dependencies: Iterable[CondaDependency]) -> dict[str, CondaDependency]:
    """conda-lock would keep only the last line that names a package."""
    merged: dict[str, CondaDependency] = {}
    for one in dependencies:
        merged[one.name] = both(merged[one.name], one) if one.name in merged else one
    return merged


def _asking_for(python: PythonVersion, written: CondaDependency) -> CondaDependency:
    patches = [python.patch] if python.patch is not None else range(100)
    if not any(version_matches(written.version, f"3.{python.minor}.{patch}") for patch in patches):
        message = f"{written.located} rules out Python {python}"
        raise failure("python-version", str(python), message, "choose another --python, or leave it out")
    version = f"3.{python.minor}.*" if python.patch is None else f"=={python.full}"
    build = "*_pypy" if python.implementation == "pypy" else f"*_cp3{python.minor}t" if python.free_threaded else "*"
    return CondaDependency("python", version, build)


def _solve_keeping(
    spec: CondaSpec, wanted: Mapping[str, CondaDependency], targets: Sequence[Target], kept: Sequence[CondaPackage]
) -> _Solved:
    """Keep every earlier pin if that can be done, or else those that the file names, or else none."""
    usable = [p for p in kept if p.name not in wanted or satisfies(wanted[p.name], p.version, p.build)]
    exact = [
        wanted.get(p.name, CondaDependency(p.name))._replace(version=f"=={p.version}", build=p.build) for p in usable
    ]
    for pins in dict.fromkeys([tuple(exact), tuple(pin for pin in exact if pin.name in wanted)]):
        try:
            if pins:
                return _solve(spec, {**wanted, **{pin.name: pin for pin in pins}}.values(), targets, wanted)
        except UndeterminedError:
            raise
        except EnvkitError:
            logger.info("Some of the earlier conda pins no longer do")
    return _solve(spec, wanted.values(), targets, wanted)


def _solve(
    spec: CondaSpec, dependencies: Iterable[CondaDependency], targets: Sequence[Target], roots: Collection[str]
) -> _Solved:
    text, subdir = solve_conda([*dependencies], spec.channels, targets, spec.indexes), subdir_of(targets[0])
    lock = CondaLock.parse(text, "conda-lock's answer", Path.cwd())
    return _Solved(reached(lock.conda_on(subdir), roots), lock.content_hashes[subdir])


def _lock_pip(
    spec: CondaSpec, targets: Sequence[Target], conda: Mapping[str, CondaPackage], preferred: Mapping[str, Version]
) -> Lock:
    replaced = {one.name for one in spec.requirements if one.url}
    named = ((pypi_name(package), pypi_version(package)) for package in conda.values())
    provided = {name: version for name, version in named if name and version and name not in replaced}
    # The site's constraints are for what pip installs.
    spec = dataclasses.replace(spec, site_constraints=tuple(c for c in spec.site_constraints if c.name not in provided))
    try:
        return lock_spec(spec, targets, build_python=builder(targets), preferred=preferred, provided=provided)
    except EnvkitError as error:
        raise error_for(Report(_blaming_conda(one, spec, provided) for one in error.report.findings)) from None


def _blaming_conda(finding: Finding, spec: CondaSpec, provided: Mapping[str, Version]) -> Finding:
    name = canonicalize_name(finding.subject.partition("=")[0].rstrip("<>!~ "))
    if name not in provided:
        return finding
    lines = [one for one in spec.requirements if one.name == name and not one.specifier.contains(provided[name], True)]
    needs = lines[0].located if lines else f"another\n{finding.message}"
    message = f"conda provides {name} {provided[name]}, and the pip section needs {needs}"
    fix = f"give {name} a version that suits both among conda's dependencies"
    return Finding("conflict", "error", name, message, (fix,))
