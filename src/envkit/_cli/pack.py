"""`envkit pack`."""

from typing import Any

import click

from envkit._cli.bundle import one_target, show_written
from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, contents_options, json_option, spec_options
from envkit._cli.output import working
from envkit._cli.targets import target_options


@command("pack", "envkit pack requirements.txt --fetch-python -o job.sh")
@click.argument("spec", type=ANY_PATH, default=".", metavar="[SPEC|ENV]")
@target_options
@click.option(
    "-o", "--output", required=True, type=click.Path(), metavar="FILE", help="job.sh, env.tar.gz or env.sqsh."
)
@click.option("--fetch-python", is_flag=True, help="Put the Python itself in, from conda-forge.")
@contents_options
@spec_options
@json_option
def pack_command(spec: str, output: str, as_json: bool, **options: Any) -> None:
    """Write the built environment as one file, for bare workers.

    `sh job.sh -- COMMAND` unpacks it once for each machine and runs the command. env.tar.gz works wherever it is
    unpacked, and env.sqsh wherever it is mounted. ENV is a venv or a conda environment, taken with its editable code.
    """
    from envkit.shipping.packs import pack

    with working(as_json=as_json):
        target, python = one_target(options, "pack")
        path = pack(spec, output, target=target, python=python, **options)
    show_written(output, path, as_json=as_json)
