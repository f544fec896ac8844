"""`bundle`: a lock and all of its files for one target, for a worker that has no network."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from envkit._conda.installer import fetch_archives
from envkit._conda.pythons import python_channel
from envkit._index.downloads import checked_sha256
from envkit._model.conda import CondaPackage, subdir_of
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.report import log_findings
from envkit._model.secrets import redact
from envkit._model.target import Target
from envkit._model.temporary import temporary_folder
from envkit._model.text import counted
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
from envkit.shipping.selecting import build_python, select_for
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
    lock, selection, version = select_for(loaded, target, python, fetch_python)
    role: CondaRole | None = "environment" if lock.conda else "python" if selection.conda else None
    try:
        # Beside the output, since the system's folder for temporary files may be small, or held in memory.
        with temporary_folder(path.absolute().parent) as scratch:
            members = _gather(loaded, lock, selection, Path(scratch))
            logger.info("Writing %s", counted(len(members), "file"))
            write_bundle(path, selection.target.python if role else str(version), role, members)
    except OSError as error:
        raise bad_input(path, f"cannot write it: {error.strerror}") from None


def _gather(spec: Spec, lock: Lock, selection: Selection, scratch: Path) -> Mapping[str, Path]:
    """The bundle's members by name: conda's archives, one wheel of each pip package, and the locks of both."""
    machine, conda, settings = selection.target, selection.conda, spec.indexes
    logger.info("Gathering %s", counted(len(selection) + len(conda), "package"))

    archives = fetch_archives(conda, settings, scratch)
    conda = [_with_hash(package, path) for package, path in zip(conda, archives, strict=True)]
    members, entries = {f"conda/{path.name}": path for path in archives}, []
    for package in gather_wheels(
        selection, machine, settings, scratch, build_python(selection, settings, scratch / "python")
    ):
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
