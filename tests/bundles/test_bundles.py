import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from envkit import EnvkitError, InputError, Target, bundle, ensure_env, fingerprint, resolve
from tests.bundles.conftest import digest_with_no_network, heavy_imports_of_a_reuse
from tests.support.machine import codes, envkit
from tests.support.packages import make_project


def wheels(path):
    with zipfile.ZipFile(path) as archive:
        return sorted(name.removeprefix("wheels/") for name in archive.namelist() if name.endswith(".whl"))


@pytest.mark.integration
def test_a_bundle_builds_with_no_network_to_the_digest_of_an_online_build(index):
    index.add("left", requires=["right"], scripts={"left": "left:main"})
    index.add("right", sdist=True)
    make_project("project", "mine")
    Path("requirements.txt").write_text("left\n./project\n")
    result = envkit("bundle", "requirements.txt", "-o", "job.envkit", "--json")
    assert json.loads(result.stdout) == {"path": os.path.abspath("job.envkit"), "size": os.path.getsize("job.envkit")}
    assert [name.split("-")[0] for name in wheels("job.envkit")] == ["left", "mine", "right"]
    assert sorted(os.listdir()) == ["job.envkit", "project", "requirements.txt"]
    online = ensure_env("requirements.txt").fingerprint().digest
    shutil.rmtree("project")
    assert digest_with_no_network("job.envkit") == online


@pytest.mark.integration
def test_a_bundle_of_a_lock_is_repeatable_and_shares_its_environment(index):
    index.add("left")
    lock = resolve(["left"])
    index.add("left", "2.0")
    assert bundle(lock, "a.envkit").read_bytes() == bundle(lock, "b.envkit").read_bytes()
    built = ensure_env("a.envkit")
    assert (built.origin, sorted(os.listdir(built.path.parent))[:2]) == ("built", ["0", "0.lease"])
    assert not (built.path.parent / "0.wheels").exists()
    assert ensure_env(lock).path == built.path


def test_a_reuse_does_not_open_the_bundle(index, monkeypatch):
    index.add("left")
    ensure_env(bundle(["left"], "job.envkit"))
    assert heavy_imports_of_a_reuse("job.envkit") == []
    monkeypatch.delattr("envkit.environments.inputs.file_sha256")
    monkeypatch.delattr("zipfile.ZipFile")
    assert ensure_env("job.envkit").origin == "reused"


def test_a_repository_becomes_a_wheel():
    git = ["git", "-C", make_project("project", "mine"), "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], check=True)
    assert wheels(bundle([f"mine @ git+{Path('project').resolve().as_uri()}"], "job.envkit")) == [
        "mine-1.0-py3-none-any.whl"
    ]


def test_a_bundle_for_another_platform(index):
    index.add("left", tag="py3-none-win_amd64", requires=["right ; os_name == 'nt'"])
    index.add("left", tag="py3-none-manylinux_2_17_x86_64")
    index.add("right", sdist=True)
    Path("requirements.txt").write_text("left")
    assert envkit("bundle", "requirements.txt", "--platform", "win_amd64", "-o", "job.envkit").returncode == 0
    assert wheels("job.envkit") == ["left-1.0-py3-none-win_amd64.whl", "right-1.0-py3-none-any.whl"]
    with pytest.raises(EnvkitError) as error:
        ensure_env("job.envkit")
    assert set(codes(error.value.report)) == {"lock-uncovered"}


def test_a_lock_for_one_foreign_target_needs_no_flags(index):
    index.add("left", tag="cp39-cp39-win_amd64")
    resolve(["left"], targets=[Target("3.9", "win_amd64")]).write("pylock.toml")
    assert wheels(bundle("pylock.toml", "job.envkit")) == ["left-1.0-cp39-cp39-win_amd64.whl"]


@pytest.mark.parametrize("system", ["manylinux_2_5_{}", "musllinux_1_2_{}", "macosx_14_0_arm64"])
def test_compiled_code_that_would_not_run_on_the_target_is_refused(index, system):
    arch = Target().system.arch
    index.add("native", sdist=True, tag=f"py3-none-linux_{arch}")
    with pytest.raises(EnvkitError) as error:
        bundle(["native"], "job.envkit", target=Target(platform=system.format(arch)))
    assert (codes(error.value.report), os.listdir()) == (["source-build"], [])


def test_compiled_code_is_built_for_a_machine_like_this(index):
    index.add("native", sdist=True, tag=f"py3-none-linux_{Target().system.arch}")
    assert ensure_env(bundle(["native"], "job.envkit")).run(["python", "-c", "import native"]).returncode == 0


@pytest.mark.integration
def test_the_python_that_was_asked_for_is_never_substituted(index):
    index.add("left")
    version = Target().python_version
    other = str(version._replace(patch=version.patch + 50))
    with pytest.raises(EnvkitError, match="make the bundle with --fetch-python"):
        ensure_env(bundle(["left"], "job.envkit", python=other))
    fingerprint(quick=True).write("head.json")
    with pytest.raises(EnvkitError, match=f"the bundle is for Python {other}"):
        ensure_env("job.envkit", python="head.json")
    assert ensure_env(bundle(["left"], "job.envkit", python="head.json")).origin == "built"


def test_a_file_that_is_no_bundle_is_not_overwritten():
    Path("requirements.txt").write_text("# nothing")
    for output in ("requirements.txt", "missing/job.envkit"):
        with pytest.raises(InputError):
            bundle("requirements.txt", output)
    assert Path("requirements.txt").read_text() == "# nothing"


@pytest.mark.integration
def test_pip_is_seeded_with_no_index_and_no_false_alarm(index, caplog):
    index.add("left")
    env = ensure_env(bundle(["left"], "job.envkit"), seed_pip=True)
    assert env.run(["pip", "--version"]).returncode == 0
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
