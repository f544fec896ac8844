"""The packages that a layer stands on, as resolving and its messages need them."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from packaging.version import Version

from envkit._model.releases import Metadata
from envkit._model.report import Finding


class Present(NamedTuple):
    """Packages that a layer stands on. `holder` names their place in a message, and `remedy` says how to move one.

    The layer may have its own version of a `replaceable` one, if the present one will not do.
    """

    versions: Mapping[str, Version]
    metadata: Callable[[str], Metadata]
    holder: str
    remedy: str
    replaceable: Collection[str] = ()

    def clash(self, name: str, wanted: str, fix: str) -> Finding:
        message = f"{self.holder} has {name} {self.versions[name]}, and that does not meet {wanted}"
        return Finding("conflict", "error", name, message, (fix, f"or {self.remedy.format(name=name)}"))
