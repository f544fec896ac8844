"""Choosing a request's Python: one on the machine, one fetched into the store, or the one that a conda spec brings."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from envkit._interpreters import Interpreter, find_interpreter, local_target, named_version, version_of
from envkit._model.conda import CondaPackage, storable_address, subdir_of, with_conda_python
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.files import decode
from envkit._model.indexes import IndexSettings
from envkit._model.layout import python_in
from envkit._model.options import InstallOptions
from envkit._model.report import Finding, Report
from envkit._model.target import PythonVersion, Target
from envkit._store.entries import Entry
from envkit._store.inventory import Inventory, digest_of
from envkit._store.locking import Deadline
from envkit._store.store import Draft, Store
from envkit.environments.reading import Reading
from envkit.environments.request import Request
from envkit.formats.bundle import BundleFile
from envkit.formats.detection import text_input
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

OLDEST_MINOR = 7
FETCHED = "a fetched Python"  # stands for the spec of such an entry; stores hold these words


@contextlib.contextmanager
def choose_python(request: Request, reading: Reading) -> Iterator[tuple[Interpreter | Target, Sequence[Entry]]]:
    """The interpreter, and the store's entry that holds it if it was fetched, leased for the block.

    For a conda spec it is only the machine, with the Python that was asked for, if any.
    """
    spec = reading.spec
    if reading.bundle:
        _require_fit(request, reading)
    if spec.is_conda:
        asked = version_of(request.python)
        from envkit._probe import _cpu_level

        machine = Target(cpu_level=_cpu_level()) if spec.lock else local_target(Target().python)
        yield machine.with_python(asked and str(asked)), ()
        return
    found = _find(request, reading)
    if isinstance(found, Interpreter):
        _require_supported(found.version, str(found.executable))
        yield found, ()
        return
    with contextlib.closing(found):
        yield find_interpreter(python_in(found.path), requires_python=spec.requires_python), [found]


def _require_supported(version: PythonVersion, subject: str) -> None:
    if version.minor < OLDEST_MINOR:
        message = f"envkit builds environments for Python 3.7 and later, and this is {version}"
        raise failure("python-too-old", subject, message, "pass a --prebuilt environment")


def _require_fit(request: Request, reading: Reading) -> None:
    """A bundle for another machine is refused before its Python is looked for or installed."""
    made_for, asked = Target(reading.spec.python or ""), version_of(request.python)
    version = made_for.python_version
    if asked and not (asked.admits(version) or version.admits(asked)):
        message = f"the bundle is for Python {version}, and {asked} was asked for"
        raise failure("python-version", str(asked), message, "leave out --python, or make a bundle for it")
    fixes = (f"make a bundle with --platform {made_for.platform}",)
    for lock in filter(None, (reading.spec.lock, reading.python)):
        gaps = lock.select(made_for, strict=False).gaps
        Report(Finding(gap.code, "error", gap.subject, gap.message, fixes) for gap in gaps).raise_for_errors()


def _find(request: Request, reading: Reading) -> Interpreter | Entry:
    spec = reading.spec
    if reading.python and (request.python is None or named_version(request.python)):
        return _stored(request, reading.python.select(Target()).conda, spec.indexes, reading.bundle)
    wanted = request.python or spec.python
    if spec.lock and not request.python:  # a bundle may take any patch, and still the one it was made on is best
        versions = spec.lock.pythons_on(Target())
        for version in versions:
            with contextlib.suppress(EnvkitError):
                return find_interpreter(str(version), requires_python=spec.requires_python)
        wanted = wanted or (str(versions[0]) if versions and request.fetch_python else None)
    try:
        return find_interpreter(wanted, requires_python=spec.requires_python)
    except EnvkitError as error:
        first, *others = error.report.findings
        missing = named_version(wanted) if wanted and first.code == "python-not-found" else None
        if first.code != "python-not-found" or (wanted and not missing):
            raise
        if not request.fetch_python:
            fix = "or make the bundle with --fetch-python" if reading.bundle else "or pass --fetch-python"
            raise error_for(Report([dataclasses.replace(first, fixes=(*first.fixes, fix)), *others])) from None
    if missing:
        _require_supported(missing, str(missing))
    # A bundle shuts the network out of its own install, and the caller has let it in for this.
    indexes = dataclasses.replace(spec.indexes, offline=bool(request.options.get("offline")))
    return _fetch(request, dataclasses.replace(spec, indexes=indexes) if reading.bundle else spec, missing)


def fetched_python(version: PythonVersion, spec: Spec, store: Store) -> Entry:
    """conda-forge's build of a Python, leased, whether or not this machine has that version."""
    return _fetch(
        Request(spec, None, {}, InstallOptions(), (), "stat", False, True, store, Deadline(), True), spec, version
    )


def _fetch(request: Request, spec: Spec, wanted: PythonVersion | None) -> Entry:
    """That Python from conda-forge. What a version came to is remembered until a refresh, as pins are."""
    from envkit._conda.pythons import python_channel, solve_python
    from envkit.formats.conda_lock import conda_lock

    store, machine, channel = request.store, Target(), storable_address(python_channel())
    allowed = None if wanted and wanted.patch is not None else spec.requires_python
    name = digest_of("python", str(wanted), str(allowed or ""), machine.platform, channel)
    with store.turn(name, request.deadline):
        if remembered := None if request.refresh else _first_readable(store.pins(name), store.own("pins", name)):
            return _stored(request, remembered.select(machine).conda, spec.indexes)
        request.require_building()
        logger.info("Looking for Python %s in %s", wanted or allowed, channel)
        request.deadline.begin("finding a Python")
        packages = solve_python(wanted, allowed, machine, spec.indexes)
        entry = _stored(request, packages, spec.indexes)
        store.remember("pins", name, conda_lock({subdir_of(machine): packages}, {}, [channel], {}).dumps().encode())
        return entry


def _first_readable(texts: Iterable[bytes], path: str) -> Lock | None:
    for text in texts:
        with contextlib.suppress(EnvkitError):
            if (lock := Lock.parse(text_input(decode(text), "the lock", Path(path)))).conda:
                return lock
    return None


def _stored(
    request: Request, packages: Sequence[CondaPackage], settings: IndexSettings, bundle: BundleFile | None = None
) -> Entry:
    from envkit._conda.backend import CondaPrefix

    target = with_conda_python(Target(), next(package for package in packages if package.name == "python"))
    _require_supported(target.python_version, target.python)
    prefix = CondaPrefix(target, packages, bundle=bundle)

    def create(draft: Draft) -> Inventory:
        request.deadline.begin("installing")
        prefix.create(draft.path, settings, InstallOptions(), draft.locks)
        return Inventory.take(draft.path)

    details = {"python": target.python, "spec": FETCHED, "packages": prefix.packages()}
    return request.obtain(digest_of("python", prefix.hashes()), create, details)
