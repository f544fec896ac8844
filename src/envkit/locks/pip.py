"""Locking pip's packages: from a spec and targets to a lock, or to the diagnosis of why there is none."""

import dataclasses
import logging
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit._interpreters import find_interpreter
from envkit._model import caller
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.indexes import Tie
from envkit._model.releases import Metadata
from envkit._model.report import Finding, Report
from envkit._model.secrets import is_masked, storable_url
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Pin, Solution, solve
from envkit._solver.catalog import Catalog, ProvidedCatalog
from envkit.compatibility.tags import python_allowed
from envkit.diagnosis.held_back import held_back
from envkit.diagnosis.outcome import failure_report, review
from envkit.formats.lock import Lock
from envkit.formats.pylock import new_pylock, recorded_target
from envkit.formats.spec import Spec
from envkit.locks import markers
from envkit.locks.pins import lock_entries
from envkit.locks.scratch import scratch_environment

logger = logging.getLogger(__name__)


def lock_pip(
    spec: Spec,
    targets: Sequence[Target],
    *,
    build_python: Path | None,
    preferred: Mapping[str, Version] | None = None,
    allow_split: bool = False,
    provided: Mapping[str, Version] | None = None,
    described: Callable[[str], Metadata] | None = None,
) -> Lock:
    """`build_python` builds the source-only packages whose dependencies can be learnt in no other way.

    `provided` packages are there already: their versions hold, and they get no entry unless an address names
    them. `described` gives their metadata where they are installed, in the environment of `build_python`.
    """
    preferred, provided = preferred or {}, provided or {}
    for target in targets:
        if not python_allowed(str(spec.requires_python or ""), target):
            message = f"{spec.path or 'the spec'} needs Python {spec.requires_python}, which rules out {target}"
            raise failure("python-version", target.python, message, "choose another --python")
    Report(spec.indexes.ignored).raise_for_errors()
    logger.info("Resolving for %s", join_words(map(str, targets)))
    with (
        ProvidedCatalog(spec.indexes, provided, build_python, described=described) as catalog,
        scratch_environment(spec, build_python, preferred) as catalog.build_environment,
    ):
        if described and build_python and "torch" in provided:  # a scratch environment would get another torch
            catalog.build_environment = lambda: build_python
        solutions = _by_index(spec, targets, catalog, preferred, allow_split)
        pins = _merged([solution for solution, _ in solutions])
        pins = [pin for pin in pins if pin.name not in provided or (described and pin.direct)]
        findings = [*_splits(pins)]
        for solution, its_targets in solutions:
            seen = catalog.on(its_targets[0])
            findings += [*review(solution, spec, its_targets, seen), *held_back(solution, spec, seen, kept=preferred)]
        findings += [*_built_elsewhere(pins, catalog), *_omitted_secrets(pins), *catalog.ignored_settings]
        packages = lock_entries(pins, spec, targets, catalog)
    table = {
        "sources": [str(spec.path.absolute())] if spec.path else [],
        "requirements": sorted({_recorded(requirement, pins) for requirement in spec.requirements} - {""}),
        "constraints": sorted({_recorded(constraint, pins) for constraint in spec.constraints} - {""}),
        "extras": sorted(spec.extras),
        "groups": sorted(spec.groups),
        "index-names": _index_names(spec, pins),
        "targets": [recorded_target(target) for target in targets],
    }
    oldest = SpecifierSet(f">=3.{min(target.python_version.minor for target in targets)}")
    pylock = new_pylock(packages, table, environments=markers.environments(targets), requires_python=oldest)
    # A GPU that cannot run a build does not stop it from being installed.
    warnings = (dataclasses.replace(f, severity="warning") if f.severity == "error" else f for f in findings)
    return Lock(pylock, Path(caller.cwd()), Report(warnings))


def _by_index(
    spec: Spec, targets: Sequence[Target], catalog: Catalog, preferred: Mapping[str, Version], allow_split: bool
) -> list[tuple[Solution, Sequence[Target]]]:
    """Solve apart the targets that take a package from different indexes, and bring them to the same releases."""
    groups: dict[tuple[Tie, ...], list[Target]] = {}
    for target in targets:
        groups.setdefault(spec.indexes.for_target(target).ties, []).append(target)

    def solved(ceilings: Mapping[str, Version]) -> list[tuple[Solution, Sequence[Target]]]:
        limits = (Requirement(name, SpecifierSet(f"<={version}")) for name, version in ceilings.items())
        limited = dataclasses.replace(spec, constraints=(*spec.constraints, *limits))
        return [
            each
            for group in groups.values()
            for each in _solutions(limited, group, catalog.on(group[0]), preferred, allow_split)
        ]

    first = solutions = solved({})
    ceilings: dict[str, Version] = {}
    while len(groups) > 1 and (oldest := _oldest_of_differing(solutions)):
        try:
            if oldest.items() <= ceilings.items():
                break
            solutions = solved(ceilings := ceilings | oldest)
        except EnvkitError as error:
            if error.report.exit_status != 1:
                raise
            break
    else:
        return solutions
    if allow_split:
        return first
    fix = "--allow-split lets the targets have different versions"
    splits = _splits(_merged([solution for solution, _ in first]))
    note = "Their indexes have no release in common that suits them all."
    raise error_for(Report((dataclasses.replace(one, severity="error", fixes=(fix,)) for one in splits), note))


def _oldest_of_differing(solutions: Sequence[tuple[Solution, Sequence[Target]]]) -> dict[str, Version]:
    versions: dict[str, set[Version]] = {}
    for pin in (pin for solution, _ in solutions for pin in solution.pins.values() if pin.release):
        versions.setdefault(pin.name, set()).add(Version(pin.version.public))
    return {name: min(found) for name, found in versions.items() if len(found) > 1}


def _index_names(spec: Spec, pins: Sequence[Pin]) -> dict[str, str]:
    """The named indexes that the pins come from, since a login may go by that name."""
    used = {pin.release.source for pin in pins if pin.release}
    named = {index.name: storable_url(index.url) for index in spec.indexes.every_source() if index.name}
    return {name: url for name, url in sorted(named.items()) if url in used and not url.startswith("file:")}


def _solutions(
    spec: Spec, targets: Sequence[Target], catalog: Catalog, preferred: Mapping[str, Version], allow_split: bool
) -> Iterator[tuple[Solution, Sequence[Target]]]:
    outcome = solve(spec, targets, catalog, preferred=preferred)
    if isinstance(outcome, Solution):
        yield outcome, targets
        return
    groups = markers.alike(targets)
    if not allow_split or len(groups) == 1:
        report = failure_report(spec, targets, catalog)
        note = "No marker tells these targets apart, so one lock cannot give them different versions: lock each alone."
        raise error_for(Report(report.findings, note if allow_split and len(targets) > 1 else report.summary))
    # Whatever can be shared stays shared: each group starts from the closest common choice.
    closest = solve(spec, targets, catalog, preferred=preferred, lenient=True)
    common = {**preferred, **(_wheel_versions(closest) if isinstance(closest, Solution) else {})}
    for group in groups:
        ((solution, _),) = _solutions(spec, group, catalog, common, allow_split)
        common = {**_wheel_versions(solution), **common}
        yield solution, group


def _wheel_versions(solution: Solution) -> dict[str, Version]:
    return {pin.name: pin.version for pin in solution.pins.values() if pin.kind == "wheel"}


def _merged(solutions: Sequence[Solution]) -> list[Pin]:
    merged: dict[tuple[str, Version, str], Pin] = {}
    for pin in (pin for solution in solutions for pin in solution.every_pin):
        key = (pin.name, pin.version, pin.release.source if pin.release else "")
        merged[key] = dataclasses.replace(pin, targets=merged[key].targets + pin.targets) if key in merged else pin
    return [merged[key] for key in sorted(merged)]


def _splits(pins: Sequence[Pin]) -> Iterator[Finding]:
    for name, group in groupby(pins, key=lambda pin: pin.name):
        builds = list(group)
        lines = [f"{pin.version} for {join_words(map(str, pin.targets))}" for pin in builds]
        if len({pin.version.public for pin in builds}) > 1:
            yield Finding("version-split", "warning", name, "\n".join([f"{name} differs between targets", *lines]))


def _built_elsewhere(pins: Sequence[Pin], catalog: Catalog) -> Iterator[Finding]:
    """A setup.py may choose its dependencies by the system that runs it."""
    here = Target().system.os
    for pin in pins:
        others = [str(target) for target in pin.targets if target.system.os != here]
        if others and pin.release and catalog.was_built(pin.release):
            message = f"what {pin} requires was learnt by building it here, and may differ for {join_words(others)}"
            yield Finding(
                "dependencies-unknown", "warning", pin.name, message, ("add what it needs there to the spec",)
            )


def _omitted_secrets(pins: Sequence[Pin]) -> Iterator[Finding]:
    for line in (pin.direct.requirement for pin in pins if pin.direct):
        if is_masked(storable_url(line.url or "")):
            message = f"{line.located} has a secret in its address, so the lock installs only beside its source file"
            yield Finding("secret-omitted", "warning", line.name, message, ("write ${NAME} in its place",))


def _recorded(requirement: Requirement, pins: Sequence[Pin]) -> str:
    """A requirement with no address in it: the package's own entry holds that."""
    if requirement.url:
        named = (pin.name for pin in pins if pin.direct and pin.direct.requirement.url == requirement.url)
        requirement = dataclasses.replace(requirement, name=next(named, requirement.name), url=None)
    return f"{requirement}{f' ; {requirement.marker}' if requirement.marker else ''}" if requirement.name else ""


def builder(targets: Sequence[Target]) -> Path:
    """The Python for builds that reveal dependencies: the first target's version if it is here, since they may vary."""
    wanted = targets[0].python_version._replace(patch=None)
    if wanted != Target().python_version._replace(patch=None) and wanted.minor >= 7:
        try:
            return find_interpreter(str(wanted)).executable
        except EnvkitError:
            pass  # most projects state their dependencies with markers, whichever Python builds them
    return Path(sys.executable)


def kept_pins(previous: Lock | None, released: Collection[str]) -> dict[str, Version]:
    versions = previous.versions if previous else {}
    kept = {name: found for name, found in versions.items() if found and name not in released}
    # Of a fleet's builds of one release, the labelled one stands for the plain one too, and not the other way round.
    return {name: max(one for one in found if one.public == found[0].public) for name, found in kept.items()}
