"""Commands that were started without waiting, and that can be ended with all that they started."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from envkit._model.files import StrPath
from envkit._model.process_tree import ProcessTree

GRACE_SECONDS = 5.0


def in_own_tree(tree: ProcessTree, env: Mapping[str, str], **options: Any) -> dict[str, Any]:
    """The arguments for `Popen`. A session of its own tells its processes apart even if they drop their variables."""
    own_session = options.get("process_group") is None and options.get("preexec_fn") is None
    return {"start_new_session": own_session, **options, "env": {**env, **tree.mark}}


class Process(subprocess.Popen[Any]):
    """What `Env.start` returns: a `subprocess.Popen` that can also end its whole tree of processes.

    A `with` block waits for the command, unless it is left by an exception, and then stops whatever still runs.

    Example:
        >>> process = env.start(["python", "train.py"])
        >>> process.stop()
        -15
    """

    def __init__(self, command: StrPath | Sequence[StrPath], options: Mapping[str, Any]) -> None:
        self._tree = ProcessTree()
        super().__init__(command, **in_own_tree(self._tree, **options))

    def stop(self, grace: float = GRACE_SECONDS) -> int:
        """Send SIGTERM to the command and all that it started, and SIGKILL to what is left after `grace` seconds.

        Returns the command's status once all are gone. After the command has ended, this ends what it left behind.
        """
        self._tree.end(self, grace)
        return self.wait()

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        try:
            if kind:
                self.stop()
            super().__exit__(kind, *details)
        finally:
            self.stop()
