"""Ending a command together with every process that it started."""

import contextlib
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import psutil

MARK_PREFIX = "ENVKIT_TREE_"

_POLL_SECONDS = 0.01
_DYING_SECONDS = 5  # a killed process ends at once, unless it waits for a disk or a driver


class Root(Protocol):
    """The command itself: a `Popen`, or asyncio's process."""

    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...


class ProcessTree:
    """Start the command with `mark` among its variables.

    A process belongs to the tree if it descends from a member, has that variable, or is in the command's own session.
    The last two find those whose parent has gone.
    """

    def __init__(self) -> None:
        self._name = MARK_PREFIX + os.urandom(8).hex().upper()
        self.mark = {self._name: "1"}

    def end(self, root: Root, grace: float = 0) -> None:
        """Ask every member to end, and kill those that remain after `grace` seconds. Returns once all are gone."""
        members: set[psutil.Process] = set()
        if grace > 0:
            members = self._members(root, members)
            # The command first: it would end in another way if it saw a child die.
            _each("terminate", sorted(members, key=lambda process: process.pid != root.pid))
            _each("resume", members)  # one that is suspended could not act on that
            _wait(members, grace)
        frozen: set[psutil.Process] = set()
        try:
            # A suspended process starts no other, and its children stay its own.
            while found := self._members(root, members | frozen) - frozen:
                frozen |= found
                _each("suspend", found)
        finally:
            _each("kill", frozen)
        _wait(frozen, _DYING_SECONDS)

    def _members(self, root: Root, known: "set[psutil.Process]") -> "set[psutil.Process]":
        import psutil

        # Once the command has been waited for, a process with its id is a stranger.
        is_ours = root.returncode is None or not psutil.pid_exists(root.pid)
        children, queue = defaultdict(list), []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
                leads = pid == root.pid or (sys.platform != "win32" and os.getsid(pid) == root.pid)
                if process in known or (leads and is_ours) or self._name in process.environ():
                    queue.append(process)
        members = set()
        while queue:
            members.add(process := queue.pop())
            queue += children.pop(process.pid, ())
        return members


def _each(action: str, processes: "Iterable[psutil.Process]") -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            getattr(process, action)()


def _wait(processes: "Iterable[psutil.Process]", seconds: float) -> None:
    """psutil's own wait would take the command's status from its parent."""
    import psutil

    end = time.monotonic() + seconds
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # Its files, and so its locks, are closed only when its last thread has ended.
            while process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
                if time.monotonic() > end:
                    return
                time.sleep(_POLL_SECONDS)
