"""Which releases of a project the solver may choose, for which targets, and in what order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from packaging.version import Version

from envkit._model.indexes import IndexSettings
from envkit._model.releases import File, Release
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._solver.memory import Memory
from envkit._solver.results import Kind
from envkit._solver.sources import source_ranks
from envkit.compatibility.mismatch import why_unfit
from envkit.compatibility.tags import fits

_NO_TARGETS: frozenset[Target] = frozenset()


class Candidate(NamedTuple):
    """A version that the solver may choose.

    `builds` holds what each target that it serves would install: `release` itself or, where that build is not made
    for the target's system, another build of the same release. `reach` adds the targets that the same version serves
    from another source.
    """

    release: Release
    builds: Mapping[Target, Release]
    reach: frozenset[Target]


Tiers = list[dict[Version, Candidate]]


@dataclass
class Policy:
    """The rules of choice, and the exceptions that earlier rounds showed to be needed. Each set holds project names.

    `written` holds the user's own requirements and constraints, by project. `listing` gives any project's releases.
    """

    settings: IndexSettings
    targets: tuple[Target, ...]
    preferred: Mapping[str, Version]
    listing: Callable[[str], Sequence[Release]]
    memory: Memory
    written: dict[str, list[Requirement]] = field(default_factory=dict)
    # A release whose wheels are all for other machines takes a compiler, so it is a candidate only as a way out.
    may_compile: set[str] = field(default_factory=set)
    may_compile_any: bool = False
    needs_common_wheel: set[str] = field(default_factory=set)
    wants_prereleases: set[str] = field(default_factory=set)
    no_prereleases: dict[str, Version] = field(default_factory=dict)  # with the one that uv had chosen
    withdrawn: set[tuple[str, Version]] = field(default_factory=set)
    lenient: bool = False
    must_fit: set[str] = field(default_factory=set)
    pins: dict[str, str] = field(default_factory=dict)  # of `written`, those that are exact on every target

    def __post_init__(self) -> None:
        # A listing has thousands of files, of a few dozen shapes: their tags and Requires-Python.
        self._served: dict[tuple[str | None, str | None], frozenset[Target]]
        self._served = self.memory.derived(self.targets, (), dict)

    def kind(self, release: Release, targets: Collection[Target]) -> Kind:
        """Whether `release` installs on all of `targets` from wheels, only by building it, or not at all."""
        key = (release.name, release.version, self.targets, release.name in self.needs_common_wheel)
        return _kind(frozenset(targets), *self.memory.derived(key, (release,), lambda: self._coverage(release)))

    def allows(self, name: str, version: Version, target: Target) -> bool:
        """Whether the user's own lines for `target` allow this version."""
        limits = (limit for limit in self.written.get(name, ()) if limit.applies_to(target))
        return all(limit.specifier.contains(version, prereleases=True) for limit in limits)

    def tiers(self, releases: Sequence[Release], needs: frozenset[Target]) -> Tiers:
        """Groups of candidates for the targets in `needs`, best first. Within one, the solver takes the newest."""
        if not releases:
            return []
        name = releases[0].name
        rules = (
            self.targets,
            self.preferred.get(name),
            *self.written.get(name, ()),
            self.may_compile_any or name in self.may_compile,
            self.lenient and name not in self.must_fit,
            name in self.needs_common_wheel,
            name in self.wants_prereleases,
            name in self.no_prereleases,
            *(withdrawn for withdrawn in self.withdrawn if withdrawn[0] == name),
        )
        return self.memory.derived((name, needs, rules), (releases,), lambda: self._tiers(releases, needs))

    def _tiers(self, releases: Sequence[Release], needs: frozenset[Target]) -> Tiers:
        allowed = self._allowed(releases)
        coverage = [self._coverage(release) for release, _ in allowed]
        have_wheels = _NO_TARGETS.union(*(ok & w for (_, ok), (w, _) in zip(allowed, coverage, strict=True)))
        usable = [
            (release, targets & self._usable_on(release, *covered, have_wheels))
            for (release, targets), covered in zip(allowed, coverage, strict=True)
        ]
        reach: dict[Version, frozenset[Target]] = defaultdict(frozenset)
        builds = [self._builds(release, targets, usable) for release, targets in usable]
        for (release, _), served in zip(usable, builds, strict=True):
            reach[release.version] = reach[release.version].union(served)
        source_rank = source_ranks(releases, self.settings, self.listing)
        ranked = []
        for (release, targets), served, covered in zip(usable, builds, coverage, strict=True):
            if targets:
                lent = needs.intersection(served) - targets  # those that take another build
                kinds = {_kind(needs - lent, *covered), *(self.kind(served[target], [target]) for target in lent)}
                rank = (not needs.issubset(served), *self._rank(release, kinds, source_rank(release)))
                ranked.append((rank, Candidate(release, served, reach[release.version])))
        ranked.sort(key=lambda pair: pair[0])
        return _fewest_tiers([each for _, each in group] for _, group in groupby(ranked, key=lambda pair: pair[0]))

    def _coverage(self, release: Release) -> tuple[frozenset[Target], frozenset[Target]]:
        """The targets that a wheel fits, and those that may build the source archive."""
        wheels = usable_wheels(release) if self.settings.allows_wheels(release.name) else ()
        buildable = self.settings.allows_source(release.name) and release.name not in self.needs_common_wheel
        by_source = self._served_by(release.sdist) if buildable and release.sdist else _NO_TARGETS
        return _NO_TARGETS.union(*set(map(self._served_by, wheels))), by_source

    def _served_by(self, file: File) -> frozenset[Target]:
        served = self._served.get(shape := (file.tags, file.requires_python))
        if served is None:
            served = self._served[shape] = frozenset([target for target in self.targets if fits(file, target)])
        return served

    def _allowed(self, releases: Sequence[Release]) -> list[tuple[Release, frozenset[Target]]]:
        """Each release, with the targets on which the user's own lines allow it."""
        everywhere = frozenset(self.targets)
        allowed = [(release, everywhere) for release in releases]
        for limit in self.written.get(releases[0].name, ()):
            # For one target uv holds the ranges itself, and can then say which of them is at fault.
            if limit.specifier and (limit.pinned_version or len(everywhere) > 1):
                unbound = frozenset(target for target in everywhere if not limit.applies_to(target))
                allowed = [
                    (release, targets if limit.specifier.contains(release.version, True) else targets & unbound)
                    for release, targets in allowed
                ]
        return [(release, targets) for release, targets in allowed if targets]

    def _usable_on(
        self,
        release: Release,
        by_wheel: frozenset[Target],
        by_source: frozenset[Target],
        have_wheels: frozenset[Target],
    ) -> frozenset[Target]:
        name = release.name
        if (name, release.version) in self.withdrawn or (release.version.is_prerelease and name in self.no_prereleases):
            return frozenset()
        kept = self.preferred.get(name) == release.version
        may_compile = not release.wheels or self.may_compile_any or kept or name in self.may_compile
        if self.lenient and name not in self.must_fit:  # which comes only after `may_compile_any`
            return frozenset(self.targets)
        return by_wheel | (by_source if may_compile else by_source - have_wheels)

    def _builds(
        self, release: Release, targets: frozenset[Target], usable: Sequence[tuple[Release, frozenset[Target]]]
    ) -> dict[Target, Release]:
        """Builds of one release (`2.9.1+cpu` and `2.9.1`) are one version for a fleet."""
        builds = dict.fromkeys(targets, release)
        if not targets or not release.version.local or len(targets) == len(self.targets):
            return builds
        public = release.version.public
        siblings = [pair for pair in usable if pair[0].version != release.version and pair[0].version.public == public]
        for target in (target for target in self.targets if target not in targets):
            sibling = next((other for other, served in siblings if target in served), None)
            if sibling and self._is_for_others(release, target):
                builds[target] = sibling
        return builds

    def _is_for_others(self, release: Release, target: Target) -> bool:
        """A build that only needs a newer glibc or Python is still the one that was meant for the target."""
        if not self.allows(release.name, release.version, target):
            return True
        mismatch = why_unfit(release.wheels, target)
        return mismatch is not None and mismatch.code in ("wrong-os", "wrong-arch")

    def _rank(self, release: Release, kinds: Collection[Kind], source: int) -> tuple[int, ...]:
        prereleases = self.settings.pre or release.name in self.wants_prereleases
        kept = self.preferred.get(release.name)
        return (
            "unfit" in kinds,
            kept is None or Version(kept.public) != Version(release.version.public),
            is_yanked(release),
            source,  # which says what build of a kept release is meant
            kept != release.version,
            release.version.is_prerelease and not prereleases,
            "source" in kinds,
        )


def _kind(targets: frozenset[Target], by_wheel: frozenset[Target], by_source: frozenset[Target]) -> Kind:
    return "wheel" if targets <= by_wheel else "source" if targets <= by_wheel | by_source else "unfit"


def _fewest_tiers(groups: Iterable[list[Candidate]]) -> Tiers:
    """List each version once, and join a group to the one before where going by version keeps their order."""
    tiers: Tiers = []
    seen: set[Version] = set()
    for group in groups:
        fresh = {each.release.version: each for each in group if each.release.version not in seen}
        seen.update(fresh)
        if fresh and tiers and max(fresh) < min(tiers[-1]):
            tiers[-1] |= fresh
        elif fresh:
            tiers.append(fresh)
    return tiers


def is_yanked(release: Release) -> bool:
    if release.wheels and release.wheels[0].yanked is None:
        return False  # the usual case, at once
    return all(file.yanked is not None for file in release.files)


def usable_wheels(release: Release) -> Sequence[File]:
    """A release's wheels, without any that was yanked by itself."""
    return release.wheels if is_yanked(release) else [wheel for wheel in release.wheels if wheel.yanked is None]
