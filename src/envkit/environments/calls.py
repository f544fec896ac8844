"""The arguments that make one call of `ensure_env` its own among many in a process, and what a stop raises."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping

import envkit
from envkit._model import caller, lazy
from envkit._model.errors import bad_input, failure
from envkit._model.exceptions import Stopped
from envkit._model.files import StrPath
from envkit._store.locking import Deadline


def own_surroundings(cwd: StrPath | None, variables: Mapping[str, str | None] | None) -> caller.Call:
    """A block in which relative paths start at `cwd`, and `variables` lie over the process's."""
    if cwd is not None and not (isinstance(cwd, str | os.PathLike) and os.path.isdir(caller.anchored(cwd))):
        raise bad_input(f"cwd={cwd!r}", "no such folder")
    if variables is not None and not isinstance(variables, Mapping):
        raise bad_input("variables", "expected a mapping of names to values")
    for name, value in (variables or {}).items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise bad_input("variables", "a name must be text, with no = in it")  # which a secret might follow
        if value is not None and (not isinstance(value, str) or "\0" in value):
            raise bad_input(f"variables[{name!r}]", "expected text, or None to unset it")
    return caller.Call(cwd, variables)


def require_listener(on_event: object, *, awaited: bool) -> None:
    import inspect  # slow to import

    if not callable(on_event):
        raise bad_input("on_event", "expected a function")
    if inspect.iscoroutinefunction(on_event) and not awaited:
        raise bad_input("on_event", "ensure_env cannot await a coroutine function", "use ensure_env_async")


@contextlib.contextmanager
def supervised(
    deadline: Deadline, cancel: "lazy.Event | None", on_event: "Callable[[envkit.Event], object] | None"
) -> Iterator[None]:
    """A block that raises `timed-out`, `cancelled`, or what `on_event` raised, once all its work has stopped."""
    if deadline.seconds is None and cancel is None and on_event is None:
        yield
        return
    from envkit._model.supervisor import Supervisor

    if cancel is not None and not callable(getattr(cancel, "is_set", None)):
        raise bad_input("cancel", "expected a threading.Event")
    if on_event is not None:
        require_listener(on_event, awaited=False)
    supervisor = Supervisor(caller.current().supervisor, cancel, deadline.seconds, on_event)
    try:
        with caller.Call(supervisor=supervisor):
            caller.check()
            yield
    except Stopped:
        if supervisor.listener_error:
            raise supervisor.listener_error from None
        if supervisor.cancelled:
            raise failure("cancelled", "cancel", f"the call was cancelled while {deadline.doing}") from None
        if supervisor.timed_out():
            raise deadline.exceeded(deadline.doing) from None
        raise  # it is the call around this one that stops
