"""`doctor`: import what an environment holds, here or on workers, and report what is wrong."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import envkit
from envkit._model import caller
from envkit._model.errors import bad_input, failure
from envkit._model.files import StrPath
from envkit._model.report import Finding, Report
from envkit._model.text import counted, join_some
from envkit._transport.routes import HERE, routes_to, worker_python
from envkit._transport.workers import JOBS
from envkit.health.examination import IMPORT_SECONDS, Examination, examine
from envkit.health.metadata import clashes, unmet_requirements
from envkit.health.verdicts import SpecReader, import_findings, read_once

logger = logging.getLogger(__name__)


def doctor(
    env: "StrPath | envkit.Env | None" = None,
    *,
    imports: Iterable[str] = (),
    ssh: Iterable[str] = (),
    via: Iterable[str | Sequence[str]] = (),
    ssh_config: StrPath | None = None,
    timeout: float = IMPORT_SECONDS,
    jobs: int = JOBS,
    index_url: str | None = None,
    offline: bool = False,
) -> Report:
    """Say whether an environment runs and, if not, which package or library is at fault.

    It imports the packages that nothing else requires, each in a process of its own, and so runs their code. It also
    checks every package's requirements, and looks for packages that own the same files.

    Args:
        env: An `Env`, an environment's folder, an interpreter or a version (default: the running Python). With `ssh`
            or `via`, it is the folder or interpreter on the workers (default: their `python3`).
        imports: Further modules to import, such as `PySide6.QtWidgets`.
        ssh: Hosts to examine in place of this machine. They need only a Python.
        via: Commands that reach workers and pass standard input on, such as "srun -N4".
        ssh_config: A file for `ssh -F`.
        timeout: The seconds that each import may take.
        jobs: How many hosts or commands are asked at a time.
        index_url: The index to ask for release dates after a failure (default: as pip is set up).
        offline: Ask no index.

    Returns:
        A report with `workers` (by name, the modules `imported` and `failed`) and `unreachable`.

    Raises:
        InputError: A module's or host's name is malformed, or `timeout` or `jobs` is not above zero.
        EnvkitError: `env` names no Python on this machine.

    Example:
        >>> print(doctor(".venv", imports=["cv2"]))
    """
    named = [imports] if isinstance(imports, str) else list(imports)
    routes = routes_to(ssh, via, ssh_config)
    python, environ = (_on_workers(env), None) if routes else _here(env)
    logger.info("Importing the packages of %s", python)
    answers = examine(routes or [HERE], python, named, seconds=timeout, jobs=jobs, environ=environ)
    if not routes and isinstance(reason := answers[HERE.name], str):
        fix = "check that it starts, and that it is Python 3.6 or later"
        return failure("probe-failed", python, f"could not examine {python}: {reason}", fix).report
    return _report(answers, named, read_once(lambda: _site(index_url, offline)))


def _site(index_url: str | None, offline: bool) -> "envkit.Spec":
    from envkit.formats.reading import site_spec

    return site_spec(index_url=index_url, offline=offline)


def _here(env: "StrPath | envkit.Env | None") -> tuple[str, Mapping[str, str]]:
    if isinstance(env, envkit.Env):
        return os.fspath(env.python), env.environ()
    if env is None:
        python = sys.executable
    elif not isinstance(env, str | os.PathLike):
        raise bad_input(type(env).__name__, "not an Env, an interpreter or an environment's folder")
    else:
        from envkit._interpreters import find_interpreter

        python = os.fspath(find_interpreter(env).executable)
    return python, {
        **caller.environ(),
        "PATH": os.pathsep.join([os.path.dirname(python), caller.environ().get("PATH", os.defpath)]),
    }


def _on_workers(env: "StrPath | envkit.Env | None") -> str:
    path = worker_python(env.python if isinstance(env, envkit.Env) else env)
    is_program = re.search(r"(^|/bin/|\\)(python|pypy)[\w.]*$|^(python|pypy)", path) or os.path.isfile(path)
    return path if is_program else f"{path.rstrip('/')}/bin/python"


def _report(answers: Mapping[str, Examination | str], named: Sequence[str], read_spec: SpecReader) -> Report:
    holders: dict[Finding, list[str]] = {}
    workers: dict[str, dict[str, list[str]]] = {}
    silent, unwell = [], []
    verdicts: dict[str, list[Finding]] = {}  # a fleet fails in few ways, and each costs requests to the index
    for name, answer in answers.items():
        if isinstance(answer, str):
            fix = "check that the worker can be reached, and that ENV names a Python 3.6 or later there"
            silent.append(Finding("worker-unreachable", "error", name, f"{name} did not answer: {answer}", (fix,)))
            continue
        outcome = repr(answer.imports)
        if outcome not in verdicts:
            verdicts[outcome] = import_findings(answer.imports, read_spec, named)
        told = {(finding.code, finding.subject) for finding in verdicts[outcome]}
        by_records = [*clashes(answer), *unmet_requirements(answer)]
        findings = [*verdicts[outcome], *(found for found in by_records if (found.code, found.subject) not in told)]
        for finding in findings:
            holders.setdefault(finding, []).append(name)
        unwell += [name] * any(finding.severity == "error" for finding in findings)
        passed = [module for module, evidence in answer.imports.items() if evidence.ending == "passed"]
        workers[name] = {"imported": passed, "failed": [module for module in answer.imports if module not in passed]}
    if len(answers) > 1:
        findings = [replace(f, message=f"{f.message}\non: {join_some(names)}") for f, names in holders.items()]
        counts = {"sound": len(workers) - len(unwell), "with errors": len(unwell), "did not answer": len(silent)}
        summary = "; ".join(f"{counted(count, 'worker')} {state}" for state, count in counts.items() if count)
    else:
        findings, summary = list(holders), "".join(_summary(**modules) for modules in workers.values())
    details = {"workers": workers, "unreachable": [finding.subject for finding in silent]}
    return Report([*findings, *silent], summary, details)


def _summary(imported: list[str], failed: list[str]) -> str:
    if not imported and not failed:
        return "There is nothing to import."
    if not failed:
        return f"Imported {join_some(imported, 12)}."
    return f"{len(imported)} of {counted(len(imported) + len(failed), 'import')} passed."
