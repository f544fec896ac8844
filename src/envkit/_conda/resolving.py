"""Choosing the conda packages of an environment.yml for one platform, and what they leave for pip to do."""

import contextlib
import dataclasses
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._conda.solver import solve_conda
from envkit._model import caller
from envkit._model.conda import (
    CondaDependency,
    CondaPackage,
    by_pypi_name,
    python_build,
    reached,
    subdir_of,
    with_conda_python,
)
from envkit._model.errors import EnvkitError, UndeterminedError, bad_input, failure
from envkit._model.report import Finding
from envkit._model.target import PythonVersion, Target
from envkit._model.text import join_words
from envkit.formats.conda_specs import both, parse_dependency, satisfies, version_matches
from envkit.formats.detection import text_input
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)


class Solved(NamedTuple):
    packages: Mapping[str, CondaPackage]
    content_hash: str


def solve_platform(spec: Spec, targets: Sequence[Target], kept: Sequence[CondaPackage] = ()) -> Solved:
    """`targets` share one of conda's platforms. The `kept` packages stay where they still do."""
    pythons = sorted({python for target in targets if (python := target.asked_python)})
    if len(pythons) > 1:
        problem = f"a conda lock holds one Python for each platform, and these are {join_words(pythons)}"
        raise bad_input(subdir_of(targets[0]), problem, "write one lock for each Python, with -o")
    wanted = _merged([*spec.dependencies_on(targets[0]), CondaDependency("python")])
    if pythons:
        wanted = _merged([*wanted.values(), _asking_for(Target(pythons[0]).python_version, wanted["python"])])
    solved = _solve_keeping(spec, wanted, targets, kept)
    # Where conda brings a package that the pip section wants in another version, conda is asked for that one.
    brought, machine = by_pypi_name(solved.packages.values()), with_conda_python(targets[0], solved.packages["python"])
    narrowed = []
    for one in (*spec.requirements, *spec.constraints):
        package = brought.get(one.name) if one.applies_to(machine) and not one.url else None
        if package and not one.specifier.contains(package.pypi_version or "0", prereleases=True):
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
    return CondaDependency("python", version, python_build(python))


def _solve_keeping(
    spec: Spec, wanted: Mapping[str, CondaDependency], targets: Sequence[Target], kept: Sequence[CondaPackage]
) -> Solved:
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
    spec: Spec, dependencies: Iterable[CondaDependency], targets: Sequence[Target], roots: Collection[str]
) -> Solved:
    text, subdir = solve_conda([*dependencies], spec.channels, targets, spec.indexes), subdir_of(targets[0])
    lock = Lock.parse(text_input(text, "conda-lock's answer", Path(caller.cwd()) / "conda-lock.yml"))
    assert lock.conda
    return Solved(reached(lock.conda_on(subdir), roots), lock.conda.content_hashes[subdir])


def pip_section(spec: Spec, conda: Iterable[CondaPackage]) -> tuple[Spec, dict[str, Version]]:
    """The spec as pip meets it, and the versions of the Python packages that conda has put there already."""
    replaced = {one.name for one in spec.requirements if one.url}
    named = ((name, package.pypi_version) for name, package in by_pypi_name(conda).items())
    provided = {name: version for name, version in named if version and name not in replaced}
    imposed = tuple(one for one in spec.site_constraints if one.name not in provided)  # they are for what pip installs
    return dataclasses.replace(spec, site_constraints=imposed), provided


def blaming_conda(finding: Finding, spec: Spec, provided: Mapping[str, Version]) -> Finding:
    """Restate an error of the pip section whose cause is a version that conda chose."""
    name = canonicalize_name(finding.subject)
    if name not in provided or finding.severity != "error":
        return finding
    lines = [one for one in spec.requirements if one.name == name and not one.specifier.contains(provided[name], True)]
    needs = lines[0].located if lines else f"another\n{finding.message}"
    message = f"conda provides {name} {provided[name]}, and the pip section needs {needs}"
    fix = f"give {name} a version that suits both among conda's dependencies"
    return Finding("conflict", "error", name, message, (fix,))
