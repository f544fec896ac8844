"""`envkit check`."""

from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.options import json_option, selection_options
from envkit._cli.output import finish, working
from envkit._cli.targets import declared_targets, target_options


@command("check", "envkit check pylock.toml")
@click.argument("lock", type=click.Path(), default=".")
@click.argument("sources", nargs=-1, type=click.Path(), metavar="[SOURCE]...")
@target_options
@selection_options
@json_option
def check_command(
    lock: str, sources: tuple[str, ...], extras: tuple[str, ...], groups: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    """Check, offline, that a lock is up to date.

    LOCK is a pylock.toml, uv.lock, poetry.lock, conda-lock.yml or pinned requirements file. It must satisfy each SOURCE
    (default: those it records), agree with each SOURCE that is a lock too, and have files for each target (default:
    those it records, or else this machine).
    """
    from envkit.locks.checking import check_lock, default_python

    with working(as_json=as_json):
        python = default_python(lock) if flags["platforms"] and not flags["pythons"] else None
        targets = declared_targets(**flags, default_python=python)
        report = check_lock(lock, *sources, targets=targets, extras=extras, groups=groups)
    finish(report, as_json=as_json)
