"""Remembering what a spec resolved to, so that unpinned requirements stay put until a refresh."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from envkit._model import caller
from envkit._model.conda import storable_address
from envkit._model.errors import EnvkitError
from envkit._model.files import write_atomically
from envkit._model.indexes import MAIN_INDEX, Index, IndexSettings
from envkit._model.secrets import storable_url, url_identity, without_logins
from envkit._model.spec import Alternatives, Requirement
from envkit._model.target import Target
from envkit._model.urls import local_path
from envkit._store.inventory import digest_of
from envkit._store.store import Store
from envkit.environments.inputs import Input
from envkit.formats.detection import text_input
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec


class Pins(NamedTuple):
    """A lock, and the local wheels and projects as they were when it was made."""

    lock: Lock
    local: Sequence[Input]


class PinMemory:
    """The pins of one spec on one target. They are filed by meaning: comments, encoding and logins do not count."""

    def __init__(self, store: Store, spec: Spec, target: Target) -> None:
        self._store, conda = store, _conda_meaning(spec, target) if spec.is_conda else ()
        target = Target("3.12", target.platform) if conda else target  # envkit's own Python has no say in conda's
        channels = [url_identity(url) for url in map(storable_address, spec.channels) if _hides_its_place(url)]
        exact = (*_meaning(spec, url_identity), *conda, *channels)
        self.name = digest_of(exact, target.python, target.platform, target.abi)
        # Another patch may need other packages, and another token in an address may lead to other files. So each
        # resolves for itself, starting from these versions.
        minor = str(target.python_version._replace(patch=None))
        self._family = digest_of((*_meaning(spec, storable_url), *conda), minor, target.platform, target.abi)

    def exact(self) -> Pins | None:
        return self._first(self.name)

    def nearest(self) -> Pins | None:
        return self.exact() or self._first(self._family)

    def _first(self, name: str) -> Pins | None:
        return next(filter(None, map(_read, self._store.pins(name))), None)

    def keep(self, pins: Pins) -> None:
        """Write them, unless the store is read-only."""
        data = json.dumps({"base": str(pins.lock.base), "lock": pins.lock.verbatim(), "local": pins.local})
        with contextlib.suppress(OSError):
            os.makedirs(self._store.own("pins"), exist_ok=True)
        if os.access(self._store.own("pins"), os.W_OK):
            with self._store.explaining():
                for name in (self._family, self.name):
                    write_atomically(self._store.own("pins", name), data.encode())


def _read(data: bytes) -> Pins | None:
    try:
        kept = json.loads(data)
        lock = Lock.parse(text_input(kept["lock"], "the lock", Path(kept["base"], "pins")))
        return Pins(lock, [Input(*fields) for fields in kept["local"]])
    except (OSError, ValueError, KeyError, TypeError, EnvkitError):
        return None


def _hides_its_place(channel: str) -> bool:
    """Whether a variable gives more of a channel's address than a login or conda's `/t/TOKEN`."""
    return "${" in re.sub(r"/t/[^/]+", "", storable_url(channel), count=1)


def _meaning(spec: Spec, spell: Callable[[str], str]) -> tuple[object, ...]:
    """Stores depend on this staying the same from release to release: add a part only where it is set."""
    indexes = spec.indexes
    return (
        _spelled(spec.requirements, spell),
        _spelled([*spec.constraints, *spec.site_constraints], spell),
        [spell(url).rstrip("/") for url in (indexes.index_url or "", *indexes.extra_index_urls)],
        [spell(url).rstrip("/") for url in indexes.find_links],
        indexes.minimum_age or (indexes.exclude_newer and indexes.exclude_newer.timestamp()),
        sorted(indexes.only_binary),
        sorted(indexes.no_binary),
        (indexes.no_index, indexes.pre, indexes.require_hashes),
        *_index_meaning(indexes, spell),
        *_project_meaning(spec, spell),
    )


def _project_meaning(spec: Spec, spell: Callable[[str], str]) -> list[object]:
    # A project that gives only its dependencies is not among the pins, so its state counts here.
    read = spec.not_installed & {one.url for one in (*spec.requirements, *spec.constraints)}
    parts = {
        "overrides": _spelled(spec.overrides, spell),
        "excluded": sorted(spec.excluded),
        "no-deps": spec.no_deps,
        "environments": [*map(str, spec.environments)],
        "not-installed": [(url, Input.observe("editable", str(local_path(url))).digest) for url in sorted(read)],
    }
    return [part for part in parts.items() if part[1]]


def _index_meaning(indexes: IndexSettings, spell: Callable[[str], str]) -> list[object]:
    """What uv's and Poetry's settings and envkit's switches add."""

    def plain(index: Index) -> tuple[object, ...]:
        return spell(index.url), index.final, index.pooled, sorted(index.absent_statuses)

    special = any(index != Index(MAIN_INDEX, "pypi") for index in indexes.declared)
    special = special or bool(indexes.strategy or indexes.skip_index or indexes.ignore_403)
    parts = {
        "sources": [plain(index) for index in indexes.sources()] if special else None,
        "ties": [
            (tie.package, tie.index, str(tie.marker), *map(plain, indexes.sources_for(tie.package)))
            for tie in indexes.ties
        ],
        "metadata": [without_logins(str(tuple(stated))) for stated in indexes.builds.metadata],
        "cutoffs": [(name, str(cutoff)) for name, cutoff in indexes.package_cutoffs],
    }
    return [part for part in parts.items() if part[1]]


def _conda_meaning(spec: Spec, machine: Target) -> tuple[object, ...]:
    from envkit._conda.solver import virtual_packages

    return (
        sorted(map(str, spec.dependencies_on(machine))),
        [*map(storable_address, spec.channels)],
        sorted(spec.env_vars.items()),
        machine.asked_python,
        virtual_packages([machine]).get("__cuda"),
        *sorted(item for item in caller.environ().items() if re.fullmatch("CONDA_OVERRIDE_(?!CUDA)[A-Z]+", item[0])),
    )


def _spelled(requirements: Iterable[Requirement], spell: Callable[[str], str]) -> list[tuple[object, ...]]:
    def text(item: Requirement) -> str:
        named = str(dataclasses.replace(item, url=None, specifier=SpecifierSet()) if item.url else item)
        if isinstance(item.specifier, Alternatives):  # whose text is only the range around them
            named += f" {' || '.join(map(str, item.specifier.choices))}"
        return named if item.url is None else f"{named} @ {spell(item.url)}" if item.name else spell(item.url) + named

    return sorted({(text(item), str(item.marker or ""), item.editable, *sorted(item.hashes)) for item in requirements})
