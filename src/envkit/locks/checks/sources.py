"""The sources that a lock is checked against."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from envkit._model.errors import InputError, bad_input
from envkit._model.spec import Requirement, Spec
from envkit._model.urls import Reference, local_path
from envkit.formats.formats import written_spec
from envkit.locks.readers.commands import argument, shown
from envkit.locks.readers.shape import AnyLock


@dataclass
class Sources:
    """`inherited` are the dependencies of the local projects that the sources name, such as `-e .`."""

    specs: dict[str, Spec] = field(default_factory=dict)
    inherited: tuple[Requirement, ...] = ()
    unfetched: list[str] = field(default_factory=list)
    lacks_requirements: bool = False

    def merged(self) -> Spec:
        return Spec(
            tuple(one for spec in self.specs.values() for one in spec.requirements),
            tuple(one for spec in self.specs.values() for one in spec.constraints),
        )


def read_sources(lock: AnyLock, files: Sequence[Path], extras: Sequence[str], groups: Sequence[str]) -> Sources:
    sources = Sources()
    for name in map(shown, files):
        selection = (extras or lock.extras, groups or lock.groups) if name.endswith(".toml") else ((), ())
        sources.specs[name], unfetched = written_spec(name, *selection)
        sources.unfetched += unfetched
        sources.lacks_requirements |= not all(unfetched.values())
    sources.inherited = tuple(one for project in sources.merged().requirements for one in _dependencies(project))
    return sources


def _dependencies(requirement: Requirement) -> Iterator[Requirement]:
    reference = Reference.parse(requirement.url or "")
    folder = None if reference.vcs else local_path(reference.url)
    project = folder / (reference.subdirectory or "") / "pyproject.toml" if folder else None
    if project is None or not os.path.isfile(project):
        return
    from envkit.formats.projects import conditional

    try:
        listed = written_spec(shown(project), sorted(requirement.extras))[0].requirements
    except InputError:
        return  # only its build backend can tell its dependencies
    conditions = frozenset([str(requirement.marker)] if requirement.marker else [])
    # A build passes over [tool.uv.sources], so only names and versions are held against the lock.
    yield from (conditional(one, conditions) for one in listed if not one.url)


def refuse_as_lock(path: object) -> NoReturn:
    name = str(path)
    loose = [one for one in written_spec(name)[0].requirements if not one.url and not one.pinned_version]
    reason = f": {loose[0].located} is not pinned" if loose else ""
    raise bad_input(name, f"not a lock{reason}", f"name the lock first: envkit check LOCK {argument(name)}")
