"""Locks made of files, for a file system whose `flock` is refused or holds on one node only.

Each holder publishes a claim of its own, a filelock lease beside the lock file, and then looks for a claim that
conflicts; of two that race, at least one sees the other and withdraws. filelock's own reader-writer lock is not used,
because its files differ between the releases that envkit can be installed with.

A claim must be renewed, but `envkit run` becomes the command, and uv may outlive envkit. So a small process, the
keeper, holds the claim until the last copy of a pipe's writing end is closed. That end is the lock's descriptor, and is
inherited just as one that holds a `flock`.
"""

import contextlib
import errno
import os
import selectors
import signal
import socket
import subprocess
import sys
import time

from envkit._model.temporary import is_running, machine_id

# How long a claim outlasts its last renewal. A lease that lasts too long only delays a prune, so it allows for a job
# that is suspended; a dead builder holds up every other.
_EXPIRY_SECONDS = {"shared": 3600, "exclusive": 120}
_RENEWAL_SECONDS = {"shared": 60, "exclusive": 10}
_ANSWER_SECONDS = 60
_KEEPER = "import sys; sys.path[:] = sys.argv[6:]; from envkit._store.soft_locks import keep; keep(*sys.argv[1:6])"
_HELD, _TAKEN, _CLOSED, _UNLOCK = b"0", b"taken", b"?", b"!"

_keepers: dict[int, socket.socket] = {}


def acquire(path: str, *, exclusive: bool, flock: int | None) -> int | None:
    """Return the lock's descriptor, or None if it is taken. The keeper also holds the descriptor `flock`."""
    mode = "exclusive" if exclusive else "shared"
    if exclusive and is_taken(path, mode):  # so that those who wait start no keeper
        return None
    reading, writing = os.pipe()
    ours, theirs = socket.socketpair()
    with contextlib.ExitStack() as unless_held:
        unless_held.callback(os.close, writing)
        unless_held.enter_context(ours)
        with theirs, open(reading, "rb"):
            search = [os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))), *sys.path]
            arguments = [path, mode, str(reading), str(theirs.fileno()), "" if flock is None else str(flock)]
            subprocess.call(
                [sys.executable, "-I", "-S", "-c", _KEEPER, *arguments, *map(os.path.abspath, filter(None, search))],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=[reading, theirs.fileno(), *([] if flock is None else [flock])],
                start_new_session=True,
            )
        ours.settimeout(_ANSWER_SECONDS)
        answer = ours.recv(16)
        if answer == _TAKEN:
            return None
        if answer != _HELD:
            number = int(answer or errno.ENOLCK)
            raise OSError(number, os.strerror(number), path)
        unless_held.pop_all()
    _keepers[writing] = ours
    return writing


def release(descriptor: int, *, everywhere: bool) -> bool:
    """Close a soft lock's descriptor, and wait until its claim is gone if that was the last copy, or `everywhere`.

    Returns False for a descriptor that is not a soft lock's.
    """
    keeper = _keepers.pop(descriptor, None)
    if keeper is None:
        return False
    os.close(descriptor)
    with keeper, contextlib.suppress(OSError):
        keeper.send(_UNLOCK if everywhere else _CLOSED)
        keeper.recv(1)
    return True


def is_taken(path: str, mode: str, own: str = "") -> bool:
    """Whether a live claim, other than `own`, keeps `path` from being locked in `mode`. Dead claims are removed."""
    folder, lock = os.path.split(path)
    if not own:  # a network file system answers from a cached listing, until this node changes the folder
        with contextlib.suppress(OSError):
            os.mkdir(look := os.path.join(folder, f"look-{os.urandom(8).hex()}"))
            os.rmdir(look)
    for name in os.listdir(folder):
        fields = name.split("+")
        if len(fields) == 5 and fields[1] == lock and fields[0] in _EXPIRY_SECONDS and name != own:
            theirs, _, machine, pid, _ = fields
            if "exclusive" in (mode, theirs) and _is_live(os.path.join(folder, name), theirs, machine, pid):
                return True
    return False


def _is_live(claim: str, mode: str, machine: str, pid: str) -> bool:
    try:
        with open(claim, "rb") as file:  # opening makes NFS ask the server for the date
            age = time.time() - os.fstat(file.fileno()).st_mtime
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    # filelock would judge by the host's name, which containers share while they do not share process ids.
    if age < _EXPIRY_SECONDS[mode] and not (pid.isdecimal() and is_running(machine, int(pid)) is False):
        return True
    with contextlib.suppress(OSError):
        os.unlink(claim)
    return False


def keep(path: str, mode: str, pipe: str, channel: str, flock: str) -> None:
    """The keeper. It is nobody's child, so that a command which waits for all of its children does not wait for it."""
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)  # a scheduler warns a whole job, which may run on for a while
        if os.fork():
            os._exit(0)
    from filelock import SoftFileLease

    folder, lock = os.path.split(path)
    own = "+".join([mode, lock, machine_id(), str(os.getpid()), os.urandom(4).hex()])
    claim = SoftFileLease(
        os.path.join(folder, own), lease_duration=_EXPIRY_SECONDS[mode], heartbeat_interval=_RENEWAL_SECONDS[mode]
    )
    starter = socket.socket(fileno=int(channel))
    answer = _TAKEN
    try:
        with claim.acquire(blocking=False):
            if not is_taken(path, mode, own):
                starter.send(_HELD)
                _wait_for_release(int(pipe), starter)
    except OSError as error:
        answer = b"%d" % (error.errno or errno.ENOLCK)
    if sys.platform != "win32" and flock:
        import fcntl

        fcntl.flock(int(flock), fcntl.LOCK_UN)
    with contextlib.suppress(OSError):
        starter.send(answer)


def _wait_for_release(pipe: int, starter: socket.socket) -> None:
    with selectors.DefaultSelector() as events:
        events.register(pipe, selectors.EVENT_READ)
        events.register(starter, selectors.EVENT_READ)
        while all(key.fd != pipe for key, _ in events.select()):
            with contextlib.suppress(ConnectionError):
                word = starter.recv(1)
                if word == _UNLOCK or any(key.fd == pipe for key, _ in events.select(0)):
                    return
                if word:  # the starter has closed its copy, and another is still open
                    starter.send(word)
                    continue
            events.unregister(starter)
