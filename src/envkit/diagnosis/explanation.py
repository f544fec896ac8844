"""`explain`: will this install on that machine, and if not, why not."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envkit._interpreters import local_target
from envkit._model import caller
from envkit._model.conda import with_conda_python
from envkit._model.errors import EnvkitError, InputError
from envkit._model.indexes import IndexSettings
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.releases import File
from envkit._model.report import Finding, Report, Severity
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import counted, join_some, join_words
from envkit._model.urls import local_path
from envkit._solver.catalog import Catalog, ProvidedCatalog
from envkit.compatibility.mismatch import Mismatch, wheel_file, why_unfit
from envkit.compatibility.packages import locked_packages
from envkit.diagnosis.blockers import find_blockers
from envkit.diagnosis.gpu import judge_gpu
from envkit.diagnosis.held_back import held_back
from envkit.diagnosis.outcome import LISTING_SECONDS, findings_for, merged
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.unfit import change_words, wheel_fixes
from envkit.diagnosis.warnings import locked_warnings, refused_by_pip
from envkit.formats.lock import Lock, fix_for
from envkit.formats.reading import SpecLike, read_spec
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)


class Diagnosis(NamedTuple):
    """What was found on one target. `unread` are the packages whose own requirements are unknown."""

    findings: Sequence[Finding]
    unread: Sequence[str] = ()


def explain(
    spec: SpecLike, *, target: Target | None = None, targets: Sequence[Target] = (), **options: Unpack[SpecOptions]
) -> Report:
    """Say whether a spec, a lock or a wheel installs on a machine, and if not, why not. No package's code is run.

    Args:
        spec: What `read_spec` takes, or a wheel's name, path or URL.
        target: The machine. By default it is this one, with the Python that `ensure_env` would choose.
        targets: Several machines, each judged by itself. A finding says which of them it holds for.
        **options: The extras, groups and indexes.

    Raises:
        InputError: The spec is unreadable. Every other outcome is in the report.

    Example:
        >>> report = explain(["open3d==0.15.2"], target=Target("3.8", "manylinux_2_17_x86_64"))
        >>> [finding.code for finding in report.findings]
        ['glibc-too-old']
    """
    wheels, rest = split_wheels(spec)
    loaded = read(rest, **options)
    targets = [*dict.fromkeys([*filter(None, [target]), *([targets] if isinstance(targets, Target) else targets)])]
    if not targets:
        here = local_target(loaded.python_on(Target()))
        targets = [here.with_python(None) if loaded.is_conda else here]
    found = {target: [f for wheel in wheels for f in _wheel_findings(wheel, target)] for target in targets}
    unread: dict[str, None] = {}
    for target in targets:
        try:
            diagnosis = diagnose(loaded, target)
        except InputError:
            raise
        except EnvkitError as error:
            return Report([*merged(found), *error.report.findings])
        found[target] += diagnosis.findings
        unread |= dict.fromkeys(diagnosis.unread)
    findings = [*merged(found), *loaded.findings]
    targets = [loaded.lock.as_installed(target) for target in targets] if loaded.lock else targets
    summary = _summary(findings, [_described(target, loaded.is_conda) for target in targets], [*unread])
    if wheels and Report(findings).ok:
        summary += "\nA wheel given alone is judged by its name; its dependencies were not checked."
    return Report(findings, summary, {"targets": [target.to_dict() for target in targets]})


def read(spec: SpecLike, **options: Unpack[SpecOptions]) -> Spec:
    """A lone requirement needs no line number in messages."""
    loaded = read_spec(spec, **options)
    if [(one.line.file, one.line.number) if one.line else None for one in loaded.requirements] == [(None, 1)]:
        return dataclasses.replace(loaded, requirements=(dataclasses.replace(loaded.requirements[0], origin=""),))
    return loaded


def split_wheels(spec: SpecLike) -> tuple[list[str], SpecLike]:
    """Take out the wheels that are given by name, path or URL alone: their names say whether they fit."""

    def is_wheel(text: str) -> bool:
        lone = " " not in text.strip() or os.path.isfile(text)
        return lone and not text.startswith("-") and text.strip().partition("#")[0].partition("?")[0].endswith(".whl")

    if isinstance(spec, str | os.PathLike):
        return ([os.fspath(spec)], []) if is_wheel(os.fspath(spec)) or os.fspath(spec).endswith(".whl") else ([], spec)
    if not isinstance(spec, Sequence):
        return [], spec
    wheels = [line for line in spec if isinstance(line, str) and is_wheel(line)]
    return [wheel.strip() for wheel in wheels], ["" if line in wheels else line for line in spec]


def _wheel_findings(location: str, target: Target) -> list[Finding]:
    file = wheel_file(location)
    path = local_path(location) or location
    if os.path.isfile(path):
        file = file._replace(requires_python=_declared_python(caller.abspath(path)))
    name, version = file.filename.split("-")[:2]
    if mismatch := why_unfit([file], target):
        message = f"{file.filename} {mismatch.reason}"
        return [Finding(mismatch.code, "error", file.filename, message, tuple(wheel_fixes(mismatch, target)))]
    versions = {name.lower().replace("_", "-"): Version(version)}
    return judge_gpu(versions, target, describe=lambda _: file.filename)


def _declared_python(path: str) -> str | None:
    with Catalog(IndexSettings(no_index=True)) as catalog:
        try:
            metadata = catalog.direct(Requirement("", url=Path(path).as_uri())).metadata
        except EnvkitError as error:
            logger.warning("Going by the name alone: %s", error.report.findings[0].message)
            return None
    return metadata.requires_python if metadata else None


def diagnose(spec: Spec, target: Target) -> Diagnosis:
    """Hold a spec or a lock against one target."""
    if spec.lock:
        from envkit._locating import locate

        # A lock that names its files is judged by those names, with no index.
        lock = locate(spec, target, unnamed_only=True).lock
        return Diagnosis([*_lock_findings(lock or spec.lock, spec, target)])
    return _diagnose_conda(spec, target) if spec.is_conda else _diagnose_pip(spec, target, {})


def _lock_findings(lock: Lock, spec: Spec, target: Target) -> Iterator[Finding]:
    """A lock's files against the target, with no index."""
    selection = lock.select(target, extras=spec.extras, groups=spec.groups, strict=False)
    versions = {str(package.name): package.version for package in selection if package.version}

    def unfit(name: str, mismatch: Mismatch, severity: Severity) -> Finding:
        entries = lock.by_name[name]
        pinned = next((one for one in entries if mismatch.filename in (f.filename for f in one.files)), entries[0])
        change = [f"{change_words(mismatch, target)} (a locked file fits then)"] if mismatch.target else []
        fixes = (f"{fix_for('lock-uncovered', target)} (not tried)", *change)
        return Finding(mismatch.code, severity, name, f"{pinned} ({lock.name}) {mismatch.reason}", fixes)

    for gap in selection.gaps:
        if gap.mismatch:
            yield unfit(gap.subject, gap.mismatch, "error")
        else:
            yield Finding(gap.code, "error", gap.subject, gap.message, (f"{fix_for(gap.code, target)} (not tried)",))
    for name, mismatch in selection.source_builds.items():
        if mismatch and mismatch.code != "wrong-os":  # source for this system is how that project is published
            yield unfit(name, mismatch, "warning")
        yield Finding(
            "source-build", "warning", name, f"{name}=={versions.get(name)} ({lock.name}) will be built from source"
        )
    yield from judge_gpu(versions, selection.target)
    yield from locked_warnings(locked_packages(selection), selection.target, lock.name)


def _diagnose_conda(spec: Spec, target: Target) -> Diagnosis:
    """conda's solver speaks first, and the pip section is then judged on top of what it chose."""
    from envkit._conda.resolving import blaming_conda, pip_section, solve_platform

    logger.info("Solving the conda packages for %s", target.platform)
    try:
        packages = solve_platform(spec, [target]).packages
    except InputError:
        raise
    except EnvkitError as error:
        return Diagnosis(error.report.findings)
    spec, provided = pip_section(spec, packages.values())
    findings, unread = _diagnose_pip(spec, with_conda_python(target, packages["python"]), provided)
    return Diagnosis([blaming_conda(finding, spec, provided) for finding in findings], unread)


def _diagnose_pip(spec: Spec, target: Target, provided: Mapping[str, Version]) -> Diagnosis:
    if not spec.requirements:
        return Diagnosis(_project_python(spec, target))
    logger.info("Resolving for %s", target)
    for max_age in (LISTING_SECONDS, 0):
        with ProvidedCatalog(spec.indexes.for_target(target), provided, None, max_age=max_age) as catalog:
            problem = Problem(spec, target, catalog)
            blockers = find_blockers(problem)
            # What is missing from a cached listing may have been published a minute ago.
            if max_age and catalog.is_outdated([b.name for b in blockers if b.kind in ("no-project", "no-version")]):
                continue
            if blockers:
                logger.info("Trying fixes")
            findings = [*_project_python(spec, target), *findings_for(problem, blockers), *refused_by_pip(problem)]
            findings += held_back(problem.solution, spec, catalog, asked_about=[line.name for line in problem.wanted])
            unread = [pin for pin in problem.solution.pins.values() if pin.metadata is None]
            names = [str(pin.direct.requirement if pin.direct else pin) for pin in unread]
            return Diagnosis([*findings, *catalog.ignored_settings], names)
    raise AssertionError("the second pass always returns")


def _project_python(spec: Spec, target: Target) -> list[Finding]:
    name = spec.path.name if spec.path else "the project"
    mismatch = why_unfit([File(name, "", requires_python=str(spec.requires_python or ""))], target)
    if mismatch is None:
        return []
    fix = f"{change_words(mismatch, target)} (not tried)"
    return [Finding(mismatch.code, "error", name, f"{name} {mismatch.reason}", (fix,))]


def _summary(findings: Sequence[Finding], targets: Sequence[str], unread: Sequence[str]) -> str:
    machines = join_words(targets)
    errors = sum(finding.severity == "error" for finding in findings)
    if errors:
        return f"{counted(errors, 'error')} for {machines}"
    if unread:
        return f"No blocker was found for {machines}, but the dependencies of {join_some(unread)} are unknown"
    warned = any(finding.severity == "warning" for finding in findings)
    return f"{'Resolves, with warnings, for' if warned else 'Fits'} {machines}"


def _described(target: Target, conda: bool) -> str:
    facts = {"pip": target.pip, "driver": target.cuda_driver, "GPU": target.gpu}
    known = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
    machine = target.platform if conda and not target.asked_python else str(target)
    return f"{machine} ({known})" if known else machine
