"""`envkit doctor`."""

import contextlib
import os

import click

import envkit
from envkit._cli.command import command
from envkit._cli.options import ANY_PATH, SPEC_SUFFIXES, json_option, route_options
from envkit._cli.output import finish, working


@command("doctor", "envkit doctor .venv", "envkit doctor requirements.txt", "envkit doctor /opt/env --ssh node1")
@click.argument("env", required=False, type=ANY_PATH, metavar="[ENV|SPEC]")
@click.option("--import", "imports", multiple=True, metavar="MODULE", help="Import this module too.")
@route_options
@click.option("--worker-python", metavar="PATH", help="The workers' interpreter, in place of ENV.")
@click.option(
    "--timeout", type=float, default=120, metavar="SECONDS", help="The time limit of each import (default: 120)."
)
@click.option("-i", "--index-url", metavar="URL", help="The index to ask for release dates after a failure.")
@click.option("--offline", is_flag=True, help="Ask no index.")
@json_option
def doctor_command(
    env: str | None,
    imports: tuple[str, ...],
    ssh: tuple[str, ...],
    ssh_config: str | None,
    via: tuple[str, ...],
    worker_python: str | None,
    timeout: float,
    jobs: int,
    index_url: str | None,
    offline: bool,
    as_json: bool,
) -> None:
    """Say whether an environment runs, and what is at fault.

    ENV is an environment's folder or an interpreter, here or on the workers (default: the one that envkit runs in, or
    the workers' python3). The packages that nothing else requires are imported, so their code runs.

    For a SPEC, such as a project's folder, its environment is built first.
    """
    from envkit.health import doctor

    if worker_python is not None and (env is not None or not (ssh or via)):
        raise click.UsageError("--worker-python goes with --ssh or --via, and in place of ENV")
    spec = env if env and not (ssh or via) and _is_spec(env) else None
    with working(as_json=as_json), contextlib.ExitStack() as held:
        built = held.enter_context(envkit.ensure_env(spec, index_url=index_url, offline=offline)) if spec else None
        report = doctor(
            built or worker_python or env,
            imports=imports,
            ssh=ssh,
            via=via,
            ssh_config=ssh_config,
            timeout=timeout,
            jobs=jobs,
            index_url=index_url,
            offline=offline,
        )
    finish(report, as_json=as_json, spec=spec or "SPEC")


def _is_spec(path: str) -> bool:
    """A file that is no program, or a folder that is no environment."""
    if os.path.isfile(path):
        return not os.access(path, os.X_OK) or path.lower().endswith(SPEC_SUFFIXES)
    marks = ("pyvenv.cfg", "conda-meta", "bin/python", "bin/python3", "python.exe")
    return os.path.isdir(path) and not any(os.path.lexists(os.path.join(path, mark)) for mark in marks)
