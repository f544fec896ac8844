"""A lock as a spec: the parts of it that the caller chose."""

import os
from dataclasses import replace
from pathlib import Path

from packaging.pylock import Package
from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit.formats.lock import Lock
from envkit.formats.packages import note
from envkit.formats.parts import Parts
from envkit.formats.spec import Spec


def locked_spec(lock: Lock, parts: Parts, project: Path | None, *, keep_defaults: bool = True) -> Spec:
    """A lock to install with these parts. `project` is the folder that --no-install-project leaves out."""
    _require_made_with(lock, parts)
    pylock = lock.pylock
    groups = parts.chosen_groups((pylock.default_groups or ()) if keep_defaults else (), lock.groups)
    if parts.no_install_project and project:
        left_out = note(not_installed=["project"])
        entries = [replace(one, tool=left_out) if lies_at(one, project, lock) else one for one in pylock.packages]
        pylock = replace(pylock, packages=entries)
    if parts.no_groups or parts.no_default_groups:
        # With no group named, a lock gives its default ones.
        defaults = [name for name in groups if name in lock.groups] or None
        pylock = replace(pylock, default_groups=defaults, dependency_groups=[*map(canonicalize_name, lock.groups)])
    return Spec(
        lock=lock if pylock is lock.pylock else replace(lock, pylock=pylock),
        requires_python=pylock.requires_python,
        extras=parts.extras,
        groups=groups if parts.groups else (),
    )


def _require_made_with(lock: Lock, parts: Parts) -> None:
    """envkit's own lock holds one choice of members and groups, which cannot be narrowed afterwards."""
    selection = lock.table.get("selection")
    made_with = selection if isinstance(selection, dict) else {}
    fix = "lock again with that flag, or name the project's folder" if lock.table else "name the workspace's folder"
    if parts.package not in (None, canonicalize_name(str(made_with.get("package")))):
        raise bad_input(lock.name, f"it was not made for the member {parts.package} alone", fix)
    if parts.all_packages and not made_with.get("all-packages"):
        raise bad_input(lock.name, "it was not made for every member of a workspace", fix)
    held = () if lock.conda else lock.table.get("groups", ())
    unasked = {*held} - {*parts.groups} if made_with.get("folder") and not made_with.get("no-default-groups") else set()
    for name in sorted({*held} & {*parts.no_groups} | (unasked if parts.no_default_groups else set())):
        raise bad_input(lock.name, f"it was made with the group {name}, which it cannot leave out", fix)


def lies_at(entry: Package, folder: Path, lock: Lock) -> bool:
    return entry.directory is not None and os.path.realpath(lock.absolute(entry.directory.path)) == os.path.realpath(
        folder
    )
