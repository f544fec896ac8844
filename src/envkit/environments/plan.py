"""A plan: all that decides what an environment holds, as plain data. It names no folder to build in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from packaging.pylock import Package

from envkit._interpreters import Interpreter
from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings
from envkit._model.options import InstallOptions
from envkit._model.secrets import as_first_stored, storable_url, without_logins
from envkit._model.target import Target
from envkit._model.urls import local_path
from envkit._store.inventory import digest_of
from envkit._uv.installer import describe, source_file, wheel_name
from envkit._venv import Venv
from envkit.environments.inputs import Input
from envkit.formats.bundle import BundleFile
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec


class Backend(Protocol):
    """What pip's packages are installed on: a venv, a conda prefix, or a layer on another environment.

    A back end is a value that is complete when it is made, and holds no lease and no folder. A caller asks for
    `identity` to learn whether the environment exists already, and calls `create` only if it does not.

    Example:
        >>> Venv(find_interpreter("3.11")).create("env", IndexSettings(), InstallOptions(), ())
    """

    @property
    def target(self) -> Target:
        """The machine as the environment's own Python will see it. Wheels are selected for this."""

    def packages(self) -> Sequence[str]:
        """What the back end installs itself, by name and version, for people to read."""

    def identity(self) -> Sequence[object]:
        """Plain data that is equal for two back ends only if `create` gives the same files.

        It is part of a stored environment's key, so it stays the same from release to release. It may read files, and
        starts no process.
        """

    def create(self, folder: str, settings: IndexSettings, options: InstallOptions, locks: Sequence[int]) -> None:
        """Make `folder` an environment with a working Python, ready for wheels.

        Args:
            folder: An absolute path that does not exist yet. The environment may name it, and so cannot be moved.
                Scratch files go in `folder` plus a suffix, and are gone afterwards.
            settings: How to reach the network, if at all.
            options: Those that apply to the back end's own files.
            locks: File locks that every program started here must hold.

        Raises:
            EnvkitError: It failed. `folder` may be half made; the caller removes it, and may call again.
        """

    def finish(self, folder: str, options: InstallOptions) -> bool:
        """Complete `folder`, once its wheels are installed and verified. Returns whether that changed any file."""


@dataclass(frozen=True)
class Plan:
    """`packages` are pip's, each with its one file. With `bundle`, those files are the bundle's members."""

    backend: Backend
    packages: Sequence[Package]
    settings: IndexSettings
    options: InstallOptions
    bundle: BundleFile | None = None

    def contents(self) -> list[str]:
        return [*self.backend.packages(), *map(describe, self.packages)]

    def key(self, local: Sequence[Input]) -> str:
        """What makes two environments the same one. `local` is the state of its local projects."""
        key = entry_key(self.packages, local, self.backend.identity(), self.options)
        recipes = {package.name: self.settings.builds.recipe(package.name) for package in self.sources()}
        chosen = [
            (name, *map(without_logins, map(str, recipe))) for name, recipe in recipes.items() if not recipe.is_usual
        ]
        return digest_of(key, sorted(chosen)) if chosen else key

    def sources(self) -> list[Package]:
        """The packages that have to be built."""
        return [package for package in self.packages if not wheel_name(package)]


def make_plan(
    lock: Lock, spec: Spec, python: Interpreter | Target, options: InstallOptions, bundle: BundleFile | None = None
) -> Plan:
    """Select from `lock` for an interpreter or, where the lock brings its own Python, for a machine.

    A lock that gives no addresses must have been through `locate`.
    """
    parts = (spec.extras, spec.groups) if lock is spec.lock else ((), ())  # resolving has applied them already
    selection = lock.select(
        python.target if isinstance(python, Interpreter) else python, extras=parts[0], groups=parts[1]
    )
    for package in selection:
        require_allowed(package, spec.indexes)
    backend: Backend
    if isinstance(python, Interpreter):
        backend = Venv(python)
    else:
        from envkit._conda.backend import CondaPrefix

        backend = CondaPrefix(selection.target, selection.conda, lock.variables_on(selection.target), bundle)
    return Plan(backend, sorted(selection, key=lambda package: package.name), spec.indexes, options, bundle)


def require_allowed(package: Package, settings: IndexSettings) -> None:
    if package.sdist and not settings.allows_source(package.name):
        message = f"the lock has only source code of {describe(package)} here, and --only-binary is set"
        raise failure("source-build", package.name, message, "lock again with --only-binary")


def entry_key(
    packages: Sequence[Package], local: Sequence[Input], backend: Sequence[object], install: InstallOptions
) -> str:
    """Stores depend on this staying the same from release to release: add a part only where it is set."""
    return digest_of(
        sorted(map(_package_identity, packages)),
        sorted((item.path, item.digest) for item in local if item.kind != "package"),
        *backend,
        sorted(name for name, chosen in install._asdict().items() if chosen),
    )


def _package_identity(package: Package) -> tuple[object, ...]:
    """Files count by their hash, not by where they came from, unless the environment records where."""
    if package.directory:
        return package.name, package.directory.path, package.directory.subdirectory, bool(package.directory.editable)
    if package.vcs:
        return (
            package.name,
            storable_url(package.vcs.url or package.vcs.path or ""),
            package.vcs.commit_id,
            package.vcs.subdirectory,
        )
    file = source_file(package)
    assert file
    origin = (as_first_stored(file.url or file.path or ""), package.archive.subdirectory) if package.archive else ()
    content = file.hashes.get("sha256") or sorted(file.hashes.items())
    return package.name, content or storable_url(file.url or file.path or ""), *origin


def project_input(package: Package) -> Input:
    assert package.directory
    folder = os.path.join(package.directory.path, package.directory.subdirectory or "")
    return Input.observe("editable" if package.directory.editable else "project", folder)


def local_input(package: Package) -> Input | None:
    if package.directory:
        return project_input(package)
    file = source_file(package)
    path = file and (file.path or local_path(file.url or ""))
    return Input.observe("package", str(path), file.hashes.get("sha256")) if file and path else None
