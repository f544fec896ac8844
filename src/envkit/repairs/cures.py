"""From a fault to the steps that may cure it, best first."""

import dataclasses
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement as Parsed
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._faults import reporting
from envkit._faults.causes import (
    BuildConstraint,
    Cause,
    Cure,
    Downgrade,
    KeepOne,
    Kind,
    NoBuildIsolation,
    Replace,
    Require,
    Upgrade,
)
from envkit._model.spec import Requirement
from envkit.repairs.drafts import BuildLimit, Put, Step, Unisolated
from envkit.repairs.resolving import Offers, renamings, wheel_options, with_wheels
from envkit.repairs.solving import Resolved, Solver
from envkit.repairs.trials import Fault

Option = Sequence[Step]

# These name the very release that broke, so their bounds need no loosening.
_EXACT_KINDS = (Kind.KNOWN_BREAK, Kind.NUMPY_ABI, Kind.REFUSED_VERSION, Kind.LIBRARY_MISSING)
# For a build whose output shows no cause: the tools that most old source code was written for.
_OLDER_TOOLS = (("setuptools", "<66"), ("cython", "<3"), ("setuptools", "<58"))
_MOST_SUSPECTS = 3


def why_of(fault: Fault) -> str:
    """The fault in one line."""
    cause, check = fault.cause, fault.check
    if cause is None or cause.kind is Kind.UNKNOWN:
        failure = {"build": "does not build", "import": "does not import"}.get(check.action)
        return f"{check.subject} {failure} otherwise" if failure else f"{check} fails otherwise"
    return reporting.describe(dataclasses.replace(cause, guess=False)).partition("\n")[0]


def direct_options(fault: Fault, at: Resolved, solver: Solver, twins: Sequence[tuple[str, ...]]) -> Iterator[Option]:
    """The cures that name their bound or their package, and so take one trial each."""
    cures, why = fault.cause.cures if fault.cause else (), why_of(fault)
    if fault.check.action == "build":
        yield from _build_options(fault, at, solver)
        return
    involved = _involved(fault)
    cures = (*(KeepOne(names) for names in twins if involved.intersection(names)), *cures)
    for cure in dict.fromkeys(cures):
        yield from _options_for(cure, fault.cause, why, at, solver)
    problem = Offers.of(at.part, at.solution)
    for line in problem.wanted:
        if line.name in involved and not line.url:
            yield from renamings(problem, line)


def moving_options(fault: Fault, at: Resolved, solver: Solver) -> Iterator[Option]:
    """Ever further releases of the packages that the fault points to. Those of unpinned packages come first."""
    cause, why = fault.cause, why_of(fault)
    moves: list[Cure] = [cure for cure in (cause.cures if cause else ()) if isinstance(cure, Upgrade | Downgrade)]
    if fault.check.action == "build":
        moves.append(Upgrade(fault.check.subject))
    elif cause and cause.kind in (Kind.MOVED, Kind.UNKNOWN, Kind.CRASHED, Kind.FRAMEWORK_ABI, Kind.DAMAGED):
        moves += [way(one.name) for one in cause.suspects[:_MOST_SUSPECTS] for way in (Downgrade, Upgrade)]
    named = [(canonicalize_name(m.name), isinstance(m, Upgrade)) for m in moves if isinstance(m, Upgrade | Downgrade)]
    for name, newer in sorted(dict.fromkeys(named), key=lambda move: at.draft.is_pinned(move[0])):
        yield from _moves(name, newer, why, at, solver)


def _moves(name: str, newer: bool, why: str, at: Resolved, solver: Solver) -> Iterator[Option]:
    pin = at.solution.pins.get(name)
    if name not in at.versions or (pin and pin.direct):
        return
    if newer and pin and not at.draft.lines(name):
        # The solver took the newest that it could, so a newer one takes a newer release of what holds it back.
        root = at.solution.chain(name)[0].name
        yield from _moves(root, newer, why, at, solver) if root != name and at.draft.is_pinned(root) else ()
        return
    now = at.versions[name]
    versions = [release.version for release in solver.usable(name, at.part.target)]
    side = [v for v in versions if v > now] if newer else [v for v in versions if v < now]
    series = [*{version.release[:2]: version for version in side}.values()][:: 1 if newer else -1]
    for version in dict.fromkeys([*(series[2**n - 1] for n in range(8) if 2**n <= len(series)), *series[-1:] * newer]):
        operator = "==" if at.draft.is_pinned(name) or not _allows(at, name, version) else ">=" if newer else "<="
        yield [at.limit(name, f"{operator}{version}", why)]


def _allows(at: Resolved, name: str, version: Version) -> bool:
    return all(line.specifier.contains(version, prereleases=True) for line in at.draft.lines(name))


def _involved(fault: Fault) -> set[str]:
    cause = fault.cause
    packages = [*cause.suspects[:1], *filter(None, [cause.user])] if cause else []
    return {canonicalize_name(fault.check.subject), *(package.name for package in packages)}


def _options_for(cure: Cure, cause: Cause | None, why: str, at: Resolved, solver: Solver) -> Iterator[Option]:
    match cure:
        case Require(name, specifier):
            is_exact = bool(cause and (cause.kind in _EXACT_KINDS or cure.why.startswith("those have")))
            yield from _required(canonicalize_name(name), specifier, why, is_exact or not specifier, at, solver)
        case Replace(name, replacement):
            new = Parsed(replacement)
            if lines := at.draft.lines(name):
                renamed = (dataclasses.replace(old, name=new.name, extras=old.extras | new.extras) for old in lines)
                yield [Put(old, _unhashed(line), why) for old, line in zip(lines, renamed, strict=True)]
        case KeepOne(names):
            for name in sorted(names, key=lambda name: _worth_keeping(name, at)):
                if lines := [line for line in at.draft.lines(name) if line in at.draft.spec.requirements]:
                    others = " and ".join(other for other in names if other != name)
                    yield [Put(line, None, f"{name} and {others} overwrite each other's files") for line in lines]
        case BuildConstraint(name, specifier):
            yield [BuildLimit(name, specifier, why)]
        case NoBuildIsolation(name, needs):
            # The name comes from an import, so it is taken only if the set has it or it is a known build tool.
            if needs in at.versions or needs in ("cython", "numpy", "pip", "pybind11", "setuptools", "torch", "wheel"):
                added = [] if needs in at.versions else [at.limit(needs, "", why, tight=True)]
                yield [*added, Unisolated(name, why)]


def _worth_keeping(twin: str, at: Resolved) -> tuple[bool, ...]:
    """Most of all a build for the GPU. One that another package requires would stay without its line."""
    pin = at.solution.pins.get(twin)
    required = pin is not None and any(by.parent for by in pin.required_by)
    return "gpu" in twin or "-cu" in twin, required, "headless" in twin


def _unhashed(line: Requirement) -> Requirement:
    return dataclasses.replace(line, hashes=frozenset())


def _required(name: str, specifier: str, why: str, tight: bool, at: Resolved, solver: Solver) -> Iterator[Option]:
    wanted, now = SpecifierSet(specifier), at.versions.get(name)
    if now and wanted.contains(now, prereleases=True):
        return
    versions = [release.version for release in solver.usable(name, at.part.target) if release.version in wanted]
    if not versions:
        return
    if now and not any(_allows(at, name, version) for version in versions):
        specifier = f"=={min(versions) if versions[0] > now else max(versions)}"
    yield [at.limit(name, specifier, why, tight=tight)]


def _build_options(fault: Fault, at: Resolved, solver: Solver) -> Iterator[Option]:
    """A release with a wheel goes before a way to build this one where the project makes wheels: pip takes that too."""
    name, why = fault.check.subject, why_of(fault)
    problem = Offers.of(at.part, at.solution)
    pin = problem.solution.pins.get(name)
    for line in problem.wanted:
        if line.name == name and not line.url:
            yield from renamings(problem, line)
    cures = fault.cause.cures if fault.cause else ()
    ways = [way for cure in cures for way in _options_for(cure, fault.cause, why, at, solver)]
    yield from (way for way in ways if isinstance(way[0], Put))
    has_wheels = bool(pin and pin.release and pin.release.wheels)
    if has_wheels:
        yield with_wheels(problem, solver)
    else:
        yield from ways
    if pin and pin.release:
        yield from wheel_options(problem, pin, why)
    yield from ways
    if not any(isinstance(cure, BuildConstraint) for cure in cures) and (not fault.cause or fault.cause.guess):
        yield from (
            [BuildLimit(tool, bound, f"{name} does not build with a later {tool}")] for tool, bound in _OLDER_TOOLS
        )
