"""A cold build, from top to bottom: read, resolve, plan, build, verify, commit."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from envkit._interpreters import Interpreter
from envkit._model.builds import build_variable_names, build_variables
from envkit._model.errors import EnvkitError, error_for
from envkit._model.events import PhaseEvent, tell
from envkit._model.layout import python_in
from envkit._model.report import Report, log_findings
from envkit._model.target import Target
from envkit._store.entries import Entry
from envkit.environments.additions import beside_projects
from envkit.environments.addresses import located
from envkit.environments.bases import Ground, LayerPinMemory, noting_base, open_base
from envkit.environments.edits import noting_projects, only_code_changed
from envkit.environments.pins import PinMemory, Pins
from envkit.environments.plan import local_input, make_plan, project_input
from envkit.environments.pythons import choose_python
from envkit.environments.reading import keep_record, read_request
from envkit.environments.request import Request, pins_in_force
from envkit.environments.stacking import ProjectChangedError, Stack
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

_MAYBE_STALE_PINS = ("index-error", "index-forbidden", "install-failed", "hash-mismatch")


def prepare(request: Request) -> Entry:
    """Return the request's environment, leased, and record the way to it for the next call."""
    for _ in range(2):
        try:
            return _prepare(request, for_reuse=True)
        except ProjectChangedError as changed:
            logger.info("%s changed meanwhile; starting again", changed)
    logger.warning("A local project keeps changing, so this environment will not be reused; install it with -e")
    return _prepare(request, for_reuse=False)


def _prepare(request: Request, *, for_reuse: bool) -> Entry:
    tell(PhaseEvent("read"))
    reading = read_request(request)
    spec, remembered = reading.spec, list[str]()
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as held:
        if request.base is None:
            (python, needs), base = held.enter_context(choose_python(request, reading)), None
        else:
            python, base = held.enter_context(open_base(request, spec))
            needs = base.needs
        if spec.lock:
            found = located(request, spec, spec.lock, python.target if isinstance(python, Interpreter) else python)
            spec, remembered = dataclasses.replace(spec, lock=found.lock), [*filter(None, [found.name])]
            held.enter_context(_pointing_to_refresh() if found.was_remembered else contextlib.nullcontext())
        stack = held.enter_context(contextlib.closing(Stack(request, spec, python, base, needs, for_reuse)))
        pinned = functools.partial(_pins, request, remembered, for_reuse)

        pins = held.enter_context(pinned(spec, python, base))
        plan = make_plan(pins.lock, spec, python, request.install, reading.bundle)
        # A lock's hashes say what its files are, so only its projects need watching.
        local = [project_input(one) for one in plan.packages if one.directory] if spec.lock else [*pins.local]
        stack.add(plan, local, last=reading.additions is None)

        if reading.additions:
            added = beside_projects(reading.additions, stack.projects)
            more = held.enter_context(pinned(added, stack.interpreter, stack.ground(), pins.lock))
            stack.add(make_plan(more.lock, added, stack.interpreter, request.install), more.local, last=True)
            local += more.local
        entry = on_failure.enter_context(contextlib.closing(stack.finish()))
        held.close()  # which keeps the pins
        # A call that may not build takes an environment whatever its build variables, which the next must not rely on.
        if for_reuse and (request.build or not (stack.has_sources and build_variables())):
            watched, in_force = [*local, *(base.watched if base else ())], pins_in_force(request.store, remembered)
            variables = build_variable_names() if stack.has_sources else ()
            keep_record(request, reading, python, entry.key, watched, in_force, variables)
        on_failure.pop_all()
    return entry


@contextlib.contextmanager
def _pins(
    request: Request,
    names: list[str],
    for_reuse: bool,
    spec: Spec,
    python: Interpreter | Target,
    ground: Ground | None,
    beside: Lock | None = None,
) -> Iterator[Pins]:
    """The spec's own lock, or the pins remembered for it, or new ones. What they are remembered by joins `names`.

    New pins leave out what the `ground` has, and take the versions in `beside` where they can.
    """
    if spec.lock:
        yield Pins(spec.lock, ())
        return
    Report(spec.indexes.ignored).raise_for_errors()
    target = python.target if isinstance(python, Interpreter) else python
    memory = LayerPinMemory(request.store, spec, target, ground) if ground else PinMemory(request.store, spec, target)
    names.append(memory.name)
    with request.store.turn(memory.name, request.deadline):
        exact = None if request.refresh else memory.exact()
        if remembered := _still_usable(exact, target):
            log_findings(logger, spec.indexes.ignored)
            with _pointing_to_refresh():
                yield remembered
            return
        request.require_building()
        started = time.time_ns()
        request.deadline.begin("resolving")
        tell(PhaseEvent("resolve"))
        if exact and only_code_changed(exact, spec.indexes, python):
            lock = dataclasses.replace(exact.lock, report=Report(spec.indexes.ignored))
        else:
            nearest = None if request.refresh else exact or memory.nearest()
            lock = _resolve(spec, python, ground, nearest.lock if nearest else None, beside)
            lock = noting_projects(lock, spec.indexes, python)
        log_findings(logger, lock.report.findings)
        pins = Pins(lock, [*filter(None, map(local_input, lock.select(target)))])
        for item in pins.local if for_reuse else ():
            if item.packaging_written_between(started, time.time_ns()):
                raise ProjectChangedError(item.path)
        yield pins
        if for_reuse:
            memory.keep(pins)  # only now, so that a refresh which fails leaves the old pins


def _resolve(
    spec: Spec, python: Interpreter | Target, ground: Ground | None, earlier: Lock | None, beside: Lock | None
) -> Lock:
    from envkit.locks.additions import lock_above
    from envkit.locks.pip import kept_pins
    from envkit.locks.resolving import lock_spec

    if not isinstance(python, Interpreter):
        return lock_spec(spec, [python], earlier)
    if ground is None:
        return lock_spec(spec, [python.target], earlier, build_python=python.executable)
    builder = Path(python_in(ground.layer.below)) if ground.layer.below else python.executable
    lock = lock_above(spec, python.target, ground.present, builder, kept_pins(earlier, ()) | kept_pins(beside, ()))
    return noting_base(lock, ground, earlier)


def _still_usable(pins: Pins | None, target: Target) -> Pins | None:
    local = [item.again() for item in pins.local] if pins else []
    if pins is None or [item.digest for item in local] != [item.digest for item in pins.local]:
        return None
    if pins.lock.conda and pins.lock.select(target, strict=False).gaps:  # a newer processor shares this store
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
