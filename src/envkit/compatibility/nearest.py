"""The Python, and the platform, nearest to a target's own that accept a wheel tag."""

import re
from functools import cache, lru_cache

from packaging.tags import Tag

from envkit._model.target import Platform, PythonVersion, Target
from envkit.compatibility.names import same_processor
from envkit.compatibility.tags import platform_tags, python_allowed, supported_tags

_MINORS = range(6, 21)
PYTHONS = (
    *(PythonVersion("cpython", minor) for minor in _MINORS),
    *(PythonVersion("cpython", minor, free_threaded=True) for minor in _MINORS if minor >= 13),
    *(PythonVersion("pypy", minor) for minor in _MINORS),
)
# As of December 2026. Only these are recommended, or suspected of having written a log.
RELEASED_PYTHONS = tuple(p for p in PYTHONS if p.minor <= (11 if p.implementation == "pypy" else 15))
# Which Pythons accept a tag is the same on every platform, and this one has the shortest list.
_ANY_MACHINE = "win_amd64"


@cache
def _on_any_machine(python: PythonVersion, abi: str | None) -> Target:
    return Target(str(python), _ANY_MACHINE, abi=abi)


@lru_cache(maxsize=1 << 16)
def python_accepts(python: PythonVersion, tag: Tag | None, requires_python: str | None, abi: str | None = None) -> bool:
    """Whether the tag's Python part, and `Requires-Python`, allow this Python. A source archive has no tag."""
    target = _on_any_machine(python, abi)
    if tag is not None:
        neutral = tag if tag.platform == "any" else Tag(tag.interpreter, tag.abi, _ANY_MACHINE)
        if neutral not in supported_tags(target):
            return False
    return python_allowed(requires_python, target)


def same_flavour(python: PythonVersion, other: PythonVersion) -> bool:
    return (python.implementation, python.free_threaded) == (other.implementation, other.free_threaded)


def pythons_accepting(tag: Tag | None, requires_python: str | None) -> tuple[PythonVersion, ...]:
    neutral = tag if tag is None or tag.platform == "any" else Tag(tag.interpreter, tag.abi, _ANY_MACHINE)
    return _pythons_accepting(neutral, requires_python)


@cache
def _pythons_accepting(tag: Tag | None, requires_python: str | None) -> tuple[PythonVersion, ...]:
    exact = re.findall(r"[=<]= *3\.(\d+)(?:\.(\d{1,2}))?(?![\d.])", requires_python or "")
    patches = [
        python._replace(patch=int(patch or 0))
        for minor, patch in exact
        for python in PYTHONS
        if python.minor == int(minor)
    ]
    return tuple(python for python in (*PYTHONS, *patches) if python_accepts(python, tag, requires_python))


def nearest_python(own: PythonVersion, tag: Tag | None, requires_python: str | None) -> PythonVersion | None:
    def distance(python: PythonVersion) -> tuple[bool, bool, int]:
        return not same_flavour(python, own), python.free_threaded, abs(python.minor - own.minor)

    return min(pythons_accepting(tag, requires_python), key=distance, default=None)


@cache
def accepted_platforms(system: Platform) -> frozenset[str]:
    return frozenset([*platform_tags(system), "any"])


@cache
def nearest_platform(own: Platform, tag: str) -> Platform | None:
    """None for a system that no target describes, such as Android or 32-bit macOS."""
    if tag in accepted_platforms(own):
        return own
    wanted = Platform.parse(tag)
    if wanted is None:
        return None
    if wanted.os == own.os and wanted.libc in (own.libc, None):
        wanted = wanted._replace(libc=own.libc, version=max(filter(None, [own.version, wanted.version]), default=None))
    candidates = [wanted]
    if wanted.os == "macos":
        arches = sorted(["x86_64", "arm64"], key=lambda arch: not same_processor(arch, own.arch))
        candidates = [wanted._replace(arch=arch) for arch in arches]
    return next((system for system in candidates if tag in accepted_platforms(system)), None)
