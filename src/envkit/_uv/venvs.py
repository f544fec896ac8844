"""Creating an empty virtual environment, and taking packages out of one."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.indexes import IndexSettings
from envkit._model.process import run_engine
from envkit._model.secrets import redact
from envkit._model.temporary import temporary_folder
from envkit._uv.command import run_uv, uv_environment
from envkit._uv.installer import site_packages
from envkit._uv.messages import raise_if_disk_full, uv_words


def create_venv(
    path: str, python: str, settings: IndexSettings, *, seed_pip: bool = False, locks: Sequence[int] = ()
) -> None:
    """uv is the quicker. virtualenv carries a pip, where uv would fetch one; uv seeds the Pythons it has dropped."""
    if seed_pip and _run_virtualenv(path, python, locks):
        _quote_interpreter(path)
        return
    arguments = ["venv", "--no-project", "--allow-existing", "--python", python, "--link-mode", "copy", path]
    arguments += ["--seed", *["--no-index"] * (not settings.index_urls())] if seed_pip else []
    result = run_uv(arguments, uv_environment(settings if seed_pip else None), pass_fds=locks)
    if result.returncode:
        raise_if_disk_full(result.stderr, path)
        raise failure(
            "install-failed", python, f"cannot create an environment with {python}\n{uv_words(result.stderr)}"
        )


def uninstall(path: str, names: Sequence[str]) -> None:
    result = run_uv(["pip", "uninstall", "--python", path, *names], uv_environment())
    if result.returncode:
        raise failure("install-failed", path, f"cannot remove packages from {path}\n{uv_words(result.stderr)}")


def _run_virtualenv(path: str, python: str, locks: Sequence[int]) -> bool:
    environ = {name: value for name, value in caller.environ().items() if not name.startswith("VIRTUALENV_")}
    # Its own cache of unpacked seeds is left out: nothing checks that cache, and it may hold an updated pip.
    with temporary_folder() as scratch:
        environ["VIRTUALENV_CONFIG_FILE"] = os.path.join(scratch, "none.ini")
        options = ["--no-periodic-update", "--no-download", "--no-setuptools", "--no-wheel", "--app-data", scratch]
        command = [sys.executable, "-m", "virtualenv", *options, "--python", python, path]
        result = run_engine("virtualenv", command, environ, cwd=scratch, pass_fds=locks)
    raise_if_disk_full(redact(result.stdout + result.stderr), path)
    return result.returncode == 0 and any(os.path.isdir(f"{folder}/pip") for folder in site_packages(path))


def _quote_interpreter(path: str) -> None:
    """pip's scripts from virtualenv give a shell their Python in double quotes, where `$` and backticks act."""
    python = os.path.join(path, "bin", "python")
    for script in Path(path, "bin").glob("pip*") if set(path) & set('$`"') else ():
        loose, quoted = os.fsencode(f'"{python}"'), os.fsencode(shlex.quote(python))
        script.write_bytes(script.read_bytes().replace(loose, quoted, 1))
