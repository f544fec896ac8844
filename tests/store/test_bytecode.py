"""A `.pyc` that a full disk cut short."""

import os
import subprocess
import sys
import time

import pytest

from tests.environments.helpers import ensured, output, site
from tests.support.machine import python

LONG = "".join(f"value_{number} = {number}\n" for number in range(900))
# The limit makes a write stop short, as a full disk does.
CRAMPED = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); import alpha.{}"


@pytest.fixture
def alpha(index):
    index.add("alpha", files={"alpha/first.py": LONG, "alpha/later.py": LONG})


def imports(env, module):
    return subprocess.run([env.python, "-c", f"import alpha.{module}"], capture_output=True).returncode == 0


@pytest.mark.parametrize("version", [None, pytest.param("3.8", marks=pytest.mark.integration)])
def test_the_next_reuse_mends_it(alpha, version, caplog):
    options = {"python": python(version) if version else sys.executable}
    env = ensured(["alpha"], **options)
    for module in ("first", "later"):  # in a new __pycache__, and in one that was checked before
        time.sleep(0.01)
        output(env, CRAMPED.format(module))
        if imports(env, module):  # a Python that notices
            os.truncate(next(site(env).glob(f"alpha/__pycache__/{module}.*")), 4096)
        assert not imports(env, module)
        assert ensured(["alpha"], **options).origin == "reused"
        assert imports(env, module)
    assert (caplog.text.count("cut short"), len(list(site(env).glob("alpha/__pycache__/*")))) == (2, 3)


def test_hashing_finds_it_however_it_came_about(alpha):
    env = ensured(["alpha"], compile_bytecode=True)
    ensured(["alpha"], compile_bytecode=True)
    os.truncate(next(site(env).glob("alpha/__pycache__/first.*")), 1001)
    assert not imports(env, "first")
    assert ensured(["alpha"], compile_bytecode=True, verify="hash").origin == "reused"
    assert imports(env, "first")
