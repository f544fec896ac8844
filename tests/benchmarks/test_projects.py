"""A uv project's folder as the spec, beside uv in that folder."""

import os
import sys

import pytest

from tests.benchmarks.harness import ENVKIT, UV, WORKLOADS, compare, run
from tests.benchmarks.test_environments import remove
from tests.projects.helpers import project
from tests.support.machine import python


@pytest.fixture
def locked(ml_wheels, tmp_path, monkeypatch):
    """A project that needs the usual workload, with its uv.lock. Returns the flags that both tools take."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "caches" / "uv"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.setenv("ENVKIT_STORE", str(tmp_path / "store"))
    here = "sys_platform == 'linux' and implementation_name == 'cpython'"
    settings = {"no-index": True, "find-links": [str(ml_wheels)], "environments": [here]}
    pins = (WORKLOADS / "ml-py311.txt").read_text().split()
    monkeypatch.chdir(project("app", "app", dependencies=pins, requires_python="==3.11.*", uv=settings).resolve())
    flags = ["--python", python("3.11")]
    run(UV, "lock", *flags)
    yield flags
    remove("../store", "../caches", ".venv")


@pytest.mark.registry
def test_reuse(locked):
    command = ["python", "-c", "pass"]
    program = f"from envkit import ensure_env; ensure_env('.', python={os.fspath(locked[1])!r})"
    run(*ENVKIT, "run", *locked, "--", "python", "-c", "import app, pandas")
    run(UV, "run", *locked, *command)
    for work, ours, goal in [
        ("by `envkit run`, every file checked", [*ENVKIT, "run", *locked, "--", *command], 1),
        ("by `envkit run --verify none`", [*ENVKIT, "run", *locked, "--verify", "none", "--", *command], None),
        ("in a new process, every file checked", [sys.executable, "-c", program], None),
    ]:
        compare(
            f"Reuse from a folder {work}",
            lambda ours=ours: run(*ours),
            lambda: run(UV, "run", *locked, *command),
            peer_name="uv run",
            goal=goal,
            rounds=21,
        )


@pytest.mark.registry
@pytest.mark.parametrize("caches", ["empty", "full"])
def test_cold_build(locked, caches):
    def sync():
        run(UV, "sync", *locked, "--link-mode", "copy")

    if caches == "full":
        run(*ENVKIT, "ensure", *locked)
        sync()
    compare(
        f"Cold build from a folder, caches {caches}",
        lambda: run(*ENVKIT, "ensure", *locked),
        sync,
        peer_name="uv sync --link-mode copy",
        goal=1.3,
        before=lambda: remove("../store", ".venv", *["../caches"] * (caches == "empty")),
    )
