"""Installing exactly the given files with uv, and naming the cause when that fails."""

import base64
import contextlib
import dataclasses
import glob
import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import tomli_w
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import EnvkitError, failure
from envkit._model.files import write_atomically
from envkit._model.indexes import IndexSettings
from envkit._model.text import redact, storable_url, usable_url
from envkit._model.urls import url_filename
from envkit._uv.command import run_uv, uv_environment

_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|not enough space on the disk", re.IGNORECASE)
_CULPRIT = re.compile(r"Failed to [a-z ]+(?:for )?`([A-Za-z0-9][\w.-]*)")
_CHATTER = ("Using Python", "Using CPython", "Resolved ", "Downloading ", "Downloaded ", "Building ", "Prepared ")
_MOST_LINES = 60


class UnexplainedError(EnvkitError):
    """uv failed, and neither the index, the disk nor a package's build is to blame. A damaged cache may be."""


@dataclasses.dataclass(frozen=True)
class Installer:
    """Installs into the environment at `path`. uv holds `locks`; `time_left` gives its time limit, if any."""

    path: str
    settings: IndexSettings
    time_left: Callable[[], float | None]
    locks: Sequence[int] = ()
    hard_links: bool = False
    compile_bytecode: bool = False
    cache: str | None = None  # in place of uv's own

    def install(self, packages: Sequence[Package], *, again: bool = False, use_cache: bool = True) -> None:
        """Install, or install `again`, packages that `Lock.select` has narrowed to one source each."""
        # uv's "clone" falls back to hard links, while its "copy" clones wherever the file system can.
        arguments = ["pip", "install", "--python", self.path, "--preview-features", "pylock", "--no-deps"]
        arguments += ["--link-mode", "hardlink" if self.hard_links else "copy", "--requirements", "pylock.toml"]
        arguments += ["--compile-bytecode"] * self.compile_bytecode + ["--no-index"] * self.settings.no_index
        arguments += [] if use_cache else ["--no-cache"]
        for package in packages:
            if again or package.directory:
                arguments.append(f"--reinstall-package={package.name}")  # also makes uv build a project anew
        with tempfile.TemporaryDirectory(prefix="envkit-") as scratch:
            usable = [self._without_secrets(package, Path(scratch)) for package in packages]
            pylock = Pylock(lock_version=Version("1.0"), created_by="envkit", packages=usable)
            Path(scratch, "pylock.toml").write_text(tomli_w.dumps(pylock.to_dict()), encoding="utf-8")
            environ = uv_environment(self.settings) | self._git_credentials(packages)
            if self.cache:
                environ |= {"UV_CACHE_DIR": self.cache, "UV_NO_CACHE": "0"}
            result = run_uv(arguments, environ, cwd=scratch, timeout=self.time_left(), pass_fds=self.locks)
            if result.returncode:
                raise self._explain(result.stderr, packages, Path(scratch))
        with contextlib.suppress(FileNotFoundError):
            os.chmod(os.path.join(self.path, ".lock"), 0o644)  # uv leaves it open to every user's writing
        for package, installed in zip(packages, usable, strict=True):
            if package.archive and package.archive.url and package.archive != installed.archive:
                self._restore_origin(package.name, package.archive.url)

    def _restore_origin(self, name: str, url: str) -> None:
        """Put the address, without its secrets, where uv noted the scratch copy."""
        for note in (
            note for site in site_packages(self.path) for note in Path(site).glob("*.dist-info/direct_url.json")
        ):
            if canonicalize_name(note.parent.stem.rpartition("-")[0]) == name:
                data = json.dumps({**json.loads(note.read_bytes()), "url": redact(url)}).encode()
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
                row = b"/direct_url.json,sha256=%b,%d" % (digest, len(data))
                record = note.with_name("RECORD")
                write_atomically(note, data)
                write_atomically(
                    record, re.sub(rb"(?<=\.dist-info)/direct_url\.json,[^\r\n]*", row, record.read_bytes())
                )

    def _without_secrets(self, package: Package, scratch: Path) -> Package:
        """Fetch a file whose address is itself secret, which uv would write into its cache and the environment."""
        bare = dataclasses.replace(package, marker=None, dependencies=None, attestation_identities=None, tool=None)
        file = source_file(package)
        if file is None or file.url is None or file.path:
            return bare
        hosts = {urlsplit(url).hostname for url in self.settings.direct_urls if storable_url(url) != url}
        if redact(usable_url(file.url)) == usable_url(file.url) and urlsplit(file.url).hostname not in hosts:
            return bare
        path = str(self._download(file, scratch / package.name))
        if package.wheels:
            return dataclasses.replace(bare, wheels=[dataclasses.replace(package.wheels[0], url=None, path=path)])
        if package.sdist:
            return dataclasses.replace(bare, sdist=dataclasses.replace(package.sdist, url=None, path=path))
        assert package.archive
        return dataclasses.replace(bare, archive=dataclasses.replace(package.archive, url=None, path=path))

    def _download(self, file: PackageWheel | PackageSdist | PackageArchive, folder: Path) -> Path:
        from envkit._index.http import Client

        assert file.url
        folder.mkdir(exist_ok=True)
        destination = folder / url_filename(file.url)
        with contextlib.closing(Client(self.settings)) as client:
            client.download(file.url, destination, file.hashes.get("sha256"))
        return destination

    def _git_credentials(self, packages: Sequence[Package]) -> dict[str, str]:
        """Have git itself put the secrets back into each repository's address."""
        given = [url.removeprefix("git+") for url in self.settings.urls_with_credentials()]
        rewrites = {}
        for stored in (package.vcs.url for package in packages if package.vcs and package.vcs.url):
            parts = urlsplit(usable_url(stored))
            logins = (urlsplit(url).netloc for url in given if storable_url(url).startswith(stored))
            if (real := parts._replace(netloc=next(logins, parts.netloc)).geturl()) != stored:
                rewrites[real] = stored
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {"GIT_CONFIG_COUNT": str(first + len(rewrites))}
        for number, (real, stored) in enumerate(rewrites.items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": f"url.{real}.insteadOf", f"GIT_CONFIG_VALUE_{number}": stored}
        return variables

    def _explain(self, output: str, packages: Sequence[Package], scratch: Path) -> EnvkitError:
        raise_if_disk_full(output, self.path)
        words = uv_words(output)
        named = _CULPRIT.search(output)
        package = next((package for package in packages if named and package.name == named[1]), None)
        subject = describe(package) if package else "the environment"
        file = source_file(package) if package else None
        for file_path in (file.path for file in map(source_file, packages) if file):
            if file_path and not os.path.exists(file_path):
                return failure("install-failed", file_path, f"{file_path} is gone", "put it back, or lock again")
        if "Hash mismatch" in output:
            message = f"the file of {subject} does not have the hash that was recorded for it\n{words}"
            return failure("hash-mismatch", subject, message, "if it was meant to change, lock again")
        if "Network connectivity is disabled" in output or "network was disabled" in output:
            message = f"{subject} needs a file that is not cached, and --offline is set\n{words}"
            return failure("offline", subject, message, "build once without --offline, or use a bundle")
        if file and file.url and not file.path and "Failed to download" in output and "build backend" not in output:
            self._download(file, scratch)  # raises the precise cause, which uv gives only as text
        if package and not package.wheels and re.search(r"Failed to (download and )?build", output):
            fixes = ("install what the build's output asks for", "or choose a release that has a wheel")
            return failure("build-failed", subject, f"{subject} could not be built from source\n{words}", *fixes)
        return UnexplainedError(failure("install-failed", subject, f"uv could not install {subject}\n{words}").report)


def site_packages(path: str) -> list[str]:
    """The real folders of an environment that distributions are installed in."""
    pattern = "Lib/site-packages" if sys.platform == "win32" else "lib*/*/site-packages"
    found = (os.path.join(path, folder) for folder in glob.glob(pattern, root_dir=path))
    root = os.path.realpath(path)
    folders = {os.path.join(path, os.path.relpath(os.path.realpath(folder), root)) for folder in found}
    return sorted(folders) or [os.path.join(path, "site-packages")]  # older PyPy


def source_file(package: Package) -> PackageWheel | PackageSdist | PackageArchive | None:
    return package.wheels[0] if package.wheels else package.sdist or package.archive


def describe(package: Package) -> str:
    return f"{package.name}=={package.version}" if package.version else package.name


def uv_words(output: str) -> str:
    """uv's account of a failure, without its progress lines; of a long build, the start and the end."""
    lines = [line for line in output.strip().splitlines() if line.strip() and not line.strip().startswith(_CHATTER)]
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[:5], "...", *lines[5 - _MOST_LINES :]])


def raise_if_disk_full(output: str, path: str) -> None:
    if _DISK_FULL.search(output):
        raise failure(
            "disk-full",
            path,
            f"the disk is full: cannot finish {path}\n{uv_words(output)}",
            "free some space, for example with `envkit prune` and `uv cache clean`",
            "or choose another disk with --store, UV_CACHE_DIR and TMPDIR",
        )
