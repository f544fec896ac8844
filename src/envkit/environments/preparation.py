"""The long way to an entry: read the spec, settle its pins, then find or build what they name."""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NotFinishedError
from pathlib import Path
from typing import NamedTuple

from packaging.pylock import Package

from envkit._interpreters import local_target
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.report import Finding, Report, log_findings
from envkit._model.target import Target
from envkit._store.entries import Entry
from envkit._store.inventory import Inventory
from envkit._store.locking import Deadline
from envkit._store.store import Draft
from envkit._uv.installer import describe
from envkit.environments.building import Build, smoke_test
from envkit.environments.choosing import chosen
from envkit.environments.foundations import Foundation
from envkit.environments.inputs import Input
from envkit.environments.keys import entry_key, local_input, project_input
from envkit.environments.pins import PinMemory, Pins
from envkit.environments.reading import Reading, depends_on_folder, read_request
from envkit.environments.request import Record, Request, pins_in_force
from envkit.locks.lock import Lock, with_paths

logger = logging.getLogger(__name__)

_MAYBE_STALE_PINS = ("index-error", "index-forbidden", "install-failed", "hash-mismatch")
_GPU_PACKAGES = ("torch", "nvidia-", "cuda-", "cupy", "jax-cuda", "jaxlib", "tensorflow", "onnxruntime-gpu")


def prepare(request: Request, passed_over: Sequence[Finding]) -> Entry:
    """Return the request's entry, leased, and record the way to it. `passed_over` is why no prebuilt one served."""
    reading = read_request(request)
    with chosen(request, reading) as (foundation, identity, variables):
        preparation = _Preparation(request, reading, foundation, passed_over)
        entry, local, pins = preparation.from_lock(reading.lock) if reading.lock else preparation.from_requirements()
    name = request.name(here=depends_on_folder(request, reading.spec))
    if name and reading.texts is not None and identity is not None:
        Record.of(entry.key, [*reading.texts, *identity, *local], variables, pins).keep(request.store, name)
    return entry


class _Prepared(NamedTuple):
    entry: Entry
    local: Sequence[Input]
    pins: Sequence[str] = ()


class _Preparation:
    def __init__(
        self, request: Request, reading: Reading, foundation: Foundation, passed_over: Sequence[Finding]
    ) -> None:
        self._request, self._spec, self._bundle = request, reading.spec, reading.bundle
        self._foundation, self._passed_over = foundation, passed_over

    def from_lock(self, lock: Lock) -> _Prepared:
        """A lock's hashes say what its files are, so only its projects need watching."""
        foundation = self._foundation.under(lock)
        packages = lock.select(foundation.target, extras=self._spec.extras, groups=self._spec.groups)
        for package in packages:
            if package.sdist and not self._spec.indexes.allows_source(package.name):
                message = f"the lock has only source code of {describe(package)} here, and --only-binary is set"
                raise failure("source-build", package.name, message, "lock again with --only-binary")
        projects = [project_input(package) for package in packages if package.directory]
        return _Prepared(self._entry(foundation, packages, projects), projects)

    def from_requirements(self) -> _Prepared:
        request = self._request
        memory = self._foundation.memory(self._spec)
        with request.store.turn(memory.name, request.deadline):
            remembered = None if request.refresh else memory.exact()
            prepared = (remembered and self._from_pins(remembered)) or self._from_new_pins(memory)
            return prepared._replace(pins=pins_in_force(request.store, memory.name))

    def _from_pins(self, pins: Pins) -> _Prepared | None:
        local = [item.again() for item in pins.local]
        if [item.digest for item in local] != [item.digest for item in pins.local]:
            return None
        foundation = self._foundation.under(pins.lock)
        packages = pins.lock.select(foundation.target)
        if not pins.installable:
            key = entry_key(packages, local, foundation.identity(), self._request.install)
            entry = self._request.store.find(key, self._request.verify)
            return _Prepared(entry, local) if entry else None
        try:
            return _Prepared(self._entry(foundation, packages, local), local)
        except EnvkitError as error:
            first, *others = error.report.findings
            if first.code not in _MAYBE_STALE_PINS:
                raise
            fixes = (*first.fixes, "these pins were remembered from an earlier call: --refresh resolves again")
            raise error_for(Report([dataclasses.replace(first, fixes=fixes), *others])) from None

    def _from_new_pins(self, memory: PinMemory) -> _Prepared:
        nearest = None if self._request.refresh else memory.nearest()
        lock = self._resolve(nearest.lock if nearest else None)
        foundation = self._foundation.under(lock)
        packages = lock.select(foundation.target)
        local = [*filter(None, map(local_input, packages))]
        with contextlib.ExitStack() as on_failure:
            entry = on_failure.enter_context(contextlib.closing(self._entry(foundation, packages, local)))
            memory.keep(Pins(lock, local))  # only now, so that a refresh which fails leaves the old pins
            on_failure.pop_all()
        return _Prepared(entry, local)

    def _resolve(self, previous: Lock | None) -> Lock:
        if not self._request.build:
            raise self._refusal()
        lock = _within(self._request.deadline, lambda: self._foundation.resolve(self._spec, previous))
        log_findings(logger, lock.report.findings)
        return lock

    def _entry(self, foundation: Foundation, packages: Sequence[Package], local: Sequence[Input]) -> Entry:
        request = self._request
        key = entry_key(packages, local, foundation.identity(), request.install)
        packages = sorted(packages, key=lambda package: package.name)
        if not request.build:
            if entry := request.store.find(key, request.verify):
                return entry
            raise self._refusal()

        def build(draft: Draft) -> Inventory:
            if not packages and not foundation.listed:
                logger.warning("The spec names no package for this Python, so the environment is empty")
            _warn_about_gpu(packages, foundation.target)
            with self._at_hand(packages, draft) as (wheels, cache):
                inventory = Build(request, foundation, wheels, self._spec.indexes, draft, cache).run()
            smoke_test(request, draft, inventory)
            return inventory

        details = {
            "python": foundation.target.python,
            "spec": str(self._spec.path or " ".join(map(str, self._spec.requirements)))[:500],
            "packages": [*foundation.listed, *map(describe, packages)],
        }
        return request.store.obtain(
            key, build, verify=request.verify, deadline=request.deadline, details=details, needs=foundation.needs
        )

    @contextlib.contextmanager
    def _at_hand(self, packages: Sequence[Package], draft: Draft) -> Iterator[tuple[Sequence[Package], str | None]]:
        """A bundle's wheels, unpacked, and a cache that goes with them: uv's own could never use them again."""
        if self._bundle is None:
            yield packages, None
            return
        with self._bundle.unpacked("wheels", beside=draft.path) as folder:
            moved = [with_paths(package, lambda path: str(folder / Path(path).name)) for package in packages]
            yield moved, str(folder / ".uv")

    def _refusal(self) -> EnvkitError:
        message = "no environment satisfies the spec, and building is switched off"
        refusal = Finding("no-environment", "error", "spec", message, ("build it once without --no-build",))
        return EnvkitError(Report([refusal, *self._passed_over]))


def _warn_about_gpu(packages: Sequence[Package], target: Target) -> None:
    if any(package.name.startswith(_GPU_PACKAGES) for package in packages):
        from envkit.diagnosis.outcome import gpu_findings

        versions = {str(package.name): package.version for package in packages if package.version}
        log_findings(logger, gpu_findings(versions, local_target(target.python)))


def _within(deadline: Deadline, resolve: Callable[[], Lock]) -> Lock:
    """Resolving has no time limit of its own, so under one it runs in a thread that can be left behind."""
    seconds = deadline.remaining("resolving")
    if seconds is None:
        return resolve()
    outcome: Future[Lock] = Future()

    def work() -> None:
        try:
            outcome.set_result(resolve())
        except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return outcome.result(seconds)
    except NotFinishedError:
        raise deadline.exceeded("resolving") from None
