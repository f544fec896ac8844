"""What envkit takes for granted about uv, held against the real program. Run these when uv's version changes."""

import ast
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import envkit._uv
from envkit import resolve
from envkit._uv import layout, messages
from envkit._uv.command import run_uv, uv_cache, uv_environment
from tests.builds.helpers import buildable, commit, git, publish
from tests.environments.helpers import ensured, site, write

SOURCES = sorted(Path(envkit._uv.__file__).parent.rglob("*.py"))
COMMANDS = (("pip", "install"), ("pip", "compile"), ("build",), ("venv",), ("export",), ("lock",))
OF_OTHER_PROGRAMS = {
    *("--no-periodic-update", "--no-download", "--no-setuptools", "--no-wheel", "--app-data"),  # virtualenv
    *("--tags", "--always", "--long"),  # git
}


def uv(*arguments, **variables):
    return run_uv(arguments, uv_environment() | {"UV_HTTP_RETRIES": "0", **variables})


def install(*arguments):
    return uv("pip", "install", "--python", sys.executable, "--target", "target", *arguments).stderr


def constants(pattern, paths):
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return {match[1] for text in texts if (match := re.fullmatch(pattern, text))}


@functools.cache
def knows(flag):
    answers = (subprocess.run([find_uv_bin(), *command, flag, "--help"], capture_output=True) for command in COMMANDS)
    return any(b"unexpected argument" not in answer.stderr for answer in answers)


@pytest.mark.integration
def test_uv_knows_every_flag_and_variable_that_it_is_given():
    flags = constants(r"(--[a-z-]*[a-z])=?", [path for path in SOURCES if path.name != "git.py"]) - OF_OTHER_PROGRAMS
    assert len(flags) > 25
    assert [flag for flag in [*flags, "--not-a-flag"] if not knows(flag)] == ["--not-a-flag"]
    program = Path(find_uv_bin()).read_bytes()
    assert not [name for name in constants(r"(UV_[A-Z_]+)", SOURCES) if name.encode() not in program]


def test_the_cache_is_where_uv_itself_keeps_it(monkeypatch):
    for variables in ({}, {"XDG_CACHE_HOME": os.path.abspath("caches")}, {"UV_CACHE_DIR": "relative"}):
        for name, setting in variables.items():
            monkeypatch.setenv(name, setting)
        assert uv_cache() == os.path.abspath(
            subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip()
        )


@pytest.mark.integration
def test_each_phrase(index):
    wheel = index.add("alpha")
    line, pinned = f"alpha @ {index.file_url(wheel)}", write("hashed.txt", f"alpha==1.0 --hash=sha256:{'0' * 64}")
    buildable("needy", needs=["absent"])
    said = {
        "HASH_MISMATCH": [install("-i", index.url, "-r", pinned)],
        "OFFLINE": [install("--offline", "--no-cache", line), install("--offline", "-i", index.url, "./needy")],
        "NO_SOLUTION": [install("-i", index.url, "alpha>1")],
        "NO_BUILD_DEPENDENCIES": [uv("build", "--wheel", "--no-index", "needy").stderr],
        "BACKEND_FAILED": [uv("build", "--wheel", buildable("broken", on_build="import torch")).stderr],
    }
    index.faults = {"/": 404, "absent": 500}
    said["NOT_DOWNLOADED"] = said["CULPRIT"] = [install("--no-cache", line)]
    index.close()
    said["NOT_FETCHED"] = [uv("build", "--wheel", "needy", UV_DEFAULT_INDEX=index.url).stderr]
    patterns = {name for name, pattern in vars(messages).items() if isinstance(pattern, re.Pattern) and name[0] != "_"}
    assert patterns == {*said, "DISK_FULL"}  # which is the system's phrase, and has a test with a full disk
    for name, outputs in said.items():
        assert all(getattr(messages, name).search(output) for output in outputs), (name, outputs)
    assert messages.CULPRIT.search(said["CULPRIT"][0])[1] == "alpha"
    assert messages.NO_SOLUTION.search(said["NO_SOLUTION"][0])[1].startswith("Because only alpha")
    [broken] = said["BACKEND_FAILED"]
    assert "--no-build-isolation" in broken
    assert not re.search("--no-build|tool.uv|Building wheel", messages.uv_words(broken))
    assert "No module named 'torch'" in messages.uv_words(broken)


def test_each_private_path():
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", "-e", buildable("project"))
    assert str(layout.managed_pythons()) == uv("python", "dir").stdout.strip()
    assert os.path.exists(f"env/{layout.LOCK_FILE}")
    assert [path.name for path in Path(uv_cache()).glob(layout.EDITABLE_WHEELS)] == ["alpha-1.0-py3-none-any.whl"]


@pytest.mark.integration
def test_each_origin_is_noted_as_uv_notes_it(index):
    odd = Path("a b+c@d,é[1]").resolve()
    for name in ("folder", "editable", "branch", "head"):
        buildable(odd / name / "lib", name)
    for name in ("branch", "head"):
        (odd / name).rename(name)
        commit(name)
        git(name, "branch", "work")
    local = publish(index, "local").rename(odd / "local-1.0.tar.gz")
    publish(index, "listed")
    lines = [
        "listed",
        f"remote @ {index.file_url(publish(index, 'remote'))}",
        f"local @ {local.as_uri()}",
        f"folder @ {(odd / 'folder').as_uri()}#subdirectory=lib",
        f"-e {(odd / 'editable/lib').as_uri()}",
        f"branch @ git+{Path('branch').resolve().as_uri()}@work#subdirectory=lib",
        f"head @ git+{Path('head').resolve().as_uri()}#subdirectory=lib",
    ]
    resolve(lines).write("pylock.toml")
    uv("venv", "--python", sys.executable, "env")
    assert uv("pip", "install", "--python", "env", "-r", "pylock.toml").returncode == 0
    ours, theirs = (
        {note.parent.name: note.read_text() for note in site(env).glob("*/direct_url.json")}
        for env in (ensured("pylock.toml"), "env")
    )
    assert (ours, len(ours)) == (theirs, 6)
