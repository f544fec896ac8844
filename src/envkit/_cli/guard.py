"""`envkit guard`."""

import contextlib
import os
from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.fingerprints import judging_options, python_option
from envkit._cli.options import ANY_PATH
from envkit._cli.output import show_report, working
from envkit._model.codes import REFUSED
from envkit._model.errors import EnvkitError


@command("guard", "envkit guard head.json --python python -- python train.py")
@click.argument("expected", type=ANY_PATH)
@python_option
@judging_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def guard_command(expected: str, command: tuple[str, ...], **options: Any) -> None:
    """Run a command only if the environment and GPUs are right.

    The environment must match EXPECTED, a fingerprint or a lock, and the job must see the GPUs that it was given.
    envkit becomes the command, so its status and signals are its own. Status 78 means that it never started.
    """
    from envkit._cli.process import become
    from envkit.integrations.batch import check_job

    with working(status=REFUSED):
        try:
            report = check_job(expected, **options)
            report.raise_for_errors()
        except EnvkitError as error:
            _tell_htcondor(f"envkit guard did not start the job\n{error.report}\n", expected, options)
            raise
    if report.findings:
        show_report(report, to_stderr=True)
    become(command, os.environ)


def _tell_htcondor(reason: str, expected: str, options: dict[str, Any]) -> None:
    """This file is how a USER_JOB_WRAPPER says that the fault is the machine's, not the job's."""
    from envkit.integrations.batch import check_job

    if path := os.environ.get("_CONDOR_WRAPPER_ERROR_FILE"):
        jobs_own = [os.environ.pop(name, None) for name in ("PYTHONPATH", "PYTHONHOME")]
        with contextlib.suppress(EnvkitError):
            if any(jobs_own) and check_job(expected, **options).ok:
                return
        with contextlib.suppress(OSError), open(path, "w", encoding="utf-8") as file:  # standard error has it too
            file.write(reason)
