"""Fleets of seeded random graphs, held against trying every choice of versions."""

import random
from functools import cache
from itertools import product

import pytest
from packaging.requirements import Requirement

from envkit import Target
from envkit._model.indexes import IndexSettings
from envkit._solver import Solution, solve
from envkit._solver.catalog import Catalog
from envkit.formats.parsing import parse_requirement
from envkit.formats.spec import Spec

TARGETS = {
    "linux": Target("3.11", "manylinux_2_28_x86_64"),
    "win32": Target("3.11", "win_amd64"),
    "darwin": Target("3.11", "macosx_14_0_arm64"),
}


class Graph:
    """`releases` maps a name and a version to the systems that it has a wheel for, and its requirements."""

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.systems = list(TARGETS)[: 2 + seed % 2]
        self.names = [f"g{seed}p{number}" for number in range(6)]
        self.releases = {
            name: {
                version: (
                    [system for system in self.systems if chance.random() < 0.75] or self.systems[:1],
                    [self.line(other, extra=True) for other in self.names if other != name and chance.random() < 0.22],
                )
                for version in "123"[: chance.randint(1, 3)]
            }
            for name in self.names
        }
        self.roots = [self.line(name) for name in self.names[:2]]
        self.constraints = [self.line(name).replace("[x]", "") for name in chance.sample(self.names, 1)]

    def line(self, name, extra=False):
        pick = self.random.choice
        markers = [pick([None, f"sys_platform == '{pick(self.systems)}'"]), pick([None, None, "extra == 'x'"])]
        marker = " and ".join(filter(None, markers[: 1 + extra]))
        return name + pick(["", "", "[x]"]) + pick(["", "", "", ">=2", "<3", "<2", "!=2"]) + (marker and f"; {marker}")

    def publish(self, index):
        for name, versions in self.releases.items():
            for version, (systems, requires) in versions.items():
                tags = ".".join(TARGETS[system].platform for system in systems)
                index.add(name, version, tag=f"py3-none-{tags}", requires=requires, extras=["x"])

    def installed(self, chosen, system):
        """What one system installs under this choice of versions, or None if it cannot."""

        def holding(lines, extra=""):
            environment = {"sys_platform": system, "extra": extra}
            return [one for one in map(parsed, lines) if not one.marker or one.marker.evaluate(environment)]

        queue, seen = holding(self.roots), set()
        for wanted in queue:
            version = chosen.get(wanted.name)
            limits = [wanted, *(limit for limit in holding(self.constraints) if limit.name == wanted.name)]
            if version is None or not all(version in limit.specifier for limit in limits):
                return None
            systems, requires = self.releases[wanted.name][version]
            if system not in systems:
                return None
            for extra in {"", *wanted.extras}:
                if (wanted.name, extra) not in seen:
                    seen.add((wanted.name, extra))
                    queue += holding(requires, extra)
        return {name for name, _ in seen}

    def is_solvable(self):
        choices = (dict(zip(self.names, each, strict=True)) for each in product(*self.releases.values()))
        return any(all(self.installed(chosen, system) is not None for system in self.systems) for chosen in choices)


@cache
def parsed(line):
    return Requirement(line)


# Graphs on which guessing the targets that need a package gives a false conflict.
HARD = [106, 161, 219, 248]


@pytest.mark.parametrize(
    "seeds", [[*range(3), *HARD], pytest.param(range(600), marks=pytest.mark.integration)], ids=["few", "many"]
)
def test_a_fleet_resolves_just_when_some_choice_of_versions_serves_it(index, seeds):
    solvable = 0
    for seed in seeds:
        graph = Graph(seed)
        graph.publish(index)
        roots, limits = ([parse_requirement(line, "") for line in lines] for lines in (graph.roots, graph.constraints))
        spec = Spec(tuple(roots), tuple(limits), indexes=IndexSettings(index_url=index.url))
        with Catalog(spec.indexes) as catalog:
            outcome = solve(spec, [TARGETS[system] for system in graph.systems], catalog)
        assert isinstance(outcome, Solution) == graph.is_solvable(), seed
        if isinstance(outcome, Solution):
            solvable += 1
            chosen = {name: str(pin.version) for name, pin in outcome.pins.items()}
            for system in graph.systems:
                taken = {name for name, pin in outcome.pins.items() if TARGETS[system] in pin.targets}
                assert graph.installed(chosen, system) == taken, seed
    assert len(seeds) / 5 < solvable < len(seeds)
