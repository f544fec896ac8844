"""`Process` for asyncio."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from envkit._model.files import StrPath
from envkit._model.process_tree import ProcessTree
from envkit._model.waiting import in_thread, to_the_end
from envkit.environments.processes import GRACE_SECONDS, in_own_tree

_POLL_SECONDS = 0.05


class AsyncProcess:
    """What `Env.start_async` returns: asyncio's process, and a way to end its whole tree of processes.

    An `async with` block waits for the command, unless it is left by an exception or its task is cancelled, and then
    stops whatever still runs.

    Attributes:
        pid: The command's process id.
        stdin: With `stdout` and `stderr`, asyncio's stream where `PIPE` was given for it.

    Example:
        >>> async with await env.start_async(["python", "train.py"]) as process:
        ...     status = await process.wait()
    """

    def __init__(self, process: asyncio.subprocess.Process, tree: ProcessTree) -> None:
        self._process, self._tree = process, tree
        self.pid, self.stdin, self.stdout, self.stderr = process.pid, process.stdin, process.stdout, process.stderr

    @property
    def returncode(self) -> int | None:
        """The command's status, or None while it runs."""
        return self._process.returncode

    async def wait(self) -> int:
        """Wait for the command itself, and return its status."""
        # asyncio's own wait also waits for the pipes, which a process that the command left behind may hold open.
        waiting = asyncio.ensure_future(self._process.wait())
        try:
            while self.returncode is None:
                await asyncio.wait([waiting], timeout=_POLL_SECONDS if self._has_pipes else None)
        finally:
            waiting.cancel()
        return self.returncode

    async def communicate(self, input: bytes | None = None) -> tuple[bytes, bytes]:
        """Send `input`, read the pipes to their end, and wait for the command."""
        return await self._process.communicate(input)

    def send_signal(self, signal: int) -> None:
        """Signal the command alone."""
        self._process.send_signal(signal)

    async def stop(self, grace: float = GRACE_SECONDS) -> int:
        """As `Process.stop`. If the task is cancelled meanwhile, it hears of that once they are gone."""
        await in_thread(lambda: self._tree.end(self._process, grace))
        return await self.wait()

    async def __aenter__(self) -> "AsyncProcess":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        waited = False
        try:
            if kind is None:
                if self.stdin:
                    self.stdin.close()
                await self.wait()
                waited = True
        finally:
            try:
                await self.stop()
            finally:
                if not waited:  # asyncio never closes a pipe that is full and unread
                    self._process._transport.close()  # type: ignore[attr-defined]

    @property
    def _has_pipes(self) -> bool:
        return bool(self.stdin or self.stdout or self.stderr)


async def start(command: StrPath | Sequence[StrPath], shell: bool = False, **options: Any) -> AsyncProcess:
    words = [command] if shell or isinstance(command, str | os.PathLike) else command
    create: Any = asyncio.create_subprocess_shell if shell else asyncio.create_subprocess_exec
    tree = ProcessTree()
    starting = asyncio.ensure_future(create(*words, **in_own_tree(tree, **options)))
    try:
        await to_the_end(starting)  # if it were cancelled, asyncio would kill the command alone
    except asyncio.CancelledError:
        if not starting.cancelled() and starting.exception() is None:
            await AsyncProcess(starting.result(), tree).stop(grace=0)
        raise
    return AsyncProcess(starting.result(), tree)
