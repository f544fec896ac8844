"""What a call tells its `on_event` while it works."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from envkit._model import caller
from envkit._model.secrets import redact
from envkit._model.text import printable

Phase = Literal["read", "resolve", "install", "verify", "smoke"]
PackageState = Literal["planned", "building", "built", "installed"]

_DOWNLOAD_SECONDS = 0.1  # between two events for one file


@dataclass(frozen=True)
class Event:
    """The base of all events. `str(event)` is one line for a log. A later release may add other kinds.

    Example:
        >>> ensure_env("requirements.txt", on_event=print)
    """


@dataclass(frozen=True)
class PhaseEvent(Event):
    """A phase starts: `read`, `resolve`, `install`, `verify` or `smoke`. Each layer repeats those that it needs."""

    phase: Phase

    def __str__(self) -> str:
        return f"phase: {self.phase}"


@dataclass(frozen=True)
class PackageEvent(Event):
    """A package is `planned` and later `installed`. Source code is also `building`, and then `built`."""

    name: str
    version: str | None
    state: PackageState

    def __str__(self) -> str:
        return printable(" ".join(filter(None, [f"{self.state}:", self.name, self.version])))


@dataclass(frozen=True)
class DownloadEvent(Event):
    """`done` bytes of a file have come. `total` is None until it is known; at the end the two are equal."""

    file: str
    done: int
    total: int | None

    def __str__(self) -> str:
        return printable(f"download: {self.file} {self.done} of {'?' if self.total is None else self.total} bytes")


@dataclass(frozen=True)
class OutputEvent(Event):
    """The build of the package `name` has printed a line."""

    name: str
    line: str

    def __str__(self) -> str:
        return printable(f"{self.name}: {self.line}")


@dataclass(frozen=True)
class WaitEvent(Event):
    """Another call or process is doing the work that this one needs. `waiting` is false once that wait is over."""

    waiting: bool

    def __str__(self) -> str:
        return "waiting for another builder" if self.waiting else "no longer waiting"


def tell(event: Event) -> None:
    """Pass an event to the current call's listener, if it has one."""
    if supervisor := caller.current().supervisor:
        supervisor.tell(event)
        caller.check()


def told_of(chunks: Iterable[bytes], file: str, total: int | None) -> Iterator[bytes]:
    """The parts of a download, with its events."""
    done, told = 0, -_DOWNLOAD_SECONDS
    for chunk in caller.checking(chunks):
        if time.monotonic() >= told + _DOWNLOAD_SECONDS:
            tell(DownloadEvent(file, done, total))
            told = time.monotonic()
        done += len(chunk)
        yield chunk
    tell(DownloadEvent(file, done, done))


def tell_output(name: str, line: str) -> None:
    tell(OutputEvent(name, redact(line)))
