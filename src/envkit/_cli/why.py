"""`envkit why`."""

from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, json_option, spec_options
from envkit._cli.output import finish, working
from envkit._cli.targets import declared_targets, take_target_flags, target_options


@command("why", "envkit why numpy pylock.toml")
@click.argument("name", metavar="PACKAGE")
@click.argument("spec", type=ANY_PATH, default=".")
@target_options
@spec_options
@json_option
def why_command(name: str, spec: str, as_json: bool, **options: Any) -> None:
    """Say which requirements lead to a package.

    A lock as SPEC is read with no network. Any other spec is resolved first.
    """
    from envkit.locks.reasons import why

    flags = take_target_flags(options)
    with working(as_json=as_json):
        report = why(name, spec, targets=declared_targets(**flags), **options)
    finish(report, as_json=as_json)
