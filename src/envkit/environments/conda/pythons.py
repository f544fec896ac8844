"""A Python from conda-forge, as an entry of the store that environments can stand on."""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envkit._conda.pythons import python_channel, solve_python
from envkit._model.conda import CondaPackage, storable_address, subdir_of
from envkit._model.errors import EnvkitError, failure
from envkit._model.files import read_text, write_atomically
from envkit._model.indexes import IndexSettings
from envkit._model.spec import Spec
from envkit._model.target import PythonVersion, Target
from envkit._store.entries import Entry
from envkit._store.inventory import Inventory, digest_of
from envkit._store.store import Draft
from envkit.environments.conda.prefix import archives_identity, fill_prefix
from envkit.environments.request import Request
from envkit.locks.conda.lock import CondaLock, assembled, with_python
from envkit.locks.lock import SIZE_LIMIT

if TYPE_CHECKING:
    from envkit.environments.bundle_file import BundleFile

logger = logging.getLogger(__name__)


def fetch_python(request: Request, spec: Spec, wanted: PythonVersion | None) -> Entry:
    """The leased entry of that Python. What a version came to is remembered until a refresh, as pins are."""
    store, machine, channel = request.store, Target(), storable_address(python_channel())
    allowed = None if wanted and wanted.patch is not None else spec.requires_python
    name = digest_of("python", str(wanted), str(allowed or ""), machine.platform, channel)
    with store.turn(name, request.deadline):
        if remembered := None if request.refresh else _first_readable(store.everywhere("pins", name)):
            return python_entry(request, [*remembered.conda_on(subdir_of(machine)).values()], spec.indexes)
        if not request.build:
            raise _not_built(wanted)
        logger.info("Looking for Python %s in %s", wanted or allowed, channel)
        packages = solve_python(wanted, allowed, machine, spec.indexes, request.deadline.remaining("finding a Python"))
        entry = python_entry(request, packages, spec.indexes)
        with contextlib.suppress(OSError):
            os.makedirs(store.own("pins"), exist_ok=True)
            lock = assembled({subdir_of(machine): packages}, {}, [channel], {})
            write_atomically(store.own("pins", name), lock.dumps().encode())
        return entry


def _first_readable(paths: Sequence[str]) -> CondaLock | None:
    for path in paths:
        with contextlib.suppress(EnvkitError):
            return CondaLock.parse(read_text(path, limit=SIZE_LIMIT), path, Path())
    return None


def python_entry(
    request: Request, packages: Sequence[CondaPackage], settings: IndexSettings, bundle: "BundleFile | None" = None
) -> Entry:
    key = digest_of("python", archives_identity(packages))
    version = with_python(Target(), next(package for package in packages if package.name == "python")).python

    def build(draft: Draft) -> Inventory:
        fill_prefix(request, packages, draft.path, settings, draft.locks, bundle)
        return Inventory.take(draft.path)

    if request.build:
        details = {"python": version, "spec": "a fetched Python", "packages": sorted(map(str, packages))}
        return request.store.obtain(key, build, verify=request.verify, deadline=request.deadline, details=details)
    if entry := request.store.find(key, request.verify):
        return entry
    raise _not_built(version)


def _not_built(version: object) -> EnvkitError:
    message = f"Python {version} is not in the store, and building is switched off"
    return failure("no-environment", "python", message, "build it once without --no-build")
