"""Checking every node of a Ray cluster, and running its tasks in one environment."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import envkit
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.text import counted, join_words
from envkit._store.entries import Verify
from envkit._store.inventory import digest_of
from envkit.environments.comparing import Expected, compare_workers, load_expected
from envkit.environments.smoke import SmokeCommand, parse_smoke
from envkit.fingerprints.probing import TIMEOUT, Answer, last_words, read_answer, worker_expression
from envkit.integrations import _ray_keeper as keeping
from envkit.integrations import _ray_streams
from envkit.integrations._extras import import_extra
from envkit.integrations._own_packages import envkits_own

__all__ = ["compare_nodes", "ensure_runtime_env", "probe_workers"]

logger = logging.getLogger(__name__)

# What Ray sets in a task that asks for no CPU and no GPU.
_RAY_VARIABLES = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONBREAKPOINT": "ray.util.rpdb.set_trace"}
_CONNECT_SECONDS = 10
# A worker that cannot import Ray leaves its task waiting, with no error. So a trial task that is slow brings this on.
_IMPORT_RAY, _TRIAL_SECONDS = ["python", "-c", "import ray"], 10
_OLDEST_TO_COMPARE = "2.10"  # before it, Ray requires a virtualenv that is too old for envkit
_OLDEST_TO_RUN = "2.43"  # the first with `py_executable`

# Each environment's keepers and lease. Ray ends an actor whose last handle is dropped, and these must outlast the call.
_held: dict[str, contextlib.ExitStack] = {}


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
        expected: As for `envkit.compare`. The default is this process's environment, of which a node may lack envkit
            and what only envkit needs.
        address: The cluster. By default, this process's connection to Ray, or else the one that Ray finds by itself.
        runtime_env: Look at each node as a task with this environment sees it.
        python: The interpreter to look at on each node (default: the worker's own).
        timeout: The seconds that the nodes have. One that does not answer is `worker-unreachable`.
        quick: As for `envkit.compare`, and so are `strict` and `ignore`.

    Raises:
        EnvkitError: `expected` cannot be read, or Ray is missing or too old.

    Example:
        >>> compare_nodes("head.json").raise_for_errors()
    """
    head = load_expected(sys.executable if expected is None else expected, quick=quick)
    answers = probe_workers(address, runtime_env=runtime_env, python=python, quick=quick, timeout=timeout)
    optional = envkits_own(head) if expected is None and not strict else ()
    return compare_workers(head, answers, strict=strict, ignore=ignore, optional=optional)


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
        EnvkitError: The address is malformed, or Ray is missing or too old.

    Example:
        >>> fingerprints = probe_workers("head:6379", quick=True)
    """
    ray = _import_ray(_OLDEST_TO_COMPARE)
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
            for node, text, reason in _results(ray, _start(ray, nodes, expression, runtime_env), timeout)
        }


def ensure_runtime_env(
    spec: "StrPath | Sequence[str] | envkit.Lock | envkit.Spec" = ".",
    *,
    with_packages: str | Sequence[str] = (),
    base: StrPath | None = None,
    smoke: str | Sequence[SmokeCommand] = (),
    verify: Verify = "stat",
    refresh: bool = False,
    store: StrPath | None = None,
    timeout: float = 3600,
    **options: Unpack[SpecOptions],
) -> dict[str, Any]:
    """Give every node the environment of `spec`, and return the `runtime_env` that runs tasks in it.

    Call it after `ray.init`. The environment is built here, with the cluster's own Ray and Python, and sent through
    Ray. Nodes need no envkit, no index and none of this machine's files. They hold it until this job ends, and a node
    that joins meanwhile gets it too.

    Args:
        spec: As for `ensure_env`, and so are the others. The `smoke` commands run on every node.

    Raises:
        EnvkitError: It cannot be built, or a node cannot run it. A node's findings name the node.

    Example:
        >>> train.options(runtime_env=ensure_runtime_env("requirements.txt")).remote()
    """
    from envkit.fingerprints.probing import probe_source
    from envkit.integrations._ray_supply import Request, Supply, supply

    ray = _import_ray(_OLDEST_TO_RUN)
    if not ray.is_initialized():
        raise bad_input("ensure_runtime_env", "this process is not connected to Ray", "call ray.init() first")
    commands = parse_smoke(smoke)
    added = [with_packages] if isinstance(with_packages, str) else list(with_packages)
    request = Request(spec, added, base, verify, refresh, store, timeout, options)

    nodes = keeping.live_nodes()
    keepers = {node: keeping.start_keeper(node, probe_source()) for node in nodes}
    with contextlib.ExitStack() as held:
        held.callback(_end, ray, keepers.values())

        def ask(method: str, *arguments: Any, only: Iterable[str] = nodes) -> dict[str, Any]:
            calls = {node: getattr(keepers[node], method).remote(*arguments) for node in only}
            return _answers(ray, nodes, calls, timeout)

        source, is_ours = _source_node(ray, nodes)

        def provide(facts: Mapping[str, Any], ray_version: str, own_node: str | None) -> Supply:
            return supply(request, facts, ray_version, own_node, held, lambda *call: ask(*call, only=[source])[source])

        # On a cluster of this node alone, build while its keeper starts.
        early = provide({source: None}, ray.__version__, source) if is_ours and len(nodes) == 1 and not base else None
        facts = ask("describe", sys.executable)
        ours = source if is_ours and facts[source]["sees_driver"] else None  # it may be in another container
        plan, env, copies = early if early and ours else provide(facts, facts[source]["ray"], ours)
        plan |= {"token": digest_of(plan["token"], commands)[:20], "smoke": [_IMPORT_RAY, *commands]}
        logger.info("Ensuring the environment on %s", counted(len(nodes), "node"))
        built = ask("ensure", plan, keepers[source])
        for node, outcome in built.items():
            logger.info("%s: %s %s", nodes[node], outcome["origin"], outcome["path"])
        if env and copies and (base is not None or verify == "hash"):  # a base is not sent, so it may differ there
            printed = ask("fingerprint", probe_source(quick=verify != "hash"), only=copies)
            answers = {nodes[node]: read_answer(answer["printed"]) for node, answer in printed.items()}
            head = env.fingerprint(quick=verify != "hash")
            compare_workers(head, answers, ignore=["library-missing"]).raise_for_errors()
        runtime_env = {"py_executable": keeping.py_executable(plan["token"])}
        trials = _start(ray, nodes, "__import__('sys').prefix", runtime_env)
        try:
            ask("smoke", commands)
            if ray.wait(list(trials.values()), num_returns=len(trials), timeout=_TRIAL_SECONDS)[1]:
                ask("smoke", [_IMPORT_RAY])
        except EnvkitError:
            for trial in trials.values():
                ray.cancel(trial)
            raise
        _validate(_results(ray, trials, min(timeout, TIMEOUT)), nodes, built)
        keepers[source].watch.remote(plan, keepers[source], list(nodes))
        _held[plan["token"]], earlier = held.pop_all(), _held.get(plan["token"], contextlib.ExitStack())
    earlier.close()
    return runtime_env


def _import_ray(oldest: str) -> Any:
    ray = import_extra("ray", "ray", oldest)
    for module in (keeping, _ray_streams):
        ray.cloudpickle.register_pickle_by_value(module)
    return ray


def _source_node(ray: Any, nodes: Mapping[str, str]) -> tuple[str, bool]:
    """A node that is sure to last as long as the job, and whether this process runs there."""
    if not ray.util.client.ray.is_connected() and (own := ray.get_runtime_context().get_node_id()) in nodes:
        return own, True
    heads = [node["NodeID"] for node in ray.nodes() if "node:__internal_head__" in node["Resources"]]
    return next(node for node in [*heads, *nodes] if node in nodes), False


def _end(ray: Any, keepers: Iterable[Any]) -> None:
    for keeper in keepers:
        with contextlib.suppress(Exception):  # it ended with an earlier job, which each Ray says in its own way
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


def _start(ray: Any, nodes: Iterable[str], expression: str, runtime_env: Mapping[str, Any] | None) -> dict[str, Any]:
    task = ray.remote(max_retries=0, runtime_env=dict(runtime_env or {}))(keeping.evaluate)
    return {node: task.options(**keeping.pinned_to(node)).remote(expression) for node in nodes}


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


def _answers(ray: Any, nodes: Mapping[str, str], calls: Mapping[str, Any], timeout: float) -> dict[str, Any]:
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
    trials: Iterable[tuple[str, Any, str | None]], nodes: Mapping[str, str], built: Mapping[str, Any]
) -> None:
    """Each trial is a task that ran as the user's will. Its worker then waits for the user's first task."""
    findings: list[Finding] = []
    for node, prefix, reason in trials:
        if reason is None and os.path.normpath(prefix) != built[node]["path"]:
            reason = f"it ran in {prefix}"
        if reason is not None:
            message = f"{nodes[node]}: a trial task in {built[node]['path']} failed: {reason}"
            findings.append(Finding("smoke-failed", "error", nodes[node], message, ("read Ray's raylet.err there",)))
    Report(findings).raise_for_errors()
