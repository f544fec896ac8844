"""Making, checking and capturing locks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envkit.formats.lock import Lock
    from envkit.locks.capturing import capture
    from envkit.locks.checking import check_lock
    from envkit.locks.resolving import resolve

__all__ = ["Lock", "capture", "check_lock", "resolve"]

if not TYPE_CHECKING:
    from envkit._model.lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        __name__,
        {".formats.lock": ["Lock"], "capturing": ["capture"], "checking": ["check_lock"], "resolving": ["resolve"]},
    )
