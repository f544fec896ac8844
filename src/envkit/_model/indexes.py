"""Where packages come from, and which of them may be used."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from envkit._model.builds import BuildSettings
from envkit._model.errors import failure
from envkit._model.report import Finding
from envkit._model.secrets import storable_url

if TYPE_CHECKING:
    from packaging.markers import Marker

    from envkit._model.target import Target

MAIN_INDEX = ""  # as an `Index.url`: whichever index the settings make the main one


@cache
def default_index() -> str:
    """The address of the public index's simple API."""
    from distlib.index import DEFAULT_INDEX  # slow to import, and not needed where one index is named

    return urljoin(str(DEFAULT_INDEX), "/simple/")


@dataclass(frozen=True)
class Index:
    """A place that lists packages, with what uv's or Poetry's settings say of it.

    `flat` is a find-links location. An `explicit` index is asked only for the packages that are tied to it. Once a
    `final` index lists a project, no later one is asked for it, as in uv. `pooled` indexes that follow each other
    count as one, so that the newest release on any of them wins, as in Poetry. A `supplemental` index comes after the
    main one. `absent_statuses` mean that it lacks a project, as 404 does.
    """

    url: str = field(repr=False)
    name: str = ""
    flat: bool = False
    explicit: bool = False
    final: bool = False
    pooled: bool = False
    supplemental: bool = False
    absent_statuses: frozenset[int] = frozenset()

    def is_called(self, words: Sequence[str]) -> bool:
        """Whether one of `words` is its name, its address or its host."""
        host = urlsplit(storable_url(self.url)).netloc
        return any(word in (self.name, host) or same_index(word, self.url) for word in filter(None, words))


@dataclass(frozen=True)
class Tie:
    """A package that comes from the declared index of this name and no other, on the targets where `marker` holds."""

    package: str
    index: str
    marker: "Marker | None" = None
    origin: str = field(default="", compare=False)

    def applies_to(self, target: "Target") -> bool:
        return self.marker is None or self.marker.evaluate({**target.marker_environment(), "extra": ""})


@dataclass(frozen=True)
class IndexSettings:
    """The site's, the spec's and the caller's settings, merged. URLs may hold credentials: never store or show them.

    `index_url` of None is the default index. Local folders are absolute `file:` URLs. `only_binary` and `no_binary`
    hold normalised names, or `:all:`. `declared` says more of the indexes that uv's or Poetry's settings name, and
    holds the explicit ones. Ask `sources` and `sources_for` where to look, in place of reading these fields.
    """

    index_url: str | None = field(default=None, repr=False)
    extra_index_urls: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    no_index: bool = False
    declared: tuple[Index, ...] = ()
    ties: tuple[Tie, ...] = ()
    strategy: str | None = None  # uv's `index-strategy`, which overrules what each index says
    # Indexes by name, address or host.
    skip_index: tuple[str, ...] = field(default=(), repr=False)
    ignore_403: tuple[str, ...] = field(default=(), repr=False)
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    keyring_provider: str = "auto"
    proxy: str | None = field(default=None, repr=False)
    timeout: float = 15
    retries: int = 3
    exclude_newer: datetime | None = None
    minimum_age: timedelta | None = None  # where `exclude_newer` was given as a span of time before now
    # In place of `exclude_newer`, by package: a time, a minimum age, or None for no limit.
    package_cutoffs: tuple[tuple[str, datetime | timedelta | None], ...] = ()
    only_binary: frozenset[str] = frozenset()
    no_binary: frozenset[str] = frozenset()
    pre: bool = False
    require_hashes: bool = False
    offline: bool = False
    builds: BuildSettings = field(default_factory=BuildSettings, repr=False)
    # Where build dependencies come from, if a lock says so.
    for_builds: "IndexSettings | None" = field(default=None, repr=False, compare=False)
    # Requirements' own URLs, for the credentials in them.
    direct_urls: tuple[str, ...] = field(default=(), repr=False)
    # The local folders among the indexes and find-links that were written as absolute paths, which a lock keeps so.
    absolute_paths: tuple[str, ...] = field(default=(), compare=False)
    # A `setting-ignored` finding for each setting that was read and is not honoured.
    ignored: tuple[Finding, ...] = field(default=(), compare=False)

    def sources(self) -> list[Index]:
        """Where to look for a package that is tied to no index, best first.

        That is find-links, the extra indexes, then the main one. The public index is last wherever pip's settings
        name it, so that a private package is not lost to a namesake.
        """
        found = [self._described(url, flat=True) for url in self.find_links]
        if not self.no_index:
            urls = [*self.extra_index_urls, self.index_url or default_index()]
            indexes = [self._described(url) for url in dict.fromkeys(map(_with_slash, urls))]
            found += sorted(indexes, key=self._place) if len(indexes) > 1 else indexes
        return [index for index in found if not index.explicit and not index.is_called(self.skip_index)]

    def sources_for(self, name: str) -> list[Index]:
        """Where to look for one package. Narrow the settings with `for_target` first, so that ties' markers count."""
        names = [tie.index for tie in self.ties if tie.package == name]
        tied = [self._described(one.url, flat=one.flat) for one in self.declared if one.name in names]
        if not names:
            return self.sources()
        allowed = (index for index in tied if index.flat or not self.no_index)
        return [index for index in dict.fromkeys(allowed) if not index.is_called(self.skip_index)]

    def every_source(self) -> list[Index]:
        """`sources`, and then those that packages are tied to."""
        tied = (index for name in dict.fromkeys(tie.package for tie in self.ties) for index in self.sources_for(name))
        return list(dict.fromkeys([*self.sources(), *tied]))

    def index_urls(self) -> list[str]:
        """The addresses of `sources`, without the find-links locations."""
        return [index.url for index in self.sources() if not index.flat]

    def for_target(self, target: "Target") -> "IndexSettings":
        """The settings with only the ties that hold on `target`. Raises `conflict` if two of them disagree."""
        holding: dict[str, Tie] = {}
        for tie in (tie for tie in self.ties if tie.applies_to(target)):
            if (first := holding.setdefault(tie.package, tie)).index != tie.index:
                message = f"{tie.package} is tied to both {first.index} and {tie.index} on {target} ({tie.origin})"
                raise failure(
                    "conflict", tie.package, message, "choose only one of the extras or groups that name them"
                )
        ties = tuple(dataclasses.replace(holding[name], marker=None) for name in sorted(holding))
        return dataclasses.replace(self, ties=ties)

    def addresses(self) -> list[str]:
        """Every address that was configured, as it was given."""
        named = [self.index_url, *self.extra_index_urls, *(index.url for index in self.declared)]
        return [*filter(None, named), *self.find_links, *self.direct_urls]

    def urls_with_credentials(self) -> list[str]:
        return [url for url in dict.fromkeys(self.addresses()) if storable_url(url) != url]

    def cutoff_for(self, name: str) -> datetime | None:
        """The latest upload time that is allowed for a package."""
        cutoff = next((own for package, own in self.package_cutoffs if package == name), self.exclude_newer)
        return datetime.now(timezone.utc) - cutoff if isinstance(cutoff, timedelta) else cutoff

    def allows_wheels(self, name: str) -> bool:
        return name in self.only_binary or not self.no_binary & {name, ":all:"}

    def allows_source(self, name: str) -> bool:
        return name in self.no_binary or not self.only_binary & {name, ":all:"}

    def _place(self, index: Index) -> tuple[bool, bool]:
        ordered = (one.url or self.index_url or default_index() for one in self.declared if one.final or one.pooled)
        in_order = any(same_index(url, index.url) for url in ordered)
        return index.supplemental, not in_order and index.url == default_index()

    def _described(self, url: str, *, flat: bool = False) -> Index:
        """The index at `url`, with all that the settings say of it."""

        def address(written: str) -> str:
            return written or self.index_url or default_index()

        url = url if flat else _with_slash(address(url))
        alike = [one for one in self.declared if one.flat == flat and same_index(address(one.url), url)]
        index = dataclasses.replace(min(alike, key=lambda one: one.explicit, default=Index(url, flat=flat)), url=url)
        return dataclasses.replace(
            index,
            # An explicit index that another setting names too stays open to every package.
            explicit=index.explicit and any(one.url == MAIN_INDEX for one in alike),
            final=index.final
            if self.strategy is None
            else self.strategy == "first-index" and (index.final or not flat),
            pooled=index.pooled or self.strategy == "unsafe-best-match",
            absent_statuses=index.absent_statuses | ({403} if index.is_called(self.ignore_403) else set()),
        )


def same_index(first: str, second: str) -> bool:
    """Whether two addresses differ by no more than a login or a closing slash."""
    return _with_slash(storable_url(first)) == _with_slash(storable_url(second))


def _with_slash(url: str) -> str:
    address, mark, query = url.partition("?")
    return f"{address.rstrip('/')}/{mark}{query}"
