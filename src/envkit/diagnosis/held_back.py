"""Which target or source kept which package from a newer release."""

from collections.abc import Collection, Iterator, Mapping

from packaging.version import Version

from envkit._model.releases import Release
from envkit._model.report import Finding
from envkit._model.spec import exact_pin
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver import Pin, Solution
from envkit._solver.catalog import Catalog
from envkit._solver.ranking import is_yanked
from envkit._solver.sources import source_ranks
from envkit.compatibility.mismatch import why_unfit
from envkit.compatibility.tags import best_wheel, fits
from envkit.formats.spec import Spec


def held_back(
    solution: Solution,
    spec: Spec,
    catalog: Catalog,
    *,
    kept: Mapping[str, Version] | None = None,
    asked_about: Collection[str] = (),
) -> Iterator[Finding]:
    """Pins in `kept` are passed over: the old lock holds those back, not a target.

    A release that no target could use or build counts only for the projects in `asked_about`. On an old Python,
    nearly every package has one.
    """
    pins = [pin for pin in solution.pins.values() if pin.kind == "wheel" and (kept or {}).get(pin.name) != pin.version]
    yield from filter(None, (_by_source(pin, spec, catalog) for pin in pins))
    newest = {pin.name: found for pin in pins if (found := _newest_wanted(pin, spec, catalog, pin.name in asked_about))}
    blockers = {
        name: [target for target in solution.pins[name].targets if not best_wheel(release.wheels, target)]
        for name, release in newest.items()
    }
    for name, release in newest.items():
        pin = solution.pins[name]
        if blockers[name]:
            reasons = [_reason(release, target) for target in blockers[name]]
            yield _finding(pin, blockers[name], "\n".join(dict.fromkeys(reasons)))
        elif metadata := catalog.metadata(release, best_wheel(release.wheels, pin.targets[0])):
            for needed in metadata.requires:
                held = solution.pins[needed.name] if blockers.get(needed.name) else None
                if held and held.version not in needed.specifier and any(map(needed.applies_to, pin.targets)):
                    yield _finding(pin, blockers[held.name], f"{release} needs {needed}, which is held back too.")
                    break


def _by_source(pin: Pin, spec: Spec, catalog: Catalog) -> Finding | None:
    """The first source with a suitable version wins, even over a newer release on a later one."""
    if pin.release is None or len(catalog.sources_for(pin.name)) < 2:
        return None
    newer = (r for r in _newer(pin, spec, catalog) if r.version.public != pin.version.public)
    fitting = [release for release in newer if all(best_wheel(release.wheels, target) for target in pin.targets)]
    if not fitting:
        return None
    rank = source_ranks(catalog.releases(pin.name), catalog.settings, catalog.releases)
    if any(rank(release) <= rank(pin.release) for release in fitting):
        return None  # then it is not the order of the sources that holds it back
    newest = max(fitting, key=lambda release: release.version)
    message = f"{pin.name} is held at {pin.version} by {pin.release.source}, which is asked first"
    return Finding("held-back", "info", pin.name, f"{message}\n{newest.source} has {newest.version}.")


def _newer(pin: Pin, spec: Spec, catalog: Catalog) -> Iterator[Release]:
    """The releases after the pin that the requirements allow, by source and then newest first."""
    constraints = (c for c in (*spec.constraints, *spec.site_constraints) if c.name == pin.name)
    limits = [
        *pin.required_by,
        *(limit for limit in constraints if any(map(limit.applies_to, pin.targets))),
    ]
    for release in catalog.releases(pin.name, exact_pin(limits)) if pin.release else ():
        newer = release.version > pin.version and not release.version.is_prerelease and not is_yanked(release)
        if newer and all(release.version in limit.specifier for limit in limits):
            yield release


def _newest_wanted(pin: Pin, spec: Spec, catalog: Catalog, however_unfit: bool) -> Release | None:
    """The newest release after the pin, from its own source, that the requirements allow."""
    for release in _newer(pin, spec, catalog):
        usable = (fits(file, target) for file in release.files for target in pin.targets)
        if pin.release and release.source == pin.release.source and (however_unfit or any(usable)):
            return release
    return None


def _reason(release: Release, target: Target) -> str:
    mismatch = why_unfit(release.wheels, target) if release.wheels else None
    return f"{release} {mismatch.reason}." if mismatch else f"{release} has no wheel."


def _finding(pin: Pin, targets: list[Target], reason: str) -> Finding:
    message = f"{pin.name} is held at {pin.version} by {join_words(map(str, targets))}\n{reason}"
    return Finding("held-back", "info", pin.name, message)
