"""`bundle`: a lock and all of its files for one target, for a worker that has no network."""

import contextlib
import dataclasses
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.pylock import Package, Pylock
from packaging.version import Version

from envkit._conda.archives import fetch_archives
from envkit._conda.prefix import install_conda
from envkit._conda.pythons import python_channel, solve_python
from envkit._interpreters import find_interpreter, local_target
from envkit._model.conda import CondaPackage, CondaSpec, find_subdir, subdir_of
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.options import SpecOptions
from envkit._model.report import log_findings
from envkit._model.spec import Spec
from envkit._model.target import PythonVersion, Target
from envkit._model.text import counted, join_words
from envkit.environments.bundle_file import CONDA_LOCK, PYLOCK, CondaRole, looks_like_bundle, write_bundle
from envkit.environments.env import python_in
from envkit.locks import Lock, markers
from envkit.locks.conda.lock import CondaLock, assembled, for_conda, meant_python, with_python
from envkit.locks.inputs import read_input
from envkit.locks.locking import builder, this_machine
from envkit.locks.resolution import lock_spec, recorded_target
from envkit.locks.table import FORMAT
from envkit.shipping.wheels import gather_wheels

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)


def bundle(
    spec: StrPath | Sequence[str] | Lock,
    output: StrPath,
    *,
    target: Target | None = None,
    python: StrPath | None = None,
    fetch_python: bool = False,
    **options: "Unpack[SpecOptions]",
) -> Path:
    """Write one file from which `ensure_env` builds `spec` on `target` with no network, and return its path.

    The target is by default a lock's own, if it has just one, or else this machine. `python` takes the place of its
    Python. With `fetch_python`, the file holds that Python too; for a conda spec it always does.
    """
    path, (loaded, lock) = Path(output), read_input(spec, **options)
    if os.path.exists(path) and not (path.is_file() and (looks_like_bundle(str(path)) or not path.stat().st_size)):
        raise bad_input(path, "it exists, and is not a bundle", "give the bundle a name that ends in .envkit")
    try:
        # Beside the output, since the system's folder for temporary files may be small, or held in memory.
        with tempfile.TemporaryDirectory(prefix=".envkit-", dir=path.absolute().parent) as scratch:
            packing = _Packing(loaded, Path(scratch))
            if isinstance(lock, CondaLock) or isinstance(loaded, CondaSpec):
                packing.conda_environment(lock, target, python).write(path)
            else:
                packing.venv(lock, target, python, fetch_python).write(path)
    except OSError as error:
        raise bad_input(path, f"cannot write it: {error.strerror}") from None
    return path


@dataclasses.dataclass
class _Contents:
    python: str
    conda: CondaRole | None = None
    files: dict[str, Path] = dataclasses.field(default_factory=dict)

    def write(self, path: Path) -> None:
        logger.info("Writing %s", counted(len(self.files), "file"))
        write_bundle(path, self.python, self.conda, self.files)


class _Packing:
    def __init__(self, spec: Spec, scratch: Path) -> None:
        self._spec, self._scratch = spec, scratch

    def venv(self, lock: Lock | None, target: Target | None, python: StrPath | None, fetch_python: bool) -> _Contents:
        spec, machine = self._spec, _machine(self._spec, lock, target, python)
        # A worker may have another patch than this machine, unless one was asked for.
        version = machine.python_version if _asked(target, python) else machine.python_version._replace(patch=None)
        machine, conda = dataclasses.replace(machine, pip=None), list[CondaPackage]()
        if fetch_python:
            conda = self._python(version, machine)
            machine = with_python(machine, next(package for package in conda if package.name == "python"))
            version = machine.python_version
            logger.info("The bundle brings Python %s", version)
        if lock is None:
            lock = lock_spec(spec, [machine], build_python=builder([machine]))
            log_findings(logger, lock.report.findings)
        packages = lock.select(machine, extras=spec.extras, groups=spec.groups)
        contents = self._contents(str(version), packages, conda, machine, "python")
        if conda:
            self._add_conda_lock(contents, conda, machine, [python_channel()], {})
        return contents

    def conda_environment(self, lock: Lock | None, target: Target | None, python: StrPath | None) -> _Contents:
        from envkit.locks.conda.locking import lock_conda

        spec, wanted = self._spec, _asked(target, python)
        machine = for_conda(_machine(spec, lock, target, python), wanted)
        if isinstance(spec, CondaSpec) and lock is None:
            lock = lock_conda(spec, [machine])
            log_findings(logger, lock.report.findings)
        assert isinstance(lock, CondaLock)
        lock = lock.including([*spec.extras, *spec.groups])
        packages, conda = lock.select(machine), [*lock.conda_on(subdir_of(machine)).values()]
        lock.require_python(wanted, machine)
        machine = lock.as_installed(machine)
        contents = self._contents(machine.python, packages, conda, machine, "environment")
        self._add_conda_lock(contents, conda, machine, lock.channels, {"variables": lock.table.get("variables", {})})
        return contents

    def _python(self, version: PythonVersion, machine: Target) -> list[CondaPackage]:
        """For a minor version, the lock's or this machine's patch if conda-forge has it, so that workers match."""
        allowed, settings = self._spec.requires_python, self._spec.indexes
        with contextlib.suppress(EnvkitError):
            if version.patch is None:
                own = find_interpreter(machine.python).version if version == machine.python_version else None
                return solve_python(own or machine.python_version, allowed, machine, settings)
        return solve_python(version, allowed, machine, settings)

    def _contents(
        self, python: str, packages: Sequence[Package], conda: Sequence[CondaPackage], machine: Target, role: CondaRole
    ) -> _Contents:
        logger.info("Gathering %s", counted(len(packages) + len(conda), "package"))
        contents, settings = _Contents(python, role if conda else None), self._spec.indexes
        for path in fetch_archives(conda, settings, self._scratch):
            contents.files[f"conda/{path.name}"] = path
        entries = []
        for package in gather_wheels(packages, machine, settings, self._scratch, lambda: self._builder(conda, machine)):
            (wheel,) = package.wheels or ()
            contents.files[f"wheels/{wheel.name}"] = Path(wheel.path or "")
            entries.append(
                dataclasses.replace(package, wheels=[dataclasses.replace(wheel, path=f"wheels/{wheel.name}")])
            )
        pylock = Pylock(
            lock_version=Version("1.0"),
            environments=markers.environments([machine]),
            created_by="envkit",
            packages=entries,
            tool={"envkit": {"format": FORMAT, "targets": [_recorded(machine)]}},
        )
        self._add_text(contents, PYLOCK, Lock(pylock, self._scratch).dumps())
        return contents

    def _add_conda_lock(
        self,
        contents: _Contents,
        conda: Sequence[CondaPackage],
        machine: Target,
        channels: Sequence[str],
        table: dict[str, object],
    ) -> None:
        table = {**table, "targets": [_recorded(machine)]}
        self._add_text(contents, CONDA_LOCK, assembled({subdir_of(machine): conda}, {}, channels, table).dumps())

    def _add_text(self, contents: _Contents, name: str, text: str) -> None:
        contents.files[name] = self._scratch / name
        contents.files[name].write_bytes(text.encode())

    def _builder(self, conda: Sequence[CondaPackage], machine: Target) -> Path:
        """Code is compiled for the Python that the bundle holds, if that runs here."""
        if not conda or find_subdir(machine) != find_subdir(Target()):
            return builder([machine])
        install_conda(conda, str(self._scratch / "python"), self._spec.indexes)
        return Path(python_in(self._scratch / "python"))


def _asked(target: Target | None, python: StrPath | None) -> str | None:
    return local_target(python).python if python is not None else meant_python(target) if target else None


def _machine(spec: Spec, lock: Lock | None, target: Target | None, python: StrPath | None) -> Target:
    """What the caller leaves open is as the lock has it, or else as it is here."""
    wanted, machine = _asked(target, python), target or local_target(Target().python)
    made_for = [*lock.targets] if lock else []
    made_for = [one for one in made_for if one.system[:3] == machine.system[:3]] or ([] if target else made_for)
    minor = Target(wanted or "").python_version.minor
    made_for = [one for one in made_for if one.python_version.minor == minor] or made_for
    if len({(one.system[:3], wanted or one.python_version.minor) for one in made_for}) > 1:
        problem = f"it is for {join_words(map(str, made_for))}, and a bundle is for one target"
        raise bad_input(spec.path or "the lock", problem, "choose with --python and --platform")
    if made_for and not target:
        machine = min(made_for, key=lambda one: one.system.version or (0, 0))
    version = wanted or (made_for[0] if made_for else this_machine(spec)).python
    return machine if version == machine.python else dataclasses.replace(machine, python=version, abi=None, markers={})


def _recorded(machine: Target) -> dict[str, str]:
    return recorded_target(Target(machine.python, machine.platform, abi=machine.abi))
