import json
import math
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.benchmarks.harness import ENVKIT, amount, compare, peak_memory, run
from tests.repairs.helpers import one_bad_among, spec_file
from tests.support.machine import python


def from_nothing(monkeypatch):
    """Each call starts with no store and no cache."""
    for name in ("ENVKIT_STORE", "UV_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(Path("state", name).absolute()))
    return lambda: shutil.rmtree("state", ignore_errors=True)


@pytest.mark.registry
@pytest.mark.parametrize(("broken", "bound"), [("flask==2.2.2", "werkzeug<3"), ("pandas==2.0.3", "numpy<2")])
def test_one_fault(broken, bound, monkeypatch):
    arguments = ["repair", spec_file(f"{broken}\n"), "--python", python("3.10")]
    cured = ["ensure", spec_file(f"{broken}\n{bound}\n", "cured.txt"), "--python", python("3.10")]
    reset = from_nothing(monkeypatch)

    def repair():
        assert f"+ {bound}" in run(*ENVKIT, *arguments)

    peer = "a cold ensure of its cure"
    compare(f"repair of {broken}", repair, lambda: run(*ENVKIT, *cured), peer_name=peer, goal=8, rounds=3, before=reset)
    reset()
    peak_memory(f"repair of {broken}, memory", "-m", "envkit", *arguments, goal=300, env=os.environ)


def among_suspects(index, count):
    one_bad_among(index, count, bad={count * 2 // 3})
    arguments = ["repair", spec_file("app==1.0\n"), "--python", sys.executable]
    report = json.loads(run(*ENVKIT, *arguments, "--json"))
    assert report["requirements"] == ["app==1.0", f"lib{count * 2 // 3:03}<1.3"]
    # Two trials find the date, one tries the likeliest suspect, and three loosen the bound.
    amount(f"repair among {count} suspects", report["trials"], " trials", goal=6 + math.ceil(math.log2(count)))
    peak_memory(f"repair among {count} suspects, memory", "-m", "envkit", *arguments, goal=300)


def test_trials(index):
    among_suspects(index, 20)


def test_trials_tenfold(index):
    among_suspects(index, 200)
