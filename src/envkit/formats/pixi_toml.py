"""pixi's manifest: pixi.toml, or [tool.pixi] in a pyproject.toml. Each of its environments is a group."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from envkit._model.conda import PLATFORMS, CondaDependency, find_subdir, platform_marker
from envkit._model.errors import bad_input
from envkit._model.indexes import MAIN_INDEX, Index, Tie
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit.formats.addresses import table_address
from envkit.formats.conda_specs import parse_dependency
from envkit.formats.detection import InputFile
from envkit.formats.document import Document, conditional
from envkit.formats.parsing import parse_requirement
from envkit.formats.pyproject import listed
from envkit.formats.requirements_txt import Reader
from envkit.formats.spec import Spec

Keys = tuple[str, ...]
Wanted = TypeVar("Wanted", CondaDependency, Requirement)

DEFAULT = "default"

_CONDA_TABLES = ("dependencies", "host-dependencies", "build-dependencies")
_FAMILIES = {"linux": ("unix", "linux"), "osx": ("unix", "osx", "macos"), "win": ("win",)}
_ROOT_VARIABLE = re.compile(r"\$PIXI_PROJECT_ROOT\b|\$\{PIXI_PROJECT_ROOT\}|%PIXI_PROJECT_ROOT%")
_SOLVING_KEYS = ("channel-priority", "exclude-newer", "solve-strategy", "constraints", "system-requirements")


class Manifest:
    """What a manifest says of one environment."""

    def __init__(self, document: Document, name: str = DEFAULT) -> None:
        self.document = document
        self._root: Keys = ("tool", "pixi") if document.get(dict, "tool", "pixi") else ()
        self._workspace = (*self._root, "workspace" if document.get(dict, *self._root, "workspace") else "project")
        self.environments = {DEFAULT: [], **document.get(dict, *self._root, "environments")}
        entry = self.environments[document.chosen(name, self.environments, "environment")]
        table = entry if isinstance(entry, dict) else {"features": entry}
        if not isinstance(table.get("features", []), list):
            raise bad_input(document.source.name, f"the environment {name} is a list of features")
        self.feature_names = [*map(str, table.get("features", []))]
        self.has_default = not table.get("no-default-feature")
        # The first feature has the last word.
        self._features = [(*self._root, "feature", one) for one in self.feature_names] + [self._root] * self.has_default

    @property
    def channels(self) -> list[str]:
        tables = [one for one in self._features if one != self._root] + [self._workspace]
        written = [one for keys in tables for one in self.document.get(list, *keys, "channels")]
        entries = [one if isinstance(one, dict) else {"channel": one} for one in written]
        ranked = sorted(entries, key=lambda one: -one["priority"] if isinstance(one.get("priority"), int) else 0)
        return [*dict.fromkeys(self._channel(str(one.get("channel"))) for one in ranked)]

    def _channel(self, name: str) -> str:
        is_folder = name.startswith(("./", "../", "/"))
        return Path(os.path.normpath(self.document.folder / name)).as_uri() if is_folder else name.rstrip("/")

    @property
    def platforms(self) -> list[str]:
        """Those that every feature allows, and that envkit knows."""
        lists = [self.document.get(list, *keys, "platforms") for keys in (self._workspace, *self._features)]
        named = [[one.get("platform") if isinstance(one, dict) else one for one in some] for some in lists]
        named = [*filter(None, named[1:])] or named[:1]
        return [one for one in PLATFORMS if all(one in some for some in named)]

    def tables(self, subdir: str, *keys: str) -> Iterator[dict[str, Any]]:
        """The table under `keys` of each feature, with the entries for this platform in place of the general ones."""
        for feature in self._features:
            targets = [(), *(("target", one) for one in (*_FAMILIES[subdir.partition("-")[0]], subdir))]
            yield {
                name: value for one in targets for name, value in self.document.get(dict, *feature, *one, *keys).items()
            }

    def variables(self, subdir: str) -> dict[str, str]:
        """What activation sets. pixi has a shell expand them, so a value may still hold a `$`."""
        tables = [*self.tables(subdir, "activation", "env")][::-1]
        folder = str(self.document.folder)
        return {name: _ROOT_VARIABLE.sub(lambda _: folder, str(one[name])) for one in tables for name in one}

    def plain_variables(self, subdir: str) -> dict[str, str]:
        return {name: value for name, value in self.variables(subdir).items() if not _needs_shell(name, value)}

    def option(self, key: str) -> Any:
        """One of the [pypi-options]."""
        tables = [self.document.get(dict, *keys, "pypi-options") for keys in (*self._features, self._workspace)]
        value = next((table[key] for table in tables if key in table), None)
        if key in ("extra-index-urls", "find-links") and not isinstance(value, list | None):
            raise bad_input(self.document.source.name, f"{key} must be a list")
        return value

    def read_settings(self, reader: Reader) -> None:
        """Honour or name what changes the install even where there is a lock."""
        name, layer = self.document.source.name, reader.layer
        try:
            for url in self.option("extra-index-urls") or ():
                layer.declare(Index(str(url), final=True), [self.document.folder])
            if url := self.option("index-url"):
                layer.declare(Index(str(url), final=True), [self.document.folder], main=True)
            for link in self.option("find-links") or ():
                layer.declare(Index(str(link.get("path") or link["url"]), flat=True), [self.document.folder])
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise bad_input(name, f"its pypi-options cannot be used: {error}") from None
        if self.option("no-build-isolation"):
            layer.ignore(f"no-build-isolation in {name}", "builds are isolated", "pass --no-build-isolation-package")
        if self.option("no-binary"):
            layer.ignore(f"no-binary in {name}", "a wheel is installed where one fits")
        if refused := self.option("no-build"):
            layer.add({"only_binary": [",".join(map(str, refused)) if isinstance(refused, list) else ":all:"]})
        here = [one for one in self.platforms if one == _this_subdir()]
        for subdir in here:
            for variable in sorted(self.variables(subdir).keys() - self.plain_variables(subdir).keys()):
                layer.ignore(f"{variable} in {name}", "only a shell can expand its value, so it is not set")
            if any(table.get("scripts") for table in self.tables(subdir, "activation")):
                layer.ignore(f"activation.scripts in {name}", "they are not run", "source them before you call envkit")

    def name_solver_settings(self, reader: Reader) -> None:
        tables = [self.document.get(dict, *keys) for keys in (*self._features, self._workspace)]
        given = [key for key in _SOLVING_KEYS if any(key in table for table in tables)]
        given += [key for key in ("dependency-overrides", "index-strategy", "prerelease-mode") if self.option(key)]
        for key in given:
            instead = "envkit solves the manifest without it"
            reader.layer.ignore(f"{key} in {self.document.source.name}", instead, "run `pixi lock`, and use the lock")


def read_spec(file: InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]) -> Spec:
    document = Document.of(file, reader.problems)
    if len(chosen := [*dict.fromkeys([*extras, *groups])]) > 1:
        raise bad_input(file.name, "pixi's environments exclude each other", "name one of them with --group")
    manifest = Manifest(document, *chosen)
    if not manifest.channels:
        raise bad_input(file.name, "it names no channel", 'add channels = ["conda-forge"] under [workspace]')
    manifest.read_settings(reader)
    manifest.name_solver_settings(reader)
    conda = [*_entries(manifest, _CONDA_TABLES, _conda_dependency)]
    pip = [*_entries(manifest, ["pypi-dependencies"], functools.partial(_requirement, document.folder, reader))]
    reader.requirements += [conditional(one, frozenset([where] if where else [])) for one, where in pip]
    dependencies = [one._replace(marker=Marker(where) if where else None) for one, where in conda]
    if document.get(dict, "tool", "pixi"):
        reader.requirements += _project_requirements(manifest)
        python = document.requires_python("project")
        if python and manifest.has_default and "python" not in {one.name for one in dependencies}:
            dependencies.append(parse_dependency(f"python {python}")._replace(origin=document.source.name))
    subdir = _this_subdir()
    return Spec(
        dependencies=tuple(dependencies),
        channels=tuple(manifest.channels),
        platforms=tuple(manifest.platforms),
        env_vars=manifest.plain_variables(subdir) if subdir else {},
    )


def _entries(
    manifest: Manifest, keys: Sequence[str], read: Callable[[str, Mapping[str, Any], str], Wanted]
) -> Iterator[tuple[Wanted, str]]:
    """Each dependency in the tables under `keys`, with a marker unless it is for every platform."""
    found: dict[tuple[str, str], tuple[Any, list[str]]] = {}
    for subdir in manifest.platforms:
        for name, entry in (item for key in keys for table in manifest.tables(subdir, key) for item in table.items()):
            found.setdefault((name, repr(entry)), (entry, []))[1].append(subdir)
    for (name, written), (entry, subdirs) in found.items():
        everywhere = set(subdirs) == set(manifest.platforms)
        where = " or ".join(f"({platform_marker(subdir)})" for subdir in subdirs)
        origin = manifest.document.origin(name, name)
        try:
            wanted = read(name, entry if isinstance(entry, dict) else {"version": entry}, origin)
        except (ValueError, TypeError) as error:
            manifest.document.problems.add(origin, f"{name} = {written}", error)
        else:
            yield wanted, "" if everywhere else where


def _conda_dependency(name: str, table: Mapping[str, Any], origin: str) -> CondaDependency:
    if table.keys() & {"path", "git", "url"}:
        raise ValueError("envkit takes conda packages from channels, and builds none")
    version = str(table.get("version", "*")).replace(" ", "")
    dependency = parse_dependency(f"{name} {version} {table.get('build', '')}")
    return dependency._replace(channel=str(table.get("channel", "")), origin=origin)


def _requirement(folder: Path, reader: Reader, name: str, table: Mapping[str, Any], origin: str) -> Requirement:
    extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    address, version = table_address(table), str(table.get("version", "*"))
    text = name + extras + (f" @ {address.replace(' ', '%20')} " if address else "" if version == "*" else version)
    text += f"; {table['env-markers']}" if "env-markers" in table else ""
    if index := str(table.get("index", MAIN_INDEX)):
        reader.layer.declare(Index(index, f"the index of {name}", explicit=True), [folder])
        reader.layer.tie(Tie(canonicalize_name(name), f"the index of {name}", None, origin))
    return parse_requirement(text, origin, [folder], editable=bool(table.get("editable")))


def _project_requirements(manifest: Manifest) -> list[Requirement]:
    """A pyproject.toml's own dependencies are in the default feature, and its extras and groups are features."""
    document, names = manifest.document, {*map(canonicalize_name, manifest.feature_names)}
    extras = [one for one in document.get(dict, "project", "optional-dependencies") if canonicalize_name(one) in names]
    groups = [one for one in document.get(dict, "dependency-groups") if canonicalize_name(one) in names]
    project = {**document.get(dict, "project"), "dynamic": [], **({} if manifest.has_default else {"dependencies": []})}
    document.data = {**document.data, "project": project, "tool": {}}
    return [*listed(document, extras, groups).requirements]


def _needs_shell(name: str, value: str) -> bool:
    return bool(re.search(r"[$`\0]|%\w+%", value)) or not re.fullmatch(r"\w+", name)


def _this_subdir() -> str | None:
    return find_subdir(Target())
