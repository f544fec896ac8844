"""The venv back end: a virtual environment of an interpreter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from envkit._index.local_files import remembered
from envkit._interpreters import Interpreter
from envkit._model.indexes import IndexSettings
from envkit._model.options import InstallOptions
from envkit._model.target import Target
from envkit._store.inventory import file_sha256
from envkit._uv.venvs import create_venv


@dataclass(frozen=True)
class Venv:
    """A `Backend`. The interpreter may be the machine's, or one that envkit fetched."""

    interpreter: Interpreter

    @property
    def target(self) -> Target:
        return self.interpreter.target

    def packages(self) -> Sequence[str]:
        return ()

    def identity(self) -> Sequence[object]:
        interpreter = self.interpreter
        return (
            (str(interpreter.base_executable), str(interpreter.version), interpreter.target.abi),
            [remembered("sha256", path, partial(file_sha256, str(path))) for path in interpreter.identity_files],
        )

    def create(self, folder: str, settings: IndexSettings, options: InstallOptions, locks: Sequence[int]) -> None:
        create_venv(folder, str(self.interpreter.base_executable), settings, seed_pip=options.seed_pip, locks=locks)

    def finish(self, folder: str, options: InstallOptions) -> bool:
        return False
