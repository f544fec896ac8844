"""The variables of an active conda environment. This is on the reuse path.

What the activation scripts do is remembered, with a placeholder wherever they pass a caller's variable on. A record
serves every caller for whom the same of those variables are set, and whose tested variables have the same values.
"""

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envkit._model import caller
from envkit._store.entries import Notes
from envkit._store.inventory import digest_of, file_sha256

Effect = Mapping[str, str | None]  # None unsets a variable


class Reach(NamedTuple):
    """What some scripts depend on.

    Attributes:
        files: The hash of each script, and of each file that they source.
        passed: The variables that they only copy, or ask whether they are set.
        tested: Those whose values may decide what they do.
        per_machine: Whether they ask about the machine.
    """

    files: Mapping[str, str]
    passed: Sequence[str]
    tested: Sequence[str]
    per_machine: bool

    def note_for(self, environ: Mapping[str, str]) -> str:
        """The name of the record that serves a caller."""
        states = [(name, bool(environ[name])) for name in self.passed if name in environ]
        values = [(name, environ[name]) for name in self.tested if name in environ]
        return f"activation-{digest_of(sorted(self.files.items()), states, values, self.per_machine and _host())}"


def activation_variables(prefix: str) -> dict[str, str]:
    """What `conda activate` sets without a shell: the packages' variables, then the environment's own."""
    variables: dict[str, str] = {}
    for path in [*_files(prefix, "env_vars.d", ".json"), os.path.join(prefix, "conda-meta", "state")]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError), open(path, "rb") as file:
            read = json.loads(file.read())
            variables |= {k: str(v) for k, v in (read if path.endswith(".json") else read["env_vars"]).items()}
    return {name: value for name, value in variables.items() if value != "***unset***"}  # conda's mark of a removal


def activation_scripts(prefix: str) -> list[str]:
    return _files(prefix, "activate.d", ".bat" if sys.platform == "win32" else ".sh")


def recalled_effect(prefix: str, environ: Mapping[str, str], notes: Notes) -> Effect | None:
    """What the scripts would change in `environ`; None if only running them can tell."""
    if not activation_scripts(prefix):
        return {}
    reach = recalled_reach(prefix, notes)
    try:
        return filled(json.loads(notes.read(reach.note_for(environ)) or b""), environ) if reach else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def recalled_reach(prefix: str, notes: Notes) -> Reach | None:
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        reach = Reach(*json.loads(notes.read(reach_note(prefix)) or b""))
        if all(file_sha256(path) == known for path, known in reach.files.items()):
            return reach
    return None


def reach_note(prefix: str) -> str:
    return f"activation-{digest_of(activation_scripts(prefix))}"


def filled(template: Effect, environ: Mapping[str, str]) -> Effect:
    """A placeholder is a name between two NULs, which no variable can hold."""
    return {
        name: text and re.sub("\0([^\0]+)\0", lambda match: environ[match[1]], text) for name, text in template.items()
    }


def _files(prefix: str, folder: str, suffix: str) -> list[str]:
    folder = os.path.join(prefix, "etc", "conda", folder)
    try:
        return [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(suffix)]
    except OSError:
        return []


def _host() -> str:
    if sys.platform == "win32":
        return caller.environ().get("COMPUTERNAME", "")
    return os.uname().nodename
