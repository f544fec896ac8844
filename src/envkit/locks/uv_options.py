"""Holding the settings that a uv.lock records against those of its project."""

import os
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.files import MEGABYTE, parse_toml, read_text
from envkit._model.indexes import default_index
from envkit._model.secrets import storable_url
from envkit.formats.document import Document
from envkit.formats.reading import site_spec
from envkit.formats.settings import upload_limit
from envkit.formats.tool_uv import conflicts, environments
from envkit.formats.uv_settings import read_uv_site
from envkit.formats.variables import Variables
from envkit.formats.workspace import Workspace
from envkit.locks.uv_requirements import Table, index_source, machines, versions_around

Change = tuple[str, str]
Item = tuple[str, str, str]

# Each setting's key in the lock, and the values that are left out of it.
_MODES = {
    "resolution": ("resolution-mode", ("highest",)),
    "prerelease": ("prerelease-mode", ("if-necessary", "if-necessary-or-explicit")),
    "fork-strategy": ("fork-strategy", ("requires-python",)),
}


def settings_of(root: Document) -> dict[str, Any]:
    """[tool.uv] over the machine's uv.toml, with what a uv.toml beside it and uv's variables say in its place."""

    def read(path: Path) -> Table:
        return parse_toml(read_text(path, limit=10 * MEGABYTE), path) if os.access(path, os.R_OK) else {}

    machine = (item for path in reversed(read_uv_site(Variables(), None, {}).files) for item in read(path).items())
    settings = {key: value for key, value in machine if key in _MODES or key.startswith("exclude-newer")}
    settings |= {**root.get(dict, "tool", "uv"), **read(root.folder / "uv.toml")}
    for key in (*_MODES, "exclude-newer"):
        if value := caller.environ().get(f"UV_{key.upper().replace('-', '_')}"):
            settings[key] = value
    return settings


def changes(lock: Table, settings: Table, workspace: Workspace, folder: Path) -> Iterator[Change]:
    """Each setting that is not as it was, with words that follow the lock's name."""
    options, manifest, python = lock.get("options", {}), lock.get("manifest", {}), SpecifierSet(lock["requires-python"])
    root = workspace.root
    ranges = [root.requires_python(), *(member.requires_python("project") for member in workspace.members.values())]
    if wanted := SpecifierSet(",".join(str(one) for one in ranges if one)):
        versions = versions_around(one.version for one in (*wanted, *python))
        if any((version in wanted) != (version in python) for version in versions):
            yield "python", f"is for Python {python}, and the project for {wanted}"
    differs = {
        key: _mode(settings.get(key), usual) != _mode(options.get(name), usual) for key, (name, usual) in _MODES.items()
    }
    span = options.get("exclude-newer-span")
    differs |= {
        "exclude-newer": _other_limit(settings.get("exclude-newer"), span or options.get("exclude-newer")),
        "exclude-newer-package": _other_limits(settings, options),
        "exclude-dependencies": _plain(settings.get("exclude-dependencies", ()))
        != _plain(manifest.get("excludes", ())),
        "override-dependencies": _scoped(settings.get("override-dependencies", ()))
        != _scoped(manifest.get("overrides", ())),
        "dependency-metadata": _stated(settings) != _stated(manifest),
        "environments": _other_markers(
            [*environments(root, "environments")], lock.get("supported-markers", ()), python
        ),
        "required-environments": _other_markers(
            [*environments(root, "required-environments")], lock.get("required-markers", ()), python
        ),
        "conflicts": _other_conflicts(lock.get("conflicts", ()), workspace),
    }
    held = {key: options.get(name) for key, (name, _) in _MODES.items()} | {
        "exclude-newer": span or options.get("exclude-newer")
    }
    for key in (key for key in differs if differs[key]):
        values = f": {held[key] or 'none'}, not {settings.get(key, 'none')}" if key in held else ""
        yield key, f"was made with another tool.uv.{key} than the project has{values}"
    yield from _lost_indexes(lock, settings, workspace, folder)


def _mode(value: object, usual: tuple[str, ...]) -> object:
    return None if value in usual else value


def _other_limit(written: Any, held: Any) -> bool:
    held = held.get("span", held.get("timestamp")) if isinstance(held, dict) else held
    if not written or not held or written == "false":
        return bool(written and written != "false") != bool(held)
    first, second = upload_limit(written), upload_limit(held)
    if type(first) is not type(second):
        return True
    if isinstance(first, timedelta):
        return first != second
    # A later limit leaves the pins standing. uv ends a day in the zone of the machine that locked.
    is_day = len(str(written)) == len("2024-06-30")
    return first + timedelta(hours=14 * is_day) < second  # type: ignore[operator]


def _other_limits(settings: Table, options: Table) -> bool:
    written, held = (
        {canonicalize_name(name): limit for name, limit in table.get("exclude-newer-package", {}).items()}
        for table in (settings, options)
    )
    return not held.keys() <= written.keys() or any(_other_limit(written[name], held.get(name)) for name in written)


def _plain(names: Iterable[object]) -> set[object]:
    return {canonicalize_name(one) if isinstance(one, str) else None for one in names}


def _scoped(entries: Iterable[object]) -> set[tuple[object, ...]]:
    """Overrides that hold for one package's dependencies, by that package and by their number."""
    tables = (one for one in entries if isinstance(one, dict) and "package" in one)
    return {
        (canonicalize_name(one["package"]["name"]), one["package"].get("version"), len(one["dependencies"]))
        for one in tables
    }


def _stated(table: Table) -> set[tuple[object, ...]]:
    return {
        (
            canonicalize_name(one["name"]),
            one.get("version"),
            *sorted(_spelled(line) for line in one.get("requires-dist", ())),
        )
        for one in table.get("dependency-metadata", ())
    }


def _spelled(line: str) -> str:
    """Without its marker, which uv respells."""
    return ",".join(sorted(line.partition(";")[0].replace(" ", "").replace("_", "-").lower().split(",")))


def _other_markers(written: list[Marker], texts: Iterable[str], python: SpecifierSet) -> bool:
    held = [*map(Marker, texts)]
    return any(
        [marker.evaluate(machine) for marker in written] != [marker.evaluate(machine) for marker in held]
        for machine in machines([*written, *held], python)
    )


def _other_conflicts(sets: Iterable[Iterable[Table]], workspace: Workspace) -> bool:
    """uv adds the conflicts that follow from one group including another."""

    def item(table: Table) -> Item:
        kind = next((kind for kind in ("extra", "group") if kind in table), "")
        return table["package"], kind, table.get(kind, "")

    def included(start: Item) -> set[Item]:
        found, member = [start], workspace.members.get(start[0])
        groups = (
            {str(canonicalize_name(key)): one for key, one in member.get(dict, "dependency-groups").items()}
            if member
            else {}
        )
        for _, kind, name in found:
            tables = (one for one in groups.get(name, ()) if isinstance(one, dict) and kind == "group")
            more = [(start[0], kind, str(canonicalize_name(table["include-group"]))) for table in tables]
            found += [one for one in more if one not in found]
        return set(found)

    written, held = (
        {*conflicts(workspace.root, workspace.members.values())},
        {frozenset(map(item, one)) for one in sets},
    )
    reach = (set().union(*map(included, items)) for items in held - written)
    return not written <= held or not all(any(one <= items for one in written) for items in reach)


def _lost_indexes(lock: Table, settings: Table, workspace: Workspace, folder: Path) -> Iterator[Change]:
    """Where the project names any index, each package must be from one that it names."""
    tables = [*settings.get("index", ())]
    urls = [*(table["url"] for table in tables), *settings.get("extra-index-url", ()), *settings.get("find-links", ())]
    urls += [*filter(None, [settings.get("index-url")])]
    if not urls:
        return
    if not settings.get("index-url") and not any(table.get("default") for table in tables):
        urls.append(default_index())
    urls += site_spec().indexes.addresses()  # which may be a mirror that the project does not name
    urls += [table["url"] for member in workspace.members.values() for table in member.get(list, "tool", "uv", "index")]
    # A project that a path leads to has indexes of its own.
    needs = (one for entry in lock.get("package", ()) for one in entry.get("metadata", {}).get("requires-dist", ()))
    known = {index_source(url, folder) for url in (*urls, *(one["index"] for one in needs if "index" in one))}
    lost = {entry["source"].get("registry"): entry["name"] for entry in reversed(lock.get("package", ()))}
    for url, name in lost.items():
        if url and index_source(url, folder) not in known:
            yield name, f"takes {name} from {storable_url(url)}, which is not among the project's indexes"
