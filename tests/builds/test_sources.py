"""Archives and repositories, and the cache of what is built from them."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from envkit import bundle, resolve
from tests.builds.helpers import buildable, builds, commit, drop_environments, git, publish, value
from tests.environments.helpers import ensured, files_holding, pause, refusal, started, version, wait_for, write


def test_the_date_holds_for_the_build_that_reads_metadata(index):
    index.add("tool", "1.0", files={"tool/old.py": ""})
    index.add("tool", "2.0", uploaded="2024-01-01T00:00:00Z")
    publish(index, needs=["tool"], on_build="import tool.old", value="tool.__version__")
    assert value(ensured(["alpha"], exclude_newer="2022-01-01")) == "1.0"


@pytest.mark.registry
def test_visdom_as_of_a_date():
    lock = resolve(["visdom==0.2.4"], exclude_newer="2025-06-01")
    assert "tornado" in lock.dumps()


def test_one_build_serves_a_lock_an_install_and_a_bundle_until_it_is_damaged(index):
    publish(index)
    lock = resolve(["alpha"])
    assert version(ensured(lock)) == "1.0"
    bundle(lock, "job.envkit")
    assert builds() == ["alpha"]
    [wheel] = Path.home().glob(".cache/envkit/builds/**/*.whl")
    wheel.write_bytes(wheel.read_bytes()[:100])
    drop_environments()
    assert (version(ensured(lock)), builds()) == ("1.0", ["alpha"] * 2)


@pytest.mark.integration
def test_many_environments_at_once_compile_once(index):
    publish(index)
    names = [index.add(f"other{number}").name.partition("-")[0] for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert {version(env) for env in pool.map(lambda name: ensured(["alpha", name]), names)} == {"1.0"}
    assert builds() == ["alpha"]


@pytest.mark.integration
def test_a_killed_build_leaves_nothing_behind(index):
    publish(index, on_build=pause("building", "resume"))
    command = ("-m", "envkit", "ensure", write("requirements.txt", "alpha"))
    with started(*command):
        wait_for(Path("building").exists)
    Path("resume").touch()
    subprocess.run([sys.executable, *command], check=True)
    assert version(ensured("requirements.txt")) == "1.0"
    assert not list(Path.home().glob(".cache/envkit/builds/v1/work/*"))


@pytest.mark.integration
@pytest.mark.parametrize("variable", ["TORCH_CUDA_ARCH_LIST", "CFLAGS", "DS_BUILD_FUSED_ADAM", "MY_OWN"])
def test_a_wheel_serves_only_under_the_same_build_variables(index, monkeypatch, variable):
    publish(index, value=f"os.environ[{variable!r}]")
    monkeypatch.setenv("ENVKIT_BUILD_VARIABLES", "MY_OWN")
    for setting in ("7.0", "9.0", "7.0"):
        monkeypatch.setenv(variable, setting)
        monkeypatch.setenv("MAX_JOBS", str(len(builds())))
        drop_environments()
        assert value(ensured(["alpha"])) == setting
    assert len(builds()) == 2


@pytest.mark.integration
def test_a_token_in_an_archives_path_reaches_no_cache(index, monkeypatch):
    archive = publish(index)
    (index.folder / "t0ken-in-the-path").mkdir()
    shutil.move(archive, index.folder / "t0ken-in-the-path")
    monkeypatch.setenv("REPO_TOKEN", "t0ken-in-the-path")
    assert version(ensured([f"alpha @ {index.root}/files/${{REPO_TOKEN}}/{archive.name}"])) == "1.0"
    assert not files_holding("t0ken-in-the-path", Path.home())


@pytest.mark.integration
@pytest.mark.skipif(not os.path.isdir("/proc"), reason="reads Linux's list of processes")
def test_a_repositorys_token_is_in_no_arguments(make_index, monkeypatch):
    seen = []

    class Watching(list):
        def append(self, path):  # while git waits for the answer
            seen.extend(subprocess.run("cat /proc/[0-9]*/cmdline", shell=True, capture_output=True).stdout.split(b"\0"))

    token = os.urandom(8).hex()
    server = make_index(login=("me", f"{token}/$ x"))
    server.requests = Watching()
    commit(buildable("project"))
    git(".", "clone", "-q", "--bare", "project", server.folder / "alpha.git")
    git(server.folder / "alpha.git", "update-server-info")
    git(".", "config", "--global", "credential.helper", "store")
    address = server.root.replace("://", f"://me:{token}%2F%24%20x@")
    assert version(ensured([f"alpha @ git+{address}/files/alpha.git"])) == "1.0"
    assert any(b"remote-http" in word for word in seen)
    assert not [word for word in seen if token.encode() in word]
    assert not files_holding(token, Path.home())


@pytest.mark.integration
def test_every_way_to_name_a_commit(monkeypatch):
    code = buildable("repository/lib") / "src/alpha/__init__.py"
    commits = {}
    for name in ("tagged", "pulled", "newest"):
        code.write_text(f"__version__ = {name!r}")
        commits[name] = commit("repository")
        if name == "tagged":
            git("repository", "tag", "-am", "First", "v1")
            git("repository", "branch", "team/work")
        if name == "pulled":
            git("repository", "update-ref", "refs/pull/1/head", "HEAD")
            git("repository", "reset", "-q", "--hard", "HEAD~")
    line = f"alpha @ git+{Path('repository').resolve().as_uri()}{{}}#subdirectory=lib"
    monkeypatch.setenv("GIT_DIR", os.path.abspath("elsewhere"))  # as in a git hook
    revisions = {"@v1": "tagged", "@team/work": "tagged", "@refs/pull/1/head": "pulled", "": "newest"}
    for revision, name in {f"@{commits['newest'][:8]}": "newest", **revisions}.items():
        lock = resolve([line.format(revision)])
        assert (lock.pylock.packages[0].vcs.commit_id, version(ensured(lock))) == (commits[name], name)
    assert len(builds()) == 3
    assert "no branch, tag or commit nowhere" in refusal([line.format("@nowhere")]).message


@pytest.mark.integration
def test_a_zip_with_no_top_folder_and_an_archive_that_is_none():
    archive = shutil.make_archive("alpha-1.0", "zip", buildable("project"))
    assert version(ensured([archive])) == "1.0"
    assert refusal([f"./{write('beta-1.0.tar.gz', '<html>')}"]).code == "broken-package"


@pytest.mark.integration
def test_an_archive_of_another_package_is_refused(index):
    archive = index.add("other", sdist=True, static_metadata=True)
    lock = resolve(["other"])
    write(
        "pylock.toml",
        lock.dumps()
        .replace('name = "other"', 'name = "alpha"')
        .replace(f'name = "{archive.name}"', 'name = "alpha-1.0.tar.gz"'),
    )
    assert "gave other==1.0" in refusal("pylock.toml").message
