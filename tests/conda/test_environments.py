"""Real packages from conda-forge."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import yaml

from envkit import (
    EnvkitError,
    Lock,
    Target,
    bundle,
    capture,
    check_lock,
    compare,
    ensure_env,
    explain,
    list_envs,
    prune,
    resolve,
)
from tests.bundles.conftest import digest_with_no_network, heavy_imports_of_a_reuse
from tests.conda.conftest import write_environment
from tests.support.machine import codes, envkit
from tests.support.packages import make_project

pytestmark = pytest.mark.registry


def entries(path="conda-lock.yml"):
    return {entry["name"]: entry for entry in yaml.safe_load(Path(path).read_text())["package"]}


def test_the_lock_is_a_standard_one_and_pip_adds_only_what_conda_lacks(locked):
    reading = "from pathlib import Path; from conda_lock.lockfile import parse_conda_lock_file as parse\n"
    subprocess.run([sys.executable, "-c", f"{reading}parse(Path('conda-lock.yml'))"], check=True)
    assert [name for name, entry in entries().items() if entry["manager"] == "pip"] == ["python-dateutil"]
    assert entries()["six"]["manager"] == "conda"
    assert "pywin32" not in entries()
    assert check_lock(locked).ok


def test_an_environment_is_built_reused_leased_captured_and_mended(locked, monkeypatch, caplog):
    monkeypatch.setenv("PATH", "/nowhere")  # no conda program
    code = "import os, ssl, six, dateutil, sys; print(os.environ['MODE'], sys.prefix == os.environ['CONDA_PREFIX'])"
    with ensure_env(locked, smoke="pip --version") as env:
        assert env.origin == "built"
        assert env.run(["python", "-c", code], capture_output=True, text=True).stdout == "fast True\n"
        assert heavy_imports_of_a_reuse(locked) == []
        assert prune(all=True, dry_run=True) == []
        assert compare(locked, env).ok
        assert ensure_env("environment.yml", prebuilt=env.path).origin == "prebuilt"
        captured = capture(env.python)
        assert not captured.report.findings
        captured.write("captured.yml")
        assert {k: v["url"] for k, v in entries("captured.yml").items()} == {k: v["url"] for k, v in entries().items()}

        six = next(env.path.glob("lib/python3.11/site-packages/six.py"))
        original = six.read_text()
        assert six.stat().st_nlink == 1
        six.write_text("edited")
        assert codes(compare(locked, env), "error") == ["package-content"]
        archive = next(Path(os.environ["XDG_CACHE_HOME"]).glob("envkit/conda-1/*/six-*"))
        archive.write_bytes(b"damaged")
        with ensure_env(locked) as mended:
            assert (mended.origin, six.read_text()) == ("built", "edited")
            assert (mended.path / six.relative_to(env.path)).read_text() == original
    assert "six.py was changed" in caplog.text
    assert f"{archive} was damaged" in caplog.text


def test_a_build_that_is_killed_leaves_nothing_that_is_handed_out(locked):
    builder = subprocess.Popen([sys.executable, "-m", "envkit", "ensure", locked])
    while not any(Path(os.environ["ENVKIT_STORE"]).glob("v1/entries/*/0/lib")):
        assert builder.poll() is None
        time.sleep(0.01)
    builder.send_signal(signal.SIGKILL)  # its child installs on, and holds the build lock until it is done
    builder.wait()
    with ensure_env(locked, verify="hash") as env:
        assert (env.origin, [entry.complete for entry in list_envs()]) == ("built", [True])
        assert not list(env.path.parent.glob("*.unpacked"))
        assert env.run(["python", "-c", "import dateutil.parser, sqlite3"]).returncode == 0


def test_a_bundle_of_conda_packages_needs_no_network(locked):
    assert envkit("bundle", locked, "-o", "job.envkit").returncode == 0
    with ensure_env(locked) as online:
        assert digest_with_no_network("job.envkit") == online.fingerprint().digest


def test_an_environment_file_is_solved_once_with_a_local_project_and_an_index(conda_forge, index, monkeypatch):
    index.add("left", "1.0", requires=["six<1.17"])
    index.add("left", "0.9", requires=["six[fast]"])
    index.add("six", "1.17.0", requires=["never-wanted", "speedup ; extra == 'fast'"], extras=["fast"])
    index.add("speedup")
    make_project("project", "mine")
    monkeypatch.delenv("PIP_INDEX_URL")
    write_environment("six=1.17.0", {"pip": [f"--index-url {index.url}", "left", "-e ./project"]})
    with ensure_env("environment.yml", python="3.11") as env:
        code = "import left, mine, speedup, sys; print(left.__version__, sys.version_info[1], mine.__file__)"
        said = env.run(["python", "-c", code], capture_output=True, text=True).stdout.split()
    assert said == ["0.9", "11", str(Path("project/src/mine/__init__.py").resolve())]
    Path("environment.yml").write_text("# a remark\n" + Path("environment.yml").read_text())
    monkeypatch.setenv("PATH", "/nowhere")
    assert ensure_env("environment.yml", python="3.11").origin == "reused"
    with pytest.raises(EnvkitError) as error:
        ensure_env("environment.yml", python="3.11", refresh=True)
    assert codes(error.value.report) == ["conda-missing"]


def test_locking_again_keeps_the_pins_and_the_targets_glibc(conda_forge):
    write_environment("python=3.11", "six=1.16", "iniconfig")
    assert envkit("lock", "environment.yml", "--platform", "manylinux_2_12_x86_64").returncode == 0
    assert all("2.17" not in entry["dependencies"].get("__glibc", "") for entry in entries().values())
    write_environment("python=3.11", "six")
    result = envkit("lock", "conda-lock.yml", "--json")
    assert [(change["name"], change["new"]) for change in json.loads(result.stdout)["changes"]] == [("iniconfig", None)]
    assert Lock.read("conda-lock.yml").targets[0].platform == "manylinux_2_12_x86_64"


@pytest.mark.parametrize(
    ("dependencies", "code"),
    [
        (["python=3.11", "sixx"], "no-such-project"),
        (["python=3.8.5", "numpy>=2"], "conflict"),
        (["python=3.11", "pytorch=*=cuda*"], "driver-too-old"),
    ],
)
def test_a_solvers_failure_is_a_finding(conda_forge, dependencies, code):
    with pytest.raises(EnvkitError) as error:
        resolve(write_environment(*dependencies), targets=[Target(platform="manylinux_2_28_x86_64")])
    assert codes(error.value.report) == [code]


def test_the_pip_section_cannot_replace_what_conda_provides(conda_forge, index):
    index.add("six", "1.17.0")
    with pytest.raises(EnvkitError, match=r"conda provides six 1.16.0, and the pip section needs six==1.17.0 \(env"):
        resolve(write_environment("python=3.11", "six=1.16.0", {"pip": ["six==1.17.0"]}))


def test_a_channel_that_does_not_answer_is_not_a_missing_package(conda_forge, make_index):
    write_environment("python", channels=[make_index(login=("user", "password")).url])
    result = envkit("lock", "environment.yml")
    assert (result.returncode, "error[index-unreachable]" in result.stderr) == (3, True), result.stderr


def test_the_exact_python_from_head_to_worker(conda_forge, index):
    index.add("left")
    Path("requirements.txt").write_text("left")
    refused = envkit("ensure", "requirements.txt", "--python", "3.8.5")
    assert (refused.returncode, "--fetch-python" in refused.stderr, list_envs()) == (1, True, [])
    missing = envkit("ensure", "requirements.txt", "--python", "3.8.7", "--fetch-python")
    assert "3.8.6, 3.8.8" in missing.stderr

    head = ensure_env("requirements.txt", python="3.8.6", fetch_python=True)
    with ensure_env("requirements.txt", python="3.8.5", fetch_python=True) as worker:
        assert codes(compare(head, worker), "error") == ["python-patch"]
    assert sorted(entry.python for entry in prune(all=True)) == ["3.8.5", "3.8.5"]  # the head's Python is kept
    head.fingerprint().write("head.json")
    options = {"python": "head.json", "fetch_python": True, "store": "worker"}
    assert ensure_env("requirements.txt", **options).fingerprint().digest == head.fingerprint().digest
    assert heavy_imports_of_a_reuse("requirements.txt", **options) == []

    assert envkit("bundle", "requirements.txt", "--python", "head.json", "--fetch-python", "-o", "job.envkit").stdout
    assert digest_with_no_network("job.envkit") == head.fingerprint().digest

    head.close()
    shutil.rmtree(head.python.resolve().parents[1] / "lib/python3.8/json")
    mended = ensure_env("requirements.txt", python="3.8.6", fetch_python=True, offline=True)
    assert mended.run(["python", "-c", "import json, left"]).returncode == 0


def test_the_hosts_own_patch_is_honoured_when_it_is_asked_for(conda_forge, monkeypatch):
    monkeypatch.setattr("envkit._model.target._own_python", lambda: "3.11.7")
    write_environment("python=3.11")
    asked = Target("3.11.7", "manylinux_2_28_x86_64")
    assert resolve("environment.yml", targets=[asked]).pins["python"] == ["3.11.7"]
    assert resolve("environment.yml", targets=[Target(platform=asked.platform)]).pins["python"] != ["3.11.7"]
    Path("requirements.txt").touch()
    with zipfile.ZipFile(bundle("requirements.txt", "job.envkit", target=asked)) as archive:
        assert json.loads(archive.read("bundle.json"))["python"] == "3.11.7"


def test_explain_judges_an_environment_file_and_its_pip_section(conda_forge):
    linux = Target(platform="manylinux_2_28_x86_64")
    assert explain(write_environment("python=3.11", "six", {"pip": ["python-dateutil"]}), target=linux).ok
    assert codes(explain(write_environment("python=3.11", "six=0.0.99"), target=linux)) == ["no-such-version"]
    report = explain(write_environment("python=3.11", {"pip": ["open3d==0.15.2"]}), target=linux)
    assert codes(report, "error") == ["python-too-new"]


def test_the_processor_decides_which_builds_conda_offers(conda_forge):
    write_environment("python=3.12", "_x86_64-microarch-level")
    for level, version in ((None, "1"), ("x86-64-v3", "3")):
        lock = resolve("environment.yml", targets=[Target(platform="manylinux_2_28_x86_64", cpu_level=level)])
        assert lock.pins["_x86_64-microarch-level"] == [version]
