import os
import re
import shutil
from pathlib import Path

import pytest

from tests.benchmarks.harness import ENVKIT, WORKLOADS, amount, compare, peak_memory, run
from tests.layers.conftest import uv
from tests.support.machine import python, require

IMPORT = ["-c", "import numpy"]


@pytest.fixture
def ml(ml_wheels):
    """The arguments that name the ML workload, and its built environment."""
    spec = [WORKLOADS / "ml-py311.txt", "--python", python("3.11"), "--no-index", "--find-links", ml_wheels]
    yield spec, run(*ENVKIT, "ensure", *spec).strip()
    shutil.rmtree(os.environ["ENVKIT_STORE"])


def measure(name, source, folder, rounds):
    """Writing a pack and starting it on a cold node, beside tar."""
    node = os.environ | {"ENVKIT_STORE": os.path.abspath("node")}

    def clear():
        for made in ("node", "untarred"):
            shutil.rmtree(made, ignore_errors=True)
        os.mkdir("untarred")
        os.sync()

    def untar():
        run("tar", "-xzf", "plain.tar.gz", "-C", "untarred")
        run("untarred/bin/python", *IMPORT)

    compare(
        f"Writing job.sh, {name}",
        lambda: run(*ENVKIT, "pack", *source, "-o", "job.sh"),
        lambda: run("tar", "-czf", "plain.tar.gz", "-C", folder, "."),
        peer_name="tar -czf",
        goal=0.5,
        rounds=1,
    )
    amount(
        f"job.sh's size against tar's, {name}",
        os.path.getsize("job.sh") / os.path.getsize("plain.tar.gz"),
        "x",
        goal=None,
    )
    compare(
        f"job.sh on a cold node to the first import, {name}",
        lambda: run("sh", "job.sh", "--", "python", *IMPORT, env=node),
        untar,
        peer_name="tar -xzf and the import",
        goal=1,
        rounds=rounds,
        before=clear,
    )
    clear()
    os.unlink("plain.tar.gz")
    return node


@pytest.mark.registry
def test_writing_and_starting(ml):
    require(shutil.which("strace"), "strace is not installed")
    spec, folder = ml
    node = measure("the ML workload", spec, folder, rounds=3)
    run("sh", "job.sh", env=node)
    compare(
        "job.sh again",
        lambda: run("sh", "job.sh", "--", "true", env=node),
        lambda: run(*ENVKIT, "run", *spec, "--", "true"),
        peer_name="envkit run",
        goal=1.5,
        rounds=15,
    )
    pack = Path("shared disk/job.sh").absolute()
    pack.parent.mkdir()
    os.rename("job.sh", pack)
    run("strace", "-fy", "-e", "trace=%file,%desc", "-o", "calls", "sh", pack, "--", "true", env=node)
    # Not those that only pass the name on, or change the table of descriptors.
    calls = re.findall(
        r"(?m)^\d+ +(?!execve|write|dup|fcntl)\w+\(.*shared disk/", Path("calls").read_text(errors="replace")
    )
    amount("job.sh again, system calls on the pack", len(calls), "", goal=19)
    shutil.rmtree("node")
    pack.unlink()


@pytest.mark.registry
@pytest.mark.timeout(1800)
def test_writing_and_starting_tenfold(ml):
    """A working environment with ten copies of the workload's packages: 6 GB in 118,000 files."""
    uv("venv", "--python", python("3.11"), "large")
    site = "lib/python3.11/site-packages"
    run("cp", "-alfT", f"{ml[1]}/{site}", f"large/{site}")
    for number in range(9):
        run("cp", "-aT", f"{ml[1]}/{site}", f"large/{site}/copy{number}")
    measure("ten times the ML workload", ["large"], "large", rounds=1)
    peak_memory("Memory for writing a pack of 6 GB", "-m", "envkit", "pack", "large", "-o", "job.sh", goal=150)
    shutil.rmtree("large")
    os.unlink("job.sh")
