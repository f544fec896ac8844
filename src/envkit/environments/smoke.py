"""Imports and commands that must succeed in an environment before it counts as good."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import StrPath
from envkit._model.secrets import redact, without_logins
from envkit._model.text import join_some
from envkit._store.entries import Notes
from envkit._store.inventory import digest_of, file_sha256
from envkit._store.locking import Deadline
from envkit.environments.env import Env
from envkit.environments.request import Request

if TYPE_CHECKING:
    from envkit.health.verdicts import SpecReader

SmokeCommand = str | Sequence[StrPath]

_IMPORTS = "--imports"  # as a command's first word, it stands for the imports; the other words are modules
_SHOWN_CHARACTERS, _JUDGED_BYTES = 6000, 100_000
_DIAGNOSIS_SECONDS = 60


def parse_smoke(smoke: str | Sequence[SmokeCommand], imports: bool | Sequence[str] = False) -> list[list[str]]:
    """Each command as its words, after the imports. Text is split as a shell would split it, but no shell runs."""
    modules = [] if isinstance(imports, bool) or not imports else [imports] if isinstance(imports, str) else imports
    commands = [_words(command) for command in ([smoke] if isinstance(smoke, str) else smoke)]
    return [[_IMPORTS, *modules], *commands] if imports else commands


def _words(command: SmokeCommand) -> list[str]:
    if isinstance(command, str):
        import shlex

        try:
            words = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
        except ValueError as error:
            raise bad_input(command, f"cannot split this smoke command into words: {error}") from None
    else:
        words = [os.fspath(word) for word in command]
    if not words or any("\0" in word for word in words):
        raise bad_input(repr(command), "a smoke command must name a program")
    return words


def run_smoke(
    env: Env,
    commands: Sequence[Sequence[str]],
    deadline: Deadline,
    notes: Notes,
    locks: Sequence[int] = (),
    request: Request | None = None,
) -> None:
    """Run each command that `notes` does not list as passed, and list it.

    After a failure, the spec of `request` tells which indexes to ask and which lines to edit.
    """
    for command in commands:
        name = f"smoke-{digest_of([without_logins(word) for word in command])}"
        if command[0] == _IMPORTS and request and request.base:  # specs that share a layer may name others of the base
            is_file = isinstance(request.spec, str) and os.path.isfile(request.spec)
            name += f"-{file_sha256(str(request.spec)) if is_file else request.name(here=False)}"
        if notes.read(name) is None:
            from envkit._model.events import PhaseEvent, tell

            tell(PhaseEvent("smoke"))
            if command[0] == _IMPORTS:
                _import(env, command[1:], deadline, request)
            else:
                _run(env, command, deadline, locks, request)
            notes.write(name)


def _import(env: Env, modules: Sequence[str], deadline: Deadline, request: Request | None) -> None:
    import logging

    from envkit._model.errors import error_for
    from envkit._model.report import Finding, Report, log_findings
    from envkit.health.smoke import check_imports

    logger, doing = logging.getLogger(__name__), "importing the packages"
    logger.info("Importing the packages")
    limit, on_base = deadline.remaining(doing), bool(request and request.base)
    findings = check_imports(str(env.python), env.environ(), modules, limit, _spec_reader(request), on_base)
    deadline.remaining(doing)  # an import that the caller's limit cut short is not at fault
    if isinstance(findings, str):
        raise failure("probe-failed", str(env.python), f"could not run the imports: {findings}")
    errors = [finding for finding in findings if finding.severity == "error"]
    if not errors:
        log_findings(logger, findings)
        return
    culprits = join_some(dict.fromkeys(finding.subject for finding in errors))
    refusal = Finding("smoke-failed", "error", _IMPORTS, f"the packages install, but do not import: see {culprits}")
    raise error_for(Report([refusal, *findings]))


def execute(env: Env, command: Sequence[str], deadline: Deadline, locks: Sequence[int] = ()) -> tuple[int, str]:
    """Run one command, and return its status and the end of its output. Raises `smoke-failed` if it cannot start."""
    import logging
    import shlex
    import shutil
    import subprocess
    import tempfile

    from envkit.environments.processes import Process

    shown, environ = shlex.join(command), {"PYTHONFAULTHANDLER": "1", **env.environ()}  # a crash shows where
    logging.getLogger(__name__).info("Running the smoke command %s", redact(shown))
    doing = f"running the smoke command `{shown}`"
    # A file, not a pipe: a daemon that the command leaves behind cannot hold us up.
    with tempfile.TemporaryFile() as output:
        try:
            inherited = () if sys.platform == "win32" else (*locks, *env.lease_fds)
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "pass_fds": inherited}
            words = [shutil.which(command[0], path=environ["PATH"]) or command[0], *command[1:]]
            process = Process(words, {**streams, "env": environ, "cwd": caller.current().cwd})
        except OSError as error:
            raise _refusal(env, shown, f"could not start: {error.strerror}") from None
        try:
            withdraw = caller.on_stop(lambda: process.stop(grace=0))
            status = process.wait(deadline.remaining(doing))
            withdraw()
        except subprocess.TimeoutExpired:
            raise deadline.exceeded(doing) from None
        finally:
            process.stop(grace=0)
        caller.check()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _JUDGED_BYTES))
        return status, output.read().decode(errors="replace")


def _run(env: Env, command: Sequence[str], deadline: Deadline, locks: Sequence[int], request: Request | None) -> None:
    status, said = execute(env, command, deadline, locks)
    if not status:
        return

    import shlex

    from envkit._faults import reporting
    from envkit.health.smoke import command_cause
    from envkit.health.verdicts import editor

    shown = shlex.join(command)
    doing = f"running the smoke command `{shown}`"
    outcome = f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"
    seconds = min(deadline.remaining(doing) or _DIAGNOSIS_SECONDS, _DIAGNOSIS_SECONDS)
    read_spec = _spec_reader(request)
    cause = command_cause(str(env.python), env.environ(), said, status, seconds, read_spec)
    outcome += f": {reporting.describe(cause)}" if cause else ""
    raise _refusal(
        env,
        shown,
        f"{outcome}\n{said[-_SHOWN_CHARACTERS:].strip()}".strip(),
        reporting.fixes(cause, editor(read_spec())) if cause else (),
    )


def _spec_reader(request: Request | None) -> "SpecReader":
    from envkit.formats.detection import Format, sniff
    from envkit.formats.reading import read_spec
    from envkit.health.verdicts import read_once

    if request is None:
        return lambda: None
    # A bundle names no index, and a pipe cannot be read twice.
    path = request.spec if isinstance(request.spec, str) and not os.path.isdir(request.spec) else None
    if path and (not os.path.isfile(path) or sniff(path) is Format.BUNDLE):
        return lambda: None
    return read_once(lambda: read_spec(request.spec, **request.options))


def _refusal(env: Env, shown: str, outcome: str, fixes: Sequence[str] = ()) -> EnvkitError:
    if not fixes and env.origin != "prebuilt":
        fixes = ["pin the package at fault, or resolve as of a date when it worked, with --exclude-newer"]
    return failure("smoke-failed", shown, f"`{shown}` {outcome}", *fixes)
