"""`list_envs` and `prune`, for workers."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import Any

from envkit._model.files import StrPath
from envkit._store.amounts import parse_age, parse_size
from envkit._store.pruning import StoredEnv
from envkit._transport.routes import Prefix, Route, routes_to
from envkit._transport.sessions import Sessions
from envkit._transport.workers import JOBS, require_limits, visit_workers
from envkit.fingerprints.probing import TIMEOUT
from envkit.shipping.portable.worker import worker_shell
from envkit.shipping.workers import Refusal, WorkerShell, read_shell_answer


def list_workers(
    *,
    ssh: Iterable[str] = (),
    via: Iterable[Prefix] = (),
    store: StrPath | None = None,
    ssh_config: StrPath | None = None,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
) -> dict[str, list[StoredEnv] | str]:
    """List each worker's environments: those that were pushed or unpacked there, and those that its envkit built.

    Args:
        ssh, via, ssh_config, timeout, jobs: As for `push`.
        store: The workers' store (default: their `ENVKIT_STORE`, or else those of `push` and of `job.sh`).

    Returns:
        By worker, its environments, the most recently used first; or a string, the reason that it gave none.

    Raises:
        InputError: A host, a prefix or a limit is malformed.

    Example:
        >>> list_workers(ssh=["node1"])["node1"][0].in_use
        False
    """
    return _ask(routes_to(ssh, via, ssh_config), ["ek_list", "list"], {}, store, timeout, jobs)


def prune_workers(
    *,
    ssh: Iterable[str] = (),
    via: Iterable[Prefix] = (),
    older_than: str | float | timedelta | None = None,
    max_size: str | int | None = None,
    all: bool = False,
    dry_run: bool = False,
    store: StrPath | None = None,
    ssh_config: StrPath | None = None,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
) -> dict[str, list[StoredEnv] | str]:
    """Remove from each worker the environments that no job there is using.

    Args:
        older_than, max_size, all, dry_run: As for `prune`.
        ssh, via, store, ssh_config, timeout, jobs: As for `list_workers`.

    Returns:
        By worker, what was removed; or a string, the reason that it gave no answer.

    Raises:
        InputError: An age, a size, a host, a prefix or a limit is malformed.

    Example:
        >>> removed = prune_workers(via=["srun -N4"], older_than="30d")
    """
    seconds = 0 if all else None if older_than is None else parse_age(older_than)
    size = None if max_size is None else parse_size(max_size)
    age, limit = ("" if value is None else str(min(int(value), 10**17)) for value in (seconds, size))
    flags = [*[f"--older-than={age}s"] * bool(age), *[f"--max-size={limit}"] * bool(limit), *["--dry-run"] * dry_run]
    variables = {"ek_age": age, "ek_limit": limit, "ek_dry_run": "yes" if dry_run else ""}
    return _ask(routes_to(ssh, via, ssh_config), ["ek_prune", "prune", *flags], variables, store, timeout, jobs)


def _ask(
    routes: list[Route],
    words: list[str],
    variables: Mapping[str, str],
    store: StrPath | None,
    timeout: float,
    jobs: int,
) -> dict[str, list[StoredEnv] | str]:
    require_limits(timeout, jobs)
    shell = WorkerShell(worker_shell(), store)
    sessions: Sessions[list[StoredEnv] | Refusal] = Sessions("", partial(read_shell_answer, parse=_read), timeout)
    answers = visit_workers(
        routes, lambda one: shell.ask(sessions, one, ["ek_upkeep", *words], variables), sessions, jobs
    )
    return {name: answer.message if isinstance(answer, Refusal) else answer for name, answer in answers.items()}


def _read(text: str) -> list[StoredEnv]:
    layers, _, own = text.rpartition("\n\n")
    texts = layers.split("\npath ")[1:]
    held = "".join(one for one in texts if "\nheld yes\n" in one)  # a job holds only its top layer
    entries = [*(_layer(one, held) for one in texts), *map(_own, json.loads(own))]
    return sorted({one.path: one for one in entries}.values(), key=lambda one: one.last_used, reverse=True)


def _layer(text: str, held: str) -> StoredEnv:
    path, *lines = text.split("\n")
    pairs = [line.partition(" ")[::2] for line in lines]
    about, packages = dict(pairs), tuple(value for key, value in pairs if key == "package")
    used = datetime.fromtimestamp(int(about["used"]), timezone.utc)
    size, in_use = int(about.get("size", 0)), "held" in about or f"\nneeds {Path(path).name}\n" in held
    return StoredEnv(Path(path), size, used, in_use, True, about.get("python"), about.get("spec"), packages)


def _own(entry: Mapping[str, Any]) -> StoredEnv:
    used, flags = datetime.fromisoformat(entry["last_used"]), (bool(entry["in_use"]), bool(entry["complete"]))
    python, spec = (entry[key] and str(entry[key]) for key in ("python", "spec"))
    return StoredEnv(Path(entry["path"]), int(entry["size"]), used, *flags, python, spec, tuple(entry["packages"]))
