"""pipenv's Pipfile.lock. It gives each package's version and hashes, and names no file."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.pylock import Package
from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.errors import bad_input
from envkit._model.files import syntax_fixes
from envkit._model.indexes import Index, default_index
from envkit._model.secrets import storable_url
from envkit._model.spec import Requirement
from envkit._model.trees import PACKAGING_FILES
from envkit._model.urls import local_path
from envkit._uv.builds.sources import stated_name
from envkit.formats.commands import argument, shown
from envkit.formats.detection import InputFile, open_input
from envkit.formats.document import Document
from envkit.formats.lock import EVERY, Lock, Origin
from envkit.formats.packages import note
from envkit.formats.pinned_txt import pinned_package
from envkit.formats.pipfile import (
    DOTENV,
    NO_CATEGORIES,
    declare_sources,
    group_name,
    read_sources,
    required_python,
    requirement,
    source_called,
)
from envkit.formats.pylock import new_pylock
from envkit.formats.requirements_txt import Reader
from envkit.formats.variables import Variables

Table = Mapping[str, Any]

_DEFAULT = "default"
_FORMAT = 6


def read_lock(file: InputFile) -> Lock:
    try:
        data = json.loads(file.text)
    except json.JSONDecodeError as error:
        fixes = syntax_fixes(file.text) or ["restore it from version control, or lock again"]
        raise bad_input(f"{file.name}:{error.lineno}", f"not valid JSON: {error.msg}", *fixes) from None
    meta, pipfile = data.pop("_meta"), file.path.with_name("Pipfile")
    if not isinstance(meta.get("pipfile-spec", _FORMAT), int):
        raise ValueError("pipfile-spec is not a whole number")
    if meta.get("pipfile-spec", _FORMAT) > _FORMAT:
        problem = f"its format is version {meta['pipfile-spec']}, and envkit reads up to version {_FORMAT}"
        raise bad_input(file.name, problem, "upgrade envkit")
    indexes, search_all = read_sources(meta.get("sources", [])), _options(pipfile).get("install_search_all_sources")
    entries: dict[str, dict[str, Package]] = {}
    for category, listed in {_DEFAULT: data[_DEFAULT], **data}.items():
        for name, table in listed.items():
            package = _package(name, table, file, indexes, search_all=bool(search_all))
            entries.setdefault(package.name, {})[group_name(category)] = package
    python, allowed = required_python(meta.get("requires", {}))
    packages = [package for by_group in entries.values() for package in _merged(by_group)]
    groups = sorted({*map(group_name, data), "dev"})
    elsewhere = "" if pipfile.parent == Path(caller.cwd()) else f"PIPENV_PIPFILE={argument(pipfile)} "
    digest = meta.get("hash", {}).get("sha256", "")
    origin = Origin(
        file.format,
        file.name,
        file.path,
        f"{elsewhere}pipenv lock",
        [pipfile],
        groups=[EVERY],
        conflicts=len(packages) > len(entries),
        source_hash=digest if re.fullmatch("[0-9a-f]{64}", digest) else "",
        python=python,
    )
    pylock = new_pylock(packages, requires_python=allowed, dependency_groups=groups)
    return Lock(dataclasses.replace(pylock, tool={"pipenv": meta}), file.path.parent, origin=origin)


def read_settings(lock: Lock, reader: Reader) -> list[Path]:
    (pipfile,), sources = lock.origin.sources, (lock.pylock.tool or {})["pipenv"].get("sources", [])
    try:
        declare_sources(sources, _options(pipfile), lock.base, reader)
    except ValueError as error:
        raise bad_input(lock.name, f"one of its sources cannot be used: {error}") from None
    folders = [Path(package.directory.path) for package in lock.pylock.packages if package.directory]
    return [pipfile, lock.base / DOTENV, *(folder / name for folder in folders for name in PACKAGING_FILES)]


def source_hashes(file: InputFile) -> set[str]:
    """The hashes that pipenv has given such a Pipfile: with its packages' names as written, and normalised."""
    document = Document.of(file)
    public = [{"name": "pypi", "url": default_index().rstrip("/"), "verify_ssl": True}]
    meta = {"sources": document.data.get("source", public), "requires": document.get(dict, "requires")}
    own = document.data.keys() - {*NO_CATEGORIES, "packages", "dev-packages", _DEFAULT, "develop"}
    keys = {_DEFAULT: "packages", "develop": "dev-packages", **{key: key for key in own}}
    written = {category: document.get(dict, key) for category, key in keys.items()}
    normalised = {key: {canonicalize_name(name): one[name] for name in one} for key, one in written.items()}
    texts = (
        json.dumps({"_meta": meta, **tables}, sort_keys=True, separators=(",", ":"), default=str)
        for tables in (written, normalised)
    )
    return {hashlib.sha256(text.encode()).hexdigest() for text in texts}


def _options(pipfile: Path) -> Table:
    if not os.path.isfile(pipfile):
        return {}
    file = open_input(shown(pipfile))
    return Document.of(file).get(dict, "pipenv")


def _package(key: str, table: Table, file: InputFile, indexes: Sequence[Index], *, search_all: bool) -> Package:
    wanted = requirement(key, table, file.name, file.path.parent)
    folder = local_path(wanted.url or "")
    # The key of a folder is whatever its author wrote, or a digest.
    name = wanted.name or (folder and stated_name(folder)) or key
    hashes = frozenset(digest.lower() for digest in table.get("hashes", ()))
    if not (wanted.url or wanted.pinned_version):
        return _unpinned(wanted)
    package = pinned_package(dataclasses.replace(wanted, name=name, hashes=hashes))
    if wanted.url:
        return package
    first, *others = (
        indexes if search_all else [source_called(table["index"], indexes) if "index" in table else indexes[0]]
    )
    addresses = [_address(index) for index in (first, *others)]
    facts = note(hashes=[*hashes], indexes=addresses[1:], no_binary=[name] * bool(table.get("no_binary")))
    return dataclasses.replace(package, index=addresses[0] or None, tool=facts)


def _address(index: Index) -> str:
    try:
        return storable_url(Variables().expand(index.url, secrets=False))
    except ValueError:
        return storable_url(index.url)  # only an install needs the variable, and then says so


def _unpinned(wanted: Requirement) -> Package:
    """pipenv leaves a package with no version where its marker ruled out the machine that locked it."""
    if wanted.marker is None:
        raise ValueError(f"{wanted.name} has no version")
    return Package(name=canonicalize_name(wanted.name), marker=wanted.marker)


def _merged(by_group: Mapping[str, Package]) -> list[Package]:
    """One entry for all the categories that agree on a package. As in pipenv, the default one overrules the others."""
    alike: dict[str, list[str]] = {}
    for group, package in by_group.items():
        same = by_group.get(_DEFAULT, package)
        alike.setdefault(repr(dataclasses.replace(same, marker=None, tool=None)), []).append(group)
    packages = []
    for groups in alike.values():
        tests = [("" if one == _DEFAULT else f"'{one}' in dependency_groups", by_group[one].marker) for one in groups]
        cases = [" and ".join(f"({test})" for test in pair if test) for pair in tests]
        marker = Marker(" or ".join(f"({case})" for case in cases)) if all(cases) else None
        packages.append(dataclasses.replace(by_group[groups[0]], marker=marker))
    return packages
