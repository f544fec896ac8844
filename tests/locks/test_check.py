"""`check` on envkit's own locks."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import InputError, Target, check_lock, resolve
from tests.requirements.helpers import write
from tests.support.machine import codes, envkit
from tests.support.packages import make_wheel

LINUX, WINDOWS = Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "win_amd64")
SOURCE = "web_app[fast]>=1\nnative\nwin-only; sys_platform == 'win32'\n"


@pytest.fixture
def locked(index):
    index.add("web-app", requires=["helper", "turbo; extra == 'fast'", "rich; extra == 'cli'"], extras=["fast", "cli"])
    for name in ("helper", "turbo", "rich", "win-only"):
        index.add(name)
    for platform in (LINUX.platform, WINDOWS.platform, "macosx_14_0_arm64"):
        index.add("native", tag=f"cp311-cp311-{platform}")
    resolve(write("r.in", SOURCE), targets=[LINUX, WINDOWS]).write("pylock.toml")
    index.requests.clear()


def faults(report):
    return [(finding.code, finding.subject) for finding in report.findings]


def test_comments_order_and_spelling_do_not_matter(locked, index):
    write("r.in", '# note\nWin_Only ;sys_platform=="win32"\nNative<9 # why\nWeb.App [Fast]\nhelper\n'.encode("utf-16"))
    report = check_lock("pylock.toml")
    assert (faults(report), str(report)) == ([], "pylock.toml satisfies r.in and covers 2 targets")
    assert not index.requests


@pytest.mark.parametrize(
    ("old", "new", "subject", "words"),
    [
        ("native", "native\nrich", "rich", "does not satisfy rich (r.in:3): it has no rich"),
        (">=1", ">=2", "web-app", "(r.in:1): it has web-app==1.0"),
        ("[fast]", "[fast,cli]", "web-app", "made without web-app's extra cli"),
        ("; sys_platform == 'win32'", "", "win-only", "has no win-only for manylinux_2_28_x86_64"),
        ("native", "native\n-c limits.txt", "helper", "helper>1 (limits.txt:1)"),
        ("native", "native @ https://example.org/native.zip", "native", "takes native from an index"),
        ("native", "native --hash=sha256:" + "0" * 64, "native", "other hashes"),
        ("native\n", "", "native", "made from native, which is no longer asked for in r.in"),
        ("[fast]", "", "web-app", "made from web-app[fast]"),
        ("native", "native; os_name == 'nt'", "native", "no longer asked for"),
    ],
)
def test_a_changed_source_makes_the_lock_stale(locked, old, new, subject, words):
    write("limits.txt", "helper>1\nunused<1\n")
    write("r.in", SOURCE.replace(old, new))
    report = check_lock("pylock.toml")
    assert faults(report) == [("lock-stale", subject)]
    assert words in report.findings[0].message
    assert report.findings[0].fixes == ("envkit lock pylock.toml",)


@pytest.mark.parametrize("arguments", [[], ["other.in"], ["--platform", "macosx_14_0_arm64"]])
def test_the_command_in_a_finding_mends_it(locked, arguments):
    write("other.in", "rich\n")
    if not arguments:
        write("r.in", "rich\n")
    result = envkit("check", "pylock.toml", *arguments, "--json")
    assert result.returncode == 1
    (fix,) = {fix for finding in json.loads(result.stdout)["findings"] for fix in finding["fixes"]}
    assert envkit(*shlex.split(fix)[1:]).returncode == 0
    assert envkit("check", "pylock.toml", *arguments).returncode == 0
    assert check_lock("pylock.toml", targets=[LINUX, WINDOWS]).ok


def test_a_target_with_no_fitting_file_is_uncovered(locked):
    report = check_lock("pylock.toml", targets=[Target("3.11", "manylinux_2_17_x86_64"), WINDOWS])
    assert faults(report) == [("lock-uncovered", "native")]
    assert "glibc 2.28" in report.findings[0].message
    assert check_lock("pylock.toml", targets=[Target("3.11.2", "manylinux_2_34_x86_64")]).ok
    assert "pylock.toml is not for Python 3.8" in str(check_lock("pylock.toml", targets=[Target("3.8", "win_amd64")]))


def test_two_locks_must_agree_on_what_they_share(index):
    for version in ("1.0", "2.0"):
        index.add("shared", version)
    index.add("own")
    head = resolve(["shared==1.0", "own"], targets=[WINDOWS])
    head.write("pylock.head.toml")
    resolve(["shared==1.0"], targets=[LINUX]).write("pylock.same.toml")
    resolve(["shared==2.0"], targets=[LINUX]).write("pylock.worker.toml")
    assert "agrees with pylock.same.toml on 1 shared package" in str(check_lock(head, "pylock.same.toml"))
    report = check_lock("pylock.head.toml", "pylock.worker.toml")
    assert faults(report) == [("lock-differs", "shared")]
    assert "pylock.head.toml has shared==1.0, but pylock.worker.toml has shared==2.0" in str(report)

    index.add("shared", "1.0", files={"shared/new.py": ""})
    assert "different hashes" in str(check_lock(head, resolve(["shared==1.0"], targets=[LINUX])))


def test_a_lock_is_checked_from_any_folder_and_with_no_secret_set(index, monkeypatch):
    make_wheel("app/wheels", "local")
    monkeypatch.setenv("WHERE", index.url)
    resolve(write("app/r.txt", "-i ${WHERE}\n./wheels/local-1.0-py3-none-any.whl\n")).write("app/pylock.toml")
    monkeypatch.delenv("WHERE")
    Path("app").rename("moved")
    assert faults(check_lock("moved/pylock.toml")) == []
    write("moved/r.txt", "local==1.0\n-c https://example.org/c.txt\n")
    assert faults(check_lock("moved/pylock.toml")) == [("lock-stale", "local"), ("undetermined", "moved/pylock.toml")]


def test_a_projects_recorded_extras_and_python_count(index):
    index.add("a")
    project = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.9"\n'
    project += 'optional-dependencies = {x = ["a"], y = ["b"]}'
    resolve(write("pyproject.toml", project), extras=["x"], targets=[LINUX]).write("pylock.toml")
    assert faults(check_lock("pylock.toml")) == []
    write("pyproject.toml", project.replace('"a"', '"a>1"').replace("3.9", "3.12"))
    assert faults(check_lock("pylock.toml")) == [("lock-stale", "a"), ("lock-stale", "python")]


def test_a_local_projects_new_dependency_makes_the_lock_stale(index):
    project = '[project]\nname = "p"\nversion = "1"\ndependencies = []'
    write("p/pyproject.toml", project)
    resolve(write("r.txt", "-e ./p\n")).write("pylock.toml")
    assert faults(check_lock("pylock.toml")) == []
    write("p/pyproject.toml", project.replace("[]", '["six"]'))
    assert "six (p/pyproject.toml:4)" in str(check_lock("pylock.toml"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 1", "format = 2", "upgrade envkit"),
        ('lock-version = "1.0"', 'lock-version = "2.0"', "upgrade envkit"),
        ("[[packages]]", "<<<<<<< HEAD", "not valid TOML"),
        ('"native",', '"native ?",', "not a valid lock"),
        ('"r.in"', '"gone.in"', "made from gone.in, which does not exist"),
    ],
)
def test_a_damaged_lock_is_a_clear_error(locked, old, new, words):
    write("pylock.toml", Path("pylock.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        check_lock("pylock.toml")


def test_arguments_in_the_wrong_order_are_a_usage_error(locked):
    result = envkit("check", "r.in", "pylock.toml")
    assert result.returncode == 2
    assert "not a lock: web-app[fast]>=1 (r.in:1) is not pinned" in result.stderr


def test_check_loads_nothing_that_fetches_or_solves(locked):
    code = "import sys, envkit; assert envkit.check_lock('pylock.toml').ok; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"requests", "rich", "envkit._solver", "envkit._uv", "envkit.diagnosis"} & set(loaded)
    assert codes(check_lock("pylock.toml")) == []
