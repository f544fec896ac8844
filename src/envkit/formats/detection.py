"""Telling what kind of file a path names. A copy may have any name, so the content counts first."""

import contextlib
import os
import re
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from envkit._model import caller
from envkit._model.errors import bad_input
from envkit._model.files import MEGABYTE, StrPath, decode, not_replaceable, read_text
from envkit._model.secrets import redact
from envkit._model.urls import is_address, url_filename

if TYPE_CHECKING:
    from envkit._model.indexes import IndexSettings

LARGEST_TEXT = 10 * MEGABYTE
CONDA_SUFFIXES = (".yml", ".yaml")
SCRIPT_START = r"(?m)^# /// script[ \t]*$"

_BUNDLE_MANIFEST = b"bundle.json"  # the zip's first member, whose name starts at byte 30
_PACK_START = rb"#!/bin/sh\ntrap 'echo .error\[download-incomplete\]|\x1f\x8b.{8}envkit-pack "
_PROGRAM_STARTS = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Format(Enum):
    """A kind of file. For a spec or a lock, the value is the name of the module in this package that reads it.

    A spec's module has `read_spec(file, reader, extras, groups) -> Spec`. A lock's has `read_lock(file) -> Lock`, and
    `dumps(lock) -> str` if envkit writes it. It may have `source_hashes(file)`, for what `Origin.source_hash` may be,
    and `read_settings(lock, reader)`, which reads its tool's settings and returns the files that it looked for. To add
    a format, add its module, its member and its rule in `format_of`.
    """

    REQUIREMENTS = "requirements_txt"
    PYPROJECT = "pyproject"
    SCRIPT = "script"
    ENVIRONMENT = "environment_yml"
    PYLOCK = "pylock"
    CONDA_LOCK = "conda_lock"
    UV_LOCK = "uv_lock"
    POETRY_LOCK = "poetry_lock"
    PIPFILE = "pipfile"
    PIPFILE_LOCK = "pipfile_lock"
    PIXI = "pixi_toml"
    PIXI_LOCK = "pixi_lock"
    CONDA_LIST = "conda_list"
    PINNED = "pinned_txt"  # requirements, read as a lock; only reading them shows that every line is pinned
    BUNDLE = "bundle"
    PACK = "pack"
    FINGERPRINT = "fingerprint"
    PROGRAM = "program"

    @property
    def is_lock(self) -> bool:
        return self.name.endswith("LOCK") or self is Format.CONDA_LIST

    @property
    def module(self) -> Any:
        """Loaded only now, so that no command pays for the formats that it does not meet."""
        return import_module(f"{__package__}.{self.value}")


_BY_NAME = {
    "uv.lock": Format.UV_LOCK,
    "poetry.lock": Format.POETRY_LOCK,
    "pipfile": Format.PIPFILE,
    "pipfile.lock": Format.PIPFILE_LOCK,
    "pixi.toml": Format.PIXI,
    "pixi.lock": Format.PIXI_LOCK,
}
_NO_SPECS = {
    Format.BUNDLE: ("a bundle, which only ensure and run take", "name the spec or the lock that it was made from"),
    Format.PACK: (
        "a pack, not a spec",
        "run it with `sh`, or unpack it with `tar`; or name the spec of its environment",
    ),
    Format.FINGERPRINT: ("JSON, which is no spec", "to lock what a fingerprint lists, use `envkit capture --python`"),
    Format.PROGRAM: ("a program, not a spec", "to lock what an interpreter has, use `envkit capture --python`"),
}


class InputFile(NamedTuple):
    """A file that was read once, since it may be a pipe. `name` is as the user gave it; a binary has no `text`."""

    format: Format
    name: str
    path: Path
    text: str = ""
    address: str | None = None


def open_input(location: StrPath, settings: "IndexSettings | None" = None) -> InputFile:
    """Read a file, or download it with `settings`, and tell its format; or raise an `InputError`."""
    if is_address(location):
        from envkit._remote import read_address  # slow to import

        return downloaded_input(str(location), read_address(str(location), LARGEST_TEXT, settings))
    name, path = os.fspath(location), Path(caller.abspath(location))
    if found := sniff(name):
        return InputFile(found, name, path)
    return text_input(read_text(name, limit=LARGEST_TEXT), name, path)


def downloaded_input(address: str, data: bytes) -> InputFile:
    """It is read as if it lay in the working folder, under a name that no file there has."""
    filename, text = url_filename(address), decode(data)
    format = _sniffed(data[:64], filename) or format_of(text, filename)
    return InputFile(
        format, redact(address).partition("?")[0], Path(caller.cwd()) / f"downloaded.{filename}", text, address
    )


def text_input(text: str, name: str, path: Path) -> InputFile:
    return InputFile(format_of(text, path.name), name, path, text)


def sniff(path: str) -> Format | None:
    """The formats that may be too large to read, from their first bytes or else their name. The file may be absent."""
    start = b""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(found := caller.anchored(path)):
            with open(found, "rb") as file:
                start = file.read(64)
    return _sniffed(start, path)


def starts_a_bundle(start: bytes) -> bool:
    return start.startswith(b"PK") and start[30:].startswith(_BUNDLE_MANIFEST)


def _sniffed(start: bytes, path: str) -> Format | None:
    if starts_a_bundle(start):
        return Format.BUNDLE
    if re.match(_PACK_START, start):
        return Format.PACK
    if start.startswith(_PROGRAM_STARTS) and b"\0" in start:
        return Format.PROGRAM
    if '"_meta"' in decode(start) or os.path.basename(path).lower() == "pipfile.lock":
        return None
    if decode(start).lstrip().startswith("{") and not path.lower().endswith(CONDA_SUFFIXES):
        return Format.FINGERPRINT
    return {".envkit": Format.BUNDLE, ".json": Format.FINGERPRINT}.get(os.path.splitext(path)[1].lower())


def require_spec(file: InputFile) -> InputFile:
    """Return the file, or raise an `InputError` if it is of a kind that no module reads as a spec or a lock."""
    if file.format in _NO_SPECS:
        raise bad_input(file.name, *_NO_SPECS[file.format])
    return file


def require_replaceable(path: StrPath, format: Format, kind: str) -> None:
    """Raise an `InputError` if writing a text of `format`, called `kind`, would destroy a file of another format."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return
    file = open_input(path)
    if file.text.isspace():
        return
    if file.format is not format or (format is Format.REQUIREMENTS and _is_prose(file.text)):
        raise not_replaceable(path, kind)


def _is_prose(text: str) -> bool:
    """Whatever is nothing else counts as requirements, but few of those have a second word with no operator between."""
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] not in "#-"]
    wordy = [line for line in lines if re.match(r"[^\s=<>@;#\[]*\w[,.:]?\s+\w", line)]
    return "\0" in text or 2 * len(wordy) > len(lines)


def is_program(path: str) -> bool:
    """Whether a file can be run, as an interpreter or a wrapper around one can."""
    if not (os.path.isfile(path) and os.access(path, os.X_OK | os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!" or sniff(path) is Format.PROGRAM


def format_of(text: str, filename: str) -> Format:
    """The format of a text. What is nothing else is taken for requirements."""

    def has(pattern: str) -> bool:
        return re.search(f"\n(?:{pattern})", lines) is not None

    lines, filename = f"\n{text}\n", filename.lower()
    if filename.endswith((".py", ".pyw")) or has(r"# /// script[ \t]*\n"):
        return Format.SCRIPT
    if lines.lstrip().startswith("{") and '"_meta"' in text:
        return Format.PIPFILE_LOCK
    channel = r"(\S+::)?" if "::" in text else ""  # which is slow to look for on every line
    if has(rf"(?i:[^\S\n]*(@EXPLICIT[^\S\n]*\n|{channel}python ?= ?\d[\w.]* ?= ?\w))"):
        return Format.CONDA_LIST
    if has("environments *:") and has("version *:"):
        return Format.PIXI_LOCK
    if has(r"\[(dev-)?packages\]|\[\[source\]\]"):
        return Format.PIPFILE
    if has(r"\[(workspace|project)\]") and has("channels *=") and not has(r"\[tool\.") and filename != "pyproject.toml":
        return Format.PIXI
    if has(r"""content-hash *= *["']"""):
        return Format.POETRY_LOCK
    if has(r"""lock-version *= *["']""") and filename != "poetry.lock":
        return Format.PYLOCK
    if has(r"version *= *\d+ *\n") and (not filename.endswith(".toml") or has(r"\[\[package\]\]")):
        return Format.UV_LOCK
    if has("dependencies *:") and not filename.endswith(".toml"):
        return Format.ENVIRONMENT
    if has("package *:") and has("metadata *:"):
        return Format.CONDA_LOCK
    if filename != "pixi.toml" and has(r"\[(project|dependency-groups)\]"):
        return Format.PYPROJECT
    # An empty or damaged file is refused by the reader that its name suggests, which knows what is wrong with it.
    if filename in _BY_NAME:
        return _BY_NAME[filename]
    if filename.endswith(CONDA_SUFFIXES):
        return Format.CONDA_LOCK if has("(package|metadata) *:") else Format.ENVIRONMENT
    if filename.endswith(".toml"):
        return Format.PYLOCK if filename.startswith("pylock.") else Format.PYPROJECT
    return Format.REQUIREMENTS
