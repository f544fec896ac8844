"""`fingerprint` and `compare`, for whatever names an environment: a version, a folder, a file or a lock."""

import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Union

import envkit
from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input, failure
from envkit._model.files import StrPath
from envkit._model.report import Finding, Report
from envkit._model.secrets import redact
from envkit._model.urls import is_address
from envkit._transport.routes import Route, unique_names
from envkit.environments.env import Env
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.fingerprint import SIZE_LIMIT, parse_fingerprint
from envkit.fingerprints.probing import Answer, take_fingerprint
from envkit.formats.detection import Format, downloaded_input, is_program, open_input, sniff

Actual = Fingerprint | Env | StrPath
Expected = Union[Actual, "envkit.Lock"]

_MOST_FLAGS = 16


def fingerprint(python: StrPath | None = None, *, quick: bool = False) -> Fingerprint:
    """Record an environment, so that others can be compared with it.

    Args:
        python: A version, an interpreter or an environment's folder (default: the running Python).
        quick: Trust the installer's records, and so miss a file that was edited, deleted or added inside a package.

    Raises:
        EnvkitError: There is no such Python, or it does not answer.

    Example:
        >>> fingerprint(".venv").write("head.json")
    """
    return take_fingerprint(_executable(python), quick=quick)


def compare(
    expected: Expected,
    actual: Actual | Iterable[Actual] | Mapping[str, Actual],
    *,
    strict: bool = False,
    ignore: Iterable[str] = (),
    quick: bool = False,
) -> Report:
    """Say how one environment, or each of many, differs from `expected`.

    Args:
        expected: A `Fingerprint` or its file, an `Env`, an interpreter, an environment's folder, or a lock.
        actual: Any of those but a lock, or several. A mapping gives the workers their names.
        strict: Make warnings errors.
        ignore: Drop the findings with these codes.
        quick: As for `fingerprint`.

    Raises:
        EnvkitError: One of them cannot be read.

    Example:
        >>> compare("head.json", {"gpu-1": "gpu-1.json", "gpu-2": "gpu-2.json"}).ok
        True
    """
    head = load_expected(expected, quick=quick)
    if isinstance(actual, Mapping):
        answers = {str(name): load_actual(worker, quick=quick) for name, worker in actual.items()}
    else:
        many = isinstance(actual, Iterable) and not isinstance(actual, str | bytes)
        answers = load_all(actual if many else [actual], quick=quick)  # type: ignore[arg-type, list-item]
    return compare_workers(head, answers, strict=strict, ignore=ignore)


def compare_workers(
    expected: Expected,
    answers: Mapping[str, Answer],
    *,
    strict: bool = False,
    ignore: Iterable[str] = (),
    optional: Collection[str] = (),
    routes: Sequence[Route] | None = (),
) -> Report:
    """The report for workers that have been asked: each has given its fingerprint, or a reason for giving none.

    A worker may lack the `optional` packages. `routes` led to the workers, and go into the `push` command that the
    fixes offer; with None they offer none.
    """
    from envkit.fingerprints.context import commands, context_differences
    from envkit.fingerprints.identity import identity_differences
    from envkit.fingerprints.reports import grouped_report

    head = load_expected(expected)
    if not answers:
        return failure("undetermined", "workers", "there is no worker to compare", "name at least one").report

    def identity(worker: Fingerprint) -> Iterable[Finding]:
        found = identity_differences(head, worker) if isinstance(head, Fingerprint) else _against_lock(head, worker)
        return (one for one in found if not (one.code == "package-missing" and one.subject in optional))

    def context(worker: Fingerprint) -> Iterable[Finding]:
        return context_differences(head, worker) if isinstance(head, Fingerprint) else commands({}, worker.context)

    push = None if routes is None else partial(_push_command, head, routes)
    return grouped_report(answers, identity, context, strict=strict, ignore=ignored_codes(ignore), push=push)


def _push_command(head: "Fingerprint | envkit.Lock", routes: Sequence[Route], workers: list[str]) -> str:
    hosts = {route.name: route for route in routes if route.host}
    named = [hosts[name] for name in workers if name in hosts]
    launchers = [route for route in routes if not route.host]
    if len(named) < len(workers):
        named += [route for route in launchers if route.name in workers] or launchers
    flags = dict.fromkeys(flag for route in named for flag in route.flags)
    spec = head.context["machine"]["prefix"] if isinstance(head, Fingerprint) else head.name
    return f"envkit push {shlex.quote(spec)} {' '.join(flags) if 0 < len(flags) <= _MOST_FLAGS else '--ssh HOST...'}"


def ignored_codes(ignore: Iterable[str]) -> set[str]:
    return {code.strip() for codes in ([ignore] if isinstance(ignore, str) else ignore) for code in codes.split(",")}


def load_expected(expected: Expected, *, quick: bool = False) -> "Fingerprint | envkit.Lock":
    if isinstance(expected, str | os.PathLike):
        return _load_path(expected, quick)
    return expected if hasattr(expected, "pylock") else load_actual(expected, quick=quick)  # type: ignore[return-value]


def load_actual(actual: Actual, *, quick: bool = False) -> Fingerprint:
    if isinstance(actual, Env):
        return actual.fingerprint(quick=quick)
    loaded = _load_path(actual, quick) if isinstance(actual, str | os.PathLike) else actual
    if hasattr(loaded, "pylock"):
        raise bad_input(
            actual if loaded is not actual else "actual", "a lock can only be the expected side", "put the lock first"
        )
    if not isinstance(loaded, Fingerprint):
        raise bad_input(type(actual).__name__, "not a fingerprint, an interpreter or an environment's folder")
    return loaded


def _load_path(given: StrPath, quick: bool) -> "Fingerprint | envkit.Lock":
    if is_address(given):
        return _load_address(str(given))
    path = caller.expanduser(given)
    if sniff(path) is Format.PACK:
        raise bad_input(given, "a pack cannot be compared as it is", "unpack it, and name that folder")
    if _names_a_python(path):
        return fingerprint(given, quick=quick)
    if sniff(path) is None and os.path.isfile(path):
        file = open_input(path)
        if file.format in (Format.UV_LOCK, Format.POETRY_LOCK):
            return envkit.read_spec(path).lock or envkit.Lock.parse(file)  # as its own tool installs it
        if file.format is not Format.REQUIREMENTS or file.path.suffix in (".txt", ".lock"):
            return envkit.Lock.parse(file)
    return Fingerprint.read(path)


def _load_address(address: str) -> "Fingerprint | envkit.Lock":
    from envkit._remote import read_address
    from envkit.formats.reading import read_download, site_spec

    file = downloaded_input(address, read_address(address, SIZE_LIMIT, site_spec().indexes))
    if file.format is Format.FINGERPRINT:
        return parse_fingerprint(file.text, file.name)
    return (file.format is Format.UV_LOCK and read_download(file).lock) or envkit.Lock.parse(file)


def load_all(actuals: Iterable[Actual], *, quick: bool = False) -> dict[str, Fingerprint]:
    """Each under the name that it was given by, or else its host's."""
    return unique_names(
        (redact(os.fspath(actual)) if isinstance(actual, str | os.PathLike) else loaded.context["host"], loaded)
        for actual in actuals
        for loaded in [load_actual(actual, quick=quick)]
    )


def _against_lock(lock: "envkit.Lock", worker: Fingerprint) -> Iterable[Finding]:
    from envkit._conda.installed import against_conda
    from envkit.fingerprints.locked import against_pins
    from envkit.formats.locked import lies_at

    # Whichever installer put the files there; and conda's Python is compared as one of its packages.
    machine = worker.target.with_python(None) if lock.conda else replace(worker.target, pip=None)
    try:
        selection = lock.select(machine)
    except EnvkitError as error:
        return error.report.findings
    # A poetry.lock does not list its project, so the worker may have it or not.
    unlisted = lock.origin.format is Format.POETRY_LOCK
    absent = [one for one in selection if unlisted and one.name not in worker.context["packages"]]
    pins = [one for one in selection if not (one in absent and lies_at(one, lock.base, lock))]
    return [*(against_conda(selection.conda, worker) if lock.conda else ()), *against_pins(pins, worker)]


def _names_a_python(path: str) -> bool:
    if not os.path.exists(path):  # a version, or a command on PATH
        return path == os.path.basename(path) and not re.search(r"(?i)\.(json|toml|ya?ml|lock|txt)$", path)
    return os.path.isdir(path) or is_program(path)


def _executable(python: StrPath | None) -> StrPath:
    if python is None:
        return sys.executable
    # A plain path is not worth the second process and the imports that a search takes.
    if isinstance(python, str | os.PathLike) and not os.fspath(python)[:1].isdigit() and os.fspath(python):
        for path in (os.path.join(python, "bin", "python"), os.fspath(python)):
            if os.sep in path and os.path.isfile(path) and _names_a_python(path):
                return path
    from envkit._interpreters import find_interpreter

    return find_interpreter(python).executable
