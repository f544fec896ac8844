"""Handing the process over to the user's command."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from envkit._model.errors import failure


def become(command: Sequence[str], environ: Mapping[str, str], *, keep_open: Sequence[int] = ()) -> NoReturn:
    """Replace this process with `command`, found on `environ`'s PATH; exit with 78 if it cannot start."""
    from envkit._cli.output import working  # which `start` does without
    from envkit._model.codes import REFUSED

    sys.stdout.flush()
    with working(status=REFUSED):
        try:
            start(command, environ, keep_open)
        except (OSError, ValueError) as error:
            reason = "it is not on the PATH" if isinstance(error, FileNotFoundError) else str(error)
            if os.path.dirname(command[0]):
                reason = getattr(error, "strerror", None) or reason
            raise failure("command-not-found", command[0], f"cannot start {command[0]!r}: {reason}") from None


def start(command: Sequence[str], environ: Mapping[str, str], keep_open: Sequence[int]) -> NoReturn:
    """`become`, but it raises `OSError` or `ValueError`."""
    if sys.platform == "win32":  # which has no exec: stay, as the command's parent
        import shutil
        import subprocess

        signal.signal(signal.SIGINT, signal.SIG_IGN)
        program = shutil.which(command[0], path=environ.get("PATH")) or command[0]
        sys.exit(subprocess.call([program, *command[1:]], env=environ))
    else:
        for descriptor in keep_open:
            os.set_inheritable(descriptor, True)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would too
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], list(command), environ)
