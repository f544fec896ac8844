"""`envkit compare`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from envkit._cli.command import command
from envkit._cli.fingerprints import judging_options
from envkit._cli.options import ANY_PATH, json_option, worker_options
from envkit._cli.output import finish, working

if TYPE_CHECKING:
    from envkit.fingerprints.probing import Answer


@command("compare", "envkit compare .venv --ssh node1 --worker-python /opt/env/bin/python")
@click.argument("expected", type=ANY_PATH)
@click.argument("actual", nargs=-1, type=ANY_PATH)
@worker_options
@click.option("--ray", metavar="ADDRESS", help="Every node of this Ray cluster.")
@click.option("--dask", metavar="ADDRESS", help="Every worker of this Dask scheduler.")
@click.option(
    "--worker-python", metavar="PATH", help="The workers' interpreter (default: python3, or the worker's own)."
)
@judging_options
@json_option
def compare_command(
    expected: str, actual: tuple[str, ...], strict: bool, ignore: tuple[str, ...], as_json: bool, **reach: Any
) -> None:
    """Say how environments differ from EXPECTED.

    Each is a fingerprint file, an interpreter or an environment's folder; EXPECTED may also be a lock. With no ACTUAL
    and no workers, compare the environment that envkit runs in.
    """
    from envkit._transport.routes import routes_to, unique_names
    from envkit.environments.comparing import compare_workers, fingerprint, load_all, load_expected

    remote = reach["ssh"] or reach["via"] or reach["ray"] is not None or reach["dask"] is not None
    if reach["worker_python"] is not None and not remote:
        raise click.UsageError("--worker-python goes with --ssh, --via, --ray or --dask")
    with working(as_json=as_json):
        head = load_expected(expected, quick=reach["quick"])
        local = load_all(actual if actual or remote else [fingerprint(quick=reach["quick"])], quick=reach["quick"])
        answers = unique_names([*local.items(), *(_remote_answers(**reach) if remote else ())])
        routes = routes_to(reach["ssh"], reach["via"], reach["ssh_config"])
        report = compare_workers(head, answers, strict=strict, ignore=ignore, routes=routes)
    finish(report, as_json=as_json)


def _remote_answers(
    ssh: tuple[str, ...],
    ssh_config: str | None,
    via: tuple[str, ...],
    ray: str | None,
    dask: str | None,
    worker_python: str | None,
    timeout: float,
    jobs: int,
    quick: bool,
) -> "list[tuple[str, Answer]]":
    from envkit.integrations.ssh import probe_hosts, probe_via

    options: dict[str, Any] = {"python": worker_python, "quick": quick, "timeout": timeout}
    answers = [*probe_hosts(ssh, jobs=jobs, config=ssh_config, **options).items()]
    answers += probe_via(*via, jobs=jobs, **options).items()
    for system, address in (("ray", ray), ("dask", dask)):
        if address is not None:
            answers += import_module(f"envkit.integrations.{system}").probe_workers(address, **options).items()
    return answers
