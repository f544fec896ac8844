"""A requirements file in which everything is pinned, by hand or by pip-compile, uv or `pip freeze`."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from envkit._model.spec import Requirement
from envkit._model.urls import Reference
from envkit.formats.formats import written_spec
from envkit.locks.readers.commands import argument, find_sources, read_header
from envkit.locks.readers.shape import AnyLock, Pinned, listed_file

_NAME = re.compile(r"(?:-e )?([\w.-]+)(?:\[| ?==| @ )")
# pip-compile and uv annotate a pin that a source asked for: `# via -r base.in`, `#   demo (pyproject.toml)`.
_VIA_SOURCE = re.compile(r"(?:# {1,3}|via |, )(?:-r ([^\s,]+)|[\w.-]+ \(([^\s:)]*pyproject\.toml)[^)\s]*\))")


def read_pinned_text(name: str, path: Path, text: str) -> AnyLock | None:
    spec, unfetched = written_spec(name)
    if not all(unfetched.values()) or not all(one.url or _version(one) for one in spec.requirements):
        return None
    header = read_header(text)
    asked_for = _annotations(text)
    sources = header.sources or dict.fromkeys(source for _, source in asked_for)
    return AnyLock(
        name,
        [_pinned(requirement) for requirement in spec.requirements],
        header.command or f"uv pip compile SOURCE -o {argument(path)}",
        tool="text",
        sources=find_sources(sources, path),
        made_from=[Requirement(package) for package in dict.fromkeys(package for package, _ in asked_for)],
        extras=header.extras,
        groups=header.groups,
    )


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


def _pinned(requirement: Requirement) -> Pinned:
    if requirement.url is None:
        return Pinned(requirement.name, _version(requirement), requirement.marker, hashes=requirement.hashes)
    address, file = Reference.parse(requirement.url), listed_file(requirement.url)
    return Pinned(
        requirement.name,
        parse_wheel_filename(file.filename)[1] if file.tags else None,
        requirement.marker,
        files=(file,) if file.tags else (),
        hashes=requirement.hashes,
        address=address,
        commit=address.revision if re.fullmatch("[0-9a-f]{40}", address.revision or "") else None,
    )
