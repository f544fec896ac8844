"""One lock for several machines, and the file that holds it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import EnvkitError, InputError, Lock, Target, resolve
from tests.support.machine import REPOSITORY, codes, envkit, python
from tests.support.packages import make_project, make_wheel

PLATFORMS = ["manylinux_2_17_x86_64", "manylinux_2_34_x86_64", "macosx_14_0_arm64", "win_amd64"]
OLD_LINUX, NEW_LINUX, MAC, WINDOWS = FLEET = [Target("3.11", platform) for platform in PLATFORMS]


def publish(index, name, version, platforms, **options):
    for platform in platforms:
        index.add(name, version, tag=f"cp311-cp311-{platform}", **options)


def selected(lock, target):
    return {package.name: str(package.version) for package in lock.select(target)}


def test_one_version_fits_all_and_the_cause_of_an_old_one_is_named(index):
    publish(index, "fast", "1.0", PLATFORMS)
    publish(index, "fast", "2.0", PLATFORMS[1:])
    index.add("fast", "2.0", sdist=True)
    lock = resolve(["fast"], targets=FLEET)
    assert [selected(lock, target) for target in FLEET] == [{"fast": "1.0"}] * 4
    assert lock.select(OLD_LINUX) == lock.select(NEW_LINUX), "like machines must get the same file"
    (finding,) = lock.report.findings
    assert (finding.code, finding.severity) == ("held-back", "info")
    assert [platform in finding.message for platform in PLATFORMS] == [True, False, False, False]


def test_platform_only_dependencies_keep_a_marker(index):
    index.add("app", requires=["winlib; os_name == 'nt'", "shared; sys_platform == 'darwin'", "mid"])
    publish(index, "winlib", "1.0", ["win_amd64"], requires=["under"])
    index.add("under")
    index.add("mid", requires=["low"])
    index.add("low", requires=["shared"])
    publish(index, "shared", "1.0", PLATFORMS)
    publish(index, "shared", "2.0", ["macosx_14_0_arm64"])
    lock = resolve(["app"], targets=FLEET)
    markers = {package.name: str(package.marker) for package in lock.pylock.packages if package.marker}
    assert markers == {"winlib": 'sys_platform == "win32"', "under": 'sys_platform == "win32"'}
    assert selected(lock, MAC)["shared"] == "1.0"


def test_each_platforms_wheel_brings_its_own_dependencies(index):
    publish(index, "torchlike", "1.0", PLATFORMS[:1], requires=["cuda-bits"])
    publish(index, "torchlike", "1.0", PLATFORMS[2:])
    publish(index, "cuda-bits", "1.0", PLATFORMS[:1])
    lock = resolve(["torchlike"], targets=FLEET)
    assert ["cuda-bits" in selected(lock, target) for target in FLEET] == [True, True, False, False]


def test_with_no_common_version_the_split_must_be_allowed(index):
    publish(index, "fast", "1.0", PLATFORMS[:1])
    publish(index, "fast", "2.0", ["win_amd64"])
    index.add("fast", "2.0", sdist=True)
    publish(index, "other", "1.0", PLATFORMS)
    publish(index, "other", "2.0", PLATFORMS[:1])
    with pytest.raises(EnvkitError, match=r"(?s)manylinux_2_17_x86_64.*win_amd64"):
        resolve(["fast", "other"], targets=[OLD_LINUX, WINDOWS])
    lock = resolve(["fast", "other"], targets=[OLD_LINUX, WINDOWS], allow_split=True)
    assert selected(lock, OLD_LINUX) == {"fast": "1.0", "other": "1.0"}
    assert selected(lock, WINDOWS) == {"fast": "2.0", "other": "1.0"}
    assert codes(lock.report, "warning") == ["version-split"]


def test_a_lock_for_another_machine_is_refused(index):
    publish(index, "fast", "1.0", PLATFORMS[1:])
    lock = resolve(["fast"], targets=[NEW_LINUX])
    with pytest.raises(EnvkitError, match=r"(?s)lock-uncovered.*needs glibc 2\.34"):
        lock.select(OLD_LINUX)
    with pytest.raises(EnvkitError, match=r"It was made for Python 3\.11 on manylinux_2_34_x86_64"):
        lock.select(WINDOWS)


@pytest.mark.integration
def test_the_same_inputs_give_the_same_bytes_in_any_folder(index, tmp_path):
    index.add("lib")
    make_wheel("a/wheels", "local", requires=["lib"])
    make_wheel("a", "direct")
    make_project("a/project", "project")
    Path("a/requirements.in").write_text("local\n./direct-1.0-py3-none-any.whl\n-e ./project\n")
    shutil.copytree("a", "b é")
    for folder in ("a", "b é"):
        assert envkit("lock", "requirements.in", "-f", "wheels", cwd=folder).returncode == 0
    text = Path("a/pylock.toml").read_text()
    assert text == Path("b é/pylock.toml").read_text()
    assert str(tmp_path) not in text
    assert str(tmp_path) not in resolve("a/pylock.toml", find_links="a/wheels").dumps()
    Lock.read("a/pylock.toml").write("pylock.toml")
    assert 'path = "a/wheels/local-1.0-py3-none-any.whl"' in Path("pylock.toml").read_text()
    assert Lock.read("pylock.toml").sources == (tmp_path / "a" / "requirements.in",)


@pytest.mark.integration
def test_locking_again_keeps_pins_and_targets_and_prints_changes(index):
    index.add("a")
    index.add("b")
    Path("requirements.in").write_text("a\nb\n")
    envkit("lock", "requirements.in", "--python", "3.9", "--platform", "win32", "--platform", "win_amd64")
    first = Path("pylock.toml").read_bytes()
    for name in "abc":
        index.add(name, "2.0")
    assert "none changed" in envkit("lock", "requirements.in").stdout
    assert Path("pylock.toml").read_bytes() == first
    assert "~ a 1.0 -> 2.0" in envkit("lock", "pylock.toml", "--upgrade-package", "A").stdout
    Path("requirements.in").write_text("b\nc\n")
    assert json.loads(envkit("lock", "pylock.toml", "--upgrade", "--json").stdout)["changes"] == [
        {"name": "a", "old": "2.0", "new": None},
        {"name": "b", "old": "1.0", "new": "2.0"},
        {"name": "c", "old": None, "new": "2.0"},
    ]
    assert [target.platform for target in Lock.read("pylock.toml").targets] == ["win32", "win_amd64"]


def test_locking_again_without_the_private_index_still_uses_it(index, make_index):
    private = make_index()
    private.add("ours", "0.1")
    index.add("ours", "9.0")
    Path("requirements.in").write_text("ours\n")
    envkit("lock", "requirements.in", "--extra-index-url", private.url)
    assert "none changed" in envkit("lock", "requirements.in", "--upgrade").stdout


def test_a_build_that_the_driver_cannot_run_warns_when_locked_and_fails_a_check(index):
    index.add("torch", "2.1.0+cu121")
    Path("requirements.in").write_text("torch\n")
    target = ["--platform", "manylinux_2_28_x86_64", "--cuda-driver", "470.82.01"]
    assert "warning[driver-too-old]" in envkit("lock", "requirements.in", *target).stdout
    checked = envkit("check", "pylock.toml", *target)
    assert (checked.returncode, "error[driver-too-old]" in checked.stdout) == (1, True)


def test_a_failed_lock_leaves_the_old_file_whole(index):
    index.add("a")
    Path("requirements.in").write_text("a\n")
    envkit("lock", "requirements.in")
    before = Path("pylock.toml").read_bytes()
    Path("requirements.in").write_text("a==7\n")
    result = envkit("lock", "requirements.in")
    assert (result.returncode, "no-such-version" in result.stderr) == (1, True)
    assert Path("pylock.toml").read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 1", "format = 2", "upgrade envkit"),
        ('lock-version = "1.0"', 'lock-version = "2.0"', "upgrade envkit"),
        ('python = "3', 'pyhton = "3', "damaged"),
        ("[[packages]]", "<<<<<<< HEAD\n[[packages]]", "not valid TOML"),
        ("hashes", "hushes", "not a valid lock"),
    ],
)
def test_a_damaged_or_newer_lock(index, old, new, words):
    index.add("a")
    Path("pylock.toml").write_text(resolve(["a"]).dumps().replace(old, new))
    with pytest.raises(InputError, match=words):
        Lock.read("pylock.toml")


@pytest.mark.parametrize(
    "installer", ["uv", "pip", pytest.param("old pip", marks=pytest.mark.registry, id="old-pip-from-the-export")]
)
@pytest.mark.integration
def test_other_installers_take_the_lock(make_index, installer):
    index = make_index(as_html=True)
    index.add("lib", requires=["winlib; os_name == 'nt'"])
    index.add("winlib", tag="py3-none-win_amd64")
    make_wheel("wheels", "local", requires=["lib"])
    base = python("3.8") if installer == "old pip" else sys.executable
    version = "3.8" if installer == "old pip" else Target().python
    targets = [Target(version), Target(version, "win_amd64")]
    lock = resolve(["local"], targets=targets, index_url=index.url, find_links="wheels")
    lock.write("pylock.toml")
    lock.write("pins.txt")
    uv, env = find_uv_bin(), Path("env/bin/python").absolute()
    subprocess.run([uv, "venv", "-q", "--python", base, "env"], check=True)
    if installer == "old pip":
        subprocess.run([uv, "pip", "install", "-q", "--python", env, "pip==20.1.1"], check=True)
    command = {
        "uv": [uv, "pip", "install", "--python", env, "-r", "pylock.toml"],
        "pip": [sys.executable, "-m", "pip", "--python", env, "install", "-r", "pylock.toml"],
        "old pip": [env, "-m", "pip", "install", "--require-hashes", "-r", "pins.txt"],
    }
    subprocess.run(command[installer], check=True)
    subprocess.run([env, "-c", "import local, lib"], check=True)


@pytest.mark.registry
def test_a_real_ml_stack_has_one_set_for_four_platforms():
    lock = resolve(REPOSITORY / "tests/benchmarks/workloads/ml.in", targets=FLEET)
    assert all(len(versions) == 1 for versions in lock.versions.values())
    assert all(package.wheels for target in FLEET for package in lock.select(target))
    assert "numpy" in [finding.subject for finding in lock.report.findings if finding.code == "held-back"]


def test_a_package_need_fit_only_the_targets_that_come_to_require_it(index):
    publish(index, "winapi", "1.0", ["win_amd64"])
    index.add("app", "1.0")
    index.add("app", "2.0", requires=["winapi"])
    index.add("tool", "1.0")
    index.add("tool", "2.0", requires=["winapi; sys_platform == 'win32'"])
    lock = resolve(["app", "tool"], targets=[NEW_LINUX, WINDOWS])
    assert selected(lock, NEW_LINUX) == {"app": "1.0", "tool": "2.0"}
    assert selected(lock, WINDOWS) == {"app": "1.0", "tool": "2.0", "winapi": "1.0"}


@pytest.mark.parametrize("limit", ["lib<2", "lib==1.0"])
def test_a_constraint_binds_only_the_targets_of_its_marker(index, limit):
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    Path("limits.txt").write_text(f"{limit}; sys_platform == 'win32'")
    for line, version in (("lib; sys_platform == 'linux'", "2.0"), ("lib", "1.0")):
        assert selected(resolve([line, "-c limits.txt"], targets=[NEW_LINUX, WINDOWS]), NEW_LINUX) == {"lib": version}
