"""`envkit bundle`."""

from typing import Any

import click

from envkit._cli.options import json_option, spec_options
from envkit._cli.output import show_json, show_text, working
from envkit._cli.targets import declared_targets, target_options


@click.command("bundle")
@click.argument("spec", type=click.Path(), default=".")
@target_options
@click.option("-o", "--output", required=True, type=click.Path(), metavar="FILE.envkit", help="The bundle to write.")
@click.option("--fetch-python", is_flag=True, help="Put the Python itself in, from conda-forge.")
@spec_options
@json_option
def bundle_command(spec: str, output: str, as_json: bool, **options: Any) -> None:
    """Pack SPEC and its packages for a worker with no network.

    `envkit ensure FILE.envkit` builds from it. It is for one target: by default that of a lock, or else this machine.
    """
    from envkit._model.errors import bad_input
    from envkit._model.secrets import redact
    from envkit._model.urls import is_address
    from envkit.shipping.bundles import bundle

    flags = {name: options.pop(name) for name in ("pythons", "platforms", "pip", "cuda_driver", "gpu", "fingerprints")}
    with working(as_json=as_json):
        targets = declared_targets(**flags)
        if len(targets) > 1:
            raise bad_input("the target", "a bundle is for one machine", "write one bundle for each")
        target = targets[0] if targets else None
        if flags["pythons"] and not any(flags[name] for name in ("platforms", "cuda_driver", "gpu")):
            target = None  # a lock's own platform
        path = bundle(spec, output, target=target, python=next(iter(flags["pythons"]), None), **options)
    shown = redact(output) if is_address(output) else str(path.absolute())
    if as_json:
        show_json({"path": shown, "size": None if is_address(output) else path.stat().st_size})
    else:
        show_text(shown)
