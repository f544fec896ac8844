"""What one solve works out and the next can use. A diagnosis solves nearly the same set many times."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from operator import is_
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from packaging.version import Version

from envkit._solver.catalog import Catalog
from envkit._solver.replay import Run

Result = TypeVar("Result")


@dataclass
class Memory:
    """`runs` holds uv's runs by their lines. `tier_count` is the most tiers that a solve has needed."""

    runs: dict[Hashable, list[Run]] = field(default_factory=dict)
    tier_count: int = 2
    prefetched: set[tuple[str, Version]] = field(default_factory=set)
    _derived: dict[Hashable, tuple[tuple[object, ...], Any]] = field(default_factory=dict)

    def derived(self, key: Hashable, sources: tuple[object, ...], work: Callable[[], Result]) -> Result:
        """What `work` made of these very `sources` under `key`. The catalog gives new ones when it learns something."""
        known = self._derived.get(key)
        if known is None or not all(map(is_, known[0], sources)):
            known = self._derived[key] = sources, work()
        result: Result = known[1]
        return result


_MEMORIES: WeakKeyDictionary[Catalog, Memory] = WeakKeyDictionary()


def memory_of(catalog: Catalog) -> Memory:
    return _MEMORIES.setdefault(catalog, Memory())
