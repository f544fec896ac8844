"""A machine, as data."""

import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, NamedTuple

from envkit._model.errors import bad_input

OperatingSystem = Literal["linux", "macos", "windows"]

LEGACY_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_WINDOWS_ARCHES = {"win32": "x86", "win_amd64": "amd64", "win_arm64": "arm64"}
_LINUX_ARCH = "x86_64|i686|aarch64|armv6l|armv7l|armv8l|ppc64le|ppc64|s390x|riscv64|loongarch64"
_LINUX = re.compile(rf"(?:(many|musl)linux_(\d{{1,2}})_(\d{{1,3}})|(manylinux(?:1|2010|2014))|linux)_({_LINUX_ARCH})")
_MACOS = re.compile(r"macosx_(\d{1,2})_(\d{1,2})_([a-z0-9_]+)")
_PYTHON = re.compile(
    r"(?:(?P<pypy>pypy)|c?python)?[-@ ]?3\.(?P<minor>\d{1,2})(?:\.(?P<patch>\d{1,3})(?:(?:a|b|rc)\d+)?)?(?P<threads>t)?"
)
# A target named by its minor version stands for an up-to-date one, so that ">=3.8.1" holds on "3.8".
_LATEST_PATCH = 99


class PythonVersion(NamedTuple):
    """A Python as people name it: `3.8`, `3.8.5`, `3.13t`, `pypy3.8`."""

    implementation: Literal["cpython", "pypy"]
    minor: int
    patch: int | None = None
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> "PythonVersion | None":
        match = _PYTHON.fullmatch(text.strip().lower())
        if not match:
            return None
        patch = int(match["patch"]) if match["patch"] else None
        return cls("pypy" if match["pypy"] else "cpython", int(match["minor"]), patch, bool(match["threads"]))

    def __str__(self) -> str:
        prefix = "pypy" if self.implementation == "pypy" else ""
        patch = "" if self.patch is None else f".{self.patch}"
        return f"{prefix}3.{self.minor}{patch}{'t' if self.free_threaded else ''}"

    def admits(self, found: "PythonVersion") -> bool:
        """Whether `found` is what was asked for by this name: `3.8` admits any patch, and `3.8.5` only its own."""
        return self in (found, found._replace(patch=None))

    @property
    def full(self) -> str:
        """The version that markers and `Requires-Python` are held against."""
        return f"3.{self.minor}.{_LATEST_PATCH if self.patch is None else self.patch}"


class Platform(NamedTuple):
    """What a wheel platform tag says. `version` is that of the libc, or of macOS."""

    os: OperatingSystem
    arch: str
    libc: Literal["glibc", "musl"] | None = None
    version: tuple[int, int] | None = None

    @classmethod
    def parse(cls, tag: str) -> "Platform | None":
        if tag in _WINDOWS_ARCHES:
            return cls("windows", _WINDOWS_ARCHES[tag])
        if match := _MACOS.fullmatch(tag):
            return cls("macos", match[3], None, (int(match[1]), int(match[2])))
        if not (match := _LINUX.fullmatch(tag)):
            return None
        family, major, minor, legacy, arch = match.groups()
        if family:
            return cls("linux", arch, "glibc" if family == "many" else "musl", (int(major), int(minor)))
        return cls("linux", arch, "glibc", LEGACY_MANYLINUX[legacy]) if legacy else cls("linux", arch)

    def __str__(self) -> str:
        if self.os == "windows":
            return "win32" if self.arch == "x86" else f"win_{self.arch}"
        if self.version is None:
            return f"linux_{self.arch}"
        family = {"glibc": "manylinux", "musl": "musllinux", None: "macosx"}[self.libc]
        return f"{family}_{self.version[0]}_{self.version[1]}_{self.arch}"


@dataclass(frozen=True)
class Target:
    """A machine to resolve or explain for, as data.

    Args:
        python: A version such as `3.11`, `3.8.5`, `3.13t` or `pypy3.10`. Left out, it is `default_python`.
        platform: A wheel platform tag such as `manylinux_2_28_x86_64`. Left out, it is this machine's.
        pip: The version of the pip that will install. Left out, it is a current one.
        cuda_driver: The version of the NVIDIA driver.
        gpu: The GPU's compute capability, such as `sm_86`.
        abi: The wheel ABI tag, where it is not the usual one.
        markers: Marker values measured on the real machine, in place of those that follow from the rest.
        cpu_level: The instructions that an x86-64 processor has, such as `x86-64-v3`. conda has builds for each level.
        default_python: What stands in where `python` is left out: by default, this process's own. A conda spec
            brings its own Python to such a target, and `asked_python` tells the two cases apart.
        gpu_unknown: Why a real machine's driver and GPU could not be read. That is not the same as having none.

    Raises:
        InputError: A value is malformed.

    Example:
        >>> str(Target("3.11", "manylinux2014_x86_64"))
        'Python 3.11 on manylinux_2_17_x86_64'
    """

    python: str = ""
    platform: str = ""
    pip: str | None = None
    cuda_driver: str | None = None
    gpu: str | None = None
    abi: str | None = None
    markers: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    default_python: str = field(default="", compare=False, repr=False, kw_only=True)
    cpu_level: str | None = field(default=None, repr=False, kw_only=True)
    gpu_unknown: str | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not self.python:
            object.__setattr__(self, "default_python", str(_checked_python(self.default_python or _own_python())))
        object.__setattr__(self, "python", str(_checked_python(self.python or self.default_python)))
        object.__setattr__(self, "platform", str(_checked_platform(self.platform or _own_platform())))
        if self.cpu_level is not None and not re.fullmatch("x86-64-v[1-4]", self.cpu_level):
            raise bad_input(self.cpu_level, "not the level of a processor", "write it like x86-64-v3")
        if self.gpu is not None:
            object.__setattr__(self, "gpu", _checked_gpu(self.gpu))
        for value, what, example in ((self.pip, "pip", "20.1.1"), (self.cuda_driver, "driver", "535.183.01")):
            if value is not None and not re.fullmatch(r"\d{1,4}(\.\d{1,4}){0,3}((a|b|rc|\.dev)\d{1,4})?", value):
                raise bad_input(value, f"not a {what} version", f"write it like {example}")
        if self.cuda_driver and int(re.split(r"\D", self.cuda_driver)[0]) < 100:
            fix = "give the driver's, such as 535.183.01; nvidia-smi prints it"
            raise bad_input(self.cuda_driver, "a version of CUDA, not of the NVIDIA driver", fix)

    def __hash__(self) -> int:
        return hash((self.python, self.platform))  # these tell most targets apart, and solving asks very often

    def __str__(self) -> str:
        name = self.python.replace("pypy", "PyPy ") if "pypy" in self.python else f"Python {self.python}"
        return f"{name} on {self.platform}"

    @property
    def asked_python(self) -> str | None:
        """`python`, unless it was left out."""
        return None if self.python == self.default_python else self.python

    def with_python(self, python: str | None) -> "Target":
        """The same machine with another Python, or with none asked for. What was measured of this one is dropped."""
        return replace(self, python=python or "", default_python="", pip=None, abi=None, markers={})

    @property
    def python_version(self) -> PythonVersion:
        return _checked_python(self.python)

    @property
    def system(self) -> Platform:
        return _checked_platform(self.platform)

    def marker_environment(self) -> dict[str, str]:
        """Every marker value, since `packaging` takes any that is left out from the host."""
        python, system = self.python_version, self.system
        names = {"linux": ("linux", "Linux"), "macos": ("darwin", "Darwin"), "windows": ("win32", "Windows")}
        windows = system.os == "windows"
        return {
            "implementation_name": python.implementation,
            "implementation_version": "7.3.99" if python.implementation == "pypy" else python.full,
            "os_name": "nt" if windows else "posix",
            "platform_machine": system.arch.upper() if windows and system.arch != "x86" else system.arch,
            "platform_python_implementation": "PyPy" if python.implementation == "pypy" else "CPython",
            "platform_release": _darwin_release(system.version) if system.os == "macos" and system.version else "0",
            "platform_system": names[system.os][1],
            "platform_version": "",
            "python_full_version": python.full,
            "python_version": f"3.{python.minor}",
            "sys_platform": names[system.os][0],
            **self.markers,
        }

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set; `Target(**fields)` gives the target back."""
        fields = {**vars(self), "markers": dict(self.markers), "default_python": ""}
        return {name: value for name, value in fields.items() if value}


@cache
def _checked_python(text: str) -> PythonVersion:
    version = PythonVersion.parse(text) if isinstance(text, str) else None
    if version is None:
        raise bad_input(repr(text), "not a Python version", "write it like '3.11', '3.8.5', '3.13t' or 'pypy3.10'")
    if version.minor < 6:
        raise bad_input(text, "targets start at Python 3.6")
    if version.free_threaded and (version.minor < 13 or version.implementation != "cpython"):
        raise bad_input(text, "free-threaded builds start at CPython 3.13")
    return version


@cache
def _checked_platform(tag: str) -> Platform:
    platform = Platform.parse(tag.strip().lower().replace("-", "_"))
    if platform is None or (platform.os == "macos" and platform.arch not in ("arm64", "x86_64")):
        raise bad_input(
            tag,
            "not the platform tag of a machine",
            "write it like manylinux_2_28_x86_64, musllinux_1_2_aarch64, macosx_14_0_arm64 or win_amd64",
        )
    return platform


def _checked_gpu(text: str) -> str:
    match = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", text.strip().lower())
    if not match:
        raise bad_input(
            text,
            "not a GPU's compute capability",
            "write it like sm_86; `nvidia-smi --query-gpu=compute_cap --format=csv` prints it",
        )
    return f"sm_{match[1]}{match[2]}"


def _darwin_release(macos: tuple[int, int]) -> str:
    major, minor = macos
    return f"{minor + 4 if major == 10 else major + 9 if major < 26 else major - 1}.0.0"


def _own_python() -> str:
    implementation: Literal["cpython", "pypy"] = "pypy" if sys.implementation.name == "pypy" else "cpython"
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    return str(PythonVersion(implementation, sys.version_info.minor, sys.version_info.micro, free_threaded))


@cache
def _own_platform() -> str:
    from packaging.tags import platform_tags

    tags = list(platform_tags())
    return next((tag for tag in tags if not tag.startswith("linux_")), tags[0])
