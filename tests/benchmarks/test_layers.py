import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.benchmarks.harness import ENVKIT, WORKLOADS, amount, compare, run
from tests.support.machine import python
from tests.support.packages import make_project, make_wheel

ML = WORKLOADS / "ml-py311.txt"


def disk(folder):
    """Whole blocks, so that links and folders count."""
    return int(run("du", "-sk", folder).split()[0])


@pytest.mark.registry
@pytest.mark.parametrize("change", ["an edit to the project's code", "an edit to its pyproject.toml", "a new --with"])
def test_the_next_run(change, ml_wheels):
    pins = [line for line in ML.read_text().splitlines() if "==" in line and not line.startswith("#")]
    project, numbers = make_project("app", "app"), itertools.count()
    with (project / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "app"\nversion = "1.0"\n')
    # An editable project's code is live, so only one that is copied in shows what an edit costs.
    Path("requirements.txt").write_text("\n".join([*pins, "./app" if "code" in change else "-e ./app"]))
    Path("more").mkdir()
    flags = ["--python", python("3.11"), "--no-index", "--find-links", ml_wheels, "--find-links", "more"]

    def start(place, *added):
        caches = {"UV_CACHE_DIR": os.path.abspath(f"{place}/uv"), "XDG_CACHE_HOME": os.path.abspath(f"{place}/cache")}
        command = [
            "run",
            "requirements.txt",
            *flags,
            "--store",
            f"{place}/store",
            *added,
            "--",
            "python",
            "-c",
            "import app",
        ]
        run(*ENVKIT, *command, env=os.environ | caches)

    def next_run():
        number = next(numbers)
        if "with" in change:
            make_wheel("more", f"added{number}", requires=["numpy"])
            return start("warm", "--with", f"added{number}")
        with (project / ("src/app/__init__.py" if "code" in change else "pyproject.toml")).open("a") as file:
            file.write(f"# {number}\n")
        return start("warm")

    def clear():
        shutil.rmtree("cold", ignore_errors=True)
        os.sync()

    start("warm")
    whole, rounds = disk("warm/store"), 5
    work = f"The run after {change}"
    compare(work, next_run, lambda: start("cold"), peer_name="a cold build", goal=0.2, rounds=rounds, before=clear)
    amount(
        f"{work}, disk added against a cold build's", (disk("warm/store") - whole) / rounds / whole * 100, "%", goal=10
    )
    clear()
    shutil.rmtree("warm")
