"""A bundle's file: one zip of a manifest, locks, wheels and conda archives. docs/bundles.md gives the format."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from envkit._model import caller
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import MEGABYTE, StrPath, replacing
from envkit._model.target import PythonVersion
from envkit.formats.detection import text_input
from envkit.formats.lock import Lock

FORMAT = 1
KIND = "envkit-bundle"
MANIFEST = "bundle.json"
PYLOCK = "pylock.toml"
CONDA_LOCK = "conda-lock.yml"

CondaRole = Literal["environment", "python"]

_MEMBER = re.compile(r"pylock\.toml|conda-lock\.yml|(wheels|conda)/\w[\w.+!-]{0,250}", re.ASCII)
_LONGEST_TEXT = 10 * MEGABYTE
_MOST_MEMBERS = 10_000
_CHUNK = 1 << 20
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)


class Member(NamedTuple):
    size: int
    sha256: str


def write_bundle(output: StrPath, python: str, conda: CondaRole | None, files: Mapping[str, Path]) -> None:
    """Write the file, whole or not at all. The same members always give the same bytes."""
    members = {}
    for name, path in sorted(files.items()):
        if not _MEMBER.fullmatch(name):
            raise bad_input(name, "a bundle cannot hold a file of this name")
        with open(path, "rb") as source:
            members[name] = _measure(source)._asdict()
    manifest = {"kind": KIND, "format": FORMAT, "python": python, "conda": conda, "members": members}
    with replacing(output) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_header(MANIFEST, 0), json.dumps(manifest, indent=1))
        for name, member in members.items():
            with open(files[name], "rb") as source, archive.open(_header(name, member["size"]), "w") as destination:
                shutil.copyfileobj(source, destination, _CHUNK)


def _header(name: str, size: int) -> zipfile.ZipInfo:
    header = zipfile.ZipInfo(name)
    header.file_size, header.create_system, header.external_attr = size, 3, 0o100644 << 16
    return header


def _measure(stream: IO[bytes], copy: IO[bytes] | None = None) -> Member:
    digest, size = hashlib.sha256(), 0
    while chunk := stream.read(_CHUNK):
        caller.check()
        digest.update(chunk)
        size += len(chunk)
        if copy:
            copy.write(chunk)
    return Member(size, digest.hexdigest())


def _text(archive: zipfile.ZipFile, name: str) -> str:
    with archive.open(name) as stream:
        return stream.read(_LONGEST_TEXT).decode()  # with no limit, zipfile would unpack past the header's size


class BundleFile:
    """A bundle whose every byte has been held against its manifest. `texts` are its locks."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            with self._opened() as archive:
                manifest = self._read_manifest(archive)
                self.python: str = manifest["python"]
                self.conda: CondaRole | None = manifest["conda"]
                self.members: Mapping[str, Member] = manifest["members"]
                self._check_listing(archive)
                for name, member in self.members.items():
                    with archive.open(name) as stream:
                        if _measure(stream) != member:
                            raise self.refusal(f"{name} was altered: it does not have the hash in the manifest")
                self.texts = {name: _text(archive, name) for name in self.members if "/" not in name}
        except OSError as error:
            raise bad_input(path, f"cannot read it: {error.strerror}") from None

    def refusal(self, problem: str) -> EnvkitError:
        return bad_input(
            self.path, f"not a sound bundle: {problem}", "copy it again, or make it anew with `envkit bundle`"
        )

    def locks(self) -> tuple[Lock, Lock | None]:
        """The environment's lock, and that of a venv's Python if it brings one. They name only what is here."""
        wheels, conda = self._lock(PYLOCK), self._lock(CONDA_LOCK) if self.conda else None
        named: list[tuple[str, str | None]] = []
        for package in wheels.pylock.packages:
            if not package.wheels or package.sdist:
                raise self.refusal(f"its lock has no wheel of {package.name}")
            named += [(wheel.path or "", wheel.hashes.get("sha256", "")) for wheel in package.wheels]
        if conda and conda.conda:
            named += [(f"conda/{package.filename}", package.sha256 or None) for package in conda.conda.packages]
        elif conda:
            raise self.refusal(f"its {CONDA_LOCK} has no conda packages")
        for name, sha256 in named:
            if "/" not in name or name not in self.members or sha256 not in (None, self.members[name].sha256):
                raise self.refusal(f"it does not hold the {name[:200] or 'file'} that its lock names")
        if conda and self.conda == "environment":
            return dataclasses.replace(wheels, conda=conda.conda).with_table({**conda.table, **wheels.table}), None
        return wheels, conda

    def _lock(self, member: str) -> Lock:
        folder = Path(self.path).absolute().parent
        lock = Lock.parse(text_input(self.texts[member], f"{self.path}/{member}", folder / member))
        return dataclasses.replace(lock, origin=dataclasses.replace(lock.origin, name="the bundle"))

    @contextlib.contextmanager
    def unpacked(self, part: str, *, beside: str) -> Iterator[Path]:
        """A folder of the `wheels` or the `conda` archives, which the store clears if this process is killed."""
        folder = Path(f"{beside}.{part}")
        folder.mkdir(exist_ok=True)
        try:
            with self._opened() as archive:
                self._check_listing(archive)
                for name in (name for name in self.members if name.startswith(f"{part}/")):
                    with archive.open(name) as source, open(folder / name.partition("/")[2], "wb") as destination:
                        if _measure(source, destination) != self.members[name]:
                            raise self.refusal(f"{name} was altered while the bundle was in use")
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except _UNREADABLE as error:
            raise self.refusal(f"it is cut off or damaged ({error or 'it ends early'})") from None

    def _read_manifest(self, archive: zipfile.ZipFile) -> dict[str, Any]:
        entries = archive.infolist()
        if len(entries) > _MOST_MEMBERS:
            raise self.refusal(f"it has more than the limit of {_MOST_MEMBERS:,} members")
        for entry in entries:
            # zipfile stops at the size in a header only for these two methods.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise self.refusal(f"{entry.filename} is compressed in a way that bundles never are")
            if "/" not in entry.filename and entry.file_size > _LONGEST_TEXT:
                raise self.refusal(f"{entry.filename} is larger than the limit of {_LONGEST_TEXT // MEGABYTE} MB")
        if MANIFEST not in archive.namelist():
            raise self.refusal(f"it has no {MANIFEST}")
        try:
            manifest: dict[str, Any] = json.loads(_text(archive, MANIFEST))
            if manifest["kind"] == KIND and manifest["format"] > FORMAT:
                problem = f"a newer envkit wrote it in format {manifest['format']}; this one reads up to {FORMAT}"
                raise bad_input(self.path, problem, "upgrade envkit")
            manifest["members"] = {name: Member(m["size"], m["sha256"]) for name, m in manifest["members"].items()}
            locks = [PYLOCK, *{None: [], "python": [CONDA_LOCK], "environment": [CONDA_LOCK]}[manifest["conda"]]]
            known = (manifest["kind"], manifest["format"]) == (KIND, FORMAT) and PythonVersion.parse(manifest["python"])
            if known and all(name in manifest["members"] for name in locks):
                return manifest
        except (KeyError, TypeError, AttributeError, ValueError):
            pass
        raise self.refusal(f"its {MANIFEST} is damaged")

    def _check_listing(self, archive: zipfile.ZipFile) -> None:
        entries = [entry for entry in archive.infolist() if entry.filename not in (MANIFEST, "wheels/", "conda/")]
        for name in (*self.members, *(entry.filename for entry in entries)):
            if not _MEMBER.fullmatch(name):
                raise self.refusal(f"the member {name[:200]!r} points outside the bundle's folders")
        if sorted(entry.filename for entry in entries) != sorted(self.members):
            odd = sorted(self.members.keys() ^ {entry.filename for entry in entries}) or ["a member given twice"]
            raise self.refusal(f"its members and its manifest disagree on {odd[0]}")
        for entry in entries:
            if entry.file_size != (declared := self.members[entry.filename].size):
                raise self.refusal(f"{entry.filename} unpacks to {entry.file_size} bytes, and {declared} are declared")
        total = sum(entry.file_size for entry in entries)
        if total > 2 * (os.path.getsize(self.path) + _LONGEST_TEXT):  # wheels and archives are compressed already
            raise self.refusal(f"it would unpack to {total // MEGABYTE} MB, far past its own size")
