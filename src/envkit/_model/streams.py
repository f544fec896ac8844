"""Reading a program's output while it runs."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from envkit._model.threads import start_thread

_ROWS, _COLUMNS = 200, 160  # room for a bar for every download at once


@contextlib.contextmanager
def followed(read: Callable[[str], None], *, terminal: bool = False) -> Iterator[int]:
    """A descriptor to give a program, with which another thread calls `read` for each line or redrawn line.

    The text keeps its line breaks and carriage returns as they are. The block ends when all has been read.
    With `terminal`, the descriptor is a pseudo-terminal where the system has one to give.
    """
    ours, theirs = (terminal and _terminal()) or os.pipe()

    def follow() -> None:
        # Linux ends a pseudo-terminal with an error.
        with open(ours, encoding="utf-8", errors="replace", newline="") as lines, contextlib.suppress(OSError):
            for line in lines:
                read(line)

    reader = start_thread(follow)
    try:
        yield theirs
    finally:
        os.close(theirs)
        reader.join()


def _terminal() -> tuple[int, int] | None:
    if sys.platform != "win32":
        import fcntl
        import struct
        import termios

        with contextlib.suppress(OSError):  # a container may have none
            ours, theirs = os.openpty()
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))
            return ours, theirs
    return None
