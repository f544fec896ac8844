"""What locking does for a project beyond solving: its scope, its earlier lock, and the record of the parts chosen."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from envkit._model import caller
from envkit._model.errors import bad_input, failure
from envkit._model.options import PROJECT_OPTIONS, SpecOptions
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit.formats.folder import CONDA, PIP, TOOLS, Folder
from envkit.formats.lock import EVERY, Lock
from envkit.formats.packages import relative_path
from envkit.formats.requirements_txt import Problems
from envkit.formats.settings import as_strings
from envkit.formats.spec import Spec
from envkit.locks.scope import Scope

_LISTS = ("extras", "groups", "no_groups", "overrides")


def require_supported(spec: Spec, targets: Sequence[Target]) -> None:
    """Refuse a machine that the project says it is not for."""
    for target in targets if spec.environments else ():
        if not any(Requirement("", marker=marker).applies_to(target) for marker in spec.environments):
            where = join_words(map(str, spec.environments), "or")
            message = f"{spec.path} is not for {target}\nIts tool.uv.environments allow machines where {where}."
            raise failure("platform", target.platform, message, "add this machine to tool.uv.environments")


def as_projects(lock: Lock, spec: Spec) -> Lock:
    """Take out the projects that give only their dependencies, and record how the spec was read."""

    def is_installed(path: str) -> bool:
        return Path(lock.absolute(path)).as_uri() not in spec.not_installed

    packages = [one for one in lock.pylock.packages if not one.directory or is_installed(one.directory.path)]
    gone = {one.name for one in lock.pylock.packages} - {one.name for one in packages}
    table: dict[str, Any] = dict(lock.table)
    if "requirements" in table:
        lines = (line.replace(f"[{EVERY}]", "") for line in table["requirements"])
        table["requirements"] = [line for line in lines if _name_in(line) not in gone]
    if spec.folder:
        table["sources"] = [str(spec.folder)]
    table |= {key: [name for name in table[key] if name != EVERY] for key in ("extras", "groups") if key in table}
    table |= {"selection": _selection(spec), "overrides": override_lines(spec)}
    table = {
        key: value for key, value in table.items() if value or key not in ("selection", "overrides", "extras", "groups")
    }
    return dataclasses.replace(lock, pylock=dataclasses.replace(lock.pylock, packages=packages)).with_table(table)


def _name_in(line: str) -> str:
    return line.partition(" ")[0].partition("[")[0]


def override_lines(spec: Spec) -> list[str]:
    """With no address: the package's own entry holds that."""
    plain = (dataclasses.replace(one, url=None) for one in spec.overrides)
    return sorted(
        {
            *(f"{one} ; {one.marker}" if one.marker else str(one) for one in plain),
            *(f"no {name}" for name in spec.excluded),
        }
    )


def _selection(spec: Spec) -> dict[str, Any]:
    """The caller's options, where the lock's extras and groups do not say it all. Paths start at the source."""
    given: dict[str, Any] = {name: value for name, value in spec.options.items() if name in PROJECT_OPTIONS}
    given |= {name: as_strings(given[name]) for name in _LISTS if name in given}
    if "overrides" in given:
        start, paths = spec.folder or (spec.path and spec.path.parent), map(caller.abspath, given["overrides"])
        given["overrides"] = [relative_path(path, start) if start else path for path in paths]
    if spec.folder:
        given["folder"] = True
    return (
        {name.replace("_", "-"): value for name, value in given.items()} if given.keys() - {"extras", "groups"} else {}
    )


def recorded_selection(lock: Lock) -> SpecOptions:
    """The options that the lock's source was read with."""
    table = lock.table.get("selection", {key: lock.table[key] for key in ("extras", "groups") if key in lock.table})
    given = {key.replace("-", "_"): value for key, value in table.items()} if isinstance(table, Mapping) else None
    if given is None or not all(_is_well_formed(*item) for item in given.items()):
        raise bad_input(lock.name, "its [tool.envkit] table is damaged", "restore it from version control")
    start = next((one if given.get("folder") else one.parent for one in lock.sources), Path())
    given["overrides"] = [os.path.normpath(start / path) for path in given.get("overrides", ())]
    return cast(SpecOptions, {name: value for name, value in given.items() if value and name in PROJECT_OPTIONS})


def _is_well_formed(name: str, value: object) -> bool:
    if name in _LISTS:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return isinstance(value, str) == (name == "package")


def tools_pins(spec: Spec, target: Target) -> Lock | None:
    """The pins that the project's own tool has for `target`, for a new lock to keep."""
    folder = Folder.at(spec.folder, Problems()) if spec.folder else None
    paths = (folder.lock_of(tool) for tool in TOOLS if folder and tool not in (PIP, CONDA))
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return None
    lock = Lock.read(path)
    entries = [entry for found in Scope.of(lock).on(target).values() if (entry := found[0].entry)]
    return dataclasses.replace(lock, pylock=dataclasses.replace(lock.pylock, packages=entries), graph=None)
