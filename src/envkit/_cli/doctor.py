"""`envkit doctor`."""

import click

from envkit._cli.options import ANY_PATH, json_option
from envkit._cli.output import finish, working


@click.command("doctor")
@click.argument("env", required=False, type=ANY_PATH)
@click.option("--import", "imports", multiple=True, metavar="MODULE", help="Import this module too.")
@click.option("--ssh", multiple=True, metavar="HOST", help="A worker to reach with your ssh client.")
@click.option("--ssh-config", type=click.Path(exists=True), metavar="FILE", help="Use this in place of ~/.ssh/config.")
@click.option("--via", multiple=True, metavar="PREFIX", help="A command that reaches workers, such as 'srun -N4'.")
@click.option("--worker-python", metavar="PATH", help="The workers' interpreter, in place of ENV.")
@click.option(
    "--timeout", type=float, default=120, metavar="SECONDS", help="The time limit of each import (default: 120)."
)
@click.option("--jobs", type=click.IntRange(1), default=16, metavar="N", help="Commands at a time (default: 16).")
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
    """
    from envkit.health import doctor

    if worker_python is not None and (env is not None or not (ssh or via)):
        raise click.UsageError("--worker-python goes with --ssh or --via, and in place of ENV")
    with working(as_json=as_json):
        report = doctor(
            worker_python or env,
            imports=imports,
            ssh=ssh,
            via=via,
            ssh_config=ssh_config,
            timeout=timeout,
            jobs=jobs,
            index_url=index_url,
            offline=offline,
        )
    finish(report, as_json=as_json, spec="SPEC")
