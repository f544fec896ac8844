"""The metadata of source code: from what the user, the project or its packager states, or else by building it."""

import contextlib
import dataclasses
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from packaging.version import Version

from envkit._index.downloads import Client
from envkit._index.metadata import downloaded, header_block
from envkit._model.builds import BuildSettings
from envkit._model.errors import error_for
from envkit._model.files import MEGABYTE, parse_toml, read_text
from envkit._model.indexes import IndexSettings
from envkit._model.releases import File
from envkit._model.report import Report
from envkit._uv.builds.sources import Download, Source, stated_name

STATE_IT = "to lock it with no build, state its dependencies under dependency-metadata, in [tool.uv] or uv.toml"

_EGG_INFO = re.compile(r"(?:\./)?[^/]+/(?:[^/]+/)?[^/]+\.egg-info/(PKG-INFO|requires\.txt)")


def stated_metadata(builds: BuildSettings, name: str, version: Version | None = None) -> str | None:
    """What `dependency-metadata` says of a release or, with no `version`, of a package at an address of its own."""
    entries = [one for one in builds.metadata if one.name == name]
    exact = (one for one in entries if one.version and version in (None, Version(one.version)))
    stated = next(exact, None) or next((one for one in entries if version and not one.version), None)
    if stated is None:
        return None
    lines = [f"Name: {name}", f"Version: {version or stated.version}", f"Requires-Python: {stated.requires_python}"]
    lines += [f"Requires-Dist: {line}" for line in stated.requires]
    return "\n".join([*lines, *(f"Provides-Extra: {extra}" for extra in stated.extras)])


def packagers_metadata(client: Client, sdist: File) -> str | None:
    """What setuptools noted in a source archive when it was packed. No standard promises that a build says the same."""
    damaged = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)
    with downloaded(client, sdist) as stream, contextlib.suppress(*damaged):
        notes = dict(_egg_info(stream, zipped=sdist.filename.endswith(".zip")))
        lines = header_block(notes.get("PKG-INFO", b"")).splitlines()
        if not any(line.startswith("Requires-Dist:") for line in lines):
            lines += [f"Requires-Dist: {line}" for line in _egg_requires(notes.get("requires.txt", b""))]
        return "\n".join(lines) if "PKG-INFO" in notes else None
    return None


def _egg_info(stream: IO[bytes], *, zipped: bool) -> Iterator[tuple[str, bytes]]:
    if zipped:
        with zipfile.ZipFile(stream) as archive:
            for match in filter(None, map(_EGG_INFO.fullmatch, archive.namelist())):
                yield match[1], archive.open(match[0]).read(MEGABYTE)
        return
    with tarfile.open(fileobj=stream) as tar:
        for member in tar:
            if (found := _EGG_INFO.fullmatch(member.name)) and (content := tar.extractfile(member)):
                yield found[1], content.read(MEGABYTE)


def _egg_requires(data: bytes) -> Iterator[str]:
    """The lines of a requires.txt, whose headings read `[extra:marker]`."""
    extra = marker = ""
    for line in filter(None, map(str.strip, data.decode(errors="replace").splitlines())):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
        else:
            line += f" ; {marker}" if marker else ""
            yield _for_extra(line, extra) if extra else line


def declared_metadata(folder: Path) -> str | None:
    """A project's metadata, if its pyproject.toml states its version and dependencies outright."""
    path = folder / "pyproject.toml"
    project = parse_toml(read_text(path, limit=10 * MEGABYTE), path).get("project", {}) if path.is_file() else {}
    try:
        if {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        headers = [("Name", project["name"]), ("Version", project["version"])]
        headers += [("Requires-Python", project.get("requires-python", ""))]
        headers += [("Requires-Dist", line) for line in project.get("dependencies", ())]
        for extra, lines in project.get("optional-dependencies", {}).items():
            headers += [("Provides-Extra", extra), *(("Requires-Dist", _for_extra(line, extra)) for line in lines)]
        return "\n".join(f"{name}: {' '.join(value.split())}" for name, value in headers)
    except (KeyError, TypeError, AttributeError):
        return None  # left to the build backend, to work out or to refuse


def _for_extra(line: str, extra: str) -> str:
    wanted, _, marker = line.partition(";")
    return f"{wanted} ; ({marker}) and extra == {extra!r}" if marker else f"{wanted} ; extra == {extra!r}"


def built_metadata(
    source: Source, python: Path, settings: IndexSettings, environment: Callable[[], Path] | None = None
) -> tuple[str | None, str | None]:
    """Build `source`, and return its metadata and, for a repository, its commit.

    A package that is built against its environment is asked in the one that `environment` gives; with none, its
    metadata stays unknown. One whose metadata the user states is not built at all.
    """
    # Imported here, since `explain` builds nothing.
    from envkit._uv.builds.backend import Builder, MissingModuleError
    from envkit._uv.builds.cache import WheelCache
    from envkit._uv.builds.wheels import build

    if source.name_is_guessed and not source.project and settings.builds != BuildSettings():
        with WheelCache().scratch() as scratch:  # torch-scatter's repository is called pytorch_scatter
            name = stated_name(Download(source, settings, scratch).folder())
        source = source._replace(name=name or source.name)
    if stated := stated_metadata(settings.builds, source.name):
        with WheelCache().scratch() as scratch:
            return stated, source.vcs and Download(source, settings, scratch).commit
    if not settings.builds.recipe(source.name).isolated:
        if environment is None:
            return None, None
        python = environment()
    try:
        built = build(source, Builder(python, settings), metadata_only=True)
    except MissingModuleError as error:
        findings = (dataclasses.replace(one, fixes=(*one.fixes, STATE_IT)) for one in error.report.findings)
        raise error_for(Report(findings)) from None
    if built.path.suffix != ".whl":
        return header_block(built.path.read_bytes()), built.commit
    with zipfile.ZipFile(built.path) as wheel:
        member = next((name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)), None)
        return header_block(wheel.read(member)) if member else "", built.commit
