"""Resolving on top of packages that are there already, and that stay as they are."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from envkit._model.errors import EnvkitError, error_for
from envkit._model.report import Finding, Report
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_some
from envkit._solver import Unsolvable, solve
from envkit._solver.catalog import ProvidedCatalog
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec
from envkit.locks.pip import lock_pip
from envkit.locks.present import Present

# Other warnings about a present package are about the index's release of that version, which is not what is there.
_OF_A_PAIR = ("abi-mismatch", "package-clash", "cuda-mixed", "conflict", "unknown-extra")


def lock_above(
    spec: Spec, target: Target, present: Present, build_python: Path, preferred: Mapping[str, Version]
) -> Lock:
    """Lock what `spec` needs beyond `present`. A requirement that one of those does not meet is a `conflict`."""
    imposed = tuple(one for one in spec.site_constraints if one.name not in present.versions)  # pip's, for its installs
    spec = dataclasses.replace(spec, site_constraints=imposed)
    try:
        lock = lock_pip(
            spec,
            [target],
            build_python=build_python,
            preferred=preferred,
            provided=present.versions,
            described=present.metadata,
        )
    except EnvkitError as error:
        if error.report.exit_status != 1:
            raise
        clashes, alone = _clashes(spec, target, present, build_python)
        # The diagnosis knows only the indexes, which may well lack a vendor's build.
        others = [one for one in error.report.findings if one.subject not in present.versions]
        if not clashes and not any(one.severity == "error" for one in others):
            raise
    else:
        kept = (one for one in lock.report.findings if one.subject not in present.versions or one.code in _OF_A_PAIR)
        return dataclasses.replace(lock, report=Report(kept))
    if not clashes or not (alone or all(one.severity != "error" for one in others)):
        written = [_explained(name, lines, present) for name, lines in clashes.items() if not lines[0].parent]
        raise error_for(Report([*written, *others]))
    if replaced := clashes.keys() & present.replaceable:
        versions = {name: version for name, version in present.versions.items() if name not in replaced}
        return lock_above(spec, target, present._replace(versions=versions), build_python, preferred)
    raise error_for(Report(_explained(name, lines, present) for name, lines in clashes.items()))


def _clashes(
    spec: Spec, target: Target, present: Present, build_python: Path
) -> tuple[dict[str, list[Requirement]], bool]:
    """The requirements that rule out a present package, and whether the rest resolves once those are set aside."""
    found: dict[str, list[Requirement]] = {}
    with ProvidedCatalog(spec.indexes, present.versions, build_python, described=present.metadata) as catalog:
        while isinstance(outcome := solve(spec, [target], catalog, ignore=found), Unsolvable):
            unmet = {
                name: [line for line in lines if not line.specifier.contains(present.versions[name], prereleases=True)]
                for name, lines in outcome.requirements.items()
                if name in present.versions and name not in found
            }
            if not any(unmet.values()):
                return found, False
            found |= {name: lines for name, lines in unmet.items() if lines}
    return found, True


def _explained(name: str, lines: Sequence[Requirement], present: Present) -> Finding:
    version, first = present.versions[name], lines[0]
    if first.parent:
        fix = f"choose a release of {first.parent.name} that accepts {name} {version}"
    else:
        fix = f"write {name} with no version, or {name}=={version}"
    wanted = [f"{line}, which {line.origin} needs" if line.parent else line.located for line in lines]
    if version.is_prerelease and first.specifier.contains(version.base_version):
        wanted[-1] += f"\n{version} is a pre-release, and so comes before {version.base_version}."
    return present.clash(name, join_some(wanted, 3), fix)
