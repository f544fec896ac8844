"""Threads that work for the current call: they see its context variables, and stop with it."""

import contextlib
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from envkit._model import caller
from envkit._model.exceptions import Stopped

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Pool(ThreadPoolExecutor):
    """A `ThreadPoolExecutor` that starts no more work once its call has to stop, and that ends with that call."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        if supervisor := caller.current().supervisor:
            supervisor.endings.append(self.shutdown)

    def submit(
        self, work: Callable[Arguments, Result], /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Future[Result]:
        def unless_stopped() -> Result:
            caller.check()
            return work(*arguments, **options)

        return super().submit(contextvars.copy_context().run, unless_stopped)


def start_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start `work(*arguments)`. A call that can be stopped waits for it at its end, so it has to end by then."""

    def until_stopped() -> None:
        with contextlib.suppress(Stopped):
            work(*arguments)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(until_stopped,), daemon=True)
    thread.start()
    if supervisor := caller.current().supervisor:
        supervisor.endings.append(thread.join)
    return thread
