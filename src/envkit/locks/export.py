"""A lock as a hashed requirements file, for a pip that cannot read pylock.toml."""

import posixpath
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.pylock import Package, Pylock

from envkit._model.errors import bad_input


def hashed_requirements(pylock: Pylock, table: Mapping[str, Any]) -> str:
    lines = ["# Exported by envkit. Install with: pip install --no-deps -r THIS-FILE", *_index_lines(pylock, table)]
    return "\n".join([*lines, *map(_requirement, pylock.packages), ""])


def _index_lines(pylock: Pylock, table: Mapping[str, Any]) -> Iterator[str]:
    from envkit._index.order import default_index

    indexes = {package.index for package in pylock.packages if package.index}
    files = [file for package in pylock.packages for file in (*(package.wheels or ()), package.sdist) if file]
    folders = {posixpath.dirname(file.path) or "." for file in files if file.path}
    pages = {link for link in table.get("find-links", ()) if "://" in link}
    if default_index() not in indexes:
        yield f"--index-url {min(indexes)}" if indexes else "--no-index"
        indexes.discard(min(indexes, default=""))
    yield from (f"--extra-index-url {index}" for index in sorted(indexes - {default_index()}))
    yield from (f"--find-links {shlex.quote(location)}" for location in sorted(folders | pages))


def _requirement(package: Package) -> str:
    if package.vcs or package.directory:
        problem = "pip cannot check a hash of a folder or a repository, so this lock has no hashed form"
        raise bad_input(package.name, problem, "build it into a wheel and require that, or install the pylock.toml")
    line = f"{package.name}=={package.version}"
    if archive := package.archive:
        line = f"./{archive.path}" if archive.path else f"{package.name} @ {archive.url}"
        line += f"#subdirectory={archive.subdirectory}" if archive.subdirectory else ""
    files = [file for file in (*(package.wheels or ()), package.sdist, package.archive) if file]
    hashes = sorted(f"--hash={algorithm}:{digest}" for file in files for algorithm, digest in file.hashes.items())
    return " \\\n    ".join([line + (f" ; {package.marker}" if package.marker else ""), *hashes])
