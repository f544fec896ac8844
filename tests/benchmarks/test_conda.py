import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from envkit import ensure_env
from tests.benchmarks.harness import ENVKIT, UV, compare, peak_memory, remove, run
from tests.support.packages import make_wheel

CONDA_LOCK = [sys.executable, "-m", "conda_lock"]
WORKLOADS = {"small": "[python=3.11, six]", "numpy": "[python=3.11, numpy, pandas]"}


@pytest.fixture(params=WORKLOADS)
def workload(request, tmp_path, monkeypatch):
    """A conda-lock.yml in the working folder, with every cache under `caches`."""
    monkeypatch.setenv("ENVKIT_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "caches" / "mamba"))
    monkeypatch.setenv("CONDA_CHANNELS", "conda-forge")  # so that the peer has no default channel to ask
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(tmp_path / "caches" / "pkgs"))
    Path("environment.yml").write_text(f"channels: [conda-forge]\ndependencies: {WORKLOADS[request.param]}\n")
    run(*ENVKIT, "lock", "environment.yml")
    yield request.param
    remove("store", "peer", "caches")


@pytest.mark.registry
def test_cold_build(workload):
    def peer():
        run(*CONDA_LOCK, "install", "--conda", shutil.which("micromamba"), "--prefix", Path("peer").resolve())

    compare(
        f"Cold conda build from a lock, empty caches ({workload})",
        lambda: run(*ENVKIT, "ensure", "conda-lock.yml"),
        peer,
        peer_name="conda-lock install",
        goal=1,
        before=lambda: remove("store", "peer", "caches"),
    )


@pytest.mark.registry
def test_reuse(workload):
    with ensure_env("conda-lock.yml") as env:
        env.run(["python", "-c", "import pandas" if workload == "numpy" else "import six"], check=True)
    Path("requirements.txt").write_text("pandas" if workload == "numpy" else "six")

    def peer(offline=("--offline",)):  # so that it does not spend its time on the index
        spec = ["--python", sys.executable, "--with-requirements", "requirements.txt"]
        run(UV, "run", "--no-project", *offline, *spec, "python", "-c", "pass")

    peer(offline=())
    compare(
        f"Reuse of a conda environment in a new process, every file checked ({workload})",
        lambda: run(sys.executable, "-c", "from envkit import ensure_env; ensure_env('conda-lock.yml')"),
        peer,
        peer_name="a cached uv run of the same libraries",
        goal=1,
        rounds=21,
    )


def test_memory_of_a_large_bundle(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVKIT_STORE", str(tmp_path / "store"))
    block = os.urandom(1_000_000)
    for name in ("left", "right"):
        large_wheel(name, block, 1100)
    Path("requirements.txt").write_text("--no-index\n--find-links wheels\nleft\nright\n")
    peak_memory("Writing a 2.2 GB bundle", "-m", "envkit", "bundle", "requirements.txt", "-o", "job.envkit", goal=150)
    remove("wheels")
    peak_memory("Building from a 2.2 GB bundle", "-m", "envkit", "ensure", "job.envkit", goal=150)
    os.remove("job.envkit")
    remove("store")


def large_wheel(name, block, count):
    """A wheel with one member of `count` blocks, which its RECORD lists with no hash."""
    with zipfile.ZipFile(make_wheel("small", name)) as small:
        os.makedirs("wheels", exist_ok=True)
        with zipfile.ZipFile(Path("wheels", Path(small.filename).name), "w") as large:
            for member in small.namelist():
                listed = f"{name}/data,,\n".encode() if member.endswith("RECORD") else b""
                large.writestr(member, small.read(member) + listed)
            with large.open(f"{name}/data", "w") as data:
                data.writelines([block] * count)
