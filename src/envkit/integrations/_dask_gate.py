"""The scheduler's side of the Dask gate. Importing this module needs `distributed`."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from distributed import SchedulerPlugin, rpc

from envkit._model.report import Report
from envkit._model.text import join_words
from envkit.environments.comparing import Expected, compare_workers
from envkit.fingerprints.probing import Answer, last_words, read_answer

NAME = "envkit-gate"
AT_ONCE = 32

_STATUS_CHANGE = "worker-status-change"


async def probe(run: Callable[..., Awaitable[Any]], expression: str, timeout: float) -> Answer:
    """Ask one worker; `run(function, *arguments)` calls a function there.

    Both functions are pickled by name, which any Python can load. The thread keeps the worker's heartbeat going.
    """
    try:
        return read_answer(await asyncio.wait_for(run(asyncio.to_thread, eval, expression, {}), timeout))
    except Exception as error:  # noqa: BLE001 - whatever the worker raised, Dask raises here
        if type(error).__name__ in ("TimeoutError", "TimeoutExpired"):
            return f"no answer within {timeout:g} s"
        return last_words(str(error)) or type(error).__name__


class Gate(SchedulerPlugin):
    """The scheduler gives tasks only to workers that have said they are running. That word is held back here until
    the worker has passed; a worker that fails is closed."""

    name = NAME

    def __init__(
        self, expected: Expected, expression: str, timeout: float, strict: bool, ignore: Collection[str]
    ) -> None:
        self._expected, self._expression, self._timeout = expected, expression, timeout
        self._strict, self._ignore = strict, ignore

    async def start(self, scheduler: Any) -> None:
        self._scheduler, self._turns = scheduler, asyncio.Semaphore(AT_ONCE)
        self._held: dict[str, str] = {}  # each worker's latest word on its status
        self._checks: set[asyncio.Task[None]] = set()
        self._refused: dict[str, Answer] = {}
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
        refused = dict(self._refused)
        report = await self._judge(refused) if refused else Report()
        summary = f"the gate has kept out {join_words(refused) or 'no worker'}"
        return pickle.dumps(Report(report.findings, summary, report.details))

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
            answer = await probe(run, self._expression, self._timeout)
        report = await self._judge({name: answer})
        if scheduler.workers.get(worker) is not state:  # it left meanwhile
            if worker not in scheduler.workers:
                self._held.pop(worker, None)
        elif report.ok:
            self._admit(worker)
        else:
            self._refused[name] = answer
            # Every client turns an event of this topic into a Python warning.
            scheduler.log_event("warn", f"envkit kept the Dask worker {name} out:\n{report}")
            await scheduler.remove_worker(worker, stimulus_id=NAME, expected=True, close=True)
            self._held.pop(worker, None)

    def _admit(self, worker: str) -> None:
        self._scheduler.handle_worker_status_change(self._held.pop(worker), worker, NAME)

    async def _judge(self, answers: dict[str, Answer]) -> Report:
        return await asyncio.to_thread(
            compare_workers, self._expected, answers, strict=self._strict, ignore=self._ignore
        )
