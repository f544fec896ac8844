"""`envkit ensure` and `envkit run`."""

from typing import Any

import click

from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, combined, contents_options, json_option, spec_options
from envkit._cli.output import show_json, show_text, working
from envkit._cli.run_command import RunCommand
from envkit._cli.run_line import RunLine
from envkit._model.codes import REFUSED

_ensure_options = combined(
    click.option(
        "--python", type=ANY_PATH, metavar="X", help="A version, interpreter, environment's folder or fingerprint."
    ),
    click.option(
        "--base", type=ANY_PATH, metavar="ENV", help="Use this environment's packages as they are, and add the rest."
    ),
    click.option("--fetch-python", is_flag=True, help="Get a Python that the machine lacks from conda-forge."),
    click.option(
        "--prebuilt", multiple=True, type=ANY_PATH, metavar="DIR", help="Use this environment if it satisfies SPEC."
    ),
    click.option(
        "--verify",
        type=click.Choice(["none", "stat", "hash"]),
        default="stat",
        help="How a reused environment's files are checked (default: stat).",
    ),
    click.option(
        "--writable", multiple=True, metavar="PATTERN", help="Files in the environment that programs may write."
    ),
    click.option("--no-build", is_flag=True, help="Refuse if no prebuilt or stored environment serves."),
    click.option("--hard-links", is_flag=True, help="Link files from uv's cache, to save disk and inodes."),
    click.option("--timeout", type=float, metavar="SECONDS", help="Give up if it is not ready by then."),
    contents_options,
    click.option(
        "--shared-store",
        "shared_stores",
        multiple=True,
        metavar="DIR",
        help="A read-only store to reuse from (default: ENVKIT_SHARED_STORES).",
    ),
    spec_options,
)


def _arguments(no_build: bool, shared_stores: tuple[str, ...], **options: Any) -> dict[str, Any]:
    return {"build": not no_build, "shared_stores": shared_stores or None, **options}


@command("ensure", "envkit ensure requirements.txt --python 3.11")
@click.argument("spec", type=ANY_PATH, default=".")
@_ensure_options
@json_option
def ensure_command(as_json: bool, **options: Any) -> None:
    """Build or reuse an environment, and print its folder.

    SPEC is a project's folder (default: this one), a requirements file, a pyproject.toml, a PEP 723 script, an
    environment.yml, a lock or a bundle.
    """
    from envkit.environments.ensure import ensure_env

    with working(as_json=as_json, spec=options["spec"]):
        env = ensure_env(**_arguments(**options))
    if as_json:
        show_json({"path": str(env.path), "python": str(env.python), "origin": env.origin})
    else:
        show_text(env.path)


@command("run", "envkit run -- pytest", "envkit run requirements.txt --python 3.11 -- python train.py", cls=RunCommand)
@_ensure_options
@click.option("--inherit", multiple=True, metavar="NAME", help="Let PYTHONPATH or PYTHONHOME through.")
@click.argument("words", nargs=-1, type=ANY_PATH, metavar="[SPEC] -- COMMAND... | SCRIPT.py [ARGUMENT]...")
def run_command(line: RunLine, inherit: tuple[str, ...], **options: Any) -> None:
    """Run a command or a script in the environment for SPEC.

    SPEC is this folder by default, and a script's own `# /// script` block if it has one.

    envkit becomes the command, so its status and signals are its own. Status 78 means that it never started.
    """
    from envkit._cli.process import become
    from envkit.environments.ensure import ensure_env

    with working(status=REFUSED, spec=line.spec if isinstance(line.spec, str) else None):
        env = ensure_env(line.spec, **_arguments(**options))
        environ = env.environ(inherit=inherit)
    become(line.command(str(env.python), environ), environ, keep_open=env.lease_fds)
