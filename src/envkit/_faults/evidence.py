"""What is known about one failure. Only the output is always there: a pasted log has nothing else."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from envkit._model.modules import IMPORT_NAMES

Ending = Literal["failed", "exited", "signal", "hung", "flooded", "passed"]

_IN_SITE = re.compile(r".*/(?:site|dist)-packages/(?:[^/]+\.egg/)?(.+)")
_IN_STDLIB = re.compile(r"<frozen |.*/(?:lib(?:64)?/(?:python|pypy)\d[\d.]*t?|Lib|(?i:python\d+|envs/[^/]+)/lib)/")
_NAMESPACES = frozenset({"azure", "backports", "google", "jaraco", "nvidia", "ruamel", "sphinxcontrib", "zope"})


class Package(NamedTuple):
    """An installed distribution. `requires` holds names; `roots` are the folders of an editable install."""

    name: str
    version: str | None = None
    modules: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


class Copy(NamedTuple):
    """One file of a shared library, and the symbol versions that it defines, such as `GLIBCXX_3.4.29`."""

    path: str
    versions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loader:
    """What the machine's own loader said of a failed import."""

    binary: str | None = None  # the extension that did not load
    missing: tuple[str, ...] = ()  # every library that it needs and that was not found
    copies: Mapping[str, tuple[Copy, ...]] = field(default_factory=dict)  # of each library that the error names
    without: str | None = None  # a variable without which the import passes
    through: tuple[str, ...] = ()  # the files that came in through that variable


@dataclass(frozen=True)
class Evidence:
    """`packages` is `complete` if it lists all that is installed."""

    output: str
    ending: Ending = "failed"
    status: int | None = None  # a signal's number is negative
    module: str | None = None  # what was being imported
    python: tuple[int, int] | None = None
    packages: Mapping[str, Package] = field(default_factory=dict)
    complete: bool = False
    definers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # who defines a name in the error
    source: str = ""  # of the innermost package's file in the traceback
    loader: Loader = field(default_factory=Loader)
    cpu_level: str | None = None

    def package(self, name: str) -> Package:
        return self.packages.get(name) or Package(name)

    @cached_property
    def _providers(self) -> dict[str, list[Package]]:
        providers: dict[str, list[Package]] = {}
        for package in self.packages.values():
            for module in package.modules:
                providers.setdefault(module, []).append(package)
        return providers

    def providers(self, module: str) -> list[Package]:
        """The packages that hold a module: two for twins. Where the packages are not known, its name is the guide."""
        parts = module.split(".")
        for length in range(min(len(parts), 5), 0, -1):
            if found := self._providers.get(".".join(parts[:length])):
                return found
        return [] if self.complete else [self.package(project_of(module))]

    def owner(self, path: str) -> Package | None:
        """The package that a file belongs to. None for the standard library's files, and the user's own."""
        if module := module_at(path):
            return next(iter(self.providers(module)), None)
        return next((p for p in self.packages.values() if any(path.startswith(root + "/") for root in p.roots)), None)


def module_at(path: str) -> str | None:
    """The dotted name of a file under site-packages. A wheel's `name.libs` folder counts as `name`."""
    match = _IN_SITE.match(path.replace("\\", "/"))
    return match and ".".join(part.partition(".")[0] for part in match[1].split("/")).removesuffix(".__init__")


def in_stdlib(path: str) -> bool:
    return not module_at(path) and bool(_IN_STDLIB.match(path.replace("\\", "/")))


def project_of(module: str) -> str:
    """The project that most likely provides a module."""
    top, *rest = module.split(".")
    name = canonicalize_name("-".join([top, *rest[: 2 if rest[:1] == ["cloud"] else 1]]) if top in _NAMESPACES else top)
    return {"pkg-resources": "setuptools"}.get(name) or IMPORT_NAMES.get(name, name).strip("-")
