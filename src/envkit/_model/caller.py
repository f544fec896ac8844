"""What belongs to one call: its working folder, its variables, its listener, and whether it has to stop.

Many calls may run in one process. So the library asks here, and not `os`, for variables and for where a relative path
starts, and uses `threads.py` and `process.py` to start work. Outside any `Call`, the answers are the process's own.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from envkit._model.exceptions import Stopped

if TYPE_CHECKING:
    from envkit._model.supervisor import Supervisor

StrPath = str | os.PathLike[str]
Item = TypeVar("Item")

_POLL_SECONDS = 0.05


class Call:
    """A block with its own `cwd`, `variables` or `supervisor`. What it is not given, it takes from the block around it.

    `variables` are laid over the others, and None unsets one.
    """

    def __init__(
        self,
        cwd: StrPath | None = None,
        variables: Mapping[str, str | None] | None = None,
        supervisor: "Supervisor | None" = None,
    ) -> None:
        outer = _current.get(None)
        self.cwd: str | None = abspath(cwd) if cwd is not None else outer.cwd if outer else None
        self.variables: Mapping[str, str] | None = outer.variables if outer else None
        if variables:
            own = {name.upper() if os.name == "nt" else name: value for name, value in variables.items()}
            self.variables = {name: value for name, value in {**environ(), **own}.items() if value is not None}
        self.supervisor: Supervisor | None = supervisor or (outer.supervisor if outer else None)
        self._own_supervisor = supervisor

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self._own_supervisor:
            self._own_supervisor.close()


_current: ContextVar[Call] = ContextVar("envkit_call")
_PROCESS = Call()


def current() -> Call:
    return _current.get(_PROCESS)


def environ() -> Mapping[str, str]:
    """`os.environ`, for this call."""
    own = current().variables
    return os.environ if own is None else own


def cwd() -> str:
    """`os.getcwd`, for this call."""
    return current().cwd or os.getcwd()


def anchored(path: StrPath) -> str:
    """A name by which this process finds the file that the caller means."""
    folder, text = current().cwd, os.fspath(path)
    return os.path.join(folder, text) if folder and text else text


def abspath(path: StrPath) -> str:
    """`os.path.abspath`, for this call."""
    return os.path.abspath(anchored(os.fspath(path) or os.curdir))


def expanduser(path: StrPath) -> str:
    """`os.path.expanduser`, with this call's HOME."""
    text, own = os.fspath(path), current().variables
    if own and own.get("HOME") and os.name != "nt" and text.partition("/")[0] == "~":
        return own["HOME"].rstrip("/") + text[1:] or "/"
    return os.path.expanduser(text)


def search_path() -> list[str]:
    """The folders on this call's PATH."""
    return [anchored(folder or os.curdir) for folder in os.get_exec_path(environ())]


def which(command: str) -> str | None:
    """`shutil.which`, for this call."""
    import shutil

    return shutil.which(anchored(command) if os.path.dirname(command) else command, path=os.pathsep.join(search_path()))


def check() -> None:
    """Raise `Stopped` if the call has to stop. Work that takes long and waits for nothing calls this as it goes."""
    supervisor = current().supervisor
    if supervisor and supervisor.must_stop():
        raise Stopped


def checking(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, with a `check` before each."""
    for item in items:
        check()
        yield item


def sleep(seconds: float) -> None:
    """`time.sleep`, unless the call has to stop."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check()
        time.sleep(min(left, _POLL_SECONDS))


def on_stop(interrupt: Callable[[], object]) -> Callable[[], object]:
    """Have another thread call `interrupt` once the call has to stop, or is over. Returns what takes that back."""
    supervisor = current().supervisor
    return supervisor.on_stop(interrupt) if supervisor else lambda: None


def is_watched() -> bool:
    """Whether anyone listens for events."""
    supervisor = current().supervisor
    return bool(supervisor and supervisor.is_watched)
