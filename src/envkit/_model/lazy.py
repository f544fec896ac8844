"""Names that load on first use: most dependencies take longer to import than a reuse takes in all.

An annotation on the reuse path names a slow type as `"lazy.Path"` or `"envkit.Lock"`. That costs nothing until
`typing.get_type_hints` asks for it.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack

if TYPE_CHECKING:
    from datetime import date
    from pathlib import Path
    from subprocess import CompletedProcess
    from threading import Event

__all__ = ["CompletedProcess", "Event", "Path", "Unpack", "date", "lazy_exports"]


def lazy_exports(
    module: str, names_by_home: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` of `module`, given the module that defines each name."""
    homes = {name: home for home, names in names_by_home.items() for name in names}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = getattr(
            import_module(homes[name] if homes[name] in sys.stdlib_module_names else f".{homes[name]}", module), name
        )
        setattr(sys.modules[module], name, value)
        return value

    return load, lambda: sorted(homes)


if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {"datetime": ["date"], "pathlib": ["Path"], "subprocess": ["CompletedProcess"], "threading": ["Event"]},
    )
