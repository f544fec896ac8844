"""What makes two environments the same one."""

import os
from collections.abc import Sequence

from packaging.pylock import Package

from envkit._model.text import redact
from envkit._model.urls import local_path
from envkit._store.inventory import digest_of
from envkit._uv.installer import source_file
from envkit.environments.inputs import Input
from envkit.environments.request import InstallOptions


def entry_key(
    packages: Sequence[Package], local: Sequence[Input], foundation: Sequence[object], install: InstallOptions
) -> str:
    """Stores depend on this staying the same from release to release: add a part only where it is set."""
    return digest_of(
        sorted(map(_package_identity, packages)),
        sorted((item.path, item.digest) for item in local if item.kind != "package"),
        *foundation,
        sorted(name for name, chosen in install._asdict().items() if chosen),
    )


def _package_identity(package: Package) -> tuple[object, ...]:
    """Files count by their hash, not by where they came from, unless the environment records where."""
    if package.directory:
        return package.name, package.directory.path, package.directory.subdirectory, bool(package.directory.editable)
    if package.vcs:
        return (
            package.name,
            redact(package.vcs.url or package.vcs.path or ""),
            package.vcs.commit_id,
            package.vcs.subdirectory,
        )
    file = source_file(package)
    assert file
    origin = (redact(file.url or file.path or ""), package.archive.subdirectory) if package.archive else ()
    return package.name, file.hashes.get("sha256") or sorted(file.hashes.items()), *origin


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
