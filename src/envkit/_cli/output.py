"""Results to standard output, progress to standard error, and errors to an exit status."""

import contextlib
import io
import json
import logging
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import click

from envkit._cli.progress import Progress, fitted
from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.text import printable

if TYPE_CHECKING:
    from envkit._model.report import Report


_QUIET = "envkit.quiet"
_SEVERITY_COLOURS = {"error[": "red", "warning[": "yellow", "info[": "cyan"}


def note_quiet(context: click.Context, _option: click.Parameter, value: bool) -> None:
    context.meta[_QUIET] = value


def _is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_QUIET))


def show_json(result: Any) -> None:
    click.echo(json.dumps(result, indent=2))


def show_text(text: object) -> None:
    click.echo(printable(str(text)))


def show_report(report: "Report", *, as_json: bool = False, to_stderr: bool = False) -> None:
    if as_json:
        show_json(report.to_dict())
        return
    for line in fitted(str(report), sys.stderr if to_stderr else sys.stdout).split("\n"):
        colour = next((colour for start, colour in _SEVERITY_COLOURS.items() if line.startswith(start)), None)
        label, colon, rest = line.partition(":")
        click.echo(click.style(label, fg=colour, bold=True) + colon + rest if colour else line, err=to_stderr)


def point_to_repair(report: "Report", spec: str) -> None:
    """After a failure that another version or another line may cure."""
    import shlex

    from envkit._model.codes import REPAIRABLE

    if any(finding.severity == "error" and finding.code in REPAIRABLE for finding in report.findings):
        shown = "SPEC" if "://" in spec else shlex.quote(spec)
        python = click.get_current_context().params.get("python")
        shown += f" --python {shlex.quote(python)}" if python else ""
        click.echo(printable(f"To find the smallest change that makes it run: envkit repair {shown}"), err=True)


def finish(report: "Report", *, as_json: bool, spec: str | None = None) -> NoReturn:
    """End a command whose result is a report. `spec` is what `repair` could be given."""
    if as_json or not _is_quiet() or any(finding.severity != "info" for finding in report.findings):
        show_report(report, as_json=as_json)
    if spec and not as_json:
        point_to_repair(report, spec)
    sys.exit(report.exit_status)


def end_if_silent(answers: Mapping[str, object]) -> None:
    """After the other workers' results, name those whose answer is a string, the reason for none, and end with 3."""
    from envkit._model.report import Report
    from envkit.fingerprints.reports import no_answer

    if silent := [no_answer(name, answer) for name, answer in answers.items() if isinstance(answer, str)]:
        show_report(report := Report(silent), to_stderr=True)
        sys.exit(report.exit_status)


@contextlib.contextmanager
def working(*, as_json: bool = False, status: int | None = None, spec: str | None = None) -> Iterator[None]:
    """Show the library's progress during the block, and end the command if it raises an `EnvkitError`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger, progress = logging.getLogger("envkit"), Progress()
    logger.addHandler(progress)
    logger.setLevel(logging.WARNING if _is_quiet() else logging.INFO)
    try:
        with contextlib.closing(progress), _telling(progress), _ending_launchers():
            try:
                yield
            except OSError as error:  # what no part could foresee, such as a temporary folder that is full
                raise failure("undetermined", str(error.filename or "system"), f"the system refused: {error}") from None
            except UnicodeEncodeError as error:
                problem = f"this locale cannot spell {error.object[max(0, error.start - 30) : error.end + 30]!a}"
                raise bad_input("a name", problem, "set PYTHONUTF8=1, or a UTF-8 locale") from None
    except KeyboardInterrupt as interrupt:
        # Die of the signal, so that a shell stops its script and no thread that waits on an index holds up the end.
        number = interrupt.args[0] if isinstance(interrupt, _Signalled) else signal.SIGINT
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise
    except EnvkitError as error:
        show_report(error.report, as_json=as_json, to_stderr=True)
        if spec and not as_json:
            point_to_repair(error.report, spec)
        sys.exit(error.report.exit_status if status is None else status)
    finally:
        logger.removeHandler(progress)


class _Signalled(KeyboardInterrupt):
    """Its argument is the signal's number."""


@contextlib.contextmanager
def _ending_launchers() -> Iterator[None]:
    """ssh and launchers have sessions of their own, which no signal to envkit reaches. So these act as Ctrl-C does."""

    def interrupt(number: int, _: object) -> None:
        raise _Signalled(number)

    context = click.get_current_context(silent=True)
    with contextlib.ExitStack() as restoring:
        if sys.platform != "win32" and context and (context.params.get("ssh") or context.params.get("via")):
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under nohup
                    with contextlib.suppress(ValueError):  # only the main thread may
                        restoring.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _telling(progress: Progress) -> contextlib.AbstractContextManager[None]:
    """A block whose events are drawn, if there is a terminal to draw them on."""
    if _is_quiet() or not progress.on_terminal:
        return contextlib.nullcontext()
    from envkit._model.supervisor import Supervisor

    return caller.Call(supervisor=Supervisor(None, on_event=progress.on_event))
