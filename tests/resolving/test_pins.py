"""Exact pins are kept from uv, and its runs are replayed. Neither may change what is chosen."""

import random

import pytest

from envkit import Target, explain
from envkit._model.indexes import IndexSettings
from envkit._solver import Solution, rounds, solve
from envkit._solver.catalog import Catalog
from envkit.formats.parsing import parse_requirement
from envkit.formats.spec import Spec
from tests.support.machine import codes
from tests.support.packages import make_wheel

TARGETS = [Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "win_amd64")]
RANGES = ["", "", "", ">=2", "<4", "!=4", "<3", ">=3", "==3"]
MARKERS = ["", "", "", "", "; extra == 'x'", "; sys_platform == 'linux'"]


@pytest.fixture
def runs(monkeypatch):
    """The lines of each run of uv."""
    seen, run = [], rounds.run_resolver
    monkeypatch.setattr(rounds, "run_resolver", lambda *given: seen.append(given[2]) or run(*given))
    return seen


def spec_of(lines, folder):
    settings = IndexSettings(no_index=True, find_links=(folder.as_uri(),))
    return Spec(tuple(parse_requirement(line, "") for line in lines), indexes=settings)


def chosen(lines, folder, targets, catalog):
    outcome = solve(spec_of(lines, folder), targets, catalog, explained=False)
    return sorted(map(str, outcome.pins.values())) if isinstance(outcome, Solution) else None


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 22), marks=pytest.mark.integration)], ids=str)
def test_uv_chooses_the_same_when_it_is_shown_the_whole_set(tmp_path, monkeypatch, seeds):
    outcomes = set()
    for seed in seeds:
        chance, folder, targets = random.Random(seed), tmp_path / str(seed), TARGETS[: 1 + seed % 2]
        names, pick = [f"p{number}" for number in range(9)], chance.choice
        for name in names:
            for version in ("1", "2", "3", "4", "5rc1"):
                others = [other for other in chance.sample(names, chance.randint(0, 3)) if other != name]
                requires = [other + pick(["", "", "[x]"]) + pick(RANGES) + pick(MARKERS) for other in others]
                make_wheel(folder, name, version, requires=requires, extras=["x"])
        with Catalog(spec_of([], folder).indexes) as shared:
            for version in "234":  # as a diagnosis does: one pin changes, on one catalog
                lines = ["p0", f"p1=={version}", "p2[x]==3", "p3"]
                with monkeypatch.context() as patch, Catalog(shared.settings) as fresh:
                    patch.setattr(rounds._Rounds, "_run", whole_run)
                    expected = chosen(lines, folder, targets, fresh)
                assert chosen(lines, folder, targets, shared) == expected, (seed, version)
                outcomes.add(expected is None)
    assert outcomes == {True, False}


def whole_run(self, _, run=rounds._Rounds._run):
    return run(self, True)


def test_a_freeze_that_fits_does_not_start_uv(index, runs):
    index.add("app", requires=["lib[fast]>=1", "tool==1.0"])
    index.add("lib", requires=["speed==1.0; extra == 'fast'"], extras=["fast"])
    for name in ("tool", "speed"):
        index.add(name)
        index.add(name, "2.0")
    assert explain(["app==1.0", "lib==1.0"], target=TARGETS[0]).ok
    assert runs == []
    assert "/files/speed-1.0-py3-none-any.whl" in index.requests


def test_fixes_that_leave_the_open_part_alone_do_not_start_uv_again(index, runs):
    index.add("app", requires=["loose"])
    index.add("loose")
    for number in range(5):
        index.add(f"lib{number}")
    report = explain(["app==1.0", *(f"lib{number}==9.0" for number in range(5))], target=TARGETS[0])
    assert codes(report) == ["no-such-version"] * 5
    assert all("==1.0, the nearest older release" in finding.fixes[0] for finding in report.findings)
    assert [lines[-1] for lines in runs] == ["loose"]
