"""Running the functions of remote.sh on workers that have only a shell, and reading how they fail."""

import base64
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import NamedTuple, TypeVar

from envkit._model.codes import CODES
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._transport.routes import Route
from envkit._transport.sessions import GARBLED, Answer, Sessions
from envkit.fingerprints.probing import last_words
from envkit.shipping.portable.worker import shell_code

Parsed = TypeVar("Parsed")


class Refusal(NamedTuple):
    """Why a worker that answered could not do as it was asked."""

    code: str
    message: str
    fixes: tuple[str, ...] = ()


class WorkerShell:
    """`library` is the shell of a portable environment, or its functions alone. The rest are the workers' own."""

    def __init__(self, library: str, store: StrPath | None = None, python: StrPath | None = None) -> None:
        settings = {"ENVKIT_STORE": store, "ENVKIT_PYTHON": python}
        exports = [f"export {name}={_path(str(value))}\n" for name, value in settings.items() if value is not None]
        self._start = "".join([*exports, library, shell_code("remote")])

    def ask(
        self,
        sessions: Sessions[Answer],
        route: Route,
        command: Iterable[str],
        variables: Mapping[str, str],
        data: Iterable[bytes] = (),
    ) -> list[tuple[str, Answer | str]]:
        """Run `command` at the end of the route, with `data` as its input."""
        variables = {**variables, "ek_shared_input": "" if route.host else "yes"}
        assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        script = f"{self._start}{assignments}ek_attempt {shlex.join(command)}\n".encode(errors="surrogateescape")
        # A shell that took its script from standard input would read on into the data.
        start = f'eval "$(dd bs={len(script)} count=1 iflag=fullblock 2>/dev/null)"'
        return sessions.ask(route.command("sh", "-c", start), chain([script], data))


def read_shell_answer(text: str, parse: Callable[[str], Parsed]) -> Parsed | Refusal | str:
    """What `parse` makes of the text that `ek_answer` was given."""
    try:
        text = base64.b64decode(text, validate=True).decode(errors="replace")
        return _refusal(text) if text.startswith("failed ") else parse(text)
    except (ValueError, KeyError, TypeError, OverflowError, OSError):
        return GARBLED


def _refusal(text: str) -> Refusal:
    status, _, said = text.removeprefix("failed ").partition("\n")
    found = re.search(r"(?m)^error\[([\w-]+)\]: (.*)", said)
    if found and found[1] in CODES:
        return Refusal(found[1], found[2], tuple(re.findall(r"(?m)^  fix: (.*)", said[found.end() :])))
    return Refusal("probe-failed", last_words(said) or f"a command ended with status {status}")


def _path(path: str) -> str:
    """For the worker's shell, which fills in only its own home folder."""
    if not path or not path.isprintable():
        raise bad_input(repr(path), "not a path on a worker")
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)
