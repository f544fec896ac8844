"""What a prebuilt environment holds, against what a spec asks for."""

import dataclasses
import functools
import json
import os
import re
import subprocess
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.pylock import Package
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Dependency
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envkit._model.errors import failure
from envkit._model.layout import SEEDS
from envkit._model.overrides import replaced
from envkit._model.process import run_to_end
from envkit._model.releases import Metadata
from envkit._model.secrets import url_identity, without_logins
from envkit._model.spec import Parent, Requirement
from envkit._model.target import Target
from envkit._model.urls import Reference, local_path
from envkit._store.entries import Verify
from envkit._store.inventory import file_sha256
from envkit.environments.env import Env
from envkit.environments.records import Claim, read_claims
from envkit.fingerprints.locked import is_pinned_version
from envkit.formats.spec import Spec

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_PRINT_PATH = "import json, sys; print(); print('PATH', json.dumps(sys.path))"
_TIMEOUT = 60


class Installed:
    """The distributions in the folders of a `sys.path`; of two with one name, the one that `import` finds."""

    def __init__(self, sites: Sequence[Path], target: Target) -> None:
        self._target = target
        self._folders: dict[str, Path] = {}
        for site in sites:
            if site.suffix == ".egg" and (site / "EGG-INFO").is_dir():
                self._folders.setdefault(canonicalize_name(site.stem.partition("-")[0]), site / "EGG-INFO")
            for folder in sorted([*site.glob("*.dist-info"), *site.glob("*.egg-info")]):
                if any(path.is_file() for path in (folder / "METADATA", folder / "PKG-INFO", folder)):
                    self._folders.setdefault(canonicalize_name(folder.stem.partition("-")[0]), folder)
        self._used: set[str] = set()

    def unmet(
        self, requirements: Sequence[Requirement], constraints: Sequence[Requirement], spec: Spec | None = None
    ) -> list[str]:
        """Why the requirements, their extras and all their dependencies are not satisfied; empty if they are.

        `spec` may override dependencies, or leave them out.
        """
        spec = spec or Spec()
        pending = deque(item for item in requirements if item.applies_to(self._target))
        reasons, followed = [], set[tuple[str, str]]()
        while pending:
            wanted = pending.popleft()
            name = wanted.name or next((name for name in self._folders if self._came_from(name, wanted)), "")
            if reason := self._against(name, wanted):
                reasons.append(reason)
                continue
            self._used.add(name)
            for extra in () if spec.no_deps else sorted({"", *wanted.extras}):
                if (name, extra) not in followed:
                    followed.add((name, extra))
                    needs = (item for item in self._dependencies(name) if item.applies_to(self._target, extra))
                    pending.extend(
                        one
                        for one in replaced(needs, spec.overrides, spec.excluded)
                        if one.applies_to(self._target, extra)
                    )
        binding = (item for item in constraints if item.name in self._used and item.applies_to(self._target))
        reasons += filter(None, (self._against(item.name, item) for item in binding))
        return list(dict.fromkeys(reasons))

    def unlike(self, packages: Sequence[Package], *, allow_others: bool) -> list[str]:
        """How the environment differs from exactly these pins."""
        reasons = []
        for package in packages:
            wanted = self._locked(package)
            reason = self._against(package.name, wanted)
            if not reason and not self._has_version(package):
                reason = f"it has {package.name} {self._version(package.name)}, not {wanted.located}"
            reasons += [reason] if reason else []
        self._used = {package.name for package in packages}
        extra = [] if allow_others else sorted(self._folders.keys() - self._used - {*SEEDS})
        return reasons + [f"it has {name} {self._version(name)}, which is not in the lock" for name in extra]

    def unserved(self, package: Package) -> Requirement | None:
        """What a lock's entry asks for, unless that is installed. As for pip, `1.0+vendor` is a 1.0."""
        return wanted if self._against(package.name, wanted := self._locked(package)) else None

    @functools.cached_property
    def versions(self) -> dict[str, Version]:
        return {name: self._version(name) for name in self._folders}

    def metadata(self, name: str) -> Metadata:
        parent = Parent(name, self.versions[name])
        needs = (
            dataclasses.replace(one, origin=f"{name}=={parent.version}", parent=parent)
            for one in self._dependencies(name)
        )
        extras = _distribution(self._folders[name]).metadata.get_all("Provides-Extra") or ()
        return Metadata(*parent, tuple(needs), extras=frozenset(map(canonicalize_name, extras)))

    def damage(self, verify: Verify) -> list[str]:
        """The needed packages' files that are gone, or whose size or hash is not that in RECORD."""
        claims: dict[str, list[Claim]] = defaultdict(list)
        for name in sorted(self._used) if verify != "none" else ():
            # conda strips and relocates files after their RECORD was written.
            if self._text(name, "INSTALLER").strip() in ("pip", "uv"):
                for claim in read_claims(self._text(name, "RECORD")):
                    if claim.sha256 and not claim.path.startswith(".."):  # scripts are rewritten when it is moved
                        claims[f"{self._folders[name].parent}/{claim.path}"].append(claim)
        faults = ((path, _fault(path, promised, verify)) for path, promised in claims.items())
        return [f"{path} {fault}" for path, fault in faults if fault]

    def state(self) -> list[tuple[str, int]]:
        """Something that changes whenever a package is installed, removed or replaced."""
        return [(str(folder), folder.stat().st_mtime_ns) for folder in self._folders.values()]

    def _locked(self, package: Package) -> Requirement:
        version = self._version(package.name) if package.version and self._has_version(package) else package.version
        exact = SpecifierSet(f"=={version}" if version else "")
        return Requirement(package.name, exact, url=_locked_address(package), origin="the lock")

    def _has_version(self, package: Package) -> bool:
        name = package.name
        return name in self._folders and is_pinned_version(
            package, str(self._version(name)), self._origin(name).get("url")
        )

    def _origin(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._text(name, "direct_url.json")))
        except (ValueError, TypeError):
            return {}

    def _against(self, name: str, wanted: Requirement) -> str | None:
        if name not in self._folders:
            return f"it lacks {wanted.located}"
        version = self._version(name)
        if wanted.specifier and not wanted.specifier.contains(version, prereleases=True):
            return f"it has {name} {version}, not {wanted.located}"
        if wanted.url and not self._came_from(name, wanted):
            return f"its {name} is not known to be {wanted.located}"
        return None

    def _version(self, name: str) -> Version:
        try:
            written = _distribution(self._folders[name]).version
            return Version(written)
        except InvalidVersion:  # such as Debian's 0.23ubuntu1
            return Version(match[0] if (match := re.match(r"\d+(\.\d+)*", written or "")) else "0")
        except (KeyError, TypeError, UnicodeError):
            return Version("0")

    def _dependencies(self, name: str) -> Iterator[Requirement]:
        origin = f"needed by {name} {self._version(name)}"
        for line in _distribution(self._folders[name]).requires or ():
            try:
                needed = Dependency(line)
            except InvalidRequirement:  # such as `PyYAML>=5.1.*`, which old installers let through
                try:
                    needed = Dependency(line.replace(".*", ""))
                except InvalidRequirement:
                    continue
            extras = frozenset(map(canonicalize_name, needed.extras))
            yield Requirement(canonicalize_name(needed.name), needed.specifier, extras, needed.marker, origin=origin)

    def _came_from(self, name: str, wanted: Requirement) -> bool:
        """Whether the installer noted this very source. A copy of a local project may be of any age, so it is not."""
        noted = self._origin(name)
        url = without_logins(str(noted.get("url", "")))
        reference = Reference.parse(url_identity(wanted.url or ""))  # which an address with a hidden part never equals
        path, noted_path = local_path(reference.url), local_path(url)
        if path and noted_path and path.is_dir() and not reference.vcs:
            project = (path / (reference.subdirectory or "")).resolve()
            return bool(noted.get("dir_info", {}).get("editable")) and noted_path.resolve() == project
        if reference.vcs:
            checkout = noted.get("vcs_info", {})
            revisions = (checkout.get("commit_id"), checkout.get("requested_revision"))
            return url.removesuffix(".git") == reference.url.removesuffix(".git") and reference.revision in revisions
        if noted_hash := noted.get("archive_info", {}).get("hashes", {}).get("sha256"):
            hashes = {f"sha256:{file_sha256(str(path))}"} if path and path.is_file() else wanted.hashes
            if hashes:
                return f"sha256:{noted_hash}" in hashes
        return url == reference.url

    def _text(self, name: str, filename: str) -> str:
        path = self._folders[name] / filename
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _locked_address(package: Package) -> str | None:
    source = package.vcs or package.archive or package.directory
    if source is None:
        return None
    url = Path(source.path).as_uri() if source.path else getattr(source, "url", "")
    url = f"{package.vcs.type}+{url}@{package.vcs.commit_id}" if package.vcs else url
    return f"{url}#subdirectory={source.subdirectory}" if source.subdirectory else url


def _distribution(folder: Path) -> "Distribution":
    from importlib.metadata import PathDistribution  # slow to import, and most builds do without

    return PathDistribution(folder)


def _fault(path: str, promised: Sequence[Claim], verify: Verify) -> str | None:
    try:
        size = os.stat(path).st_size
        same = any(claim.size in (None, size) for claim in promised)
        if verify == "hash" or not same:
            same = file_sha256(path) in [claim.sha256 for claim in promised]
    except OSError as error:
        return "was deleted" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
    return None if same else "was changed"


def search_path(env: Env) -> list[Path]:
    try:
        command = [str(env.python), "-I", "-B", "-c", _PRINT_PATH]
        output = run_to_end(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT, check=True)
        return [*map(Path, json.loads(output.stdout.rpartition(b"\nPATH ")[2].splitlines()[0]))]
    except (subprocess.SubprocessError, ValueError, IndexError):
        raise failure("probe-failed", str(env.python), f"{env.python} did not say where its packages are") from None
