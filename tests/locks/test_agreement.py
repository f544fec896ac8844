"""One lock means one thing: to `explain`, `check`, `ensure` and `compare`, whatever its format and its name."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import (
    EnvkitError,
    InputError,
    Lock,
    Target,
    capture,
    check_lock,
    compare,
    ensure_env,
    explain,
    fingerprint,
    read_spec,
    resolve,
)
from tests.conda.conftest import entry, write_lock
from tests.locks.foreign import (
    archive,
    pipenv_entry,
    poetry_entry,
    write_pipenv_lock,
    write_pixi_lock,
    write_poetry_lock,
)
from tests.locks.foreign import wheel as pixi_wheel
from tests.support.machine import codes, envkit, python

HERE = Target()
TARGETS = [
    Target(version, platform)
    for version in ("3.8", "3.11", "3.12")
    for platform in (
        "manylinux_2_17_x86_64",
        "manylinux_2_28_x86_64",
        "musllinux_1_2_x86_64",
        "macosx_14_0_arm64",
        "win_amd64",
    )
]
PROJECT = """\
[project]
name = "demo"
version = "1"
requires-python = ">=3.9"
dependencies = ["app"]
optional-dependencies.plot = ["plotter"]
[dependency-groups]
docs = ["writer"]
"""


def uv(*arguments):
    subprocess.run(
        [find_uv_bin(), *arguments, "-q", "--python", sys.executable, "--default-index", os.environ["PIP_INDEX_URL"]],
        check=True,
    )


@pytest.fixture
def project(index):
    """`native` has wheels for Python 3.11 on new Linux and on Windows, and for this machine's processor."""
    index.add("app", requires=["native", "winapi; sys_platform == 'win32'"])
    for platform in ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "win_amd64"):
        index.add("native", tag=f"cp311-cp311-{platform}")
    for name in ("winapi", "plotter", "writer"):
        index.add(name)
    Path("pyproject.toml").write_text(PROJECT)
    return index


def own_lock(index):
    fleet = [Target("3.11", f"manylinux_2_28_{HERE.system.arch}"), Target("3.11", "win_amd64")]
    resolve("pyproject.toml", targets=fleet).write("pylock.toml")
    return "pylock.toml"


def uv_lock(index=None):
    uv("lock")
    return "uv.lock"


def exported_lock(index):
    uv("export", "--format", "pylock.toml", "--no-emit-project", "-o", "pylock.toml")
    return "pylock.toml"


def conda_lock(index):
    wheel = {"manager": "pip", "url": "https://example.org/native-1-cp311-cp311-manylinux_2_28_x86_64.whl"}
    write_lock(entry("python", "3.11.9", "__glibc >=2.17"), entry("native", "1", **wheel))
    Path("environment.yml").write_text("dependencies: [python, {pip: [native]}]")
    return "conda-lock.yml"


def poetry_lock(index):
    windows = poetry_entry(index, "winapi", markers='sys_platform == "win32"')
    return write_poetry_lock(poetry_entry(index, "app"), poetry_entry(index, "native"), windows)


def pipenv_lock(index):
    Path("Pipfile").write_text('[packages]\napp = "*"\n')
    packages = pipenv_entry(index, "winapi", markers="sys_platform == 'win32'") | pipenv_entry(index, "app")
    return write_pipenv_lock(packages | pipenv_entry(index, "native"), requires={"python_version": "3.11"})


def pixi_lock(index):
    manifest = 'channels = ["conda-forge"]\nplatforms = ["linux-64"]\n[dependencies]\npython = "*"\n'
    Path("pixi.toml").write_text(f'[workspace]\n{manifest}[pypi-dependencies]\nnative = "*"\n')
    native = pixi_wheel("native", tag="cp311-cp311-manylinux_2_28_x86_64")
    return write_pixi_lock(default={"linux-64": [archive("python", "3.11.9", "__glibc >=2.17"), native]})


def explicit_list(index):
    Path("requirements.txt").write_text(f"@EXPLICIT\n{archive('python', '3.11.9')['conda']}\n")
    return "requirements.txt"


INSTALLABLE = [own_lock, uv_lock, exported_lock, poetry_lock, pipenv_lock]
CONDAS = [conda_lock, pixi_lock, explicit_list]


def covers(report):
    return not [code for code in codes(report, "error") if code != "lock-stale"]


@pytest.mark.parametrize("make", [*INSTALLABLE, *CONDAS])
def test_explain_check_and_select_agree_on_every_target(project, make):
    path = make(project)
    lock = Lock.read(path)
    for target in TARGETS:
        linux = target.platform == "manylinux_2_28_x86_64"
        linux |= make is explicit_list and target.platform == "manylinux_2_17_x86_64"  # it names no glibc
        fits = target.python == "3.11" and (linux or (target.platform == "win_amd64" and make not in CONDAS))
        verdicts = {
            "select": not lock.select(target, strict=False).gaps,
            "explain": explain(path, target=target).ok,
            "explain a Lock": explain(lock, target=target).ok,
            "check": covers(check_lock(path, targets=[target])),
        }
        if make is pipenv_lock and target.python == "3.11":  # only the index knows its files, and these do not ask
            assert codes(check_lock(path, targets=[target])) == ["undetermined"]
            del verdicts["select"], verdicts["check"]
        assert verdicts == dict.fromkeys(verdicts, fits), target


@pytest.mark.parametrize("make", INSTALLABLE)
def test_ensure_installs_what_they_accept_and_nothing_else(project, make):
    shutil.move(make(project), "job.lock")
    with ensure_env("job.lock", python=python("3.11")) as env:
        assert sorted(env.fingerprint(quick=True).identity["packages"]) == ["app", "native"]
        assert compare("job.lock", env).ok
    with pytest.raises(EnvkitError, match="requires Python" if make is pipenv_lock else "lock-uncovered"):
        ensure_env("job.lock", python=python("3.12"))
    assert not explain("job.lock", target=Target("3.12")).ok
    assert not covers(check_lock("job.lock", "pyproject.toml", targets=[Target("3.12")]))


def test_a_conda_lock_is_refused_by_all_for_another_python():
    write_lock(entry("python", "3.11.9"))
    assert codes(explain(Lock.read("conda-lock.yml"), target=Target("3.8", "win_amd64"))) == ["lock-uncovered"]
    assert codes(explain("conda-lock.yml", target=Target("3.8", "manylinux_2_28_x86_64"))) == ["python-version"]
    assert explain("conda-lock.yml", target=Target(platform="manylinux_2_28_x86_64")).summary.startswith("Fits")


def test_a_uv_lock_has_real_extras_and_groups(project):
    lock, linux = Lock.read(uv_lock()), Target("3.11", "manylinux_2_28_x86_64")

    def names(**parts):
        return sorted(package.name for package in lock.select(linux, **parts))

    assert (lock.extras, lock.groups) == (("plot",), ("docs",))
    assert names() == ["app", "native"]
    assert names(extras=["plot"], groups=["docs"]) == ["app", "native", "plotter", "writer"]
    assert {package.index.rstrip("/") for package in lock.select(linux)} == {os.environ["PIP_INDEX_URL"].rstrip("/")}
    with pytest.raises(InputError, match="no such extra; it has plot"):
        names(extras=["plots"])


def test_explain_takes_the_python_that_ensure_would(index):
    index.add("lib")
    other = "3.10" if sys.version_info.minor != 10 else "3.11"
    python(other)
    resolve(["lib"], targets=[Target(other)]).write("pylock.toml")
    assert explain("pylock.toml").to_dict()["targets"][0]["python"] == other
    assert envkit("explain", "-r", "pylock.toml", "--platform", HERE.platform).returncode == 0


def test_a_target_knows_whether_its_python_was_asked_for():
    asked, open_ = Target(HERE.python, "win_amd64"), Target(platform="win_amd64")
    assert (asked.asked_python, open_.asked_python, asked == open_) == (HERE.python, None, True)
    assert Target(**open_.to_dict()) == open_


def test_a_fingerprint_is_captured_as_its_own_packages(index):
    index.add("lib")
    with ensure_env(["lib"]) as env:
        fingerprint(env.python).write("head.json")
    assert [*capture("head.json").versions] == ["lib"]
    assert envkit("capture", "--python", "head.json", "-o", "pylock.toml").returncode == 0
    assert [*Lock.read("pylock.toml").versions] == ["lib"]


def test_a_spec_that_was_read_goes_wherever_a_spec_does(make_index):
    private = make_index()
    private.add("lib")
    spec = read_spec(["lib"], index_url=private.url)
    assert explain(spec, targets=TARGETS[:2]).ok
    assert resolve(spec).table["index-url"] == private.url
    with ensure_env(spec) as env:
        env.run(["python", "-c", "import lib"], check=True)
    with pytest.raises(InputError, match="give this one to read_spec"):
        resolve(spec, no_index=True)


def test_a_conda_lock_of_a_git_branch_is_not_stale():
    checkout = {"manager": "pip", "url": "git+https://example.org/r.git@" + "a" * 40, "hash": {"sha256": "a" * 40}}
    write_lock(entry("python", "3.11.9"), entry("pip", "24"), entry("right", "2", **checkout))
    for revision, found in (("main", []), ("a" * 40, []), ("b" * 40, ["lock-stale"])):
        line = f"right @ git+https://example.org/r.git@{revision}"
        Path("environment.yml").write_text(f"dependencies:\n- python\n- pip:\n  - {line}\n")
        assert codes(check_lock("conda-lock.yml")) == found


def test_condas_export_is_for_one_platform_and_python():
    Path("requirements.txt").write_text("# platform: linux-64\npython=3.11.9=h0_0\n")
    for target, code in (
        (Target("3.11", "win_amd64"), "lock-uncovered"),
        (Target("3.8", "manylinux_2_28_x86_64"), "python-version"),
    ):
        assert [gap.code for gap in Lock.read("requirements.txt").select(target, strict=False).gaps] == [code]
        assert codes(explain("requirements.txt", target=target)) == [code]
        assert not covers(check_lock("requirements.txt", targets=[target]))
