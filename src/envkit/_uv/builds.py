"""Learning the metadata of source code: from its `[project]` table where that suffices, or by building it."""

import json
import logging
import tempfile
from pathlib import Path

from envkit._index.metadata import header_block
from envkit._model.errors import failure
from envkit._model.files import MEGABYTE, read_text
from envkit._model.indexes import IndexSettings
from envkit._model.text import redact
from envkit._model.toml import parse_toml
from envkit._uv.command import run_uv, uv_environment

logger = logging.getLogger(__name__)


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
    url: str, subject: str, python: Path, settings: IndexSettings, *, editable: bool = False
) -> tuple[str, str | None]:
    """Build the source at `url`, and return its metadata and, for a repository, its commit."""
    logger.info("Building %s to learn its dependencies", redact(subject))
    with tempfile.TemporaryDirectory(prefix="envkit-") as folder:
        arguments = ["pip", "install", "--quiet", "--no-deps", "--python", str(python), "--target", folder, "-r", "-"]
        arguments += ["--no-index"] * settings.no_index
        arguments += ["--reinstall"] * (url.startswith("file:") and not settings.offline)  # uv misses edited code
        line = ("-e " if editable else "") + url.replace(" ", "%20")
        result = run_uv(arguments, uv_environment(settings), stdin=line, cwd=folder)
        info = next(Path(folder).glob("*.dist-info"), None)
        if result.returncode or info is None:
            fetching = any(sign in result.stderr for sign in ("Git operation failed", "Failed to fetch", "--offline"))
            output = "\n".join(result.stderr.strip().splitlines()[-40:])
            if fetching:
                raise failure("undetermined", subject, f"could not fetch what building {subject} needs\n{output}")
            raise failure("build-failed", subject, f"{subject} failed to build\n{output}")
        origin = json.loads((info / "direct_url.json").read_bytes())
        return header_block((info / "METADATA").read_bytes()), origin.get("vcs_info", {}).get("commit_id")
