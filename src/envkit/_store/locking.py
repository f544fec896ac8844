"""File locks that the kernel releases on death, and that a child process can inherit; soft ones where those fail."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator

from envkit._model import caller
from envkit._model.errors import EnvkitError, failure
from envkit._store.mounts import locks_are_local

_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)
_POLL_SECONDS = 0.05
_SOFT_POLL_SECONDS = 0.5
_MOST_REMOVALS = 5
_SOFT_LOCKS = "envkit._store.soft_locks"

if sys.platform == "win32":
    import ctypes
    import msvcrt

    _LOCK_VIOLATION = 33

    def _lock(descriptor: int, exclusive: bool, wait: bool) -> None:
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        handle, overlapped = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.create_string_buffer(32)
        if not kernel.LockFileEx(handle, 2 * exclusive + (not wait), 0, 1, 0, overlapped):
            code = ctypes.get_last_error()
            raise BlockingIOError if code == _LOCK_VIOLATION else ctypes.WinError(code)

    def _unlock(descriptor: int) -> None:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        ctypes.WinDLL("kernel32").UnlockFile(handle, 0, 0, 1, 0)

else:
    import fcntl

    def _lock(descriptor: int, exclusive: bool, wait: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class Deadline:
    """The end of a time limit, or of none."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds
        self._start = time.monotonic()
        self.doing = "looking for the environment"

    def begin(self, doing: str) -> None:
        """Note the step for which a stop is blamed. The call's supervisor is what ends it in time."""
        self.doing = doing
        caller.check()

    def remaining(self, doing: str) -> float | None:
        """The seconds left for `doing`; raises if there are none."""
        self.begin(doing)
        if self.seconds is None:
            return None
        left = self._start + self.seconds - time.monotonic()
        if left <= 0:
            raise self.exceeded(doing)
        return left

    def exceeded(self, doing: str) -> EnvkitError:
        message = f"the time limit of {self.seconds:g} s ran out while {doing}"
        return failure("timed-out", "timeout", message, "raise --timeout")


class Locks:
    """The locks of one store. Each is a descriptor, held until its last copy is closed.

    They are `flock`s. Where those are refused or hold on one node only, they are soft locks as well, and the file
    `soft-locks` makes them so for everyone: the file server sees the same folder on a local disk.
    """

    def __init__(self, store: str) -> None:
        self._store, self._flag = store, os.path.join(store, "soft-locks")
        self._local: bool | None = None

    def share(self, path: str, deadline: Deadline, wanted: Callable[[], bool] = lambda: True) -> int | None:
        """Take a shared lock, or return None once it is no longer `wanted`. Only a prune or a listing makes it wait.

        Raises `cannot-lock` where soft locks are needed and the folder cannot be written.
        """
        try:
            while (descriptor := self._try(path, exclusive=False)) is None and wanted():
                deadline.remaining("waiting for a prune to let go of this environment")
                caller.sleep(_POLL_SECONDS)
        except FileNotFoundError:  # a prune took the folder too
            if wanted():
                raise
            return None
        return descriptor

    @contextlib.contextmanager
    def exclusively(self, path: str, deadline: Deadline) -> Iterator[int]:
        """Hold an exclusive lock for the block. A child given the descriptor keeps it only if this process dies."""
        import logging
        import random

        from envkit._model.events import WaitEvent, tell

        descriptor = self._try_in_new_folder(path, wait=False)
        if waits := descriptor is None:
            logging.getLogger(__name__).info("Waiting for another process that is preparing this environment")
            tell(WaitEvent(waiting=True))
        while descriptor is None:
            left = deadline.remaining("waiting for another process to build this environment")
            may_block = left is None and caller.current().supervisor is None
            if self._are_soft():  # at random, or two that withdrew for each other would meet again
                caller.sleep(min(random.SystemRandom().uniform(0.2, 2) * _SOFT_POLL_SECONDS, left or 1))
            elif not may_block:
                caller.sleep(_POLL_SECONDS)
            descriptor = self._try_in_new_folder(path, wait=may_block)
        try:
            if waits:
                tell(WaitEvent(waiting=False))
            yield descriptor
        finally:
            _unlock_and_close(descriptor)

    @contextlib.contextmanager
    def if_free(self, path: str) -> Iterator[bool]:
        """Hold an exclusive lock for the block if nobody has the lock, and say whether that is so."""
        try:
            descriptor = self._try(path, exclusive=True)
        except FileNotFoundError:  # another prune was quicker
            descriptor = None
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                _unlock_and_close(descriptor)

    def remove_free(self, folder: str) -> None:
        """Delete the lock files in `folder` that nobody holds. Whoever has one open notices, and makes it anew."""
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if "+" not in name and not name.startswith("."):  # a soft lock's claim, or the file system's own
                    with contextlib.suppress(OSError), self.if_free(path := os.path.join(folder, name)) as free:
                        if free:
                            os.unlink(path)

    def is_held(self, path: str) -> bool:
        """Whether anyone holds the lock. This needs no write access, except on NFS, where the answer is then no."""
        try:
            with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
                _lock(file.fileno(), exclusive=True, wait=False)
                _unlock(file.fileno())  # a fork may have a copy by now
        except BlockingIOError:
            return True
        except OSError:
            pass
        if not self._are_soft():
            return False
        from envkit._store import soft_locks

        return soft_locks.is_taken(path, "exclusive")

    def _are_soft(self) -> bool:
        if self._local is None:
            self._local = locks_are_local(self._store)
        return sys.platform != "win32" and (self._local or os.path.exists(self._flag))

    def _try_in_new_folder(self, path: str, *, wait: bool) -> int | None:
        """Try for an exclusive lock in a folder that a prune removes whenever it is empty."""
        for _ in range(_MOST_REMOVALS):
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                return self._try(path, exclusive=True, wait=wait)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return self._try(path, exclusive=True, wait=wait)

    def _try(self, path: str, *, exclusive: bool, wait: bool = False) -> int | None:
        # NFS grants an exclusive lock only to a writer. A shared one needs no write access, so read-only stores work.
        descriptor = os.open(path, os.O_CREAT | (os.O_RDWR if exclusive else os.O_RDONLY), 0o666)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, descriptor)
            try:
                _lock(descriptor, exclusive, wait)
            except BlockingIOError:
                return None
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                self._local = True
                return self._try_soft(path, exclusive, None)
            if self._are_soft():
                return self._try_soft(path, exclusive, descriptor)
            if not _is_at(descriptor, path):
                return self._try(path, exclusive=exclusive, wait=wait)
            cleanup.pop_all()
        return descriptor

    def _try_soft(self, path: str, exclusive: bool, flock: int | None) -> int | None:
        from envkit._store import soft_locks

        if not os.access(os.path.dirname(path), os.W_OK):
            raise _cannot_lock(path)
        with contextlib.suppress(OSError), open(self._flag, "x"):
            pass
        try:
            return soft_locks.acquire(path, exclusive=exclusive, flock=flock)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOLCK):  # which sshfs says only now
                raise _cannot_lock(path) from None
            raise


def _is_at(descriptor: int, path: str) -> bool:
    """Whether the open file is still the one that others find there, and not one that a prune has deleted."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def share_on_this_node(path: str) -> list[int]:
    """A plain shared `flock`, if there is one to be had: the best that a reader can do who cannot leave a soft lock."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        _lock(file.fileno(), exclusive=False, wait=False)
        return [os.dup(file.fileno())]
    return []


def release(descriptors: list[int]) -> None:
    """Close and forget each descriptor. A child that has a copy keeps the lock."""
    while descriptors:
        if not _release_soft(descriptor := descriptors.pop(), everywhere=False):
            os.close(descriptor)


def _unlock_and_close(descriptor: int) -> None:
    """Closing is not enough: a fork, or a compiler cache's daemon, may still have a copy."""
    if not _release_soft(descriptor, everywhere=True):
        _unlock(descriptor)
        os.close(descriptor)


def _release_soft(descriptor: int, *, everywhere: bool) -> bool:
    if _SOFT_LOCKS not in sys.modules:  # so none was taken
        return False
    from envkit._store import soft_locks

    return soft_locks.release(descriptor, everywhere=everywhere)


def _cannot_lock(path: str) -> EnvkitError:
    return failure(
        "cannot-lock",
        path,
        "the store's file system has no locks that hold across machines, and no lock file can be written there\n"
        f"Without a lock on {path}, a build or a prune could break a running job.",
        "put the store on a local disk, with --store or ENVKIT_STORE",
        "or mount the file system with locks: `flock` on Lustre, no `nolock` on NFS",
    )
