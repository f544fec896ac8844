import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from envkit import list_envs
from tests.agents.helpers import family, survivors
from tests.environments.helpers import pause, started, wait_for, write
from tests.support.machine import REPOSITORY
from tests.support.transcripts import blocks

pytestmark = pytest.mark.integration

BUDGET = 5_000_000


def submit(name, requirement, code="", **variables):
    (folder := Path("queue", name)).mkdir(parents=True)
    (folder / "requirements.txt").write_text(requirement)
    (folder / "job.part").write_text(json.dumps({"command": ["python", "-c", code], "variables": variables}))
    (folder / "job.part").rename(folder / "job.json")


def status(name):
    file = Path("queue", name, "status")
    wait_for(lambda: file.exists() and file.read_text())
    return file.read_text()


def log(name):
    return Path("queue", name, "job.log").read_text()


def test_the_agent_with_concurrent_jobs_a_cancellation_and_a_budget(index, monkeypatch):
    for number in range(1, 6):
        index.add("data", f"{number}.0", files={"data/weights": os.urandom(1_000_000)})
    index.add("native", sdist=True, static_metadata=True, on_build=f"print('compiling', flush=True)\n{family('build')}")
    monkeypatch.setenv("ENVKIT_MAX_SIZE", str(BUDGET))
    show = "import data; print('got', data.__version__, len(open(data.__path__[0] + '/weights', 'rb').read()))"
    submit("long", "data==1.0", pause("reached", "resume") + show)
    submit("compiles", "native")
    submit("hangs", "data==1.0", family("job"))
    submit("wrong", "data==7.0")

    with started(REPOSITORY / "docs/examples/agent.py", "queue") as agent:
        wait_for(
            lambda: all(map(os.path.exists, ["reached", "build", "job"])) and "native: compiling" in log("compiles")
        )
        Path("queue/compiles/cancel").touch()
        assert (status("compiles"), survivors("build")) == ("cancelled", [])
        assert (status("wrong"), "no-such-version" in log("wrong")) == ("failed", True)

        for number in range(2, 6):
            submit(f"short-{number}", "data==${WANTED}", show, WANTED=f"{number}.0")
            assert (status(f"short-{number}"), f"got {number}.0" in log(f"short-{number}")) == ("exited 0", True)
        files = (path for path in Path.home().rglob("*") if path.is_file() and not path.is_symlink())
        assert sum(path.stat().st_size for path in files) <= BUDGET

        Path("resume").touch()  # the least recently used environment was spared, since it is leased
        assert (status("long"), "got 1.0 1000000" in log("long")) == ("exited 0", True)
        agent.terminate()
        assert agent.wait(60) == 0
    assert (status("hangs"), survivors("job")) == ("cancelled", [])
    assert [entry for entry in list_envs() if entry.in_use] == []


def test_the_pages_examples(index, capsys):
    index.add("alpha")
    write("requirements.txt", "alpha\n")
    write("train.py", "import alpha, sys; sys.exit(7)")
    names = {}
    for code in blocks("docs/agents.md", "python"):
        exec(code, names)
    assert "alpha-1.0-py3-none-any.whl: 100%" in capsys.readouterr().out
    assert names["process"].returncode in (7, -signal.SIGTERM)
    assert asyncio.run(names["run_job"](".")) == 7
