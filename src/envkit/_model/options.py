"""The options that several calls share."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from envkit._model import lazy
from envkit._model.arguments import PROJECT_OPTIONS as PROJECT_OPTIONS
from envkit._model.arguments import InstallOptions as InstallOptions
from envkit._model.arguments import reject_unknown as reject_unknown
from envkit._model.files import StrPath


class SpecOptions(TypedDict, total=False):
    """The keyword arguments of every call that reads a spec or uses an index.

    They are named as the command's flags are. Where a sequence is asked for, a lone string is one item.
    """

    extras: Sequence[str]
    groups: Sequence[str]
    all_extras: bool
    all_groups: bool
    no_dev: bool
    no_groups: Sequence[str]
    no_default_groups: bool
    package: str | None
    all_packages: bool
    no_install_project: bool
    overrides: StrPath | Sequence[StrPath]
    no_deps: bool
    index_url: str | None
    extra_index_url: Sequence[str]
    find_links: StrPath | Sequence[StrPath]
    no_index: bool
    skip_index: Sequence[str]
    ignore_403: Sequence[str]
    cert: StrPath | None
    exclude_newer: "str | lazy.date | None"
    only_binary: bool
    offline: bool
    build_constraints: StrPath | Sequence[StrPath]
    no_build_isolation_package: Sequence[str]
    config_setting: Sequence[str] | Mapping[str, str | list[str]]


class StoreOptions(SpecOptions, total=False):
    """`EnsureOptions`, less those that an integration may set itself."""

    smoke: str | Sequence[str | Sequence[StrPath]]
    imports: bool | Sequence[str]
    verify: Literal["none", "stat", "hash"]
    writable: str | Sequence[str]
    refresh: bool
    fetch_python: bool
    store: StrPath | None
    shared_stores: StrPath | Sequence[StrPath] | None
    compile_bytecode: bool
    hard_links: bool
    seed_pip: bool
    timeout: float | None


class TaskOptions(StoreOptions, total=False):
    """`EnsureOptions`, less `python`."""

    with_packages: str | Sequence[str]
    base: StrPath | None
    prebuilt: StrPath | Sequence[StrPath]
    build: bool


class EnsureOptions(TaskOptions, total=False):
    """The keyword arguments of `ensure_env`, for the calls that pass them on."""

    python: StrPath | None


class CallOptions(EnsureOptions, total=False):
    """`EnsureOptions`, and those that mean something only in the caller's own process."""

    cwd: StrPath | None
    variables: Mapping[str, str | None] | None
    cancel: "lazy.Event | None"
