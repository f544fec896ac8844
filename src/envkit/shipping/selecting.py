"""Choosing the packages, and perhaps the Python, of a file for one target."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from envkit._conda.installer import install_conda
from envkit._conda.pythons import solve_python
from envkit._interpreters import find_interpreter, local_target
from envkit._locating import locate
from envkit._model.conda import CondaPackage, find_subdir, with_conda_python
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.layout import python_in
from envkit._model.report import log_findings
from envkit._model.target import PythonVersion, Target
from envkit._model.text import join_words
from envkit.formats.lock import Lock
from envkit.formats.selection import Selection
from envkit.formats.spec import Spec
from envkit.locks.pip import builder
from envkit.locks.resolving import lock_spec, this_machine

logger = logging.getLogger(__name__)


def select_for(
    spec: Spec, target: Target | None, python: StrPath | None, fetch_python: bool
) -> tuple[Lock, Selection, PythonVersion]:
    """The spec's lock, what it gives the target, and the Python that a worker needs if none is among that."""
    asked = local_target(python).python if python is not None else target.asked_python if target else None
    machine = _machine(spec, target, asked)
    # A worker may have another patch than this machine, unless one was asked for.
    version = machine.python_version if asked else machine.python_version._replace(patch=None)
    conda: Sequence[CondaPackage] = ()
    if fetch_python and not spec.is_conda:
        conda = _python(spec, version, machine)
        machine = with_conda_python(machine, next(package for package in conda if package.name == "python"))
        logger.info("The file brings Python %s", machine.python)
    if lock := locate(spec, machine).lock:
        selection = lock.select(machine, extras=spec.extras, groups=spec.groups)
    else:
        lock = lock_spec(spec, [machine])
        log_findings(logger, lock.report.findings)
        selection = lock.select(machine)
    return lock, dataclasses.replace(selection, conda=selection.conda or conda), version


def build_python(selection: Selection, settings: IndexSettings, prefix: Path) -> Callable[[], Path]:
    """Code is compiled for the Python that the file holds, if that runs here. It is then installed at `prefix`."""

    def install() -> Path:
        if not selection.conda or find_subdir(selection.target) != find_subdir(Target()):
            return builder([selection.target])
        install_conda(selection.conda, str(prefix), settings)
        return Path(python_in(prefix))

    return install


def _machine(spec: Spec, target: Target | None, asked: str | None) -> Target:
    """What the caller leaves open is as the lock has it, or else as it is here."""
    machine = target or local_target(Target().python)
    made_for = [*spec.lock.targets] if spec.lock else []
    made_for = [one for one in made_for if one.system[:3] == machine.system[:3]] or ([] if target else made_for)
    minor = Target(asked or "").python_version.minor
    made_for = [one for one in made_for if one.python_version.minor == minor] or made_for
    if len({(one.system[:3], asked or one.python_version.minor) for one in made_for}) > 1:
        problem = f"it is for {join_words(map(str, made_for))}, and the file is for one target"
        raise bad_input(spec.path or "the lock", problem, "choose with --python and --platform")
    if made_for and not target:
        machine = min(made_for, key=lambda one: one.system.version or (0, 0))
    if spec.is_conda:
        return machine.with_python(asked)
    version = asked or (made_for[0] if made_for else this_machine(spec)).python
    return dataclasses.replace(machine, pip=None) if version == machine.python else machine.with_python(version)


def _python(spec: Spec, version: PythonVersion, machine: Target) -> list[CondaPackage]:
    """For a minor version, the lock's or this machine's patch if conda-forge has it, so that workers match."""
    with contextlib.suppress(EnvkitError):
        if version.patch is None:
            own = find_interpreter(machine.python).version if version == machine.python_version else None
            return solve_python(own or machine.python_version, spec.requires_python, machine, spec.indexes)
    return solve_python(version, spec.requires_python, machine, spec.indexes)
