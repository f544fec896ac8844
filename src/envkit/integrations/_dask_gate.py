"""The scheduler's side of the Dask gate. It travels there as source text, and imports nothing of envkit's."""

import asyncio
import contextlib
import inspect
import pickle
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from distributed import SchedulerPlugin, rpc

NAME = "envkit-gate"
AT_ONCE = 32

_STATUS_CHANGE = "worker-status-change"
_START_JUDGE = """\
import os, pickle, sys, tempfile
code, settings = pickle.load(sys.stdin.buffer)
def send(answer):
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()
with tempfile.TemporaryDirectory(prefix="envkit-gate-") as folder:
    sys.path.insert(0, os.path.join(folder, "code.zip"))
    with open(sys.path[0], "wb") as file:
        file.write(code)
    from envkit.integrations._dask_judge import serve
    serve(settings, send)
"""


async def probe(run: Callable[..., Awaitable[Any]], expression: str, timeout: float) -> tuple[bool, str]:
    """Whether one worker answered, and what it printed or else the reason. `run(function, *arguments)` calls it.

    Both functions are pickled by name, which any Python can load. The thread keeps the worker's heartbeat going.
    """
    try:
        return True, await asyncio.wait_for(run(asyncio.to_thread, eval, expression, {}), timeout)
    except Exception as error:  # noqa: BLE001 - whatever the worker raised, Dask raises here
        if type(error).__name__ in ("TimeoutError", "TimeoutExpired"):
            return False, f"no answer within {timeout:g} s"
        return False, str(error).strip() or type(error).__name__


class _Judge:
    """The process of `_dask_judge`. If it is killed, the next question starts another."""

    def __init__(self, code: bytes, settings: bytes) -> None:
        self._start, self._turn = (code, settings), threading.Lock()
        self._process: Any = None

    def ask(self, *question: object) -> Any:
        with self._turn:
            if self._process is None or self._process.poll() is not None:
                self._close()
                command = [sys.executable, "-I", "-c", _START_JUDGE]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                self._exchange(self._start)
            return self._exchange(question)

    def close(self) -> None:
        with self._turn:
            self._close()

    def _close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(OSError), self._process:  # this closes its input, and waits for it
                self._process = None

    def _exchange(self, message: object) -> Any:
        try:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._close()
            raise ChildProcessError("the gate's comparison ended early; the scheduler's log says why") from None


class Gate(SchedulerPlugin):
    """The scheduler gives tasks only to workers that have said they are running. That word is held back here until
    the worker has passed; a worker that fails is closed."""

    name = NAME

    def __init__(self, code: bytes, settings: bytes, expression: str, timeout: float) -> None:
        self._judge, self._expression, self._timeout = _Judge(code, settings), expression, timeout

    async def start(self, scheduler: Any) -> None:
        await asyncio.to_thread(self._judge.ask, "report")  # a gate that cannot compare must not go up
        self._scheduler, self._turns = scheduler, asyncio.Semaphore(AT_ONCE)
        self._held: dict[str, str] = {}  # each worker's latest word on its status
        self._checks: set[asyncio.Task[None]] = set()
        if earlier := scheduler.plugins.get(NAME):
            self._held, earlier._held = earlier._held, {}  # so that opening it lets nobody through
            earlier.open()
        scheduler.stream_handlers[_STATUS_CHANGE] = self._status_change
        scheduler.handlers["envkit_gate_report"] = self.report
        scheduler.handlers["envkit_gate_open"] = self.open
        scheduler.log_event(NAME, "up")
        for state in list(scheduler.workers.values()):
            self._hold(state, self._held.get(state.address, state.status.name))

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._hold(scheduler.workers[worker], scheduler.workers[worker].status.name)

    def _hold(self, state: Any, status: str) -> None:
        self._held[state.address] = status
        if state.status.name == "running":
            self._scheduler.handle_worker_status_change("paused", state.address, NAME)
        check = asyncio.create_task(self._check(state))
        self._checks.add(check)
        check.add_done_callback(self._checks.discard)

    async def report(self) -> bytes:
        """Why workers were refused, once those that are being checked are through."""
        if self._checks:
            await asyncio.wait(self._checks)
        pickled: bytes = await asyncio.to_thread(self._judge.ask, "report")
        return pickled

    async def close(self) -> None:
        await asyncio.to_thread(self._judge.close)

    def open(self) -> None:
        """Take the gate away."""
        for check in self._checks:
            check.cancel()
        self._scheduler.stream_handlers[_STATUS_CHANGE] = self._scheduler.handle_worker_status_change
        del self._scheduler.handlers["envkit_gate_report"], self._scheduler.handlers["envkit_gate_open"]
        self._scheduler.remove_plugin(NAME)
        self._scheduler.log_event(NAME, "down")
        for worker in list(self._held):
            self._admit(worker)
        asyncio.get_running_loop().run_in_executor(None, self._judge.close)

    def _status_change(self, status: str, worker: str, stimulus_id: str) -> None:
        if worker in self._held:
            self._held[worker] = status
        if worker not in self._held or status != "running":
            self._scheduler.handle_worker_status_change(status, worker, stimulus_id)

    async def _check(self, state: Any) -> None:
        scheduler, worker, name = self._scheduler, state.address, str(state.name)

        async def run(function: Callable[..., Any], *arguments: Any) -> Any:
            async with rpc(worker, connection_args=scheduler.connection_args) as remote:  # type: ignore[no-untyped-call]
                return (await remote.run(function=pickle.dumps(function), args=pickle.dumps(arguments)))["result"]

        async with self._turns:
            reply = await probe(run, self._expression, self._timeout)
            try:
                refusal = await asyncio.to_thread(self._judge.ask, "check", name, reply)
            except OSError as error:
                refusal = str(error)
        if scheduler.workers.get(worker) is not state:  # it left meanwhile
            if worker not in scheduler.workers:
                self._held.pop(worker, None)
        elif refusal is None:
            self._admit(worker)
        else:
            # Every client turns an event of this topic into a Python warning.
            scheduler.log_event("warn", f"envkit kept the Dask worker {name} out:\n{refusal}")
            blameless = "expected" if "expected" in inspect.signature(scheduler.remove_worker).parameters else "safe"
            await scheduler.remove_worker(worker, stimulus_id=NAME, close=True, **{blameless: True})
            self._held.pop(worker, None)

    def _admit(self, worker: str) -> None:
        self._scheduler.handle_worker_status_change(self._held.pop(worker), worker, NAME)
