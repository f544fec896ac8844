"""uv's settings, from its variables, uv.toml and [tool.uv]. Each that changes uv's result is honoured or named."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.errors import bad_input
from envkit._model.files import MEGABYTE, parse_toml, read_text
from envkit._model.indexes import Index
from envkit.formats import build_settings
from envkit.formats.settings import Layer, Source, number, upload_limit
from envkit.formats.site import Setting
from envkit.formats.variables import Variables

# What envkit does in place of each.
_IGNORED = {
    "resolution": "the newest release that fits is chosen",
    "prerelease": "a pre-release is used where a requirement names one, or nothing else fits",
    "prerelease-package": "a pre-release is used where a requirement names one, or nothing else fits",
    "constraint-dependencies": "only -c, a project's own constraints and pip's hold",
    "override-dependencies": "only --overrides and a project's own overrides hold",
    "exclude-dependencies": "every dependency is installed",
    "fork-strategy": "the newest release that fits the targets is chosen",
    "required-environments": "only the targets must have a file; name others with --platform",
    "no-deps": "only --no-deps leaves dependencies out",
    "python-version": "only --python counts",
    "python-platform": "only --platform counts",
}
_OTHER_SOURCE = {
    "torch-backend": "PyTorch comes from the indexes that are configured",
    "no-sources": "[tool.uv.sources] holds",
    "no-sources-package": "[tool.uv.sources] holds",
}
_AS_ENVKIT_DOES = ("highest", "if-necessary", "if-necessary-or-explicit", "requires-python")
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-any-match", "unsafe-best-match")

# Each variable's setting. The order is uv's order of indexes.
_VARIABLES = {
    "UV_INDEX": "index",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_DEFAULT_INDEX": "default-index",
    "UV_INDEX_URL": "index-url",
    "UV_OVERRIDE": "override-dependencies",
    "UV_EXCLUDE": "exclude-dependencies",
    "UV_BUILD_CONSTRAINT": "build-constraint-files",
    **{
        f"UV_{key.upper().replace('-', '_')}": key
        for key in (
            *("find-links", "index-strategy", "exclude-newer", "prerelease", "resolution", "require-hashes"),
            *("no-build", "no-build-package", "no-binary", "no-binary-package", "no-build-isolation", *_OTHER_SOURCE),
        )
    },
}
# These change how packages are fetched and never which, so a change to one leaves a remembered resolution standing.
_TRANSPORT = {
    "UV_OFFLINE": "offline",
    "UV_INSECURE_HOST": "allow-insecure-host",
    "UV_KEYRING_PROVIDER": "keyring-provider",
    "UV_HTTP_TIMEOUT": "timeout",
    "UV_HTTP_RETRIES": "retries",
}
_WORD_LISTS = ("index", "extra-index-url", "no-build-package", "no-binary-package", "allow-insecure-host")
_SWITCHES = ("require-hashes", "offline", "no-build", "no-binary", "no-build-isolation", "no-sources")


_Table = tuple[Mapping[str, Any], Path]


class _Entry(NamedTuple):
    """One setting. Relative paths in it start at `folder`."""

    key: str
    value: Any
    origin: str
    folder: Path


class UvSite(NamedTuple):
    """What uv's settings say, best first. `files` are those looked for, present or not.

    `is_project` says that the spec belongs to a project with settings for uv, so that these come before pip's.
    """

    layers: list[Layer]
    is_project: bool
    constraints: list[Setting]
    files: list[Path]


def read_uv_site(variables: Variables, spec: Path | None, own: Mapping[str, Any] | None) -> UvSite:
    """Read the settings that uv would for the spec at this path.

    `own` is the [tool.uv] of a project or a script, even an empty one. Any other spec is read as `uv pip` reads it.
    """
    chosen, skipped = variables.get("UV_CONFIG_FILE"), _is_true(variables.get("UV_NO_CONFIG"))
    looked_for: list[Path] = []
    project: list[_Table] = [(own, spec)] if own and spec else []
    for path in [Path(caller.abspath(chosen))] if chosen else () if skipped else _project_files(spec):
        if path == spec and own:
            break
        looked_for.append(path)
        if (table := _settings_in(path, required=bool(chosen))) is not None:
            if own and spec and path.parent == spec.parent:
                project = [(table, path), (_not_overruled(own, table), spec)]
            else:
                project.append((table, path))
            break
    machine = [] if chosen or skipped else _machine_files(variables)
    tables = [*project, *((_settings_in(path) or {}, path) for path in machine)]
    sources: list[tuple[Source, Iterable[_Entry]]] = [("uv variables", _from_variables(variables))]
    for place, (table, path) in enumerate(tables):
        sources.append(("spec" if place < len(project) else "uv files", _from_table(table, path, as_pip=own is None)))
    # Wherever they are set, the older index-url and extra-index-url come after every `index`.
    layers, older = ([Layer(source) for source, _ in sources] for _ in range(2))
    for (_, entries), layer, later in zip(sources, layers, older, strict=True):
        for entry in entries:
            _apply(later if entry.key.endswith("index-url") else layer, *entry)
    constraints = [Setting(item, "UV_CONSTRAINT") for item in (variables.get("UV_CONSTRAINT") or "").split()]
    return UvSite([*layers, *older], bool(project), constraints if own is None else [], [*looked_for, *machine])


def _not_overruled(own: Mapping[str, Any], beside: Mapping[str, Any]) -> dict[str, Any]:
    """What is left of [tool.uv] beside a uv.toml. Its indexes can still be named in [tool.uv.sources]."""
    rest = {key: value for key, value in own.items() if key not in beside}
    if "index" in beside and isinstance(own.get("index"), list):
        rest["index"] = [{**one, "explicit": True, "default": False} for one in own["index"] if isinstance(one, dict)]
    return rest


def _from_table(table: Mapping[str, Any], path: Path, *, as_pip: bool) -> Iterator[_Entry]:
    for_pip = table.get("pip") if as_pip else None
    for key, value in {**table, **(for_pip if isinstance(for_pip, dict) else {})}.items():
        yield _Entry(key, value, f"{path} ({key})", path.parent)


def _project_files(spec: Path | None) -> Iterator[Path]:
    for folder in spec.parents if spec else ():
        yield folder / "uv.toml"
        yield folder / "pyproject.toml"


def _machine_files(variables: Variables) -> list[Path]:
    """The user's file, then the system's."""
    if sys.platform == "win32":
        return [Path(caller.environ().get(name, "/"), "uv", "uv.toml") for name in ("APPDATA", "PROGRAMDATA")]
    variables.get("HOME")
    user = variables.get("XDG_CONFIG_HOME") or caller.expanduser("~/.config")
    folders = [*(variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    system = [] if _is_true(variables.get("UV_NO_SYSTEM_CONFIG")) else folders
    return [Path(folder, "uv", "uv.toml") for folder in (user, *system) if os.path.isabs(folder)]


def _settings_in(path: Path, *, required: bool = False) -> Mapping[str, Any] | None:
    if not required and not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    text = read_text(path, limit=10 * MEGABYTE)
    if path.name != "pyproject.toml":
        return parse_toml(text, path)
    # A project that says nothing of uv is not this spec's concern, even if it is broken.
    tools = parse_toml(text, path).get("tool") if re.search(r"tool\.uv|^uv\b", text, re.MULTILINE) else None
    return tools["uv"] if isinstance(tools, dict) and isinstance(tools.get("uv"), dict) else None


def _from_variables(variables: Variables) -> Iterator[_Entry]:
    for name, key in (_VARIABLES | _TRANSPORT).items():
        text = ((caller.environ().get(name) if name in _TRANSPORT else variables.get(name)) or "").strip()
        value: object = text
        if key in _SWITCHES:
            value = _is_true(text)
        elif key in _WORD_LISTS or key == "find-links":
            value = [*filter(None, text.split("," if key == "find-links" else None))]
        if text and key in ("index", "default-index"):
            key, value = "index", [{**_named(word), "default": key != "index"} for word in text.split()]
        if value:
            yield _Entry(key, value, name, Path())


def _named(word: str) -> dict[str, str]:
    """`NAME=URL`, or a bare address."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", word)
    return {"name": named[1], "url": named[2]} if named else {"url": word}


def _is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "true", "t", "yes", "y", "on")


def _apply(layer: Layer, key: str, value: Any, origin: str, folder: Path) -> None:
    had_main = "index_url" in layer.values
    try:
        _apply_index(layer, key, value, origin, folder)
        _apply_choice(layer, key, value, origin)
    except ValueError as error:
        raise bad_input(origin, str(error)) from None
    except (TypeError, AttributeError):
        raise bad_input(origin, "not the kind of value that uv takes there") from None
    if not had_main and "index_url" in layer.values:
        layer.origin = origin


def _apply_index(layer: Layer, key: str, value: Any, origin: str, folder: Path) -> None:
    """Settings that say where packages come from, and how."""
    if key == "index":
        for table in value:
            _declare(layer, table, origin, folder)
    elif key == "index-url":
        layer.declare(Index(value, final=True), [folder], main=True)
    elif key == "extra-index-url":
        for url in _strings(value):
            layer.declare(Index(url, final=True), [folder])
    elif key in ("find-links", "allow-insecure-host"):
        layer.add({"find_links" if key == "find-links" else "trusted_hosts": _strings(value)}, [folder])
    elif key in ("no-index", "offline"):
        layer.add({key.replace("-", "_"): value})
    elif key == "index-strategy":
        layer.values["strategy"] = _one_of(value, _STRATEGIES)
    elif key == "keyring-provider":
        layer.values["keyring_provider"] = _one_of(value, ("disabled", "subprocess"))
    elif key in ("timeout", "retries"):
        layer.values[key] = number(value, whole=key == "retries")
    elif key in _OTHER_SOURCE and value:
        fix = "unset it, and name each package's index in [tool.uv.sources] or with --extra-index-url"
        layer.ignore(origin, _OTHER_SOURCE[key], fix, severity="error")


def _apply_choice(layer: Layer, key: str, value: Any, origin: str) -> None:
    """Settings that say which releases and files may be chosen."""
    if key == "exclude-newer":
        if _has_limit(value):
            layer.limit_uploads(upload_limit(value))
    elif key == "exclude-newer-package":
        limits = ((canonicalize_name(name), limit) for name, limit in value.items())
        layer.extend(
            "package_cutoffs", ((name, upload_limit(one) if _has_limit(one) else None) for name, one in limits)
        )
    elif key in ("no-build", "no-build-package", "only-binary", "no-binary", "no-binary-package"):
        names = [":all:"] * value if isinstance(value, bool) else _strings(value)
        layer.add({"no_binary" if key.startswith("no-binary") else "only_binary": names})
    elif key == "require-hashes":
        layer.add({"require_hashes": value})
    elif (key, value) == ("prerelease", "allow"):
        layer.add({"pre": True})
    elif key in build_settings.KEYS:
        layer.extend("builds", [build_settings.read_setting(key, value)])
    elif key == "build-constraint-files":
        layer.extend("builds", [build_settings.constraint_files(value.split(), origin)])
    elif key in _IGNORED and value and value not in _AS_ENVKIT_DOES:
        layer.ignore(origin, _IGNORED[key])


def _declare(layer: Layer, table: Mapping[str, Any], origin: str, folder: Path) -> None:
    """Take one [[index]] table, or raise ValueError."""
    if not isinstance(table, dict) or not isinstance(table.get("url"), str) or not table["url"]:
        raise ValueError("an index is a table with a url")
    statuses = table.get("ignore-error-codes", [])
    if not isinstance(statuses, list) or not all(isinstance(status, int) for status in statuses):
        raise ValueError("ignore-error-codes is a list of HTTP statuses")
    if "exclude-newer" in table:
        layer.ignore(f"{origin}, for exclude-newer", "one limit on upload times holds for every index")
    index = Index(
        table["url"],
        str(table.get("name", "")),
        flat=table.get("format") == "flat",
        explicit=bool(table.get("explicit")),
        final=True,
        absent_statuses=frozenset(statuses),
    )
    layer.declare(index, [folder], main=bool(table.get("default")))


def _has_limit(value: object) -> bool:
    if not isinstance(value, str | date) and value is not False:
        raise TypeError
    return value not in (False, "false")


def _strings(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) and item for item in value):
        raise ValueError("expected a list of strings")
    return value


def _one_of(value: object, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    return str(value)
