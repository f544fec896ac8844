"""The base of a request: finding it, what it holds, and what would show that it has changed."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envkit._interpreters import Interpreter, find_interpreter, named_version, version_of
from envkit._layer.backend import Layer
from envkit._layer.base import Base
from envkit._model.errors import bad_input, failure
from envkit._model.layout import SEEDS
from envkit._model.target import Target
from envkit._model.text import join_some
from envkit._store.entries import Entry
from envkit._store.inventory import digest_of
from envkit._store.store import Store
from envkit._venv import Venv
from envkit.environments.inputs import Input
from envkit.environments.installed import Installed
from envkit.environments.pins import PinMemory
from envkit.environments.request import Request
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec
from envkit.locks.present import Present

logger = logging.getLogger(__name__)


class Ground(NamedTuple):
    """What the next layer stands on: the `layer` that would be built there, and what is `installed` under it.

    Its `name` stays the same when it changes. `base` is the base as it was given, where the layer stands directly on
    that. A change to one of `watched` is a change to the base, and `needs` are the store's entries that hold it.
    """

    layer: Layer
    installed: Installed
    name: str
    base: str | None = None
    watched: Sequence[Input] = ()
    needs: Sequence[Entry] = ()

    @property
    def present(self) -> Present:
        found = self.installed.versions, self.installed.metadata
        if self.base is None:
            return Present(
                *found, "the environment", "change {name} in the spec or its lock, since --with moves no pin"
            )
        # Every base has some version of these, and nobody chose it.
        return Present(*found, f"the base {self.base}", "choose a base with another {name}", SEEDS)


class LayerPinMemory(PinMemory):
    """Pins that hold on one ground. On a changed one they are made anew, starting from the same versions."""

    def __init__(self, store: Store, spec: Spec, target: Target, ground: Ground) -> None:
        super().__init__(store, spec, target)
        self.name, self._family = digest_of(self.name, ground.layer.state), digest_of(self._family, ground.name)


@contextlib.contextmanager
def open_base(request: Request, spec: Spec) -> Iterator[tuple[Interpreter, Ground]]:
    """The base's Python, and the base. One that is an entry of a store is leased for the block."""
    assert request.base is not None
    if spec.is_conda:
        problem = "a conda spec brings its own Python, and so cannot stand on a base"
        raise bad_input(request.base, problem, "list only pip's packages, or leave out --base")
    if named_version(request.base):
        raise bad_input(request.base, "a base is an environment, not a version", "name its folder or its Python")
    python = find_interpreter(request.base)
    _require_python(request, spec, python)
    entry = request.store.at(str(python.prefix), request.verify)
    if entry is None and os.path.exists(f"{python.prefix}.lease"):
        message = f"the base {request.base} is a damaged or unfinished environment in a store"
        raise failure("no-environment", request.base, message, "run `envkit ensure` on its spec again")
    with contextlib.closing(entry) if entry else contextlib.nullcontext():
        base = Base.of(python)
        conda = [os.path.join(base.conda, "conda-meta")] if base.conda else []
        # A site folder that does not exist yet is watched too: a first install there makes it.
        watched = [Input.observe("site", folder) for folder in dict.fromkeys([*base.folders, *base.sites, *conda])]
        installed = Installed([*map(Path, base.folders)], python.target)
        state = digest_of(Venv(python).identity(), [(item.path, item.digest) for item in watched])
        contents = [f"{name}=={version}" for name, version in sorted(installed.versions.items())]
        logger.info("Standing on %s, with %s", python.prefix, join_some(contents) or "no packages")
        layer = Layer(python.target, str(python.base_executable), state, contents, base=base)
        yield python, Ground(layer, installed, str(python.prefix), request.base, watched, [entry] if entry else ())


def _require_python(request: Request, spec: Spec, python: Interpreter) -> None:
    wanted, found = request.python or spec.python, python.version
    asked = version_of(wanted or None)
    if asked and not asked.admits(found):
        message = f"the base {request.base} has Python {found}, and {asked} was asked for"
        fix = "leave out --python" if request.python else f"pass --python {found} to use the base's"
        raise failure("python-version", str(asked), message, fix, "or choose another base")
    if spec.requires_python and found.full not in spec.requires_python:
        message = f"the base {request.base} has Python {found}, and the spec requires {spec.requires_python}"
        raise failure("python-version", str(found), message, "choose another base")


def noting_base(lock: Lock, ground: Ground, earlier: Lock | None) -> Lock:
    """`lock` with the versions of the base that it was made on. Logs how they differ from those in `earlier`."""
    if ground.base is None:
        return lock
    now = {name: str(version) for name, version in ground.installed.versions.items()}
    before = earlier.table.get("base", now) if earlier else now
    moved = sorted(name for name in {*before, *now} if before.get(name) != now.get(name))
    if changes := [f"{name} {before.get(name, 'absent')} -> {now.get(name, 'absent')}" for name in moved]:
        logger.warning("The base %s has changed: %s", ground.base, join_some(changes))
    return lock.with_table({**lock.table, "base": now})
