"""Taking exact pins out of the question that uv is asked.

A pin that allows one version leaves nothing to choose, and what that version requires is then required outright. A
freeze is nearly all such pins, and each would cost uv several requests in every solve. All choosing is left to uv.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit._solver.view import View

_LINE = re.compile(r"([^\[<>=!~]+)(?:\[(.*)\])?(.*)")
# Stands in for all the pins, so that uv meets a release that breaks one as the same kind of conflict, at the same step.
_PINS = "all-of-the-exact-pins"


class _Line(NamedTuple):
    """A line as the view writes it. `extras` include "", the package itself."""

    name: str
    extras: frozenset[str]
    versions: str
    is_exact: bool


class Unpinned:
    """The view without the projects that pins settle. `lines` and `constraints` are what is asked of the rest."""

    def __init__(self, view: View, constraints: Iterable[str]) -> None:
        self._view = view
        self._constraints: dict[str, list[str]] = defaultdict(list)
        for constraint in constraints:
            self._constraints[_parsed(constraint).name].append(constraint)
        self._asked: dict[str, dict[str, None]] = defaultdict(dict)
        self._extras: dict[str, frozenset[str]] = {}
        self.pinned: dict[str, Version] = {}

    @property
    def lines(self) -> list[str]:
        """The projects come in the order in which uv would have met them, since it chooses in that order."""
        lines = [line for name, lines in self._asked.items() if name not in self.pinned for line in sorted(lines)]
        return [f"{_PINS}==1", *lines] if lines and self.pinned else lines

    @property
    def constraints(self) -> list[str]:
        return [line for name, lines in self._constraints.items() if name not in self.pinned for line in lines]

    def follow(self, lines: Sequence[str]) -> bool:
        """Take in `lines`, and all that their pins require. Returns False if a pin cannot be met."""
        possible = True
        while lines and possible:
            met: dict[str, list[_Line]] = defaultdict(list)
            for line in lines:
                parsed = _parsed(line)
                met[parsed.name].append(parsed)
                self._asked[parsed.name][line] = None
            self._view.prefetch(name for name in met if name not in self.pinned)
            settled = [self._settle(name, new) for name, new in met.items()]  # all, so that their metadata is fetched
            needs = [self._newly_needed(name, new) for name, new in met.items() if name in self.pinned]
            possible = all(settled) and None not in needs
            lines = [line for needed in needs for line in needed or ()]
        return possible

    def _settle(self, name: str, new: Sequence[_Line]) -> bool:
        if name in self.pinned:
            return all(_allows(line.versions, self.pinned[name]) for line in new)
        limits = [*map(_parsed, (*self._asked[name], *self._constraints.get(name, ())))]
        if not any(limit.is_exact for limit in limits):
            return True
        allowed = [version for group in self._view.ranked(name) for version in group]
        for limit in sorted(limits, key=attrgetter("is_exact"), reverse=True):
            allowed = [version for version in allowed if _allows(limit.versions, version)]
        if len(allowed) == 1:  # `==2.1` may also allow several builds, such as `2.1+cpu`
            self.pinned[name] = allowed[0]
            self._view.prefetch_dependencies(name, allowed[0])
        return bool(allowed)

    def _newly_needed(self, name: str, lines: Sequence[_Line]) -> list[str] | None:
        """What a pinned project requires, with the extras that were not asked of it before; None if it is unusable."""
        known = self._extras.get(name, frozenset())
        asked = lines if known else map(_parsed, self._asked[name])
        if not (new := frozenset[str]().union(*[line.extras for line in asked]) - known):
            return []
        self._extras[name] = known | new
        pairs = self._view.dependencies(name, self.pinned[name])
        return None if pairs is None else [line for extra, line in pairs if extra in new]

    def versions(self, name: str, tier: int) -> Sequence[str]:
        if name == _PINS or name in self.pinned:
            return [str(self.pinned.get(name, 1))] if tier == 0 else []
        return self._view.versions(name, tier)

    def dependencies(self, name: str, version: Version) -> Sequence[tuple[str, str]] | None:
        pairs = () if name == _PINS else self._view.dependencies(name, version)
        if pairs is None:
            return None
        followed, left = self._extras.get(name, ()), []
        for extra, text in pairs:
            if extra in followed:
                continue
            line = _parsed(text)
            if (pinned := self.pinned.get(line.name)) is None:
                left.append((extra, text))
            elif not _allows(line.versions, pinned):
                left.append((extra, f"{_PINS}!=1"))
            elif not line.extras <= self._extras[line.name]:
                left.append((extra, f"{text.removesuffix(line.versions)}=={pinned}"))
        return left


@lru_cache(maxsize=1 << 14)
def _parsed(line: str) -> _Line:
    parts = _LINE.fullmatch(line)
    assert parts
    name, extras, versions = parts.groups("")
    is_exact = any(clause.startswith("==") and not clause.endswith("*") for clause in versions.split(","))
    return _Line(name, frozenset(["", *extras.split(",")]), versions, is_exact)


@lru_cache(maxsize=1 << 14)
def _allows(versions: str, version: Version) -> bool:
    return not versions or _specifier(versions).contains(version, prereleases=True)


@lru_cache(maxsize=1 << 12)
def _specifier(versions: str) -> SpecifierSet:
    return SpecifierSet(versions)
