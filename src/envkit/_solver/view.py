"""The catalog as the targets see it, for one round of solving."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.releases import Direct, Metadata, Release
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._solver.catalog import Catalog
from envkit._solver.ranking import Policy, usable_wheels
from envkit.compatibility.tags import best_wheel, python_allowed

UNKNOWN_VERSION = Version("0")
_EXTRA = re.compile(r"""extra == ["']([\w.-]+)["']|["']([\w.-]+)["'] == extra""")


class Edge(NamedTuple):
    """A requirement as it holds on one target, under one extra of its package ("" for none)."""

    requirement: Requirement
    target: Target
    extra: str = ""


class Demand(NamedTuple):
    """Who asks for a project, and where. The dictionaries are ordered sets."""

    requirements: dict[Requirement, None]
    targets: dict[Target, None]


class View:
    """Answers uv's questions, and remembers the answers.

    Which targets need a project is known only once the solving is done, so each round works from `needs`, found by
    the round before, or else from the narrowest requirement seen so far. Too narrow a guess is noticed afterwards.
    """

    def __init__(
        self,
        catalog: Catalog,
        policy: Policy,
        tier_count: int,
        needs: Mapping[str, frozenset[Target]],
        directs: Mapping[str, Direct],
        ignored: Collection[str],
    ) -> None:
        self._catalog, self._policy, self._tier_count = catalog, policy, tier_count
        self._known_needs, self._directs, self._ignored = needs, directs, ignored
        self._guesses: dict[str, frozenset[Target]] = {}
        self._ranking = threading.Lock()
        self.assumed_needs: dict[str, frozenset[Target]] = {}
        self.tiers: dict[str, list[dict[Version, Release]]] = {}
        self.edges: dict[str, dict[Version, list[Edge]]] = {}

    def versions(self, name: str, tier: int) -> Sequence[Version]:
        if name in self._directs:
            self._assume_needs(name)
            return [direct_version(self._directs[name])] if tier == 0 else []
        releases = self._catalog.releases(name)
        with self._ranking:
            if name not in self.tiers:
                self.tiers[name] = self._policy.tiers(releases, self._assume_needs(name))
        last = tier == self._tier_count - 1
        return [version for group in self.tiers[name][tier : None if last else tier + 1] for version in group]

    def dependencies(self, name: str, version: Version) -> Sequence[tuple[str, str]] | None:
        edges: list[Edge] = []
        targets = sorted(self.assumed_needs[name], key=repr)
        if name not in self._directs:
            wheels = usable_wheels(self.release(name, version))
            self._catalog.prefetch_metadata(filter(None, (best_wheel(wheels, target) for target in targets[1:])))
        for target in targets:
            metadata = self.metadata(name, version, target)
            if metadata is None:
                continue
            if not python_allowed(metadata.requires_python, target) and not self._policy.lenient:
                return None
            edges += _edges(metadata, target)
        self.edges.setdefault(name, {})[version] = edges = [e for e in edges if e.requirement.name not in self._ignored]
        return self.lines(edges)

    def lines(self, edges: Sequence[Edge]) -> list[tuple[str, str]]:
        """The edges as uv is told them: no markers, and no URLs, since a direct package is offered as a version."""
        targets: dict[tuple[str, str], set[Target]] = defaultdict(set)
        for edge in edges:
            targets[edge.requirement.name, edge.extra].add(edge.target)
        for (name, _), needing in targets.items():
            self._guesses[name] = min(self._guesses.get(name, frozenset(needing)), frozenset(needing), key=len)
        waiting = [edge for edge in edges if not edge.requirement.url or edge.requirement.name in self._directs]
        return list(dict.fromkeys((edge.extra, self.line(edge.requirement)) for edge in waiting))

    def line(self, requirement: Requirement) -> str:
        direct = self._directs.get(requirement.name)
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        version_unknown = direct is not None and direct.metadata is None
        return f"{requirement.name}{extras}{'' if version_unknown else requirement.specifier}"

    def release(self, name: str, version: Version) -> Release:
        offered = next(tier[version] for tier in self.tiers[name] if version in tier)
        # The catalog may since have learnt its Requires-Python.
        return next(r for r in self._catalog.releases(name) if r.version == version and r.source == offered.source)

    def metadata(self, name: str, version: Version, target: Target) -> Metadata | None:
        if name in self._directs:
            return self._directs[name].metadata
        release = self.release(name, version)
        return self._catalog.metadata(release, best_wheel(usable_wheels(release), target))

    def demands(self, roots: Iterable[Edge], follow: Callable[[str], Iterable[Version]]) -> dict[str, Demand]:
        """Walk from `roots` through the versions that `follow` names, breadth first."""
        demands: dict[str, Demand] = defaultdict(lambda: Demand({}, {}))
        queue = deque(roots)
        visited: set[tuple[str, Target, str]] = set()
        while queue:
            requirement, target, _ = queue.popleft()
            name = requirement.name
            demands[name].requirements[requirement] = demands[name].targets[target] = None
            extras = {extra for extra in ("", *requirement.extras) if (name, target, extra) not in visited}
            visited.update((name, target, extra) for extra in extras)
            for version in follow(name) if extras else ():
                edges = self.edges.get(name, {}).get(version, ())
                queue.extend(edge for edge in edges if edge.extra in extras and edge.target == target)
        return dict(demands)

    def _assume_needs(self, name: str) -> frozenset[Target]:
        return self.assumed_needs.setdefault(name, self._known_needs.get(name) or self._guesses[name])


def direct_version(direct: Direct) -> Version:
    return direct.metadata.version if direct.metadata else UNKNOWN_VERSION


def _edges(metadata: Metadata, target: Target) -> Iterator[Edge]:
    for requirement in metadata.requires:
        named = _EXTRA.findall(str(requirement.marker)) if requirement.marker else ()
        if requirement.applies_to(target, ""):
            yield Edge(requirement, target)
            continue
        for extra in sorted({canonicalize_name(left or right) for left, right in named}):
            if requirement.applies_to(target, extra):
                yield Edge(requirement, target, extra)
