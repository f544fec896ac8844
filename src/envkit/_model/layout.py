"""Where things lie in an environment's folder."""

import os
import sys

from envkit._model.files import StrPath

CONDA_BASE = "conda-base.txt"  # in a layer, the path of the conda environment under it; the probe knows this name
BASE_PTH = "_envkit_base.pth"  # in a layer, what leads to its base's packages; the probe knows this name too
SEEDS = ("pip", "setuptools", "wheel")  # which an environment may have though nobody chose them


def python_in(folder: StrPath) -> str:
    """The interpreter of a venv or conda environment."""
    if sys.platform == "win32":
        return os.path.join(folder, "" if is_conda(folder) else "Scripts", "python.exe")
    return os.path.join(folder, "bin", "python")


def is_conda(folder: StrPath) -> bool:
    return os.path.isdir(os.path.join(folder, "conda-meta"))


def conda_prefix(folder: StrPath) -> str | None:
    """The conda environment that `folder` is, or stands on."""
    try:
        with open(os.path.join(folder, CONDA_BASE), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return os.fspath(folder) if is_conda(folder) else None
