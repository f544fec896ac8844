"""Learning the metadata of source code: from its `[project]` table where that suffices, or by building it."""

import re
import zipfile
from pathlib import Path

from envkit._index.metadata import header_block
from envkit._model.files import MEGABYTE, read_text
from envkit._model.indexes import IndexSettings
from envkit._model.toml import parse_toml
from envkit._uv.builds.backend import Builder
from envkit._uv.builds.sources import Source
from envkit._uv.builds.wheels import build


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
    url: str, subject: str, python: Path, settings: IndexSettings, *, editable: bool = False, name: str = ""
) -> tuple[str, str | None]:
    """Build the source at `url`, and return its metadata and, for a repository, its commit."""
    built = build(Source.at(url, subject, name, editable=editable), Builder(python, settings), metadata_only=True)
    if built.path.suffix != ".whl":
        return header_block(built.path.read_bytes()), built.commit
    with zipfile.ZipFile(built.path) as wheel:
        member = next((name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)), None)
        return header_block(wheel.read(member)) if member else "", built.commit
