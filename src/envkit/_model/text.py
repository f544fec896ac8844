"""Wording for messages, and making text safe for a terminal."""

import re
from collections.abc import Iterable, Sequence

# Left for `re` to compile on first use: a reuse seldom needs it, and counts every millisecond.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on, or that no encoding can write."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def join_words(words: Iterable[str], conjunction: str = "and") -> str:
    """Return "a, b and c"."""
    *leading, last = [*words] or [""]
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def counted(number: int, noun: str) -> str:
    """Return "1 file" or "2 files"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def join_some(words: Iterable[str], most: int = 5) -> str:
    """Return "a, b and 7 more"."""
    words = list(words)
    hidden = len(words) - most
    return join_words([*words[:most], f"{hidden} more"] if hidden > 1 else words)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows as lines, with their cells aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
