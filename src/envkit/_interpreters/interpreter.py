"""An interpreter, as it describes itself."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from envkit._model.errors import failure
from envkit._model.process import run_to_end
from envkit._model.target import PythonVersion, Target

_PROBE = Path(__file__).parents[1] / "_probe.py"
_TIMEOUT = 60


@dataclass(frozen=True)
class Interpreter:
    """A Python on this machine, as `find_interpreter` returns it.

    Attributes:
        executable: The program, as asked for, so a venv's python stays that.
        base_executable: The installation's own program, behind any venv.
        prefix: The environment's folder.
        target: This machine as the interpreter sees it.
        identity_files: The files that change when the installation is swapped for another.
    """

    executable: Path
    base_executable: Path
    prefix: Path
    version: PythonVersion
    target: Target
    identity_files: tuple[Path, ...]


def inspect(executable: Path) -> tuple[Interpreter, str | None]:
    """Run an interpreter; return what it is, and the version of its pip."""
    try:
        result = run_to_end(
            [executable, "-E", "-B", _PROBE, "--machine"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
            check=False,
        )
    except OSError as error:
        raise failure("python-not-found", str(executable), f"{executable} does not start: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise failure("probe-failed", str(executable), f"{executable} did not answer in {_TIMEOUT} seconds") from None
    try:
        # A wrapper script or a sitecustomize may print lines of its own.
        facts = json.loads(next((line for line in result.stdout.split("\n") if '"base_executable"' in line), ""))
        target = Target(facts["python"], facts["platform"], abi=facts["abi"], markers=facts["markers"])
    except (ValueError, KeyError, TypeError):
        said = "".join(f"\n{line[:200]}" for line in result.stderr.strip().splitlines()[-3:])
        message = f"{executable} is not a working Python, version 3.6 or later{said}"
        raise failure("python-not-found", str(executable), message) from None
    base = Path(os.path.realpath(facts["base_executable"]))
    library = [Path(os.path.realpath(facts["libpython"]))] if facts["libpython"] else []
    # For a shim, what it started: the same shim may start another Python in another folder.
    started = Path(facts["executable"]) if executable.parent.name == "shims" else executable
    return Interpreter(started, base, Path(facts["prefix"]), target.python_version, target, (base, *library)), facts[
        "pip"
    ]
