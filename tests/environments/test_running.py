import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import ensure_env, fingerprint, list_envs
from tests.environments.helpers import ensured, refusal, write
from tests.support.machine import REPOSITORY, envkit, python

TOOL = {"files": {"alpha/cli.py": "import sys\ndef main(): print(sys.prefix)"}, "scripts": {"tool": "alpha.cli:main"}}


def test_the_environment_is_active_with_no_path_and_nothing_leaks(index, monkeypatch):
    index.add("alpha", **TOOL)
    monkeypatch.setenv("PYTHONPATH", "/inherited")
    monkeypatch.delenv("PATH")
    with ensure_env(["alpha"]) as env:
        monkeypatch.setenv("PYTHONHOME", "/nowhere")
        assert env.run(["tool"], capture_output=True, text=True).stdout == f"{env.path}\n"
        assert env.run("test -n $VIRTUAL_ENV && ls", shell=True).returncode == 0
        assert "PYTHONPATH" not in env.environ({**os.environ, "OTHER": "1"})
        assert env.environ(inherit=["PYTHONPATH"])["PYTHONPATH"] == "/inherited"
        assert env.environ({"PYTHONPATH": "src"})["PYTHONPATH"] == "src"
    with pytest.raises(ValueError, match="closed"):
        env.run(["tool"])


def test_the_lease_outlasts_the_object():
    ensure_env([])
    assert [entry.in_use for entry in list_envs()] == [True]


def test_run_becomes_the_command():
    ensured(write("empty.txt", ""))
    assert envkit("run", "empty.txt", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    echoed = envkit("run", "empty.txt", "--", "sh", "-c", 'echo "$@"; exit 7', "sh", "--json", "$(id)", "--", "*")
    assert (echoed.returncode, echoed.stdout, echoed.stderr) == (7, "--json $(id) -- *\n", "")
    absent = envkit("run", "empty.txt", "--", "no-such-program")
    assert (absent.returncode, "command-not-found" in absent.stderr) == (78, True)
    assert envkit("run", "missing.txt", "--", "true").returncode == 78


@pytest.mark.integration
def test_ensure_list_and_prune_commands(index):
    index.add("alpha")
    built = envkit("ensure", write("requirements.txt", "alpha"), "--json")
    result = json.loads(built.stdout)
    assert result == {"path": result["path"], "python": f"{result['path']}/bin/python", "origin": "built"}
    assert "envkit: Installing 1 package\n" in built.stderr
    assert envkit("ensure", "requirements.txt").stdout == result["path"] + "\n"
    [listed] = json.loads(envkit("list", "--json").stdout)
    assert (listed["path"], listed["in_use"], listed["packages"]) == (result["path"], False, ["alpha==1.0"])
    assert "Would remove 1 environment" in envkit("prune", "--max-size", "1kB", "--dry-run").stdout
    assert "Removed 0 environments" in envkit("prune", "--older-than", "30d").stdout
    assert envkit("prune", "--older-than", "30").returncode == 2
    assert result["path"] in envkit("prune", "--all").stdout
    assert list_envs() == []


def test_a_terminal_gets_a_spinner():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "envkit", "ensure", write("empty.txt", "")]
    subprocess.run(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True)
    shown = os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)
    assert b"\x1b[" in shown
    assert b"envkit: " not in shown


def test_a_smoke_command_that_has_passed_is_not_run_again():
    def count(name):
        return ["sh", "-c", f"echo >> {name}"]

    ensured([], smoke=[count("first")])
    ensured([], smoke=[count("first"), count("second")])
    ensured([], smoke=[count("second")])
    assert Path("first").read_text() == Path("second").read_text() == "\n"
    assert refusal([], smoke="false").code == "smoke-failed"
    assert [(entry.complete, entry.in_use) for entry in list_envs()] == [(True, False)]


def test_a_failed_smoke_command_shows_the_crash_and_commits_nothing(index):
    index.add("alpha", scripts={"tool": "alpha:absent"})
    finding = refusal(["alpha"], smoke="tool --help")
    assert (finding.code, finding.subject) == ("smoke-failed", "tool --help")
    assert "ImportError: cannot import name 'absent'" in finding.message
    assert list_envs() == []


def test_what_a_smoke_command_leaves_is_not_kept():
    env = ensured([], smoke=[["sh", "-c", "touch $VIRTUAL_ENV/litter"]])
    assert not (env.path / "litter").exists()
    assert ensured([]).origin == "reused"


@pytest.mark.integration
def test_the_fingerprint_is_that_of_a_pip_install(index):
    index.add("alpha", **TOOL)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "plain"], check=True)
    subprocess.run([sys.executable, "-m", "pip", "--python", "plain", "install", "alpha"], check=True)
    with ensure_env(["alpha"]) as env:
        assert env.fingerprint().digest == fingerprint(Path("plain")).digest


@pytest.mark.registry
def test_old_dask_beside_click_8_is_refused():
    lines = ["dask==2021.4.0", "distributed==2021.4.0", "click==8.0.1"]
    finding = refusal(lines, python=python("3.7"), smoke="dask-worker --help")
    assert finding.code == "smoke-failed"
    assert "Traceback" in finding.message
    assert "click" in finding.message


def test_the_example_in_the_docs(index):
    index.add("alpha")
    write("requirements.txt", "alpha")
    write("train.py", "import alpha; open('trained', 'w').close()")
    page = (REPOSITORY / "docs/environments.md").read_text(encoding="utf-8")
    exec(page.partition("```python\n")[2].partition("```")[0])
    assert Path("trained").exists()
