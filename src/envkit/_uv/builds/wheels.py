"""The one call that builds source code, for its metadata, for an install and for a bundle alike."""

import dataclasses
import logging
import os
from pathlib import Path

from envkit._model.builds import build_variables
from envkit._model.events import PackageEvent, tell
from envkit._model.secrets import redact
from envkit._model.text import join_some
from envkit._store.inventory import digest_of
from envkit._uv.builds.backend import Backend, Builder
from envkit._uv.builds.cache import Against, Built, WheelCache
from envkit._uv.builds.projects import Snapshot
from envkit._uv.builds.python import Python
from envkit._uv.builds.sources import Download, Source

logger = logging.getLogger(__name__)

_MOST_ATTEMPTS = 3


def build(source: Source, builder: Builder, *, metadata_only: bool = False) -> Built:
    """Return a wheel of `source`, built now or found in envkit's cache.

    A cached wheel serves if the source's content, the Python, the system, the build variables, the build settings and
    the date limit are the same and, for a build against the environment, so are the packages that it used. With
    `metadata_only`, such a build may give just a METADATA file, since its wheel would not suit another environment.

    Raises `build-failed`, or the error of fetching the source or its build dependencies.

        wheel = build(Source.at("git+https://example.org/a.git@v1", "a"), Builder(python, settings)).path
    """
    cache = WheelCache()
    with cache.scratch() as scratch:
        job = _Job(source, builder, cache, scratch, metadata_only)
        return job.of_project(source.project) if source.project else job.of_download()


class _Job:
    def __init__(self, source: Source, builder: Builder, cache: WheelCache, scratch: Path, metadata_only: bool) -> None:
        self._source, self._builder, self._cache, self._scratch = source, builder, cache, scratch
        self._python, self._recipe = Python(builder.python), builder.settings.builds.recipe(source.name)
        self._metadata_only = metadata_only and not self._recipe.isolated
        self._indexes = builder.settings.for_builds or builder.settings
        cutoff = self._indexes.minimum_age or self._indexes.exclude_newer
        self._shape = (self._python.identity, self._recipe, build_variables(), str(cutoff))

    def of_download(self) -> Built:
        download = Download(self._source, self._builder.settings, self._scratch)
        name = digest_of(download.content, (self._source.subdirectory or "").strip("/"))
        with self._cache.turn(name):
            built = self._find(name, "") or self._keep(name, "", *self._run(download.folder(), 0))
        return built._replace(commit=download.commit)

    def of_project(self, folder: Path) -> Built:
        name = digest_of(os.path.realpath(folder))
        with self._cache.turn(name):
            after = Snapshot(folder, self._source.editable)
            if built := self._find(name, after.digest):
                return built
            self._cache.drop_unused(name)
            doubts: set[str] = set()
            for attempt in range(_MOST_ATTEMPTS):
                before, (file, against) = after, self._run(folder, attempt)
                after = before.again()
                earlier, doubts = doubts, after.doubts(before, file)
                # What two builds in a row write alike is the build's own doing.
                if doubts <= earlier and after.same_content(before, doubts):
                    return self._keep(name, after.digest, file, against)
                logger.info("%s changed during the build", join_some(sorted(doubts)))
            return self._keep(name, os.urandom(8).hex(), file, against)  # for this call alone

    def _key(self, content: str, *, wheel: bool) -> str:
        return digest_of(content, self._source.editable and self._source.url, wheel, *self._shape)

    def _find(self, name: str, content: str) -> Built | None:
        keys = [self._key(content, wheel=True), *[self._key(content, wheel=False)] * self._metadata_only]
        return next(filter(None, (self._cache.find(name, key, self._python.has) for key in keys)), None)

    def _keep(self, name: str, content: str, file: Path, against: Against) -> Built:
        return self._cache.keep(name, self._key(content, wheel=file.suffix == ".whl"), file, against)

    def _run(self, folder: Path, attempt: int) -> tuple[Path, Against]:
        doing = "Reading the metadata of" if self._metadata_only else "Building"
        logger.info("%s %s", doing, redact(self._source.subject))
        tell(PackageEvent(self._source.name, None, "building"))
        (scratch := self._scratch / str(attempt)).mkdir()
        builder = dataclasses.replace(self._builder, settings=self._indexes)
        backend = Backend(self._source, folder, self._recipe, builder, self._python, scratch)
        file = (self._metadata_only and backend.metadata()) or backend.wheel()
        tell(PackageEvent(self._source.name, file.name.split("-")[1] if file.suffix == ".whl" else None, "built"))
        return file, backend.against()
