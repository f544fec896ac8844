"""`push`: sending each worker the layers that it lacks, and comparing it with the head."""

import errno
import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal

from envkit._model.errors import bad_input, failure
from envkit._model.files import StrPath, replacing
from envkit._model.folders import cache_folder
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.temporary import temporary_folder
from envkit._model.threads import Pool
from envkit._transport.routes import Prefix, Route, routes_to
from envkit._transport.sessions import Sessions
from envkit._transport.workers import JOBS, require_limits, visit_workers
from envkit.environments.comparing import compare_workers
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.identity import identity_differences
from envkit.fingerprints.probing import TIMEOUT, probe_source, read_answer
from envkit.fingerprints.reports import error, no_answer, one_line, some
from envkit.shipping.gathering import Source, open_portable
from envkit.shipping.portable.environment import Portable
from envkit.shipping.workers import Refusal, WorkerShell, read_shell_answer

logger = logging.getLogger(__name__)

_CHUNK = 1 << 18
_NO_ANSWER_FIXES = (
    "check that the worker can be reached with no question asked, or allow more time with --timeout",
    "a launcher must pass standard input on with no terminal, as `kubectl exec -i` does",
)
# A worker words its fixes for a pack.
_FOR_A_PUSH = {
    "in ENVKIT_STORE": "with --worker-store",
    "in ENVKIT_PYTHON": "with --worker-python",
    "copy it again": "push again",
    "make it again with --fetch-python": "push again with --fetch-python",
    "make it again with --": "use `envkit pack` with --",
}
_MOST_ROUNDS = 5  # ask, send, ask of an altered copy, send; and one more, since a launcher may pick other nodes


class _Lacking(NamedTuple):
    layers: list[str]


class _Arrived(NamedTuple):
    origin: str
    path: str
    fingerprint: Fingerprint
    sent: int = 0


_Reply = _Lacking | _Arrived | Refusal


def push(
    spec: Source = ".",
    *,
    ssh: Iterable[str] = (),
    via: Iterable[Prefix] = (),
    python: StrPath | None = None,
    fetch_python: bool = False,
    with_packages: str | Sequence[str] = (),
    smoke: str | Sequence[str | Sequence[str]] = (),
    imports: bool | Sequence[str] = False,
    refresh: bool = False,
    compile_bytecode: bool = False,
    seed_pip: bool = False,
    store: StrPath | None = None,
    worker_store: StrPath | None = None,
    worker_python: StrPath | None = None,
    ssh_config: StrPath | None = None,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
    **options: Unpack[SpecOptions],
) -> Report:
    """Make workers have an environment, and compare them with this machine's. They need no envkit and no network.

    Args:
        spec: What `ensure_env` takes, or a working environment: its folder, its Python or an `Env`.
        ssh: Hosts to reach with your ssh client.
        via: Commands that pass standard input on to workers, such as "srun -N4".
        python, with_packages, smoke, imports, refresh, compile_bytecode, seed_pip, store: As for `ensure_env`, which
            builds the environment here.
        fetch_python: Send the Python too, from conda-forge.
        worker_store: The workers' store (default: their `ENVKIT_STORE`, or else `~/.cache/envkit`).
        worker_python: The workers' interpreter, if they are not to look for one.
        ssh_config: A file for `ssh -F`.
        timeout: The seconds for which a worker may take no data and say nothing.
        jobs: How many hosts or commands run at a time.
        **options: The extras, groups and indexes.

    Returns:
        `compare`'s report, in which a worker that failed is an error. Its `details["workers"]` has, by name, the
        `path`, `python` and `origin` of each worker that has the environment, and the bytes of layers `sent` its way.

    Raises:
        EnvkitError: No worker is named, or the environment cannot be built here.

    Example:
        >>> report = push("requirements.txt", ssh=["node1", "node2"])
        >>> report.raise_for_errors()
        >>> report.details["workers"]["node1"]["python"]
        '/home/me/.cache/envkit/packs-1/5f0c1d7e9a3b46c28e71d0aa/bin/python'
    """
    routes = routes_to(ssh, via, ssh_config)
    require_limits(timeout, jobs)
    if not routes:
        raise bad_input("push", "no worker is named", "name some with --ssh HOST or --via PREFIX")
    building: dict[str, Any] = {"with_packages": with_packages, "refresh": refresh, "store": store, **options}
    building |= {"smoke": smoke, "imports": imports, "compile_bytecode": compile_bytecode, "seed_pip": seed_pip}
    building = {name: value for name, value in building.items() if value}
    with (
        open_portable(spec, python=python, fetch_python=fetch_python, **building) as portable,
        temporary_folder(cache_folder("push")) as scratch,
        Pool(1) as beside,
        Pool(1) as reading,
    ):
        assert portable.head
        head = beside.submit(portable.head.fingerprint)
        shell = WorkerShell(portable.shell(), worker_store, worker_python)
        delivery = _Delivery(
            portable, head, shell, Path(scratch), Sessions("", _Reader(reading), timeout, patient=True)
        )
        replies = visit_workers(routes, delivery.visit, delivery.sessions, jobs)
        return _report(head.result(), replies)


class _Delivery:
    """One environment on its way. A layer is compressed when the first worker lacks it, and once for all."""

    def __init__(
        self,
        portable: Portable,
        head: "Future[Fingerprint]",
        shell: WorkerShell,
        scratch: Path,
        sessions: Sessions[_Reply],
    ) -> None:
        self._layers = {layer.id: layer for layer in portable.layers}
        self._head, self._shell, self._scratch = head, shell, scratch
        self._probe = probe_source(framed=True)
        self._writing = {name: threading.Lock() for name in self._layers}
        self.sessions = sessions

    def visit(self, route: Route) -> list[tuple[str, _Reply | str]]:
        """Ask with no layers, and again with those that were lacking. A launcher's workers all get the same."""
        files: list[Path] = []
        renewed: set[str] = set()
        built: set[str] = set()
        altered: set[str] = set()
        sent = 0
        for _ in range(_MOST_ROUNDS):
            coming, hosts = " ".join(file.name for file in files), " ".join(altered)
            variables = {"ek_coming": coming, "ek_altered": hosts, "ek_probe": self._probe}
            replies = self._shell.ask(self.sessions, route, ["ek_push"], variables, _chunks(files))
            sent += sum(file.stat().st_size for file in files)
            lacking = {name for _, reply in replies if isinstance(reply, _Lacking) for name in reply.layers}
            arrived = [(host, reply) for host, reply in replies if isinstance(reply, _Arrived)]
            altered = {host for host, reply in arrived if host not in renewed and self._is_altered(reply, coming)}
            if not lacking and not altered:
                break
            renewed |= altered
            built |= {host for host, reply in arrived if reply.origin == "built"}
            if files := [self._file(name) for name in self._layers if name in lacking]:
                logger.info("Sending %s to %s", decimal(sum(file.stat().st_size for file in files)), route.name)
        return [
            (host, reply._replace(sent=sent, origin="built" if host in built else reply.origin))
            if isinstance(reply, _Arrived)
            else (host, reply)
            for host, reply in replies
        ]

    def _is_altered(self, reply: _Arrived, coming: str) -> bool:
        """Whether the worker's copy was changed after it came, so that a fresh one would mend it."""
        if reply.origin == "built" and coming.split() == list(self._layers):
            return False
        differences = identity_differences(self._head.result(), reply.fingerprint)
        return any(one.severity == "error" and one.subject not in ("python", "platform") for one in differences)

    def _file(self, name: str) -> Path:
        path = self._scratch / name
        with self._writing[name]:
            if not path.exists():
                logger.info("Compressing a layer of %s", decimal(self._layers[name].size))
                try:
                    with replacing(path) as file:
                        self._layers[name].write(file)
                except OSError as fault:
                    code = "disk-full" if fault.errno in (errno.ENOSPC, errno.EDQUOT) else "undetermined"
                    raise failure(code, str(path), f"cannot compress a layer into {path.parent}: {fault}") from None
        return path


def _chunks(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        with open(path, "rb") as file:
            yield from iter(partial(file.read, _CHUNK), b"")


class _Reader:
    """Reads replies, and keeps once what workers have in common, so that memory does not follow their number.

    All are read in one `thread`, since glibc keeps for each thread the most memory that it ever took.
    """

    def __init__(self, thread: Pool) -> None:
        self._thread = thread
        self._last: Mapping[str, Any] = {}

    def __call__(self, text: str) -> _Reply | str:
        """`text` is the shell's words, and after them a fingerprint if the environment is there."""
        words = text[: text.index("{")] if "{" in text else text
        return self._thread.submit(read_shell_answer, words, partial(self._reply, text)).result()

    def _reply(self, text: str, words: str) -> _Reply | str:
        first, rest = words.split(" ", 1)
        if first == "lacking":
            return _Lacking(rest.split())
        answer = read_answer(text)
        if isinstance(answer, str):
            return answer
        shared = {key: part for key, part in self._last.items() if answer.context.get(key, ...) == part}
        answer.context = self._last = {**answer.context, **shared}
        return _Arrived(first, rest, answer)


def _report(head: Fingerprint, replies: Mapping[str, _Reply | str]) -> Report:
    arrived = {name: reply for name, reply in replies.items() if isinstance(reply, _Arrived)}
    silent = {name: reply for name, reply in replies.items() if isinstance(reply, str)}
    refused: dict[Refusal, list[str]] = {}
    for name, reply in replies.items():
        if isinstance(reply, _Lacking):
            reply = Refusal("undetermined", "it lacked other layers each time", ("make the launcher keep its nodes",))
        if isinstance(reply, Refusal):
            refused.setdefault(reply, []).append(name)
    fingerprints = {name: reply.fingerprint for name, reply in arrived.items()}
    compared = compare_workers(head, fingerprints, routes=None) if arrived else Report(details={"groups": []})
    findings = [
        *(
            error(one.code, some(names), [f"{some(names)}: {one.message}"], *map(_reworded, one.fixes))
            for one, names in refused.items()
        ),
        *(no_answer(name, reason, *_NO_ANSWER_FIXES) for name, reason in silent.items()),
        *map(_with_fixes_for_a_push, compared.findings),
    ]
    workers = {
        name: {"path": one.path, "python": f"{one.path}/bin/python", "origin": one.origin, "sent": one.sent}
        for name, one in arrived.items()
    }
    matching = sum(len(group["workers"]) for group in compared.details["groups"] if group["matches"])
    width = max(map(len, workers), default=0)
    lines = [one_line(f"{name:{width}}  {one['python']}") for name, one in workers.items()]
    lines.append(f"workers that match the head: {matching} of {len(replies)}")
    return Report(findings, "\n".join(lines), {**compared.details, "unreachable": list(silent), "workers": workers})


def _reworded(fix: str) -> str:
    return next((fix.replace(old, new) for old, new in _FOR_A_PUSH.items() if old in fix), fix)


def _with_fixes_for_a_push(finding: Finding) -> Finding:
    if finding.code.startswith("python-"):
        return replace(finding, fixes=("send the Python too, with --fetch-python", "or name it with --worker-python"))
    return finding
