"""One exception, seen together with the packages that its frames belong to."""

import re
import sys
from collections.abc import Callable
from functools import cached_property

from envkit._faults.causes import Cause
from envkit._faults.evidence import Evidence, Package
from envkit._faults.tracebacks import Raised

# They stand in tracebacks because they run other code, and are seldom the cause.
_BYSTANDERS = frozenset({"pytest", "pluggy", "ipython", "ipykernel", "wrapt", "lazy-loader", "distutils-hack", "six"})


class Scene:
    def __init__(self, evidence: Evidence, raised: Raised) -> None:
        self.evidence, self.raised = evidence, raised
        self.text = f"{raised.type}: {raised.message}"

    def find(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text)

    @cached_property
    def callers(self) -> list[Package]:
        """The packages that were running, innermost first."""
        # torch, TensorFlow and NumPy load other packages' binaries for them.
        frames = [frame for frame in self.raised.frames if frame.function not in ("load_library", "load_op_library")]
        owners = [self.evidence.owner(frame.path) for frame in reversed(frames)]
        if not any(owners) and self.evidence.module:
            owners += self.evidence.providers(self.evidence.module)[:1]
        return list(dict.fromkeys(owner for owner in owners if owner and owner.name not in _BYSTANDERS))

    @cached_property
    def imported(self) -> dict[str, str]:
        """What the innermost package's file imports: each name that it binds, to the module that it comes from."""
        source = self.evidence.source
        names = {
            alias or module: module for module, alias in re.findall(r"(?m)^\s*import ([\w.]+)(?: as (\w+))?", source)
        }
        for module, bound in re.findall(r"(?m)^\s*from (\w[\w.]*) import (\([^)]{0,5000}|.*)", source):
            names |= dict.fromkeys(re.findall(r"\w+", bound), module)
        return {name: module for name, module in names.items() if not _is_standard(module)}

    def user(self, *besides: str) -> Package | None:
        """The innermost package that was running, other than those named."""
        return next((package for package in self.callers if package.name not in besides), None)


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


Rule = Callable[[Scene], Cause | None]
