"""The integration, run by the real nox."""

import re
import subprocess
import sys

import pytest

from envkit import list_envs, resolve
from tests.requirements.helpers import write
from tests.support.machine import REPOSITORY, python

NOXFILE = """
import nox
from envkit.integrations.nox import use_env

@nox.session(venv_backend="none", python="3.9")
def own_python(session):
    session.env["EARLY"] = "1"
    env = use_env(session, ["pytest"])
    session.env["LATE"] = "2"
    assert session.bin == str(env.python.parent)
    names = "EARLY", "LATE", "VIRTUAL_ENV", "PYTHONPATH"
    code = f"import os, sys; print(sys.version_info[1], *map(os.environ.get, {names}))"
    assert session.run("python", "-c", code, silent=True).split() == ["9", "1", "2", str(env.path), "None"]

@nox.session(venv_backend="none")
def installs(session):
    use_env(session, ["pytest"], python="3.9")
    session.install("six")

@nox.session(venv_backend="none")
def missing(session):
    use_env(session, ["absent"])
"""


def nox(*arguments):
    command = [sys.executable, "-m", "nox", "--error-on-external-run", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


@pytest.fixture(autouse=True)
def stand_in_for_pytest(index):
    python("3.9")
    main = "import sys\ndef main():\n    print('tests ran on', sys.version_info[1], *sys.argv[1:])\n"
    index.add("pytest", files={"pytest/cli.py": main}, scripts={"pytest": "pytest.cli:main"})


@pytest.mark.integration
def test_the_manuals_noxfile_builds_once_and_checks_parity(index):
    python("3.12")
    write("noxfile.py", re.search("```python\n(.*?)```", (REPOSITORY / "docs/nox.md").read_text(), re.DOTALL)[1])
    resolve(write("requirements.in", "pytest\n")).write("pylock.toml")
    first = nox("--", "-k")
    assert first.returncode == 0, first.stdout
    assert all(f"tests ran on {words}\n" in first.stdout for words in (f"{sys.version_info[1]} -k", "9", "12"))
    built = len(list_envs())

    index.close()
    second = nox()
    assert (second.returncode, second.stdout.count("envkit: reused"), len(list_envs())) == (0, 3, built)

    write("requirements.in", "pytest>=2\n")
    stale = nox("-s", "parity")
    assert (stale.returncode, "error[lock-stale]" in stale.stdout) == (1, True)


def test_sessions_share_an_environment_that_none_can_change(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/leak")
    write("noxfile.py", NOXFILE)
    output = nox().stdout
    assert "Session own_python was successful" in output, output
    assert "add the package to its spec" in output
    assert "error[no-such-project]" in output
    assert "GET /simple" not in output
    assert len(list_envs()) == 1
