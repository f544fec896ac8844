"""Checking every node of a Ray cluster, and running its tasks in one environment."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

import envkit
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.text import counted, join_words
from envkit._store.entries import Verify
from envkit.environments.comparing import Expected, compare_workers, load_expected
from envkit.environments.smoke import SmokeCommand, parse_smoke
from envkit.fingerprints.probing import TIMEOUT, Answer, last_words, read_answer, worker_expression
from envkit.integrations import _ray_keeper as keeping
from envkit.integrations._extras import import_extra

__all__ = ["compare_nodes", "ensure_runtime_env", "probe_workers"]

logger = logging.getLogger(__name__)

# What Ray sets in a task that asks for no CPU and no GPU.
_RAY_VARIABLES = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONBREAKPOINT": "ray.util.rpdb.set_trace"}
_CONNECT_SECONDS = 10

# Ray ends an actor whose last handle is dropped, and these must last as long as the job.
_keepers: dict[str, list[Any]] = {}


def compare_nodes(
    expected: "Expected | None" = None,
    address: str | None = None,
    *,
    runtime_env: Mapping[str, Any] | None = None,
    python: str | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """Say how each node differs from `expected`. Nodes need no envkit.

    Args:
        expected: As for `envkit.compare` (default: this process's environment).
        address: The cluster. By default, this process's connection to Ray, or else the one that Ray finds by itself.
        runtime_env: Look at each node as a task with this environment sees it.
        python: The interpreter to look at on each node (default: the worker's own).
        timeout: The seconds that the nodes have. One that does not answer is `worker-unreachable`.
        quick: As for `envkit.compare`, and so are `strict` and `ignore`.

    Raises:
        EnvkitError: `expected` cannot be read, or Ray is not installed.

    Example:
        >>> compare_nodes("head.json").raise_for_errors()
    """
    head = load_expected(sys.executable if expected is None else expected, quick=quick)
    answers = probe_workers(address, runtime_env=runtime_env, python=python, quick=quick, timeout=timeout)
    return compare_workers(head, answers, strict=strict, ignore=ignore)


def probe_workers(
    address: str | None = None,
    *,
    runtime_env: Mapping[str, Any] | None = None,
    python: str | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
) -> dict[str, Answer]:
    """By node, its fingerprint or the reason that it gave none.

    Args:
        address: As for `compare_nodes`, and so are the others.

    Raises:
        EnvkitError: The address is malformed, or Ray is not installed.

    Example:
        >>> fingerprints = probe_workers("head:6379", quick=True)
    """
    ray = _import_ray()
    expression = worker_expression(python, quick=quick, timeout=timeout, defaults=_RAY_VARIABLES)
    with contextlib.ExitStack() as connection:
        if address is not None and ray.is_initialized():
            raise bad_input(address, "this process is already connected to Ray", "leave out the address")
        if not ray.is_initialized():
            connection.callback(ray.shutdown)
            if reason := _connect(ray, "auto" if address is None else address):
                return {address or "ray": reason}
        nodes = keeping.live_nodes()
        return {
            nodes[node]: read_answer(text) if reason is None else reason
            for node, text, reason in _evaluate(ray, nodes, expression, runtime_env, timeout)
        }


def ensure_runtime_env(
    spec: "StrPath | Sequence[str] | envkit.Lock",
    *,
    smoke: str | Sequence[SmokeCommand] = (),
    verify: Verify = "stat",
    refresh: bool = False,
    store: StrPath | None = None,
    timeout: float = 3600,
    **options: Unpack[SpecOptions],
) -> dict[str, Any]:
    """Ensure the environment of `spec` on every node, and return the `runtime_env` that runs tasks in it.

    Call it after `ray.init`. All nodes build from one lock, with the cluster's own Ray and Python, and hold the
    environment until this job ends. A node that joins meanwhile does the same.

    Args:
        spec: As for `ensure_env`, and so are the others. It cannot be conda's.

    Raises:
        EnvkitError: A node could not build it. Each finding names its nodes.

    Example:
        >>> train.options(runtime_env=ensure_runtime_env("requirements.txt")).remote()
    """
    from envkit._store.inventory import digest_of
    from envkit._store.store import Store
    from envkit.formats.reading import read_spec
    from envkit.integrations._ray_lock import cluster_lock, options_for_nodes

    ray = _import_ray()
    if not ray.is_initialized():
        raise bad_input("ensure_runtime_env", "this process is not connected to Ray", "call ray.init() first")
    loaded = read_spec(spec, **options)
    if loaded.is_conda:
        raise bad_input("spec", "a conda spec brings its own Python, and Ray's workers must have the cluster's")
    # A worker that cannot import Ray would leave its task waiting, with no error.
    commands = [["python", "-c", "import ray"], *parse_smoke(smoke)]

    nodes, version = keeping.live_nodes(), metadata.version("envkit")
    keepers = {node: keeping.start_keeper(node, version) for node in nodes}
    with contextlib.ExitStack() as on_failure:
        for keeper in keepers.values():
            on_failure.callback(ray.kill, keeper)
        facts = _ask(ray, nodes, {node: keeper.describe.remote() for node, keeper in keepers.items()}, timeout)
        targets = sorted({str(fact["target"]): fact["target"] for fact in facts.values()}.values(), key=str)
        ray_version = next(iter(facts.values()))["ray"]
        lock = cluster_lock(loaded, targets, ray_version, store=Store(store), refresh=refresh)

        plan: dict[str, Any] = {"lock": lock.verbatim(), "base": str(lock.base)}
        plan["token"] = digest_of(plan["lock"], plan["base"], loaded.extras, loaded.groups, commands, str(store))[:20]
        own = {"smoke": commands, "verify": verify, "store": store, "timeout": timeout}
        plan["options"] = {**options_for_nodes(options, loaded.indexes), **own}
        logger.info("Ensuring the environment on %s", counted(len(nodes), "node"))
        built = _ask(ray, nodes, {node: keeper.ensure.remote(plan) for node, keeper in keepers.items()}, timeout)
        for node, outcome in built.items():
            logger.info("%s: %s %s", nodes[node], outcome["origin"], outcome["path"])
        runtime_env = {"py_executable": keeping.py_executable(plan["token"])}
        _validate(ray, nodes, runtime_env, built, min(timeout, TIMEOUT))
        on_failure.pop_all()
    # The driver's own node is the one that is sure to last as long as the job.
    watcher = keepers.get(ray.get_runtime_context().get_node_id()) or next(iter(keepers.values()))
    watcher.watch.remote(plan, list(nodes))
    _keepers[plan["token"]], earlier = list(keepers.values()), _keepers.get(plan["token"], [])
    _end(ray, earlier)
    return runtime_env


def _import_ray() -> Any:
    ray = import_extra("ray", "ray")
    ray.cloudpickle.register_pickle_by_value(keeping)
    return ray


def _end(ray: Any, keepers: Iterable[Any]) -> None:
    for keeper in keepers:
        with contextlib.suppress(ray.exceptions.ActorHandleNotFoundError):  # it ended with an earlier job
            ray.kill(keeper)


def _connect(ray: Any, address: str) -> str | None:
    """Return the reason if that fails."""
    import socket
    from urllib.parse import urlsplit

    try:
        if address != "auto":  # Ray would keep trying for many minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise bad_input(address or "''", "not a Ray address", "give HOST:PORT, ray://HOST:PORT or auto") from None
    except OSError as error:
        return f"cannot connect to Ray: {error.strerror or error}"
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ImportError, ray.exceptions.RayError) as error:
        return f"cannot connect to Ray: {' '.join(str(error).split())}"
    return None


def _evaluate(
    ray: Any, nodes: Iterable[str], expression: str, runtime_env: Mapping[str, Any] | None, timeout: float
) -> Iterator[tuple[str, Any, str | None]]:
    task = ray.remote(max_retries=0, runtime_env=dict(runtime_env or {}))(keeping.evaluate)
    return _results(ray, {node: task.options(**keeping.pinned_to(node)).remote(expression) for node in nodes}, timeout)


def _results(ray: Any, calls: Mapping[str, Any], timeout: float) -> Iterator[tuple[str, Any, str | None]]:
    """Each node with its value, or else with the reason that it gave none. One value is fetched at a time."""
    done = set(ray.wait(list(calls.values()), num_returns=len(calls), timeout=timeout, fetch_local=False)[0])
    for node, call in calls.items():
        value, reason = None, None
        if call not in done:
            ray.cancel(call)
            reason = f"no answer within {timeout:g} s"
        else:
            try:
                value = ray.get(call, timeout=timeout)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                timed_out = type(cause).__name__ == "TimeoutExpired"
                reason = f"no answer within {timeout:g} s" if timed_out else last_words(str(cause or error))
        yield node, value, reason


def _ask(ray: Any, nodes: Mapping[str, str], calls: Mapping[str, Any], timeout: float) -> dict[str, Any]:
    """The keepers' answers. Raises each failure once, with the nodes that share it."""
    answers, failures = {}, dict[Finding, list[str]]()
    for node, answer, reason in _results(ray, calls, timeout):
        answers[node] = answer
        findings = [Finding("worker-unreachable", "error", "ray", reason)] if reason is not None else []
        for finding in findings or [Finding(**fields) for fields in answer.get("findings", ())]:
            failures.setdefault(finding, []).append(nodes[node])
    Report(
        Finding(found.code, found.severity, found.subject, f"{join_words(sorted(names))}: {found.message}", found.fixes)
        for found, names in failures.items()
    ).raise_for_errors()
    return answers


def _validate(
    ray: Any, nodes: Mapping[str, str], runtime_env: Mapping[str, Any], built: Mapping[str, Any], timeout: float
) -> None:
    """Run a task on each node as the user will. Its worker then waits for the user's first task."""
    findings: list[Finding] = []
    for node, prefix, reason in _evaluate(ray, nodes, "__import__('sys').prefix", runtime_env, timeout):
        if reason is None and os.path.normpath(prefix) != built[node]["path"]:
            reason = f"it ran in {prefix}"
        if reason is not None:
            message = f"{nodes[node]}: a trial task in {built[node]['path']} failed: {reason}"
            findings.append(Finding("smoke-failed", "error", nodes[node], message, ("read Ray's raylet.err there",)))
    Report(findings).raise_for_errors()
