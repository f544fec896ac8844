"""Checking a Dask cluster's workers, keeping out those that differ, and starting them in one environment."""

import asyncio
import contextlib
import inspect
import pickle
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

import envkit
from envkit._conda.activation import activation_scripts
from envkit._model.errors import bad_input, failure
from envkit._model.files import StrPath
from envkit._model.folders import searchable
from envkit._model.layout import conda_prefix
from envkit._model.lazy import Unpack
from envkit._model.options import EnsureOptions
from envkit._model.report import Finding, Report
from envkit._store.entries import Notes
from envkit._store.locking import Deadline
from envkit.environments.comparing import Expected, compare_workers, ignored_codes, load_expected
from envkit.environments.ensure import ensure_env
from envkit.environments.env import Env
from envkit.environments.smoke import run_smoke
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.probing import TIMEOUT, Answer, own_fingerprint, worker_expression
from envkit.integrations._extras import import_extra
from envkit.integrations._own_packages import envkits_own

if TYPE_CHECKING:
    from distributed import Client
else:
    Client = Any  # so that annotations can be read without Dask

__all__ = ["compare_cluster", "gate_report", "install_gate", "jobqueue_arguments", "probe_workers", "remove_gate"]

# What a nanny sets for its worker, and leaves behind in the process that started it.
_NANNY_VARIABLES = {
    "PYTHONHASHSEED": "6640",
    "MALLOC_TRIM_THRESHOLD_": "65536",
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
}
_CONNECT_SECONDS = 10
_OLDEST = "2023.1.0"


def compare_cluster(
    client: "Client | str",
    expected: "Expected | None" = None,
    *,
    python: str | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """Say how each worker differs from `expected`. Workers need no envkit.

    Args:
        client: A client, or the scheduler's address.
        expected: As for `envkit.compare`. The default is this process's environment, of which a worker may lack
            envkit and what only envkit needs.
        python: The interpreter to look at on each worker (default: the worker's own).
        timeout: The seconds that each worker has. One that does not answer is `worker-unreachable`.
        quick: As for `envkit.compare`, and so are `strict` and `ignore`.

    Raises:
        EnvkitError: `expected` cannot be read, or Dask is missing or too old.

    Example:
        >>> compare_cluster(client, "head.json").raise_for_errors()
    """
    head = _head(expected, quick)
    answers = probe_workers(client, python=python, quick=quick, timeout=timeout)
    optional = envkits_own(head) if expected is None and not strict else ()
    return compare_workers(head, answers, strict=strict, ignore=ignore, optional=optional)


def probe_workers(
    client: "Client | str", *, python: str | None = None, quick: bool = False, timeout: float = TIMEOUT
) -> dict[str, Answer]:
    """By worker, its fingerprint or the reason that it gave none.

    Args:
        client: As for `compare_cluster`, and so are the others.

    Raises:
        EnvkitError: The address is malformed, or Dask is missing or too old.

    Example:
        >>> fingerprints = probe_workers("tcp://scheduler:8786", quick=True)
    """
    distributed = _import_dask()
    expression = worker_expression(python, quick=quick, timeout=timeout, defaults=_NANNY_VARIABLES)
    with contextlib.ExitStack() as connection:
        try:
            if isinstance(client, str):
                connected = connection.enter_context(_connected(distributed, client, min(timeout, _CONNECT_SECONDS)))
            else:
                connected = client
            answers: dict[str, Answer] = connected.sync(_probe_all, connected, expression, timeout)
        except OSError as error:
            return {client if isinstance(client, str) else "dask": f"cannot reach the Dask scheduler: {error}"}
    return answers


def install_gate(
    client: "Client",
    expected: "Expected | None" = None,
    *,
    quick: bool = False,
    timeout: float = TIMEOUT,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """From now on, close every worker that differs from `expected` before it is given a task.

    Each refusal also reaches every client as a warning. Neither the scheduler nor the workers need envkit. Unless
    `strict` is set, a worker may lack envkit and what only envkit needs, whichever fingerprint is expected.

    Args:
        client: As for `compare_cluster`, and so are the others.

    Returns:
        Why workers that are already there were closed.

    Raises:
        EnvkitError: `expected` cannot be read, Dask is too old, or the scheduler cannot run the comparison.

    Example:
        >>> print(install_gate(client, "head.json"))
    """
    _import_dask()
    from envkit.integrations import _dask_gate, _dask_judge

    head = _head(expected, quick)
    options = {"strict": strict, "ignore": ignored_codes(ignore), "optional": () if strict else envkits_own(head)}
    expression = worker_expression(quick=quick, timeout=timeout, defaults=_NANNY_VARIABLES)
    arguments = _dask_judge.code_archive(), pickle.dumps((head, options)), expression, timeout
    plugin = pickle.dumps(_BuiltThere(inspect.getsource(_dask_gate), "Gate", arguments))
    try:
        _call_scheduler(client, "register_scheduler_plugin", plugin=plugin, name=_dask_gate.NAME, idempotent=False)
    except OSError as error:
        fix = "check that the scheduler runs Python 3.10 or later, and can write to its temporary folder"
        raise failure("probe-failed", "dask", f"the gate could not be put up: {error}", fix) from None
    return gate_report(client)


def gate_report(client: "Client") -> Report:
    """Why the gate has kept workers out so far. It waits for those that are being checked.

    Raises:
        InputError: The scheduler of `client` has no gate.

    Example:
        >>> gate_report(client).raise_for_errors()
    """
    if not _has_gate(client):
        raise bad_input("gate_report", "this scheduler has no gate", "call install_gate first")
    report: Report = pickle.loads(_call_scheduler(client, "envkit_gate_report"))
    return report


def remove_gate(client: "Client") -> None:
    """Let all workers into the scheduler of `client` again. Without this, the gate lasts as long as the scheduler.

    Example:
        >>> remove_gate(client)
    """
    if _has_gate(client):
        _call_scheduler(client, "envkit_gate_open")


def jobqueue_arguments(
    spec: "StrPath | Sequence[str] | envkit.Lock | Env",
    *,
    worker_command: str = "distributed.cli.dask_worker",
    **options: Unpack[EnsureOptions],
) -> dict[str, str]:
    """The keyword arguments that make a dask-jobqueue cluster start its workers in the environment of `spec`.

    The store must be one that the compute nodes see. This process holds the lease until it ends.

    Args:
        spec: As for `ensure_env`, or an `Env`.
        worker_command: The module that starts a worker.
        **options: `ensure_env`'s.

    Raises:
        EnvkitError: The worker command does not start there, or its Python or Dask is not this process's.

    Example:
        >>> cluster = SLURMCluster(cores=8, memory="16GB", **jobqueue_arguments("pylock.toml"))
    """
    with contextlib.ExitStack() as on_failure:
        env = spec if isinstance(spec, Env) else on_failure.enter_context(ensure_env(spec, **options))
        run_smoke(env, [[str(env.python), "-m", worker_command, "--help"]], Deadline(TIMEOUT), Notes([]))
        Report(_unlike_this_process(env.fingerprint(quick=True))).raise_for_errors()
        on_failure.pop_all()
    # All of it goes in `python`, which is shell text, so that a site's job_script_prologue still applies.
    variables = [f"{name}={value}" for name, value in env.environ({}, scripts=False).items() if name != "PATH"]
    activation = shlex.join(["env", "-u", "PYTHONPATH", "-u", "PYTHONHOME", *variables])
    programs = searchable(str(env.python.parent))
    python = f'{activation} PATH={shlex.quote(programs)}:"$PATH" {shlex.join([*_sourcing(env), str(env.python)])}'
    return {"python": python, "worker_command": worker_command}


def _sourcing(env: Env) -> list[str]:
    """The start of a command that runs conda's activation scripts in the job, whose variables they may build on."""
    scripts = activation_scripts(prefix) if (prefix := conda_prefix(env.path)) else []
    sourced = "".join(f". {shlex.quote(script)}; " for script in scripts)
    return ["bash", "-c", f'activate() {{ {sourced}}}; activate; exec "$0" "$@"'] if scripts else []


def _unlike_this_process(workers: Fingerprint) -> Iterator[Finding]:
    """dask-jobqueue runs the scheduler in this process, and Dask only warns of these before it breaks."""
    theirs, ours = workers.target.python_version, f"{sys.version_info.major}.{sys.version_info.minor}"
    if theirs.minor != sys.version_info.minor:
        message = f"the workers would have Python {theirs}, and this process has {ours}"
        yield Finding("python-version", "error", "python", message, (f"pass python={ours!r}",))
    for name in ("dask", "distributed"):
        here = next((each.version for each in metadata.distributions(name=name)), None)
        there = workers.identity["packages"].get(name, {}).get("version")
        if here and there and here != there:
            message = f"the workers would have {name} {there}, and this process has {here}"
            yield Finding("package-version", "error", name, message, (f"pin {name}=={here} in the spec",))


def _head(expected: "Expected | None", quick: bool) -> "Fingerprint | envkit.Lock":
    if expected is not None:
        return load_expected(expected, quick=quick)
    return own_fingerprint(eval(worker_expression(quick=quick, defaults=_NANNY_VARIABLES), {}))


def _has_gate(client: "Client") -> bool:
    from envkit.integrations._dask_gate import NAME

    # The gate logs when it is put up and taken down.
    return [event for _, event in client.get_events(NAME)][-1:] == ["up"]


def _call_scheduler(client: Any, handler: str, **arguments: Any) -> Any:
    return client.sync(getattr(client.scheduler, handler), **arguments)


class _BuiltThere:
    """Unpickles as `name(*arguments)` from the module `source`, on any Python and with no envkit."""

    def __init__(self, source: str, name: str, arguments: tuple[Any, ...]) -> None:
        self._call = f"exec(source) or {name}(*arguments)", {"source": source, "arguments": arguments}

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, self._call


def _import_dask() -> Any:
    return import_extra("distributed", "dask", _OLDEST)


def _connected(distributed: Any, address: str, timeout: float) -> Any:
    import warnings

    try:
        if not address:
            raise ValueError("it is empty")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)  # the report says more
            return distributed.Client(address, timeout=timeout, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise bad_input(address or "''", f"not a Dask address: {error}", "give tcp://HOST:PORT") from None


async def _probe_all(client: Any, expression: str, timeout: float) -> dict[str, Answer]:
    from envkit.integrations._dask_gate import AT_ONCE, probe
    from envkit.integrations._dask_judge import as_answer

    everyone = {"n_workers": -1} if "n_workers" in inspect.signature(client.scheduler_info).parameters else {}
    workers, turns = (await client.scheduler.identity(**everyone))["workers"], asyncio.Semaphore(AT_ONCE)

    async def ask(worker: str) -> tuple[str, Answer]:
        async def run(*call: Any) -> Any:
            return (await client.run(*call, workers=[worker]))[worker]

        async with turns:
            return str(workers[worker]["name"]), as_answer(await probe(run, expression, timeout))

    return dict(await asyncio.gather(*map(ask, workers)))
