"""What a reuse needs of `options.py`, whose typed dictionaries are slow to create."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from envkit._model.errors import bad_input

# Those that say what is asked for, as opposed to where it comes from and how it is built.
PROJECT_OPTIONS = (
    *("extras", "groups", "all_extras", "all_groups", "no_dev", "no_groups", "no_default_groups"),
    *("package", "all_packages", "no_install_project", "overrides", "no_deps"),
)
# The keys of `SpecOptions`.
SPEC_OPTIONS = (
    *PROJECT_OPTIONS,
    *("index_url", "extra_index_url", "find_links", "no_index", "skip_index", "ignore_403", "cert", "exclude_newer"),
    *("only_binary", "offline", "build_constraints", "no_build_isolation_package", "config_setting"),
)


class InstallOptions(NamedTuple):
    """What changes the installed files, and so is part of an environment's key."""

    compile_bytecode: bool = False
    hard_links: bool = False
    seed_pip: bool = False


def reject_unknown(options: Mapping[str, object]) -> None:
    """Raise what Python raises for a misspelt keyword argument."""
    for name in sorted(options.keys() - SPEC_OPTIONS):
        raise TypeError(f"unexpected keyword argument {name!r}")


def reject_malformed(python: object, timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < 10**6:
        raise bad_input(f"timeout={timeout!r}", "expected a number of seconds above 0 and below a million")
    if python is not None and not isinstance(python, str | os.PathLike):
        raise bad_input(f"python={python!r}", "expected text or a path", "write a version in quotes, like '3.10'")
