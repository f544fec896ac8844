"""Index settings from the caller, the spec and the site, merged in that order of precedence."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.builds import combined
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import MAIN_INDEX, Index, IndexSettings, Tie, same_index
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Severity
from envkit.formats.addresses import absolute_url, is_url, written_path
from envkit.formats.build_settings import caller_builds

Source = Literal["caller", "spec", "pip variables", "pip files", "uv variables", "uv files"]

_LISTS = (
    "absolute_paths",
    *("extra_index_urls", "find_links", "declared", "ties", "skip_index", "ignore_403"),
    *("trusted_hosts", "package_cutoffs", "ignored", "builds"),
)
_SWITCHES = ("no_index", "pre", "require_hashes", "offline")
_SPAN_PART = r"(\d{1,9}) *(w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)[, ]*"
_SPAN_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


@dataclass
class Layer:
    """What one source says. `values` is keyed by `IndexSettings` field; `formats` holds ("no_binary", "a,b").

    `origin` names the variable or file that gave a site's main index. `uv_table` is the [tool.uv] of a spec that is
    a project or a script, which is read together with uv's other settings.
    """

    source: Source = "spec"
    origin: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    formats: list[tuple[str, str]] = field(default_factory=list)
    uv_table: Mapping[str, Any] | None = None
    uv_file: Path | None = None  # that holds it, which for a workspace is the root's

    def add(self, options: Mapping[str, Any], folders: Sequence[Path] = ()) -> None:
        """Take the index options among `options`, or raise ValueError. Relative paths are looked for in `folders`."""
        if options.get("index_url"):
            self.values["index_url"] = _index_url(options["index_url"], folders)
        added = {
            "extra_index_urls": [_index_url(url, folders) for url in options.get("extra_index_urls", ())],
            "find_links": [absolute_url(location, folders) for location in options.get("find_links", ())],
            "trusted_hosts": [_host(host) for host in options.get("trusted_hosts", ())],
        }
        places = [options.get("index_url") or "", *options.get("extra_index_urls", ()), *options.get("find_links", ())]
        paths = (
            written_path(place) for place in filter(None, places) if place.startswith("file:") or not is_url(place)
        )
        added["absolute_paths"] = [os.path.normpath(path) for path in paths if path.is_absolute()]
        for name, items in added.items():
            self.extend(name, items)
        self.values |= {name: True for name in _SWITCHES if options.get(name)}
        self.formats += [(kind, names) for kind in ("no_binary", "only_binary") for names in options.get(kind, ())]

    def extend(self, name: str, items: Iterable[object]) -> None:
        self.values.setdefault(name, []).extend(items)

    def declare(self, index: Index, folders: Sequence[Path] = (), *, main: bool = False) -> None:
        """Take an index of uv's or Poetry's, or raise ValueError."""
        if index.url != MAIN_INDEX:
            url = absolute_url(index.url, folders) if index.flat else _index_url(index.url, folders)
            index = dataclasses.replace(index, url=with_named_login(url, index.name))
        self.extend("declared", [index])
        if index.url != MAIN_INDEX and not index.explicit:
            if main and not index.flat:
                self.values.setdefault("index_url", index.url)
            else:
                self.extend("find_links" if index.flat else "extra_index_urls", [index.url])
        if main and (index.explicit or index.flat):
            self.extend("declared", [Index(MAIN_INDEX, explicit=True)])

    def tie(self, tie: Tie) -> None:
        self.extend("ties", [tie])

    def limit_uploads(self, limit: datetime | timedelta) -> None:
        """Allow only what was uploaded up to a time, or what has a minimum age."""
        is_age = isinstance(limit, timedelta)
        moment = datetime.now(timezone.utc) - limit if isinstance(limit, timedelta) else limit
        self.values |= {"exclude_newer": moment, "minimum_age": limit if is_age else None}

    def ignore(self, origin: str, instead: str, *fixes: str, severity: Severity = "warning") -> None:
        """Name a setting that is not honoured. It is an error where a package could come from another source."""
        message = f"{origin} is not honoured: {instead}"
        self.extend("ignored", [Finding("setting-ignored", severity, origin, message, fixes)])


def with_named_login(url: str, name: str) -> str:
    """`url` with the login that uv's or Poetry's variables give for the index called `name`."""
    parts, key = urlsplit(url), re.sub(r"[^A-Z0-9]", "_", name.upper())
    for prefix in (f"UV_INDEX_{key}", f"POETRY_HTTP_BASIC_{key}") if name and url.startswith("http") else ():
        user, password = caller.environ().get(f"{prefix}_USERNAME"), caller.environ().get(f"{prefix}_PASSWORD")
        if user or password:
            login = (quote(user, "", errors="surrogateescape") if user else parts.username or "") + (
                f":{quote(password, '', errors='surrogateescape')}" if password else ""
            )
            return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()
    return url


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
    layers = list(_without_redefined(layers))
    values: dict[str, Any] = {name: value for layer in reversed(layers) for name, value in layer.values.items()}
    for name in _LISTS:
        values[name] = tuple(dict.fromkeys(item for layer in layers for item in layer.values.get(name, ())))
    if any(layer.source == "spec" and ("index_url" in layer.values or _closes_main(layer)) for layer in layers):
        # As in pip, a spec that names the main index starts the list anew: the site's could hold a namesake.
        kept = (layer for layer in layers if not layer.source.startswith("pip"))
        values["extra_index_urls"] = tuple(
            dict.fromkeys(url for layer in kept for url in layer.values.get("extra_index_urls", ()))
        )
    deciding = next((layer for layer in layers if "index_url" in layer.values or _closes_main(layer)), None)
    if deciding and not _closes_main(deciding):
        values["declared"] = tuple(one for one in values["declared"] if not (one.url == MAIN_INDEX and one.explicit))
    values["builds"] = combined(values["builds"])
    values["ignored"] += tuple(_rival_main_indexes(layers))
    return IndexSettings(**values, **_formats(pair for layer in reversed(layers) for pair in layer.formats))


def _without_redefined(layers: Sequence[Layer]) -> Iterator[Layer]:
    """As in uv, an index's name means what the first layer to use it says."""
    taken: set[str] = set()
    for layer in layers:
        declared = layer.values.get("declared", ())
        lost = {index.url for index in declared if index.name in taken}
        values = {name: value for name, value in layer.values.items() if name != "index_url" or value not in lost}
        values["declared"] = [index for index in declared if index.name not in taken]
        values |= {
            name: [url for url in values.get(name, ()) if url not in lost]
            for name in ("extra_index_urls", "find_links")
        }
        taken |= {index.name for index in declared if index.name}
        yield dataclasses.replace(layer, values=values)


def _closes_main(layer: Layer) -> bool:
    return any(index.url == MAIN_INDEX and index.explicit for index in layer.values.get("declared", ()))


def _rival_main_indexes(layers: Sequence[Layer]) -> list[Finding]:
    """Name a main index that one tool's settings give and the other's overrule."""
    chosen, *others = [layer for layer in layers if "index_url" in layer.values] or [Layer()]
    tool, _, level = chosen.source.partition(" ")
    rival = next((layer for layer in others if not layer.source.startswith((tool, "spec"))), None)
    if not level or rival is None or same_index(rival.values["index_url"], chosen.values["index_url"]):
        return []
    notes = Layer()
    notes.ignore(
        rival.origin,
        f"{chosen.origin} names another main index, {chosen.values['index_url']}",
        "make the two agree, or choose one with --index-url",
        # Nothing says which of two variables is meant, while a file is a standing default.
        severity="error" if (chosen.source, rival.source) == ("pip variables", "uv variables") else "warning",
    )
    return list(notes.values["ignored"])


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
    layer = Layer("caller")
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
    layer.extend("skip_index", as_strings(options.get("skip_index")))
    layer.extend("ignore_403", as_strings(options.get("ignore_403")))
    layer.extend("builds", [caller_builds(options)])
    if cert := options.get("cert"):
        layer.values["cert"] = existing_certificate(cert, "--cert")
    if moment := options.get("exclude_newer"):
        try:
            layer.limit_uploads(upload_limit(moment))
        except ValueError as error:
            raise bad_input("--exclude-newer", str(error), "write it like 2024-06-30 or 2024-06-30T12:00:00Z") from None
    return layer


def as_strings(value: "StrPath | Sequence[StrPath] | None") -> list[str]:
    items = [value] if isinstance(value, str | os.PathLike) else value or ()
    return [os.fspath(item) for item in items if item]


def existing_certificate(path: StrPath, origin: str) -> str:
    absolute = caller.abspath(caller.expanduser(path))
    if not os.path.exists(absolute):
        raise bad_input(origin, f"the certificate file {os.fspath(path)} does not exist")
    return absolute


def number(text: str, *, whole: bool) -> float:
    """A count of retries, or a number of seconds; or a ValueError."""
    try:
        value = int(text) if whole else float(text)
    except ValueError:
        value = -1
    if not 0 <= value < math.inf or (value == 0 and not whole):
        raise ValueError("expected a whole number" if whole else "expected a number of seconds")
    return value


def upload_limit(value: str | date) -> datetime | timedelta:
    """A time or, for `P7D` and `7 days`, a minimum age; or a ValueError.

    A date stands for the end of that day in UTC, and a time with no zone is in UTC, on every machine.
    """
    try:
        if isinstance(value, str):
            if (span := _span(value)) is not None:
                return span
            text = value.strip().upper().replace("Z", "+00:00")
            value = date.fromisoformat(text) if len(text) <= len("2024-06-30") else datetime.fromisoformat(text)
        if not isinstance(value, datetime):
            return datetime.combine(value + timedelta(days=1), time(), timezone.utc)
        return value.astimezone(timezone.utc) if value.tzinfo else value.replace(tzinfo=timezone.utc)
    except (ValueError, OverflowError):
        raise ValueError(f"{value} is not a date") from None


def _span(text: str) -> timedelta | None:
    text = text.strip().lower().removesuffix(" ago")
    if iso := re.fullmatch(r"p([\dwd]*)(?:t([\dhms]+))?", text):
        text = iso[1] + (iso[2] or "")
    if not re.fullmatch(f"(?:{_SPAN_PART})+", text):
        return None
    span = timedelta(**{_SPAN_UNITS[unit[0]]: int(count) for count, unit in re.findall(_SPAN_PART, text)})
    return span if span.days < 100_000 else None
