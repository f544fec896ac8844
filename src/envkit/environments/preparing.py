"""A cold build, from top to bottom: read, resolve, plan, build, verify, commit."""

import contextlib
import dataclasses
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NotFinishedError

from envkit._interpreters import Interpreter, local_target
from envkit._model.builds import build_variable_names, build_variables
from envkit._model.errors import EnvkitError, error_for, failure
from envkit._model.options import Supervision
from envkit._model.report import Report, log_findings
from envkit._model.target import Target
from envkit._store.entries import Entry, remove_tree
from envkit._store.inventory import Inventory
from envkit._store.locking import Deadline
from envkit._store.store import Draft
from envkit.environments.building import build
from envkit.environments.env import Env
from envkit.environments.pins import PinMemory, Pins
from envkit.environments.plan import Plan, local_input, make_plan, project_input
from envkit.environments.pythons import choose_python
from envkit.environments.reading import keep_record, read_request
from envkit.environments.request import Request, pins_in_force
from envkit.environments.smoke import run_smoke
from envkit.environments.variants import obtain_variant
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

_MAYBE_STALE_PINS = ("index-error", "index-forbidden", "install-failed", "hash-mismatch")
_GPU_PACKAGES = ("torch", "nvidia-", "cuda-", "cupy", "jax-cuda", "jaxlib", "tensorflow", "onnxruntime-gpu")


class _ProjectChangedError(Exception):
    """A local project is no longer what the pins or the key were worked out from."""


def prepare(request: Request) -> Entry:
    """Return the request's environment, leased, and record the way to it for the next call."""
    for _ in range(2):
        try:
            return _prepare(request, for_reuse=True)
        except _ProjectChangedError as changed:
            logger.info("%s changed meanwhile; starting again", changed)
    logger.warning("A local project keeps changing, so this environment will not be reused; install it with -e")
    return _prepare(request, for_reuse=False)


def _prepare(request: Request, *, for_reuse: bool) -> Entry:
    reading = read_request(request)
    spec, store = reading.spec, request.store
    with (
        choose_python(request, reading) as (python, needs),
        _pins(request, spec, python, for_reuse) as (pins, pins_name),
    ):
        plan = make_plan(pins.lock, spec, python, request.install, reading.bundle)
        # A lock's hashes say what its files are, so only its projects need watching.
        local = [project_input(one) for one in plan.packages if one.directory] if spec.lock else pins.local

        def build_and_test(draft: Draft) -> Inventory:
            _warn_about_gpu(plan)
            time_left = functools.partial(request.deadline.remaining, "installing")
            inventory = build(plan, draft.path, Supervision(time_left, draft.locks))
            for item in local if for_reuse else ():  # a file that was put back counts too: the build may have seen it
                if item.kind != "package" and item.again() != item:
                    raise _ProjectChangedError(item.path)
            _smoke_test(request, draft, inventory)
            return inventory

        named = str(spec.path or " ".join(map(str, spec.requirements)))[:500]
        details = {"python": plan.backend.target.python, "spec": named, "packages": plan.contents()}
        key = plan.key(local) if for_reuse else os.urandom(12).hex()
        obtain = functools.partial(obtain_variant, request) if plan.sources() else request.obtain
        entry = obtain(key, build_and_test, details, needs)  # commits it, unless it is there
    # A call that may not build takes an environment whatever its build variables, which the next must not rely on.
    if for_reuse and (request.build or not (plan.sources() and build_variables())):
        in_force = pins_in_force(store, pins_name) if pins_name else ()
        variables = build_variable_names() if plan.sources() else ()
        keep_record(request, reading, python, entry.key, local, in_force, variables)
    return entry


@contextlib.contextmanager
def _pins(
    request: Request, spec: Spec, python: Interpreter | Target, for_reuse: bool
) -> Iterator[tuple[Pins, str | None]]:
    """The spec's own lock, or the pins remembered for it, or new ones; and the name that they are remembered by."""
    if spec.lock:
        yield Pins(spec.lock, ()), None
        return
    Report(spec.indexes.ignored).raise_for_errors()
    target = python.target if isinstance(python, Interpreter) else python
    memory = PinMemory(request.store, spec, target)
    with request.store.turn(memory.name, request.deadline):
        if remembered := None if request.refresh else _still_usable(memory.exact()):
            log_findings(logger, spec.indexes.ignored)
            with _pointing_to_refresh():
                yield remembered, memory.name
            return
        from envkit.locks.resolving import lock_spec

        request.require_building()
        nearest = None if request.refresh else memory.nearest()
        builder = python.executable if isinstance(python, Interpreter) else None
        started = time.time_ns()
        lock = _within(
            request.deadline, lambda: lock_spec(spec, [target], nearest and nearest.lock, build_python=builder)
        )
        log_findings(logger, lock.report.findings)
        pins = Pins(lock, [*filter(None, map(local_input, lock.select(target)))])
        for item in pins.local if for_reuse else ():
            if item.packaging_written_between(started, time.time_ns()):
                raise _ProjectChangedError(item.path)
        yield pins, memory.name
        if for_reuse:
            memory.keep(pins)  # only now, so that a refresh which fails leaves the old pins


def _still_usable(pins: Pins | None) -> Pins | None:
    local = [item.again() for item in pins.local] if pins else []
    if pins is None or [item.digest for item in local] != [item.digest for item in pins.local]:
        return None
    return Pins(pins.lock, local)


@contextlib.contextmanager
def _pointing_to_refresh() -> Iterator[None]:
    try:
        yield
    except EnvkitError as error:
        first, *others = error.report.findings
        if first.code not in _MAYBE_STALE_PINS:
            raise
        fixes = (*first.fixes, "these pins were remembered from an earlier call: --refresh resolves again")
        raise error_for(Report([dataclasses.replace(first, fixes=fixes), *others])) from None


def _smoke_test(request: Request, draft: Draft, inventory: Inventory) -> None:
    """Run the smoke commands in a new environment, and leave it as `inventory` has it."""
    if not request.smoke:
        return
    run_smoke(Env(draft.path, "built"), request.smoke, request.deadline, draft.notes, [draft.lease], request)
    for changed, how in inventory.changes(draft.path):
        if how != "added":
            message = f"a smoke command {how} {changed}, and an environment in the store must stay as it was installed"
            raise failure("smoke-failed", changed, message)
        remove_tree(os.path.join(draft.path, changed))


def _warn_about_gpu(plan: Plan) -> None:
    if any(package.name.startswith(_GPU_PACKAGES) for package in plan.packages):
        from envkit.diagnosis.gpu import judge_gpu

        versions = {str(package.name): package.version for package in plan.packages if package.version}
        log_findings(logger, judge_gpu(versions, local_target(plan.backend.target.python)))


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
