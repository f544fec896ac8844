"""Where Pythons are installed, and what their paths say of them. Nothing here is run."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from envkit._model import caller
from envkit._model.errors import EnvkitError
from envkit._model.files import MEGABYTE, read_text
from envkit._uv.layout import managed_pythons

_COMMAND = re.compile(r"(python|pypy)(3(\.\d+)?t?)?" + (r"\.exe" if sys.platform == "win32" else ""), re.IGNORECASE)
_VERSION = re.compile(r"(?<![\d.])3\.(\d{1,2})(?:\.(\d{1,3}))?")
_IN_FOLDER = ("bin/python", "bin/python3", "bin/pypy3", "Scripts/python.exe", "python.exe", "pypy3.exe")
_CONDA_HOMES = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".local/share/mamba", ".conda")


def python_in(folder: Path) -> Path | None:
    """The interpreter of an environment or an installation, even one whose link is broken."""
    return next((folder / name for name in _IN_FOLDER if os.path.lexists(folder / name)), None)


def candidates() -> list[Path]:
    """Each interpreter once, best first: this one, PATH, pyenv, conda environments, uv's managed Pythons."""
    found: dict[str, Path] = {}
    for path in (Path(sys.executable), *_on_path(), *_pyenv(), *_conda(), *_installations(managed_pythons())):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def suggested_version(executable: Path) -> tuple[int, int | None] | None:
    """The minor version and patch that a path suggests. It only decides which interpreter is asked first."""
    real = Path(os.path.realpath(executable))
    named, folder = _VERSION.search(real.name), _VERSION.search(real.parent.parent.name)
    match = folder if folder and (not named or named[1] == folder[1]) else named
    return (int(match[1]), int(match[2]) if match[2] else None) if match else None


def _on_path() -> Iterator[Path]:
    for folder in map(Path, caller.search_path()):
        if not folder.is_absolute() or folder.name == "WindowsApps":  # whose python.exe opens a shop
            continue
        if folder.name == "shims":
            # A shim's name says nothing of what it starts. pyenv, asdf and mise keep the real ones beside it.
            yield from _installations(folder.parent / "versions")
            yield from _installations(folder.parent / "installs" / "python")
        else:
            yield from (folder / name for name in _names(folder) if _COMMAND.fullmatch(name))


def _pyenv() -> Iterator[Path]:
    root = _folder("PYENV_ROOT", "~/.pyenv")
    yield from _installations(root / "versions")
    yield from _installations(root / "pyenv-win" / "versions")


def _conda() -> Iterator[Path]:
    home = Path(caller.expanduser("~"))
    roots = [
        Path(caller.environ()[name]) for name in ("CONDA_PREFIX", "MAMBA_ROOT_PREFIX") if caller.environ().get(name)
    ]
    roots += [Path(caller.environ()["CONDA_EXE"]).parent.parent] if caller.environ().get("CONDA_EXE") else []
    roots += [*(home / name for name in _CONDA_HOMES), Path("/opt/conda")]
    try:
        registered = read_text(home / ".conda" / "environments.txt", limit=MEGABYTE).split("\n")
    except EnvkitError:
        registered = []
    yield from filter(None, (python_in(folder) for folder in (*roots, *map(Path, registered)) if folder.is_absolute()))
    lists = os.pathsep.join(caller.environ().get(name, "") for name in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"))
    for folder in (*(root / "envs" for root in roots), *map(Path, filter(None, lists.split(os.pathsep)))):
        yield from _installations(folder)


def _folder(variable: str, default: str) -> Path:
    return Path(caller.expanduser(caller.environ().get(variable) or default))


def _installations(parent: Path) -> Iterator[Path]:
    """The interpreter in each folder of `parent`, newest first by name."""
    names = sorted(_names(parent), key=lambda name: [*map(int, re.findall("[0-9]+", name))], reverse=True)
    return filter(None, (python_in(parent.absolute() / name) for name in names))


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
