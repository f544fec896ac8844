"""What release dates add to a cause: which suspect moved, which way, and the bound that undoes it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from envkit._faults.causes import Cause, Cure, Downgrade, Kind, Require, Upgrade
from envkit._faults.dependencies import undated_cures
from envkit._faults.evidence import Package

DATED_KINDS = (Kind.MOVED, Kind.FRAMEWORK_ABI, Kind.NUMPY_TOO_OLD)

# By project: each release, with the day of its first upload as YYYY-MM-DD.
History = Mapping[str, Mapping[Version, str]]


class Boundary(NamedTuple):
    """The release that `added` what was sought, or else the first that lacks it again."""

    version: Version
    added: bool


def with_dates(cause: Cause, history: History) -> Cause:
    """Put first the suspects that changed since their user came out, and bound the first as it was then."""
    user = cause.user
    day = user and _released(user, history)
    if cause.kind not in DATED_KINDS or not user or not day or not cause.suspects:
        return cause
    then = {suspect.name: _newest_on(day, history.get(suspect.name, {})) for suspect in cause.suspects}
    moves = {suspect.name: _distance(then[suspect.name], version_of(suspect)) for suspect in cause.suspects}
    suspects: Sequence[Package] = cause.suspects
    if "unranked" in cause.facts:
        suspects = sorted(suspects, key=lambda suspect: -abs(moves[suspect.name]))
    elif len(suspects) > 1:
        suspects = sorted(suspects, key=lambda suspect: bool(suspect.version) and not moves[suspect.name])
    suspect = suspects[0]
    old, move = then[suspect.name], moves[suspect.name]
    cures = undated_cures(suspect, user) if cause.kind is Kind.MOVED else cause.cures
    facts = dict(cause.facts)
    if old and (move or not suspect.version):
        why = f"as when {user} came out"
        bound = Require(
            suspect.name,
            f">={old.major}.{old.minor}" if move < 0 else f"<{_next_series(old, history[suspect.name])}",
            why,
        )
        cures = (bound, *_besides(cures, suspect, user, too_old=move < 0))
        facts |= {"day": day, "then": str(old)}
    return dataclasses.replace(cause, culprit=suspect.name, suspects=tuple(suspects), cures=cures, facts=facts)


def with_boundary(cause: Cause, boundary: Boundary) -> Cause:
    """Add the exact release in which what was sought came or went."""
    suspect, short = cause.suspects[0], str(boundary.version).removesuffix(".0").removesuffix(".0")
    bound = Require(suspect.name, f">={short}" if boundary.added else f"<{short}", f"those have {cause.sought}")
    dated = [
        cure
        for cure in cause.cures
        if isinstance(cure, Require) and not boundary.added and cure.specifier[0] == "<"
        if Version(cure.specifier[1:]) < boundary.version
    ]
    # Where the suspect has broken with its past more than once since then, other names will have gone too.
    old = Version(cause.facts.get("then", "0"))
    is_near = boundary.version <= Version(f"{old.major + 1}" if old.major else f"0.{old.minor + 1}")
    cures = (
        *([bound, *dated] if is_near else [*dated, bound]),
        *_besides(cause.cures, suspect, cause.user, too_old=boundary.added),
    )
    facts = {**cause.facts, "added" if boundary.added else "removed": str(boundary.version)}
    return dataclasses.replace(cause, cures=cures, facts=facts)


def _besides(cures: Sequence[Cure], suspect: Package, user: Package | None, *, too_old: bool) -> list[Cure]:
    """The cures that a bound on the suspect leaves standing."""
    kept = [cure for cure in cures if not isinstance(cure, Require | Upgrade | Downgrade)]
    return [*kept, *([Downgrade(user.name) if too_old else Upgrade(user.name)] if user and not kept else [])]


def version_of(package: Package) -> Version | None:
    try:
        return Version(Version(package.version or "").public)
    except (InvalidVersion, ValueError):
        return None


def _released(package: Package, history: History) -> str | None:
    version = version_of(package)
    return history.get(package.name, {}).get(version) if version else None


def _newest_on(day: str, releases: Mapping[Version, str]) -> Version | None:
    return max((v for v, released in releases.items() if released <= day and not v.is_prerelease), default=None)


def _distance(old: Version | None, new: Version | None) -> int:
    """2 for a step that may break by the rules of versioning, 1 for a new series, and negative for a step back."""
    if old is None or new is None or (old.major, old.minor) == (new.major, new.minor):
        return 0
    return (2 if old.major != new.major or not new.major else 1) * (1 if new > old else -1)


def _next_series(old: Version, versions: Iterable[Version]) -> str:
    later = [(each.major, each.minor) for each in versions if (each.major, each.minor) > (old.major, old.minor)]
    return "{}.{}".format(*min(later, default=(old.major, old.minor + 1))).removesuffix(".0")
