"""A cause, with its suspects and cures, as values that a program can act on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from envkit._faults.evidence import Package


class Kind(Enum):
    # A Python package
    MOVED = auto()  # a dependency is not the release that its user was written for
    KNOWN_BREAK = auto()
    REFUSED_VERSION = auto()  # a package checked the version of another, and said so
    MISSING_PACKAGE = auto()
    TWINS = auto()
    DAMAGED = auto()
    HIDDEN = auto()  # a file of the user's has a module's name
    NEEDS_SETUP = auto()
    # The interpreter
    REMOVED_FROM_PYTHON = auto()
    NEEDS_NEWER_PYTHON = auto()
    PYTHON_LACKS = auto()
    PYTHON_ABI = auto()
    # Compiled code
    NUMPY_ABI = auto()
    NUMPY_TOO_OLD = auto()
    FRAMEWORK_ABI = auto()
    SYMBOL_MISSING = auto()
    LIBRARY_MISSING = auto()
    LIBRARY_TOO_OLD = auto()
    LIBRARY_SHADOWED = auto()
    WRONG_BINARY = auto()
    ILLEGAL_INSTRUCTION = auto()
    # How the process ended
    CRASHED = auto()
    HUNG = auto()
    EXITED = auto()
    FLOODED = auto()
    UNKNOWN = auto()
    # A build from source
    TOOL_MISSING = auto()
    HEADER_MISSING = auto()
    NOT_IN_BUILD = auto()
    BUILD_TOOL_MOVED = auto()
    BUILD_PYTHON_TOO_NEW = auto()


@dataclass(frozen=True)
class Require:
    """Add a requirement, or put it in place of the one on the same name. `why` says where a bound comes from."""

    name: str
    specifier: str = ""
    why: str = ""


@dataclass(frozen=True)
class Upgrade:
    """Move to some later release."""

    name: str


@dataclass(frozen=True)
class Downgrade:
    """Move to some earlier release."""

    name: str


@dataclass(frozen=True)
class Replace:
    """Install another project, or requirement, in place of this one."""

    name: str
    replacement: str


@dataclass(frozen=True)
class KeepOne:
    names: tuple[str, ...]


@dataclass(frozen=True)
class Reinstall:
    name: str


@dataclass(frozen=True)
class Rebuild:
    """Compile a package on this machine, against what is installed."""

    name: str


@dataclass(frozen=True)
class BuildConstraint:
    name: str
    specifier: str


@dataclass(frozen=True)
class NoBuildIsolation:
    """Build `name` in the environment itself, once `needs` is installed there."""

    name: str
    needs: str


@dataclass(frozen=True)
class SystemPackage:
    debian: str | None
    conda: str | None = None
    guessed: bool = False


@dataclass(frozen=True)
class UsePython:
    specifier: str


@dataclass(frozen=True)
class Unset:
    variable: str
    tried: bool = False


@dataclass(frozen=True)
class Advice:
    """What only a person can do."""

    text: str


Cure = (
    Require
    | Upgrade
    | Downgrade
    | Replace
    | KeepOne
    | Reinstall
    | Rebuild
    | BuildConstraint
    | NoBuildIsolation
    | SystemPackage
    | UsePython
    | Unset
    | Advice
)


class Sought(NamedTuple):
    """What code looked for in a dependency and did not find: a module, or a `name` in one."""

    module: str
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


@dataclass(frozen=True)
class Cause:
    """Why something failed.

    `culprit` names a project, module, library or tool, and `user` is the package whose code met it. `suspects` are the
    packages whose version may be at fault, likeliest first. `cures` are alternatives, best first. A `guess` is not
    shown by the evidence. `facts` are the values that its message needs.
    """

    kind: Kind
    culprit: str
    user: Package | None = None
    cures: tuple[Cure, ...] = ()
    suspects: tuple[Package, ...] = ()
    sought: Sought | None = None
    guess: bool = False
    error: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
