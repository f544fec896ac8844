"""`envkit push`."""

from typing import Any

import click

from envkit._cli.options import ANY_PATH, json_option, spec_options, store_option, worker_options
from envkit._cli.output import finish, quiet_option, working


@click.command("push")
@click.argument("spec", type=ANY_PATH, default=".")
@worker_options
@click.option("--fetch-python", is_flag=True, help="Send the Python too, from conda-forge.")
@click.option("--worker-store", metavar="DIR", help="The workers' store (default: theirs, or ~/.cache/envkit).")
@click.option("--worker-python", metavar="PATH", help="The workers' interpreter, if they are not to look for one.")
@click.option("--python", type=ANY_PATH, metavar="X", help="A version, interpreter, environment or fingerprint.")
@click.option("--with", "with_packages", multiple=True, metavar="REQ", help="Add this requirement to SPEC's.")
@click.option("--refresh", is_flag=True, help="Resolve again, instead of keeping the remembered pins.")
@store_option
@spec_options
@quiet_option
@json_option
def push_command(as_json: bool, **options: Any) -> None:
    """Send an environment to workers, and compare them.

    SPEC is any that `ensure` takes, or a working environment. A worker needs no envkit and no network, and is sent only
    the layers that it lacks. Each worker's Python is printed.
    """
    from envkit.shipping.pushing import push

    with working(as_json=as_json):
        report = push(**options)
    finish(report, as_json=as_json)
