"""`explain`: will this install on that machine, and if not, why not."""

import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from packaging.version import Version

from envkit._index.fetch import fetch_include
from envkit._model.errors import EnvkitError, InputError
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.options import SpecOptions
from envkit._model.releases import File
from envkit._model.report import Finding, Report
from envkit._model.spec import Requirement, Spec
from envkit._model.target import Target
from envkit._model.text import counted, join_words
from envkit._model.urls import local_path
from envkit._solver.catalog import Catalog
from envkit.compatibility.mismatch import wheel_file, why_unfit
from envkit.diagnosis.blockers import find_blockers
from envkit.diagnosis.cautions import refused_by_pip
from envkit.diagnosis.gpu import judge_gpu
from envkit.diagnosis.held_back import held_back
from envkit.diagnosis.inquiry import Inquiry
from envkit.diagnosis.outcome import LISTING_SECONDS, findings_for, merged
from envkit.diagnosis.unfit import change_words, wheel_fixes
from envkit.formats.loading import load_spec, site_spec

if TYPE_CHECKING:
    from packaging.pylock import Pylock
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)


@runtime_checkable
class Locked(Protocol):
    """A `Lock`, which lives on a higher floor."""

    @property
    def pylock(self) -> "Pylock": ...


def explain(
    spec: StrPath | Sequence[str] | Locked, *, target: Target | None = None, **options: "Unpack[SpecOptions]"
) -> Report:
    """Say whether a spec, a lock or a wheel installs on `target` (by default this machine), and if not, why not."""
    return explain_on(spec, lambda _: [target] if target else [], **options)


def explain_on(
    spec: StrPath | Sequence[str] | Locked,
    targets_for: Callable[[str | None], Sequence[Target]],
    **options: "Unpack[SpecOptions]",
) -> Report:
    """`explain` for each of the targets that `targets_for` gives, once told the Python that the spec asks for."""
    wheels, rest = split_wheels(spec)
    loaded = read(rest, **options)
    targets = targets_for(loaded.python)
    if not targets:
        from envkit._interpreters import local_target

        targets = [local_target(loaded.python)]
    found = {target: [f for wheel in wheels for f in _wheel_findings(wheel, target)] for target in targets}
    for target in targets:
        try:
            found[target] += diagnose(loaded, target)
        except InputError:
            raise
        except EnvkitError as error:
            return Report([*merged(found), *error.report.findings])
    findings = merged(found)
    details = {"targets": [target.to_dict() for target in targets]}
    by_name = "\nA wheel given alone is judged by its name; its dependencies were not checked." if wheels else ""
    return Report(findings, _summary(findings, targets) + (by_name if Report(findings).ok else ""), details)


def read(spec: StrPath | Sequence[str] | Locked, **options: "Unpack[SpecOptions]") -> Spec:
    if isinstance(spec, Locked):
        return dataclasses.replace(site_spec(fetch=fetch_include, **options), pylock=spec.pylock)
    loaded = load_spec(spec, fetch=fetch_include, **options)
    if loaded.path is None and [line.origin for line in loaded.requirements] == ["line 1"]:
        return dataclasses.replace(loaded, requirements=(dataclasses.replace(loaded.requirements[0], origin=""),))
    return loaded


def split_wheels(spec: StrPath | Sequence[str] | Locked) -> tuple[list[str], StrPath | Sequence[str] | Locked]:
    """Take out the wheels that are given by name, path or URL alone: their names say whether they fit."""

    def is_wheel(text: str) -> bool:
        lone = " " not in text.strip() or os.path.isfile(text)
        return lone and not text.startswith("-") and text.strip().partition("#")[0].partition("?")[0].endswith(".whl")

    if isinstance(spec, str | os.PathLike):
        return ([os.fspath(spec)], []) if is_wheel(os.fspath(spec)) or os.fspath(spec).endswith(".whl") else ([], spec)
    if isinstance(spec, Locked) or not isinstance(spec, Sequence):
        return [], spec
    wheels = [line for line in spec if isinstance(line, str) and is_wheel(line)]
    return [wheel.strip() for wheel in wheels], ["" if line in wheels else line for line in spec]


def _wheel_findings(location: str, target: Target) -> list[Finding]:
    file = wheel_file(location)
    path = local_path(location) or location
    if os.path.isfile(path):
        file = file._replace(requires_python=_declared_python(os.path.abspath(path)))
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


def diagnose(spec: Spec, target: Target) -> list[Finding]:
    if spec.pylock is not None:
        from envkit.diagnosis.locked import lock_findings

        return lock_findings(spec.pylock, spec, target)
    if not spec.requirements:
        return _project_python(spec, target)
    logger.info("Resolving for %s", target)
    for max_age in (LISTING_SECONDS, 0):
        with Catalog(spec.indexes, max_age=max_age) as catalog:
            inquiry = Inquiry(spec, target, catalog)
            blockers = find_blockers(inquiry)
            # What is missing from a cached listing may have been published a minute ago.
            if max_age and not spec.indexes.offline and any(b.kind in ("no-project", "no-version") for b in blockers):
                continue
            if blockers:
                logger.info("Trying fixes")
            findings = findings_for(inquiry, blockers)
            older = held_back(inquiry.solution, spec, catalog, asked_about=[line.name for line in inquiry.wanted])
            return [*_project_python(spec, target), *findings, *refused_by_pip(inquiry), *older]
    raise AssertionError("the second pass always returns")


def _project_python(spec: Spec, target: Target) -> list[Finding]:
    name = spec.path.name if spec.path else "the project"
    mismatch = why_unfit([File(name, "", requires_python=str(spec.requires_python or ""))], target)
    if mismatch is None:
        return []
    fix = f"{change_words(mismatch, target)} (not tried)"
    return [Finding(mismatch.code, "error", name, f"{name} {mismatch.reason}", (fix,))]


def _summary(findings: Sequence[Finding], targets: Sequence[Target]) -> str:
    machines = join_words(map(_described, targets))
    errors = sum(finding.severity == "error" for finding in findings)
    if errors:
        return f"{counted(errors, 'error')} for {machines}"
    cautious = any(finding.severity == "warning" for finding in findings)
    return f"{'Resolves, with warnings, for' if cautious else 'Fits'} {machines}"


def _described(target: Target) -> str:
    facts = {"pip": target.pip, "driver": target.cuda_driver, "GPU": target.gpu}
    known = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
    return f"{target} ({known})" if known else str(target)
