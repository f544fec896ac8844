"""A stand-in for an environment's `python`, for systems that take only an interpreter's path.

It leases the environment and activates it, which starting the interpreter directly would not.
"""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from envkit._model.codes import REFUSED
from envkit._store.store import Store
from envkit.environments.env import Env

# Run with -I -S: the caller's PYTHONPATH and working folder are meant for the environment's Python, not for this one.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from envkit.integrations._launcher import launch; launch(*sys.argv[2:])"
)


def launcher_script(env: Env, rebuild: Sequence[str] = ()) -> str:
    """The shell script for an environment in a store. `rebuild` is a command that brings it back after a prune."""
    command = [sys.executable, "-I", "-S", "-c", _START, str(Path(__file__).parents[2]), str(env.path)]
    return f'#!/bin/sh\nexec {shlex.join([*command, shlex.join(rebuild)])} "$@"\n'


def launch(path: str, rebuild: str, *arguments: str) -> NoReturn:
    key_folder = Path(path).parent  # STORE/FORMAT/entries/KEY
    store = Store(key_folder.parents[2])
    entry = store.find(key_folder.name, "none")
    if entry is None and rebuild:
        import subprocess

        subprocess.run(shlex.split(rebuild), stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False)
        entry = store.find(key_folder.name, "none")
    if entry is None:
        sys.stderr.write(f"envkit: the environment {path} has been removed; ensure it again\n")
        sys.exit(REFUSED)
    env = Env(entry.path, "reused", entry)
    for descriptor in env.lease_fds:
        os.set_inheritable(descriptor, True)
    os.execve(env.python, [str(env.python), *arguments], env.environ(inherit=["PYTHONPATH"]))
