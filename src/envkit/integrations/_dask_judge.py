"""The child of Dask's scheduler that compares workers for the gate.

The client sends envkit's code along, so the scheduler needs none. In a process of its own, that code meets none of the
scheduler's packages and does not hold up its event loop.
"""

import io
import pickle
import sys
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from envkit._model.report import Report
from envkit._model.text import join_words
from envkit.environments.comparing import compare_workers
from envkit.fingerprints.probing import Answer, last_words, read_answer

# All that a comparison imports. Only Python 3.10 needs the last.
_MODULES = ("envkit", "packaging", "typing_extensions")


def code_archive() -> bytes:
    """A zip file from which `serve` can be imported."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for origin in (Path(spec.origin) for spec in map(find_spec, _MODULES) if spec and spec.origin):
            top = origin.parent if origin.name == "__init__.py" else origin
            for file in top.rglob("*.py") if top.is_dir() else [top]:
                archive.write(file, file.relative_to(top.parent))
    return buffer.getvalue()


def as_answer(reply: tuple[bool, str]) -> Answer:
    answered, text = reply
    return read_answer(text) if answered else last_words(text)


def serve(settings: bytes, send: Callable[[object], None]) -> None:
    """Answer the gate's questions with plain data, until the scheduler closes standard input."""
    head, options = pickle.loads(settings)
    refused: dict[str, Answer] = {}
    send("ready")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        match pickle.load(sys.stdin.buffer):
            case ("check", name, reply):
                answer = as_answer(reply)
                report = compare_workers(head, {name: answer}, **options)
                if not report.ok:
                    refused[name] = answer
                send(None if report.ok else str(report))
            case ("report",):
                report = compare_workers(head, refused, **options) if refused else Report()
                summary = f"the gate has kept out {join_words(refused) or 'no worker'}"
                send(pickle.dumps(Report(report.findings, summary, report.details)))
