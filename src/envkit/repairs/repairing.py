"""`repair`, from top to bottom: read, search, edit, run the result as it is written, and write it."""

import contextlib
import dataclasses
import logging
import os
import shlex
import threading
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple, cast

from envkit._model.arguments import reject_malformed
from envkit._model.errors import EnvkitError, InputError, bad_input
from envkit._model.files import StrPath
from envkit._model.folders import cache_folder
from envkit._model.lazy import Unpack
from envkit._model.options import InstallOptions, SpecOptions, reject_unknown
from envkit._model.report import Finding, Report
from envkit._model.temporary import temporary_folder
from envkit._model.text import counted, join_words
from envkit._model.urls import is_address
from envkit._solver.catalog import Catalog
from envkit._store.locking import Deadline
from envkit._store.store import Store
from envkit.environments.calls import supervised
from envkit.environments.ensure import ensure_env
from envkit.environments.request import Request
from envkit.environments.smoke import SmokeCommand, parse_smoke
from envkit.formats.detection import require_replaceable
from envkit.formats.settings import as_strings
from envkit.formats.spec import Spec
from envkit.repairs import reporting
from envkit.repairs.choosing import Attempt, Chooser
from envkit.repairs.dates import good_moment, own_moments
from envkit.repairs.editing import Flags, write_draft
from envkit.repairs.output import copies
from envkit.repairs.projects import as_if_rebuilt
from envkit.repairs.reading import read_edited, read_files
from envkit.repairs.texts import Files, Text

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    """What the caller asked for. `source` is a path or lines, and `main` its text in `files`."""

    source: str | tuple[str, ...]
    spec: Spec
    files: Files
    main: Text
    options: SpecOptions
    ensure: dict[str, Any]
    write: bool
    output: str | None


def repair(
    spec: StrPath | Sequence[str] = ".",
    *,
    python: StrPath | None = None,
    smoke: str | Sequence[SmokeCommand] = (),
    good: StrPath | date | None = None,
    write: bool = False,
    output: StrPath | None = None,
    fetch_python: bool = False,
    store: StrPath | None = None,
    timeout: float | None = None,
    **options: Unpack[SpecOptions],
) -> Report:
    """Find the smallest change to a spec that makes it run. This builds and imports packages, and so runs their code.

    A spec runs if it resolves, builds, imports what it names, and passes each smoke command.

    Args:
        spec: A requirements file, pyproject.toml, environment.yml, script or project's folder, or a list of lines.
        python: The Python to repair it for. By default, the one on this machine that needs the fewest changes.
        smoke: Commands that must succeed in the environment.
        good: A date on which it worked, or a lock or `pip freeze` of an environment that did.
        write: Put the changes into the spec's own files.
        output: Write the repaired spec to this file, and leave its own alone.
        fetch_python: Choose among conda-forge's Pythons too.
        store: The store that gets the result (default: `ENVKIT_STORE`, or the user's cache folder).
        timeout: The seconds that all of this may take.
        **options: The extras, groups and indexes.

    Returns:
        A report that is `ok` if the spec runs, as it is or with the changes. Its summary holds the diff, and its
        details hold `python`, `requirements`, `edits`, `flags`, `written` and `trials`.

    Raises:
        InputError: The spec or an argument is unreadable.
        EnvkitError: `python` names no Python on this machine.

    Example:
        >>> repair(["flask==2.2.2"], python="3.10").details["requirements"]
        ['flask==2.2.2', 'werkzeug<3']
    """
    reject_unknown(options)
    reject_malformed(python, timeout)
    source = _checked(spec, write, output)
    deadline, commands, asked = Deadline(timeout), parse_smoke(smoke), None if python is None else os.fspath(python)
    chooser = None
    try:
        # With a supervisor, Ctrl-C ends every program that the search has started.
        with supervised(deadline, threading.Event(), None), contextlib.ExitStack() as held:
            moments = [] if good is None else [good_moment(good)]
            loaded, files, main = read_files(source, options)
            arguments = {"python": asked, "smoke": commands, "fetch_python": fetch_python, "store": store}
            job = Job(source, loaded, files, main, options, arguments, write, os.fspath(output) if output else None)
            if output is not None:
                require_replaceable(output, main.format, "a spec of the same format")
            if loaded.lock:
                return _locked(job)
            Report(loaded.indexes.ignored).raise_for_errors()
            os.makedirs(cache_folder("builds"), exist_ok=True)
            scratch = held.enter_context(temporary_folder(cache_folder("builds")))
            pythons = Store(os.path.join(scratch, "store"), (), deadline)
            request = Request(
                loaded, asked, options, InstallOptions(), commands, "stat", False, True, pythons, deadline, fetch_python
            )
            listings = held.enter_context(Catalog(loaded.indexes))
            moments += own_moments(loaded, listings)
            chooser = held.enter_context(Chooser(request, loaded, listings, moments, scratch))
            attempt = chooser.run()
            return _finished(job, attempt, chooser.trials) if attempt.state.outcome.runs else _failed(job, chooser)
    except EnvkitError as error:
        if isinstance(error, InputError) or error.report.findings[0].code == "python-not-found":
            raise
        return _failed(job, chooser, error) if chooser else Report(error.report.findings, details=_details())


def _checked(spec: StrPath | Sequence[str], write: bool, output: StrPath | None) -> str | tuple[str, ...]:
    if write and output is not None:
        raise bad_input("--write", "it cannot go together with -o")
    if output is not None and (os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or ".")):
        raise bad_input(os.fspath(output), "cannot write it: it is a folder, or lies in none")
    is_path = isinstance(spec, str | os.PathLike)
    if not is_path and not (isinstance(spec, Sequence) and all(isinstance(line, str) for line in spec)):
        raise bad_input("spec", "expected a path or a list of requirement lines")
    source = os.fspath(spec) if isinstance(spec, str | os.PathLike) else tuple(spec)
    is_stream = (
        isinstance(source, str) and os.path.exists(source) and not (os.path.isfile(source) or os.path.isdir(source))
    )
    if write and (not is_path or is_address(source) or is_stream):
        raise bad_input("--write", "there is no file to rewrite", "name a new one with -o")
    if isinstance(source, str) and is_address(source):
        raise bad_input(source, "repair takes a file on this machine", "download it first")
    return source


def _finished(job: Job, attempt: Attempt, trials: int) -> Report:
    state, files = attempt.state, job.files
    assert state.at
    flags = write_draft(state.draft, state.at, files, job.main, os.path.dirname(job.output or job.main.name or ""))
    own = {os.path.realpath(file): os.path.relpath(file) for file in job.spec.files}
    results = copies(files, job.main, job.output, own) if job.output else files.edited()
    # A folder stands for more than its one file, so it is read with that file in its own place.
    is_moved = job.output and not job.spec.folder and os.path.realpath(job.output) not in own
    options = {
        **job.options,
        **{key: [*as_strings(cast(Any, job.options.get(key))), *values] for key, values in _spec_flags(flags)},
    }
    source, texts = (job.output, results) if is_moved and job.output else (job.source, files.edited())
    written = as_if_rebuilt(read_edited(source, files, texts, cast(SpecOptions, options)), state.draft)
    logger.info("Building and running the result, as it is written", extra={"lasting": True})
    _prove(
        written, {**job.ensure, "python": attempt.asked, "with_packages": flags.with_packages}, state.outcome.imported
    )

    hunks, python = files.hunks(), _python_of(attempt)
    if job.output or job.write:
        files.write(results, {} if job.output else own)
    asking = ["--python", attempt.asked] if attempt.asked and job.ensure["python"] is None else []
    words = [*asking, *["--fetch-python"] * attempt.is_fetched, *flags.words()]
    is_changed = bool(hunks or flags.words())
    closing = [f"Runs {'' if is_changed else 'as it is '}on Python {python}: {reporting.what_works(state.outcome)}."]
    closing += [f"Give ensure or run these flags: {shlex.join(words)}."] * bool(words)
    names = [os.path.relpath(real) for real in results] if job.output or job.write else []
    closing += [f"Wrote {join_words(names)}."] if names else ["Pass --write to keep it."] * bool(results)
    summary = [*reporting.diff(hunks, job.main.name, state.draft, flags.words()), " ".join(closing)]
    details = _details(python, reporting.requirement_lines(state.draft), trials)
    details |= {"edits": reporting.edit_entries(hunks, runs=True), "flags": words, "written": names}
    findings = [*reporting.losses(state.at), *reporting.for_other_installers(state.at), *job.spec.findings]
    return Report(findings, "\n".join(summary), details)


def _spec_flags(flags: Flags) -> list[tuple[str, list[str]]]:
    return [(key, values) for key, values in flags._asdict().items() if values and key != "with_packages"]


def _prove(spec: Spec, arguments: dict[str, Any], modules: Sequence[str]) -> None:
    """Leave the environment in the store. Pins that are remembered there are moved only if they do not run."""
    try:
        ensure_env(spec, imports=modules or True, **arguments).close()
    except EnvkitError as error:
        if error.report.exit_status != 1:
            raise
        ensure_env(spec, imports=modules or True, refresh=True, **arguments).close()


def _locked(job: Job) -> Report:
    """A lock is installed as it is, so all that can be told is whether it runs."""
    assert job.spec.lock
    try:
        with ensure_env(job.spec, imports=True, **job.ensure) as env:
            python = ".".join(env.fingerprint(quick=True).target.python.split(".")[:2])
    except InputError:
        raise
    except EnvkitError as error:
        name = job.spec.lock.name
        message = f"{name} does not run, and repair changes no lock"
        fix = f"repair the file that it was made from, with --good {shlex.quote(name)} if it once ran, and lock again"
        refusal = [Finding("not-repaired", "error", name, message, (fix,))] * (error.report.exit_status == 1)
        return Report([*refusal, *error.report.findings], details=_details())
    return Report(job.spec.findings, f"Runs as it is on Python {python}.", _details(python))


def _failed(job: Job, chooser: Chooser, error: EnvkitError | None = None) -> Report:
    """How far the search came. After an `error`, nobody knows whether the faults that were left have a cure."""
    attempt, stopped = chooser.best, error.report.findings if error else ()
    if attempt is None:
        return Report(stopped, "Nothing was changed.", _details(trials=chooser.trials))
    state, python, flags = attempt.state, _python_of(attempt), Flags([], [], [], [])
    faults = reporting.remaining(state.outcome)
    files = job.files
    if not (error and state.outcome.runs and files.hunks()):
        with contextlib.suppress(EnvkitError):
            flags = write_draft(state.draft, state.at, files, job.main, os.path.dirname(job.main.name or ""))
    lines = reporting.diff(files.hunks(), job.main.name, state.draft, flags.words())
    works = reporting.what_works(state.outcome)
    where = (f" on Python {python}" if python else "") + (", with these changes" if lines else "")
    closing = f"The search came this far{where}: {works or 'it does not resolve'}. Nothing was changed."
    if error:
        findings = [*stopped, *(dataclasses.replace(fault, severity="warning") for fault in faults)]
    else:
        still = join_words(dict.fromkeys(str(fault.check) for fault in state.outcome.faults[:6]))
        message = (
            f"no change was found that makes it run, in {counted(chooser.trials, 'trial')}\nWhat still fails: {still}."
        )
        fixes = ["say when it last worked, with --good LOCK or --good DATE"] * (state.at is not None)
        fixes += ["let it choose among more Pythons, with --fetch-python"] * (
            bool(state.at) and not (job.ensure["python"] or job.ensure["fetch_python"] or job.spec.is_conda)
        )
        findings = [Finding("not-repaired", "error", job.main.name or "spec", message, fixes), *faults]
    details = _details(python, reporting.requirement_lines(state.draft), chooser.trials)
    details |= {"edits": reporting.edit_entries(files.hunks(), runs=False), "flags": flags.words()}
    return Report(findings, "\n".join([*lines, closing]), details)


def _python_of(attempt: Attempt) -> str | None:
    state = attempt.state
    if state.at is None and state.draft.original.is_conda:
        return None
    return str((state.at.part.target if state.at else state.draft.target).python_version._replace(patch=None))


def _details(python: str | None = None, requirements: Sequence[str] = (), trials: int = 0) -> dict[str, Any]:
    return {
        "python": python,
        "requirements": [*requirements],
        "edits": [],
        "flags": [],
        "written": [],
        "trials": trials,
    }
