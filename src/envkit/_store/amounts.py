"""Sizes and lengths of time, as users write them."""

import re
from datetime import timedelta

from envkit._model.errors import bad_input

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_SECONDS |= {f"{name}s": seconds for name, seconds in _SECONDS.items() if len(name) > 1}
_BYTES = {"": 1, "b": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def parse_age(value: str | float | timedelta) -> float:
    """In seconds."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    return _amount(value, repr(value), _SECONDS, "not a length of time", "30d, 12h or 45min")


def parse_size(value: str | int, variable: str = "") -> int:
    """In bytes. `variable` is where it came from, if from one."""
    subject = f"{variable}={value!r}" if variable else repr(value)
    return int(_amount(value, subject, _BYTES, "not a size", "50GB, 500MB or 2GiB"))


def _amount(value: str | float, subject: str, units: dict[str, int], problem: str, examples: str) -> float:
    if not isinstance(value, str):
        if 0 <= value < 1e30:
            return value
    elif (match := re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())) and match[2] in units:
        return float(match[1]) * units[match[2]]
    raise bad_input(subject, problem, f"write it like {examples}")
