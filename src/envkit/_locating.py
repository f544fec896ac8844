"""Finding the files of a lock that gives no addresses. Each is looked for only where the lock ties it."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from packaging.pylock import Package, PackageSdist, PackageWheel
from packaging.specifiers import SpecifierSet

from envkit._model.conda import CondaPackage
from envkit._model.errors import bad_input, failure
from envkit._model.indexes import MAIN_INDEX, Index, IndexSettings, Tie
from envkit._model.releases import File
from envkit._model.report import Finding, Report
from envkit._model.secrets import redact, storable_url
from envkit._model.target import Target
from envkit._model.text import join_some, join_words
from envkit._model.urls import local_path
from envkit.compatibility.tags import fits
from envkit.formats.detection import Format
from envkit.formats.lock import EVERY, Lock
from envkit.formats.packages import noted
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

# By package, the rows of its files; and under `_CONDA`, those of conda's packages. It is plain data, to be kept.
Found = dict[str, list[Any]]

_CONDA = " conda"
_MOST_NAMED = 5


class Unlocated(NamedTuple):
    """What a lock selects for a target, and gives no address for."""

    packages: Sequence[Package]
    conda: Sequence[CondaPackage]
    channels: Sequence[str]
    target: Target

    @classmethod
    def of(cls, lock: Lock, spec: Spec, target: Target) -> "Unlocated | None":
        selection = lock.select(target, extras=spec.extras, groups=spec.groups, strict=False)
        packages = [one for one in selection if not has_address(one)]
        conda = [one for one in selection.conda if not one.has_address]
        if selection.gaps or not (packages or conda):
            return None  # whoever selects again says what the gaps are
        if lock.origin.format is Format.PINNED:  # which has lost the file's index options
            raise bad_input(lock.name, "as a Lock, it does not say where its packages are", "pass the file's path")
        return cls(packages, conda, lock.conda.channels if lock.conda and conda else (), selection.target)

    def meaning(self, settings: IndexSettings) -> tuple[object, ...]:
        """All that decides what `look_up` finds."""
        tied = _tied(self.packages, settings)
        sources = ([redact(index.url) for index in tied.sources_for(one.name)] for one in self.packages)
        wanted = (
            (one.name, str(one.version), _named(one), sorted(_promised(one)), repr(one.tool)) for one in self.packages
        )
        conda = [(str(one), one.channel, one.platform) for one in self.conda]
        return [*wanted], [*sources], conda, [*self.channels], self.target.python, self.target.platform


def locate(spec: Spec, target: Target, *, unnamed_only: bool = False) -> Spec:
    """The spec, with an address for each file that its lock selects on `target`, or for those that it does not name."""
    if unnamed_only and spec.lock and spec.lock.origin.format not in (Format.PIPFILE_LOCK, Format.CONDA_LIST):
        return spec
    unlocated = spec.lock and Unlocated.of(spec.lock, spec, target)
    if spec.lock is None or not unlocated:
        return spec
    return dataclasses.replace(spec, lock=with_files(spec.lock, unlocated, look_up(unlocated, spec.indexes)))


def has_address(package: Package) -> bool:
    file = package.wheels[0] if package.wheels else package.sdist
    return bool(package.vcs or package.directory or package.archive or (file and (file.url or file.path)))


def look_up(unlocated: Unlocated, settings: IndexSettings) -> Found:
    """Ask the indexes and channels. The error names every package that is not there as the lock has it."""
    found: Found = {}
    if unlocated.conda:
        from envkit._conda.channels import find_builds

        found[_CONDA] = [*find_builds(unlocated.conda, unlocated.channels, settings)]
    if not unlocated.packages:
        return found
    from envkit._solver.catalog import Catalog

    logger.info("Looking up the files of the lock")
    findings = []
    with Catalog(_tied(unlocated.packages, settings)) as catalog:
        catalog.prefetch(package.name for package in unlocated.packages)
        for package in unlocated.packages:
            releases = [one for one in catalog.releases(package.name) if one.version == package.version]
            listed = [file for release in releases for file in release.files]
            if name := _named(package):
                files = [file for file in listed if file.filename == name and _may_be(file, _promised(package))][:1]
            else:
                # Where an index lists no hashes, each file must be fetched to tell, so only usable ones are.
                usable = [file for file in listed if file.sha256 or fits(file, unlocated.target)]
                usable = [file for file in usable if not (file.tags and noted(package, "no-binary"))]
                usable = usable if _promised(package) else [one for one in usable if one in releases[0].files]
                files = catalog.matching(usable, _promised(package)) if _promised(package) else catalog.hashed(usable)
            found[package.name] = [*{file.filename: file for file in reversed(files)}.values()]
            if not files:
                findings.append(_not_found(package, listed, catalog.settings))
    Report(findings).raise_for_errors()
    if unhashed := [package.name for package in unlocated.packages if not _promised(package)]:
        message = f"the lock has no hash of {join_some(unhashed, _MOST_NAMED)}"
        if settings.require_hashes:
            raise failure("hash-missing", unhashed[0], f"{message}, and hashes are required")
        logger.warning("The index is trusted for these files: %s", message)
    return found


def with_files(lock: Lock, unlocated: Unlocated, found: Mapping[str, Sequence[Any]]) -> Lock:
    """The lock with what `look_up` found, in place of its own entries."""
    wanted = {(one.name, one.version, one.index): one for one in unlocated.packages}

    def completed(entry: Package) -> Package:
        selected = None if has_address(entry) else wanted.get((entry.name, entry.version, entry.index))
        return _with_files(entry, selected, [File(*row) for row in found[entry.name]]) if selected else entry

    pylock, conda = dataclasses.replace(lock.pylock, packages=[*map(completed, lock.pylock.packages)]), lock.conda
    if conda and unlocated.conda:
        conda = dataclasses.replace(conda, packages=[CondaPackage(*row) for row in found[_CONDA]])
    return dataclasses.replace(lock, pylock=pylock, conda=conda)


def _with_files(entry: Package, selected: Package, files: Sequence[File]) -> Package:
    own = selected.wheels[0] if selected.wheels else selected.sdist

    def fields(file: File) -> dict[str, Any]:
        path = local_path(file.url)
        place = {"path": str(path)} if path else {"url": file.url}
        return {"name": file.filename, **place, "hashes": {**file.hashes, **(own.hashes if own else {})}}

    pythons = {file.requires_python for file in files}
    try:
        allowed = SpecifierSet(pythons.pop() or "") if len(pythons) == 1 and not own else None
    except ValueError:
        allowed = None
    return dataclasses.replace(
        entry,
        requires_python=allowed or None,
        wheels=[PackageWheel(**fields(file)) for file in files if file.tags] or None,
        sdist=next((PackageSdist(**fields(file)) for file in files if not file.tags), None),
    )


def _tied(packages: Sequence[Package], settings: IndexSettings) -> IndexSettings:
    """Settings under which each package is looked for on its own index, however new its files are.

    A find-links location is asked too, for a package of the public index or under --no-index, since the lock's hash
    tells whether a file there is the same one.
    """
    declared: dict[Index, None] = {}
    ties = []
    for package in packages:
        urls = [package.index or MAIN_INDEX, *sorted(noted(package, "indexes"))]
        if EVERY in urls:
            continue
        links = settings.find_links if _promised(package) and (settings.no_index or not package.index) else ()
        indexes = [Index(url, f" {storable_url(url)}", flat=True) for url in links]
        indexes += [_index(url) for url in urls]
        declared |= dict.fromkeys(indexes)
        ties += [Tie(package.name, index.name) for index in indexes]
    return dataclasses.replace(
        settings, declared=(*declared, *settings.declared), ties=tuple(ties), exclude_newer=None, package_cutoffs=()
    )


def _index(url: str) -> Index:
    """To Poetry, a source that is one page is a list of links."""
    return Index(url, f" {storable_url(url)}", flat=url.endswith((".html", ".htm")))


def _named(package: Package) -> str | None:
    file = package.wheels[0] if package.wheels else package.sdist
    return file.filename if file else None


def _promised(package: Package) -> frozenset[str]:
    file = package.wheels[0] if package.wheels else package.sdist
    return frozenset(f"{name}:{digest}" for name, digest in file.hashes.items()) if file else noted(package, "hashes")


def _may_be(file: File, promised: frozenset[str]) -> bool:
    """Whether the listing's hashes agree with the lock's. The file itself is checked when it is downloaded."""
    pairs = (one.partition(":")[::2] for one in promised)
    return all(file.hashes.get(name, digest).lower() == digest.lower() for name, digest in pairs)


def _not_found(package: Package, listed: Sequence[File], settings: IndexSettings) -> Finding:
    name, pinned = _named(package), f"{package.name}=={package.version}"
    where = join_words([storable_url(index.url) for index in settings.sources_for(package.name)], "or")
    again = "if it was meant to change, lock again"
    if package.version is None:
        message = f"the lock has no version of {package.name}, which this machine needs"
        return Finding("lock-uncovered", "error", package.name, message, ("lock again on a machine like this one",))
    if not where:
        message = f"the lock does not say where {pinned} is, and no index may be asked"
        return Finding("no-such-project", "error", package.name, message, ("offer its file with --find-links",))
    if not listed:
        message = f"{where} has no {pinned}\nThe lock ties it there, so no other index was asked."
        return Finding(
            "no-such-version", "error", package.name, message, ("check that index's address and login", again)
        )
    if name and name not in {file.filename for file in listed}:
        return Finding(
            "no-such-file", "error", package.name, f"{where} has {pinned}, and not its file {name}", (again,)
        )
    message = f"{name or f'every file of {pinned}'} at {where} has another hash than the lock records"
    return Finding("hash-mismatch", "error", package.name, message, (again,))
