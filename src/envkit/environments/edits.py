"""Telling an edit to a local project's code from one to what it requires, since only the second needs a resolution."""

from pathlib import Path

from envkit._interpreters import Interpreter
from envkit._model.indexes import IndexSettings
from envkit._model.target import Target
from envkit._store.inventory import digest_of
from envkit._uv.builds.metadata import built_metadata, declared_metadata
from envkit._uv.builds.sources import Source
from envkit.environments.pins import Pins
from envkit.formats.lock import Lock

_RECORDED = "project-metadata"


def noting_projects(lock: Lock, settings: IndexSettings, python: Interpreter | Target) -> Lock:
    """`lock`, with a digest of what its local projects say of themselves."""
    digest = _metadata_digest(lock, settings, python)
    return lock.with_table({**lock.table, _RECORDED: digest}) if digest else lock


def only_code_changed(pins: Pins, settings: IndexSettings, python: Interpreter | Target) -> bool:
    """Whether remembered pins would come out the same. A project that must be built to tell is built only once."""
    lock, files = pins.lock, (item for item in pins.local if item.kind == "package")
    if _RECORDED not in lock.table or any(item.again().digest != item.digest for item in files):
        return False
    if lock.select(python.target if isinstance(python, Interpreter) else python, strict=False).gaps:
        return False
    return bool(lock.table[_RECORDED] == _metadata_digest(lock, settings, python))


def _metadata_digest(lock: Lock, settings: IndexSettings, python: Interpreter | Target) -> str | None:
    """None if the lock has no project, or one that cannot be asked."""
    texts = []
    for package in lock.pylock.packages:
        if project := package.directory:
            folder = Path(lock.absolute(project.path), project.subdirectory or "")
            text = declared_metadata(folder) if folder.is_dir() else ""
            if text is None and isinstance(python, Interpreter):
                source = Source.at(folder.as_uri(), package.name, package.name, editable=bool(project.editable))
                text = built_metadata(source, python.executable, settings)[0]
            texts.append(text)
    return digest_of(texts) if texts and all(texts) else None
