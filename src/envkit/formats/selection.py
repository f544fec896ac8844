"""What a lock gives one target, and where it falls short."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, overload

from packaging.pylock import Package, PackageWheel

import envkit.compatibility
from envkit._model.conda import CondaPackage
from envkit._model.releases import File
from envkit._model.target import Target
from envkit.compatibility.tags import best_wheel, fits
from envkit.formats.conda_specs import version_matches
from envkit.formats.packages import LockedPackage, absolute_path, with_paths

_SYSTEM_PACKAGES = {"linux": ("__glibc", "glibc", "glibc-too-old"), "macos": ("__osx", "macOS", "macos-too-old")}


class Gap(NamedTuple):
    """One reason why a lock cannot be installed on a target. `mismatch` says why a package's files do not fit."""

    code: str
    subject: str
    message: str
    mismatch: "envkit.compatibility.Mismatch | None" = None


@dataclass(frozen=True)
class Selection(Sequence[Package]):
    """What `Lock.select` returns: a sequence of pip's packages, each with its one file and with absolute paths.

    Attributes:
        conda: conda's packages, which are installed first.
        target: The target, with the Python that the lock brings to it, if it brings one.
        gaps: Why the lock does not cover the target; empty if it does.
        source_builds: The packages that must be built, each with the reason why none of its wheels fits, if it has any.
    """

    choices: Sequence[tuple[Package, PackageWheel | None]] = field(repr=False)
    base: Path = field(repr=False)
    conda: Sequence[CondaPackage]
    target: Target = field(compare=False)
    gaps: Sequence[Gap] = ()
    source_builds: Mapping[str, "envkit.compatibility.Mismatch | None"] = field(default_factory=dict, compare=False)

    @cached_property
    def packages(self) -> Sequence[Package]:
        """Made only when asked for, since a check looks at the gaps alone."""
        absolute = functools.partial(absolute_path, base=self.base)
        return [
            with_paths(
                dataclasses.replace(entry, wheels=[wheel], sdist=None)
                if wheel
                else dataclasses.replace(entry, wheels=None),
                absolute,
            )
            for entry, wheel in self.choices
        ]

    @overload
    def __getitem__(self, index: int) -> Package: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Package]: ...
    def __getitem__(self, index: int | slice) -> Package | Sequence[Package]:
        return self.packages[index]

    def __len__(self) -> int:
        return len(self.choices)


def choose_file(package: LockedPackage, entry: Package, target: Target, lock_name: str) -> PackageWheel | Gap | None:
    """The best wheel for `target`; None where it takes the entry's source, archive or folder."""
    if entry.wheels and len(entry.wheels) == 1 and fits(package.files[0], target):
        return entry.wheels[0]  # most packages have one wheel for all
    wheels = dict(zip(package.files, entry.wheels or (), strict=False))
    if best := best_wheel(wheels, target):
        return wheels[best]
    files = package.files or [File(entry.name, "", requires_python=str(entry.requires_python or ""))]
    if any(fits(file, target) for file in files):
        return None
    message = f"{lock_name} has no file of {package} for {target}"
    try:
        mismatch = envkit.compatibility.why_unfit(files, target)
    except ValueError:
        return Gap("lock-uncovered", entry.name, f"{message}\nThe name of one of its wheels is malformed.")
    return Gap(
        "lock-uncovered", entry.name, message + (f"\nWhat it has {mismatch.reason}." if mismatch else ""), mismatch
    )


def why_no_wheel(package: LockedPackage, target: Target) -> "envkit.compatibility.Mismatch | None":
    wheels = [file for file in package.files if file.tags]
    try:
        return envkit.compatibility.why_unfit(wheels, target) if wheels else None
    except ValueError:
        return None


def conda_gaps(packages: Sequence[CondaPackage], target: Target) -> Iterator[Gap]:
    """The system that conda's packages need. A machine with no GPU may still hold CUDA builds."""
    system = target.system
    # conda-forge's builds for newer processors depend on a package whose version is the level.
    level = next((f"x86-64-v{one.version}" for one in packages if one.name == "_x86_64-microarch-level"), "")
    if target.cpu_level and target.cpu_level < level:
        message = f"the lock's conda packages are built for {level} processors, and the target's is {target.cpu_level}"
        yield Gap("cpu-unsupported", "_x86_64-microarch-level", message)
    if system.version is None:
        return
    (virtual, label, code), found = _SYSTEM_PACKAGES[system.os], ".".join(map(str, system.version))
    if unfit := [one for one in packages if not version_matches(one.depends.get(virtual, "*"), found)]:
        lines = [f"{one} needs {label} {one.depends[virtual]}" for one in unfit[:5]]
        message = "\n".join([f"{len(unfit)} of the lock's conda packages cannot run on {label} {found}", *lines])
        yield Gap(code, unfit[0].name, message)
