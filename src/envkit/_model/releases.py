"""What an index offers."""

from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from envkit._model.spec import Requirement

# Each in the order of preference.
HASH_ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")
SOURCE_ARCHIVES = (".tar.gz", ".zip", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tar")


class File(NamedTuple):
    """A wheel or source archive. `url` holds no user or password; `tags` is a wheel name's `py3-none-any` part."""

    filename: str
    url: str
    tags: str | None = None
    sha256: str | None = None
    requires_python: str | None = None
    uploaded: str | None = None
    size: int | None = None
    yanked: str | None = None  # the reason, which may be empty
    other_hash: str | None = None  # `md5:...` or the like, where the index gives no SHA-256

    @property
    def hashes(self) -> dict[str, str]:
        """The digests that are known, by algorithm."""
        algorithm, _, digest = (self.other_hash or "").partition(":")
        return {name: value for name, value in (("sha256", self.sha256), (algorithm, digest)) if value}


@dataclass(frozen=True)
class Release:
    """One version of a project on one index. `source` is that index's address, or a find-links location.

    Releases of a lower `rank` are preferred, whatever their version. Sources that are pooled share one rank.
    """

    name: str
    version: Version
    source: str
    wheels: tuple[File, ...] = ()
    sdist: File | None = None
    rank: int = 0

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def files(self) -> tuple[File, ...]:
        return (*self.wheels, self.sdist) if self.sdist else self.wheels


@dataclass(frozen=True)
class Metadata:
    """What a release says of itself."""

    name: str
    version: Version
    requires: tuple[Requirement, ...] = ()
    requires_python: str | None = None
    extras: frozenset[str] = frozenset()
    # Requirements that only a lenient reader accepts, such as `PyYAML>=5.1.*`; pip 24.1 and later refuse the release.
    malformed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Direct:
    """A package named by path, URL or repository. `file` is set for a wheel or archive, `commit` for a repository."""

    requirement: Requirement
    metadata: Metadata | None = None
    file: File | None = None
    commit: str | None = None


def wheel_tags(filename: str) -> str | None:
    """The `py3-none-any` part of a wheel's name; None for any other file."""
    return "-".join(filename[:-4].split("-")[-3:]) if filename.endswith(".whl") else None
