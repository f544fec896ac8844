import sys

import pytest

from tests.benchmarks.harness import RESULTS, WORKLOADS, run
from tests.benchmarks.workload import Workload, generated
from tests.support.machine import REPOSITORY, python


@pytest.fixture(params=[1, 10], ids=["usual", "tenfold"])
def scale(request):
    return request.param


@pytest.fixture
def ml_wheels():
    """A folder of the wheels that workloads/ml-py311.txt pins, downloaded once. Mark the benchmark `registry`."""
    folder = REPOSITORY / "build" / "ml-wheels"
    if not (folder / ".complete").exists():
        download = [sys.executable, "-m", "pip", "--python", python("3.11"), "download", "--no-deps"]
        run(*download, "--only-binary", ":all:", "-d", folder, "-r", WORKLOADS / "ml-py311.txt")
        (folder / ".complete").touch()
    return folder


@pytest.fixture(params=[pytest.param("ML", marks=pytest.mark.registry), "tenfold"])
def workload(request, tmp_path):
    """ML, or 580 generated packages with ten times its files."""
    if request.param == "tenfold":
        return generated(tmp_path, 580)
    return Workload(WORKLOADS / "ml-py311.txt", request.getfixturevalue("ml_wheels"), "ML")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("benchmarks")
    for line in RESULTS:
        terminalreporter.line(line)
