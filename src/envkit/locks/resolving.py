"""`resolve`: locking for a fleet, and locking again."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from packaging.utils import canonicalize_name

from envkit._interpreters import find_interpreter, local_target
from envkit._model import caller
from envkit._model.builds import combined
from envkit._model.conda import find_subdir
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.secrets import storable_url, with_variable_names
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.urls import Reference, local_path
from envkit._uv.installer import wheel_name
from envkit.formats.build_settings import KEYS, recorded_builds, recorded_flags
from envkit.formats.conda_specs import parse_dependency
from envkit.formats.lock import Lock
from envkit.formats.packages import relative_path
from envkit.formats.parsing import parse_requirement
from envkit.formats.reading import SpecLike, read_spec, source_spec
from envkit.formats.spec import Spec
from envkit.locks.pip import builder, kept_pins, lock_pip
from envkit.locks.projects import as_projects, recorded_selection, require_supported, tools_pins

_ABSOLUTE = re.compile(r"(^|@ *|-e +)(file://)?(/(?!/|\$)|[A-Za-z]:[/\\])")
_RECORDED_OPTIONS = ("index_url", "extra_index_url", "find_links", "no_index", "exclude_newer", "only_binary")


def resolve(
    spec: SpecLike,
    *,
    targets: Sequence[Target] = (),
    previous: Lock | None = None,
    upgrade: bool = False,
    upgrade_packages: Collection[str] = (),
    allow_split: bool = False,
    **options: Unpack[SpecOptions],
) -> Lock:
    """Choose one version of each package for all of `targets`.

    Args:
        spec: What `read_spec` takes. An environment.yml gives a conda lock. A lock of envkit's own stands for its
            source and for `previous`. A folder keeps the pins of its tool's lock.
        targets: The machines. By default, those of `previous` if it was made from the same file, or else this one.
        previous: A lock whose pins are kept where they still do. If it was made from the same file, so are its options.
        upgrade: Choose every version afresh.
        upgrade_packages: Choose these afresh, each within the versions that it names, as in `numpy<2`.
        allow_split: Let targets that have no version in common get different ones.
        **options: The extras, groups and indexes.

    Raises:
        EnvkitError: No set of versions serves the targets. The report says why, with fixes that were tried.

    Example:
        >>> fleet = [Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "macosx_14_0_arm64")]
        >>> resolve("requirements.txt", targets=fleet).write("pylock.toml")
    """
    loaded = lockable(spec, **options)
    previous = loaded.lock or previous
    if previous and (
        loaded.lock or any(one and one.resolve() in previous.sources for one in (loaded.path, loaded.folder))
    ):
        # A forgotten --extra-index-url must not swap a private package for its public namesake.
        options = cast(SpecOptions, _recorded_options(previous) | dict(loaded.options))
        allow_split = allow_split or previous.table.get("allow-split", False)
        source = (
            _recorded_source(previous)
            if loaded.lock
            else loaded.folder or (loaded.path if isinstance(spec, Spec) else spec)
        )
        loaded = _with_earlier_flags(source_spec(source or (), **options), previous)
        # An environment.yml that lists its platforms has the last word on them.
        targets = targets or (() if loaded.platforms else _recorded_targets(previous))
    targets = [targets] if isinstance(targets, Target) else list(dict.fromkeys(targets))
    if loaded.folder:
        previous = tools_pins(loaded, targets[0] if targets else this_machine(loaded)) or previous
    upgrades = _upgrades(upgrade_packages)
    released = _released(previous, upgrades) if previous and not upgrade else set()
    limited = _with_limits(loaded, upgrades, previous)
    lock = lock_spec(limited, targets, None if upgrade else previous, released=released, allow_split=allow_split)
    table = {**lock.table, **_options_to_record(loaded), **({"allow-split": True} if allow_split else {})}
    return lock.with_table(table).keeping_absolute(_absolute_paths(loaded))


def lockable(spec: SpecLike, **options: Unpack[SpecOptions]) -> Spec:
    """The spec to resolve. For a project that is its sources, whatever locks lie beside them."""
    loaded = read_spec(spec, **options) if isinstance(spec, Spec) else source_spec(spec, **options)
    return source_spec(loaded.folder, **loaded.options) if loaded.folder and loaded.lock else loaded


def lock_spec(
    spec: Spec,
    targets: Sequence[Target],
    previous: Lock | None = None,
    *,
    released: Collection[str] = (),
    allow_split: bool = False,
    build_python: Path | None = None,
) -> Lock:
    """Resolve a spec that has been read. The pins of `previous` are kept, but for the `released` names."""
    if spec.is_conda:
        from envkit.locks.conda import lock_conda

        return _with_build_table(as_projects(lock_conda(spec, targets, previous, released), spec), spec)
    targets, kept = targets or [this_machine(spec)], kept_pins(previous, released)
    require_supported(spec, targets)
    lock = lock_pip(
        spec, targets, build_python=build_python or builder(targets), preferred=kept, allow_split=allow_split
    )
    return _with_build_table(as_projects(lock, spec), spec)


def _with_build_table(lock: Lock, spec: Spec) -> Lock:
    """Indexes matter to a lock only where source code needs build dependencies from them."""
    entries = lock.pylock.packages
    has_source = any(package.sdist or not wheel_name(package) for package in entries)
    table = {key: value for key, value in spec.build_table.items() if has_source or key in {*KEYS, "flags"}}
    return lock.with_table({**lock.table, "build": table}) if table else lock


def _with_earlier_flags(spec: Spec, previous: Lock) -> Spec:
    """A lock holds what its build flags said, so that locking again needs neither them nor their files."""
    flags = recorded_flags(previous, spec.options)
    if not flags:
        return spec
    builds = combined([recorded_builds(previous, flags), spec.indexes.builds])
    table = {**spec.build_table, **{key: previous.table["build"][key] for key in flags}}
    table["flags"] = sorted({*flags, *spec.build_table.get("flags", ())})
    return dataclasses.replace(spec, indexes=dataclasses.replace(spec.indexes, builds=builds), build_table=table)


def changes(old: Mapping[str, Sequence[str]], new: Mapping[str, Sequence[str]]) -> list[dict[str, str | None]]:
    """The packages that were added, dropped or moved, each as `name`, `old` and `new`."""

    def shown(versions: Sequence[str] | None) -> str | None:
        return None if versions is None else ", ".join(versions) or "local"

    rows = ({"name": name, "old": shown(old.get(name)), "new": shown(new.get(name))} for name in sorted({*old, *new}))
    return [row for row in rows if row["old"] != row["new"]]


def this_machine(spec: Spec) -> Target:
    python = spec.python
    if python is None and spec.requires_python and Target().python_version.full not in spec.requires_python:
        python = str(find_interpreter(None, requires_python=spec.requires_python).version)
    return local_target(python or Target().python)


def _upgrades(upgrade_packages: Collection[str]) -> list[Requirement]:
    upgrades = []
    for text in [upgrade_packages] if isinstance(upgrade_packages, str) else upgrade_packages:
        try:
            # A conda package's name, such as _openmp_mutex, need not be one that pip allows.
            is_name = re.fullmatch(r"[\w.-]+", text)
            one = Requirement(canonicalize_name(text)) if is_name else parse_requirement(text, "--upgrade-package")
            if one.url or one.extras:
                raise ValueError("it may have versions, and no address or extra")
        except ValueError as error:
            raise bad_input(text, f"not a package to upgrade: {error}", "write it like numpy or numpy==2.1") from None
        upgrades.append(one)
    return upgrades


def _released(previous: Lock, upgrades: Sequence[Requirement]) -> set[str]:
    names = {one.name for one in upgrades}
    for name in sorted(names - {canonicalize_name(name.removeprefix("pip:")) for name in previous.pins}):
        raise bad_input(name, "the lock has no such package to upgrade")
    return names


def _with_limits(spec: Spec, upgrades: Sequence[Requirement], previous: Lock | None) -> Spec:
    """The versions that go with an upgrade hold for this once, so they are not recorded as the spec's own."""
    limits = [one for one in upgrades if one.specifier]
    locked = previous.conda.packages if previous and previous.conda else ()
    names = [one.name for one in locked] + [one.name for one in spec.dependencies]
    conda = {str(canonicalize_name(name)): name for name in names}
    asked = [parse_dependency(f"{conda[one.name]}{one.specifier}") for one in limits if one.name in conda]
    return dataclasses.replace(
        spec,
        dependencies=(*spec.dependencies, *asked),
        site_constraints=(*spec.site_constraints, *(one for one in limits if one.name not in conda)),
    )


def _absolute_paths(spec: Spec) -> list[str]:
    """What was written as an absolute path lies on a shared disk, and is there wherever the lock is sent."""
    written = (one for one in spec.requirements if one.url and one.line and _ABSOLUTE.search(one.line.written))
    paths = (local_path(Reference.parse(one.url or "").url) for one in written)
    return [*spec.indexes.absolute_paths, *map(str, filter(None, paths))]


def _recorded_source(lock: Lock) -> StrPath | Sequence[str]:
    if lock.sources:
        return lock.sources[0]
    if "requirements" not in lock.table or any(package.is_direct for package in lock.pylock.packages):
        raise bad_input("the lock", "it does not record what it was made from", "lock from the requirements themselves")
    return list(lock.table["requirements"])


def _recorded_targets(lock: Lock) -> Sequence[Target]:
    """A conda lock's Python is a pin like the others, unless one was asked for."""
    asked = lock.table.get("python", {})
    return [one.with_python(asked.get(find_subdir(one))) if lock.conda else one for one in lock.targets]


def _recorded_options(lock: Lock) -> dict[str, Any]:
    options = {key: lock.table[flag] for key in _RECORDED_OPTIONS if (flag := key.replace("_", "-")) in lock.table}
    links = [_as_given(link, lock) for link in options.get("find_links", ())]
    return {**options, **recorded_selection(lock), "find_links": links}


def _as_given(link: str, lock: Lock) -> str:
    """A recorded find-links location as this working folder spells it, and absolute only if it was given so."""
    if "://" in link or (os.path.isabs(link) and (lock.origin.path or link in lock.origin.absolute_paths)):
        return link
    return relative_path(lock.absolute(link), Path(caller.cwd()))


def _options_to_record(spec: Spec) -> dict[str, Any]:
    """The caller's own options. The site's settings are left out, since each machine brings its own."""
    given: dict[str, Any] = {key: value for key, value in spec.options.items() if key in _RECORDED_OPTIONS}
    for key in ("extra_index_url", "find_links"):
        if key in given:
            given[key] = list(map(_address, [given[key]] if isinstance(given[key], str | os.PathLike) else given[key]))
    if "index_url" in given:
        given["index_url"] = _address(given["index_url"])
    if "exclude_newer" in given and spec.indexes.exclude_newer:
        given["exclude_newer"] = spec.indexes.exclude_newer.isoformat()
    return {key.replace("_", "-"): given[key] for key in _RECORDED_OPTIONS if key in given}


def _address(location: StrPath) -> str:
    text = os.fspath(location)
    return storable_url(with_variable_names(text)) if "://" in text else caller.abspath(text)
