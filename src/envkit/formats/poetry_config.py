"""Poetry's settings, from poetry.toml, the user's files and `POETRY_*`; and where it looks for a project's code."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from envkit._model import caller
from envkit._model.files import read_text
from envkit._model.folders import config_folder
from envkit.formats.detection import LARGEST_TEXT
from envkit.formats.document import Document
from envkit.formats.requirements_txt import Reader, Source

_LOGIN = "set POETRY_HTTP_BASIC_NAME_USERNAME and POETRY_HTTP_BASIC_NAME_PASSWORD, or use ~/.netrc"
# What envkit does in place of each setting, and how to get its effect.
_IGNORED = {
    "installer.no-binary": ("a locked wheel is installed where one fits",),
    "installer.build-config-settings": ("builds get no such settings", "pass --config-setting"),
    "virtualenvs.options.system-site-packages": ("the environment sees only its own packages", "pass --base"),
    "solver.min-release-age": ("what envkit resolves may be newer", "pass --exclude-newer"),
    "http-basic": ("its logins are not sent", _LOGIN),
    "certificates": ("its certificates are not used", "pass --cert"),
}


def read_poetry_config(folder: Path, reader: Reader) -> list[Path]:
    """Honour or name each setting that would change what Poetry installs in `folder`. Returns the files looked for."""
    home = caller.anchored(reader.variables.get("POETRY_CONFIG_DIR") or config_folder("pypoetry") or os.devnull)
    paths = [folder / "poetry.toml", Path(home, "config.toml"), Path(home, "auth.toml")]
    documents = [
        Document(read_text(path, limit=LARGEST_TEXT), Source(str(path), path), reader.problems)
        for path in filter(os.path.isfile, paths)
    ]

    def given(key: str) -> Iterator[tuple[str, object]]:
        variable, (*table, last) = "POETRY_" + key.upper().replace(".", "_").replace("-", "_"), key.split(".")
        if (value := reader.variables.get(variable)) is not None:
            yield variable, value
        for document in documents:
            if last in document.get(dict, *table):
                yield f"{key} in {document.source.name}", document.get(dict, *table)[last]

    for key in ("installer.only-binary", *_IGNORED):
        origin, value = next(given(key), ("", None))
        if not value or str(value).lower() in ("false", "0", ":none:"):
            continue
        if key in _IGNORED:
            reader.layer.ignore(origin, *_IGNORED[key])
        else:
            names = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            reader.layer.add({"only_binary": [":all:" if names.lower() in ("true", "1") else names]})
    return paths


def why_no_package(project: Document) -> tuple[str | None, list[Path]]:
    """Why a project's own code cannot be installed, as with most applications; and the files that would change that."""
    poetry, backend = project.get(dict, "tool", "poetry"), project.get(str, "build-system", "build-backend")
    if not backend and "project" not in project.data and not os.path.isfile(project.folder / "setup.py"):
        return "it has no [build-system]", []
    if not backend.startswith("poetry") or poetry.get("packages") or poetry.get("build"):
        return None, []
    module = re.sub(r"[-_.]+", "_", str(project.get(str, "project", "name") or poetry.get("name", ""))).lower()
    places = [start / name for start in (project.folder, project.folder / "src") for name in (module, f"{module}.py")]
    if module and any(map(os.path.exists, places)):
        return None, []
    return f"it has no package {module}", [path if path.suffix else path / "__init__.py" for path in places]
