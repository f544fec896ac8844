"""Settings for source builds, under uv's names: in flags, in `[tool.uv]`, and in a lock's `[tool.envkit.build]`."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from packaging import requirements
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.builds import ALL, BuildSettings, StatedMetadata, combined
from envkit._model.errors import bad_input
from envkit._model.indexes import IndexSettings, same_index
from envkit._model.options import SpecOptions
from envkit._model.secrets import storable_url, usable_url
from envkit._model.spec import Requirement
from envkit._model.urls import local_path
from envkit.formats.lock import Lock

_FLAGS = {
    "build_constraints": "build-constraint-dependencies",
    "no_build_isolation_package": "no-build-isolation-package",
    "config_setting": "config-settings",
}


def read_setting(key: str, value: Any) -> BuildSettings:
    """One of `KEYS`, as uv's settings spell it. Raises ValueError, TypeError or AttributeError if it is malformed."""
    return _READERS[key](value)


def _names(value: Any) -> frozenset[str]:
    return frozenset(name if name == ALL else canonicalize_name(name, validate=True) for name in _strings(value))


def _strings(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("expected a list of strings")
    return value


def _requirement(line: str) -> str:
    try:
        return str(requirements.Requirement(line))
    except requirements.InvalidRequirement:
        raise ValueError(f"cannot read the requirement `{line[:200]}`") from None


def _constraint(entry: Any) -> str:
    if isinstance(entry, dict):
        return " ".join(
            [_requirement(entry.get("requirement", "")), *(f"--hash={one}" for one in entry.get("hashes", ()))]
        )
    wanted, *hashes = entry.split(" --hash=")
    return " --hash=".join([_requirement(wanted), *("".join(one.split()) for one in hashes)])


def _pairs(table: Any) -> tuple[str, ...]:
    values = ((key, [value] if isinstance(value, str) else _strings(value)) for key, value in table.items())
    return tuple(f"{key}={item}" for key, items in values for item in items)


def _by_package(table: Any) -> dict[str, tuple[str, ...]]:
    return {canonicalize_name(name): _pairs(entry) for name, entry in table.items()}


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("expected a list")
    return value


def _extra_dependencies(table: Any) -> BuildSettings:
    """One that is to match the runtime's copy is that very copy, so its package is built against the environment."""
    wanted, matching = {}, set()
    for name, entries in table.items():
        tables = [entry if isinstance(entry, dict) else {"requirement": entry} for entry in _listed(entries)]
        wanted[str(canonicalize_name(name))] = tuple(_requirement(one.get("requirement", "")) for one in tables)
        matching |= {canonicalize_name(name) for one in tables if one.get("match-runtime")}
    return BuildSettings(extra_dependencies=wanted, no_isolation=frozenset(matching))


def _stated(entry: Any) -> StatedMetadata:
    return StatedMetadata(
        canonicalize_name(entry.get("name", ""), validate=True),
        str(Version(entry["version"])) if "version" in entry else None,
        tuple(map(_requirement, _strings(entry.get("requires-dist", [])))),
        str(SpecifierSet(entry.get("requires-python", ""))),
        tuple(_strings(entry.get("provides-extra", entry.get("provides-extras", [])))),
    )


_READERS: Mapping[str, Callable[[Any], BuildSettings]] = {
    "build-constraint-dependencies": lambda value: BuildSettings(constraints=tuple(map(_constraint, _listed(value)))),
    "no-build-isolation": lambda value: BuildSettings(no_isolation=frozenset([ALL] if value is True else [])),
    "no-build-isolation-package": lambda value: BuildSettings(no_isolation=_names(value)),
    "config-settings": lambda value: BuildSettings(config_settings={ALL: _pairs(value)}),
    "config-settings-package": lambda value: BuildSettings(config_settings=_by_package(value)),
    "extra-build-dependencies": _extra_dependencies,
    "extra-build-variables": lambda value: BuildSettings(variables=_by_package(value)),
    "dependency-metadata": lambda value: BuildSettings(metadata=tuple(map(_stated, _listed(value)))),
}
KEYS = frozenset(_READERS)


def config_settings(given: Iterable[str], name: str = ALL) -> BuildSettings:
    """Settings that read `KEY=VALUE`, for one package or for all; or a ValueError."""
    pairs = [text.partition("=") for text in given]
    if not all(key.strip() and sign for key, sign, _ in pairs):
        raise ValueError("a config setting reads KEY=VALUE")
    return BuildSettings(config_settings={name: tuple(f"{key.strip()}={value.strip()}" for key, _, value in pairs)})


def constraint_files(references: Iterable[str], origin: str) -> BuildSettings:
    return BuildSettings(constraint_files=tuple((reference, origin) for reference in references))


def caller_builds(options: SpecOptions) -> BuildSettings:
    def listed(value: Any) -> list[str]:
        return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value or ())]

    flag, given = "--config-setting", options.get("config_setting")
    try:
        settings = config_settings(_pairs(given) if isinstance(given, Mapping) else listed(given))
        flag = "--no-build-isolation-package"
        names = BuildSettings(no_isolation=_names(listed(options.get("no_build_isolation_package"))))
    except (ValueError, TypeError) as error:
        raise bad_input(flag, str(error)) from None
    return combined(
        [settings, names, constraint_files(listed(options.get("build_constraints")), "--build-constraints")]
    )


def constraint_line(constraint: Requirement) -> str:
    wanted = f"{constraint.name} @ {constraint.url}" if constraint.url else f"{constraint.name}{constraint.specifier}"
    hashes = "".join(f" --hash={digest}" for digest in sorted(constraint.hashes))
    return wanted + (f" ; {constraint.marker}" if constraint.marker else "") + hashes


def build_table(own: IndexSettings, constraints: Iterable[str], options: SpecOptions) -> dict[str, Any]:
    """What a lock records: the caller's and the spec's `own` settings, and all constraints. `flags` were flags."""

    def tables(by_package: Mapping[str, tuple[str, ...]]) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for name, lines in sorted(by_package.items()):
            for key, _, value in (_storable(line).partition("=") for line in lines):
                found.setdefault(name, {}).setdefault(key, []).append(value)
        return {name: {key: one if one[1:] else one[0] for key, one in table.items()} for name, table in found.items()}

    builds, settings = own.builds, tables(own.builds.config_settings)
    table = {
        "flags": [key for option, key in _FLAGS.items() if options.get(option)],
        "no-build-isolation-package": sorted(builds.no_isolation),
        "build-constraint-dependencies": sorted(map(_storable, constraints)),
        "config-settings": settings.pop(ALL, None),
        "config-settings-package": settings,
        "extra-build-dependencies": {name: [*map(_storable, one)] for name, one in builds.extra_dependencies.items()},
        "extra-build-variables": tables(builds.variables),
        "dependency-metadata": [_stated_table(one) for one in builds.metadata],
        "no-index": own.no_index,
        "index-url": own.index_url and storable_url(own.index_url),
        "extra-index-url": [*map(storable_url, own.extra_index_urls)],
        "find-links": [str(local_path(url) or storable_url(url)) for url in own.find_links],
        "exclude-newer": own.exclude_newer and not own.minimum_age and own.exclude_newer.isoformat(),
    }
    return {key: value for key, value in table.items() if value}


def _storable(text: str) -> str:
    return re.sub(r"[\w+]{1,30}://\S+", lambda url: storable_url(url[0]), text)


def _stated_table(stated: StatedMetadata) -> dict[str, Any]:
    values = (stated.name, stated.version, [*map(_storable, stated.requires)], stated.requires_python, [*stated.extras])
    keys = ("name", "version", "requires-dist", "requires-python", "provides-extra")
    return {key: value for key, value in zip(keys, values, strict=True) if value}


def recorded_builds(lock: Lock, keys: Iterable[str] = KEYS) -> BuildSettings:
    """The settings that a lock records under `keys`."""
    with _reading(lock):
        recorded = lock.table.get("build", {})
        found = [read_setting(key, recorded[key]) for key in sorted(keys) if key in recorded]
        return combined([*found, BuildSettings(isolation_optional=_names(recorded.get("isolation-optional", [])))])


def recorded_flags(lock: Lock, options: SpecOptions) -> list[str]:
    """The keys that were flags when a lock was made, and that `options` do not give anew."""
    with _reading(lock):
        recorded = lock.table.get("build", {})
        flags = set(_strings(recorded.get("flags", []))) & recorded.keys()
    return [key for option, key in _FLAGS.items() if key in flags and not options.get(option)]


def locked_indexes(lock: Lock, settings: IndexSettings, options: SpecOptions) -> IndexSettings:
    """Where a lock's build dependencies come from: where they did when it was made, unless the caller says otherwise.

    A lock holds no login, so the machine's own spelling of an address is preferred.
    """

    def address(recorded: str) -> str:
        url = usable_url(recorded) if "://" in recorded else Path(lock.absolute(recorded)).as_uri()
        return next((known for known in settings.addresses() if same_index(known, url)), url)

    with _reading(lock):
        recorded = {**lock.table, **lock.table.get("build", {})}  # earlier locks have only the flags, at the top
        changes: dict[str, Any] = {
            field: tuple(dict.fromkeys([*map(address, _strings(recorded.get(key, []))), *getattr(settings, field)]))
            for key, field in (("find-links", "find_links"), ("extra-index-url", "extra_index_urls"))
        }
        if not options.get("index_url"):
            changes["no_index"] = settings.no_index or bool(recorded.get("no-index"))
            changes["index_url"] = address(recorded["index-url"]) if "index-url" in recorded else settings.index_url
        if "exclude-newer" in recorded and not options.get("exclude_newer"):
            changes |= {"exclude_newer": datetime.fromisoformat(recorded["exclude-newer"]), "minimum_age": None}
    # The lock's own indexes are declared only for their logins, and those named here are to be asked.
    named = [*filter(None, [changes.get("index_url")]), *changes["find_links"], *changes["extra_index_urls"]]
    declared = (
        dataclasses.replace(one, explicit=False) if any(same_index(one.url, url) for url in named) else one
        for one in settings.declared
    )
    return dataclasses.replace(settings, declared=tuple(declared), **changes)


@contextlib.contextmanager
def _reading(lock: Lock) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError, KeyError):
        problem = "its [tool.envkit.build] table is damaged"
        raise bad_input(lock.name, problem, "restore it from version control") from None
