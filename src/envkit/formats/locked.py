"""A lock as a spec: the parts of it that the caller chose."""

import dataclasses
import os
from pathlib import Path

from packaging.pylock import Package

from envkit._model.errors import bad_input
from envkit.formats.lock import Lock
from envkit.formats.packages import note
from envkit.formats.parts import Parts
from envkit.formats.spec import Spec


def locked_spec(lock: Lock, parts: Parts, project: Path | None = None) -> Spec:
    """A lock to install with these parts. `project` is the folder that --no-install-project leaves out."""
    if parts.package or parts.all_packages:
        raise bad_input(lock.name, "it is not the lock of a uv workspace, so it has no members to choose from")
    groups = parts.chosen_groups(lock.pylock.default_groups or (), lock.groups)
    packages = lock.pylock.packages
    if parts.no_install_project and project:
        marked = note(not_installed=["project"])
        packages = [dataclasses.replace(one, tool=marked) if lies_at(one, project, lock) else one for one in packages]
    if parts.no_groups or parts.no_default_groups or parts.no_install_project:
        # With no group named, a lock gives its default ones.
        defaults = [name for name in groups if name in lock.groups] or None
        lock = dataclasses.replace(
            lock,
            pylock=dataclasses.replace(
                lock.pylock, packages=packages, default_groups=defaults, dependency_groups=lock.groups
            ),
        )
    named = groups if parts.groups else ()
    return Spec(lock=lock, requires_python=lock.pylock.requires_python, extras=parts.extras, groups=named)


def lies_at(entry: Package, folder: Path, lock: Lock) -> bool:
    return entry.directory is not None and os.path.realpath(lock.absolute(entry.directory.path)) == os.path.realpath(
        folder
    )
