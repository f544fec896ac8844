"""Comparing workers over ssh, or through any command that passes standard input on. They need only a Python."""

from collections.abc import Iterable, Sequence

from envkit._model.files import StrPath
from envkit._model.report import Report
from envkit._transport.routes import Route, ssh_routes, via_routes, worker_python
from envkit._transport.workers import JOBS, ask_workers
from envkit.environments.comparing import Expected, compare_workers, load_expected
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.probing import TIMEOUT, Answer, probe_source, read_answer

__all__ = ["compare_hosts", "compare_via", "probe_hosts", "probe_via"]


def compare_hosts(
    expected: Expected,
    hosts: Iterable[str],
    *,
    python: StrPath | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
    config: StrPath | None = None,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """Compare each ssh host with `expected`.

    Args:
        expected: A `Fingerprint` or `Lock`, the file of either, an `Env`, an interpreter or an environment's folder.
        hosts, python, quick, timeout, jobs, config: As for `probe_hosts`.
        strict: Make warnings errors.
        ignore: Finding codes to drop.

    Returns:
        A report with `groups` and `unreachable`. A host that gives no answer is a `worker-unreachable` finding.

    Raises:
        InputError: `expected` cannot be read, or an argument is one that `probe_hosts` refuses.

    Example:
        >>> compare_hosts("head.json", ["node1", "node2"], python="/opt/env/bin/python").raise_for_errors()
    """
    head = load_expected(expected, quick=quick)
    answers = probe_hosts(hosts, python=python, quick=quick, timeout=timeout, jobs=jobs, config=config)
    return compare_workers(head, answers, strict=strict, ignore=ignore, routes=ssh_routes(answers, config))


def compare_via(
    expected: Expected,
    *prefixes: str | Sequence[str],
    python: StrPath | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """Compare each worker that a launcher reaches with `expected`.

    Args:
        expected, strict, ignore: As for `compare_hosts`.
        prefixes, python, quick, timeout, jobs: As for `probe_via`.

    Returns:
        A report with `groups` and `unreachable`. A worker that gives no answer is a `worker-unreachable` finding.

    Raises:
        InputError: `expected` cannot be read, or an argument is one that `probe_via` refuses.

    Example:
        >>> compare_via("head.json", "srun -N4", python="/opt/env/bin/python").raise_for_errors()
    """
    head = load_expected(expected, quick=quick)
    answers = probe_via(*prefixes, python=python, quick=quick, timeout=timeout, jobs=jobs)
    return compare_workers(head, answers, strict=strict, ignore=ignore, routes=via_routes(prefixes))


def probe_hosts(
    hosts: Iterable[str],
    *,
    python: StrPath | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
    config: StrPath | None = None,
) -> dict[str, Answer]:
    """Fingerprint each ssh host, as a non-interactive shell finds it.

    Args:
        hosts: Each is `HOST`, `USER@HOST`, `ssh://HOST:PORT` or an ssh alias. No password is asked for.
        python: The interpreter there (default: `python3`).
        quick: Trust the installer's records in place of hashing every file.
        timeout: The seconds that each host has to answer.
        jobs: How many hosts are asked at a time.
        config: A file for `ssh -F`.

    Returns:
        By host, its `Fingerprint`, or a string: the reason that it gave none.

    Raises:
        InputError: A host's name or `python` is malformed, or `timeout` or `jobs` is not above zero.

    Example:
        >>> silent = [host for host, answer in probe_hosts(["node1", "node2"]).items() if isinstance(answer, str)]
    """
    answers = _probe(ssh_routes(hosts, config), python, quick, timeout, jobs)
    return {host: _over_ssh(answer) for host, answer in answers.items()}


def probe_via(
    *prefixes: str | Sequence[str],
    python: StrPath | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    jobs: int = JOBS,
) -> dict[str, Answer]:
    """Fingerprint each worker that a launcher reaches, by running `PREFIX python3 -` with the probe as its input.

    Args:
        prefixes: Commands that pass standard input on, as text or as words: "srun -N4", "docker exec -i NAME".
        python, quick: As for `probe_hosts`.
        timeout: The seconds that each command has to finish.
        jobs: How many commands run at a time.

    Returns:
        By worker, its `Fingerprint`, or a string: the reason that it gave none.

    Raises:
        InputError: A prefix is empty or cannot be split, `python` is malformed, or `timeout` or `jobs` is not above
            zero.

    Example:
        >>> workers = probe_via("srun -N4", python="/opt/env/bin/python")
    """
    return _probe(via_routes(prefixes), python, quick, timeout, jobs)


def _probe(routes: list[Route], python: StrPath | None, quick: bool, timeout: float, jobs: int) -> dict[str, Answer]:
    source = probe_source(quick=quick, framed=True)
    return ask_workers(routes, [worker_python(python), "-"], source, read_answer, timeout=timeout, jobs=jobs)


def _over_ssh(answer: Answer) -> Answer:
    return answer if isinstance(answer, str) else Fingerprint(answer.identity, {**answer.context, "reached_by": "ssh"})
