import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import InputError, Lock, UndeterminedError, capture, compare, ensure_env, fingerprint
from tests.support.machine import codes, envkit
from tests.support.packages import make_project, make_wheel


@pytest.fixture
def install(index):
    """Installs into the environment `env`, with no help from envkit."""
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, "env"], check=True)

    def run(*arguments, source=index):
        command = [find_uv_bin(), "pip", "install", "-q", "--link-mode=copy", "--python", "./env", "-i", source.url]
        subprocess.run([*command, *map(str, arguments)], check=True)

    return run


def site_packages():
    return next(Path("env").glob("lib/*/site-packages"))


def entries(lock):
    return {package.name: package for package in lock.pylock.packages}


def git(*arguments):
    command = ["git", "-C", "project", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()


@pytest.mark.integration
def test_capture_then_ensure_gives_the_same_digest(index, install):
    index.add("app", requires=["native"])
    index.add("native", tag="py3-none-any", files={"native/speed.py": "slow"})
    direct = index.add("direct")
    install("app", index.file_url(direct))
    index.add("native", tag=f"cp3{sys.version_info.minor}-none-any", files={"native/speed.py": "fast"})
    index.add("app", "2.0")

    result = envkit("capture", "--python", "env", "-o", "pylock.toml", "--json")
    assert (result.returncode, json.loads(result.stdout)["findings"]) == (0, [])
    assert entries(Lock.read("pylock.toml"))["native"].wheels[0].filename == "native-1.0-py3-none-any.whl"
    with ensure_env("pylock.toml") as rebuilt:
        assert rebuilt.fingerprint().digest == fingerprint("env").digest
    assert envkit("capture", "--python", "env").stdout == Path("pylock.toml").read_text()
    assert envkit("check", "pylock.toml").returncode == 0


def test_condas_build_paths_and_debians_artifact_are_not_copied(index, install):
    index.add("six")
    install("six", make_wheel("wheels", "pkg_resources", "0.0.0"))
    origin = {"url": "file:///home/conda/feedstock_root/build_artifacts/six_1620240208055/work", "dir_info": {}}
    (site_packages() / "six-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    lock = capture("env")
    assert list(entries(lock)) == ["six"]
    assert "feedstock" not in lock.dumps()
    assert codes(lock.report) == ["not-reproducible", "freeze-artifact"]
    assert "conda's build" in str(lock.report)


def test_an_editable_checkout_is_locked_by_its_commit(install):
    make_project("project/lib", "mine")
    Path("project/.gitignore").write_text("__pycache__\n")
    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    install("-e", "project/lib")
    assert "has no remote" in str(capture("env").report)

    git("init", "--bare", "../remote.git")
    git("remote", "add", "origin", str(Path("remote.git").absolute()))
    assert "on no branch of its remote" in str(capture("env").report)

    git("push", "origin", "HEAD")
    lock = capture("env")
    vcs = entries(lock)["mine"].vcs
    assert (codes(lock.report), vcs.commit_id, vcs.subdirectory) == ([], git("rev-parse", "HEAD"), "lib")
    with ensure_env(lock) as rebuilt:
        assert rebuilt.run(["python", "-c", "import mine"]).returncode == 0

    Path("project/lib/src/mine/__init__.py").write_text("changed = True\n")
    git("remote", "set-url", "origin", "git@example.org:team/mine.git")
    lock = capture("env")
    assert "uncommitted changes" in str(lock.report)
    assert entries(lock)["mine"].vcs.url == "ssh://git@example.org/team/mine.git"


def test_a_cuda_build_comes_with_its_index(index, make_index, install, monkeypatch):
    builds = make_index(login=("ada", "hunter2"))
    index.add("torch", "2.1.0")
    install(builds.add("torch", "2.1.0+cu121"))
    (site_packages() / "torch-2.1.0+cu121.dist-info/direct_url.json").unlink()
    lock = capture("env", extra_index_url=builds.url.replace("//", "//ada:hunter2@"))
    assert (str(entries(lock)["torch"].version), entries(lock)["torch"].index) == ("2.1.0+cu121", builds.url)
    assert "hunter2" not in lock.dumps()

    # With no index named, the build's own is asked: here, a folder that stands in for it.
    make_wheel("whl/cu121/torch", "torch", "2.1.0+cu121")
    monkeypatch.setattr("envkit.compatibility.cuda.TORCH_INDEX", Path("whl").absolute().as_uri() + "/")
    assert entries(capture("env"))["torch"].index.endswith("/whl/cu121/")

    monkeypatch.setattr("envkit.compatibility.cuda.TORCH_INDEX", f"{builds.root}/")
    assert "could not be asked" in str(capture("env").report)


def test_what_cannot_be_reproduced_is_listed(index, make_index, install):
    private = make_index()
    private.add("private")
    install("private", source=private)
    for name in ("patched", "namesake"):
        index.add(name)
    index.add("source", sdist=True)
    install("patched", "source", make_wheel("gone", "namesake", files={"mine.py": ""}), make_wheel("kept", "local"))
    shutil.rmtree("gone")
    (site_packages() / "patched/__init__.py").write_text("# edited\n")
    (site_packages() / "stray.py").touch()
    lock = capture("env")
    assert list(entries(lock)) == ["local", "patched", "source"]
    assert lock.table["left-out"] == ["namesake==1.0", "private==1.0"]
    assert {finding.subject: finding.code for finding in lock.report.findings} == {
        **dict.fromkeys(["local", "namesake", "private", "patched", "stray files"], "not-reproducible"),
        "source": "source-build",
    }


def test_a_failing_index_is_no_reason_to_leave_a_package_out(index, install):
    index.add("app")
    install("app")
    index.faults["simple"] = 403
    with pytest.raises(UndeterminedError):
        capture("env")


@pytest.mark.parametrize("member", ["alpha-1.0.dist-info/METADATA", "alpha/__init__.py"])
def test_a_wheel_that_was_published_with_a_wrong_record_is_not_called_edited(install, member):
    wheel = make_wheel("wheels", "alpha")
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) + b"\n" * (name == member) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    install("alpha", "--find-links", "wheels")
    lock = capture("env", find_links=["wheels"])
    assert lock.report.findings == ()
    if "METADATA" in member:  # which needs no wheel at hand
        assert compare(lock, "./env").ok
    (site_packages() / member).write_bytes(members[member] + b"\n")
    assert f"changed after it was installed: {member}" in str(capture("env", find_links=["wheels"]).report)


def test_a_lock_overwrites_only_its_own_kind(index, install):
    index.add("alpha")
    install("alpha")
    lock = capture("env")
    others = {
        "pyproject.toml": '[project]\nname = "app"\n',
        "ruff.toml": "line-length = 120\n",
        "train.py": "import torch\n",
        "uv.lock": "version = 1\n",
        "README.md": "# App\n",
        "LICENSE.txt": "MIT License\n\nPermission is hereby granted\n",
    }
    for name, text in others.items():
        Path(name).write_text(text)
        with pytest.raises(InputError, match="it exists, and is not a"):
            lock.write(name)
        assert Path(name).read_text() == text
    Path("requirements.txt").write_text("# the old pins\nalpha >= 0.9\nbeta[extra]\n")
    Path("job.lock").touch()
    for name in ("requirements.txt", "job.lock", "pylock.toml") * 2:
        lock.write(name)
        assert "sha256" in Path(name).read_text()


def test_the_query_of_an_address_is_kept_unless_it_is_secret(index, install):
    chosen, signed = index.file_url(index.add("chosen")), index.file_url(index.add("signed"))
    install(f"{chosen}?buildKey=b100", f"{signed}?token=s3cret-value")
    lock = capture("env")
    assert {name: entry.archive.url for name, entry in entries(lock).items()} == {"chosen": f"{chosen}?buildKey=b100"}
    assert [(one.code, one.subject) for one in lock.report.findings] == [("not-reproducible", "signed")]
    assert "s3cret" not in str(lock.report) + str(fingerprint("env").context)
