"""Running one of the engines to its end."""

import subprocess
import sys
from collections.abc import Mapping, Sequence

from envkit._model.errors import failure
from envkit._model.files import StrPath
from envkit._model.secrets import redact


def run_engine(
    name: str,
    command: Sequence[StrPath],
    environ: Mapping[str, str],
    *,
    stdin: str = "",
    cwd: StrPath | None = None,
    timeout: float | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.CompletedProcess[str]:
    """Its standard error comes back with no secrets; `pass_fds` are locks for it to hold too."""
    try:
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environ,
            cwd=cwd,
            timeout=timeout,
            pass_fds=() if sys.platform == "win32" else pass_fds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise failure("timed-out", name, f"{name} did not finish within the time limit", "raise --timeout") from None
    result.stderr = redact(result.stderr)
    return result
