"""Reading a request's spec, and working out what its record must watch."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envkit._interpreters import Interpreter
from envkit._model.conda import CondaSpec
from envkit._model.errors import bad_input
from envkit._model.files import decode
from envkit._model.indexes import IndexSettings
from envkit._model.spec import Spec
from envkit._model.urls import local_path
from envkit.environments.bundle_file import BundleFile, looks_like_bundle
from envkit.environments.inputs import Input
from envkit.environments.request import Request, working_folder
from envkit.locks.inputs import read_input
from envkit.locks.lock import Lock, conda_part

if TYPE_CHECKING:
    from envkit.locks.conda.lock import CondaLock

# These decide which interpreter a version or a bare name finds.
_SEARCH_VARIABLES = ("PATH", "PYENV_ROOT", "PYENV_VERSION", "CONDA_PREFIX", "UV_PYTHON_INSTALL_DIR")


class Reading(NamedTuple):
    """`lock` is set where the spec is one. `texts` are the files read; None if one changed meanwhile.

    `conda` is the lock of the conda packages, if they are locked: a bundle keeps it apart from that of its wheels.
    """

    spec: Spec
    lock: Lock | None
    texts: list[Input] | None
    conda: "CondaLock | None" = None
    bundle: BundleFile | None = None

    @property
    def is_conda(self) -> bool:
        """Whether the environment is conda's, and not a venv whose Python alone may come from there."""
        if self.bundle:
            return self.bundle.conda == "environment"
        return isinstance(self.spec, CondaSpec) or self.conda is not None


def read_request(request: Request) -> Reading:
    started = time.time_ns()
    if isinstance(request.spec, str) and looks_like_bundle(request.spec):
        return _read_bundle(request, request.spec)
    spec, lock = read_input(request.spec, **request.options)
    paths = [*map(str, (*spec.files, *spec.site_files))]
    texts = [Input.observe("text", path) for path in paths if os.path.isfile(path) or not os.path.exists(path)]
    if isinstance(request.spec, str):
        texts.append(Input.observe("link", os.path.abspath(request.spec)))
    settled = len(texts) >= len(paths) and not any(_written_between(path, started, time.time_ns()) for path in paths)
    return Reading(spec, lock, texts if settled else None, conda_part(lock))


def _read_bundle(request: Request, name: str) -> Reading:
    """No setting of the site's counts. A reuse looks only at the file's stamp; a new one has it checked again."""
    if request.options.get("extras") or request.options.get("groups"):
        raise bad_input(name, "a bundle's extras and groups are chosen when it is made")
    path = os.path.abspath(name)
    inputs = [Input.observe("file", path, "checked"), Input.observe("link", path)]
    bundle = BundleFile(name)
    lock, conda = bundle.locks()
    spec = Spec(indexes=IndexSettings(no_index=True, offline=True), python=bundle.python, path=Path(path))
    return Reading(spec, lock, inputs, conda, bundle)


def _written_between(path: str, start: int, end: int) -> bool:
    return os.path.exists(path) and start <= os.stat(path).st_mtime_ns <= end


def interpreter_inputs(request: Request, interpreter: Interpreter) -> list[Input] | None:
    """What would show that the request now means another interpreter; None if only running it can tell."""
    inputs = [Input.observe("file", str(path)) for path in interpreter.identity_files]
    inputs.append(Input.observe("link", str(interpreter.executable)))
    inputs.append(Input.observe("text", os.path.join(interpreter.prefix, "pyvenv.cfg")))
    if request.python and os.path.exists(named := os.path.expanduser(shutil.which(request.python) or request.python)):
        named = os.path.abspath(named)
        inputs.append(Input.observe("link", named))
        if os.path.isfile(named) and os.path.realpath(named) not in map(str, interpreter.identity_files):
            with open(named, "rb") as file:
                if file.read(2) == b"#!":  # a shim or wrapper, which may choose anything
                    return None
            inputs.append(Input.observe("file", named))
    return inputs


def variables_used(request: Request, spec: Spec, interpreter: Interpreter) -> list[str]:
    searched = not os.path.isabs(request.python) if request.python else interpreter.executable != Path(sys.executable)
    return [*spec.variables, *(_SEARCH_VARIABLES if searched else ())]


def depends_on_folder(request: Request, spec: Spec) -> bool:
    """Whether the request could mean something else in another working folder. Jobs often start in a new one."""
    if request.python and not os.path.isabs(request.python) and os.path.lexists(request.python):
        return True
    if isinstance(request.spec, tuple) and spec.files:
        return True
    if any(map(local_path, spec.indexes.direct_urls)):
        return True
    urls = (spec.indexes.index_url or "", *spec.indexes.extra_index_urls, *spec.indexes.find_links)
    paths = [*filter(None, map(local_path, urls))]
    named = [spec.variables.get("PIP_CONFIG_FILE") or "", *(spec.variables.get("PIP_CONSTRAINT") or "").split()]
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
