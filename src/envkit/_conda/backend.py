"""The conda back end: a prefix of exactly the locked conda packages, Python among them."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envkit._conda.activation import activation_scripts
from envkit._conda.installer import install_conda
from envkit._conda.scripts import run_scripts
from envkit._model import caller
from envkit._model.conda import CondaPackage
from envkit._model.indexes import IndexSettings
from envkit._model.layout import python_in
from envkit._model.options import InstallOptions
from envkit._model.process import run_to_end
from envkit._model.secrets import redact
from envkit._model.target import Target
from envkit._store.entries import Notes
from envkit._uv.installer import site_packages
from envkit.formats.bundle import BundleFile


@dataclass(frozen=True)
class CondaPrefix:
    """A `Backend`. `variables` are set whenever it is active. With `bundle`, the archives come from there."""

    target: Target
    archives: Sequence[CondaPackage]
    variables: Mapping[str, str] = field(default_factory=dict)
    bundle: BundleFile | None = None

    def packages(self) -> Sequence[str]:
        return sorted(map(str, self.archives))

    def identity(self) -> Sequence[object]:
        return "conda", self.hashes(), sorted(self.variables.items())

    def hashes(self) -> list[tuple[str, str]]:
        return sorted(
            (package.filename, package.sha256 or package.md5 or redact(package.url)) for package in self.archives
        )

    def create(self, folder: str, settings: IndexSettings, options: InstallOptions, locks: Sequence[int]) -> None:
        with self.bundle.unpacked("conda", beside=folder) if self.bundle else contextlib.nullcontext() as files:
            install_conda(self.archives, folder, settings, archives=files, locks=locks)
        if self.variables:
            state = json.dumps({"env_vars": dict(self.variables)})
            Path(folder, "conda-meta", "state").write_text(state, encoding="utf-8")
        if activation_scripts(folder):  # some write into the prefix, which must be done before its files are listed
            path = os.pathsep.join([os.path.dirname(python_in(folder)), caller.environ().get("PATH", os.defpath)])
            run_scripts(folder, {**caller.environ(), **self.variables, "PATH": path}, Notes([]))
        if options.compile_bytecode:
            command = [python_in(folder), "-I", "-m", "compileall", "-qq", *site_packages(folder)]
            run_to_end(command, capture_output=True)

    def finish(self, folder: str, options: InstallOptions) -> bool:
        return False
