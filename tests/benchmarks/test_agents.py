import os
import shutil
import threading
import time

import pytest

from envkit import EnvkitError, ensure_env
from tests.benchmarks.harness import WORKLOADS, amount, compare
from tests.support.machine import python

_MOMENTS = 12


@pytest.fixture
def build(index, tmp_path):
    """A build with an empty store and empty caches."""
    variables = {"ENVKIT_STORE": str(tmp_path / "cold" / "store"), "XDG_CACHE_HOME": str(tmp_path / "cold")}
    yield lambda spec, **options: ensure_env(spec, python=python("3.11"), variables=variables, **options).close()
    clear()


@pytest.fixture
def ml(index, ml_wheels):
    for wheel in ml_wheels.glob("*.whl"):
        os.symlink(wheel, index.folder / wheel.name)
        index.publish(wheel.name.partition("-")[0], wheel)
    index.pep658 = True
    return WORKLOADS / "ml-py311.txt"


def clear():
    shutil.rmtree("cold", ignore_errors=True)


def time_stops(work, build, spec):
    """Cancel at moments that are spread evenly over a whole build."""
    start = time.monotonic()
    build(spec)
    whole, delays = time.monotonic() - start, []
    for moment in (whole * (number + 0.5) / _MOMENTS for number in range(_MOMENTS)):
        clear()
        cancel, start = threading.Event(), time.monotonic()
        threading.Timer(moment, cancel.set).start()
        try:
            build(spec, cancel=cancel)
        except EnvkitError as error:
            assert error.report.findings[0].code == "cancelled"
            delays.append(time.monotonic() - start - moment)
    amount(f"Longest wait in {len(delays)} cancels of {work}", max(delays), " s", goal=1)


@pytest.mark.registry
def test_cancelling(build, ml):
    time_stops("the ML build", build, ml)


def test_cancelling_tenfold(build, index):
    names = [f"part{number}" for number in range(580)]
    for name in names:
        index.add(name, files={f"{name}/module{number}.py": f"value = {number}\n" for number in range(200)})
    time_stops("a build of 580 wheels and 119,000 files", build, names)


@pytest.mark.registry
def test_watching(build, ml):
    compare(
        "The ML build with on_event",
        lambda: build(ml, on_event=lambda _: None),
        lambda: build(ml),
        peer_name="the same without",
        goal=None,
        rounds=3,
        before=clear,
    )
