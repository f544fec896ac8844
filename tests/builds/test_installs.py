import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import bundle, compare, ensure_env, resolve
from tests.environments.helpers import ensured, version
from tests.support.index import _Handler
from tests.support.packages import make_wheel


@pytest.mark.integration
def test_a_missing_find_links_folder_does_not_stop_an_install(index):
    index.add("alpha", sdist=True)
    assert version(ensured(resolve(["alpha"]), find_links="gone")) == "1.0"


@pytest.mark.integration
@pytest.mark.parametrize("from_bundle", [False, True])
def test_a_home_that_cannot_be_written(index, monkeypatch, from_bundle):
    index.add("alpha", sdist=not from_bundle)
    spec = bundle(["alpha"], "job.envkit") if from_bundle else ["alpha"]
    Path("home").touch()  # not even root can make a folder in a file
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    assert version(ensured(spec)) == "1.0"


def test_threads_that_start_uv_together_find_pythons_settings_complete():
    program = "import sysconfig, envkit._uv.command; assert sysconfig._CONFIG_VARS"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("direct", [True, pytest.param(False, marks=pytest.mark.integration)])
def test_a_build_label_in_the_file_name_alone(index, direct):
    wheel = make_wheel(index.folder, "alpha", "2.8")
    wheel = index.publish("alpha", wheel.rename(wheel.with_name("alpha-2.8+cu12torch2.4-py3-none-any.whl")))
    resolve([f"alpha @ {index.file_url(wheel)}" if direct else "alpha"]).write("pylock.toml")
    assert version(ensured("pylock.toml")) == version(ensured(bundle("pylock.toml", "job.envkit"))) == "2.8"
    with ensure_env("pylock.toml") as env, ensure_env("pylock.toml", prebuilt=env.path) as adopted:
        assert (compare("pylock.toml", env).ok, adopted.origin) == (True, "prebuilt")
    with ensure_env([f"alpha @ {index.file_url(index.add('alpha', '2.8'))}"]) as other:
        assert not compare("pylock.toml", other).ok


@pytest.mark.integration
def test_a_refresh_follows_an_address_that_allowed_caching(index, monkeypatch):
    reply = _Handler.reply

    def cacheable(self, status, body=b"", headers=None):
        reply(self, status, body, {**(headers or {}), "Cache-Control": "max-age=86400"})

    monkeypatch.setattr(_Handler, "reply", cacheable)
    for mark in "12":
        lines = [f"alpha @ {index.file_url(index.add('alpha', files={'alpha/__init__.py': f'__version__ = {mark}'}))}"]
        assert version(ensured(lines, refresh=True)) == mark
