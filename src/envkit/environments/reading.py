"""Reading a request's spec, and working out what its record must watch."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envkit._interpreters import Interpreter, named_version
from envkit._model import caller
from envkit._model.errors import bad_input
from envkit._model.files import decode
from envkit._model.indexes import IndexSettings
from envkit._model.options import PROJECT_OPTIONS
from envkit._model.report import log_findings
from envkit._model.secrets import redact
from envkit._model.target import PythonVersion, Target
from envkit._model.urls import local_path
from envkit.environments.additions import read_additions
from envkit.environments.inputs import Input, Kind
from envkit.environments.request import Record, Request, working_folder
from envkit.formats.bundle import BundleFile
from envkit.formats.detection import Format, sniff
from envkit.formats.lock import Lock
from envkit.formats.reading import read_spec
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

_LARGEST_REREAD = 20_000
_DRIVER = "/proc/driver/nvidia/version"
_MACHINE_VARIABLES = (
    "CONDA_OVERRIDE_CUDA",
    "CONDA_OVERRIDE_GLIBC",
    "CONDA_OVERRIDE_OSX",
    "CONDA_OVERRIDE_ARCHSPEC",
    "CONDA_OVERRIDE_LINUX",
    "CONDA_OVERRIDE_WIN",
)
# These decide which interpreter a version or a bare name finds.
_SEARCH_VARIABLES = ("PATH", "PYENV_ROOT", "PYENV_VERSION", "CONDA_PREFIX", "UV_PYTHON_INSTALL_DIR")
_BASE_VARIABLES = ("PYTHONPATH", "EBPYTHONPREFIXES")  # by which a cluster's modules add packages to a Python


class Reading(NamedTuple):
    """`texts` are the files read; None if one changed meanwhile. `python` locks the Python that a bundle brings.

    `additions` are the `with_packages`, with the settings that apply to them.
    """

    spec: Spec
    texts: list[Input] | None
    bundle: BundleFile | None = None
    python: Lock | None = None
    additions: Spec | None = None


def read_request(request: Request, *, quiet: bool = False) -> Reading:
    """The spec's findings are logged, unless `quiet`."""
    reading = _read_spec(request)
    log_findings(logger, () if quiet else reading.spec.findings)
    if not request.with_packages:
        return reading
    additions = read_additions(request, reading.spec, own_indexes=reading.bundle is None)
    texts = [Input.observe("text", str(path)) for path in additions.site_files]
    return reading._replace(additions=additions, texts=None if reading.texts is None else [*reading.texts, *texts])


def _read_spec(request: Request) -> Reading:
    started = time.time_ns()
    if isinstance(request.spec, str) and sniff(request.spec) is Format.BUNDLE:
        return _read_bundle(request, request.spec)
    spec = read_spec(request.spec, **request.options)
    if spec.lock:
        from envkit.locks.checking import with_staleness

        spec = with_staleness(spec)
    paths = [*map(caller.anchored, (*spec.files, *spec.site_files))]
    texts = [Input.observe(_kind(path), path) for path in paths if os.path.isfile(path) or not os.path.exists(path)]
    if isinstance(request.spec, str):
        texts.append(Input.observe("link", caller.abspath(request.spec)))
    settled = len(texts) >= len(paths) and not any(_written_between(path, started, time.time_ns()) for path in paths)
    texts += [Input.observe("glob", pattern) for pattern in spec.patterns]
    return Reading(spec, texts if settled else None)


def _kind(path: str) -> Kind:
    """A large lock takes too long to read on every reuse."""
    return "file" if os.path.isfile(path) and os.path.getsize(path) > _LARGEST_REREAD else "text"


def _read_bundle(request: Request, name: str) -> Reading:
    """No setting of the site's counts. A reuse looks only at the file's stamp; a new one has it checked again."""
    if any(map(request.options.get, PROJECT_OPTIONS)):
        raise bad_input(name, "a bundle's extras and groups are chosen when it is made")
    path = caller.abspath(name)
    inputs = [Input.observe("file", path, "checked"), Input.observe("link", path)]
    bundle = BundleFile(name)
    lock, python = bundle.locks()
    spec = Spec(indexes=IndexSettings(no_index=True, offline=True), python=bundle.python, lock=lock, path=Path(path))
    return Reading(spec, inputs, bundle, python)


def _written_between(path: str, start: int, end: int) -> bool:
    return os.path.exists(path) and start <= os.stat(path).st_mtime_ns <= end


def keep_record(
    request: Request,
    reading: Reading,
    python: Interpreter | Target,
    key: str,
    local: Sequence[Input],
    pins: Sequence[str],
    build_variables: Sequence[str] = (),
) -> None:
    """Note that the request led to `key`, with all that could make it lead elsewhere; unless that cannot be told."""
    spec, variables = reading.spec, [*reading.spec.variables, *build_variables]
    added, named = reading.additions, request._replace(python=request.base or request.python)
    variables += (*(added.variables if added else ()), *(_BASE_VARIABLES if request.base else ()))
    if isinstance(python, Interpreter):
        watched = _interpreter_inputs(named, python)
        searched = not os.path.isabs(named.python) if named.python else python.executable != Path(sys.executable)
        variables += _SEARCH_VARIABLES if searched else ()
    else:
        watched = _machine_inputs(request, spec)
        variables += () if spec.lock else _MACHINE_VARIABLES
    name = request.name(here=_depends_on_folder(named, spec) or bool(added and _depends_on_folder(named, added)))
    if name and reading.texts is not None and watched is not None:
        record = Record.of(key, [*reading.texts, *watched, *local], variables, pins)
        record._replace(warnings=[redact(str(one)) for one in spec.findings]).keep(request.store, name)


def _machine_inputs(request: Request, spec: Spec) -> list[Input] | None:
    """The same for a spec that brings its own Python, whose packages depend on the processor and the GPU's driver."""
    inputs = [Input.observe("processor", "/proc/cpuinfo"), *([] if spec.lock else [Input.observe("text", _DRIVER)])]
    if not request.python or PythonVersion.parse(request.python):
        return inputs
    is_fingerprint = named_version(request.python) is not None
    return [*inputs, Input.observe("file", caller.abspath(request.python))] if is_fingerprint else None


def _interpreter_inputs(request: Request, interpreter: Interpreter) -> list[Input] | None:
    """What would show that the request now means another interpreter; None if only running it can tell."""
    inputs = [Input.observe("file", str(path)) for path in interpreter.identity_files]
    inputs.append(Input.observe("link", str(interpreter.executable)))
    inputs.append(Input.observe("text", os.path.join(interpreter.prefix, "pyvenv.cfg")))
    named = request.python and caller.abspath(caller.expanduser(caller.which(request.python) or request.python))
    if named and os.path.exists(named):
        inputs.append(Input.observe("link", named))
        if os.path.isfile(named) and os.path.realpath(named) not in map(str, interpreter.identity_files):
            with open(named, "rb") as file:
                if file.read(2) == b"#!":  # a shim or wrapper, which may choose anything
                    return None
            inputs.append(Input.observe("file", named))
    return inputs


def _depends_on_folder(request: Request, spec: Spec) -> bool:
    """Whether the request could mean something else in another working folder. Jobs often start in a new one."""
    if request.python and not os.path.isabs(request.python) and os.path.lexists(caller.anchored(request.python)):
        return True
    if isinstance(request.spec, tuple) and spec.files:
        return True
    if request.options.get("overrides") or spec.findings:  # whose paths start here
        return True
    if any(map(local_path, spec.indexes.direct_urls)):
        return True
    paths = [*filter(None, map(local_path, spec.indexes.addresses()))]
    named = [spec.variables.get(f"{tool}_CONFIG_FILE") or "" for tool in ("PIP", "UV")]
    named += [name for tool in ("PIP", "UV") for name in (spec.variables.get(f"{tool}_CONSTRAINT") or "").split()]
    named += [reference for reference, _ in spec.indexes.builds.constraint_files]
    if any(name and "://" not in name and not os.path.isabs(name) for name in named):
        return True
    if any(path.is_relative_to(working_folder()) for path in paths):
        return True
    return bool(paths) and any(".." in text for text in _written(request, spec))


def _written(request: Request, spec: Spec) -> Iterator[str]:
    yield repr((request.spec, request.options, spec.variables))
    for path in filter(Path.is_file, (*spec.files, *spec.site_files)):
        with contextlib.suppress(OSError):
            yield decode(path.read_bytes())
