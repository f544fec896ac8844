"""`resolve`: locking for a fleet, and locking again."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from packaging.utils import canonicalize_name

from envkit._interpreters import find_interpreter, local_target
from envkit._model.conda import find_subdir
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.target import Target
from envkit._model.text import storable_url
from envkit.formats.lock import Lock
from envkit.formats.reading import SpecLike, read_spec
from envkit.formats.spec import Spec
from envkit.locks.pip import builder, kept_pins, lock_pip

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
            source and for `previous`.
        targets: The machines. By default, those of `previous` if it was made from the same file, or else this one.
        previous: A lock whose pins are kept where they still do. If it was made from the same file, so are its options.
        upgrade: Choose every version afresh.
        upgrade_packages: Choose these afresh.
        allow_split: Let targets that have no version in common get different ones.
        **options: The extras, groups and indexes.

    Raises:
        EnvkitError: No set of versions serves the targets. The report says why, with fixes that were tried.

    Example:
        >>> fleet = [Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "macosx_14_0_arm64")]
        >>> resolve("requirements.txt", targets=fleet).write("pylock.toml")
    """
    loaded = read_spec(spec, **options)
    previous = loaded.lock or previous
    if previous and (loaded.lock or (loaded.path and loaded.path.resolve() in previous.sources)):
        # A forgotten --extra-index-url must not swap a private package for its public namesake.
        options = cast(SpecOptions, _recorded_options(previous) | dict(loaded.options))
        allow_split = allow_split or previous.table.get("allow-split", False)
        source = _recorded_source(previous) if loaded.lock else loaded.path if isinstance(spec, Spec) else spec
        loaded = read_spec(source or (), **options)
        # An environment.yml that lists its platforms has the last word on them.
        targets = targets or (() if loaded.platforms else _recorded_targets(previous))
    targets = [targets] if isinstance(targets, Target) else list(dict.fromkeys(targets))
    released = _released(previous, upgrade_packages) if previous and not upgrade else set()
    lock = lock_spec(loaded, targets, None if upgrade else previous, released=released, allow_split=allow_split)
    return lock.with_table(
        {**lock.table, **_options_to_record(loaded), **({"allow-split": True} if allow_split else {})}
    )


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

        return lock_conda(spec, targets, previous, released)
    targets, kept = targets or [this_machine(spec)], kept_pins(previous, released)
    return lock_pip(
        spec, targets, build_python=build_python or builder(targets), preferred=kept, allow_split=allow_split
    )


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


def _released(previous: Lock, upgrade_packages: Collection[str]) -> set[str]:
    names = [upgrade_packages] if isinstance(upgrade_packages, str) else upgrade_packages
    locked = set(map(canonicalize_name, previous.pins))
    for name in sorted(name for name in names if canonicalize_name(name) not in locked):
        raise bad_input(name, "the lock has no such package to upgrade")
    return set(map(canonicalize_name, names))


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
    keys = (*_RECORDED_OPTIONS, "extras", "groups")
    options = {key: lock.table[flag] for key in keys if (flag := key.replace("_", "-")) in lock.table}
    links = [link if "://" in link else lock.absolute(link) for link in options.get("find_links", ())]
    return options | {"find_links": links}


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
    return storable_url(text) if "://" in text else os.path.abspath(text)
