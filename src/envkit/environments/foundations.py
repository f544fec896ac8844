"""What an environment's wheels are installed on."""

from collections.abc import Sequence
from typing import Protocol

from envkit._interpreters import Interpreter
from envkit._model.spec import Spec
from envkit._model.target import Target
from envkit._store.entries import Entry
from envkit._store.inventory import file_sha256
from envkit._uv.installer import Installer
from envkit._uv.venvs import create_venv
from envkit.environments.pins import PinMemory
from envkit.environments.request import Request
from envkit.locks import Lock


class Foundation(Protocol):
    """`needs` are the entries that it stands on, and `listed` the packages that it brings itself."""

    target: Target
    needs: Sequence[Entry]
    listed: Sequence[str]

    def memory(self, spec: Spec) -> PinMemory:
        """Where the spec's pins are kept."""

    def resolve(self, spec: Spec, previous: Lock | None) -> Lock:
        """A lock that stays close to `previous`."""

    def under(self, lock: Lock) -> "Foundation":
        """The foundation as the lock has it."""

    def identity(self) -> Sequence[object]:
        """Its parts of an entry's key, which must stay the same from release to release."""

    def lay(self, installer: Installer) -> None:
        """Fill the installer's folder, so that it is ready for wheels."""


class Venv:
    """A virtual environment of an interpreter, which may itself be in the store."""

    listed: Sequence[str] = ()

    def __init__(self, request: Request, interpreter: Interpreter, needs: Sequence[Entry] = ()) -> None:
        self._request, self.interpreter, self.target, self.needs = request, interpreter, interpreter.target, needs

    def memory(self, spec: Spec) -> PinMemory:
        return PinMemory(self._request.store, spec, self.target)

    def resolve(self, spec: Spec, previous: Lock | None) -> Lock:
        from envkit.locks.locking import kept_pins
        from envkit.locks.resolution import lock_spec

        python = self.interpreter.executable
        return lock_spec(spec, [self.target], build_python=python, preferred=kept_pins(previous, ()))

    def under(self, lock: Lock) -> "Venv":
        return self

    def identity(self) -> Sequence[object]:
        interpreter = self.interpreter
        return (
            (str(interpreter.base_executable), str(interpreter.version), interpreter.target.abi),
            [file_sha256(str(path)) for path in interpreter.identity_files],
        )

    def lay(self, installer: Installer) -> None:
        create_venv(
            installer.path,
            str(self.interpreter.base_executable),
            installer.settings,
            seed_pip=self._request.install.seed_pip,
            timeout=installer.time_left(),
            locks=installer.locks,
        )
