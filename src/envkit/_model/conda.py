"""conda's side of a spec or a lock, as data."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import bad_input, failure
from envkit._model.secrets import as_written, storable_url, with_braces, with_variable_names
from envkit._model.target import PythonVersion, Target
from envkit._model.urls import url_filename

# conda's platforms, each with the machine that stands for it where nothing more is known: conda-lock's own choice.
PLATFORMS = {
    "linux-64": "manylinux_2_28_x86_64",
    "linux-aarch64": "manylinux_2_28_aarch64",
    "linux-ppc64le": "manylinux_2_28_ppc64le",
    "osx-64": "macosx_11_0_x86_64",
    "osx-arm64": "macosx_11_0_arm64",
    "win-64": "win_amd64",
}
DEFAULT_CHANNEL = "conda-forge"
ARCHIVE_NAME = re.compile(r"(\w[\w.+-]*)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII)

_LOGIN_BY_VARIABLES = re.compile(r"(?<=://)\$\{\w+\}(:\$\{\w+\})?@")
_PYTHON_BUILD = re.compile(r"py|.*py\d")

# What conda calls a project, to what pip does. Model-compiled.
CONDA_NAMES = {
    "brotli-python": "brotli",
    "dask-core": "dask",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "numpy-base": "numpy",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "py-xgboost": "xgboost",
    "pyqt": "pyqt5",
    "pytables": "tables",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "ruamel-yaml-conda": "ruamel-yaml",
    "seaborn-base": "seaborn",
    "tensorflow-base": "tensorflow",
}
_RENAMED = {
    **CONDA_NAMES,
    **{f"python-{name}": name for name in ("blosc", "build", "duckdb", "fastjsonschema", "flatbuffers", "kaleido")},
    **{f"python-{name}": name for name in ("kubernetes", "lmdb", "symengine", "wget", "xxhash")},
    "docker-py": "docker",
    "ray-core": "ray",
    "redis-py": "redis",
}


class CondaPackage(NamedTuple):
    """One archive. `depends` maps names to version specs; a lock may give only one of the two hashes.

    conda's own lists give no `depends`, and may give no hash. In an export, `url` is only a file's name, to be looked
    for in `channel` if the line names one.
    """

    name: str
    version: str
    url: str
    sha256: str
    md5: str
    depends: Mapping[str, str]
    platform: str = ""
    category: str = "main"
    channel: str = ""

    def __str__(self) -> str:
        return f"{self.name}={self.version}={self.build}"

    @property
    def filename(self) -> str:
        return url_filename(self.url)

    @property
    def has_address(self) -> bool:
        return "://" in self.url

    @property
    def build(self) -> str:
        return self.filename.rpartition("-")[2].removesuffix(".conda").removesuffix(".tar.bz2")

    @property
    def pypi_name(self) -> str | None:
        """None for what is no Python package: conda's `zstd` and `tzdata` are not PyPI's."""
        name = canonicalize_name(self.name)
        is_python = self.depends.keys() & {"python", "python_abi"} if self.depends else _PYTHON_BUILD.match(self.build)
        return _RENAMED.get(name, name) if is_python and name not in ("python", "python-abi") else None

    @property
    def pypi_version(self) -> Version | None:
        try:
            return Version(self.version)
        except ValueError:
            return None


class CondaDependency(NamedTuple):
    """A line of environment.yml. `version` is in conda's plain form, such as `1.2.*` or `>=1,<2|3.0`."""

    name: str
    version: str = "*"
    build: str = "*"
    channel: str = ""
    marker: Marker | None = None
    origin: str = ""

    def __str__(self) -> str:
        words = f"{self.name} {self.version} {self.build}".removesuffix(" *").removesuffix(" *")
        return f"{self.channel}::{words}" if self.channel else words

    @property
    def located(self) -> str:
        return f"{self} ({self.origin})" if self.origin else str(self)


@dataclass(frozen=True)
class CondaSection:
    """conda's part of a lock.

    `content_hashes` has a key for each platform. `pip_rows` are the pip entries of a conda-lock.yml as they were
    written, kept only to write the file again. By platform, `refusals` say why envkit cannot install there, and
    `variables` are set besides those of the lock's table.
    """

    packages: Sequence[CondaPackage]
    channels: Sequence[str]
    content_hashes: Mapping[str, str]
    pip_rows: Sequence[Mapping[str, Any]] = ()
    refusals: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def on(self, subdir: str | None, categories: Collection[str] = ()) -> dict[str, CondaPackage]:
        """The packages for one platform, by name: those of the main category, and of `categories`."""
        chosen = {"main", *map(canonicalize_name, categories)}
        return {p.name: p for p in self.packages if p.platform == subdir and canonicalize_name(p.category) in chosen}


def with_conda_python(machine: Target, python: CondaPackage) -> Target:
    """`machine` as conda's `python` package sees it."""
    name = f"{'pypy' * ('pypy' in python.build)}{python.version}{'t' * bool(re.search(r'cp3[0-9]+t$', python.build))}"
    if PythonVersion.parse(name) is None:
        raise bad_input(python, "envkit builds environments for Python 3.7 and later")
    return machine.with_python(name)


def python_build(python: PythonVersion) -> str:
    """The pattern of the builds of conda's `python` that are of this kind."""
    return "*_pypy" if python.implementation == "pypy" else f"*_cp3{python.minor}t" if python.free_threaded else "*"


def by_pypi_name(packages: Iterable[CondaPackage]) -> dict[str, CondaPackage]:
    return {name: package for package in packages if (name := package.pypi_name)}


def platform_marker(subdir: str) -> str:
    values = Target("3.12", PLATFORMS[subdir]).marker_environment()
    return " and ".join(f"{key} == {values[key]!r}" for key in ("sys_platform", "platform_machine"))


def find_subdir(target: Target) -> str | None:
    """conda's name for the target's platform, if it has one."""
    return next((name for name, tag in PLATFORMS.items() if Target("3.12", tag).system[:3] == target.system[:3]), None)


def subdir_of(target: Target) -> str:
    if subdir := find_subdir(target):
        return subdir
    message = f"conda has no packages for {target.platform}\nIt serves glibc Linux, macOS and 64-bit Windows."
    raise failure("wrong-libc" if target.system.libc == "musl" else "wrong-arch", target.platform, message)


def dependency_table(lines: Iterable[str]) -> dict[str, str]:
    """A record's `depends` as a lock has them: each name with its versions, and no build."""
    table: dict[str, list[str]] = {}
    for match in filter(None, (re.match(r"([\w.+-]+) *([^ \[]*)", line) for line in lines)):
        table.setdefault(match[1], []).extend(filter(None, [match[2]]))
    return {name: ",".join(dict.fromkeys(versions)) for name, versions in table.items()}


def reached(packages: Mapping[str, CondaPackage], roots: Iterable[str]) -> dict[str, CondaPackage]:
    """The packages that `roots` lead to."""
    pending, found = list(roots), {}
    for name in pending:
        if name in packages and name not in found:
            found[name] = packages[name]
            pending += packages[name].depends
    return found


def storable_address(url: str, channels: Iterable[str] = ()) -> str:
    """A channel's or an archive's address with no login or token, but for those given as `${NAME}`.

    An archive's address gets back the variables of the `channels` that it may have come from.
    """
    url = with_variable_names(with_braces(url))
    for channel in channels:
        url = as_written(url, storable_address(channel))
    stored = url if _LOGIN_BY_VARIABLES.search(url) else storable_url(url)
    return re.sub(r"(://[^/]*)/t/[^/$]+(?=/)", r"\1", stored)
