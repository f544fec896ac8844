"""`envkit repair`."""

from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, json_option, spec_options, store_option
from envkit._cli.output import finish, working


@command("repair", "envkit repair requirements.txt --write")
@click.argument("spec", type=ANY_PATH, default=".")
@click.option(
    "--python", type=ANY_PATH, metavar="X", help="Repair it for this Python (default: the one that fits best)."
)
@click.option("--fetch-python", is_flag=True, help="Choose among conda-forge's Pythons too.")
@click.option("--smoke", multiple=True, metavar="CMD", help="A command that must succeed in the environment.")
@click.option("--good", type=ANY_PATH, metavar="LOCK|DATE", help="A lock that worked, or a date on which SPEC did.")
@click.option("--write", is_flag=True, help="Put the changes into SPEC's own files.")
@click.option(
    "-o", "--output", type=ANY_PATH, metavar="FILE", help="Write the repaired spec here, and leave SPEC alone."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up by then, and say how far it came.")
@store_option
@spec_options
@json_option
def repair_command(as_json: bool, **options: Any) -> None:
    """Find the smallest change that makes SPEC run, and show it.

    SPEC is a requirements file, a pyproject.toml, an environment.yml, a PEP 723 script or a project's folder (default:
    this one). It runs if it resolves, builds, imports what it names, and passes each --smoke.

    This builds and imports packages, in other versions than SPEC's too, so it runs their code.
    """
    from envkit.repairs import repair

    with working(as_json=as_json):
        report = repair(**options)
    finish(report, as_json=as_json)
