"""Turning the solver's pins into a lock's entries, with their files and hashes."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model.errors import failure
from envkit._model.releases import SOURCE_ARCHIVES, Direct, File, Release
from envkit._model.report import Finding, Report
from envkit._model.secrets import storable_link, storable_url
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.urls import Reference, local_path
from envkit._solver import Pin
from envkit._solver.catalog import Catalog
from envkit._solver.ranking import usable_wheels
from envkit.compatibility.packages import predates_numpy_2
from envkit.compatibility.tags import best_wheel, fits
from envkit.formats.spec import Spec
from envkit.locks import markers


def lock_entries(pins: Sequence[Pin], spec: Spec, targets: Sequence[Target], catalog: Catalog) -> list[Package]:
    promised = [_promised_hashes(pin, [*pin.required_by, *spec.constraints]) for pin in pins]
    if catalog.settings.require_hashes:
        own = spec.folder and spec.folder.as_uri()  # the project is added to its requirements, and has no file to hash
        lacking = (pin for pin, hashes in zip(pins, promised, strict=True) if not hashes)
        Report(
            _unhashed(pin) for pin in lacking if not (pin.direct and pin.direct.requirement.url == own)
        ).raise_for_errors()
    chosen = [_choose_files(pin, hashes, catalog) for pin, hashes in zip(pins, promised, strict=True)]
    hashed = {file.url: file for file in catalog.hashed(file for files in chosen for file in files)}
    needs: dict[str, set[str]] = {}
    for pin in pins:
        for parent in (one.parent for one in pin.required_by if one.parent and one.parent.name != pin.name):
            needs.setdefault(parent.name, set()).add(pin.name)
    return [
        _entry(pin, [hashed[file.url] for file in files], sorted(needs.get(pin.name, ())), targets, catalog)
        for pin, files in zip(pins, chosen, strict=True)
    ]


def _promised_hashes(pin: Pin, requirements: Iterable[Requirement]) -> set[str]:
    return {digest.lower() for each in requirements if each.name == pin.name for digest in each.hashes}


def _unhashed(pin: Pin) -> Finding:
    message = f"{pin} (needed by {pin.required_by[0].origin}) has no --hash, and other requirements have one"
    return Finding("hash-missing", "error", pin.name, message, ("add its hash, or lock with `envkit lock`",))


def _choose_files(pin: Pin, promised: set[str], catalog: Catalog) -> list[File]:
    if pin.release:
        wheels = usable_wheels(pin.release) if catalog.settings.allows_wheels(pin.name) else ()
        sdist = pin.release.sdist if catalog.settings.allows_source(pin.name) else None
        offered = [file for file in (*wheels, sdist) if file and any(fits(file, target) for target in pin.targets)]
    elif pin.direct and pin.direct.file:
        offered = [pin.direct.file]
    else:
        return []
    if promised:
        offered = catalog.matching(offered, promised)
    chosen: dict[File, None] = {}
    for group in markers.alike(pin.targets):
        # Like machines share the wheel that suits the oldest of them, so that their fingerprints agree.
        shared: list[File] = []
        for target in sorted(group, key=lambda target: (target.system.version or (0, 0), target.pip or "99")):
            file = best_wheel(shared, target) or best_wheel((file for file in offered if file.tags), target)
            file = file or next((file for file in offered if not file.tags), None)
            if file is None:
                message = f"no file of {pin} for {target} has a hash that {pin.required_by[0].origin} allows"
                fix = "if the hashes were made on another platform, add this one's; if not, the file has been changed"
                raise failure("hash-mismatch", pin.name, message, fix)
            shared += [file] if file.tags else []
            chosen[file] = None
    return sorted(chosen, key=lambda file: file.filename)


def _entry(
    pin: Pin, files: Sequence[File], needs: Sequence[str], targets: Sequence[Target], catalog: Catalog
) -> Package:
    source = _direct_source(pin.direct, files) if pin.direct else _index_source(pin.release, files, catalog)
    return Package(
        name=canonicalize_name(pin.name),
        # A source tree's version may change under the lock, so the standard leaves it out.
        version=pin.version if files or "vcs" in source else None,
        marker=markers.separating(pin.targets, targets),
        requires_python=_specifier(pin.metadata.requires_python if pin.metadata else None),
        dependencies=[{"name": name} for name in needs] or None,
        **source,
    )


def _specifier(text: str | None) -> SpecifierSet | None:
    try:
        return SpecifierSet(text) if text else None
    except InvalidSpecifier:
        return None


def _index_source(release: Release | None, files: Sequence[File], catalog: Catalog) -> dict[str, Any]:
    index = release.source if release and release.source in catalog.index_addresses else None
    files = [file._replace(url=storable_link(file.url)) for file in files]
    return {
        "index": None if index is None or index.startswith("file:") else index,
        "wheels": [_wheel(file) for file in files if file.tags] or None,
        "sdist": next(
            (PackageSdist(name=_sdist_name(file), **_located(file)) for file in files if not file.tags), None
        ),
    }


def _wheel(file: File) -> PackageWheel:
    """A compiled wheel from before NumPy 2 keeps its date, so that the lock alone can warn of it."""
    try:
        dated = datetime.fromisoformat(f"{file.uploaded:.19}+00:00") if predates_numpy_2(file) else None
    except ValueError:
        dated = None  # the index's own fault, and no reason to refuse the file
    return PackageWheel(name=file.filename, upload_time=dated, **_located(file))


def _sdist_name(sdist: File) -> str:
    """The standard allows only `.tar.gz` and `.zip` here. The address keeps the true name, and a tar tells its kind."""
    suffix = next(filter(sdist.filename.endswith, SOURCE_ARCHIVES))
    return sdist.filename if suffix == ".zip" else sdist.filename.removesuffix(suffix) + ".tar.gz"


def _direct_source(direct: Direct, files: Sequence[File]) -> dict[str, Any]:
    reference = Reference.parse(direct.requirement.url or "")
    subdirectory = reference.subdirectory
    if files:
        return {"archive": PackageArchive(subdirectory=subdirectory, **_located(files[0]))}
    if reference.vcs:
        url, commit = storable_url(reference.url), direct.commit or ""
        vcs = PackageVcs(
            type=reference.vcs,
            url=url,
            requested_revision=reference.revision,
            commit_id=commit,
            subdirectory=subdirectory,
        )
        return {"vcs": vcs}
    path, editable = str(local_path(reference.url)), direct.requirement.editable or None
    return {"directory": PackageDirectory(path=path, editable=editable, subdirectory=subdirectory)}


def _located(file: File) -> dict[str, Any]:
    path = local_path(file.url)
    return {
        "path": str(path) if path else None,
        "url": None if path else storable_url(file.url),
        # `check` needs the kind of hash that the source gives.
        "hashes": {name: digest for name, digest in file.hashes.items() if name in ("sha256", "sha384", "sha512")},
    }
