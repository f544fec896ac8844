"""Stopping a call from outside, and telling its caller what it does."""

import contextvars
import threading
import time
from collections.abc import Callable

import envkit
from envkit._model.exceptions import Stopped

_POLL_SECONDS = 0.05
_TIDYING_SECONDS = 0.4


class Supervisor:
    """Ends the `Call` that it is given to once `cancel` is set, `seconds` have passed, or `on_event` has raised.

    It also stops when the `outer` one does, and without `on_event` it passes its events on to that.
    """

    def __init__(
        self,
        outer: "Supervisor | None",
        cancel: threading.Event | None = None,
        seconds: float | None = None,
        on_event: "Callable[[envkit.Event], object] | None" = None,
    ) -> None:
        self._outer, self._cancel, self._on_event = outer, cancel, on_event
        self._end = None if seconds is None else time.monotonic() + seconds
        self._context = contextvars.copy_context()  # so that what a listener asks of envkit is no part of this call
        self._telling, self._changing, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._interrupts: dict[object, Callable[[], object]] = {}
        self._watcher: threading.Thread | None = None
        self.endings: list[Callable[[], object]] = []  # `close` calls each, to wait for a thread or a pool
        self._stopped_at: float | None = None
        self.cancelled = False
        self.listener_error: Exception | None = None
        self.is_watched: bool = on_event is not None or bool(self._outer and self._outer.is_watched)

    def timed_out(self) -> bool:
        return self._end is not None and time.monotonic() >= self._end

    def must_stop(self) -> bool:
        if self._cancel is not None and self._cancel.is_set():
            self.cancelled = True  # for good, even if the event is cleared
        if self.cancelled or self._closed.is_set() or self.listener_error or self.timed_out():
            return True
        return bool(self._outer and self._outer.must_stop())

    def is_overdue(self) -> bool:
        """Whether the call has had to stop for so long that even tidying up must end."""
        if self._stopped_at is None and self.must_stop():
            self._stopped_at = time.monotonic()
        return self._stopped_at is not None and time.monotonic() > self._stopped_at + _TIDYING_SECONDS

    def on_stop(self, interrupt: Callable[[], object]) -> Callable[[], object]:
        key = object()
        with self._changing:
            if self.must_stop():
                raise Stopped
            self._interrupts[key] = interrupt
            if self._watcher is None:  # which a reuse does without
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()
        return lambda: self._interrupts.pop(key, None)

    def tell(self, event: "envkit.Event") -> None:
        """Events are told one at a time, and none once the call has to stop."""
        with self._telling:
            if self.must_stop():
                return
            if self._on_event:
                try:
                    self._context.run(self._on_event, event)
                except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
                    self.listener_error = error
            elif self._outer:
                self._outer.tell(event)

    def close(self) -> None:
        """Stop whatever still runs, and wait until it has."""
        with self._changing:
            self._closed.set()
        if self._watcher:
            self._watcher.join()
        while self.endings:
            self.endings.pop()()

    def _watch(self) -> None:
        while not self.must_stop():
            self._closed.wait(_POLL_SECONDS)
        with self._changing:
            interrupts = [*self._interrupts.values()]
        for interrupt in interrupts:
            interrupt()
