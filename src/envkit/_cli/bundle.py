"""`envkit bundle`."""

from typing import TYPE_CHECKING, Any

import click

from envkit._cli.command import command
from envkit._cli.options import json_option, spec_options
from envkit._cli.output import show_json, show_text, working
from envkit._cli.targets import declared_targets, take_target_flags, target_options

if TYPE_CHECKING:
    from pathlib import Path

    from envkit._model.target import Target


@command("bundle", "envkit bundle requirements.txt -o job.envkit")
@click.argument("spec", type=click.Path(), default=".")
@target_options
@click.option("-o", "--output", required=True, type=click.Path(), metavar="FILE.envkit", help="The bundle to write.")
@click.option("--fetch-python", is_flag=True, help="Put the Python itself in, from conda-forge.")
@spec_options
@json_option
def bundle_command(spec: str, output: str, as_json: bool, **options: Any) -> None:
    """Write SPEC and its wheels as one file, to build offline.

    `envkit ensure FILE.envkit` builds from it. It is for one target: by default that of a lock, or else this machine.
    """
    from envkit.shipping.bundles import bundle

    with working(as_json=as_json):
        target, python = one_target(options, "bundle")
        path = bundle(spec, output, target=target, python=python, **options)
    show_written(output, path, as_json=as_json)


def one_target(options: dict[str, Any], noun: str) -> "tuple[Target | None, str | None]":
    """Take the target's flags out of `options`. With only a Python among them, the platform is left open."""
    from envkit._model.errors import bad_input

    flags = take_target_flags(options)
    targets = declared_targets(**flags)
    if len(targets) > 1:
        raise bad_input("the target", f"a {noun} is for one machine", f"write one {noun} for each")
    is_open = flags["pythons"] and not any(flags[name] for name in ("platforms", "cuda_driver", "gpu"))
    return None if is_open or not targets else targets[0], next(iter(flags["pythons"]), None)


def show_written(output: str, path: "Path", *, as_json: bool) -> None:
    from envkit._model.secrets import redact
    from envkit._model.urls import is_address

    shown = redact(output) if is_address(output) else str(path.absolute())
    if as_json:
        show_json({"path": shown, "size": None if is_address(output) else path.stat().st_size})
    else:
        show_text(shown)
