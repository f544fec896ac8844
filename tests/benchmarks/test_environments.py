import shutil
import sys

import pytest

from envkit import ensure_env
from tests.benchmarks.harness import ENVKIT, WORKLOADS, compare, peak_memory, remove, run
from tests.benchmarks.workload import Workload, generated

ML = WORKLOADS / "ml-py311.txt"


@pytest.fixture
def ml(ml_wheels, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "caches" / "uv"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.setenv("ENVKIT_STORE", str(tmp_path / "store"))
    yield Workload(ML, ml_wheels, "ML")
    remove("store", "peer", "caches")


@pytest.mark.registry
def test_reuse(ml):
    with ensure_env(ML, **ml.options) as env:
        env.run(["python", "-c", "import pandas, sklearn, distributed"], check=True)
    ml.uv_run()
    ml.uv_build()
    for work, ours, goal in [
        ("Reuse in a new process, every file checked", lambda: run(sys.executable, "-c", ml.program), 0.8),
        ("Reuse by `envkit run`", lambda: run(*ENVKIT, "run", ML, *ml.flags, "--", "python", "-c", "pass"), 1),
    ]:
        compare(work, ours, ml.uv_run, peer_name="a cached uv run", goal=goal, rounds=21)
    work = 'Reuse with verify="none" in a running process'
    compare(work, lambda: ml.ensure(verify="none"), ml.uv_sync, peer_name="a no-op uv pip sync", goal=0.1, rounds=21)


@pytest.mark.registry
@pytest.mark.parametrize("caches", ["empty", "full"])
def test_cold_build(ml, caches):
    def build():
        run(*ENVKIT, "ensure", ML, *ml.flags)

    def start_cold():
        remove("store", "peer", *["caches"] * (caches == "empty"))

    if caches == "full":
        build()
        ml.uv_build()
    goal = 1.2 if caches == "empty" else 1.3
    work = f"Cold build, {caches} caches"
    compare(work, build, ml.uv_build, peer_name="uv venv and uv pip sync", goal=goal, before=start_cold)


@pytest.mark.registry
def test_memory(ml):
    peak_memory("Peak memory of a cold build", "-m", "envkit", "ensure", ML, *ml.flags, goal=150)
    peak_memory("Peak memory of a reuse by hash", "-m", "envkit", "ensure", ML, *ml.flags, "--verify=hash", goal=150)


def test_reuse_by_number_of_files(tmp_path, scale):
    workload = generated(tmp_path, 58 * scale)
    workload.ensure()
    workload.uv_run()
    work = f"Reuse in a new process, {11_600 * scale:,} files"
    reuse = [sys.executable, "-c", workload.program]
    compare(work, lambda: run(*reuse), workload.uv_run, peer_name="a cached uv run", goal=None, rounds=11)


def test_cold_build_by_number_of_files(tmp_path, monkeypatch, scale):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "caches"))
    workload = generated(tmp_path, 58 * scale)
    build = [*ENVKIT, "ensure", workload.spec, *workload.flags, "--store", "store"]
    work, start_cold = f"Cold build, {11_600 * scale:,} small files", lambda: remove("store", "peer", "caches")
    peer = "uv venv and uv pip sync"
    compare(work, lambda: run(*build), workload.uv_build, peer_name=peer, goal=None, rounds=3, before=start_cold)
    start_cold()


def test_reuse_in_a_crowded_store(tmp_path):
    workload = generated(tmp_path, 1)
    workload.ensure(store="lone")
    entry = workload.ensure(store="crowded").path.parent
    for folder in ("requests", "pins", "locks"):
        sample = next((tmp_path / "crowded" / "v1" / folder).iterdir())
        for number in range(999):
            shutil.copy(sample, sample.with_name(f"{number:024x}"))
    for number in range(999):
        shutil.copytree(entry, entry.with_name(f"{number:024x}"), ignore=shutil.ignore_patterns("lib*", "bin"))
    crowded, lone = (lambda store=store: workload.ensure(store=store) for store in ("crowded", "lone"))
    compare("Reuse among 1,000 entries", crowded, lone, peer_name="a store of one", goal=1.1, rounds=201)
