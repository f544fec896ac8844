"""The wheel tags that a target accepts, best first."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envkit._model.releases import File
from envkit._model.target import LEGACY_MANYLINUX, Platform, Target

# The first pip to see each kind of tag, from pip's NEWS and its vendored `packaging.tags`.
_FIRST_PIP_BY_PLATFORM = {
    "manylinux1_": "8.1",
    "manylinux2010_": "19.0",
    "manylinux2014_": "19.3",
    "manylinux_": "20.3",
    "musllinux_": "21.2",
}


@lru_cache(maxsize=1 << 14)
def first_pip(tag: tags.Tag) -> Version:
    """The first version of pip that can see `tag`."""
    needs = [pip for prefix, pip in _FIRST_PIP_BY_PLATFORM.items() if tag.platform.startswith(prefix)]
    if tag.platform.startswith("macosx_"):
        legacy = tag.platform.startswith("macosx_10_")
        if not legacy or tag.platform.endswith("arm64"):
            needs.append("20.3")
        if tag.platform.endswith("universal2"):
            needs.append("21.0.1" if legacy else "20.3")
    if tag.abi == "abi3" and tag.platform.startswith("win"):
        needs.append("20.0")
    if tag.interpreter.startswith("py") and tag.interpreter != "py3" and tag.platform != "any":
        needs.append("20.0")  # py38-none-linux_x86_64; seen by running pip 19.2 and 20.1
    if tag.abi.startswith("cp3") and tag.abi.endswith("t"):
        needs.append("24.1")
    return max(map(Version, needs), default=Version("0"))


def platform_tags(system: Platform) -> list[str]:
    if system.os == "windows":
        return [str(system)]
    if system.os == "macos":
        return list(tags.mac_platforms(system.version, system.arch))
    arches = [system.arch, "armv7l"] if system.arch == "armv8l" else [system.arch]
    return [*(tag for arch in arches for tag in _libc_tags(system, arch)), *(f"linux_{arch}" for arch in arches)]


def _libc_tags(system: Platform, arch: str) -> Iterator[str]:
    if system.version is None:
        return
    major, newest = system.version
    if system.libc == "musl":
        yield from (f"musllinux_{major}_{minor}_{arch}" for minor in range(newest, -1, -1))
        return
    aliases = {version: name for name, version in LEGACY_MANYLINUX.items()}
    oldest = 5 if arch in ("x86_64", "i686") else 17
    for minor in range(newest, oldest - 1, -1):
        yield f"manylinux_{major}_{minor}_{arch}"
        if (major, minor) in aliases:
            yield f"{aliases[major, minor]}_{arch}"


def abi_tag(target: Target) -> str:
    python = target.python_version
    if target.abi:
        return target.abi
    if python.implementation == "pypy":
        return f"pypy3{python.minor}_pp73"
    return f"cp3{python.minor}{'m' if python.minor < 8 else 't' if python.free_threaded else ''}"


@lru_cache(maxsize=256)
def supported_tags(target: Target) -> Mapping[tags.Tag, int]:
    """Each tag that the target's Python, platform and pip accept, with its rank: lower is better."""
    python, platforms = target.python_version, platform_tags(target.system)
    version = (3, python.minor)
    specific: Iterable[tags.Tag]
    if python.implementation == "pypy":
        specific, generic = tags.generic_tags(f"pp3{python.minor}", [abi_tag(target)], platforms), "pp3"
    else:
        specific, generic = tags.cpython_tags(version, [abi_tag(target)], platforms), f"cp3{python.minor}"
    accepted = [*specific, *tags.compatible_tags(version, generic, platforms)]
    if target.pip:
        pip = Version(target.pip)
        accepted = [tag for tag in accepted if first_pip(tag) <= pip]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(accepted))}


@lru_cache(maxsize=1 << 16)
def tag_rank(wheel_tags: str, target: Target) -> int | None:
    """The rank of the best of a wheel's tags (`py2.py3-none-any`), or None if the target accepts none."""
    supported = supported_tags(target)
    try:
        return min((supported[tag] for tag in tags.parse_tag(wheel_tags) if tag in supported), default=None)
    except ValueError:
        return None


@cache
def python_allowed(requires_python: str | None, target: Target) -> bool:
    try:
        return SpecifierSet(requires_python or "").contains(target.python_version.full)
    except InvalidSpecifier:
        return True  # as pip does


def fits(file: File, target: Target) -> bool:
    """Whether the target can install this wheel, or may try to build this source archive."""
    if file.tags is not None and tag_rank(file.tags, target) is None:
        return False
    return python_allowed(file.requires_python, target)


def best_wheel(wheels: Iterable[File], target: Target) -> File | None:
    """The wheel that pip would choose: by tag, then by the higher build number."""
    fitting = [wheel for wheel in wheels if fits(wheel, target)]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    fitting.sort(key=_build_number, reverse=True)
    return min(fitting, key=lambda wheel: tag_rank(wheel.tags or "", target) or 0)


def _build_number(wheel: File) -> tuple[int, str]:
    parts = wheel.filename.split("-")
    return (len(parts[2]), parts[2]) if len(parts) == 6 else (0, "")
