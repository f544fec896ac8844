import contextlib
import os
import threading
from pathlib import Path

import psutil

from tests.support.index import _Handler

# Leaves three kinds of process behind: a plain child, a daemon with a session of its own, and one with no variables.
_FAMILY = """\
import os, subprocess, time
child = subprocess.Popen(["sleep", "300"])
daemon = subprocess.check_output("setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True, close_fds=False)
bare = subprocess.Popen(["/bin/sleep", "300"], env={{}}, start_new_session=True, close_fds=False)
with open({file!r} + ".part", "w") as file:
    print(os.getpid(), child.pid, int(daemon), bare.pid, file=file)
os.rename({file!r} + ".part", {file!r})
time.sleep(300)
"""


def family(file):
    """Python code that starts processes, writes their ids and its own to `file`, and waits."""
    return _FAMILY.format(file=str(Path(file).resolve()))


def survivors(file):
    """Those in `file` that still run. They are ended, so that a failing test leaves none."""
    found = []
    for pid in map(int, Path(file).read_text().split()):
        with contextlib.suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(process.cmdline())
                process.kill()
    return found


def own_threads():
    """The threads that are not those of a test's index or pool."""
    theirs = ("process_request_thread", "serve_forever", "test")
    return {thread for thread in threading.enumerate() if not any(word in thread.name for word in theirs)}


def open_files(folder):
    names = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return [name for name in names if name.startswith(str(folder))]


@contextlib.contextmanager
def sending_half(monkeypatch, size):
    """In the block, every index stops halfway through a file of at least `size` bytes."""
    over, send_file = threading.Event(), _Handler.send_file

    def in_halves(handler, data):
        if len(data) < size:
            return send_file(handler, data)
        handler.reply(200, data[: size // 2], {"Content-Length": str(len(data))})
        over.wait()
        return handler.wfile.write(data[size // 2 :])

    monkeypatch.setattr(_Handler, "send_file", in_halves)
    try:
        yield
    finally:
        over.set()
