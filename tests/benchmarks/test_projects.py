"""A uv project's folder as the spec, beside uv in that folder."""

import os
import sys

import pytest

from tests.benchmarks.harness import ENVKIT, UV, compare, remove, run
from tests.projects.helpers import project
from tests.support.machine import python


@pytest.fixture
def locked(workload, tmp_path, monkeypatch):
    """A project that needs the workload, with its uv.lock. Returns the flags that both tools take."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "caches" / "uv"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.setenv("ENVKIT_STORE", str(tmp_path / "store"))
    here = "sys_platform == 'linux' and implementation_name == 'cpython'"
    settings = {"no-index": True, "find-links": [str(workload.wheels)], "environments": [here]}
    pins = workload.lines
    monkeypatch.chdir(project("app", "app", dependencies=pins, requires_python="==3.11.*", uv=settings).resolve())
    flags = ["--python", python("3.11")]
    run(UV, "lock", *flags)
    yield flags
    remove("../store", "../caches", ".venv")


def test_reuse(locked, workload):
    command = ["python", "-c", "pass"]
    program = f"from envkit import ensure_env; ensure_env('.', python={os.fspath(locked[1])!r})"
    run(*ENVKIT, "run", *locked, "--", "python", "-c", "import app")
    run(UV, "run", *locked, *command)
    for work, ours, goal in [
        ("by `envkit run`, every file checked", [*ENVKIT, "run", *locked, "--", *command], 1),
        ("by `envkit run --verify none`", [*ENVKIT, "run", *locked, "--verify", "none", "--", *command], None),
        ("in a new process, every file checked", [sys.executable, "-c", program], None),
    ]:
        compare(
            f"{workload.name}: reuse from a folder {work}",
            lambda ours=ours: run(*ours),
            lambda: run(UV, "run", *locked, *command),
            peer_name="uv run",
            goal=goal,
            rounds=21,
        )


@pytest.mark.parametrize("caches", ["empty", "full"])
def test_cold_build(locked, workload, caches):
    def sync():
        run(UV, "sync", *locked, "--link-mode", "copy")

    if caches == "full":
        run(*ENVKIT, "ensure", *locked)
        sync()
    compare(
        f"{workload.name}: cold build from a folder, caches {caches}",
        lambda: run(*ENVKIT, "ensure", *locked),
        sync,
        peer_name="uv sync --link-mode copy",
        goal=1.3,
        rounds=3,
        before=lambda: remove("../store", ".venv", *["../caches"] * (caches == "empty")),
    )
