"""`envkit capture`."""

import shlex
from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, index_options, json_option
from envkit._cli.output import show_report, working


@command("capture", "envkit capture --python .venv -o pylock.toml")
@click.option(
    "--python", type=ANY_PATH, metavar="X", help="An interpreter, environment or fingerprint (default: envkit's own)."
)
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="The lock to write (default: print it).")
@index_options
@json_option
def capture_command(python: str | None, output: str | None, as_json: bool, **options: Any) -> None:
    """Lock a working environment as it is installed.

    What cannot be reproduced is listed. Name FILE pylock.toml for pip and uv. A name that ends in .txt gets hashed
    requirements for an old pip. A conda environment gives a conda lock: name it conda-lock.yml.
    """
    from envkit._model.report import Report
    from envkit._model.text import counted
    from envkit.locks import capture

    with working(as_json=as_json):
        lock = capture(python, **options)
        if output:
            lock.write(output)
    target, left_out = lock.targets[0], lock.table.get("left-out", [])
    summary = f"Captured {counted(len(lock.pins), 'package')} of {target}"
    summary += f"; {len(left_out)} left out" if left_out else ""
    summary += f"\nTo build them: envkit ensure {shlex.quote(output)} --python {target.python}" if output else ""
    details = {"path": output, "left_out": left_out, "lock": None if output else lock.dumps()}
    if not output and not as_json:
        click.echo(lock.dumps().encode(), nl=False)
    show_report(Report(lock.report.findings, summary, details), as_json=as_json, to_stderr=not output)
