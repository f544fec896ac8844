"""The variables of an active conda environment. This is on the reuse path."""

import contextlib
import json
from pathlib import Path


def activation_variables(path: Path) -> dict[str, str]:
    """What `conda activate` sets without a shell: the packages' variables, then the environment's own."""
    variables: dict[str, str] = {}
    for file in [*sorted(path.glob("etc/conda/env_vars.d/*.json")), path / "conda-meta" / "state"]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            read = json.loads(file.read_bytes())
            variables |= {name: str(value) for name, value in (read if file.suffix else read["env_vars"]).items()}
    return {name: value for name, value in variables.items() if value != "***unset***"}  # conda's mark of a removal
