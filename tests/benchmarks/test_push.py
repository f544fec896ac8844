import itertools
import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.benchmarks.harness import ENVKIT, WORKLOADS, amount, compare, peak_memory, run
from tests.fingerprints.environments import program
from tests.pushing.conftest import taken, worker
from tests.support.machine import python
from tests.support.packages import make_project

pytestmark = pytest.mark.registry


@pytest.fixture
def pushing(ml_wheels):
    """The words that push the ML workload and an editable project, which are built here already."""
    make_project("app", "app")
    Path("requirements.txt").write_text(f"-r {WORKLOADS / 'ml-py311.txt'}\n-e ./app\n")
    spec = ["requirements.txt", "--python", python("3.11"), "--no-index", "--find-links", ml_wheels]
    run(*ENVKIT, "ensure", *spec)
    yield ["push", *spec, "--worker-python", python("3.11"), "--json"]
    for folder in (*Path().glob("*home"), os.environ["ENVKIT_STORE"]):
        shutil.rmtree(folder)


def test_a_push_after_an_edit(pushing):
    numbers, sizes = itertools.count(), []

    def after_an_edit():
        with open("app/src/app/__init__.py", "a") as file:
            file.write(f"# {next(numbers)}\n")
        run(*ENVKIT, *pushing, "--via", *worker("warm"))
        sizes.append(taken("warm"))

    def clear():
        shutil.rmtree("cold's home", ignore_errors=True)
        os.sync()

    def first():
        run(*ENVKIT, *pushing, "--via", *worker("cold"))
        taken("cold")

    run(*ENVKIT, *pushing, "--via", *worker("warm"))
    amount("The first push, all bytes sent", taken("warm") / 1e6, " MB", goal=None)
    compare("push after an edit", after_an_edit, first, peer_name="the first push", goal=0.2, rounds=3, before=clear)
    amount("push after an edit, all bytes sent", max(sizes) / 1e6, " MB", goal=1)


def simulated(pushing, count):
    """Each worker takes every byte and throws it away, and gives the answers that one real worker gave."""
    if not os.path.exists("answer.0"):
        run(
            *ENVKIT,
            *pushing,
            "--via",
            *worker("real", f'"$@" | tee "{os.getcwd()}/answer.$(ls {os.getcwd()} | grep -c ^answer)"'),
        )
    replay = program("replay", 'if [ "$(wc -c)" -gt 1000000 ]; then cat answer.1; else cat answer.0; fi')
    return [*pushing, *(word for number in range(count) for word in ("--via", f"{replay} {number}"))]


def many_workers(pushing, few, many):
    def to(count):
        workers = json.loads(run(*ENVKIT, *simulated(pushing, count)))["workers"]
        assert [one["sent"] > 100e6 for one in workers.values()] == [True] * count

    simulated(pushing, 0)
    compare(f"push to {many} workers", partial(to, many), partial(to, few), peer_name=str(few), goal=10, rounds=1)
    for count in (few, many):
        peak_memory(
            f"push to {count} workers, the head's peak memory", "-m", "envkit", *simulated(pushing, count), goal=None
        )


def test_many_workers(pushing):
    many_workers(pushing, 10, 100)


def test_many_workers_tenfold(pushing):
    many_workers(pushing, 100, 1000)
