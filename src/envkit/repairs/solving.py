"""Solving drafts for one Python, with listings that are fetched once for the whole search."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envkit._conda.resolving import Solved, pip_section, solve_platform
from envkit._model.conda import CondaDependency, CondaPackage, by_pypi_name, subdir_of, with_conda_python
from envkit._model.indexes import IndexSettings
from envkit._model.releases import Direct, Release
from envkit._model.spec import Requirement, exact_pin
from envkit._model.target import Target
from envkit._solver import Solution, Unsolvable, solve
from envkit._solver.catalog import Catalog, ProvidedCatalog
from envkit._solver.ranking import is_yanked
from envkit.compatibility.mismatch import PYTHON_CAUSES, why_unfit
from envkit.diagnosis.releases import allowed, finals, has_wheel, installable
from envkit.formats.conda_lock import conda_lock
from envkit.formats.lock import Lock
from envkit.formats.pylock import new_pylock
from envkit.formats.spec import Spec
from envkit.locks.pins import lock_entries
from envkit.locks.pip import builder
from envkit.locks.projects import as_projects
from envkit.locks.scratch import scratch_environment
from envkit.repairs.drafts import Draft, Limit


class _Catalog(ProvidedCatalog):
    """Takes its listings from `shared`. The project's own metadata leaves out the packages that are `restated`.

    That metadata is built from the files on disk, which still hold the old pins.
    """

    def __init__(
        self, settings: IndexSettings, provided: Mapping[str, Version], python: Path | None, shared: Catalog
    ) -> None:
        super().__init__(settings, provided, python)
        self._shared = shared
        self.restated: set[str] = set()
        self.project: str | None = None

    def _list(self, name: str, version: Version | None) -> list[Release]:
        return self._shared.releases(name, str(version) if version else None)

    def withheld(self, name: str) -> str | None:
        return self._shared.withheld(name)

    def direct(self, requirement: Requirement) -> Direct:
        found = super().direct(requirement)
        if not (found.metadata and is_part_of(self.project, requirement)):
            return found
        requires = tuple(one for one in found.metadata.requires if one.name not in self.restated)
        return dataclasses.replace(found, metadata=dataclasses.replace(found.metadata, requires=requires))


def is_part_of(project: str | None, line: Requirement) -> bool:
    return bool(project and line.url and f"{line.url}/".startswith(f"{project}/"))


def project_address(spec: Spec) -> str | None:
    return spec.folder.as_uri() if spec.folder else spec.path.parent.absolute().as_uri() if spec.path else None


class PipPart(NamedTuple):
    """A draft as pip meets it, on top of what `conda` has chosen, if anything.

    The `builder` catalog builds source code to learn what it requires, and the `reader` never does.
    """

    spec: Spec
    target: Target
    builder: Catalog
    reader: Catalog
    conda: Solved | None


class Resolved(NamedTuple):
    draft: Draft
    part: PipPart
    solution: Solution

    @property
    def versions(self) -> dict[str, Version]:
        """Of every Python package, conda's too."""
        conda = {name: package.pypi_version for name, package in self.from_conda.items()}
        pins = {name: pin.version for name, pin in self.solution.pins.items()}
        return {name: version for name, version in conda.items() if version} | pins

    @property
    def from_conda(self) -> dict[str, CondaPackage]:
        return by_pypi_name(self.part.conda.packages.values()) if self.part.conda else {}

    def limit(self, name: str, specifier: str, why: str, *, tight: bool = False, soft: bool = False) -> Limit:
        package = self.from_conda.get(name)
        return Limit(name, specifier, why, tight, soft, package.name if package else "")

    def lock(self) -> Lock:
        spec, target, catalog, _, conda = self.part
        pins = [pin for name, pin in self.solution.pins.items() if pin.direct or name not in self.from_conda]
        lock = Lock(new_pylock(lock_entries(pins, spec, [target], catalog)), Path.cwd())
        if conda:
            subdir, table = subdir_of(target), {"variables": dict(spec.env_vars)}
            wheels, hashes = {subdir: lock.select(target)}, {subdir: conda.content_hash}
            lock = conda_lock({subdir: conda.packages.values()}, wheels, spec.channels, table, hashes)
        return as_projects(lock, spec)


class Solver(contextlib.ExitStack):
    """`python` builds source code. For a conda spec it is None, and `target` is only the machine."""

    def __init__(self, listings: Catalog, target: Target, python: Path | None) -> None:
        super().__init__()
        self.listings, self.target, self._python = listings, target, python
        self._catalogs: dict[object, _Catalog] = {}
        self._conda: dict[Sequence[CondaDependency], Solved] = {}
        self._outcomes: dict[Draft, Resolved | Unsolvable] = {}

    def part(self, draft: Draft) -> PipPart:
        """Raises conda's error, if its packages do not resolve."""
        spec, target, conda, provided = draft.spec, self.target, None, dict[str, Version]()
        if spec.is_conda:
            if spec.dependencies not in self._conda:
                self._conda[spec.dependencies] = solve_platform(dataclasses.replace(spec, requirements=()), [target])
            conda = self._conda[spec.dependencies]
            spec, provided = pip_section(spec, conda.packages.values())
            target = with_conda_python(target, conda.packages["python"])
        settings = spec.indexes.for_target(target)

        def catalog(python: Path | None) -> Catalog:
            key = (settings.builds, settings.require_hashes, *provided.items(), python)
            if key not in self._catalogs:
                self._catalogs[key] = _Catalog(settings, provided, python, self.listings)
                self.enter_context(self._catalogs[key])
            self._catalogs[key].project = project_address(spec)
            self._catalogs[key].restated = {slot.old.name for slot in draft.changed if slot.old and slot.moved}
            return self._catalogs[key]

        return PipPart(spec, target, catalog(self._python or builder([target])), catalog(None), conda)

    def solve(self, draft: Draft) -> Resolved | Unsolvable:
        """Raises the error of a build that was to tell a package's dependencies."""
        if draft not in self._outcomes:
            part = self.part(draft)
            with scratch_environment(part.spec, part.builder.build_python, {}) as part.builder.build_environment:
                outcome = solve(part.spec, [part.target], part.builder)
            self._outcomes[draft] = Resolved(draft, part, outcome) if isinstance(outcome, Solution) else outcome
        known = self._outcomes[draft]
        return known._replace(draft=draft) if isinstance(known, Resolved) else known

    def usable(self, name: str, target: Target) -> list[Release]:
        """The releases that a repair may move to, oldest first: finals that need no compiler."""
        releases = self.listings.releases(name)
        fitting = (r for r in reversed(releases) if not (r.version.is_prerelease or is_yanked(r)))
        found = {r.version: r for r in fitting if comes_ready(r, target, self.listings.settings)}
        return [found[version] for version in sorted(found)]


def compiled(solution: Solution, target: Target, settings: IndexSettings) -> list[str]:
    """The chosen packages that lack a wheel."""
    return [name for name, pin in solution.pins.items() if pin.release and _lacks_wheel(pin.release, target, settings)]


def passed_over(at: Resolved) -> list[Release]:
    """The newer releases that were not chosen for lack of a wheel, and that pip or uv would try to compile."""
    spec, target, listings, found = at.part.spec, at.part.target, at.part.reader, []
    settings, constraints = listings.settings, (*spec.constraints, *spec.site_constraints)
    for pin in at.solution.pins.values():
        limits = [*pin.required_by, *(one for one in constraints if one.name == pin.name and one.applies_to(target))]
        releases = allowed(listings.releases(pin.name), limits) if pin.release and not exact_pin(limits) else []
        newest = next((one for one in finals(releases) if installable(one, target, settings)), None)
        if newest and newest.version > pin.version and _lacks_wheel(newest, target, settings):
            found.append(newest)
    return found


def comes_ready(release: Release, target: Target, settings: IndexSettings) -> bool:
    return installable(release, target, settings) and not _lacks_wheel(release, target, settings)


def _lacks_wheel(release: Release, target: Target, settings: IndexSettings) -> bool:
    """Whether it has wheels for other Pythons alone. Such source code seldom compiles for this one."""
    if has_wheel(release, target) or not settings.allows_wheels(release.name):
        return False
    mismatch = why_unfit(release.wheels, target)
    return mismatch is not None and PYTHON_CAUSES.issuperset(mismatch.codes)
