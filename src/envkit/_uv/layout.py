"""Where uv keeps things without promising to. Tests hold each of these against the real program."""

import os
import sys
from pathlib import Path

from envkit._model import caller

LOCK_FILE = ".lock"  # in an environment
EDITABLE_WHEELS = "sdists-*/editable/*/*/**/*.whl"  # in its cache
CACHED_WHEELS = ("wheels-v*/pypi/{}/{}-*", "wheels-v*/index/*/{}/{}-*")  # by name and version, links to their files


def managed_pythons() -> Path:
    """The folder of the Pythons that `uv python install` fetched."""
    data = caller.environ().get("APPDATA" if sys.platform == "win32" else "XDG_DATA_HOME") or "~/.local/share"
    return Path(caller.expanduser(caller.environ().get("UV_PYTHON_INSTALL_DIR") or os.path.join(data, "uv", "python")))
