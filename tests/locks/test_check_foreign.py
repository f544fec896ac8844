"""`check` on other tools' locks."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uv import find_uv_bin

from envkit import InputError, Target, check_lock
from tests.locks.test_check import LINUX, WINDOWS, faults
from tests.requirements.helpers import SHA, write
from tests.support.machine import codes

PROJECT = """\
[project]
name = "demo"
version = "1"
requires-python = ">=3.9"
dependencies = ["app[fast]", "split>=2; python_version >= '3.11'", "split<2; python_version < '3.11'"]
optional-dependencies.x = ["optional"]
[dependency-groups]
dev = ["tool"]
"""


@pytest.fixture
def uv(index):
    index.add("app", requires=["winapi; sys_platform == 'win32'", "turbo; extra == 'fast'"], extras=["fast"])
    index.add("winapi", tag="py3-none-win_amd64")
    index.add("turbo", tag="py3-none-manylinux_2_28_x86_64")
    index.add("turbo", tag="py3-none-win_amd64")
    for name, version in (("split", "1.0"), ("split", "2.0"), ("optional", "1.0"), ("tool", "1.0")):
        index.add(name, version)

    def run(*arguments):
        command = [find_uv_bin(), *arguments, "--default-index", index.url, "--python", sys.executable, "--quiet"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return run


def test_uv_lock(uv):
    write("pyproject.toml", PROJECT)
    uv("lock")
    assert faults(check_lock("uv.lock", targets=[LINUX, WINDOWS])) == []
    assert faults(check_lock("uv.lock", targets=[Target("3.9", "macosx_14_0_arm64")])) == [("lock-uncovered", "turbo")]

    changes = {"split<2": "split<1", '["optional"]': "[]", '["tool"]': '["tool", "new; os_name == \'nt\'"]'}
    write("pyproject.toml", re.sub("|".join(map(re.escape, changes)), lambda match: changes[match[0]], PROJECT))
    report = check_lock("uv.lock", "pyproject.toml")
    assert [subject for code, subject in faults(report) if code == "lock-stale"] == ["split", "new", "optional"]
    assert report.findings[0].fixes == ("uv lock",)


def test_a_workspaces_root_stands_for_its_members(uv):
    member = '[project]\nname = "member"\nversion = "1"\ndependencies = ["turbo"]\n'
    write("member/pyproject.toml", member)
    write("pyproject.toml", PROJECT + '[tool.uv.workspace]\nmembers = ["member"]\n')
    uv("lock")
    assert faults(check_lock("uv.lock", "pyproject.toml", targets=[LINUX])) == []
    write("member/pyproject.toml", member.replace("turbo", "turbo>1"))
    assert faults(check_lock("uv.lock", targets=[LINUX])) == [("lock-stale", "turbo")]


def test_a_universal_lock_is_compared_machine_by_machine(uv):
    write("pyproject.toml", PROJECT)
    uv("lock")
    write("worker.txt", "split==1.0\nother==3\n")
    assert check_lock("worker.txt", "uv.lock", targets=[Target("3.10", "win_amd64")]).ok
    assert faults(check_lock("uv.lock", "worker.txt", targets=[LINUX])) == [("lock-differs", "split")]


@pytest.mark.parametrize("output", ["locks/requirements.txt", "locks/pylock.toml"])
def test_a_compiled_file_names_its_sources_and_its_command(uv, output):
    write("base.in", "tool\n")
    write("r.in", "-r base.in\nsplit\n")
    Path("locks").mkdir()
    uv("pip", "compile", "r.in", "--generate-hashes", "-o", output)
    assert faults(check_lock(output)) == []
    write("r.in", "split<2\n")
    report = check_lock(output)
    dropped = [("lock-stale", "tool")] if output.endswith(".txt") else []  # uv's pylock.toml records no inputs
    assert faults(report) == [("lock-stale", "split"), *dropped]
    assert report.findings[0].fixes[0].startswith("uv pip compile r.in ")


def test_pip_compiles_annotations_tell_what_was_dropped():
    write("pyproject.toml", '[project]\nname = "demo"\ndependencies = ["a"]')
    text = "#\n#    pip-compile\n#\na==1\n    # via\n    #   b\n    #   demo (pyproject.toml)\n"
    text += "b==1  # via demo (pyproject.toml)\n"
    assert faults(check_lock(write("requirements.txt", text + "c==1\n    # via a\n"))) == [("lock-stale", "b")]


def test_pinned_files_against_each_other():
    write("cpu.txt", "torch==2.1.0+cpu\nNumPy==1.26\nonly-cpu==1\n")
    write("gpu.txt", "torch==2.1.0+cu121\nnumpy==1.26.0\nnvidia-x==1\n")
    write("old.txt", "torch==2.1.0+cu118\nnumpy==1.25\n")
    twins = check_lock("cpu.txt", "gpu.txt")
    assert (twins.ok, faults(twins)) == (True, [("lock-differs", "torch")])
    report = check_lock("gpu.txt", "old.txt")
    assert (report.exit_status, faults(report)) == (1, [("lock-differs", "numpy"), ("lock-differs", "torch")])


def test_repositories_are_compared_by_commit():
    write("a.txt", f"lib @ git+https://example.org/lib.git@{'a' * 40}\n")
    write("b.txt", f"lib @ git+https://example.org/lib.git@{'b' * 40}\n")
    assert faults(check_lock("a.txt", "b.txt")) == [("lock-differs", "lib")]
    for revision, ok in (("main", True), ("aaaaaaa", True), ("bbbbbbb", False)):
        assert check_lock("a.txt", write("r.in", f"git+https://example.org/lib@{revision}")).ok is ok


def test_what_could_not_be_checked_is_never_called_fine():
    write("frozen.txt", "a==1\n")
    assert check_lock("frozen.txt").exit_status == 3
    assert "lists no files" in str(check_lock("frozen.txt", write("r.in", "a"), targets=[LINUX]))


POETRY_PROJECT = """\
[tool.poetry.dependencies]
python = "^3.9"
app = "^1.0"
[tool.poetry.group.dev.dependencies]
tool = {git = "https://example.org/tool.git", tag = "v1"}
"""
POETRY_LOCK = f"""\
[[package]]
name = "App"
version = "1.4"
groups = ["main"]
files = [{{file = "app-1.4-py3-none-any.whl", hash = "{SHA}"}}]
dependencies.winapi = {{version = ">=1", markers = "sys_platform == 'win32'"}}
extras.fast = ["turbo (>=1)"]

[[package]]
name = "winapi"
version = "1.0"
groups = ["main"]
markers = "sys_platform == 'win32'"
files = [{{file = "winapi-1.0-cp311-cp311-win_amd64.whl", hash = "{SHA}"}}]

[[package]]
name = "tool"
version = "0.1"
groups = ["dev"]
files = []
source = {{type = "git", url = "https://example.org/tool.git", reference = "v1", resolved_reference = "{"c" * 40}"}}

[metadata]
lock-version = "2.1"
python-versions = "^3.9"
content-hash = "0"
"""


@pytest.mark.parametrize(
    "lock", [POETRY_LOCK, re.sub("(?m)^markers.*", "", POETRY_LOCK).replace('"2.1"', '"2.0"')], ids=["2.1", "2.0"]
)
def test_poetry_lock(lock):
    write("poetry.lock", lock)
    write("pyproject.toml", POETRY_PROJECT)
    assert faults(check_lock("poetry.lock", targets=[LINUX, WINDOWS])) == []
    assert faults(check_lock("poetry.lock", targets=[Target("3.12", "win_amd64")])) == [("lock-uncovered", "winapi")]
    for old, new, subject in (
        ("^1.0", "~1.3", "app"),
        ('"^1.0"', '{version = "*", extras = ["fast"]}', "app"),
        ("v1", "v2", "tool"),
        ('app = "^1.0"', "", "app"),
    ):
        write("pyproject.toml", POETRY_PROJECT.replace(old, new))
        report = check_lock("poetry.lock")
        assert (faults(report), report.findings[0].fixes) == ([("lock-stale", subject)], ("poetry lock",))


UV_LOCK = f"""\
version = 1
requires-python = ">=3.9"
supported-markers = ["os_name == 'posix'"]
[[package]]
name = "demo"
source = {{ virtual = "." }}
dependencies = [{{ name = "app", version = "1.0", extra = ["x"], marker = "os_name == 'posix'" }}, {{ name = "tool" }}]
metadata.requires-dist = [{{ name = "app" }}]
[[package]]
name = "app"
version = "1.0"
source = {{ url = "https://example.org/app.zip", subdirectory = "s" }}
wheels = [{{ url = "https://example.org/app-1.0-py3-none-win32.whl", hash = "{SHA}" }}]
[[package]]
name = "tool"
source = {{ git = "https://example.org/tool.git?tag=v1#abc" }}
"""
PYLOCK = """\
lock-version = "1.0"
created-by = "x"
environments = ["os_name == 'posix'"]
[[packages]]
name = "app"
version = "1.0"
marker = "os_name == 'posix'"
archive = { url = "https://example.org/app-1.0-py3-none-win32.whl", hashes = { sha256 = "0" } }
[[packages]]
name = "tool"
vcs = { type = "git", url = "https://example.org/tool", commit-id = "abc" }
[tool.envkit]
format = 1
sources = ["pyproject.toml"]
requirements = ["app"]
targets = [{ python = "3.11", platform = "manylinux_2_28_x86_64" }]
"""
DAMAGE = [
    "1",
    "true",
    "[]",
    "[1]",
    "{}",
    '""',
    '"a.whl"',
    '"http://["',
    '"a\\u0000"',
    "\"os_name ~= 'a'\"",
    "\"'a' in extras\"",
]


@settings(max_examples=300)
@given(st.sampled_from([POETRY_LOCK, UV_LOCK, PYLOCK]), st.integers(0, 99), st.sampled_from(DAMAGE))
@pytest.mark.integration
def test_any_damage_gives_a_report_or_a_clear_error(text, place, damage):
    values = list(re.finditer(r'"[^"]*"', text))
    start, end = values[place % len(values)].span()
    write("pyproject.toml", POETRY_PROJECT)
    write("damaged.lock", text[:start] + damage + text[end:])
    with contextlib.suppress(InputError):
        report = check_lock("damaged.lock", "pyproject.toml", write("whole.lock", text), targets=[LINUX])
        assert all(finding.fixes or finding.severity != "error" for finding in report.findings)


@pytest.mark.parametrize(("form", "name"), [("pylock.toml", "pylock.uv.toml"), ("requirements.txt", "pins.txt")])
def test_what_uv_exports_is_held_against_the_project(index, form, name):
    index.add("app", requires=["lib"])
    index.add("lib")
    index.add("tool")
    project = '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [%s]\n'
    Path("pyproject.toml").write_text(project % '"app"' + '[dependency-groups]\ndev = ["tool"]\n')
    export = [find_uv_bin(), "export", "--python", sys.executable, "--format", form, "-o", name]
    subprocess.run(export, env={**os.environ, "UV_DEFAULT_INDEX": index.url}, check=True)
    assert str(check_lock(name)).startswith(f"{name} satisfies pyproject.toml")
    Path("pyproject.toml").write_text(project % '"app", "attrs"')
    assert codes(check_lock(name)) == ["lock-stale"]
