"""A folder or a script as the spec of `envkit run`, and what a reuse of it watches."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import check_lock, explain, resolve
from envkit._cli.run_line import RunLine
from tests.environments.helpers import ensured, refusal, write
from tests.projects.helpers import envkit, installed, project, uv

SHOW = "import alpha, app; print(alpha.__version__, app.__file__)"


def test_a_fresh_clone_runs_as_uv_would_and_says_what_it_chose(index):
    index.add("alpha", "1.0")
    project(".", "app", dependencies=["alpha"])
    uv("lock")
    index.add("alpha", "2.0")
    first, second = envkit("run", "--", "python", "-c", SHOW), envkit("run", "--", "python", "-c", SHOW, cwd="src")
    assert first.stdout.split() == second.stdout.split() == ["1.0", str(Path.cwd() / "src" / "app" / "__init__.py")]
    assert "Using uv.lock, as uv would" in first.stderr
    assert envkit("run", "--", "python", "-c", SHOW).stderr == ""


@pytest.mark.integration
def test_a_script_runs_under_its_block_its_lock_or_the_folder(index):
    index.add("alpha", "1.0"), index.add("beta")
    body = "import sys, alpha\nprint(alpha.__version__, *sys.argv[1:])\n"
    write("tool.py", f'# /// script\n# dependencies = ["alpha"]\n# ///\n{body}')
    uv("lock", "--script", "tool.py")
    index.add("alpha", "2.0")
    assert (
        envkit("run", "tool.py", "data.csv", "--epochs", "3", "--verify", "none").stdout == "1.0 data.csv --epochs 3\n"
    )
    named = envkit("run", "tool.py", "--", "python", "tool.py", "-x")
    assert (named.stdout, "lock-ignored" in named.stderr) == ("2.0 -x\n", True)
    assert check_lock("tool.py.lock").ok
    write("tool.py", f'# /// script\n# dependencies = ["alpha", "beta"]\n# ///\n{body}')
    assert not check_lock("tool.py.lock").ok


@pytest.mark.parametrize(
    ("before", "after", "spec", "command"),
    [
        ([], ["pytest", "-q"], ".", ["pytest", "-q"]),
        (["sub"], ["pytest"], "sub", ["pytest"]),
        (["r.txt", "python", "x.py"], None, "r.txt", ["python", "x.py"]),
        ([], ["r.txt", "python"], "r.txt", ["python"]),
        (["tool.py"], None, "tool.py", ["PYTHON", "tool.py"]),
        (["tool.py"], ["--help"], "tool.py", ["PYTHON", "tool.py", "--help"]),
        (["tool.py"], ["typo"], "tool.py", ["typo"]),
        (["tool.py", "sh", "-c"], None, "tool.py", ["sh", "-c"]),
        (["plain.py", "sh"], None, ".", ["PYTHON", "plain.py", "sh"]),
        ([], ["plain.py", "sh"], ".", ["PYTHON", "plain.py", "sh"]),
    ],
)
def test_which_word_is_the_spec(before, after, spec, command):
    write("r.txt", ""), write("plain.py", ""), write("tool.py", "# /// script\n# ///\n")
    line = RunLine.of(before, after)
    assert (line.spec, [*line.command("PYTHON", os.environ)]) == (spec, command)


def test_a_reuse_reads_no_spec_and_starts_no_process(index):
    index.add("alpha")
    project(".", "app", package=False, dependencies=["alpha"], uv={"workspace": {"members": ["packages/*"]}})
    uv("lock")
    ensured(".")
    code = """import sys, envkit
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("a process"))
print(envkit.ensure_env(".").origin, *(one for one in sys.modules if one.startswith(("envkit.formats", "packaging"))))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "reused\n"


@pytest.mark.integration
def test_a_reuse_notices_each_file_that_appears(index):
    for name in ("alpha", "beta"):
        index.add(name, "1.0"), index.add(name, "2.0")

    def versions():
        return {name: found[0] for name, found in installed(ensured("app")).items()}

    project("app", "app", package=False, dependencies=["alpha"])
    assert versions() == {"alpha": "2.0"}
    write("app/requirements.txt", "alpha==1.0\n")
    assert versions() == {"alpha": "1.0"}
    Path("app/requirements.txt").unlink()
    project(".", uv={"workspace": {"members": ["app", "libs/*"]}, "constraint-dependencies": ["alpha<2"]})
    assert versions() == {"alpha": "1.0"}
    ensured(".")
    project("libs/new", "new", package=False, dependencies=["beta"])
    assert "beta" in installed(ensured("."))
    uv("lock", "--upgrade-package", "beta==1.0")
    assert installed(ensured("."))["beta"][0] == "1.0"
    write(".python-version", "# pinned\n3.99\n")
    assert refusal("app").code == "python-not-found"


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_stale_lock_is_installed_with_a_warning_each_time(index, caplog, lock):
    index.add("alpha", "1.0"), index.add("beta")
    project(".", "app", package=False, dependencies=["alpha"])
    uv("lock") if lock == "uv.lock" else resolve(".").write(lock)
    first = ensured(".")
    assert "lock-stale" not in caplog.text
    project(".", "app", package=False, dependencies=["alpha", "beta"])
    assert ensured(".").path == ensured(".").path == first.path
    assert caplog.text.count(f"warning[lock-stale]: {lock} is out of date") == 2
    assert "beta (pyproject.toml:" in caplog.text


@pytest.mark.integration
def test_a_lock_beside_a_named_file_is_named_and_not_used(index, caplog):
    index.add("alpha", "1.0"), index.add("lint")
    project(".", "app", dependencies=["alpha"], groups={"dev": ["lint"]})
    assert installed(ensured("pyproject.toml")).keys() == {"alpha"}
    assert "lock-ignored" not in caplog.text
    uv("lock")
    ensured("pyproject.toml")
    assert "warning[lock-ignored]: uv.lock is not used" in caplog.text
    assert [finding.code for finding in explain("pyproject.toml").findings] == ["lock-ignored"]
