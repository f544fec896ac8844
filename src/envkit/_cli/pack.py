"""`envkit pack`."""

from typing import Any

import click

from envkit._cli.bundle import one_target, show_written
from envkit._cli.options import ANY_PATH, json_option, spec_options, store_option
from envkit._cli.output import working
from envkit._cli.targets import target_options


@click.command("pack")
@click.argument("spec", type=ANY_PATH, default=".", metavar="[SPEC|ENV]")
@target_options
@click.option(
    "-o", "--output", required=True, type=click.Path(), metavar="FILE", help="job.sh, env.tar.gz or env.sqsh."
)
@click.option("--fetch-python", is_flag=True, help="Put the Python itself in, from conda-forge.")
@click.option(
    "--with", "with_packages", multiple=True, metavar="REQ", help="Add this requirement, and move no pin of SPEC's."
)
@click.option("--smoke", multiple=True, metavar="CMD", help="A command that must succeed in the environment first.")
@click.option("--imports", is_flag=True, help="Require that the packages import, as `envkit doctor` checks.")
@click.option("--refresh", is_flag=True, help="Resolve again, instead of keeping the remembered pins.")
@click.option("--compile-bytecode", is_flag=True, help="Put .pyc files in, for a quicker first import.")
@click.option("--seed-pip", is_flag=True, help="Put pip in the environment.")
@store_option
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
