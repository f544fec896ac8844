"""Cutting a project's page down to one release, without parsing the rest. A page may list many thousands of files."""

import json
import re
from collections.abc import Callable

from packaging.version import Version

Span = tuple[int, int]

_DECODER = json.JSONDecoder()
_MOST_NESTED = 8  # objects in one file's entry


def excerpt(body: bytes, version: Version, is_json: bool) -> bytes | None:
    """The same page with only its first file and those that may be of `version`; None if it has an unusual form."""
    text = body.decode("latin-1")  # the places of bytes are all that is wanted
    marker, separator, around = ('"filename"', ",", _json_entry) if is_json else ("<a ", "\n", _link)
    first, last = around(text, text.find(marker)), around(text, text.rfind(marker))
    if version.epoch or not (first and last) or (not is_json and text.find("<!--", first[0], last[1]) >= 0):
        return None
    spans = _spans(text, _spellings(version), first, last[1], around)
    if spans is None:
        return None
    entries = separator.join(text[start:end] for start, end in spans)
    return (text[: first[0]] + entries + text[last[1] :]).encode("latin-1")


def _spellings(version: Version) -> re.Pattern[str]:
    """How a file's name can go on after the project's: `1.2` is also `1.02`, `v1.2.0` and the start of `1.2rc1`."""
    numbers = re.sub(r"(\.0)+$", "", ".".join(map(str, version.release))).replace(".", r"\.0*")
    return re.compile(rf"-[vV0]*{numbers}(?:\.0+)*(?!\.?\d)")


def _spans(
    text: str, pattern: re.Pattern[str], first: Span, end: int, around: Callable[[str, int], Span | None]
) -> list[Span] | None:
    spans = [first]
    while found := pattern.search(text, spans[-1][1], end):
        if (span := around(text, found.start())) is None:
            return None
        spans.append(span)
    return spans


def _json_entry(text: str, place: int) -> Span | None:
    """The file's entry that `place` lies in."""
    start = place
    for _ in range(_MOST_NESTED):
        if start < 0 or (start := text.rfind("{", 0, start)) < 0:
            break
        try:
            entry, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            break
        if end > place:
            return (start, end) if "filename" in entry else None
    return None


def _link(text: str, place: int) -> Span | None:
    """The link that `place` lies in."""
    start = text.rfind("<a ", 0, place + len("<a "))
    end = text.find("</a>", start)
    return (start, end + len("</a>")) if 0 <= start <= place < end else None
