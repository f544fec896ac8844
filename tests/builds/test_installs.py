import os
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import bundle, resolve
from tests.environments.helpers import ensured, version


def test_a_missing_find_links_folder_does_not_stop_an_install(index):
    index.add("alpha", sdist=True)
    assert version(ensured(resolve(["alpha"]), find_links="gone")) == "1.0"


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
