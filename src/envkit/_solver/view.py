"""The catalog as uv sees it, for one round of solving.

For a fleet, each target is an extra of every stand-in package: `app[t1]` requires `dep[t1]`, and cannot be installed
where that version has no file for the first target. So uv picks one version for all, and yet a package need fit only
the targets that come to require it.
"""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.releases import Direct, File, Metadata, Release
from envkit._model.spec import Alternatives, Requirement
from envkit._model.target import Target
from envkit._solver.catalog import Catalog
from envkit._solver.ranking import Candidate, Policy, Tiers, usable_wheels
from envkit.compatibility.tags import best_wheel, fits, python_allowed

UNKNOWN_VERSION = Version("0")
_EXTRA = re.compile(r"""extra == ["']([\w.-]+)["']|["']([\w.-]+)["'] == extra""")
_NO_FILE = "a-file-for-"  # starts the name of a stand-in project that has no versions
_OWN_BUILD = "this-very-build"  # the extra asked for by a requirement that names a `+label`


class Edge(NamedTuple):
    """A requirement as it holds on one target, under one extra of its package ("" for none)."""

    requirement: Requirement
    target: Target
    extra: str = ""


class _Reading(NamedTuple):
    """A version's requirements: as edges, as lines for uv, and as the targets that need each project."""

    edges: list[Edge]
    lines: list[tuple[str, str]]
    needs: dict[str, frozenset[Target]]


# The requirements on a project, shallowest first, each with the targets on which it holds.
Demand = dict[Requirement, set[Target]]


@dataclass
class Knowledge:
    """What the rounds so far have learnt, and the next one starts from.

    Which targets need a project is known only once the solving is done. A round ranks and reads its releases for the
    targets in `needs`, or else for those of the narrowest requirement seen so far, and lets the other targets have
    them unread. Projects in `read_in_full` get no such benefit of the doubt. The `located` have an address on every
    target, so no index is asked for them.
    """

    ignored: Collection[str] = ()
    childless: Collection[str] = ()
    overrides: tuple[Requirement, ...] = ()
    no_deps: bool = False
    located: Collection[str] = ()
    tier_count: int = 2
    directs: dict[str, Direct] = field(default_factory=dict)
    needs: dict[str, frozenset[Target]] = field(default_factory=dict)
    read_in_full: set[str] = field(default_factory=set)


class View:
    """Answers uv's questions, and remembers the answers."""

    def __init__(self, catalog: Catalog, policy: Policy, known: Knowledge) -> None:
        self._catalog, self._policy, self._known = catalog, policy, known
        self._is_fleet = len(policy.targets) > 1
        self._labels = {
            target: canonicalize_name(f"t{number}-{target.python}-{target.platform}")
            for number, target in enumerate(policy.targets, start=1)
        }
        self._guesses: dict[str, frozenset[Target]] = {}
        self._ranking = threading.Lock()
        self.assumed_needs: dict[str, frozenset[Target]] = {}
        self.tiers: dict[str, Tiers] = {}
        self.edges: dict[str, dict[Version, list[Edge]]] = {}
        self.read_for: dict[tuple[str, Version], Collection[Target]] = {}

    def versions(self, name: str, tier: int) -> Sequence[str]:
        groups, end = self.ranked(name), None if tier == self._known.tier_count - 1 else tier + 1
        return self._policy.memory.derived(
            (name, tier, end), (groups,), lambda: [str(version) for group in groups[tier:end] for version in group]
        )

    def ranked(self, name: str) -> Sequence[Collection[Version]]:
        """The versions that may be chosen, in groups, best first."""
        if name not in self._guesses:
            return []
        needs = self.assumed_needs.setdefault(name, self._known.needs.get(name) or self._guesses[name])
        if name in self._known.directs:
            return [[_direct_version(self._known.directs[name])]]
        if name in self._known.located:
            return []  # the next round has it
        if name not in self.tiers:
            releases = self.releases(name)
            with self._ranking:
                if name not in self.tiers:
                    self.tiers[name] = self._policy.tiers(releases, needs)
        return self.tiers[name]

    def prefetch(self, names: Iterable[str]) -> None:
        known = self._known
        listed = (name for name in names if name not in known.directs and name not in known.located)
        self._catalog.prefetch((name for name in listed if not name.startswith(_NO_FILE)), self._policy.pins)

    def prefetch_dependencies(self, name: str, version: Version) -> None:
        if (name, version) not in self._policy.memory.prefetched:
            self._policy.memory.prefetched.add((name, version))
            self._prefetch_metadata(name, version, self._targets_of(name, version)[0])

    def _prefetch_metadata(self, name: str, version: Version, targets: Sequence[Target]) -> None:
        if targets and name not in self._known.directs:
            self._catalog.prefetch_metadata(filter(None, (self._files(name, version, t)[1] for t in targets)))

    def dependencies(self, name: str, version: Version) -> Sequence[tuple[str, str]] | None:
        to_read, unfit = self._targets_of(name, version)
        self._prefetch_metadata(name, version, to_read[1:])
        read: dict[Target, Metadata] = {}
        for target in to_read:
            metadata = self.metadata(name, version, target)
            if metadata and not python_allowed(metadata.requires_python, target) and not self._policy.lenient:
                unfit.append(target)
            elif metadata and name not in self._known.childless and not self._known.no_deps:
                read[target] = metadata
        if unfit and not self._is_fleet:
            return None
        edges, lines, guesses = self._reading(name, version, read)
        self._guess(guesses)
        self.edges.setdefault(name, {})[version], self.read_for[name, version] = edges, to_read
        if not self._is_fleet:
            return lines
        builds = {} if name in self._known.directs else self._candidate(name, version).builds
        closed = [(target, "") for target in unfit]
        closed += [(target, _OWN_BUILD) for target, build in builds.items() if build.version != version]
        return [*lines, *((self._extra(t, extra), _NO_FILE + self._labels[t]) for t, extra in closed)]

    def _reading(self, name: str, version: Version, read: Mapping[Target, Metadata]) -> _Reading:
        known, derived = self._known, self._policy.memory.derived

        def every_edge() -> tuple[list[Edge], frozenset[str]]:
            edges = [edge for target, metadata in read.items() for edge in _edges(metadata, target, known.overrides)]
            return edges, frozenset(edge.requirement.name for edge in edges)

        def reading() -> _Reading:
            kept = [edge for edge in edges if edge.requirement.name not in ignored]
            return _Reading(kept, self._lines(kept, written=False), _narrowest(kept))

        key = (name, version, tuple(read), known.overrides)
        edges, names = derived(key, tuple(read.values()), every_edge)
        ignored = names.intersection(known.ignored)
        directs = [(other, bool(direct.metadata)) for other, direct in known.directs.items() if other in names]
        return derived((key, self._policy.targets, ignored, tuple(directs)), (edges,), reading)

    def _targets_of(self, name: str, version: Version) -> tuple[list[Target], list[Target]]:
        """The targets for which to read a version's dependencies, and those that cannot have it."""
        targets, needs = self._policy.targets, self.assumed_needs[name]
        served: Collection[Target]
        if direct := self._known.directs.get(name):
            served = [t for t in targets if self._policy.lenient or not direct.file or fits(direct.file, t)]
            if direct.metadata and self._is_fleet:
                served = [target for target in served if self._policy.allows(name, version, target)]
        else:
            _, served, reach = self._candidate(name, version)
            if name not in self._known.read_in_full:
                # On its way to a conflict uv passes many releases that serve too few targets: those are not fetched.
                to_read = [target for target in targets if target in needs] if needs.issubset(served) else []
                return to_read, [target for target in targets if target not in reach]
        return [t for t in targets if t in served], [t for t in targets if t not in served]

    def lines(self, edges: Sequence[Edge], *, written: bool = False) -> list[tuple[str, str]]:
        """The edges as uv is told them: no markers, and no URLs, since a direct package stands in as a version."""
        self._guess(_narrowest(edges))
        return self._lines(edges, written)

    def _guess(self, needs: Mapping[str, frozenset[Target]]) -> None:
        if not self._is_fleet:
            self._guesses.update(needs)
            return
        for name, needing in needs.items():
            self._guesses[name] = min(self._guesses.get(name, needing), needing, key=len)

    def _lines(self, edges: Sequence[Edge], written: bool) -> list[tuple[str, str]]:
        ready = [edge for edge in edges if not edge.requirement.url or edge.requirement.name in self._known.directs]
        return list(dict.fromkeys((self._extra(e.target, e.extra), self._line(e, written)) for e in ready))

    def _line(self, edge: Edge, written: bool) -> str:
        requirement = edge.requirement
        extras = sorted(requirement.extras)
        if self._is_fleet:
            names_build = not written and "+" in (requirement.pinned_version or "")
            extras = [self._extra(edge.target, extra) for extra in ("", *extras, *[_OWN_BUILD] * names_build)]
        return requirement.name + (f"[{','.join(extras)}]" if extras else "") + self.range(requirement, written)

    def range(self, requirement: Requirement, written: bool) -> str:
        """A requirement's versions, for uv. In a fleet, the policy holds each target to the build `written` for it."""
        if direct := self._known.directs.get(requirement.name):
            return str(requirement.specifier) if direct.metadata else ""
        if isinstance(allowed := requirement.specifier, Alternatives):  # uv knows only one range, with holes
            listed = dict.fromkeys(release.version for release in self._catalog.releases(requirement.name))
            holes = [f"!={one}" for one in listed if not allowed.contains(one, True)]
            around = SpecifierSet(str(allowed))
            return ",".join(filter(None, [str(around), *(hole for hole in holes if around.contains(hole[2:], True))]))
        if written and self._is_fleet:
            return ",".join(str(s).partition("+")[0] for s in requirement.specifier if s.operator not in ("!=", "==="))
        return str(requirement.specifier)

    def _extra(self, target: Target, extra: str) -> str:
        return "-".join(filter(None, [self._labels[target], extra])) if self._is_fleet else extra

    def _candidate(self, name: str, version: Version) -> Candidate:
        for tier in self.tiers[name]:
            if candidate := tier.get(version):
                return candidate
        raise KeyError(version)

    def releases(self, name: str) -> Sequence[Release]:
        """A project's releases, of which some that the user's own pin rules out may be missing."""
        return self._catalog.releases(name, self._policy.pins.get(name))

    def release(self, name: str, version: Version, target: Target) -> Release:
        return self._files(name, version, target)[0]

    def _files(self, name: str, version: Version, target: Target) -> tuple[Release, File | None]:
        """The release that `target` takes of a version, with its best wheel."""
        build, releases = self._candidate(name, version).builds[target], self.releases(name)

        def current() -> tuple[Release, File | None]:
            # The catalog may since have learnt its Requires-Python.
            release = next(r for r in releases if r.version == build.version and r.source == build.source)
            return release, best_wheel(usable_wheels(release), target)

        return self._policy.memory.derived((name, version, target), (build, releases), current)

    def metadata(self, name: str, version: Version, target: Target) -> Metadata | None:
        if name in self._known.directs:
            return self._known.directs[name].metadata
        return self._catalog.metadata(*self._files(name, version, target))

    def demands(self, roots: Iterable[Edge], follow: Callable[[str], Iterable[Version]]) -> dict[str, Demand]:
        """Walk from `roots` through the versions that `follow` names, breadth first."""
        demands: dict[str, Demand] = defaultdict(dict)
        queue = deque(roots)
        visited: dict[tuple[str, Target], set[str]] = defaultdict(set)
        while queue:
            requirement, target, _ = queue.popleft()
            name = requirement.name
            demands[name].setdefault(requirement, set()).add(target)
            seen = visited[name, target]
            if seen and not requirement.extras:
                continue
            extras = {"", *requirement.extras} - seen
            seen |= extras
            for version in follow(name) if extras else ():
                edges = self.edges.get(name, {}).get(version, ())
                queue += [edge for edge in edges if edge.extra in extras and edge.target == target]
        return dict(demands)


def _narrowest(edges: Iterable[Edge]) -> dict[str, frozenset[Target]]:
    """For each project, the fewest targets that require it under any one extra."""
    targets: dict[tuple[str, str], set[Target]] = defaultdict(set)
    for edge in edges:
        targets[edge.requirement.name, edge.extra].add(edge.target)
    fewest: dict[str, frozenset[Target]] = {}
    for (name, _), needing in targets.items():
        if name not in fewest or len(needing) < len(fewest[name]):
            fewest[name] = frozenset(needing)
    return fewest


def _direct_version(direct: Direct) -> Version:
    return direct.metadata.version if direct.metadata else UNKNOWN_VERSION


def _edges(metadata: Metadata, target: Target, overrides: Sequence[Requirement]) -> Iterator[Edge]:
    for requirement in metadata.requires:
        if standing_in := [one for one in overrides if one.name == requirement.name != metadata.name]:
            # As in uv, all that is left of the requirement is the extra that it belongs to.
            extras = sorted(extras_named(requirement)) or [""]
            yield from (Edge(one, target, extra) for extra in extras for one in standing_in if one.applies_to(target))
            continue
        for extra in _holding(str(requirement.marker), target) if requirement.marker else [""]:
            yield Edge(requirement, target, extra)


@lru_cache(maxsize=1 << 12)
def _holding(marker: str, target: Target) -> list[str]:
    """The extras under which a marker holds; only "" if it needs none."""
    marked = Requirement("", marker=Marker(marker))
    if marked.applies_to(target, ""):
        return [""]
    return [extra for extra in sorted(extras_named(marked)) if marked.applies_to(target, extra)]


def extras_named(requirement: Requirement) -> set[str]:
    """The extras that a dependency's marker speaks of."""
    named = _EXTRA.findall(str(requirement.marker)) if requirement.marker else ()
    return {canonicalize_name(left or right) for left, right in named}
