"""`envkit-clearml-build`."""

import os
import shlex
import sys
from typing import Any

import click

from envkit._cli.options import json_option, spec_options, store_option
from envkit._cli.output import show_json, show_text, working
from envkit._model.secrets import redact


@click.command(context_settings={"help_option_names": ["-h", "--help"], "auto_envvar_prefix": "ENVKIT_CLEARML"})
@click.option("--python", metavar="X", help="Use this Python, whichever the task recorded.")
@click.option("--exact-patch", is_flag=True, help="Take a recorded Python 3.8.5 to mean that patch, not any 3.8.")
@click.option("--fetch-python", is_flag=True, help="Get a Python that the machine lacks from conda-forge.")
@click.option("--original", is_flag=True, help="Use the packages as first recorded, not an agent's later freeze.")
@click.option("--base", type=click.Path(), metavar="ENV", help="Use this environment's packages, and add the rest.")
@click.option("--prebuilt", multiple=True, type=click.Path(), metavar="DIR", help="Use this environment if it serves.")
@click.option("--smoke", multiple=True, metavar="CMD", allow_from_autoenv=False, help="A command that must succeed.")
@store_option
@spec_options
@click.option(
    "--settings",
    metavar="DIR",
    allow_from_autoenv=False,
    help="Build nothing: verify this environment, and print the two variables that make an agent use it for all tasks.",
)
@click.option("-r", "spec", metavar="SPEC", help="With --settings: what the environment must satisfy.")
@json_option
@click.version_option(package_name="envkit")
def _build(settings: str | None, spec: str | None, as_json: bool, **options: Any) -> None:
    """The custom build script for clearml-agent.

    It builds or reuses each task's environment from the packages and the Python that the task recorded, or fails the
    task with the diagnosis in its log. Start the agent with

    \b
        export CLEARML_AGENT_CUSTOM_BUILD_SCRIPT="$(command -v envkit-clearml-build)"

    The agent passes no arguments, so options are also read from variables: ENVKIT_CLEARML_ORIGINAL=1 for --original.
    """
    from envkit.integrations.clearml import agent_settings, answer_agent

    if settings is None:
        if spec or as_json:
            raise click.UsageError("-r and --json go with --settings")
        # -E, since by then the agent has put the task's own packages on PYTHONPATH.
        again = [sys.executable, "-E", os.path.abspath(sys.argv[0]), *map(redact, sys.argv[1:])]
        with working():
            answer_agent(again, **options)
        return
    del options["exact_patch"], options["original"], options["prebuilt"]  # these are about a task
    with working(as_json=as_json):
        variables = agent_settings(settings, spec or (), **options)
    if as_json:
        show_json(variables)
    else:
        show_text("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def main() -> None:
    _build(prog_name="envkit-clearml-build")
