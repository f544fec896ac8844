"""The shell code for workers, put together from the files in shell/."""

import functools
import shlex
from collections.abc import Mapping
from pathlib import Path


@functools.cache
def shell_code(*names: str) -> str:
    """Those files without their comments and indents: every start of a pack reads this text."""
    texts = (Path(__file__).with_name("shell").joinpath(f"{name}.sh").read_text("ascii") for name in names)
    lines = (line.strip() for text in texts for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


def worker_shell() -> str:
    """The functions that check a machine and fill its store. Running this text only defines them."""
    return shell_code("fail", "owners", "python", "machine", "store")


def assignments(variables: Mapping[str, object]) -> str:
    return "".join(f"ek_{name}={shlex.quote(str(value))}\n" for name, value in variables.items())
