"""A base: an environment that is not envkit's to change, as its own Python sees it."""

import glob
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from envkit._interpreters import Interpreter
from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.layout import conda_prefix
from envkit._model.process import run_engine

_DESCRIBE = (
    "import json, os, site, sys; print()\n"
    "print('PATH', json.dumps([sys.path[1:], site.getsitepackages(), os.path.dirname(os.__file__)]))"
)
_STANDARD = r"lib-dynload|DLLs|lib_pypy|python\d+t?\.zip"
_SITE = r"(.+)[/\\](?:lib(?:64)?/p[\w.]+|Lib)[/\\](?:site|dist)-packages"
_TIMEOUT = 60


@dataclass(frozen=True)
class Base:
    """`folders` are where its imports look, in order and without the standard library.

    `sites` are the folders whose .pth files count, whether or not they exist.
    """

    interpreter: Interpreter
    folders: Sequence[str]
    sites: Sequence[str]

    @classmethod
    def of(cls, interpreter: Interpreter) -> "Base":
        """Ask the interpreter. The user's own site-packages are no part of it, since a worker would not have them."""
        environ = {name: value for name, value in caller.environ().items() if not name.startswith("PYTHON")}
        environ["PYTHONPATH"] = os.pathsep.join(_module_folders())
        command = [str(interpreter.executable), "-s", "-B", "-c", _DESCRIBE]
        result = run_engine("the base's Python", command, environ, cwd=os.path.dirname(__file__), timeout=_TIMEOUT)
        try:
            path, sites, library = json.loads(result.stdout.rpartition("\nPATH ")[2].splitlines()[0])
        except (ValueError, IndexError):
            message = f"{interpreter.executable} did not say where its packages are\n{result.stderr.strip()}"
            raise failure("probe-failed", str(interpreter.executable), message.strip()) from None
        standard = (library, os.path.dirname(library))
        folders = [one for one in path if one not in standard and not re.fullmatch(_STANDARD, os.path.basename(one))]
        return cls(interpreter, folders, sites)

    @property
    def prefixes(self) -> list[str]:
        """The installations that its packages belong to, which hold their commands and data too."""
        matches = filter(None, (re.fullmatch(_SITE, folder) for folder in self.folders))
        return list(dict.fromkeys(match[1] for match in matches))

    @property
    def conda(self) -> str | None:
        """The conda environment among them, if there is one."""
        return next(filter(None, map(conda_prefix, self.prefixes)), None)


def _module_folders() -> list[str]:
    """A cluster's modules put their packages on PYTHONPATH. Its other folders hold loose code, which stays out."""
    folders = filter(os.path.isabs, caller.environ().get("PYTHONPATH", "").split(os.pathsep))
    return [
        folder
        for folder in map(os.path.normpath, folders)
        if folder.endswith(("site-packages", "dist-packages")) or glob.glob("*.dist-info", root_dir=folder)
    ]
