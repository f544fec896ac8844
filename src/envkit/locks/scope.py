"""What a check holds a lock to: the machines that it is judged on, and the entries that each of them gets."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.markers import Marker
from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from envkit._model.conda import by_pypi_name, find_subdir
from envkit._model.errors import bad_input
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_some, join_words
from envkit.formats.commands import argument
from envkit.formats.detection import Format
from envkit.formats.lock import EVERY_MEMBER, Lock, Origin
from envkit.formats.packages import LockedPackage

_MINORS = range(6, 17)
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "macosx_14_0_arm64", "win_amd64")
_MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class Scope:
    """A lock with every extra and group chosen. `origin` is the lock's, completed from envkit's own table."""

    lock: Lock
    origin: Origin
    _entries: dict[Target, dict[str, list[LockedPackage]]] = field(default_factory=dict, repr=False)
    _verdicts: dict[tuple[Marker, Target], bool] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, lock: Lock, unnamed: str = "the lock") -> "Scope":
        origin, table, pylock = lock.origin, lock.table, lock.pylock
        path = origin.path or lock.base / ("conda-lock.yml" if lock.conda else "pylock.toml")
        is_own = bool(table) and not (lock.conda and origin.command)
        origin = dataclasses.replace(
            origin,
            name=origin.name if origin.path else unnamed,
            command=f"envkit lock {argument(path)}" if is_own else origin.command,
            sources=lock.sources or origin.sources,
            requirements=[*map(_recorded, table.get("requirements", ())), *origin.requirements],
            extras=table.get("extras") or origin.extras or pylock.extras or (),
            groups=() if lock.conda else table.get("groups") or origin.groups or pylock.dependency_groups or (),
            exact=origin.exact or "requirements" in table or (bool(table) and not lock.conda),
        )
        return cls(dataclasses.replace(lock, origin=origin) if not lock.origin.path else lock, origin)

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def is_own(self) -> bool:
        """Whether it is a pylock.toml that envkit wrote."""
        return bool(self.lock.table) and not self.lock.conda

    @cached_property
    def choices(self) -> list[tuple[frozenset[str], frozenset[str]]]:
        """The choices of extras and groups that between them reach every entry. The first is the default one."""
        lock, none = self.lock, frozenset[str]()
        extras, groups = (
            frozenset(lock.extras),
            frozenset([*lock.groups, *[EVERY_MEMBER] * (self.origin.format is Format.UV_LOCK)]),
        )
        has_parts = lock.graph or lock.pylock.extras or lock.pylock.dependency_groups
        choices = [(none, frozenset(lock.pylock.default_groups or ())), *([(extras, groups)] if has_parts else [])]
        if self.origin.exclusive:
            return [choices[0], *dict.fromkeys(_compatible(extras, groups, self.origin.exclusive))]
        if self.origin.conflicts:
            choices += [(frozenset([extra]), groups) for extra in sorted(extras)]
            choices += [(frozenset([extra]), none) for extra in sorted(extras)]
            choices += [(none, frozenset([group])) for group in lock.groups]
        return choices

    def on(self, target: Target) -> Mapping[str, Sequence[LockedPackage]]:
        """The entries that a target can get, by name: several where extras exclude each other.

        conda's Python packages go by their names on PyPI, and its others as `conda:NAME`.
        """
        if target not in self._entries:
            found = self._entries[target] = {}
            for package in dict.fromkeys(one for choice in self.choices for one in self.lock.needed(target, *choice)):
                found.setdefault(package.name, []).append(package)
            for name, package in self._conda_entries.get(find_subdir(target) if self.lock.conda else None, {}).items():
                found.setdefault(name, [package])  # pip installs last
        return self._entries[target]

    @cached_property
    def _conda_entries(self) -> Mapping[str | None, Mapping[str, LockedPackage]]:
        entries: dict[str | None, Mapping[str, LockedPackage]] = {}
        for subdir in self.lock.conda.content_hashes if self.lock.conda else ():
            conda = self.lock.conda_on(subdir).values()
            named = {**{f"conda:{one.name}": one for one in conda if not one.pypi_name}, **by_pypi_name(conda)}
            entries[subdir] = {name: LockedPackage(name, one.pypi_version, None) for name, one in named.items()}
        return entries

    @cached_property
    def names(self) -> set[str]:
        return set(self.lock.by_name).union(*self._conda_entries.values())

    def holds(self, marker: Marker | None, target: Target) -> bool:
        if marker is not None and (marker, target) not in self._verdicts:
            self._verdicts[marker, target] = self.lock.holds(marker, target, *self.choices[:2][-1])
        return marker is None or self._verdicts[marker, target]

    def is_meant_for(self, target: Target) -> bool:
        return all(gap.code == "python-version" for gap in self.lock.scope_gaps(target))

    def installing(self, declared: Sequence[Target] = ()) -> Sequence[Target]:
        """The declared targets, else the recorded ones, else this machine with the nearest Python that is allowed."""
        if declared or self.lock.targets:
            return declared or self.lock.targets
        here = Target()
        by_distance = sorted(_MINORS, key=lambda minor: abs(minor - here.python_version.minor))
        return [next(filter(self.lock.allows_python, (here, *(Target(f"3.{minor}") for minor in by_distance))), here)]

    def intended(self, declared: Sequence[Target] = ()) -> Sequence[Target]:
        """Where the lock should hold what its sources ask for. A universal one is tried on a sample of machines."""
        if self.lock.targets:
            return self.lock.targets
        if self.origin.universal and not declared:
            return [*filter(self.is_meant_for, sample())] or self.installing()
        return self.installing(declared)


def _compatible(
    extras: frozenset[str], groups: frozenset[str], exclusive: Sequence[frozenset[tuple[str, str]]]
) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
    """For each extra or group that rules others out, a choice of it and of as many more as go with it."""
    parts = sorted([*(("extra", name) for name in extras), *(("group", name) for name in groups)])
    for first in [part for part in parts if any(part in items for items in exclusive)] or parts[:1]:
        chosen = {first}
        for part in parts:
            if not any(part in items and (items & chosen) - {part} for items in exclusive):
                chosen.add(part)
        yield (
            frozenset(n for n in extras if ("extra", n) in chosen),
            frozenset(n for n in groups if ("group", n) in chosen),
        )


def sample() -> list[Target]:
    return [Target(f"3.{minor}", platform) for minor in _MINORS for platform in _PLATFORMS]


def where(affected: Sequence[Target], machines: Sequence[Target]) -> str:
    """Words for the machines at fault; none if that is all of them."""
    if len(affected) == len(machines):
        return ""
    pythons, platforms = dict.fromkeys(one.python for one in affected), dict.fromkeys(one.platform for one in affected)
    if sum(one.python in pythons for one in machines) == len(affected):
        return f" for Python {join_words(pythons)}"
    if sum(one.platform in platforms for one in machines) == len(affected):
        return f" for {join_words(platforms)}"
    return f" for {join_some(map(str, affected), _MOST_NAMED)}"


def target_flags(targets: Sequence[Target]) -> str:
    flags = [f"--python {one.python}" for one in targets] + [f"--platform {one.platform}" for one in targets]
    flags += [f"--cuda-driver {one.cuda_driver}" for one in targets if one.cuda_driver][:1]
    flags += [f"--gpu {one.gpu}" for one in targets if one.gpu][:1]
    return " ".join(dict.fromkeys(flags))


def _recorded(line: str) -> Requirement:
    try:
        parsed = Pep508(line)
    except ValueError:
        raise bad_input(
            "the lock", f"not a valid lock: it records `{line}`", "restore it from version control"
        ) from None
    extras = frozenset(map(canonicalize_name, parsed.extras))
    return Requirement(canonicalize_name(parsed.name), parsed.specifier, extras, parsed.marker)
