"""Workers that are folders: each has a home of its own, and is reached through a script."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fingerprints.environments import program
from tests.support.packages import make_project, make_wheel

PYTHON = os.path.realpath(sys._base_executable)


def worker(name, through='"$@"'):
    """`through` runs the command, `"$@"`. What the worker is sent is added to NAME.input."""
    home = Path(f"{name}'s home").absolute()
    home.mkdir(exist_ok=True)
    variables = f'HOME="{home}" TMPDIR="{home}" PATH={os.path.dirname(PYTHON)}:{os.defpath}'
    return [str(program(name, f'export {variables}; unset ENVKIT_STORE; cd; tee -a "$0.input" | {through}'))]


def launcher(*workers):
    """As srun does, give all the workers one input, and label each one's lines."""
    pipes = [f"pipe{number}" for number in range(len(workers))]
    starts = [f'{one[0]} "$@" < {pipe} | sed -u "s/^/{pipe}: /" &' for pipe, one in zip(pipes, workers, strict=True)]
    lines = [f"rm -f pipe?; mkfifo {' '.join(pipes)}", *starts, f"tee {' '.join(pipes)} > /dev/null; wait"]
    return [str(program("launcher", "\n".join(lines)))]


def taken(name):
    """How many bytes the worker was sent since the last look."""
    size = os.path.getsize(f"{name}.input")
    os.unlink(f"{name}.input")
    return size


def output(python, code):
    return subprocess.check_output([python, "-c", code], text=True, env={}).strip()


@pytest.fixture
def spec(isolated_settings):
    """A megabyte of dependencies, and an editable project above them."""
    wheel = make_wheel("wheels", "big", files={"big/weights.bin": os.urandom(1_000_000)})
    make_project("app", "app")
    Path("requirements.txt").write_text(f"{wheel}\n-e ./app\n")
    return "requirements.txt"


@pytest.fixture
def flat(isolated_settings):
    """One layer, which is quick to build."""
    return [str(make_wheel("wheels", "big", files={"big/weights.bin": os.urandom(1_000_000)}))]
