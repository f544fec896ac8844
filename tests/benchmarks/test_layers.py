import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.benchmarks.harness import ENVKIT, amount, compare, run
from tests.support.packages import make_project, make_wheel


def disk(folder):
    """Whole blocks, so that links and folders count."""
    return int(run("du", "-sk", folder).split()[0])


@pytest.mark.parametrize("change", ["an edit to the project's code", "an edit to its pyproject.toml", "a new --with"])
def test_the_next_run(change, workload):
    project, numbers = make_project("app", "app"), itertools.count()
    with (project / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "app"\nversion = "1.0"\n')
    # An editable project's code is live, so only one that is copied in shows what an edit costs.
    Path("requirements.txt").write_text("\n".join([*workload.lines, "./app" if "code" in change else "-e ./app"]))
    Path("more").mkdir()
    flags = [*workload.flags, "--find-links", "more"]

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
            make_wheel("more", f"added{number}", requires=workload.lines[:1])
            return start("warm", "--with", f"added{number}")
        with (project / ("src/app/__init__.py" if "code" in change else "pyproject.toml")).open("a") as file:
            file.write(f"# {number}\n")
        return start("warm")

    def clear():
        shutil.rmtree("cold", ignore_errors=True)
        os.sync()

    start("warm")
    whole, rounds = disk("warm/store"), 3
    work = f"{workload.name}: the run after {change}"
    compare(work, next_run, lambda: start("cold"), peer_name="a cold build", goal=0.2, rounds=rounds, before=clear)
    amount(
        f"{work}, disk added against a cold build's", (disk("warm/store") - whole) / rounds / whole * 100, "%", goal=10
    )
    clear()
    shutil.rmtree("warm")
