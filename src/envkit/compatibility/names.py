"""Pythons and platforms as people name them."""

from collections.abc import Iterable
from itertools import groupby

from envkit._model.target import Platform, PythonVersion
from envkit._model.text import join_words

OS_NAMES = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}
_ARCH_NAMES = {
    **dict.fromkeys(["x86_64", "amd64"], "64-bit x86"),
    **dict.fromkeys(["i686", "x86", "i386"], "32-bit x86"),
    **dict.fromkeys(["aarch64", "arm64"], "64-bit Arm"),
    **dict.fromkeys(["armv6l", "armv7l", "armv8l"], "32-bit Arm"),
}


def dotted(version: Iterable[int] | None) -> str:
    return ".".join(map(str, version or ()))


def arch_name(arch: str) -> str:
    return f"{_ARCH_NAMES[arch]} ({arch})" if arch in _ARCH_NAMES else arch


def same_processor(arch: str, other: str) -> bool:
    return _ARCH_NAMES.get(arch, arch) == _ARCH_NAMES.get(other, other)


def base_name(system: Platform) -> str:
    """What the platform's version is the version of."""
    return system.libc or OS_NAMES[system.os]


def flavour_name(python: PythonVersion) -> str:
    return "PyPy" if python.implementation == "pypy" else "free-threaded Python" if python.free_threaded else "Python"


def python_names(pythons: Iterable[PythonVersion], conjunction: str = "and") -> str:
    """Return "Python 3.6 to 3.9 and PyPy 3.8"."""
    minors: dict[str, set[int]] = {}
    for python in pythons:
        minors.setdefault(flavour_name(python), set()).add(python.minor)
    return join_words((f"{name} {_ranges(found, conjunction)}" for name, found in minors.items()), conjunction)


def _ranges(minors: set[int], conjunction: str) -> str:
    words = []
    for _, pairs in groupby(enumerate(sorted(minors)), key=lambda pair: pair[1] - pair[0]):
        run = [f"3.{minor}" for _, minor in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return join_words(words, conjunction)
