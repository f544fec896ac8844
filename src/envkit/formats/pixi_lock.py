"""pixi.lock, in its formats 4 to 7. Each of its environments is a lock of its own, chosen as a group."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.conda import ARCHIVE_NAME, PLATFORMS, CondaPackage, CondaSection, dependency_table, platform_marker
from envkit._model.errors import bad_input
from envkit._model.indexes import default_index
from envkit._model.releases import SOURCE_ARCHIVES
from envkit._model.secrets import storable_url
from envkit._model.spec import Requirement, name_in
from envkit._model.text import join_words
from envkit._model.urls import Reference, local_path, url_filename
from envkit.formats import yaml_text
from envkit.formats.addresses import is_url
from envkit.formats.commands import in_folder, shown
from envkit.formats.detection import InputFile, open_input
from envkit.formats.document import Document
from envkit.formats.folder import Folder
from envkit.formats.lock import Lock, Origin
from envkit.formats.locked import locked_spec
from envkit.formats.packages import filename_in, note
from envkit.formats.parts import Parts
from envkit.formats.pixi_toml import DEFAULT, Manifest
from envkit.formats.pylock import new_pylock
from envkit.formats.requirements_txt import Reader
from envkit.formats.spec import Spec

Table = Mapping[str, Any]
Records = Mapping[tuple[str, str], Table]

_FORMATS = range(4, 8)
_KINDS = ("conda", "pypi", "conda_source")


def read_lock(file: InputFile) -> Lock:
    data: Any = yaml_text.load(file.text, file.name)
    if not isinstance(data, dict):
        raise ValueError("it is no table of `version`, `environments` and `packages`")
    if (version := int(data["version"])) not in _FORMATS:
        fix = "upgrade envkit" if version > _FORMATS[-1] else "write it anew: pixi lock"
        raise bad_input(file.name, f"its format is version {version}, and envkit reads 4 to {_FORMATS[-1]}", fix)
    records = {_identity(record): record for record in data["packages"]}
    subdirs = {one["name"]: one.get("subdir", one["name"]) for one in data.get("platforms", ())}
    document, locks = _manifest_beside(file.path), dict[str, Lock]()
    for name, environment in {DEFAULT: {}, **data["environments"]}.items():
        origin = Origin(
            file.format,
            file.name if name == DEFAULT else f"the environment {name} of {file.name}",
            file.path,
            in_folder("pixi lock", "--manifest-path", file.path),
            [_manifest_path(file.path)],
            groups=[name],
        )
        listed: dict[str, Sequence[Table]] = {}
        for platform, entries in environment.get("packages", {}).items():
            listed.setdefault(subdirs.get(platform, platform), entries)
        listed = {subdir: entries for subdir, entries in listed.items() if subdir in PLATFORMS}
        channels = [str(one["url"]).rstrip("/") for one in environment.get("channels", ())]
        lock = _environment(listed, records, channels, _manifest(document, name), origin)
        tool = {"pixi": {"indexes": _plain(environment.get("indexes", ()))}}
        locks[canonicalize_name(name)] = dataclasses.replace(lock, pylock=dataclasses.replace(lock.pylock, tool=tool))
    pylock = dataclasses.replace(locks[DEFAULT].pylock, dependency_groups=sorted(locks))
    return dataclasses.replace(locks[DEFAULT], pylock=pylock, environments=locks)


def read_project_lock(file: InputFile, folder: Folder, parts: Parts) -> Spec:
    return locked_spec(Lock.parse(file).environment([*parts.extras, *parts.groups]), parts, folder.path)


def read_settings(lock: Lock, reader: Reader) -> list[Path]:
    if manifest := _manifest(_manifest_beside(lock.base / "pixi.lock"), *lock.origin.groups):
        manifest.read_settings(reader)
    return [lock.base / "pixi.toml", lock.base / "pyproject.toml"]


def changed_environments(locks: Mapping[str, Lock], file: InputFile) -> dict[str, str]:
    """The environments that only one side has, or that have other indexes; each with words that follow the lock."""
    document = Document.of(file)
    declared: set[str] = {*map(canonicalize_name, Manifest(document).environments)}
    changes = {name: f"lacks the environment {name} of {file.name}" for name in declared - locks.keys()}
    changes |= {name: f"has the environment {name}, and {file.name} does not" for name in locks.keys() - declared}
    for name in declared & locks.keys():
        manifest, pylock = Manifest(document, name), locks[name].pylock
        urls = [manifest.option("index-url") or default_index(), *(manifest.option("extra-index-urls") or ())]
        locked, wanted = _plain((pylock.tool or {})["pixi"]["indexes"]), _plain(urls)
        if pylock.packages and locked and locked != wanted:
            changes[name] = (
                f"made the environment {name} from {join_words(locked)}, and {file.name} has {join_words(wanted)}"
            )
    return dict(sorted(changes.items()))


def _plain(urls: Sequence[object]) -> list[str]:
    return sorted({storable_url(str(url)).rstrip("/") for url in urls})


def _manifest_path(lock: Path) -> Path:
    own, project = lock.with_name("pixi.toml"), lock.with_name("pyproject.toml")
    return project if os.path.isfile(project) and not os.path.isfile(own) else own


def _manifest_beside(lock: Path) -> Document | None:
    if not os.path.isfile(path := _manifest_path(lock)):
        return None
    file = open_input(shown(path))
    return Document.of(file)


def _manifest(document: Document | None, name: str) -> Manifest | None:
    return Manifest(document, name) if document and name in Manifest(document).environments else None


def _identity(entry: Table) -> tuple[str, str]:
    """The kind and the location, which is how an environment refers to a package."""
    if "kind" in entry:  # before format 6
        return entry["kind"], entry.get("url") or entry["path"]
    for kind in _KINDS:
        if kind in entry:
            return kind, entry[kind]
    raise ValueError("a package is neither conda's nor pypi's")


def _environment(
    listed: Mapping[str, Sequence[Table]],
    records: Records,
    channels: list[str],
    manifest: Manifest | None,
    origin: Origin,
) -> Lock:
    assert origin.path
    base, conda, pip, refusals, topmost = origin.path.parent, [], [], dict[str, str](), dict[str, None]()
    if not listed:
        refusals = dict.fromkeys(PLATFORMS, "That environment is empty; choose another with --group.")
    for subdir, entries in listed.items():
        found = [(*identity, _record(records, identity)) for identity in map(_identity, entries)]
        present = {name_in(record["name"]) for kind, _, record in found if kind == "pypi"}
        present |= {name for _, _, record in found for name in _provided(record)}
        for kind, location, record in found:
            if kind == "pypi":
                package = _pip_package(location, record, _editable(manifest, subdir))
                lacking = note(lacking_extras=_lacking_extras(record, present))
                pip.append(dataclasses.replace(package, marker=Marker(platform_marker(subdir)), tool=lacking))
            elif kind == "conda" and ARCHIVE_NAME.fullmatch(filename_in(location)):
                conda.append(_conda_package(location, record, base)._replace(platform=subdir))
            else:
                if project := _python_project(location, record, base):
                    pip.append(dataclasses.replace(project, marker=Marker(platform_marker(subdir))))
                else:
                    refusals[subdir] = (
                        f"It has the conda package at {location} built from source, which only pixi can do."
                    )
                origin = dataclasses.replace(origin, sources=())  # and only a build would tell what it needs
        if not any(package.name == "python" and package.platform == subdir for package in conda):
            refusals.setdefault(subdir, "It has no python, and envkit builds only environments that have one.")
        wheels = [record for kind, _, record in found if kind == "pypi"]
        needed = {name_in(line) for record in wheels for line in record.get("requires_dist", ())}
        topmost |= dict.fromkeys(sorted({name_in(record["name"]) for record in wheels} - needed))
    variables = {subdir: manifest.plain_variables(subdir) for subdir in listed} if manifest else {}
    section = CondaSection(conda, channels, dict.fromkeys(listed, ""), refusals=refusals, variables=variables)
    origin = dataclasses.replace(origin, requirements=[*map(Requirement, topmost)])
    return Lock(new_pylock(pip, dependency_groups=[*origin.groups]), base, conda=section, origin=origin)


def _python_project(location: str, record: Table, base: Path) -> Package | None:
    """A folder of pure Python that pixi would wrap as a conda package. Its dependencies are in the lock already."""
    is_pure = "noarch" in (record.get("subdir"), (record.get("variants") or {}).get("target_platform"))
    if is_url(location) or not is_pure or not os.path.isfile(base / location / "pyproject.toml"):
        return None
    name = canonicalize_name(record.get("name", ""))
    return Package(name=name, directory=PackageDirectory(path=location, editable=True)) if name else None


def _record(records: Records, identity: tuple[str, str]) -> Table:
    if identity not in records and identity[0] != "conda_source":
        raise ValueError(f"an environment lists {filename_in(identity[1])}, and `packages` does not describe it")
    return records.get(identity, {})


def _provided(record: Table) -> list[str]:
    """The names that a conda package may have on PyPI."""
    own = filename_in(record.get("conda") or record.get("url") or "").rsplit("-", 2)[0]
    return [name_in(name) for name in (own, *(purl.partition("/")[2] for purl in record.get("purls") or ()))]


def _lacking_extras(record: Table, present: Set[str]) -> list[str]:
    """The extras that need a package on every machine, which the environment does not have."""
    tests = (
        re.fullmatch(r"""([^;]*); *extra == ["']([\w.-]+)["']""", line) for line in record.get("requires_dist", ())
    )
    return [*{canonicalize_name(test[2]) for test in tests if test and name_in(test[1]) not in present}]


def _editable(manifest: Manifest | None, subdir: str) -> set[str]:
    """From format 7 on, only the manifest says which folders are editable."""
    tables = manifest.tables(subdir, "pypi-dependencies") if manifest else ()
    entries = (item for table in tables for item in table.items())
    return {canonicalize_name(name) for name, entry in entries if isinstance(entry, dict) and entry.get("editable")}


def _hashes(record: Table, name: str) -> dict[str, str]:
    hashes = {kind: record[kind].lower() for kind in ("sha256", "md5") if kind in record}
    if not all(re.fullmatch(f"[0-9a-f]{{{32 if kind == 'md5' else 64}}}", hashes[kind]) for kind in hashes):
        raise ValueError(f"{name} has no whole hash")
    return hashes


def _conda_package(location: str, record: Table, base: Path) -> CondaPackage:
    url = location if is_url(location) else Path(os.path.normpath(base / location)).as_uri()
    name, version, _ = url_filename(url).rsplit("-", 2)
    if not (hashes := _hashes(record, name)):
        raise ValueError(f"{name} has no hash")
    depends = dependency_table(record.get("depends", ()))
    return CondaPackage(name, version, url, hashes.get("sha256", ""), hashes.get("md5", ""), depends)


def _pip_package(location: str, record: Table, editable: set[str]) -> Package:
    name = canonicalize_name(record["name"])
    is_direct, location = location.startswith("direct+"), location.removeprefix("direct+")
    reference = Reference.parse(location) if is_url(location) else Reference(location)
    path = local_path(reference.url) if is_url(location) else Path(location)
    filename, hashes, inside = filename_in(reference.url), _hashes(record, name), reference.subdirectory
    place: dict[str, Any] = {"path": str(path)} if path else {"url": reference.url}
    source: dict[str, Any]
    if reference.vcs:
        source = {"vcs": _repository(location)}
    elif path and not filename.endswith((".whl", *SOURCE_ARCHIVES)):
        is_editable = name in editable or record.get("editable") == "true"
        return Package(name=name, directory=PackageDirectory(path=str(path), editable=is_editable))
    elif is_direct or (path and "index" not in record):
        source = {"archive": PackageArchive(**place, hashes=hashes, subdirectory=inside)}
    elif filename.endswith(".whl"):
        source = {"wheels": [PackageWheel(name=filename, **place, hashes=hashes)]}
    else:
        source = {"sdist": PackageSdist(name=filename, **place, hashes=hashes)}
    return Package(name=name, version=Version(record["version"]), **source)


def _repository(location: str) -> PackageVcs:
    """`git+URL?tag=v1&subdirectory=a#COMMIT`, or in older locks `git+URL@COMMIT`."""
    parts = urlsplit(location)
    query, reference = dict(parse_qsl(parts.query)), Reference.parse(location.partition("?")[0])
    commit = parts.fragment if re.fullmatch("[0-9a-f]{40}", parts.fragment) else reference.revision
    if not commit:
        raise ValueError(f"the repository {reference.url} has no commit")
    asked = next((query[key] for key in ("rev", "tag", "branch") if key in query), reference.revision)
    inside = query.get("subdirectory", reference.subdirectory)
    return PackageVcs(type="git", url=reference.url, requested_revision=asked, commit_id=commit, subdirectory=inside)
