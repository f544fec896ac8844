"""The library's log and events, as progress on standard error."""

import logging
import os
import sys
from typing import TYPE_CHECKING, TextIO

import click

from envkit._model.secrets import redact
from envkit._model.text import printable

if TYPE_CHECKING:
    from envkit._cli.bars import Bars
    from envkit._model.events import Event


def fitted(text: str, stream: TextIO) -> str:
    """`text` within the width of a terminal. A file or a pipe gets whole lines, for grep."""
    if not stream.isatty():
        return text
    from envkit._model.report_text import wrapped

    return wrapped(text, os.get_terminal_size(stream.fileno()).columns or 80)


class Progress(logging.Handler):
    """A spinner and bars on a terminal; one plain line a step elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.on_terminal = sys.stderr.isatty()
        self._bars: Bars | None = None

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(redact(record.getMessage()))
        if not self.on_terminal:
            click.echo(f"envkit: {line}", err=True)
        elif record.levelno > logging.INFO or hasattr(record, "lasting"):
            self._started().print(fitted(line, sys.__stderr__ or sys.stderr))
        else:
            self._started().show_step(line)

    def on_event(self, event: "Event") -> None:
        self.acquire()
        try:
            self._started().show_event(event)
        finally:
            self.release()

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()
            self._bars = None
        super().close()

    def _started(self) -> "Bars":
        if self._bars is None:
            from envkit._cli.bars import Bars  # a reuse has nothing to show

            self._bars = Bars()
        return self._bars
