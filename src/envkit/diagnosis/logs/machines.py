"""The kinds of machine that a log may have come from, what pip would list on each, and why a file would not fit."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from packaging.tags import Tag
from packaging.version import Version

from envkit._model.releases import File, Release
from envkit._model.target import Platform, PythonVersion, Target
from envkit._model.text import join_words
from envkit.compatibility.mismatch import CAUSES, Mismatch, parsed_tags, why_unfit
from envkit.compatibility.names import OS_NAMES, base_name, dotted, python_names
from envkit.compatibility.nearest import RELEASED_PYTHONS, accepted_platforms, python_accepts
from envkit.compatibility.tags import first_pip

# Each stands for every pip up to the next, since pip's tags changed at just these versions.
PIPS = tuple(map(Version, ["24.1", "21.2", "21.0.1", "20.3", "20.0", "19.3", "19.0", "8.1"]))
_GLIBC = (39, 38, 35, 34, 31, 28, 27, 26, 24, 17)
_MACOS = ((26, 0), (15, 0), (14, 0), (13, 0), (12, 0), (11, 0))
PLATFORMS = (
    *(Platform("linux", "x86_64", "glibc", (2, minor)) for minor in (*_GLIBC, 12)),
    Platform("windows", "amd64"),
    *(Platform("macos", "arm64", None, version) for version in _MACOS),
    *(Platform("macos", "x86_64", None, v) for v in (*_MACOS, (10, 15), (10, 14), (10, 13), (10, 9))),
    *(Platform("linux", "aarch64", "glibc", (2, minor)) for minor in _GLIBC),
    Platform("linux", "x86_64", "musl", (1, 2)),
    Platform("windows", "x86"),
    Platform("linux", "aarch64", "musl", (1, 2)),
    Platform("windows", "arm64"),
    *(Platform("linux", arch, "glibc", (2, 31)) for arch in ("armv7l", "i686", "ppc64le", "s390x")),
)
_USUAL_PLATFORMS = frozenset(PLATFORMS[:-6])
_MOST_CAUSES = 4


class Machine(NamedTuple):
    python: PythonVersion
    system: Platform
    pip: Version

    @property
    def target(self) -> Target:
        return Target(str(self.python), str(self.system), None if self.pip >= PIPS[0] else str(self.pip))

    @property
    def usual(self) -> bool:
        """Whether to suspect it while commoner machines fit the log too."""
        python, system = self.python, self.system
        if python.implementation != "cpython" or python.free_threaded or system not in _USUAL_PLATFORMS:
            return False
        if system.os == "macos" and system.arch == "arm64" and (python.minor < 8 or self.pip < Version("21.0.1")):
            return False
        # Each Python came with a pip of its own day, and few go back from that.
        return self.pip >= Version(
            {6: "8.1", 7: "8.1", 8: "19.0", 9: "20.0", 10: "20.0", 11: "21.2", 12: "21.2"}.get(python.minor, "24.1")
        )

    def accepts(self, tag: Tag | None, requires_python: str | None = None) -> bool:
        platform_fits = tag is None or (tag.platform in accepted_platforms(self.system) and first_pip(tag) <= self.pip)
        return platform_fits and python_accepts(self.python, tag, requires_python)


def every_machine(
    pythons: Sequence[PythonVersion], systems: Sequence[Platform], pips: Sequence[Version]
) -> list[Machine]:
    """The commonest platform and the newest pip first. What is given takes the place of the usual choices."""
    middling_first = sorted(RELEASED_PYTHONS, key=lambda python: abs(python.minor - 11))  # it has the most wheels
    choices = product(systems or PLATFORMS, pips or PIPS, pythons or middling_first)
    return [Machine(python, system, pip) for system, pip, python in choices]


class _VisibleVersions:
    """Which of some versions a machine has a file for, as a bit mask: thousands of machines are asked."""

    def __init__(self, files: Iterable[tuple[int, File]]) -> None:
        self._masks: dict[tuple[Tag | None, str | None], int] = defaultdict(int)
        for bit, file in files:
            for tag in parsed_tags(file.tags):
                self._masks[tag, file.requires_python] |= bit
        self._for_python = cache(self._by_platform)
        self._for_system = cache(self._by_pip)

    def of(self, machine: Machine) -> int:
        seen = 0
        for pip, mask in self._for_system(machine.python, machine.system).items():
            seen |= mask if pip <= machine.pip else 0
        return seen

    def _by_platform(self, python: PythonVersion) -> dict[tuple[str, Version], int]:
        masks: dict[tuple[str, Version], int] = defaultdict(int)
        for (tag, requires_python), mask in self._masks.items():
            if python_accepts(python, tag, requires_python):
                masks[(tag.platform, first_pip(tag)) if tag else ("any", Version("0"))] |= mask
        return masks

    def _by_pip(self, python: PythonVersion, system: Platform) -> dict[Version, int]:
        masks: dict[Version, int] = defaultdict(int)
        for (platform, pip), mask in self._for_python(python).items():
            if platform in accepted_platforms(system):
                masks[pip] |= mask
        return masks


def describe(machines: Collection[Machine]) -> str:
    """Return "Python 3.8 on Linux x86_64 (glibc 2.27 or later), with pip older than 20.3"."""
    pythons = {machine.python for machine in machines}
    exact = next(iter(pythons)) if len(pythons) == 1 else None
    words = python_names(sorted(pythons, key=lambda p: (p.implementation, p.free_threaded)), "or")
    words += f".{exact.patch}" if exact and exact.patch is not None else ""
    families: dict[Platform, set[tuple[int, int]]] = defaultdict(set)
    for system in dict.fromkeys(machine.system for machine in machines):
        families[system._replace(version=None)].update(filter(None, [system.version]))
    if len(families) <= 4:
        words += " on " + join_words((_family(family, versions) for family, versions in families.items()), "or")
    elif len(systems := dict.fromkeys(OS_NAMES[family.os] for family in families)) < len(OS_NAMES):
        words += f" on {join_words(systems, 'or')}"
    pips = {machine.pip for machine in machines}
    newer = [pip for pip in PIPS if pip > max(pips)]
    if not pips.issubset(PIPS):
        return f"{words}, with pip {max(pips)}"
    return f"{words}, with pip older than {newer[-1]}" if newer else words


def _family(family: Platform, versions: set[tuple[int, int]]) -> str:
    name = f"{OS_NAMES[family.os]} {family.arch}"
    every = sorted(system.version for system in PLATFORMS if system.version and system._replace(version=None) == family)
    if not versions or family.libc == "musl":
        return f"{name} (musl)" if versions else name
    if not versions.issubset(every):
        return f"{name} ({base_name(family)} {dotted(max(versions))})"
    if later := [version for version in every if version > max(versions)]:
        return f"{name} ({base_name(family)} older than {dotted(later[0])})"
    return f"{name} ({base_name(family)} {dotted(min(versions))} or later)" if min(versions) > every[0] else name


def would_list(
    machines: Sequence[Machine],
    releases: Sequence[Release],
    listed: Collection[Version],
    existing: Collection[Version],
    *,
    wheels_only: bool = False,
    slack: int = 0,
) -> list[Machine]:
    """The machines on which pip printed exactly `listed`, on some day when that and `existing` had been released.

    A machine must have a file for each version listed, and for no other that was surely there by then. With
    `slack`, the machines that come closest will do, if they are off by no more than that many versions.
    """
    bits = {version: 1 << place for place, version in enumerate({release.version for release in releases})}
    wanted = sum(bits[version] for version in bits if version in listed)
    there = [release for release in releases if release.version in listed or release.version in existing]
    day = max((min(file.uploaded or "" for file in release.files) for release in there), default="")
    newest = max((release.version for release in there), default=None)

    def surely_there(release: Release, file: File) -> bool:
        # pip's versions differ on whether they list yanked releases and pre-releases.
        if file.yanked is not None or release.version.is_prerelease or newest is None:
            return False
        if release.version in existing:
            return True
        return file.uploaded <= day if day and file.uploaded else release.version <= newest

    files = [(release, file) for release in releases for file in (release.wheels if wheels_only else release.files)]
    today = _VisibleVersions((bits[release.version], file) for release, file in files)
    then = _VisibleVersions((bits[release.version], file) for release, file in files if surely_there(release, file))
    misses = {m: (wanted & ~today.of(m) | then.of(m) & ~wanted).bit_count() for m in machines}
    fewest = min([slack, *misses.values()])
    return [machine for machine, count in misses.items() if count == fewest]


class Cause(NamedTuple):
    """The first of `machines` is the one that `mismatch` is about."""

    mismatch: Mismatch
    machines: list[Machine]


def usual(machines: Sequence[Machine]) -> list[Machine]:
    return [machine for machine in machines if machine.usual] or list(machines)


def causes_of(files: Sequence[File], machines: Sequence[Machine]) -> list[Cause]:
    """Why none of `files` would fit, likeliest first. Machines on which one does fit are passed over."""
    judge = _judge(files)
    groups: dict[tuple[str, ...], list[Machine]] = defaultdict(list)
    for machine in usual([machine for machine in machines if judge(machine)]):
        if mismatch := judge(machine):
            groups[mismatch.codes].append(machine)
    # Where one fault explains the log, that fault together with another is no further cause.
    simplest = [codes for codes in groups if not any(set(other) < set(codes) for other in groups)]
    by_code = {codes[0]: groups[codes] for codes in sorted(simplest, key=len, reverse=True)}
    likeliest = sorted(by_code, key=lambda code: -len({(m.python, m.system[:3]) for m in by_code[code]}))[:_MOST_CAUSES]
    chosen = [by_code[code] for code in sorted(likeliest, key=CAUSES.index)]
    return [Cause(mismatch, group) for group in chosen if (mismatch := why_unfit(files, group[0].target))]


def _judge(files: Sequence[File]) -> Callable[[Machine], Mismatch | None]:
    """`why_unfit`, asked once for all the machines that these files cannot tell apart."""
    distinct = list({(file.tags, file.requires_python): file for file in files}.values())
    tags = {tag for file in distinct for tag in parsed_tags(file.tags) if tag}
    platforms, pips = frozenset(tag.platform for tag in tags), {first_pip(tag) for tag in tags}
    known: dict[object, Mismatch | None] = {}

    def judge(machine: Machine) -> Mismatch | None:
        reads = sum(pip <= machine.pip for pip in pips)
        kind = (machine.python, machine.system[:3], platforms & accepted_platforms(machine.system), reads)
        if kind not in known:
            known[kind] = why_unfit(distinct, machine.target)
        return known[kind]

    return judge
