"""Source code in an archive, a repository or a folder: what it is, and getting it into a folder."""

import contextlib
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.pylock import Package
from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.errors import failure
from envkit._model.files import MEGABYTE, read_text
from envkit._model.indexes import IndexSettings
from envkit._model.urls import Reference, local_path, url_filename
from envkit._uv.builds.git import Repository

_STATED_NAMES = {
    "pyproject.toml": r"""(?m)^\[(?:project|tool\.poetry)\].*\n(?:(?!\[).*\n)*? *name *= *["']([\w.-]+)""",
    "setup.cfg": r"(?m)^\[metadata\].*\n(?:(?!\[).*\n)*?name *[=:] *([\w.-]+)\s*$",
    "setup.py": r"""(?s)\bsetup\((?!\)).*?(?<!\w)name\s*=\s*(?:["']([\w.-]+)|(\w+))""",
}


class Source(NamedTuple):
    """What to build. `url` may hold secrets; `subject` is for messages. `revision` is what led to `commit`."""

    name: str
    subject: str
    url: str
    subdirectory: str | None = None
    hashes: Mapping[str, str] = {}
    vcs: str | None = None
    revision: str | None = None
    commit: str | None = None
    editable: bool = False
    name_is_guessed: bool = False

    @classmethod
    def at(cls, address: str, subject: str, name: str = "", *, editable: bool = False) -> "Source":
        """The source that a requirement's address names. With no `name`, it is guessed."""
        where = Reference.parse(address)
        hashes = dict(re.findall(r"[#&](md5|sha\d+)=(\w+)", address))
        source = cls(name, subject, where.url, where.subdirectory, hashes, where.vcs, where.revision, None, editable)
        return source._replace(name=name or _likely_name(source), name_is_guessed=not name)

    @classmethod
    def of(cls, package: Package, subject: str) -> "Source":
        """The source of a lock's package, whose paths are absolute."""
        where = package.directory or package.vcs or package.archive or package.sdist
        assert where
        url = Path(where.path).as_uri() if where.path else getattr(where, "url", "")
        source = cls(package.name, subject, url, getattr(where, "subdirectory", None), getattr(where, "hashes", {}))
        if vcs := package.vcs:
            return source._replace(vcs=vcs.type, revision=vcs.requested_revision, commit=vcs.commit_id)
        return source._replace(editable=bool(package.directory and package.directory.editable))

    @property
    def project(self) -> Path | None:
        """The user's own folder, if that is what it is."""
        path = None if self.vcs else local_path(self.url)
        return path / (self.subdirectory or "") if path and path.is_dir() else None


def stated_name(project: Path) -> str | None:
    """The name that a project's files spell out, read without running any of them."""
    for file, pattern in _STATED_NAMES.items():
        text = read_text(project / file, limit=10 * MEGABYTE) if (project / file).is_file() else ""
        stated = re.search(pattern, text)
        if stated and not stated[1]:  # a constant
            stated = re.search(rf"""(?m)^{stated[2]}\s*=\s*["']([\w.-]+)""", text)
        if stated:
            return canonicalize_name(stated[1])
    return None


def _likely_name(source: Source) -> str:
    """Settings name packages, and a package tells its name for certain only once it is built."""
    if source.project and (name := stated_name(source.project)):
        return name
    last = url_filename(f"{source.url}/{source.subdirectory or ''}".rstrip("/"))
    return canonicalize_name(re.sub(r"(-\d.*|\.git|\.zip|\.tar.*)$", "", last))


class Download:
    """An archive or a commit, fetched into `scratch` only as far as it is needed."""

    def __init__(self, source: Source, settings: IndexSettings, scratch: Path) -> None:
        self._source, self._settings, self._scratch = source, settings, scratch
        self._archive, self._tree = scratch / "archive", scratch / "source"
        self.commit = None
        if source.vcs not in (None, "git"):
            raise failure("build-failed", source.subject, f"{source.subject}: only git repositories can be built")
        if source.vcs:
            self._repository = Repository(source.url, settings)
            self.commit = self._repository.commit_of(source.commit or source.revision) or self._repository.check_out(
                self._tree, source.commit or source.revision or "HEAD", source.revision
            )
        self.content = self.commit or source.hashes.get("sha256", "").lower() or self._download()

    def folder(self) -> Path:
        """The project, unpacked or checked out."""
        if self.commit is None:
            return self._unpacked() / (self._source.subdirectory or "")
        if not self._tree.exists():
            self._repository.check_out(self._tree, self.commit, self._source.revision)
        return self._tree / (self._source.subdirectory or "")

    def _download(self) -> str:
        from envkit._index.downloads import Client

        source, path = self._source, local_path(self._source.url)
        if path and not path.exists():
            raise failure("install-failed", str(path), f"{path} is gone", "put it back, or lock again")
        with contextlib.closing(Client(self._settings)) as client:
            return client.download(source.url, self._archive, source.hashes)

    def _unpacked(self) -> Path:
        if not self._archive.exists():
            self._download()
        try:
            _unpack(self._archive, self._tree)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            subject = self._source.subject
            message = f"{subject} cannot be used: its archive cannot be unpacked\n{error}"
            raise failure("broken-package", subject, message, "use another file or version") from None
        children = [child for child in self._tree.iterdir() if not child.name.startswith(("._", "__MACOSX"))]
        return children[0] if len(children) == 1 and children[0].is_dir() else self._tree


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # which early patches of 3.10 and 3.11 lack
            tar.extractall(folder, caller.checking(tar))
    else:
        with zipfile.ZipFile(archive) as zipped:
            for member in caller.checking(zipped.infolist()):
                path = zipped.extract(member, folder)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(path, 0o755)
    for parent, _, names in caller.checking(os.walk(folder)):
        for path in (os.path.join(parent, name) for name in names):
            if os.lstat(path).st_mtime < 86400 * 365 * 11 and not os.path.islink(path):
                os.utime(path)  # a wheel cannot hold a date before 1980
