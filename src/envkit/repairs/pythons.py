"""Which Pythons to try, in which order, judged from the listings alone."""

from datetime import date, timedelta
from typing import NamedTuple

from envkit._interpreters import Interpreter, find_interpreter, named_version
from envkit._interpreters.finding import usual_interpreters
from envkit._model.errors import EnvkitError
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._solver.catalog import Catalog
from envkit.compatibility.nearest import RELEASED_PYTHONS
from envkit.diagnosis.releases import allowed
from envkit.environments.pythons import OLDEST_MINOR
from envkit.formats.spec import Spec
from envkit.repairs.solving import comes_ready

_WHEELS_LAG = timedelta(days=180)  # after a Python's release, until most projects have wheels for it
_CURRENT_AT_ONCE = 3


class Candidate(NamedTuple):
    """A Python, which has to be fetched if it has no `interpreter`. The lines of its `misfits` must change."""

    target: Target
    interpreter: Interpreter | None
    is_default: bool = False
    is_of_its_time: bool = False
    misfits: frozenset[str] = frozenset()

    @property
    def minor(self) -> str:
        return f"3.{self.target.python_version.minor}"


def exact_pins(spec: Spec) -> dict[str, str]:
    return {line.name: pin for line in spec.requirements if (pin := line.pinned_version)}


def default_python(spec: Spec) -> Interpreter | None:
    """What `ensure` would take."""
    try:
        return find_interpreter(spec.python, requires_python=spec.requires_python)
    except EnvkitError:
        return None


def ranked_pythons(spec: Spec, listings: Catalog, day: str, *, fetch: bool) -> list[Candidate]:
    """Fewest misfits first. Among equals: the one that `ensure` takes, those that are here, the nearest to `day`."""
    default = default_python(spec)
    here = {one.version.minor: one for one in [*reversed(usual_interpreters()), *filter(None, [default])]}
    found = [Candidate(one.target, one, one is default) for one in here.values()]
    released = (p.minor for p in RELEASED_PYTHONS if p.implementation == "cpython" and not p.free_threaded)
    found += [Candidate(Target(f"3.{minor}"), None) for minor in sorted({*released} - here.keys()) if fetch]
    asked = named_version(spec.python) if spec.python else None
    then = asked.minor if asked else _newest_minor_on(day) if day else max(here, default=OLDEST_MINOR)
    listings.prefetch((line.name for line in spec.requirements if not line.url), exact_pins(spec))

    def judged(one: Candidate) -> Candidate:
        is_of_its_time = one.target.python_version.minor > then - _CURRENT_AT_ONCE
        return one._replace(is_of_its_time=is_of_its_time, misfits=_misfits(spec, one.target, listings))

    def rank(one: Candidate) -> tuple[int, ...]:
        minor = one.target.python_version.minor
        return len(one.misfits), not one.is_default, one.interpreter is None, abs(minor - then), minor > then

    return sorted((judged(one) for one in found if _is_allowed(one, spec)), key=rank)


def _is_allowed(candidate: Candidate, spec: Spec) -> bool:
    version = candidate.target.python_version
    return version.minor >= OLDEST_MINOR and (not spec.requires_python or version.full in spec.requires_python)


def _newest_minor_on(day: str) -> int:
    """Since 3.8, of October 2019, a minor version has come out each October."""
    moment = date.fromisoformat(day) - _WHEELS_LAG
    return moment.year - 2011 - (moment.month < 10)


def _misfits(spec: Spec, target: Target, listings: Catalog) -> frozenset[str]:
    limits: dict[str, list[Requirement]] = {}
    for line in (line for line in spec.requirements if not line.url and line.applies_to(target)):
        limits.setdefault(line.name, []).append(line)
    for line in (line for line in spec.constraints if line.name in limits and line.applies_to(target)):
        limits[line.name].append(line)

    def fits(name: str) -> bool:
        releases = allowed(listings.releases(name, limits[name][0].pinned_version), limits[name])
        return any(comes_ready(release, target, listings.settings) for release in releases)

    return frozenset(name for name in limits if not fits(name))
