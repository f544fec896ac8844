"""A lock in conda-lock's format. Its pip packages are offered as a pylock, so that all else treats it as any lock."""

import dataclasses
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.pylock import Package
from packaging.utils import canonicalize_name

from envkit._model.conda import CONDA_SUFFIXES, PLATFORMS, CondaPackage, find_subdir, storable_address
from envkit._model.errors import bad_input, failure
from envkit._model.files import StrPath, write_result
from envkit._model.report import Finding, Report
from envkit._model.target import PythonVersion, Target
from envkit._model.text import join_words
from envkit.formats import yaml_text
from envkit.formats.conda_specs import version_matches
from envkit.formats.pylock import parse_pylock
from envkit.locks.conda.entries import Entry, checked_entry, conda_entry, conda_package, pip_entry, pylock_package
from envkit.locks.lock import Lock, relative_path
from envkit.locks.table import FORMAT, checked_table

_HEADER = "# Written by envkit in conda-lock's format. Install it with `envkit ensure` or `conda-lock install`.\n"
_SYSTEM_PACKAGES = {"linux": ("__glibc", "glibc", "glibc-too-old"), "macos": ("__osx", "macOS", "macos-too-old")}


@dataclass(frozen=True)
class CondaLock(Lock):
    """`entries` are the file's packages. Of them, those in `categories` count."""

    entries: Sequence[Entry] = field(default=(), repr=False)
    channels: Sequence[str] = ()
    content_hashes: Mapping[str, str] = field(default_factory=dict, repr=False)
    categories: Collection[str] = ("main",)

    @classmethod
    def of(
        cls,
        entries: Sequence[Entry],
        channels: Sequence[str],
        content_hashes: Mapping[str, str],
        table: Mapping[str, Any],
        base: Path,
        *,
        categories: Collection[str] = ("main",),
        name: str = "the lock",
    ) -> "CondaLock":
        """`content_hashes` has a key for each platform. The table's `projects` are entries too: local folders."""
        chosen = {(e["manager"], e["name"], e["platform"]): e for e in entries if e["category"] in categories}
        wheels = [entry for entry in chosen.values() if entry["manager"] == "pip" and entry["platform"] in PLATFORMS]
        packages = [*map(pylock_package, [*wheels, *table.get("projects", ())])]
        tool = {"envkit": {"format": FORMAT, **table}}
        pylock = parse_pylock({"lock-version": "1.0", "created-by": "envkit", "packages": packages, "tool": tool}, name)
        checked_table(pylock, name)
        return cls(pylock, base, Report(), entries, channels, content_hashes, categories)

    @classmethod
    def parse(cls, text: str, name: str, base: Path) -> "CondaLock":
        document: Any = yaml_text.load(text, name)
        if not isinstance(document, dict) or not document.keys() & {"metadata", "package"}:
            raise bad_input(name, "not a conda-lock.yml", "to make one, run `envkit lock` on an environment.yml")
        try:
            if _text(document.get("version", "1")) != "1":
                raise bad_input(
                    name, f"its version is {document['version']}, and this envkit reads 1", "upgrade envkit"
                )
            metadata = document["metadata"]
            table = json.loads((metadata.get("custom_metadata") or {}).get("envkit", "{}"))
            for key in ("variables", "python"):
                table |= {key: {name: _text(value) for name, value in table[key].items()}} if key in table else {}
            table["sources"] = [*map(_text, metadata.get("sources", ()))]
            channels = [_text(one if isinstance(one, str) else one["url"]) for one in metadata["channels"]]
            hashes = {_text(one): _text(metadata["content_hash"].get(one, "")) for one in metadata["platforms"]}
            lock = cls.of([*map(checked_entry, document["package"])], channels, hashes, table, base, name=name)
            lock._require_whole()
        except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
            problem = f"the key {error} is missing" if isinstance(error, KeyError) else error
            fix = "restore it from version control, or lock again"
            raise bad_input(name, f"not a valid lock: {problem}", fix) from None
        return lock

    def _require_whole(self) -> None:
        """YAML that is cut off between two entries is still YAML."""
        if not self.content_hashes:
            raise ValueError("it names no platform")
        for subdir in self.content_hashes:
            packages = self.conda_on(subdir)
            if "python" not in packages:
                raise ValueError(f"it has no python for {subdir}, and envkit builds only environments that have one")
            for name in sorted(packages["python"].depends.keys() - packages.keys() - {"pip"}):
                if not name.startswith("__"):
                    raise ValueError(f"it lacks {name}, which its python needs on {subdir}")

    def including(self, names: Collection[str]) -> "CondaLock":
        """The lock with these categories beside `main`."""
        offered = {canonicalize_name(entry["category"]): entry["category"] for entry in self.entries}
        for name in sorted(set(map(canonicalize_name, names)) - offered.keys()):
            raise bad_input(name, f"the lock has no such category; it has {join_words(offered.values())}")
        categories = {*self.categories, *(offered[canonicalize_name(name)] for name in names)}
        if categories == set(self.categories):
            return self
        return self.of(self.entries, self.channels, self.content_hashes, self.table, self.base, categories=categories)

    def conda_on(self, subdir: str | None) -> dict[str, CondaPackage]:
        entries = (e for e in self.entries if e["manager"] == "conda" and e["category"] in self.categories)
        return {entry["name"]: conda_package(entry) for entry in entries if entry["platform"] == subdir}

    def as_installed(self, machine: Target) -> Target:
        """`machine` with the Python that the lock brings to it."""
        python = self.conda_on(find_subdir(machine)).get("python")
        return with_python(machine, python) if python else machine

    def require_python(self, wanted: str | None, machine: Target) -> None:
        found = self.as_installed(machine).python_version
        if wanted and PythonVersion.parse(wanted) not in (found, found._replace(patch=None)):
            message = f"the lock brings Python {found}, and {wanted} was asked for"
            raise failure("python-version", wanted, message, "leave out --python, or lock again with it")

    @property
    def targets(self) -> tuple[Target, ...]:
        assumed = (Target(platform=PLATFORMS[subdir]) for subdir in self.content_hashes if subdir in PLATFORMS)
        return super().targets or tuple(map(self.as_installed, assumed))

    @property
    def repeated_targets(self) -> tuple[Target, ...]:
        """The lock's Python is a pin like the others, unless `--python` chose it."""
        asked = self.table.get("python", {})
        return tuple(for_conda(target, asked.get(find_subdir(target))) for target in self.targets)

    @property
    def pins(self) -> dict[str, list[str]]:
        """The versions of conda's packages and pip's, by name."""
        pins: dict[str, set[str]] = {}
        condas = {entry["name"] for entry in self.entries if entry["manager"] == "conda"}
        for entry in self.entries:
            is_namesake = entry["manager"] == "pip" and entry["name"] in condas
            pins.setdefault(f"pip:{entry['name']}" if is_namesake else entry["name"], set()).add(entry["version"])
        return {name: sorted(versions) for name, versions in pins.items()}

    def select(self, target: Target, *, extras: Collection[str] = (), groups: Collection[str] = ()) -> list[Package]:
        """The pip packages to install on `target`, once its conda packages are there."""
        return Lock.select(self.including([*extras, *groups]), target)

    def _selection(
        self, target: Target, extras: Collection[str], groups: Collection[str]
    ) -> Iterator[Package | Finding]:
        problems = self.unfit_for(target)
        yield from problems or super()._selection(self.as_installed(target), extras, groups)

    def unfit_for(self, target: Target) -> list[Finding]:
        """Why the conda packages cannot run on `target`. A machine with no GPU may still hold CUDA builds."""
        packages, system = self.conda_on(find_subdir(target)), target.system
        fixes = (f"lock again with --platform {target.platform} among the targets",)
        if not packages:
            message = f"the lock is not for {target.platform}\nIt was made for {join_words(self.content_hashes)}."
            return [Finding("lock-uncovered", "error", target.platform, message, fixes)]
        if system.version is None:
            return []
        (virtual, label, code), found = _SYSTEM_PACKAGES[system.os], ".".join(map(str, system.version))
        unfit = [one for one in packages.values() if not version_matches(one.depends.get(virtual, "*"), found)]
        lines = [f"{one} needs {label} {one.depends[virtual]}" for one in unfit[:5]]
        message = "\n".join([f"{len(unfit)} of the lock's conda packages cannot run on {label} {found}", *lines])
        return [Finding(code, "error", unfit[0].name, message, fixes)] if unfit else []

    def write(self, path: StrPath) -> None:
        """Write a conda-lock.yml."""
        require_conda_name(path)
        write_result(path, self.dumps(Path(path).absolute().parent).encode())

    def verbatim(self) -> str:
        return self.dumps()

    def dumps(self, folder: StrPath | None = None) -> str:
        import yaml

        moved = self._moved(Path(folder or self.base))
        table = {key: value for key, value in moved.table.items() if key != "sources"}
        if projects := table.get("projects"):
            table["projects"] = [{**p, "path": relative_path(self.absolute(p["path"]), moved.base)} for p in projects]
        metadata = {
            "channels": [{"url": url, "used_env_vars": re.findall(r"\$\{(\w+)\}", url)} for url in self.channels],
            "platforms": [*self.content_hashes],
            "sources": moved.table.get("sources", []),
            "custom_metadata": {"envkit": json.dumps(table, sort_keys=True)},
            "content_hash": dict(self.content_hashes),  # a required key comes last, so that a cut-off file shows
        }
        # Through JSON, so that no two entries share an object, which YAML would write as an alias.
        document = json.loads(json.dumps({"version": 1, "package": [*self.entries], "metadata": metadata}))
        return _HEADER + yaml.safe_dump(document, sort_keys=False, width=120)


def assembled(
    conda: Mapping[str, Iterable[CondaPackage]],
    wheels: Mapping[str, Iterable[Package]],
    channels: Iterable[str],
    table: Mapping[str, Any],
    content_hashes: Mapping[str, str] | None = None,
) -> CondaLock:
    """A lock of these packages, each under its platform."""
    entries = [conda_entry(package, subdir) for subdir, packages in conda.items() for package in packages]
    entries += [pip_entry(package, subdir) for subdir, packages in wheels.items() for package in packages]
    projects = [entry for entry in entries if "path" in entry]
    files = sorted((e for e in entries if "path" not in e), key=lambda e: (e["manager"], e["name"], e["platform"]))
    table = {**table, **({"projects": projects} if projects else {})}
    hashes = content_hashes or dict.fromkeys(conda, "")
    return CondaLock.of(files, [*map(storable_address, channels)], hashes, table, Path.cwd())


def for_conda(machine: Target, python: str | None) -> Target:
    """`machine` as a target for an environment.yml, which chooses the Python unless `python` does.

    A `Target` that leaves `python` out has this process's, so a marker is what shows that one was meant.
    """
    target = dataclasses.replace(machine, python=python or "", pip=None, abi=None, markers={})
    marker = {"python_version": f"3.{target.python_version.minor}"}
    return dataclasses.replace(target, markers=marker) if python else target


def meant_python(target: Target) -> str | None:
    return None if target.python == Target().python and not target.markers else target.python


def with_python(machine: Target, python: CondaPackage) -> Target:
    """`machine` as conda's `python` package sees it."""
    name = f"{'pypy' * ('pypy' in python.build)}{python.version}{'t' * bool(re.search(r'cp3[0-9]+t$', python.build))}"
    if PythonVersion.parse(name) is None:
        raise bad_input(python, "envkit builds environments for Python 3.7 and later")
    return dataclasses.replace(machine, python=name, pip=None, abi=None, markers={})


def require_conda_name(path: StrPath) -> None:
    if not os.fspath(path).lower().endswith(CONDA_SUFFIXES):
        raise bad_input(
            os.fspath(path), "a lock of conda packages needs a name that ends in .yml", "name it conda-lock.yml"
        )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a list or a table stands where text belongs")
    return value
