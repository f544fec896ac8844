"""envkit's own folders and temporary files."""

import os
import pwd
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from envkit import EnvkitError
from envkit._model import temporary
from envkit._model.folders import cache_folder, default_store
from envkit._model.temporary import remove_leftovers, temporary_folder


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
