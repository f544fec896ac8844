"""`envkit fingerprint`, and the flags that it shares with `compare` and `guard`."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, combined, json_option, suggesting, worker_options
from envkit._cli.output import end_if_silent, show_json, show_text, working
from envkit._model.codes import CODES

if TYPE_CHECKING:
    from envkit.fingerprints.probing import Answer

python_option = click.option(
    "--python",
    type=ANY_PATH,
    metavar="X",
    help="A version, an interpreter or an environment's folder (default: envkit's own).",
)
quick_option = click.option("--quick", is_flag=True, help="Trust the installer's records of each package's files.")
judging_options = combined(
    click.option("--strict", is_flag=True, help="Make warnings fail."),
    click.option(
        "--ignore",
        multiple=True,
        metavar="CODE",
        shell_complete=suggesting(*CODES),
        help="Drop the findings with this code.",
    ),
    quick_option,
)


@command("fingerprint", "envkit fingerprint --python .venv -o head.json")
@python_option
@quick_option
@click.option("-o", "--output", type=ANY_PATH, metavar="FILE", help="Write the fingerprint here.")
@worker_options
@click.option("--worker-python", metavar="PATH", help="The workers' interpreter (default: --python, or python3).")
@json_option
def fingerprint_command(python: str | None, quick: bool, output: str | None, as_json: bool, **reach: Any) -> None:
    """Record an environment, to compare others with.

    With -o, or on a terminal, print its digest. Otherwise, or with --json, print the fingerprint itself.

    With --ssh or --via, record each worker's. For several workers, -o names a folder, which gets NAME.json for each.
    """
    from envkit.environments.comparing import fingerprint

    is_remote, worker_python = reach["ssh"] or reach["via"], reach.pop("worker_python")
    if worker_python is not None and not is_remote:
        raise click.UsageError("--worker-python goes with --ssh or --via")
    file = None if output == "-" else output
    in_full = as_json or output == "-" or not (file is not None or sys.stdout.isatty())
    with working(as_json=as_json):
        answers = (
            _workers(worker_python or python, quick, **reach) if is_remote else {"": fingerprint(python, quick=quick)}
        )
        taken = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
        by_name = len(answers) > 1 or bool(is_remote and file and (os.path.isdir(file) or file.endswith("/")))
        for name, one in taken.items() if file is not None else ():
            one.write(_file_in(str(file), name) if by_name else str(file))
    if by_name and in_full:
        show_json({name: one.to_dict() for name, one in taken.items()})
    else:
        for name, one in taken.items():
            click.echo(one.dumps(), nl=False) if in_full else show_text(f"{name}  {one}" if by_name else one)
    end_if_silent(answers)


def _workers(
    python: str | None, quick: bool, ssh: tuple[str, ...], via: tuple[str, ...], ssh_config: str | None, **limits: Any
) -> "dict[str, Answer]":
    from envkit._transport.routes import unique_names
    from envkit.integrations.ssh import probe_hosts, probe_via

    hosts = probe_hosts(ssh, python=python, quick=quick, config=ssh_config, **limits)
    return unique_names([*hosts.items(), *probe_via(*via, python=python, quick=quick, **limits).items()])


def _file_in(folder: str, worker: str) -> str:
    """A worker chooses its own name, which must not lead out of the folder or to another worker's file."""
    from urllib.parse import quote

    if "://" not in folder:
        os.makedirs(folder, exist_ok=True)
    return f"{folder.rstrip('/')}/{quote(worker, safe='@')}.json"
