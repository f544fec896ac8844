"""The hooks, run by the real pre-commit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.requirements.helpers import write
from tests.support.machine import REPOSITORY, envkit, require
from tests.support.transcripts import blocks

pytestmark = pytest.mark.integration

HOOKS = REPOSITORY / ".pre-commit-hooks.yaml"


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def commit(folder="."):
    git("-C", folder, "add", "--all")
    return git("-C", folder, "commit", "-m", "Change")


def start_repository(hook, monkeypatch, *, installed):
    """A repository that uses `hook`. Unless pre-commit is to have envkit `installed`, it runs the one under test."""
    os.mkdir("hooks")
    if installed:
        shutil.copytree(REPOSITORY / "src", "hooks/src", ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(REPOSITORY / name, "hooks")
    else:
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copy(HOOKS, "hooks")
    git("init", "hooks")
    commit("hooks")
    source = {"repo": os.path.abspath("hooks"), "rev": git("-C", "hooks", "rev-parse", "HEAD").stdout.strip()}
    git("init", "project")
    monkeypatch.chdir("project")
    hooks = [{"id": hook} if installed else {"id": hook, "language": "system"}]
    write(".pre-commit-config.yaml", yaml.safe_dump({"repos": [{**source, "hooks": hooks}]}))
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], check=True)


@pytest.mark.parametrize("installed", [False, pytest.param(True, marks=pytest.mark.registry)])
def test_a_drifted_lock_blocks_the_commit_and_says_why(make_index, monkeypatch, installed):
    index = make_index()
    index.add("app")
    start_repository("envkit-check", monkeypatch, installed=installed)
    assert envkit("lock", write("requirements.in", "app\n"), "-i", index.url).returncode == 0
    first = commit()
    assert (first.returncode, "Passed" in first.stdout) == (0, True), first.stdout

    write("notes.md", "")
    assert "Skipped" in commit().stdout

    write("requirements.in", "app>=2\n")
    blocked = commit()
    assert blocked.returncode == 1
    assert "error[lock-stale]: pylock.toml does not satisfy app>=2 (requirements.in:1)" in blocked.stdout
    assert "fix: envkit lock pylock.toml" in blocked.stdout

    git("reset", "--hard")
    write("pylock.toml", Path("pylock.toml").read_text().replace("py3-none-any", "py2-none-any"))
    assert "error[lock-uncovered]" in commit().stdout


def test_the_lock_hook_mends_the_lock_and_keeps_its_pins(index, monkeypatch):
    index.add("app")
    index.add("new")
    start_repository("envkit-lock", monkeypatch, installed=False)
    assert envkit("lock", write("requirements.in", "app\n")).returncode == 0
    index.add("app", "2.0")
    assert commit().returncode == 0

    write("requirements.in", "app\nnew\n")
    stopped = commit()
    assert (stopped.returncode, "+ new 1.0" in stopped.stdout) == (1, True)
    assert commit().returncode == 0
    assert "app-1.0" in git("show", "HEAD:pylock.toml").stdout


def test_the_manuals_example_names_a_revision_that_has_its_hooks():
    (source,) = yaml.safe_load(blocks("docs/parity.md", "yaml")[0])["repos"]
    require(git("-C", REPOSITORY, "rev-parse", "--is-shallow-repository").stdout == "false\n", "no git history")
    assert git("-C", REPOSITORY, "rev-parse", f"{source['rev']}^{{commit}}").stdout.strip() == source["rev"]
    offered = yaml.safe_load(git("-C", REPOSITORY, "show", f"{source['rev']}:{HOOKS.name}").stdout)
    assert {hook["id"] for hook in source["hooks"]} <= {hook["id"] for hook in offered}
