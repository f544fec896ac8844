"""A requirements file as a lock: one in which everything is pinned, by hand or by pip-compile, uv or `pip freeze`."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageVcs, Pylock
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.spec import Requirement
from envkit._model.urls import Reference, local_path
from envkit.formats.commands import argument, find_sources, read_header
from envkit.formats.detection import Format, InputFile
from envkit.formats.lock import Lock, Origin
from envkit.formats.packages import filename_in, note
from envkit.formats.pylock import new_pylock
from envkit.formats.reading import written_spec

_NAME = re.compile(r"(?:-e )?([\w.-]+)(?:\[| ?==| @ )")
# pip-compile and uv annotate a pin that a source asked for: `# via -r base.in`, `#   demo (pyproject.toml)`.
_VIA_SOURCE = re.compile(r"(?:# {1,3}|via |, )(?:-r ([^\s,]+)|[\w.-]+ \(([^\s:)]*pyproject\.toml)[^)\s]*\))")


def read_lock(file: InputFile) -> Lock | None:
    spec, unfetched = written_spec(file)
    if not all(unfetched.values()) or not all(one.url or _version(one) for one in spec.requirements):
        return None
    header, asked_for = read_header(file.text), _annotations(file.text)
    origin = Origin(
        Format.PINNED,
        file.name,
        file.path,
        header.command or f"uv pip compile SOURCE -o {argument(file.path)}",
        find_sources(header.sources or dict.fromkeys(source for _, source in asked_for), file.path),
        [Requirement(package) for package in dict.fromkeys(package for package, _ in asked_for)],
        extras=header.extras,
        groups=header.groups,
    )
    return Lock(new_pylock([*map(pinned_package, spec.requirements)]), file.path.parent, origin=origin)


def dumps(lock: Lock) -> str:
    """The lock as hashed requirements, for a pip that cannot read pylock.toml."""
    lock.verbatim()  # which refuses a lock whose markers say less than its file did
    lines = ["# Exported by envkit. Install with: pip install --no-deps -r THIS-FILE"]
    return "\n".join([*lines, *_index_lines(lock.pylock, lock.table), *map(_requirement, lock.pylock.packages), ""])


def _annotations(text: str) -> list[tuple[str, str]]:
    """Each package that a source asked for, with that source."""
    found, package = [], ""
    for line in text.split("\n"):
        if line[:1] not in " #":
            match = _NAME.match(line)
            package = canonicalize_name(match[1]) if match else ""
        if package and "#" in line:
            found += [(package, file or project) for file, project in _VIA_SOURCE.findall(line[line.index("#") :])]
    return [(package, source) for package, source in found if source != "-"]


def _version(requirement: Requirement) -> Version | None:
    try:
        return Version(requirement.pinned_version or "")
    except ValueError:
        return None


def pinned_package(requirement: Requirement) -> Package:
    filename = filename_in(requirement.url or "")
    return Package(
        name=canonicalize_name(requirement.name),
        version=parse_wheel_filename(filename)[1] if filename.endswith(".whl") else _version(requirement),
        marker=requirement.marker,
        tool=note(hashes=[*requirement.hashes]),
        **_source(Reference.parse(requirement.url), requirement) if requirement.url else {},
    )


def _source(address: Reference, requirement: Requirement) -> dict[str, Any]:
    url, revision, inside = address.url, address.revision, address.subdirectory
    if address.vcs:
        commit = revision if revision and re.fullmatch("[0-9a-f]{40}", revision) else ""
        vcs = PackageVcs(type=address.vcs, url=url, requested_revision=revision, commit_id=commit, subdirectory=inside)
        return {"vcs": vcs}
    if (path := local_path(url)) and path.is_dir():
        return {"directory": PackageDirectory(path=str(path), editable=requirement.editable, subdirectory=inside)}
    return {"archive": PackageArchive(url=url, hashes={}, subdirectory=inside)}


def _index_lines(pylock: Pylock, table: Mapping[str, Any]) -> Iterator[str]:
    from envkit._model.indexes import default_index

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
