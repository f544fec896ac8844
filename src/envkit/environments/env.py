"""An environment that is ready to use."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import IO, Any, Literal, TypedDict

import envkit
from envkit._model import caller, lazy
from envkit._model.files import StrPath
from envkit._model.folders import searchable
from envkit._model.layout import conda_prefix, is_conda, python_in
from envkit._store.entries import Entry, Notes
from envkit.environments.request import working_folder

Origin = Literal["built", "reused", "prebuilt"]

_LEAKS = ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")


class StartOptions(TypedDict, total=False):
    """The keyword arguments of `subprocess.Popen`."""

    bufsize: int
    close_fds: bool
    creationflags: int
    cwd: StrPath | None
    encoding: str | None
    env: Mapping[str, str] | None
    errors: str | None
    executable: StrPath | None
    extra_groups: Iterable[str | int] | None
    group: str | int | None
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
    umask: int
    universal_newlines: bool | None
    user: str | int | None


class RunOptions(StartOptions, total=False):
    """The keyword arguments of `subprocess.run`."""

    capture_output: bool
    check: bool
    input: str | bytes | None
    timeout: float | None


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
        self,
        path: StrPath,
        origin: Origin,
        entry: Entry | None = None,
        python: StrPath | None = None,
        notes: Notes | None = None,
    ) -> None:
        self._folder, self._python = os.fspath(path), os.fspath(python or python_in(path))
        self.origin = origin
        self._entry = entry
        self._notes = notes or (entry.layers[-1].notes if entry else Notes([]))  # of what activation scripts do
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

    async def __aenter__(self) -> "Env":
        return self

    async def __aexit__(self, *_: object) -> None:
        from envkit._model.waiting import in_thread

        await in_thread(self.close)  # which may have a budget to keep

    def close(self) -> None:
        """Give up the lease. Commands that `run` or `start` started keep theirs."""
        self._closed = True
        if self._entry:
            self._entry.close()

    @property
    def lease_fds(self) -> tuple[int, ...]:
        """The descriptors that hold the lease: give them as `pass_fds` to a process that you start yourself."""
        return tuple(self._entry.leases) if self._entry and sys.platform != "win32" else ()

    def environ(
        self, base: Mapping[str, str] | None = None, *, inherit: Collection[str] = (), scripts: bool = True
    ) -> dict[str, str]:
        """`base`, or this process's variables, with the environment active.

        This process's PYTHONPATH and PYTHONHOME are left out unless `inherit` names them; other values for them stay.
        With `scripts` false, what conda's activation scripts do is left out.
        """
        environ = dict(caller.environ() if base is None else base)
        for name in _LEAKS:
            if name not in inherit and environ.get(name) == caller.environ().get(name):
                environ.pop(name, None)
        conda, folders = conda_prefix(self._folder), [os.path.dirname(self._python)]
        if conda and sys.platform == "win32":
            folders += [os.path.join(conda, "Library", "bin"), os.path.join(conda, "Scripts")]
        if conda:
            from envkit._conda.activation import activation_variables

            environ |= activation_variables(conda)
            environ["CONDA_PREFIX"] = self._folder if is_conda(self._folder) else conda
        environ["PATH"] = os.pathsep.join([*map(searchable, folders), environ.get("PATH") or os.defpath])
        environ.pop("VIRTUAL_ENV", None)
        if not is_conda(self._folder) and os.path.isfile(os.path.join(self._folder, "pyvenv.cfg")):
            environ["VIRTUAL_ENV"] = self._folder
        if conda or self.origin == "prebuilt":
            environ["PYTHONNOUSERSITE"] = "1"  # a plain venv shuts out ~/.local by itself
        if self.origin == "prebuilt" and not environ.get("PYTHONPYCACHEPREFIX"):
            environ["PYTHONDONTWRITEBYTECODE"] = "1"
        return self._after_scripts(conda, environ) if conda and scripts else environ

    def _after_scripts(self, conda: str, environ: dict[str, str]) -> dict[str, str]:
        from envkit._conda.activation import recalled_effect

        given = {**environ, "PWD": working_folder()}
        effect = recalled_effect(conda, given, self._notes)
        if effect is None:
            from envkit._conda.scripts import run_scripts

            effect = run_scripts(conda, given, self._notes)
        # They ran in the prefix itself, which a layer on a store's entry shows whole as its own.
        changed = {name: text and text.replace(conda, environ["CONDA_PREFIX"]) for name, text in effect.items()}
        if changed.get("PATH") and environ["CONDA_PREFIX"] != self._folder:  # a base's Python must not come first
            changed["PATH"] = os.pathsep.join([environ["PATH"].partition(os.pathsep)[0], changed["PATH"] or ""])
        return {name: text for name, text in {**environ, **changed}.items() if text is not None}

    def run(
        self, command: StrPath | Sequence[StrPath], *, inherit: Collection[str] = (), **options: lazy.Unpack[RunOptions]
    ) -> "lazy.CompletedProcess[Any]":
        """`subprocess.run` with the environment active. The command holds the lease, even if this process dies.

        `inherit` is as for `environ`. After a `timeout`, the command is ended with all that it started. Raises what
        `subprocess.run` does, and `ValueError` once this is closed.
        """
        import subprocess

        command = self._activate(command, inherit, options)
        if options.get("timeout") is None:
            return subprocess.run(command, **options)  # noqa: TID251 - the user's own command
        from envkit._model.process import run_to_end

        return run_to_end(command, **options)

    def start(
        self,
        command: StrPath | Sequence[StrPath],
        *,
        inherit: Collection[str] = (),
        **options: lazy.Unpack[StartOptions],
    ) -> "envkit.Process":
        """`run`, without waiting, and with the arguments of `subprocess.Popen`."""
        from envkit.environments.processes import Process

        return Process(self._activate(command, inherit, options), options)

    async def start_async(
        self,
        command: StrPath | Sequence[StrPath],
        *,
        inherit: Collection[str] = (),
        **options: lazy.Unpack[StartOptions],
    ) -> "envkit.AsyncProcess":
        """`start`, for asyncio. Its pipes carry bytes, as those of `asyncio.create_subprocess_exec` do."""
        from envkit.environments.async_processes import start

        return await start(self._activate(command, inherit, options), **options)

    def _activate(
        self, command: StrPath | Sequence[StrPath], inherit: Collection[str], options: StartOptions
    ) -> StrPath | Sequence[StrPath]:
        """Add the variables and the lease to `options`, and return the command as the system needs it."""
        if self._closed:
            raise ValueError(f"{self!r} is closed")
        options["env"] = environ = self.environ(options.get("env"), inherit=inherit)
        options["pass_fds"] = (*options.get("pass_fds", ()), *self.lease_fds)
        if sys.platform == "win32" and isinstance(command, list | tuple):
            import shutil

            # Windows looks for a program on the parent's PATH.
            return [shutil.which(command[0], path=environ["PATH"]) or command[0], *command[1:]]
        return command

    def fingerprint(self, *, quick: bool = False) -> "envkit.Fingerprint":
        """The environment as a command started by `run` sees it."""
        from envkit.fingerprints.probing import take_fingerprint

        return take_fingerprint(self.python, quick=quick, environ=self.environ())
