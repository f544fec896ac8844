"""An environment that is ready to use."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import IO, Any, Literal, TypedDict

import envkit
from envkit._model import lazy
from envkit._model.files import StrPath
from envkit._model.folders import searchable
from envkit._model.layout import is_conda, python_in
from envkit._store.entries import Entry

Origin = Literal["built", "reused", "prebuilt"]

_LEAKS = ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `subprocess.run`."""

    bufsize: int
    capture_output: bool
    check: bool
    close_fds: bool
    creationflags: int
    cwd: StrPath | None
    encoding: str | None
    env: Mapping[str, str] | None
    errors: str | None
    executable: StrPath | None
    extra_groups: Iterable[str | int] | None
    group: str | int | None
    input: str | bytes | None
    pass_fds: Collection[int]
    pipesize: int
    preexec_fn: Callable[[], object] | None
    process_group: int | None
    restore_signals: bool
    shell: bool
    start_new_session: bool
    startupinfo: object
    stderr: int | IO[Any] | None
    stdin: int | IO[Any] | None
    stdout: int | IO[Any] | None
    text: bool | None
    timeout: float | None
    umask: int
    universal_newlines: bool | None
    user: str | int | None


class Env:
    """What `ensure_env` returns. `prune` leaves it alone until `close()` or the end of the process.

    Attributes:
        path: The environment's folder.
        python: Its interpreter.
        origin: Whether this call `built` it, `reused` it from a store, or took a `prebuilt` one.

    Example:
        >>> with ensure_env(["numpy"]) as env:
        ...     env.run(["python", "train.py"], check=True)
    """

    def __init__(
        self, path: StrPath, origin: Origin, entry: Entry | None = None, python: StrPath | None = None
    ) -> None:
        self._folder, self._python = os.fspath(path), os.fspath(python or python_in(path))
        self.origin = origin
        self._entry = entry
        self._closed = False

    @cached_property
    def path(self) -> "lazy.Path":
        return lazy.Path(self._folder)

    @cached_property
    def python(self) -> "lazy.Path":
        return lazy.Path(self._python)

    def __repr__(self) -> str:
        return f"<Env {self.path} ({self.origin})>"

    def __enter__(self) -> "Env":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give up the lease. Commands that `run` started keep theirs."""
        self._closed = True
        if self._entry:
            self._entry.close()

    @property
    def lease_fds(self) -> tuple[int, ...]:
        """The descriptors that hold the lease: give them as `pass_fds` to a process that you start yourself."""
        return tuple(self._entry.leases) if self._entry and sys.platform != "win32" else ()

    def environ(self, base: Mapping[str, str] | None = None, *, inherit: Collection[str] = ()) -> dict[str, str]:
        """`base`, or this process's variables, with the environment active.

        This process's PYTHONPATH and PYTHONHOME are left out unless `inherit` names them; other values for them stay.
        """
        environ = dict(os.environ if base is None else base)
        for name in _LEAKS:
            if name not in inherit and environ.get(name) == os.environ.get(name):
                environ.pop(name, None)
        conda = is_conda(self._folder)
        folders = [os.path.dirname(self._python)]
        if conda and sys.platform == "win32":
            folders += [str(self.path / "Library" / "bin"), str(self.path / "Scripts")]
        if conda:
            from envkit._conda.activation import activation_variables

            environ |= activation_variables(self.path)
        environ["PATH"] = os.pathsep.join([*map(searchable, folders), environ.get("PATH") or os.defpath])
        environ.pop("VIRTUAL_ENV", None)
        if conda or os.path.isfile(os.path.join(self._folder, "pyvenv.cfg")):
            environ["CONDA_PREFIX" if conda else "VIRTUAL_ENV"] = self._folder
        if conda or self.origin == "prebuilt":
            environ["PYTHONNOUSERSITE"] = "1"  # a plain venv shuts out ~/.local by itself
        if self.origin == "prebuilt" and not environ.get("PYTHONPYCACHEPREFIX"):
            environ["PYTHONDONTWRITEBYTECODE"] = "1"
        return environ

    def run(
        self, command: StrPath | Sequence[StrPath], *, inherit: Collection[str] = (), **options: lazy.Unpack[RunOptions]
    ) -> "lazy.CompletedProcess[Any]":
        """`subprocess.run` with the environment active. The command holds the lease, even if this process dies.

        `inherit` is as for `environ`. Raises what `subprocess.run` does, and `ValueError` once this is closed.
        """
        import subprocess

        if self._closed:
            raise ValueError(f"{self!r} is closed")
        options["env"] = environ = self.environ(options.get("env"), inherit=inherit)
        options["pass_fds"] = (*options.get("pass_fds", ()), *self.lease_fds)
        if sys.platform == "win32" and isinstance(command, list | tuple):
            import shutil

            # Windows looks for a program on the parent's PATH.
            command = [shutil.which(command[0], path=environ["PATH"]) or command[0], *command[1:]]
        return subprocess.run(command, **options)

    def fingerprint(self, *, quick: bool = False) -> "envkit.Fingerprint":
        """The environment as a command started by `run` sees it."""
        from envkit.fingerprints.probing import take_fingerprint

        return take_fingerprint(self.python, quick=quick, environ=self.environ())
