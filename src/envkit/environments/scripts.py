"""The spec that a script runs under."""

import contextlib
import os
import re

from envkit._model.errors import EnvkitError
from envkit._model.files import MEGABYTE, read_text

SCRIPT_SUFFIXES = (".py", ".pyw")


def script_spec(script: str) -> str:
    """As in `uv run`: the lock of its `# /// script` block, or that block, or else the working folder."""
    with contextlib.suppress(EnvkitError):
        if not re.search(r"(?m)^# /// script[ \t]*$", read_text(script, limit=10 * MEGABYTE)):
            return os.curdir
    return lock if os.path.isfile(lock := f"{script}.lock") else script
