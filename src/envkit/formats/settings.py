"""Index settings from the caller, the spec and the site, merged in that order of precedence."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.options import SpecOptions
from envkit.formats.addresses import absolute_url, is_url, written_path

_LISTS = ("extra_index_urls", "find_links", "trusted_hosts")
_SWITCHES = ("no_index", "pre", "require_hashes", "offline")


@dataclass
class Layer:
    """What one source says. `values` is keyed by `IndexSettings` field; `formats` holds ("no_binary", "a,b")."""

    values: dict[str, Any] = field(default_factory=dict)
    formats: list[tuple[str, str]] = field(default_factory=list)

    def add(self, options: Mapping[str, Any], folders: Sequence[Path] = ()) -> None:
        """Take the index options among `options`, or raise ValueError. Relative paths are looked for in `folders`."""
        if options.get("index_url"):
            self.values["index_url"] = _index_url(options["index_url"], folders)
        added = {
            "extra_index_urls": [_index_url(url, folders) for url in options.get("extra_index_urls", ())],
            "find_links": [absolute_url(location, folders) for location in options.get("find_links", ())],
            "trusted_hosts": [_host(host) for host in options.get("trusted_hosts", ())],
        }
        for name, items in added.items():
            self.values.setdefault(name, []).extend(items)
        self.values |= {name: True for name in _SWITCHES if options.get(name)}
        self.formats += [(kind, names) for kind in ("no_binary", "only_binary") for names in options.get(kind, ())]


def _index_url(text: str, folders: Sequence[Path]) -> str:
    url = absolute_url(text, folders)
    if not is_url(text) and not os.path.isdir(written_path(url)):
        raise ValueError("an index is a URL that starts with https://, or a folder")
    return url


def _host(text: str) -> str:
    host = text.rpartition("://")[2].partition("/")[0].rpartition("@")[2]
    if not re.fullmatch(r"[\w\[][\w.:\[\]-]*", host):
        raise ValueError("a trusted host is a host name, with or without a port")
    return host


def merge(layers: Sequence[Layer]) -> IndexSettings:
    """The first layer to set a value wins; lists add up, in order."""
    values: dict[str, Any] = {name: value for layer in reversed(layers) for name, value in layer.values.items()}
    for name in _LISTS:
        values[name] = tuple(dict.fromkeys(item for layer in layers for item in layer.values.get(name, ())))
    return IndexSettings(**values, **_formats(pair for layer in reversed(layers) for pair in layer.formats))


def _formats(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """As in pip, a later --only-binary or --no-binary overrules an earlier one."""
    chosen: dict[str, set[str]] = {"only_binary": set(), "no_binary": set()}
    for kind, names in pairs:
        mine, other = chosen[kind], chosen["no_binary" if kind == "only_binary" else "only_binary"]
        for name in filter(None, map(str.strip, names.split(","))):
            if name in (":all:", ":none:"):
                mine.clear()
            if name == ":all:":
                other.clear()
            if name != ":none:":
                mine.add(canonicalize_name(name))
                other.discard(canonicalize_name(name))
    return {kind: frozenset(names) for kind, names in chosen.items()}


def caller_layer(options: SpecOptions) -> Layer:
    layer = Layer()
    given: dict[str, dict[str, object]] = {
        "--index-url": {"index_url": options.get("index_url")},
        "--extra-index-url": {"extra_index_urls": as_strings(options.get("extra_index_url"))},
        "--find-links": {"find_links": as_strings(options.get("find_links"))},
        "--no-index": {"no_index": options.get("no_index")},
        "--offline": {"offline": options.get("offline")},
        "--only-binary": {"only_binary": [":all:"] if options.get("only_binary") else []},
    }
    for flag, values in given.items():
        try:
            layer.add(values)
        except ValueError as error:
            raise bad_input(flag, str(error)) from None
    if cert := options.get("cert"):
        layer.values["cert"] = existing_certificate(cert, "--cert")
    if moment := options.get("exclude_newer"):
        layer.values["exclude_newer"] = _cutoff(moment)
    return layer


def as_strings(value: "StrPath | Sequence[StrPath] | None") -> list[str]:
    items = [value] if isinstance(value, str | os.PathLike) else value or ()
    return [os.fspath(item) for item in items if item]


def existing_certificate(path: StrPath, origin: str) -> str:
    absolute = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(absolute):
        raise bad_input(origin, f"the certificate file {os.fspath(path)} does not exist")
    return absolute


def _cutoff(value: str | date) -> datetime:
    """A date stands for the end of that day in UTC, and a time with no zone is in UTC, on every machine."""
    try:
        if isinstance(value, str):
            text = value.strip().upper().replace("Z", "+00:00")
            value = date.fromisoformat(text) if len(text) <= len("2024-06-30") else datetime.fromisoformat(text)
        if not isinstance(value, datetime):
            return datetime.combine(value + timedelta(days=1), time(), timezone.utc)
        return value.astimezone(timezone.utc) if value.tzinfo else value.replace(tzinfo=timezone.utc)
    except (ValueError, OverflowError):
        fix = "write it like 2024-06-30 or 2024-06-30T12:00:00Z"
        raise bad_input("--exclude-newer", f"{value} is not a date", fix) from None
