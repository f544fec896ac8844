"""A venv that holds only its own packages, and reaches the rest in an entry of the store, in a base, or in both."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from envkit._layer.base import Base
from envkit._layer.links import link_base, link_entry, link_split_packages
from envkit._model.indexes import IndexSettings
from envkit._model.layout import BASE_PTH, CONDA_BASE, conda_prefix, python_in
from envkit._model.options import InstallOptions
from envkit._model.target import Target
from envkit._uv.installer import site_packages
from envkit._uv.venvs import create_venv


@dataclass(frozen=True)
class Layer:
    """A `Backend`. It stands on the entry at `below` if there is one, and else directly on `base`.

    `python` is the interpreter under them all. `state` tells what it stands on from anything else, and `contents`
    names the packages there.
    """

    target: Target
    python: str
    state: str
    contents: Sequence[str]
    below: str | None = None
    base: Base | None = None

    def packages(self) -> Sequence[str]:
        return self.contents

    def identity(self) -> Sequence[object]:
        return "layer", self.state

    def create(self, folder: str, settings: IndexSettings, options: InstallOptions, locks: Sequence[int]) -> None:
        """No link is made yet, since uv would write through it. Builds reach what is below by a .pth file."""
        create_venv(folder, self.python, settings, seed_pip=options.seed_pip and not self.below, locks=locks)
        programs = os.pathsep + os.pathsep.join(self._program_folders())
        _write_pth(folder, [*self._imports(), f"import os; os.environ['PATH'] = os.getenv('PATH', '') + {programs!a}"])

    def finish(self, folder: str, options: InstallOptions) -> bool:
        _write_pth(folder, self._imports())
        if sys.platform == "win32":  # where only an administrator may make links
            self._copy_commands(folder)
        elif self.below:
            os.unlink(os.path.join(site_packages(folder)[0], BASE_PTH))
            link_entry(folder, self.below, bytecode=options.compile_bytecode)
            if self.base:
                link_split_packages(folder, self.base)
        elif self.base:
            link_base(folder, self.base)
        conda = (self.below and conda_prefix(self.below)) or (self.base and self.base.conda)
        if conda and not os.path.lexists(os.path.join(folder, CONDA_BASE)):
            Path(folder, CONDA_BASE).write_bytes(os.fsencode(conda))
        return True

    def _imports(self) -> list[str]:
        """The lines of a .pth file that puts what is below on the import path, with its own .pth files."""
        sites = site_packages(self.below) if self.below else self.base.sites if self.base else ()
        return [
            f"import site; site.addsitedir({folder!a})"
            if folder in sites
            else f"import sys; {folder!a} in sys.path or sys.path.append({folder!a})"
            for folder in (self.base.folders if self.base and not self.below else sites)
        ]

    def _program_folders(self) -> list[str]:
        prefixes = [self.below] if self.below else self.base.prefixes if self.base else ()
        return [os.path.join(prefix, "Scripts" if sys.platform == "win32" else "bin") for prefix in prefixes]

    def _copy_commands(self, folder: str) -> None:
        scripts = Path(python_in(folder)).parent
        for command in (command for source in self._program_folders() for command in Path(source).glob("*.exe")):
            if not (scripts / command.name).exists():
                shutil.copy(command, scripts)


def _write_pth(folder: str, lines: Iterable[str]) -> None:
    Path(site_packages(folder)[0], BASE_PTH).write_text("".join(f"{line}\n" for line in lines), encoding="ascii")
