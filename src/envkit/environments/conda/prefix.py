"""A conda environment as the foundation of an entry."""

import contextlib
import json
import logging
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envkit._conda.machines import virtual_packages
from envkit._conda.prefix import install_conda
from envkit._interpreters import local_target
from envkit._model.conda import CondaPackage, CondaSpec, storable_address, subdir_of
from envkit._model.indexes import IndexSettings
from envkit._model.report import Report
from envkit._model.spec import Spec
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._store.entries import Entry
from envkit._uv.installer import Installer, site_packages
from envkit.environments.env import python_in
from envkit.environments.pins import PinMemory
from envkit.environments.request import Request
from envkit.locks import Lock
from envkit.locks.conda.lock import CondaLock, for_conda

if TYPE_CHECKING:
    from envkit.environments.bundle_file import BundleFile

logger = logging.getLogger(__name__)


class CondaPrefix:
    """It has no packages until it is put `under` a conda lock. `python` is the version asked for, if any."""

    needs: Sequence[Entry] = ()

    def __init__(self, request: Request, spec: Spec, python: str | None, bundle: "BundleFile | None" = None) -> None:
        self._request, self._categories, self._python = request, [*spec.extras, *spec.groups], python
        self._bundle = bundle
        self._packages: Sequence[CondaPackage] = ()
        self._variables: dict[str, str] = {}
        self.target = Target()
        self.listed: Sequence[str] = ()

    def memory(self, spec: Spec) -> PinMemory:
        assert isinstance(spec, CondaSpec)
        self.target = machine = for_conda(local_target(Target().python), self._python)
        meaning = (
            sorted(map(str, spec.dependencies_on(machine))),
            [*map(storable_address, spec.channels)],
            sorted(spec.env_vars.items()),
            self._python,
            virtual_packages([machine]).get("__cuda"),
        )
        return PinMemory(self._request.store, spec, Target("3.12", machine.platform), meaning)  # not envkit's Python

    def resolve(self, spec: Spec, previous: Lock | None) -> Lock:
        from envkit.locks.conda.locking import lock_conda

        assert isinstance(spec, CondaSpec)
        return lock_conda(spec, [self.target], previous)

    def under(self, lock: Lock) -> "CondaPrefix":
        if not isinstance(lock, CondaLock):  # a bundle's wheels
            return self
        lock, bound = lock.including(self._categories), CondaPrefix(self._request, Spec(), self._python, self._bundle)
        Report(lock.unfit_for(self.target)).raise_for_errors()
        lock.require_python(self._python, self.target)
        bound._packages = [*lock.conda_on(subdir_of(self.target)).values()]
        bound._variables, bound.target = lock.table.get("variables", {}), lock.as_installed(self.target)
        bound.listed = sorted(map(str, bound._packages))
        return bound

    def identity(self) -> Sequence[object]:
        return "conda", archives_identity(self._packages), sorted(self._variables.items())

    def lay(self, installer: Installer) -> None:
        prefix = installer.path
        fill_prefix(self._request, self._packages, prefix, installer.settings, installer.locks, self._bundle)
        if self._variables:
            Path(prefix, "conda-meta", "state").write_text(json.dumps({"env_vars": self._variables}), encoding="utf-8")
        if scripts := sorted({path.stem for path in Path(prefix, "etc/conda/activate.d").glob("*")}):
            logger.warning("envkit does not run the activation scripts %s", join_words(scripts))
        if self._request.install.compile_bytecode:
            command = [python_in(prefix), "-I", "-m", "compileall", "-qq", *site_packages(prefix)]
            with contextlib.suppress(subprocess.TimeoutExpired):  # the next step reports the time limit
                subprocess.run(command, capture_output=True, timeout=installer.time_left(), check=False)


def archives_identity(packages: Sequence[CondaPackage]) -> list[tuple[str, str]]:
    return sorted((package.filename, package.sha256 or package.md5) for package in packages)


def fill_prefix(
    request: Request,
    packages: Sequence[CondaPackage],
    prefix: str,
    settings: IndexSettings,
    locks: Sequence[int],
    bundle: "BundleFile | None",
) -> None:
    with bundle.unpacked("conda", beside=prefix) if bundle else contextlib.nullcontext() as archives:
        timeout = request.deadline.remaining("installing")
        install_conda(packages, prefix, settings, archives=archives, timeout=timeout, locks=locks)
