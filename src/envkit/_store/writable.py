"""The files that a user lets programs write inside an environment."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from envkit._store.inventory import walk

_SITE = "site-packages/"


def is_writable(patterns: Sequence[str], path: str) -> bool:
    """Whether a pattern names `path` or a folder above it, from the environment's top or from site-packages."""
    names = {path, path.partition(_SITE)[2] or path}
    return any(
        fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*") for name in names for pattern in patterns
    )


def holds_only_writable(root: str, patterns: Sequence[str], folder: str) -> bool:
    """Whether `folder` is one, and was made only for files that may be written."""
    if not patterns or os.path.islink(f"{root}/{folder}") or not os.path.isdir(f"{root}/{folder}"):
        return False
    try:
        return all(is_writable(patterns, path) or os.path.isdir(f"{root}/{path}") for path in walk(root, folder))
    except OSError:
        return False


def hint(changes: Sequence[tuple[str, str]]) -> str:
    """How to exempt the changes, unless they look like an installer's or an accident."""
    import shlex

    if any(how == "deleted" or ".dist-info" in path for path, how in changes):
        return ""
    names = [path.partition(_SITE)[2] or path for path, _ in changes]
    flags = " ".join(f"--writable {shlex.quote(name)}" for name in names[:3])
    return f". If a program is meant to write there, allow it with {flags}{' ...' * (len(names) > 3)}"
