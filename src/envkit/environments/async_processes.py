"""`Process` for asyncio."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from typing import Any

from envkit._model.files import StrPath
from envkit._model.process_tree import ProcessTree
from envkit._model.threads import Pool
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
        """As `Process.stop`. If this is cancelled, the processes are ended all the same."""
        await asyncio.shield(_end(self._tree, self._process, grace))
        return await self.wait()

    async def __aenter__(self) -> "AsyncProcess":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                if self.stdin:
                    self.stdin.close()
                await self.wait()
        finally:
            await self.stop()

    @property
    def _has_pipes(self) -> bool:
        return bool(self.stdin or self.stdout or self.stderr)


async def start(command: StrPath | Sequence[StrPath], shell: bool = False, **options: Any) -> AsyncProcess:
    words = [command] if isinstance(command, str | os.PathLike) else command
    create: Any = asyncio.create_subprocess_shell if shell else asyncio.create_subprocess_exec
    tree = ProcessTree()
    starting = asyncio.ensure_future(create(*words, **in_own_tree(tree, **options)))
    try:
        return AsyncProcess(await asyncio.shield(starting), tree)
    except asyncio.CancelledError:  # on which asyncio would kill the command alone
        with contextlib.suppress(OSError):
            await AsyncProcess(await starting, tree).stop(0)
        raise


def _end(tree: ProcessTree, process: asyncio.subprocess.Process, grace: float) -> asyncio.Future[None]:
    """In a thread of its own: in the loop's small pool, many jobs that stop together would queue for their grace."""
    pool = Pool(1)
    ending = asyncio.wrap_future(pool.submit(tree.end, process, grace))
    pool.shutdown(wait=False)
    return ending
