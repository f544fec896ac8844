"""Running a program to its end, as a part of the current call."""

import contextlib
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.files import StrPath
from envkit._model.process_tree import ProcessTree
from envkit._model.secrets import redact


def run_to_end(
    command: StrPath | Sequence[StrPath],
    *,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    input: str | bytes | None = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    **options: Any,
) -> subprocess.CompletedProcess[Any]:
    """`subprocess.run`, by default with the call's variables and folder.

    If the `timeout` passes or the call has to stop, the program ends with all that it started.
    """
    piped = ["stdin"] * (input is not None) + ["stdout", "stderr"] * capture_output
    if taken := [name for name in piped if options.get(name) is not None]:
        raise ValueError(f"{taken[0]} cannot be given together with input or capture_output")
    options |= dict.fromkeys(piped, subprocess.PIPE)
    caller.check()
    tree = ProcessTree()
    environ = {**(caller.environ() if env is None else env), **tree.mark}
    with subprocess.Popen(command, env=environ, cwd=cwd or caller.current().cwd, **options) as process:
        try:
            withdraw = caller.on_stop(lambda: tree.end(process))
            stdout, stderr = process.communicate(input, timeout)
        except BaseException:
            tree.end(process)
            caller.check()
            raise
    withdraw()
    caller.check()  # for then the output is cut short
    result = subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
    if check:
        result.check_returncode()
    return result


class Follower:
    """Reads an engine's standard error as it comes. The engine gets `variables`, and perhaps a `terminal` for it."""

    terminal = False
    variables: Mapping[str, str] = {}

    def read(self, line: str) -> str:
        """Take in one line, and return what of it belongs in the engine's result."""
        raise NotImplementedError


def run_engine(
    name: str,
    command: Sequence[StrPath],
    environ: Mapping[str, str],
    *,
    stdin: str = "",
    cwd: StrPath | None = None,
    timeout: float | None = None,
    pass_fds: Sequence[int] = (),
    follower: Follower | None = None,
) -> subprocess.CompletedProcess[str]:
    """Its standard error comes back with no secrets; `pass_fds` are locks for it to hold too.

    The `follower` is used only where someone listens for events.
    """
    stderr, kept = subprocess.PIPE, list[str]()
    with contextlib.ExitStack() as following:
        if follower and caller.is_watched():
            from envkit._model.streams import followed

            read, environ = follower.read, {**environ, **follower.variables}
            stderr = following.enter_context(followed(lambda line: kept.append(read(line)), terminal=follower.terminal))
        try:
            result = run_to_end(
                command,
                input=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                encoding="utf-8",
                errors="replace",
                env=environ,
                cwd=cwd,
                timeout=timeout,
                pass_fds=() if sys.platform == "win32" else pass_fds,
            )
        except subprocess.TimeoutExpired:
            message = f"{name} did not finish within the time limit"
            raise failure("timed-out", name, message, "raise --timeout") from None
    caller.check()
    result.stderr = redact(result.stderr or "".join(kept))
    return result
