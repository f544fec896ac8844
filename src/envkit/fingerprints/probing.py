"""Running the probe here, packing it for a worker, and reading what it prints."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.files import MEGABYTE, StrPath
from envkit._model.layout import SEEDS
from envkit._model.process import run_to_end
from envkit.fingerprints.fingerprint import SIZE_LIMIT, Fingerprint, misfit

# A worker's fingerprint, or the reason that it gave none.
Answer = Fingerprint | str

TOO_LARGE = f"its answer is larger than the limit of {SIZE_LIMIT // MEGABYTE} MB"
TIMEOUT = 300.0

_PROBE = Path(__file__).parents[1] / "_probe.py"
# Python compiles a script on every run, which is a tenth of a quick fingerprint; this loader uses __pycache__.
_RUN_COMPILED = (
    "import sys, _frozen_importlib_external as loaders;"
    "code = loaders.SourceFileLoader('probe', sys.argv[1]).get_code('probe');"
    "sys.dont_write_bytecode = True; exec(code)"
)
_LOCAL_TIMEOUT = 3600  # tens of gigabytes on a slow shared disk


def take_fingerprint(
    executable: StrPath, *, quick: bool = False, environ: Mapping[str, str] | None = None
) -> Fingerprint:
    """Fingerprint an interpreter as it runs with `environ` (default: this process's variables)."""
    name = os.fspath(executable)
    command = [caller.abspath(name), "-c", _RUN_COMPILED, str(_PROBE), *(["--quick"] if quick else [])]
    try:
        result = run_to_end(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environ, timeout=_LOCAL_TIMEOUT, check=False
        )
    except OSError as error:
        answer: Fingerprint | str = f"cannot start it: {error.strerror}"
    except subprocess.TimeoutExpired:
        answer = "no answer within an hour"
    else:
        complaint = last_words(result.stderr.decode(errors="replace")) or f"it ended with status {result.returncode}"
        answer = complaint if result.returncode else read_answer(result.stdout.decode(errors="replace"))
    if isinstance(answer, str):
        fix = "check that it starts, and that it is Python 3.6 or later"
        raise failure("probe-failed", name, f"could not fingerprint {name}: {answer}", fix)
    return answer


def probe_source(*, quick: bool = False, framed: bool = False, defaults: Mapping[str, str] | None = None) -> str:
    """A program for `python -` that prints the answer."""
    options = {"quick": quick, "framed": framed, "defaults": dict(defaults or {})}
    return f"OPTIONS = {options!a}\n{_PROBE.read_text(encoding='ascii')}"


def worker_expression(
    python: str | None = None,
    *,
    quick: bool = False,
    timeout: float = TIMEOUT,
    defaults: Mapping[str, str] | None = None,
) -> str:
    """An expression for `eval` inside a running worker; its value is text for `read_answer`.

    The probe runs in a child, of `python` or of the worker's own interpreter with its flags. So it leaves nothing in
    the worker, and does not see the folders that a framework or a script has put on `sys.path`. `defaults` are the
    variables that the framework sets on every worker.
    """
    own = "[__import__('sys').executable] + sub._args_from_interpreter_flags()"
    command = f"[__import__('os').path.expanduser({python!a})]" if python else own
    source = probe_source(quick=quick, defaults=defaults).encode()
    run = f"sub.run({command} + ['-'], input={source!r}, stdout=sub.PIPE, stderr=sub.STDOUT, timeout={timeout!r})"
    return f"(lambda sub: {run}.stdout.decode('utf-8', 'replace'))(__import__('subprocess'))"


def read_answer(output: str) -> Answer:
    """Find the answer among whatever else the interpreter printed as it started and ended."""
    if len(output) > SIZE_LIMIT:
        return TOO_LARGE
    start = output.rfind('{"identity":')
    if start < 0:
        return last_words(output) or "it printed no answer"
    try:
        answer, _ = json.JSONDecoder().raw_decode(output, start)
    except (ValueError, RecursionError):
        return "its answer is cut off or garbled"
    if place := misfit(answer):
        return f"its answer is garbled at {place.strip('/')}"
    _leave_out_seeds(answer["identity"], answer["context"])
    return Fingerprint(answer["identity"], answer["context"])


def own_fingerprint(output: str) -> Fingerprint:
    """`read_answer`, for this process when it is asked as a worker is."""
    answer = read_answer(output)
    if isinstance(answer, str):
        raise failure("probe-failed", sys.executable, f"could not fingerprint {sys.executable}: {answer}")
    return answer


def last_words(output: str) -> str:
    """The end of what a failed command printed, on one line."""
    lines = [line.strip() for line in output[-2000:].splitlines() if line.strip()]
    return " / ".join(lines[-3:])[-400:]


def applies(marker: str, markers: Mapping[str, str]) -> bool:
    """Whether a requirement holds on a machine. One that cannot be read is taken to."""
    if not marker:
        return True
    from packaging.markers import Marker, UndefinedEnvironmentName

    try:
        return Marker(marker).evaluate(dict(markers))
    except (ValueError, UndefinedEnvironmentName, RecursionError):
        return True


def _leave_out_seeds(identity: dict[str, Any], context: dict[str, Any]) -> None:
    """pip, setuptools and wheel that nothing requires tell only how the environment was made."""
    markers = context["machine"]["markers"]
    others = [package for name, package in context["packages"].items() if name not in SEEDS]
    for seed in SEEDS:
        if any(applies(marker, markers) for package in others for marker in package["requires"].get(seed, ())):
            continue
        for part in ("packages", "conda", "shadows", "duplicates"):
            identity[part].pop(seed, None)
        identity["overlaps"] = {pair: files for pair, files in identity["overlaps"].items() if seed not in pair.split()}
