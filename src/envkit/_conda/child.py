"""Calling py-rattler in a process of its own.

There it can be stopped at any moment, and neither its threads nor its event loop meet the caller's. Its threads can
also crash an interpreter that is shutting down, so the child never does.
"""

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, TypeVar

from envkit._model.errors import EnvkitError, failure
from envkit._model.process import run_to_end

Result = TypeVar("Result")


def require_extra(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        message = f"{purpose} needs envkit's conda extra, which is not installed"
        raise failure("extra-missing", "conda", message, "pip install 'envkit[conda]'")


def call(function: Callable[..., Result], *arguments: Any, folder: str, locks: Sequence[int] = ()) -> Result:
    """Return `function(*arguments)`, run in `folder` by a child that holds `locks`."""
    child = run_to_end(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
        cwd=folder,
        pass_fds=() if sys.platform == "win32" else locks,
    )
    if child.returncode:
        said = "\n".join(child.stderr.decode(errors="replace").strip().splitlines()[-5:])
        raise failure("install-failed", "conda", f"py-rattler ended with status {child.returncode}\n{said}")
    outcome: Result | BaseException = pickle.loads(child.stdout)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def trust(cert: str | None) -> None:
    """In the child, have py-rattler trust this CA bundle."""
    if cert:
        os.environ["SSL_CERT_DIR" if os.path.isdir(cert) else "SSL_CERT_FILE"] = cert  # noqa: TID251


def _serve() -> None:
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever else is printed stays out of the answer
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments)
    except (EnvkitError, OSError) as error:
        outcome = error
    with answer:
        pickle.dump(outcome, answer)
    os._exit(0)


if __name__ == "__main__":
    _serve()
