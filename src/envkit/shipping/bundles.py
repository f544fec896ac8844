"""`bundle`: a lock and all of its files for one target, for a worker that has no network."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from envkit._conda.installer import fetch_archives, install_conda
from envkit._conda.pythons import python_channel, solve_python
from envkit._index.downloads import checked_sha256
from envkit._interpreters import find_interpreter, local_target
from envkit._locating import locate
from envkit._model.conda import CondaPackage, find_subdir, subdir_of, with_conda_python
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import StrPath
from envkit._model.layout import python_in
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.report import log_findings
from envkit._model.secrets import redact
from envkit._model.target import PythonVersion, Target
from envkit._model.temporary import temporary_folder
from envkit._model.text import counted, join_words
from envkit._remote import output_file
from envkit._store.caches import using_caches
from envkit.formats.bundle import CONDA_LOCK, PYLOCK, CondaRole, write_bundle
from envkit.formats.conda_lock import conda_lock
from envkit.formats.detection import Format, sniff
from envkit.formats.lock import Lock
from envkit.formats.pylock import new_pylock, recorded_target
from envkit.formats.reading import SpecLike, read_spec
from envkit.formats.selection import Selection
from envkit.formats.spec import Spec
from envkit.locks import markers
from envkit.locks.checking import with_staleness
from envkit.locks.pip import builder
from envkit.locks.resolving import lock_spec, this_machine
from envkit.shipping.wheels import gather_wheels

logger = logging.getLogger(__name__)


def bundle(
    spec: SpecLike,
    output: StrPath,
    *,
    target: Target | None = None,
    python: StrPath | None = None,
    fetch_python: bool = False,
    **options: Unpack[SpecOptions],
) -> Path:
    """Write one file from which `ensure_env` builds `spec` with no network, and return its path.

    Args:
        spec: What `read_spec` takes.
        output: The file to write, or an `s3://` or `https://` address. One that exists must be a bundle, or empty.
        target: The worker. By default a lock's own target, if it has just one, or else this machine.
        python: A Python in place of the target's.
        fetch_python: Put that Python in the file too. For a conda spec it always is.
        **options: The extras, groups and indexes.

    Raises:
        EnvkitError: The spec does not resolve, or a package has no wheel for the target and cannot be built here.

    Example:
        >>> bundle("pylock.toml", "job.envkit", target=Target("3.11", "manylinux_2_28_x86_64"))
        PosixPath('job.envkit')
    """
    loaded = with_staleness(read_spec(spec, **options))
    log_findings(logger, loaded.findings)
    with output_file(output, "a bundle", lambda path: sniff(path) is Format.BUNDLE, loaded.indexes) as path:
        _write(loaded, path, target, python, fetch_python)
    return Path(redact(os.fspath(output)))


@using_caches()
def _write(loaded: Spec, path: Path, target: Target | None, python: StrPath | None, fetch_python: bool) -> None:
    asked = local_target(python).python if python is not None else target.asked_python if target else None
    machine = _machine(loaded, target, asked)
    # A worker may have another patch than this machine, unless one was asked for.
    version = machine.python_version if asked else machine.python_version._replace(patch=None)
    conda: Sequence[CondaPackage] = ()
    if fetch_python and not loaded.is_conda:
        conda = _python(loaded, version, machine)
        machine = with_conda_python(machine, next(package for package in conda if package.name == "python"))
        logger.info("The bundle brings Python %s", machine.python)
    if lock := locate(loaded, machine).lock:
        selection = lock.select(machine, extras=loaded.extras, groups=loaded.groups)
    else:
        lock = lock_spec(loaded, [machine])
        log_findings(logger, lock.report.findings)
        selection = lock.select(machine)
    selection = dataclasses.replace(selection, conda=selection.conda or conda)
    role: CondaRole | None = "environment" if lock.conda else "python" if conda else None
    try:
        # Beside the output, since the system's folder for temporary files may be small, or held in memory.
        with temporary_folder(path.absolute().parent) as scratch:
            members = _gather(loaded, lock, selection, Path(scratch))
            logger.info("Writing %s", counted(len(members), "file"))
            write_bundle(path, selection.target.python if role else str(version), role, members)
    except OSError as error:
        raise bad_input(path, f"cannot write it: {error.strerror}") from None


def _machine(spec: Spec, target: Target | None, asked: str | None) -> Target:
    """What the caller leaves open is as the lock has it, or else as it is here."""
    machine = target or local_target(Target().python)
    made_for = [*spec.lock.targets] if spec.lock else []
    made_for = [one for one in made_for if one.system[:3] == machine.system[:3]] or ([] if target else made_for)
    minor = Target(asked or "").python_version.minor
    made_for = [one for one in made_for if one.python_version.minor == minor] or made_for
    if len({(one.system[:3], asked or one.python_version.minor) for one in made_for}) > 1:
        problem = f"it is for {join_words(map(str, made_for))}, and a bundle is for one target"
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


def _gather(spec: Spec, lock: Lock, selection: Selection, scratch: Path) -> Mapping[str, Path]:
    """The bundle's members by name: conda's archives, one wheel of each pip package, and the locks of both."""
    machine, conda, settings = selection.target, selection.conda, spec.indexes
    logger.info("Gathering %s", counted(len(selection) + len(conda), "package"))

    def build_python() -> Path:
        """Code is compiled for the Python that the bundle holds, if that runs here."""
        if not conda or find_subdir(machine) != find_subdir(Target()):
            return builder([machine])
        install_conda(conda, str(scratch / "python"), settings)
        return Path(python_in(scratch / "python"))

    archives = fetch_archives(conda, settings, scratch)
    conda = [_with_hash(package, path) for package, path in zip(conda, archives, strict=True)]
    members, entries = {f"conda/{path.name}": path for path in archives}, []
    for package in gather_wheels(selection, machine, settings, scratch, build_python):
        (wheel,) = package.wheels or ()
        members[f"wheels/{wheel.name}"] = Path(wheel.path or "")
        entries.append(dataclasses.replace(package, wheels=[dataclasses.replace(wheel, path=f"wheels/{wheel.name}")]))
    table = {"targets": [recorded_target(Target(machine.python, machine.platform, abi=machine.abi))]}
    locks = {PYLOCK: Lock(new_pylock(entries, table, environments=markers.environments([machine])), scratch)}
    if conda:
        channels = lock.conda.channels if lock.conda else [python_channel()]
        variables = {"variables": lock.variables_on(machine)} if lock.conda else {}
        locks[CONDA_LOCK] = conda_lock({subdir_of(machine): conda}, {}, channels, {**variables, **table})
    for name, member in locks.items():
        members[name] = scratch / name
        members[name].write_bytes(member.dumps().encode())
    return members


def _with_hash(package: CondaPackage, file: Path) -> CondaPackage:
    """conda's explicit list may give none, and a bundle checks every file."""
    return (
        package if package.sha256 or package.md5 else package._replace(sha256=checked_sha256(file, package.url, None))
    )
