"""`envkit push`."""

from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, contents_options, json_option, spec_options, worker_options
from envkit._cli.output import finish, working


@command("push", "envkit push . --fetch-python --ssh node1 --ssh node2")
@click.argument("spec", type=ANY_PATH, default=".", metavar="[SPEC|ENV]")
@worker_options
@click.option("--fetch-python", is_flag=True, help="Send the Python too, from conda-forge.")
@click.option("--worker-store", metavar="DIR", help="The workers' store (default: theirs, or ~/.cache/envkit).")
@click.option("--worker-python", metavar="PATH", help="The workers' interpreter, if they are not to look for one.")
@click.option("--python", type=ANY_PATH, metavar="X", help="A version, interpreter, environment or fingerprint.")
@contents_options
@spec_options
@json_option
def push_command(as_json: bool, **options: Any) -> None:
    """Send an environment to workers, and compare them.

    SPEC is any that `ensure` takes, and ENV a working environment. A worker needs no envkit and no network, and is
    sent only the layers that it lacks. Each worker's Python is printed.
    """
    from envkit.shipping.pushing import push

    with working(as_json=as_json):
        report = push(**options)
    finish(report, as_json=as_json)
