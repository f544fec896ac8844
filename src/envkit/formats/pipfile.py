"""pipenv's Pipfile. Its [dev-packages] are the group `dev`, and any other category is a group of that name."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from packaging.markers import default_environment
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.indexes import MAIN_INDEX, Index, Tie, default_index
from envkit._model.secrets import with_braces
from envkit._model.spec import Requirement
from envkit._model.target import PythonVersion
from envkit._model.urls import url_filename
from envkit.formats.addresses import table_address
from envkit.formats.detection import InputFile
from envkit.formats.document import Document
from envkit.formats.lock import EVERY
from envkit.formats.parsing import parse_requirement
from envkit.formats.requirements_txt import Reader
from envkit.formats.settings import upload_limit
from envkit.formats.spec import Spec

Table = Mapping[str, Any]

DOTENV = ".env"
NO_CATEGORIES = ("source", "requires", "scripts", "pipfile", "pipenv")

_MARKER_KEYS = tuple(default_environment())
_KNOWN_KEYS = {*_MARKER_KEYS, "version", "extras", "markers", "index", "editable"}
_KNOWN_KEYS |= {"git", "ref", "subdirectory", "path", "file", "no_binary"}


def read_spec(file: InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]) -> Spec:
    document = Document.of(file, reader.problems)
    offered = {"dev" if key == "dev-packages" else key: key for key in (*document.data, "dev-packages")}
    offered = {name: key for name, key in offered.items() if key not in (*NO_CATEGORIES, "packages")}
    for extra in sorted({*extras} - {EVERY}):
        raise bad_input(file.name, f"a Pipfile has no extras, so none called {extra}", "a category is a --group")
    chosen = offered if EVERY in groups else [document.chosen(name, offered, "category") for name in groups]
    options, sources = document.get(dict, "pipenv"), document.get(list, "source")
    try:
        indexes = declare_sources(sources, options, document.folder, reader)
        python, allowed = required_python(document.get(dict, "requires"))
        reader.layer.add({"pre": options.get("allow_prereleases")})
        if "cool-down-period" in options:
            reader.layer.limit_uploads(upload_limit(str(options["cool-down-period"])))
    except ValueError as error:
        raise bad_input(file.name, str(error)) from None
    for category in ("packages", *(offered[name] for name in chosen)):
        for name, entry in document.get(dict, category).items():
            table, origin = entry if isinstance(entry, dict) else {"version": entry}, document.origin(name, name)
            try:
                reader.requirements.append(wanted := requirement(name, table, origin, document.folder))
                _take_settings(wanted, table, indexes, reader)
            except (ValueError, TypeError) as error:
                reader.problems.add(origin, f"{name} = {entry!r}", error)
    return Spec(python=python, requires_python=allowed, site_files=(document.folder / DOTENV,))


def requirement(name: str, table: Table, origin: str, folder: Path) -> Requirement:
    """An entry of a Pipfile or of its lock; or a ValueError. A path's or a file's key need not be its name."""
    for system in table.keys() & {"hg", "svn", "bzr"}:
        raise ValueError(f"of the version control systems only git is supported, not {system}")
    extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    marker = " and ".join(f"({one})" for one in _conditions(table))
    address, version = _address(table) or "", str(table.get("version", "*")).strip()
    is_wheel = url_filename(address).endswith(".whl")
    if address:
        wanted = f" @ {address.replace(' ', '%20')} "
        name = url_filename(address).partition("-")[0] if is_wheel else name
    else:
        wanted = "" if version in ("*", "==*") else f"=={version}" if version[:1].isdigit() else version
    editable = bool(table.get("editable") and address and not address.startswith("http"))
    found = parse_requirement(
        name + extras + wanted + f"; {marker}" * bool(marker), origin, [folder], editable=editable
    )
    return dataclasses.replace(found, name="") if address and "git" not in table and not is_wheel else found


def _address(table: Table) -> str | None:
    parts = {"subdirectory": table.get("subdirectory")}
    if "git" in table:
        url, _, fragment = str(table["git"]).partition("#")
        parts["subdirectory"] = parts["subdirectory"] or dict(parse_qsl(fragment)).get("subdirectory")
        parts |= {
            "git": re.sub(r"(://.*?/.*)@[^@]*$", r"\1", url) if table.get("ref") else url,
            "rev": table.get("ref"),
        }
    elif location := table.get("path") or table.get("file"):
        parts["url" if "://" in str(location) else "path"] = location
    return table_address({key: value for key, value in parts.items() if value})


def _conditions(table: Table) -> Iterator[str]:
    yield from filter(None, [table.get("markers")])
    yield from (f"{key} {table[key]}" for key in _MARKER_KEYS if key in table)


def _take_settings(wanted: Requirement, table: Table, indexes: Sequence[Index], reader: Reader) -> None:
    if "index" in table and not wanted.url:
        index = source_called(str(table["index"]), indexes)
        reader.layer.tie(Tie(wanted.name, index.name, wanted.marker, wanted.origin))
    if table.get("no_binary"):
        reader.layer.add({"no_binary": [wanted.name]})
    for key in sorted(table.keys() - _KNOWN_KEYS):
        reader.layer.ignore(f"{key} ({wanted.origin})", "the package is installed as if it were not there")


def source_called(word: str, indexes: Sequence[Index]) -> Index:
    """The source with this name or address; or a ValueError."""
    for index in indexes:
        if index.is_called([word.lower(), word]):
            return index
    raise ValueError(f"no source is called {word}")


def read_sources(sources: Sequence[Any]) -> list[Index]:
    """The sources as written, with `MAIN_INDEX` for the public one, so that a site's mirror of it serves."""
    indexes: list[Index] = []
    for source in sources:
        if not isinstance(source, dict) or not isinstance(source.get("url"), str):
            raise ValueError("a source is a table with a name and a url")
        url = with_braces(source["url"])
        indexes.append(Index(MAIN_INDEX if _is_public(url) else url, str(source.get("name") or len(indexes)).lower()))
    return indexes or [Index(MAIN_INDEX, "pypi")]


def _is_public(url: str) -> bool:
    """Under today's address, or the one that it had until 2018."""
    return url.partition("://")[2].replace(".python.", ".").rstrip("/") == default_index().partition("://")[2][:-1]


def declare_sources(sources: Sequence[Any], options: Table, folder: Path, reader: Reader) -> list[Index]:
    """As in pipenv, only the first source is asked for a package that names no index. Raises ValueError."""
    indexes, search_all = read_sources(sources), bool(options.get("install_search_all_sources"))
    if not any(index.url == MAIN_INDEX for index in indexes):
        reader.layer.declare(Index(MAIN_INDEX, explicit=True))
    elif mirror := reader.variables.get("PIPENV_PYPI_MIRROR"):
        reader.layer.add({"index_url": mirror})
    for place, index in enumerate(indexes):
        url, closed = reader.expand(index.url), place > 0 and not search_all
        reader.layer.declare(dataclasses.replace(index, url=url, explicit=closed, pooled=search_all), [folder])
        if url.startswith("https:") and str(sources[place].get("verify_ssl", True)).lower() in ("false", "0"):
            reader.layer.add({"trusted_hosts": [url]})
    if os.path.isfile(dotenv := folder / DOTENV) and not reader.variables.get("PIPENV_DONT_LOAD_ENV"):
        reader.layer.ignore(str(dotenv), "its variables are not set", "export them before you call envkit")
    return indexes


def required_python(requires: Table) -> tuple[str | None, SpecifierSet | None]:
    """The Python to use, and those that may be asked for in its place; or a ValueError."""
    written = str(requires.get("python_full_version") or requires.get("python_version") or "*").strip()
    if written == "*":
        return None, None
    if not isinstance(requires.get("python_version", ""), str):
        raise ValueError('write python_version in quotes, as "3.10"')
    if not written[0].isdigit():
        return None, SpecifierSet(written)
    minor = SpecifierSet(f"=={'.'.join(written.removesuffix('.*').split('.')[:2])}.*")
    return written if PythonVersion.parse(written) else None, minor


def group_name(category: str) -> str:
    return "dev" if category in ("develop", "dev-packages") else canonicalize_name(category)
