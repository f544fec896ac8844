"""Lines that the author never chose: a freeze of Anaconda's or Debian's own Python lists all that came with it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envkit._faults.evidence import project_of
from envkit._model.trees import source_files
from envkit.repairs.drafts import Put
from envkit.repairs.solving import Resolved
from envkit.repairs.trials import Fault

# These stand in no environment that a user made, so they show where a file was frozen.
_SIGNS = frozenset({"anaconda-navigator", "conda", "python-apt"})


def dropping_strays(faults: Sequence[Fault], at: Resolved) -> Iterator[Put]:
    """Drop each such line that does not import, if no package requires it and the project's code never names it."""
    spec = at.draft.original
    if spec.path is None or not _SIGNS.intersection(line.name for line in spec.requirements):
        return
    for module in (fault.check.subject for fault in faults if fault.check.action == "import"):
        pin = at.solution.pins.get(project_of(module))
        if pin and not any(by.parent for by in pin.required_by) and _is_unused(module, spec.path.absolute().parent):
            why = f"{pin.name} does not import, and neither your code nor another package uses it"
            yield from (Put(line, None, why) for line in at.draft.lines(pin.name))


def _is_unused(module: str, folder: Path) -> bool:
    """With no code to read, nobody can tell."""
    word = re.compile(rb"\b%b\b" % re.escape(module.partition(".")[0].encode()))
    try:
        code = [folder / name for name in source_files(str(folder)) if name.endswith((".py", ".ipynb"))]
        return bool(code) and not any(word.search(path.read_bytes()) for path in code)
    except OSError:
        return False
