"""Going back in time: limits that hold every package as it was on a day, or as it is in a lock that worked."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple

from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.process import run_to_end
from envkit._model.releases import Release
from envkit._solver.catalog import Catalog
from envkit.diagnosis.missing import as_version
from envkit.formats.reading import read_spec
from envkit.formats.settings import upload_limit
from envkit.formats.spec import Spec
from envkit.repairs.drafts import Limit
from envkit.repairs.pythons import exact_pins
from envkit.repairs.resolving import UnresolvedError, make_resolve
from envkit.repairs.solving import Resolved, Solver

_YEARS_BACK = (1, 2, 4)  # where nothing dates the file


class Moment(NamedTuple):
    """A `day` as YYYY-MM-DD, or the `versions` of a lock. `words` finish the sentence "It ran as it was ..."."""

    words: str
    day: str = ""
    versions: Mapping[str, Version] | None = None


def good_moment(good: StrPath | date) -> Moment:
    """Read `--good`: a date, a lock, or what `pip freeze` wrote."""
    if isinstance(good, date) or not os.path.exists(good):
        try:
            limit = upload_limit(good if isinstance(good, date) else os.fspath(good))
        except ValueError:
            raise bad_input(f"--good {good}", "neither a file nor a date", "write a date like 2024-06-30") from None
        moment = datetime.now(timezone.utc) - limit if isinstance(limit, timedelta) else limit - timedelta(seconds=1)
        return Moment(f"on {moment:%Y-%m-%d}", f"{moment:%Y-%m-%d}")
    spec = read_spec(good)
    if spec.lock:
        conda = spec.lock.conda.packages if spec.lock.conda else ()
        found = {one.pypi_name: one.pypi_version for one in conda if one.pypi_name}
        found |= {name: max(versions, default=None) for name, versions in spec.lock.versions.items()}
    else:
        found = {line.name: as_version(line.pinned_version) for line in spec.requirements}
    versions = {name: version for name, version in found.items() if version}
    if not versions:
        raise bad_input(good, "it pins no package, so it does not say what worked", "name a lock, or a date")
    return Moment(f"in {os.path.basename(good)}", versions=versions)


def own_moments(spec: Spec, listings: Catalog) -> list[Moment]:
    """When the file was last committed, and when its newest pin came out."""
    committed, days = _last_commit(spec), []
    pins = exact_pins(spec)
    listings.prefetch(pins, pins)
    for name, pin in pins.items():
        days += [
            (released(r), name) for r in listings.releases(name, pin) if r.version == as_version(pin) and released(r)
        ]
    moments = [Moment(f"on {committed}, at the file's last commit", committed)] if committed else []
    return moments + [Moment(f"on {day}, when {name} came out", day) for day, name in sorted(days)[-1:]]


def later_guesses(known: Sequence[Moment], at: Resolved, users: Sequence[str], listings: Catalog) -> Iterator[Moment]:
    """When the packages that fail came out; and some years before the earliest date that is known, or before today."""
    for name in users:
        for release in listings.releases(name):
            if release.version == at.versions.get(name) and (day := released(release)):
                yield Moment(f"on {day}, when {name} came out", day)
    if not any(moment.day for moment in known):
        # The newest release stands for today, so that the answer does not hang on the clock.
        days = (released(pin.release) for pin in at.solution.pins.values() if pin.release)
        if newest := max(days, default=""):
            for years in _YEARS_BACK:
                day = str(date.fromisoformat(newest) - timedelta(days=365 * years))
                yield Moment(f"on {day}", day)


def released(release: Release) -> str:
    return min((file.uploaded[:10] for file in release.files if file.uploaded), default="")


def _last_commit(spec: Spec) -> str:
    if spec.path is None:
        return ""
    folder = spec.path.absolute().parent
    files = [str(file.absolute()) for file in spec.files if file.absolute().is_relative_to(folder)]
    command = ["git", "--literal-pathspecs", "log", "-1", "--no-show-signature", "--format=%ct", "--", *files]
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        result = run_to_end(command, cwd=folder, input=b"", capture_output=True, timeout=60)
        return f"{datetime.fromtimestamp(int(result.stdout), timezone.utc):%Y-%m-%d}"
    return ""


def holds(moment: Moment, at: Resolved, solver: Solver, why: str, *, pins_too: bool = False) -> list[Limit]:
    """A soft limit for each package that was another release then. Older releases may bring further packages."""
    start, limits, seen = at, dict[str, Limit](), set[str]()
    while fresh := sorted(at.versions.keys() - seen):
        seen.update(fresh)
        solver.listings.prefetch(fresh)
        for name in fresh:
            pin, is_pinned = at.solution.pins.get(name), start.draft.is_pinned(name)
            then = None if (pin and pin.direct) or (is_pinned and not pins_too) else _then(moment, name, start, solver)
            if then and then != start.versions.get(name):
                exact = is_pinned or then > at.versions[name]
                limits[name] = start.limit(name, f"{'==' if exact else '<='}{then}", why, soft=True)
        try:
            at = make_resolve(start.draft.adding(limits.values()), solver)
        except UnresolvedError:
            break
    # What only the lock has may be what the code imports without saying so.
    absent = sorted((moment.versions or {}).keys() - seen) if pins_too else []
    more = [
        start.limit(name, f"=={then}", why, soft=True) for name in absent if (then := _then(moment, name, at, solver))
    ]
    return [*limits.values(), *more]


def _then(moment: Moment, name: str, at: Resolved, solver: Solver) -> Version | None:
    """The release of that time or, where this Python has no wheel of it, the first later one that has."""
    usable = solver.usable(name, at.part.target)
    if moment.versions is not None:
        version = moment.versions.get(name)
        return version and next((release.version for release in usable if release.version >= version), None)
    lines = at.draft.lines(name)
    allowed = [release for release in usable if all(release.version in line.specifier for line in lines)]
    if not any(map(released, allowed)):
        return None
    out = [release for release in solver.listings.releases(name) if "" < released(release) <= moment.day]
    newest = max((release.version for release in out if not release.version.is_prerelease), default=Version("0"))
    earlier = [r.version for r in allowed if r.version <= newest and "" < released(r) <= moment.day]
    later = [r.version for r in allowed if r.version > newest]
    is_cut_off = not any(release.version == newest for release in usable)
    return later[0] if later and (is_cut_off or not earlier) else max(earlier, default=None)
