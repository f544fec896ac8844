"""What was read from a large local file, remembered until the file is written or replaced."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from envkit._index import cache
from envkit._model.files import StrPath

Text = TypeVar("Text", str, str | None)

_SETTLED_SECONDS = 2  # a file's times may not show a second write within these


def remembered(kind: str, path: StrPath, read: Callable[[], Text]) -> Text:
    """`read()`, which gives the `kind` of fact about the file at `path`, or what it gave earlier."""
    state = _state(path)
    if state and (known := cache.recall(f"{kind} {state}")) is not None:
        return known.decode()
    text = read()
    if state and text is not None and state == _state(path):
        cache.remember(f"{kind} {state}", text.encode())
    return text


def _state(path: StrPath) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if os.name == "nt" or time.time() - status.st_ctime < _SETTLED_SECONDS:  # Windows has no change time
        return None
    return ascii((os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
