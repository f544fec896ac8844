"""envkit's own folders and temporary files."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from envkit import EnvkitError, ensure_env
from envkit._model import temporary
from envkit._model.folders import cache_folder, default_store, searchable
from envkit._model.temporary import remove_leftovers, temporary_folder
from tests.environments.helpers import write
from tests.support.machine import envkit, require
from tests.support.packages import make_wheel


@pytest.fixture
def tmp(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "tmp"


@pytest.fixture
def homeless(monkeypatch, isolated_settings):
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("ENVKIT_STORE")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)


def test_a_cache_goes_to_the_first_place_that_can_be_written(tmp, monkeypatch):
    assert cache_folder("index") == os.path.expanduser("~/.cache/envkit/index")
    monkeypatch.setenv("HOME", os.devnull)
    assert cache_folder("index") == os.path.join(os.environ["ENVKIT_STORE"], "index")
    monkeypatch.setenv("ENVKIT_STORE", os.devnull)
    assert cache_folder("index") == f"{tmp}/envkit-user-{os.geteuid()}/index"


def test_with_no_home_the_store_is_a_private_temporary_folder(tmp, homeless):
    assert Path(default_store()).parent == Path(cache_folder("index")).parent.parent == tmp
    assert os.listdir() == ["tmp"]
    os.chmod(default_store(), 0o777)
    with pytest.raises(EnvkitError, match="another user"):
        default_store()


def test_with_no_home_a_tilde_names_no_folder(tmp, homeless, monkeypatch):
    monkeypatch.setenv("ENVKIT_STORE", "~/store")
    with pytest.raises(EnvkitError, match="no home folder"):
        ensure_env(["alpha"])
    assert cache_folder("index").startswith(str(tmp))
    assert os.listdir() == ["tmp"]


def test_what_a_kill_leaves_goes_with_the_next_command(tmp):
    program = (
        "import os, sys; from envkit._model.files import replacing\n"
        "from envkit._model.temporary import temporary_folder\n"
        "with temporary_folder(), temporary_folder('.'), replacing('out.json'):\n"
        "    if sys.argv[1:]: os.kill(os.getpid(), 9)"
    )
    with temporary_folder() as in_use:
        assert subprocess.call([sys.executable, "-c", program, "die"]) == -signal.SIGKILL
        assert (len(os.listdir(tmp)), len(os.listdir())) == (2, 3)
        subprocess.check_call([sys.executable, "-c", program])
        assert (list(tmp.iterdir()), sorted(os.listdir())) == ([Path(in_use)], ["out.json", "tmp"])


def test_another_machines_temporary_files_stay_until_they_are_old(tmp, monkeypatch):
    with temporary_folder() as recent, temporary_folder() as old:
        (tmp / "envkit-notes").touch()
        for path in (old, tmp / "envkit-notes"):
            os.utime(path, (0, 0))
        monkeypatch.setattr(temporary, "machine_id", lambda: "0" * 8)
        remove_leftovers(str(tmp))
        assert set(tmp.iterdir()) == {Path(recent), tmp / "envkit-notes"}


@pytest.fixture
def spec(isolated_settings):
    tool = {"alpha/tool.py": "def main():\n    print('ran')\n"}
    make_wheel("wheels", "alpha", files=tool, scripts={"alpha": "alpha.tool:main"})
    return write("requirements.txt", "--no-index\n--find-links wheels\nalpha\n")


@pytest.mark.parametrize(
    "name", ["a:b", *(pytest.param(name, marks=pytest.mark.integration) for name in ("it's $HOME", "long/" * 80))]
)
def test_commands_run_in_the_environment_wherever_the_store_is(spec, name):
    with ensure_env(spec, store=name, seed_pip="$" in name) as env:
        for command in (["python", "-c", "import alpha"], ["alpha"], *([["pip", "--version"]] if "$" in name else [])):
            env.run(command, check=True)
    with ensure_env(spec, prebuilt=env.path, seed_pip="$" in name) as prebuilt:
        assert prebuilt.origin == "prebuilt"
        prebuilt.run(["python", "-c", "import alpha"], check=True)


def test_a_colon_with_nowhere_to_link_from_is_refused(tmp_path, monkeypatch):
    os.mkdir("t:mp")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "ca:che"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "t:mp"))
    with pytest.raises(EnvkitError, match="PATH cannot hold"):
        searchable("/a:b/bin")


@pytest.mark.integration
def test_run_says_that_it_has_nowhere_to_link_from(tmp_path, monkeypatch):
    os.mkdir("t:mp")
    write("requirements.txt", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "ca:che"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "t:mp"))
    for _ in ("built", "reused"):
        result = envkit("run", "requirements.txt", "--store", "a:b", "--", "python", "-V")
        assert (result.returncode, "PATH cannot hold" in result.stderr) == (78, True)


@pytest.mark.parametrize("home", [None, pytest.param("/proc", marks=pytest.mark.integration)])
def test_a_job_with_no_home_that_it_can_write(index, tmp, home):
    as_a_stranger = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]
    require(shutil.which("unshare") and not subprocess.call([*as_a_stranger, "true"]), "no user namespaces")
    index.add("alpha")
    write("requirements.txt", "alpha\n")
    unset = ("HOME", "ENVKIT_STORE", "UV_NO_CONFIG")
    environ = {name: value for name, value in os.environ.items() if name not in unset}
    environ |= {"PIP_CONFIG_FILE": "absent.conf", "PIP_EXTRA_INDEX_URL": index.url}  # so that the user's is looked for
    store = ["--store", str(tmp / "store")] if home else []
    for words in (
        ["bundle", "requirements.txt", "-o", "a.envkit"],
        ["run", "a.envkit", *store, "--", "python", "-c", "import alpha"],
    ):
        command = [*as_a_stranger, sys.executable, "-m", "envkit", *words]
        subprocess.run(command, env=environ | ({"HOME": home} if home else {}), check=True)
    assert sorted(os.listdir()) == ["a.envkit", "requirements.txt", "tmp"]
