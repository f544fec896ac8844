"""One call of `ensure_env`, and the record that lets the same call find its entry without reading the spec."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import envkit
from envkit._model import caller
from envkit._model.arguments import InstallOptions
from envkit._model.errors import failure
from envkit._model.quick import data_sha256, dump_json, load_json
from envkit._model.secrets import without_logins
from envkit._store.entries import Entry, Verify
from envkit._store.inventory import Inventory, digest_of
from envkit._store.locking import Deadline
from envkit._store.store import Draft, Store
from envkit.environments.inputs import Input

if TYPE_CHECKING:
    from envkit._model.options import SpecOptions

    Given = str | tuple[str, ...] | envkit.Lock | envkit.Spec
else:  # a quoted annotation in a NamedTuple starts the compiler, which a reuse does without
    SpecOptions = Given = object

# Raise this when the same input comes to mean something else, so that older records are passed over.
_RECORD_VERSION = 3


class Request(NamedTuple):
    """`spec` is a path, a tuple of lines or a lock; each smoke command is a list of words."""

    spec: Given
    python: str | None
    options: SpecOptions
    install: InstallOptions
    smoke: Sequence[Sequence[str]]
    verify: Verify
    refresh: bool
    build: bool
    store: Store
    deadline: Deadline
    fetch_python: bool
    with_packages: tuple[str, ...] = ()
    base: str | None = None

    def obtain(
        self, key: str, build: Callable[[Draft], Inventory], details: Mapping[str, object], needs: Sequence[Entry] = ()
    ) -> Entry:
        """The sound entry with this key, leased. If there is none, `build` fills a draft, which is then committed."""
        if not self.build and (entry := self.store.find(key, self.verify)):
            return entry
        self.require_building()
        return self.store.obtain(key, build, verify=self.verify, deadline=self.deadline, details=details, needs=needs)

    def require_building(self) -> None:
        if not self.build:
            message = "no environment satisfies the spec, and building is switched off"
            raise failure("no-environment", "spec", message, "build it once without --no-build")

    def name(self, *, here: bool) -> str | None:
        """What its record is called, `here` or in any working folder. A lock object and a pipe have no record."""
        if isinstance(self.spec, tuple):
            spec: object = _plain(self.spec)
        elif isinstance(self.spec, str) and (os.path.isfile(self.spec) or os.path.isdir(self.spec)):
            spec = caller.abspath(self.spec)
        else:
            return None
        options = sorted((name, _plain(value)) for name, value in self.options.items() if value and name != "offline")
        folder = working_folder() if here else None
        layers = (_plain(self.with_packages), self.base) if self.with_packages or self.base else ()
        python = (self.python, self.fetch_python, *layers)
        return digest_of(_RECORD_VERSION, spec, folder, python, options, *self.install, sys.executable, _machine())


class Record(NamedTuple):
    """The key that a request led to, and all that could make it lead elsewhere. A reuse repeats the `warnings`."""

    key: str
    inputs: Sequence[Input]
    variables: Sequence[str]
    values: str
    pins: Sequence[str]
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, key: str, inputs: Iterable[Input], variables: Iterable[str], pins: Sequence[str]) -> "Record":
        names = sorted(variables)
        return cls(key, list(dict.fromkeys(inputs)), names, _values(names), pins)

    def keep(self, store: Store, name: str) -> None:
        store.remember("requests", name, dump_json(self))


def recall(request: Request) -> Entry | None:
    """The sound entry that this request led to last time, if nothing behind it has changed."""
    for here in (True, False):
        if name := request.name(here=here):
            for path in request.store.everywhere("requests", name):
                if record := _standing_record(path, request.store, name):
                    return _find(request, record)
    return None


def _find(request: Request, record: Record) -> Entry | None:
    if not record.warnings:
        return request.store.find(record.key, request.verify)
    import logging  # which most reuses do without

    entry = request.store.find(record.key, request.verify)
    for warning in record.warnings if entry else ():
        logging.getLogger(__name__).warning("%s", warning)
    return entry


def _standing_record(path: str, store: Store, name: str) -> Record | None:
    try:
        with open(path, "rb") as file:
            key, inputs, variables, *rest = load_json(file.read())
        record = Record(key, [Input(*fields) for fields in inputs], variables, *rest)
    except (OSError, ValueError, TypeError):
        return None
    if _values(record.variables) != record.values or [*record.pins] != pins_in_force(store, record.pins[::2]):
        return None
    current = [item.again() for item in record.inputs]
    if [item.digest for item in current] != [item.digest for item in record.inputs]:
        return None
    if current != record.inputs:  # touched, copied or moved, and the same inside
        record._replace(inputs=current).keep(store, name)
    return record


def pins_in_force(store: Store, names: Iterable[str]) -> list[str]:
    """Each name of remembered pins and then their hash, which a refresh through any other request may change."""

    def hash_of(name: str) -> str:
        return next((data_sha256(data) for data in store.pins(name)), "")

    return [text for name in names for text in (name, hash_of(name))]


def working_folder() -> str:
    try:
        return caller.cwd()
    except FileNotFoundError:
        return ""


def _plain(value: object) -> object:
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else without_logins(str(value))


def _values(names: Iterable[str]) -> str:
    return digest_of(
        [None if (value := caller.environ().get(name)) is None else without_logins(value) for name in names]
    )


def _machine() -> tuple[str | None, ...]:
    """What decides which wheels fit, since unlike machines may share one store."""
    if sys.platform == "win32":
        return (caller.environ().get("PROCESSOR_ARCHITECTURE"),)
    system = os.uname()
    try:
        return system.machine, os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return system.machine, system.release
