"""From steps that cure to the fewest and loosest that do, in trials that grow with the logarithm of their number."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from packaging.version import Version

Item = TypeVar("Item")


def fewest(items: Sequence[Item], is_enough: Callable[[list[Item]], bool]) -> list[Item]:
    """Of items that are enough together, some of which none can be left out. Earlier ones are preferred.

    Each needed item is found by a search for the shortest run from the start that does, so k of n take k log n tests.
    """
    needed, rest = list[Item](), list(items)

    def start_is_enough(length: int) -> bool:
        return is_enough([*needed, *rest[:length]])

    while rest and not is_enough(needed):
        is_first = len(rest) > 2 and not needed and start_is_enough(1)  # which is the likeliest by far
        length = 1 if is_first else _first(len(rest), start_is_enough)
        needed.append(rest[length - 1])
        del rest[length - 1 :]
    return needed


def furthest(versions: Sequence[Version], works: Callable[[Version], bool]) -> int:
    """How many of `versions` work, counted from the start. What lies before them works, and what follows does not.

    A project seldom breaks within a series, so the series are searched first.
    """
    ends = [n for n in range(1, len(versions) + 1) if n == len(versions) or _differ(*versions[n - 1 : n + 1])]
    failing = _first(len(ends) + 1, lambda n: not works(versions[ends[n - 1] - 1]))
    start = ends[failing - 2] if failing > 1 else 0
    if failing > len(ends) or not works(versions[start]):
        return start
    return start + _first(ends[failing - 1] - start - 1, lambda n: not works(versions[start + n]))


def _differ(one: Version, other: Version) -> bool:
    return one.release[:2] != other.release[:2]


def _first(count: int, holds: Callable[[int], bool]) -> int:
    """The lowest of 1 to `count` that holds, given that `count` does."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def below(failing: Version, working: Version) -> str:
    """The shortest bound that parts the two: `<3` for 3.0.0 and 2.3.8."""
    cuts = (".".join(map(str, failing.release[:length])) for length in range(1, len(failing.release) + 1))
    epoch = f"{failing.epoch}!" if failing.epoch else ""
    return next((f"<{epoch}{cut}" for cut in cuts if Version(epoch + cut) > working), f"<={working}")
