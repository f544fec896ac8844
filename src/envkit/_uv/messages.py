"""What uv says when it fails. It reports only in text, so tests hold each phrase here against the real program."""

import re

from envkit._model.errors import failure

DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|not enough space on the disk", re.IGNORECASE)
CULPRIT = re.compile(r"Failed to [a-z ]+(?:for )?`([A-Za-z0-9][\w.-]*)")
HASH_MISMATCH = re.compile(r"Hash mismatch")
OFFLINE = re.compile(r"Network connectivity is disabled|network was disabled")
NOT_DOWNLOADED = re.compile(r"Failed to download")
NOT_FETCHED = re.compile(r"Failed to fetch")
BACKEND_FAILED = re.compile(r"The build backend returned an error")
NO_BUILD_DEPENDENCIES = re.compile(r"No solution found when resolving: ")
NO_SOLUTION = re.compile(r"No solution found when resolving dependencies[:\s╰─▶]*(?:cause: )?(.*?)(?:hint:|$)", re.S)

_CHATTER = ("Using Python", "Using CPython", "Resolved ", "Downloading ", "Downloaded ", "Building ", "Prepared ")
_FOR_UV_ALONE = re.compile(r"`--|`uv |tool\.uv|UV_")
_MOST_LINES = 60
_MOST_ERRORS = 10


def uv_words(output: str) -> str:
    """uv's account of a failure, without its progress lines and its hints about flags that envkit lacks.

    Of a long build it gives the start, the compiler's errors and the end.
    """
    account, *hints = re.split(r"(?m)^(?=\s*hint: )", output)
    text = "".join([account, *(hint for hint in hints if not _FOR_UV_ALONE.search(hint))])
    lines = [line for line in text.strip().splitlines() if line.strip() and not line.strip().startswith(_CHATTER)]
    if len(lines) <= _MOST_LINES:
        return "\n".join(lines)
    errors = [line[:500] for line in lines[5 : 5 - _MOST_LINES] if re.search(r"\b(error|fatal) ?:", line)]
    return "\n".join([*lines[:5], "...", *errors[:_MOST_ERRORS], *["..."] * bool(errors), *lines[5 - _MOST_LINES :]])


def projects_named(account: str) -> frozenset[str]:
    """The words of the solver's account of a conflict that could be a project's name: those that take part in it."""
    return frozenset(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", account))


def raise_if_disk_full(output: str, path: str) -> None:
    if DISK_FULL.search(output):
        raise failure(
            "disk-full",
            path,
            f"the disk is full: cannot finish {path}\n{uv_words(output)}",
            "free some space, for example with `envkit prune` and `uv cache clean`",
            "or choose another disk with --store, UV_CACHE_DIR and TMPDIR",
        )
