"""Everything that the configured indexes offer, fetched once and on demand."""

import copy
import dataclasses
import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from datetime import timezone
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit._index import cache, listings, metadata, pages
from envkit._index.downloads import CONCURRENT_REQUESTS, Client, checked_sha256, file_hashes
from envkit._index.local_files import remembered
from envkit._model.builds import build_variables
from envkit._model.errors import failure
from envkit._model.files import StrPath
from envkit._model.indexes import Index, IndexSettings
from envkit._model.releases import Direct, File, Metadata, Release
from envkit._model.report import Finding
from envkit._model.secrets import redact, storable_url
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.threads import Pool
from envkit._model.urls import Reference, local_path
from envkit._uv.builds import metadata as sources
from envkit._uv.builds.sources import Source

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Kind = TypeVar("Kind", bound="Catalog")


class Catalog:
    """Any thread may ask. `max_age` is the age in seconds up to which a cached listing will do.

    With no `build_python`, no package's code is run and no large wheel is downloaded. A package that is built against
    its environment is run only where `build_environment` gives one.
    """

    def __init__(self, settings: IndexSettings, *, max_age: float = 0, build_python: Path | None = None) -> None:
        self.settings = settings
        self.build_python = build_python
        self.build_environment: Callable[[], Path] | None = None
        self._max_age = math.inf if settings.offline else max_age
        self._client = Client(settings)
        self._sources = settings.sources()
        self._pool = Pool(CONCURRENT_REQUESTS)
        self._answers: dict[Hashable, Future[Any]] = {}
        self._claiming = threading.Lock()
        self._releases: dict[tuple[str, str | None], list[Release]] = {}
        self._learnt: dict[str, list[tuple[Release, File, str]]] = {}
        self._from_cache: set[str] = set()
        self._withheld: dict[str, str] = {}
        self._undated: set[str] = set()
        self._built: dict[str, Metadata] = {}
        self._metadata_files: Counter[str] = Counter()  # by server: times served, less times missing

    def __enter__(self) -> "Catalog":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._client.close()

    def on(self: Kind, target: Target) -> Kind:
        """The catalog as `target` sees it, where packages are tied to indexes by marker. Both share what they fetch."""
        narrowed = copy.copy(self)
        narrowed.settings, narrowed._releases, narrowed._learnt = self.settings.for_target(target), {}, {}
        return narrowed

    @property
    def index_addresses(self) -> list[str]:
        """The indexes by priority and then those that packages are tied to, as `Release.source` names them."""
        sources = self.settings.every_source() if self.settings.ties else self._sources
        return list(dict.fromkeys(storable_url(index.url) for index in sources if not index.flat))

    @property
    def ignored_settings(self) -> list[Finding]:
        """A `setting-ignored` finding for each setting that has had no effect so far."""
        notice = "{} gives no upload times, so --exclude-newer cannot hold for its files"
        undated = [Finding("setting-ignored", "warning", url, notice.format(url)) for url in sorted(self._undated)]
        return [*self.settings.ignored, *undated]

    def sources_for(self, name: str) -> list[Index]:
        tied = any(tie.package == name for tie in self.settings.ties)
        return self.settings.sources_for(name) if tied else self._sources

    def releases(self, name: str, pin: str | None = None) -> list[Release]:
        """A project's releases, by the priority of their source and then newest first.

        Where only one release can meet `==pin`, it is given alone, and the others are not even read.
        """
        if (known := self._releases.get((name, pin))) is None:
            version = _public_version(pin)
            known = self._once(self._releases_key(name, pin), lambda: self._list(name, version))
            with self._claiming:
                for learnt in self._learnt.get(name, ()):
                    known = _with_requires_python(known, *learnt)
                known = self._releases.setdefault((name, pin), known)
        return known if pin is None or len(known) == 1 else self.releases(name)

    def is_outdated(self, names: Iterable[str]) -> bool:
        """Whether the listing of any of these projects came from the cache, and the index now lists other files."""

        def listed(catalog: Catalog, name: str) -> list[tuple[str, str | None]]:
            return [(file.filename, file.yanked) for release in catalog.releases(name) for file in release.files]

        doubtful = () if self.settings.offline else sorted(self._from_cache.intersection(names))
        with Catalog(self.settings) as fresh:
            fresh.prefetch(doubtful)
            return any(listed(self, name) != listed(fresh, name) for name in doubtful)

    def withheld(self, name: str) -> str | None:
        """Why a project that an index knows has no release to offer, as words that follow its name."""
        return None if self.releases(name) else self._withheld.get(name)

    def prefetch(self, names: Iterable[str], pins: Mapping[str, str] | None = None) -> None:
        for name in names:
            pin = pins.get(name) if pins else None
            if (name, pin) not in self._releases and self._releases_key(name, pin) not in self._answers:
                self._pool.submit(self.releases, name, pin)

    def prefetch_metadata(self, wheels: Iterable[File]) -> None:
        for wheel in wheels:
            if ("metadata", wheel.url) not in self._answers:
                self._pool.submit(self._file_metadata, wheel)

    def metadata(self, release: Release, wheel: File | None = None) -> Metadata | None:
        """What a release (or this wheel of it) says of itself; None if only `build` could tell."""
        file = wheel or release.files[0]
        if stated := sources.stated_metadata(self.settings.builds, release.name, release.version):
            return metadata.parse_metadata(stated, str(release))
        found = self._built.get(file.url) or self._file_metadata(file) or self._packagers(release.name, file)
        if found and found.requires_python and not file.requires_python:
            self._note_requires_python(release, file, found.requires_python)
        return found

    def build(self, release: Release) -> bool:
        """Build a source archive so that `metadata` knows it. Returns whether that taught anything new."""
        sdist, python = release.sdist, self.build_python
        if sdist is None or python is None or sdist.url in self._built:
            return False
        url = self._client.with_login(sdist.url) + (f"#sha256={sdist.sha256}" if sdist.sha256 else "")
        source = Source.at(url, str(release), release.name)

        def read() -> str | None:
            return sources.built_metadata(source, python, self.settings, self.build_environment)[0]

        usual = self.settings.builds.recipe(release.name).is_usual and not build_variables()
        if (text := _cached(f"built by {python}", sdist, read) if usual else read()) is None:
            return False
        self._built[sdist.url] = metadata.parse_metadata(text, sdist.filename)
        return True

    def was_built(self, release: Release) -> bool:
        return release.sdist is not None and release.sdist.url in self._built

    def direct(self, requirement: Requirement) -> Direct:
        """The package at a requirement's own path or URL."""
        found = self._once(("direct", requirement.url, requirement.editable), lambda: self._inspect(requirement))
        return dataclasses.replace(found, requirement=requirement)

    def hashed(self, files: Iterable[File]) -> list[File]:
        """The same files, each with its SHA-256, which is worked out where the listing gave none."""
        hashing = [(file, None if file.sha256 else self._pool.submit(self._sha256, file)) for file in files]
        return [file._replace(sha256=sha256.result()) if sha256 else file for file, sha256 in hashing]

    def matching(self, files: Iterable[File], promised: Collection[str]) -> list[File]:
        """Those of `files` that have one of the `promised` hashes, such as `sha512:...`, each with its SHA-256."""
        algorithms = frozenset(digest.partition(":")[0] for digest in promised)

        def match(file: File) -> File | None:
            known = file.hashes
            if not file.sha256 or not (algorithms <= known.keys() or f"sha256:{file.sha256}" in promised):
                known = self._hashes(file, algorithms)
            matches = sorted({f"{name}:{digest.lower()}" for name, digest in known.items()}.intersection(promised))
            return file._replace(sha256=known["sha256"], other_hash=matches[-1]) if matches else None

        return list(filter(None, self._pool.map(match, files)))

    def open_wheel(self, wheel: File) -> AbstractContextManager[IO[bytes] | None]:
        """The wheel, read by ranges; None where that would take a large download."""
        return metadata.open_wheel(self._client, wheel, may_download=False)

    def download(self, url: str, destination: StrPath, sha256: str | None = None) -> str:
        return self._client.download(url, destination, sha256)

    def _once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        answer: Future[Result] | None = self._answers.get(key)
        if answer is not None:
            return answer.result()
        claim: Future[Result] = Future()
        with self._claiming:
            answer = self._answers.setdefault(key, claim)
        if answer is claim:
            try:
                claim.set_result(work())
            except BaseException as error:
                claim.set_exception(error)  # for the threads that wait on it
                raise
        return answer.result()

    def _releases_key(self, name: str, pin: str | None) -> Hashable:
        return "releases", name, pin, *(tie.index for tie in self.settings.ties if tie.package == name)

    def _list(self, name: str, version: Version | None) -> list[Release]:
        sources = self.sources_for(name)
        releases: list[Release] = []
        rank = 0
        for before, index in zip([None, *sources], sources, strict=False):
            rank += before is not None and not (before.pooled and index.pooled)
            source, (files, quarantine) = storable_url(index.url), self._listing(index, name, version)
            if quarantine is not None:  # a namesake on a later index is no stand-in
                self._withheld[name] = f"is quarantined on {source}" + (f" ({quarantine})" if quarantine else "")
                break
            pooled = {release.version for release in releases if release.rank == rank}
            listed = pages.group_releases(name, source, self._old_enough(name, source, files), rank, version)
            releases += [release for release in listed if release.version not in pooled]
            if files and version is None and not any(pages.split_filename(file.filename) for file in files):
                self._withheld[name] = f"has only files that no installer takes any more, such as {files[-1].filename}"
            if files and index.final:
                break
        return releases

    def _listing(self, index: Index, name: str, version: Version | None) -> pages.Listing:
        if index.flat:
            if self._max_age and not index.url.startswith("file:"):
                self._from_cache.add(name)  # or it may have
            return pages.Listing(self._linked(index.url).get(name, []))
        if version and self._max_age and (recent := listings.recent_release(index, name, version, self._max_age)):
            self._from_cache.add(name)
            return recent
        fetch = partial(listings.project_page, self._client, index, name, self._max_age, version)
        page = self._once(("page", index, name), fetch)
        if page.from_cache:
            self._from_cache.add(name)
        return page.listing(version)

    def _linked(self, location: str) -> dict[str, list[File]]:
        return self._once(("links", location), lambda: listings.linked_files(self._client, location, self._max_age))

    def _old_enough(self, name: str, source: str, files: list[File]) -> list[File]:
        moment = self.settings.cutoff_for(name)
        if moment is None:
            return files
        if files and not source.startswith("file:") and not any(file.uploaded for file in files):
            self._undated.add(source)
        cutoff = f"{moment.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%S}"
        return [file for file in files if (file.uploaded or "")[: len(cutoff)] <= cutoff]

    def _note_requires_python(self, release: Release, read: File, requires_python: str) -> None:
        """Add what a listing left out, so that the release is judged as if it had said so."""
        with self._claiming:
            self._learnt.setdefault(release.name, []).append((release, read, requires_python))
            for key in [key for key in self._releases if key[0] == release.name]:
                self._releases[key] = _with_requires_python(self._releases[key], release, read, requires_python)

    def _file_metadata(self, file: File) -> Metadata | None:
        def read() -> Metadata | None:
            text = _cached("metadata", file, lambda: self._wheel_text(file) if file.tags else self._sdist_text(file))
            return metadata.parse_metadata(text, file.filename) if text else None

        return self._once(("metadata", file.url), read)

    def _packagers(self, name: str, file: File) -> Metadata | None:
        """Building against an environment costs a whole install, so an archive's own notes will do in its place."""

        def read() -> Metadata | None:
            text = _cached("egg-info", file, lambda: sources.packagers_metadata(self._client, file) or "")
            return metadata.parse_metadata(text, file.filename) if text else None

        wanted = not file.tags and not self.settings.builds.recipe(name).isolated
        return self._once(("egg-info", file.url), read) if wanted else None

    def _wheel_text(self, wheel: File) -> str | None:
        server = urlsplit(wheel.url).netloc
        if not wheel.url.startswith("file:") and self._metadata_files[server] > -3:
            text = metadata.published_metadata(self._client, wheel)
            self._metadata_files[server] += 1 if text else -1
            if text:
                return text
        return metadata.wheel_metadata(self._client, wheel, may_download=self.build_python is not None)

    def _sdist_text(self, sdist: File) -> str | None:
        if self.build_python is None and (sdist.size or 0) > 10 * metadata.SMALL_DOWNLOAD:
            return None
        return metadata.sdist_metadata(self._client, sdist) or ""  # an empty answer is worth remembering too

    def _sha256(self, file: File) -> str:
        return self._hashes(file, frozenset())["sha256"]

    def _hashes(self, file: File, algorithms: frozenset[str]) -> dict[str, str]:
        """The file's SHA-256 and its digests by `algorithms`, once it has proved to have its listed hash."""
        others = algorithms - {"sha256"}

        def compute() -> dict[str, str]:
            with ExitStack() as stack:
                if path := local_path(file.url):
                    check = partial(checked_sha256, path, file.url, file.hashes)
                    sha256 = remembered(f"sha256 {sorted(file.hashes.items())}", path, check)
                else:
                    logger.info("Downloading %s to learn its hash", redact(file.url))
                    path, sha256 = stack.enter_context(self._client.fetched(file))
                return {"sha256": sha256, **(file_hashes(path, others) if others else {})}

        return self._once(("hashes", file.url, others), compute)

    def _inspect(self, requirement: Requirement) -> Direct:
        url, subject = requirement.url or "", requirement.located
        reference = Reference.parse(url)
        path = None if reference.vcs else local_path(reference.url)
        source = Source.at(url, subject, requirement.name, editable=requirement.editable and path is not None)
        file, text, commit = None, sources.stated_metadata(self.settings.builds, source.name), None
        if project := source.project:
            source = source._replace(subject=f"{source.name} ({requirement.origin})")
            text = text or sources.declared_metadata(project)
        elif not reference.vcs:
            file = pages.named_file(url)
            found = None if text else self._file_metadata(file) or self._packagers(source.name, file)
            if found or (file.tags and not text):
                return Direct(requirement, found, file)
        if text is None and not self.settings.allows_source(requirement.name) and path is None:
            message = f"{subject} would have to be built from source, which --only-binary forbids"
            raise failure("source-build", str(requirement), message, "point it at a wheel, or drop --only-binary")
        if (text is None or reference.vcs) and self.build_python:
            text, commit = sources.built_metadata(source, self.build_python, self.settings, self.build_environment)
        return Direct(requirement, metadata.parse_metadata(text, subject) if text else None, file, commit)


def _public_version(pin: str | None) -> Version | None:
    try:
        return Version(pin.partition("+")[0]) if pin else None
    except ValueError:  # which `===` allows
        return None


def _with_requires_python(releases: list[Release], release: Release, read: File, declared: str) -> list[Release]:
    """The releases, with the Requires-Python that the file `read` has `declared` in each file of its own release."""

    def completed(file: File) -> File:
        return file._replace(requires_python=file.requires_python or declared)

    return [
        dataclasses.replace(one, wheels=tuple(map(completed, one.wheels)), sdist=one.sdist and completed(one.sdist))
        if one.version == release.version and read in one.files
        else one
        for one in releases
    ]


def _cached(kind: str, file: File, read: Callable[[], str | None]) -> str | None:
    """Text about a file, which holds for as long as the file's hash does."""
    if not file.sha256 and kind == "metadata" and (path := local_path(file.url)):
        return remembered(kind, path, read)
    key = f"{kind} {file.sha256} {file.filename}"
    if file.sha256 and (known := cache.recall(key)) is not None:
        return known.decode()
    text = read()
    if file.sha256 and text is not None:
        cache.remember(key, text.encode())
    return text


_SOURCE = "conda"


class ProvidedCatalog(Catalog):
    """A provided package has one release, which fits everywhere, and never rules out another provided one.

    `described` gives its installed metadata. Without that, it needs only what its extras add to the published release.
    """

    def __init__(
        self,
        settings: IndexSettings,
        provided: Mapping[str, Version],
        build_python: Path | None,
        max_age: float = 0,
        described: Callable[[str], Metadata] | None = None,
    ) -> None:
        super().__init__(settings, max_age=max_age, build_python=build_python)
        self.provided, self._described = provided, described

    def prefetch(self, names: Iterable[str], pins: Mapping[str, str] | None = None) -> None:
        super().prefetch((name for name in names if name not in self.provided), pins)

    def releases(self, name: str, pin: str | None = None) -> list[Release]:
        if name not in self.provided:
            return super().releases(name, pin)
        filename = f"{name.replace('-', '_')}-{self.provided[name]}-py3-none-any.whl"
        return [Release(name, self.provided[name], _SOURCE, (File(filename, _SOURCE, "py3-none-any"),))]

    def prefetch_metadata(self, wheels: Iterable[File]) -> None:
        super().prefetch_metadata(wheel for wheel in wheels if wheel.url != _SOURCE)

    def metadata(self, release: Release, wheel: File | None = None) -> Metadata | None:
        if release.source != _SOURCE:
            return super().metadata(release, wheel)
        if self._described:
            installed = self._described(release.name)
            needs = (
                dataclasses.replace(one, specifier=SpecifierSet(), url=None) if one.name in self.provided else one
                for one in installed.requires
            )
            return dataclasses.replace(installed, requires=tuple(needs))
        published = next((one for one in super().releases(release.name) if one.version == release.version), None)
        found = (published and super().metadata(published)) or Metadata(release.name, release.version)
        added = tuple(one for one in found.requires if "extra" in str(one.marker or ""))
        return dataclasses.replace(found, requires=added, requires_python=None, malformed=())
