"""Which of a project's releases a target can install, judged from the listing alone."""

from collections.abc import Iterable, Sequence

from envkit._model.indexes import IndexSettings
from envkit._model.releases import File, Release
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._solver.ranking import is_yanked, usable_wheels
from envkit.compatibility.mismatch import Mismatch, why_unfit
from envkit.compatibility.tags import fits


def allowed(releases: Iterable[Release], limits: Sequence[Requirement]) -> list[Release]:
    """The releases that every limit allows. A yanked one counts only for an exact pin."""
    pinned = any(limit.pinned_version for limit in limits)
    return [
        release
        for release in releases
        if all(limit.specifier.contains(release.version, prereleases=True) for limit in limits)
        and (pinned or not is_yanked(release))
    ]


def finals(releases: Sequence[Release]) -> list[Release]:
    """Newest first, without pre-releases unless there is nothing else."""
    ordered = sorted(releases, key=lambda release: release.version, reverse=True)
    return [release for release in ordered if not release.version.is_prerelease] or ordered


def permitted_files(release: Release, settings: IndexSettings) -> list[File]:
    """The files that --only-binary and --no-binary leave."""
    wheels = usable_wheels(release) if settings.allows_wheels(release.name) else ()
    return [*wheels, *([release.sdist] if release.sdist and settings.allows_source(release.name) else [])]


def has_wheel(release: Release, target: Target) -> bool:
    return any(fits(wheel, target) for wheel in usable_wheels(release))


def installable(release: Release, target: Target, settings: IndexSettings) -> bool:
    """Whether a wheel fits, or the source archive may be built."""
    return any(fits(file, target) for file in permitted_files(release, settings))


def nearest_miss(
    releases: Sequence[Release], target: Target, settings: IndexSettings
) -> tuple[Release, Mismatch] | None:
    """The release that the smallest change to the target would give a wheel, or else a source archive."""
    owners = {file: release for release in finals(releases) for file in permitted_files(release, settings)}
    mismatch = why_unfit([file for file in owners if file.tags] or list(owners), target)
    if mismatch is None:
        return None
    return next(release for file, release in owners.items() if file.filename == mismatch.filename), mismatch
