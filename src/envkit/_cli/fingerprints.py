"""`envkit fingerprint`, and the flags that it shares with `compare` and `guard`."""

import sys

import click

from envkit._cli.options import ANY_PATH, combined, json_option, suggesting
from envkit._cli.output import show_text, working
from envkit._model.codes import CODES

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


@click.command("fingerprint")
@python_option
@quick_option
@click.option("-o", "--output", type=ANY_PATH, metavar="FILE", help="Write the fingerprint here.")
@json_option
def fingerprint_command(python: str | None, quick: bool, output: str | None, as_json: bool) -> None:
    """Record an environment, to compare others with.

    With -o, or on a terminal, print its digest. Otherwise, or with --json, print the fingerprint itself.
    """
    from envkit.environments.comparing import fingerprint

    to_file = output not in (None, "-")
    with working(as_json=as_json):
        taken = fingerprint(python, quick=quick)
        if output is not None and to_file:
            taken.write(output)
    if as_json or output == "-" or not (to_file or sys.stdout.isatty()):
        click.echo(taken.dumps(), nl=False)
    else:
        show_text(taken)
