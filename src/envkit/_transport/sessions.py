"""Giving a command its input, and sorting the framed lines that come back by worker."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader
from itertools import chain
from typing import IO, Generic, TypeVar, cast

from envkit._model import caller
from envkit._probe import FRAME
from envkit.fingerprints.fingerprint import SIZE_LIMIT
from envkit.fingerprints.probing import TOO_LARGE, last_words

Answer = TypeVar("Answer")

GARBLED = "its answer is garbled"

# A launcher may put its own label ahead of a line, and a terminal a carriage return after it.
_FRAME = re.compile(FRAME.encode() + rb" (\w{12}) (host|data|end) (.*)\|\r*$", re.MULTILINE)
_LONGEST_LINE = 65536
_MOST_WORKERS = 100_000
_PENDING_LIMIT = 32 * SIZE_LIMIT
_GRACE_SECONDS = 2


@dataclass
class _Sender(Generic[Answer]):
    host: str = ""
    data: bytearray = field(default_factory=bytearray)
    answer: Answer | str | None = None


class _Replies(Generic[Answer]):
    """What one command prints. An answer is parsed as it ends, so that its text is not kept."""

    def __init__(self, parse: Callable[[str], Answer | str]) -> None:
        self._parse = parse
        self.senders: dict[bytes, _Sender[Answer]] = {}
        self.chatter = {"out": b"", "err": b""}
        self.flooded = False
        self.heard = time.monotonic()
        self._noise = self._pending = 0

    def read(self, stream: IO[bytes], name: str) -> None:
        rest = b""
        with stream:
            for chunk in iter(partial(cast(BufferedReader, stream).read1, _LONGEST_LINE), b""):
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                if len(rest) > _LONGEST_LINE:
                    lines, rest = lines + newline + rest, b""
                self._take(lines + b"\n", name)
                if self._noise > SIZE_LIMIT or self._pending > _PENDING_LIMIT or len(self.senders) > _MOST_WORKERS:
                    self.flooded = True
                    return
        self._take(rest, name)

    def _take(self, lines: bytes, name: str) -> None:
        frames = _FRAME.findall(lines) if name == "out" else []
        if frames:
            self.heard = time.monotonic()
        else:
            self._noise += len(lines)
            self.chatter[name] = (self.chatter[name] + lines)[-2000:]
        for key, kind, text in frames:
            sender = self.senders.get(key) or self.senders.setdefault(key, _Sender())
            if sender.answer is not None:
                self._noise += len(text) + 1
            elif kind == b"host":
                sender.host = text[:200].decode(errors="replace")
            elif kind == b"data" and len(sender.data) <= SIZE_LIMIT:
                sender.data += text
                self._pending += len(text)
            else:
                self._end(sender, whole=text == str(len(sender.data)).encode())

    def _end(self, sender: _Sender[Answer], *, whole: bool) -> None:
        size = len(sender.data)
        text = sender.data.decode(errors="replace") if whole and size <= SIZE_LIMIT else None
        self._pending -= size
        sender.data = bytearray()  # now, since many may wait their turn to be parsed
        if text is None:
            sender.answer = TOO_LARGE if size > SIZE_LIMIT else GARBLED
        else:
            sender.answer = self._parse(text)


class Sessions(Generic[Answer]):
    """Commands that all get the same input. Leaving the block ends those that still run, as after Ctrl-C.

    Each worker prints `FRAME id kind text|` lines, as the probe's `answer` does. `parse` turns one worker's text into
    its answer, or into the reason, as a string, that it is none. With `patient`, `timeout` counts from the last line
    printed or the last input taken.
    """

    def __init__(
        self,
        source: str,
        parse: Callable[[str], Answer | str],
        timeout: float,
        environ: Mapping[str, str] | None = None,
        patient: bool = False,
    ) -> None:
        self._patient = patient
        self._source, self._parse, self._timeout = source.encode(), parse, timeout
        self._environ = caller.environ() if environ is None else environ
        self._closed = threading.Event()

    def __enter__(self) -> "Sessions[Answer]":
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def ask(self, command: Sequence[str], more: Iterable[bytes] = ()) -> list[tuple[str, Answer | str]]:
        """Each worker's host name with its answer. A failure that no one worker accounts for has an empty name.

        `more` follows the input that all get. It is read only as fast as the command takes it.
        """
        if self._closed.is_set():
            return [("", "interrupted")]
        pipe = subprocess.PIPE
        try:
            # A session of its own lets a wrapper's children be ended with it, and keeps prompts from waiting unseen.
            process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=self._environ,
                cwd=caller.current().cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return [("", f"cannot start {command[0]}: {getattr(error, 'strerror', error)}")]
        replies = _Replies(self._parse)
        threads = [
            threading.Thread(target=replies.read, args=(process.stdout, "out"), daemon=True),
            threading.Thread(target=replies.read, args=(process.stderr, "err"), daemon=True),
            threading.Thread(target=self._send, args=(process.stdin, more, replies), daemon=True),
        ]
        for thread in threads:
            thread.start()
        try:
            problem = self._wait(process, replies, threads[0])
        finally:
            if process.poll() is None or threads[0].is_alive():
                _end(process)
            for thread in threads:  # a shared ssh connection may hold standard error open long after
                thread.join(_GRACE_SECONDS)
        said = last_words(replies.chatter["err"].decode(errors="replace"))
        if not replies.senders and not replies.flooded:
            said = said or last_words(replies.chatter["out"].decode(errors="replace"))
        reason = f"{problem or 'it ended without an answer'}{f' ({said})' if said else ''}"
        senders = sorted(replies.senders.values(), key=lambda sender: sender.host)
        answers: list[tuple[str, Answer | str]] = [
            (one.host, reason if one.answer is None else one.answer) for one in senders
        ]
        if not senders or (problem and not any(isinstance(answer, str) for _, answer in answers)):
            answers.append(("", reason))
        return answers

    def _send(self, stdin: IO[bytes], more: Iterable[bytes], replies: _Replies[Answer]) -> None:
        with contextlib.suppress(OSError), stdin:
            for chunk in chain([self._source], more):
                stdin.write(chunk)
                replies.heard = time.monotonic()

    def _wait(
        self, process: "subprocess.Popen[bytes]", replies: _Replies[Answer], reader: threading.Thread
    ) -> str | None:
        started = time.monotonic()
        while (process.poll() is None or reader.is_alive()) and not replies.flooded:
            caller.check()
            since = replies.heard if self._patient else started
            if time.monotonic() > since + self._timeout or self._closed.is_set():
                return f"the time limit of {self._timeout:g} s passed"
            if reader.is_alive():
                reader.join(0.05)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
        if replies.flooded:
            return TOO_LARGE
        return f"the command ended with status {process.returncode}" if process.returncode else None


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Ask first, so that srun gives its allocation back."""
    if sys.platform == "win32":
        process.kill()
    else:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(OSError):
                os.killpg(process.pid, ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
