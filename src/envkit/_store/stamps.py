"""Comparing every file's stamp with the noted one. A reuse spends most of its time here."""

import os
import sys
from itertools import pairwise

_CHUNK_BYTES = 1 << 15  # of paths at a time, so that the same few pages of memory serve them all
_FILES_A_PROCESS = 3000  # fewer take less time than starting one
_MOST_PROCESSES = 4
_MOST_PAGES = 25_000  # a larger process is slow to fork
_SAME = b"="


def are_unchanged(root: str, listed: bytes, noted: bytes) -> bool:
    """Whether each of the paths in `listed`, with a zero byte between them, has its stamp in the array `noted`."""
    if not noted or len(noted) % 8:
        return False
    stamps = memoryview(noted).cast("q")
    shares = _processes(len(stamps))
    ends = [_path_end(listed, len(listed) * (share + 1) // shares) for share in range(shares)]
    own, helpers = [(0, ends[0])], []
    try:
        for start, end in pairwise(ends):
            try:
                helpers.append(_fork(root, listed, stamps, start + 1, end))
            except OSError:
                own.append((start + 1, end))
        same = all(_same(root, listed, stamps, start, end) for start, end in own)
    finally:
        answers = [_answer(*helper) for helper in helpers]
    return same and all(answers)


def _same(root: str, listed: bytes, stamps: memoryview, start: int, end: int) -> bool:
    """For the paths in `listed[start:end]`."""
    first = listed.count(0, 0, start)
    while start < end:
        stop = min(end, _path_end(listed, start + _CHUNK_BYTES))
        try:
            now = _stamps(os.fsencode(root), listed[start:stop])
        except (OSError, ValueError):
            return False
        if now != stamps[first : first + len(now)].tolist():
            return False
        start, first = stop + 1, first + len(now)
    return end < len(listed) or first == len(stamps)


def _stamps(root: bytes, listed: bytes) -> list[int]:
    """Paths come in the order of a walk. Where both ends are in site-packages, the kernel looks that up only once."""
    if os.stat not in os.supports_dir_fd:
        statuses = (os.lstat(os.path.join(root, path)) for path in listed.split(b"\0"))
        return [s.st_ctime_ns + s.st_mtime_ns + s.st_size for s in statuses]
    above, site, _ = listed[: _path_end(listed, 0)].partition(b"site-packages/")
    shared = above + site if site and listed.startswith(above + site, listed.rfind(0) + 1) else b""
    lstat, folder = os.lstat, os.open(os.path.join(root, shared), os.O_RDONLY)
    try:
        paths = listed[len(shared) :].split(b"\0" + shared)
        return [(s := lstat(path, dir_fd=folder)).st_ctime_ns + s.st_mtime_ns + s.st_size for path in paths]
    finally:
        os.close(folder)


def _path_end(listed: bytes, position: int) -> int:
    return end if (end := listed.find(0, position)) >= 0 else len(listed)


def _processes(files: int) -> int:
    """Threads would only pass Python's lock around. A fork is safe in a process with one thread, and quick if small."""
    if sys.platform != "linux" or files < 2 * _FILES_A_PROCESS:
        return 1
    try:
        with open("/proc/self/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        threads, pages = int(fields[17]), int(fields[21])
    except (OSError, ValueError, IndexError):
        return 1
    if threads > 1 or pages > _MOST_PAGES:
        return 1
    return min(len(os.sched_getaffinity(0)), files // _FILES_A_PROCESS, _MOST_PROCESSES)


def _fork(root: str, listed: bytes, stamps: memoryview, start: int, end: int) -> tuple[int, int]:
    """Start a process that does `_same`. It answers by a pipe, since the caller's program may collect its status."""
    if sys.platform == "win32":
        raise OSError
    reading, writing = os.pipe()
    try:
        if pid := os.fork():
            return pid, reading
        try:
            os.write(writing, _SAME * _same(root, listed, stamps, start, end))
        finally:
            os._exit(0)
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)


def _answer(pid: int, reading: int) -> bool:
    try:
        answer = os.read(reading, 1)
        os.waitpid(pid, 0)
    except ChildProcessError:
        pass
    finally:
        os.close(reading)
    return answer == _SAME
