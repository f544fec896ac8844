"""Where things lie in an environment's folder."""

import os
import sys

from envkit._model.files import StrPath


def python_in(folder: StrPath) -> str:
    """The interpreter of a venv or conda environment."""
    if sys.platform == "win32":
        return os.path.join(folder, "" if is_conda(folder) else "Scripts", "python.exe")
    return os.path.join(folder, "bin", "python")


def is_conda(folder: StrPath) -> bool:
    return os.path.isdir(os.path.join(folder, "conda-meta"))
