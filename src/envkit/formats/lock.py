"""The lock that every format is read into, and the one function that selects from it."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.pylock import Pylock
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.conda import PLATFORMS, CondaPackage, CondaSection, find_subdir, with_conda_python
from envkit._model.errors import bad_input
from envkit._model.files import StrPath, write_result
from envkit._model.indexes import Index
from envkit._model.report import Finding, Report
from envkit._model.spec import Requirement
from envkit._model.target import PythonVersion, Target
from envkit._model.text import join_words
from envkit.formats.detection import CONDA_SUFFIXES, Format, InputFile, open_input, require_replaceable
from envkit.formats.packages import Edges, LockedPackage, absolute_path, noted, relative_path, with_paths
from envkit.formats.selection import Gap, Selection, choose_file, conda_gaps, why_no_wheel

EVERY = "*"  # among extras or groups, all of them
EVERY_MEMBER = "**"  # among groups, the members of a workspace that its root does not need


class Graph(NamedTuple):
    """For a lock whose markers are on its edges: a target gets what `roots` lead to. `edges` has a row a package."""

    roots: Sequence[Requirement]
    edges: Sequence[Edges]


@dataclass(frozen=True)
class Origin:
    """Where a lock came from, as far as its file tells. `command` brings it up to date.

    `requirements` are those that its `sources` held then, and `extras` and `groups` the parts of them that it covers.
    With `exact`, the requirements are recorded with their markers and extras. A `universal` lock is meant for every
    machine that its `requires-python` and environments allow. With `conflicts`, some extras rule each other out.
    `source_hash` is its tool's digest of the source, and `python` the version that it asks for.
    """

    format: Format = Format.PYLOCK
    name: str = "the lock"
    path: Path | None = None
    command: str = ""
    sources: Sequence[Path] = ()
    requirements: Sequence[Requirement] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    overridden: frozenset[str] = frozenset()
    exact: bool = False
    universal: bool = False
    conflicts: bool = False
    exclusive: Sequence[
        frozenset[tuple[str, str]]
    ] = ()  # where the lock says which: sets of ("extra" or "group", name)
    source_hash: str = ""
    python: str | None = None
    # For a lock made in memory, where every path is absolute: the folders and files that stay so when it is written.
    absolute_paths: Sequence[str] = ()


@dataclass(frozen=True)
class Lock:
    """Exact packages, pip's and conda's, for one or more targets. `Lock.read`, `resolve` and `capture` make one.

    Attributes:
        pylock: pip's packages in the standard form, each with its index, its marker and its files.
        base: The folder where relative paths start.
        report: What resolving or capturing noticed.
        conda: conda's packages, if it has any.
        environments: In a pixi.lock, the lock of each environment by name. This one is that of `default`.

    Example:
        >>> lock = Lock.read("pylock.toml")
        >>> [package.name for package in lock.select(Target("3.11", "win_amd64"))]
        ['colorama', 'tqdm']
    """

    pylock: Pylock = field(repr=False)
    base: Path
    report: Report = field(default_factory=Report, compare=False, repr=False)
    conda: CondaSection | None = field(default=None, repr=False)
    graph: Graph | None = field(default=None, repr=False)
    origin: Origin = field(default=Origin(), compare=False, repr=False)
    environments: Mapping[str, "Lock"] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, path: StrPath) -> "Lock":
        """Read a lock of envkit, pip, uv, Poetry, pipenv, pixi, conda-lock or conda, whatever its name.

        Raises:
            InputError: The file is unreadable, damaged, or no lock.
        """
        return cls.parse(open_input(path))

    @staticmethod
    def parse(file: InputFile) -> "Lock":
        """`read`, for a file that has been opened."""
        lock = lock_in(file)
        if lock is None:
            raise bad_input(file.name, "not a lock", "to make one, run `envkit lock` on the requirements")
        return lock

    def write(self, path: StrPath) -> None:
        """Write a pylock.toml, or a conda-lock.yml if it has conda packages.

        A name that ends in `.txt` gets hashed requirements, for a pip that cannot read a lock.

        Raises:
            InputError: The name is of another format, a file of another kind has it, or it cannot be written.
        """
        self.require_name(path, conda=self.conda is not None)
        moved = self._moved(Path(path).absolute().parent)
        if Path(path).suffix == ".txt":
            require_replaceable(path, Format.REQUIREMENTS, "a requirements file")
            text = Format.PINNED.module.dumps(moved)
        else:
            require_replaceable(path, Format.CONDA_LOCK if self.conda else Format.PYLOCK, "a lock of this format")
            text = moved.verbatim()
        write_result(path, text.encode())

    @staticmethod
    def require_name(path: StrPath, *, conda: bool) -> None:
        name = os.fspath(path)
        if conda and not name.lower().endswith(CONDA_SUFFIXES):
            raise bad_input(name, "a lock of conda packages needs a name that ends in .yml", "name it conda-lock.yml")
        if not conda and name.lower().endswith(CONDA_SUFFIXES):
            raise bad_input(name, "this lock has no conda packages", "name it pylock.toml")

    def dumps(self, folder: StrPath | None = None) -> str:
        """The text of the lock as a file in `folder` (default: `base`)."""
        return self._moved(Path(folder or self.base)).verbatim()

    def verbatim(self) -> str:
        """The text with its paths as they stand, which may be absolute: for a copy that is no user's file."""
        if self.origin.format not in (Format.PYLOCK, Format.CONDA_LOCK):
            raise bad_input(self.name, "envkit reads this format, and does not write it", "copy the file itself")
        return str((Format.CONDA_LOCK if self.conda else Format.PYLOCK).module.dumps(self))

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def table(self) -> Mapping[str, Any]:
        """The `[tool.envkit]` table; empty for another tool's lock."""
        return dict((self.pylock.tool or {}).get("envkit", {}))

    def keeping_absolute(self, paths: Sequence[str]) -> "Lock":
        return dataclasses.replace(self, origin=dataclasses.replace(self.origin, absolute_paths=paths))

    def with_table(self, table: Mapping[str, Any]) -> "Lock":
        tool = {**(self.pylock.tool or {}), "envkit": dict(table)} if table else self.pylock.tool
        return dataclasses.replace(self, pylock=dataclasses.replace(self.pylock, tool=tool))

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        """The machines that the lock was made for, if it records them."""
        recorded = tuple(Target(**fields) for fields in self.table.get("targets", ()))
        platforms = [PLATFORMS[one] for one in self.conda.content_hashes if one in PLATFORMS] if self.conda else []
        return recorded or tuple(self.as_installed(Target(platform=platform)) for platform in platforms)

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that envkit made the lock from."""
        return tuple(Path(self.absolute(source)) for source in self.table.get("sources", ()))

    @cached_property
    def indexes(self) -> tuple[Index, ...]:
        """The remote indexes and find-links pages that its packages came from, each with its name if it had one."""
        names = {url: name for name, url in self.table.get("index-names", {}).items()}
        urls = dict.fromkeys(package.index for package in self.pylock.packages if package.index)
        pages = dict.fromkeys([*self.table.get("find-links", ()), *(url for url in names if url not in urls)])
        return tuple(Index(url, names.get(url, ""), flat=url not in urls) for url in (*urls, *pages) if "://" in url)

    @property
    def extras(self) -> tuple[str, ...]:
        """The extras that `select` can be asked for."""
        return _names(*self.pylock.extras or (), *self.table.get("extras", ()))

    @property
    def groups(self) -> tuple[str, ...]:
        """The dependency groups that `select` can be asked for; in a conda lock, the categories."""
        pylock = self.pylock
        return _names(*pylock.dependency_groups or (), *pylock.default_groups or (), *self.table.get("groups", ()))

    @property
    def versions(self) -> dict[str, tuple[Version, ...]]:
        """Each pip package's versions: one, unless the lock is split or the package is a local project."""
        versions: dict[str, set[Version]] = {}
        for package in self.pylock.packages:
            versions.setdefault(package.name, set()).update(filter(None, [package.version]))
        return {name: tuple(sorted(found)) for name, found in versions.items()}

    @property
    def pins(self) -> dict[str, list[str]]:
        """`versions` as text, with conda's packages too. A pip package with a conda namesake is `pip:NAME`."""
        conda: dict[str, set[str]] = {}
        for package in self.conda.packages if self.conda else ():
            conda.setdefault(package.name, set()).add(package.version)
        pip = {f"pip:{name}" if name in conda else name: [*map(str, found)] for name, found in self.versions.items()}
        return {name: sorted(found) for name, found in conda.items()} | pip

    @cached_property
    def packages(self) -> Sequence[LockedPackage]:
        entries = self.pylock.packages
        edges = self.graph.edges if self.graph else [{}] * len(entries)
        return [LockedPackage.of(entry, self.base, row) for entry, row in zip(entries, edges, strict=True)]

    def absolute(self, path: str) -> str:
        return absolute_path(path, self.base)

    def conda_on(self, subdir: str | None) -> dict[str, CondaPackage]:
        return self.conda.on(subdir) if self.conda else {}

    def variables_on(self, target: Target) -> Mapping[str, str]:
        """The variables that are set whenever its conda environment is active."""
        own = self.conda.variables.get(find_subdir(target) or "", {}) if self.conda else {}
        return {**self.table.get("variables", {}), **own}

    def environment(self, groups: Collection[str]) -> "Lock":
        """The one of its `environments` that `groups` name; or itself."""
        if not (self.environments and groups):
            return self
        chosen = self._checked_parts((), groups)[1] - {EVERY}
        if len(chosen) > 1:
            raise bad_input(self.name, "pixi's environments exclude each other", "name one of them with --group")
        return self.environments[min(chosen)]

    def as_installed(self, machine: Target) -> Target:
        """`machine` with the Python that the lock brings to it, if it brings one."""
        python = self.conda.on(find_subdir(machine)).get("python") if self.conda else None
        return with_conda_python(machine, python) if python else machine

    def pythons_on(self, machine: Target) -> list[PythonVersion]:
        """The Pythons that the lock was made for on such a machine; none if the running one is among them."""
        running = Target().python_version
        made_for = [one.python_version for one in self.targets if one.system[:2] == machine.system[:2]]
        if any(version.admits(running) for version in made_for):
            return []
        return [version for version in made_for if version.minor == running.minor] or made_for

    def select(
        self, target: Target, *, extras: Collection[str] = (), groups: Collection[str] = (), strict: bool = True
    ) -> Selection:
        """Choose the packages, and one file of each, to install on `target`. This uses no network.

        Args:
            target: The machine. A conda lock brings its own Python, which must be the one asked for, if any was.
            extras: The extras to include.
            groups: The dependency groups to include, in place of the lock's default ones.
            strict: If false, a target that is not covered gives a selection with `gaps`, and no error.

        Raises:
            EnvkitError: The lock does not cover the target, most often as `lock-uncovered`.
            InputError: The lock has no such extra or group.

        Example:
            >>> (tqdm,) = Lock.read("pylock.toml").select(Target("3.11", "manylinux_2_28_x86_64"))
            >>> tqdm.wheels[0].filename
            'tqdm-4.67.1-py3-none-any.whl'
        """
        if self.environments and (extras or groups):
            return self.environment([*extras, *groups]).select(target, strict=strict)
        extras, groups = self._checked_parts(extras, groups)
        machine, gaps = self.as_installed(target), list(self.scope_gaps(target))
        conda = [*self.conda.on(find_subdir(target), groups).values()] if self.conda else []
        gaps += conda_gaps(conda, target) if conda else ()
        needed = self.needed(machine, extras, groups) if self.allows_python(machine) else []
        if len({package.name for package in needed}) < len(needed):
            problem = f"{self.name} holds two entries of one package for {target}"
            gaps.append(Gap("bad-input", self.name, problem + (", with these extras" if extras else "")))
        chosen, source_builds = [], {}
        for package in needed:
            assert package.entry
            outcome = choose_file(package, package.entry, machine, self.name)
            if isinstance(outcome, Gap):
                gaps.append(outcome)
            elif not noted(package.entry, "not-installed"):
                chosen.append((package.entry, outcome))
                if outcome is None and package.entry.sdist:
                    source_builds[package.name] = why_no_wheel(package, machine)
        if strict:
            Report(
                Finding(gap.code, "error", gap.subject, gap.message, (fix_for(gap.code, target),)) for gap in gaps
            ).raise_for_errors()
        return Selection(chosen, self.base, conda, machine, gaps, source_builds)

    def needed(self, target: Target, extras: frozenset[str], groups: frozenset[str]) -> list[LockedPackage]:
        """The pip entries whose markers hold, before their files are looked at."""
        verdicts: dict[Marker | None, bool] = {None: True}

        def holds(marker: Marker | None) -> bool:
            if marker is not None and marker not in verdicts:
                verdicts[marker] = self.holds(marker, target, extras, groups)
            return verdicts[marker]

        if self.graph is None:
            return [package for package in self.packages if holds(package.marker)]
        candidates = {name: [one for one in found if holds(one.marker)] for name, found in self.by_name.items()}
        reached, edges = _walk(self.graph.roots, candidates, holds)
        # Poetry solves an old lock again as it installs it, and takes the newest version that every edge allows.
        while self.origin.format is Format.POETRY_LOCK and (rivals := _first_rivals(reached)):
            name = rivals[0].name
            fitting = [one for one in rivals if all(_allows(edge, one) for edge in edges if edge.name == name)]
            candidates[name] = [max(fitting or rivals, key=lambda one: one.version or Version("0"))]
            reached, edges = _walk(self.graph.roots, candidates, holds)
        return reached

    @cached_property
    def by_name(self) -> Mapping[str, Sequence[LockedPackage]]:
        groups: dict[str, list[LockedPackage]] = {}
        for package in self.packages:
            groups.setdefault(package.name, []).append(package)
        return groups

    def allows_python(self, target: Target) -> bool:
        return not self.pylock.requires_python or self.pylock.requires_python.contains(target.python_version.full)

    def scope_gaps(self, target: Target) -> Iterator[Gap]:
        """Why the lock is not meant for `target` at all."""
        machine, environments = self.as_installed(target), self.pylock.environments
        refusal = f"{self.name} is not for {target}\n"
        if self.conda and (reason := self.conda.refusals.get(find_subdir(target) or "")):
            yield Gap("lock-uncovered", target.platform, refusal + reason)
        elif self.conda and not self.conda_on(find_subdir(target)):
            yield Gap(
                "lock-uncovered", target.platform, f"{refusal}It was made for {join_words(self.conda.content_hashes)}."
            )
        elif self.conda and target.asked_python and not target.python_version.admits(machine.python_version):
            message = f"{self.name} brings Python {machine.python}, and {target.python} was asked for"
            yield Gap("python-version", target.python, message)
        elif not self.allows_python(machine):
            yield Gap("lock-uncovered", "python", f"{refusal}It needs Python {self.pylock.requires_python}.")
        elif environments and not any(self.holds(marker, machine) for marker in environments):
            where = f"machines where {join_words(map(str, environments), 'or')}"
            yield Gap(
                "lock-uncovered",
                target.platform,
                f"{refusal}It was made for {join_words(map(str, self.targets)) or where}.",
            )

    def _checked_parts(self, extras: Collection[str], groups: Collection[str]) -> tuple[frozenset[str], frozenset[str]]:
        if self.conda:  # conda-lock files both under categories
            extras, groups = (), [*extras, *groups]
        chosen = []
        for kind, wanted, offered in (("extra", extras, self.extras), ("group", groups, self.groups)):
            names = set(_names(*([wanted] if isinstance(wanted, str) else wanted)))
            for name in sorted(names - {*offered, EVERY, EVERY_MEMBER}):
                kind = "environment" if self.environments else "category" if self.conda else kind
                raise bad_input(name, f"the lock has no such {kind}; it has {join_words(offered) or 'none'}")
            chosen.append(frozenset(names.union(offered) if EVERY in names else names))
        return chosen[0], chosen[1] or frozenset(self.pylock.default_groups or ())

    def holds(
        self, marker: Marker, target: Target, extras: frozenset[str] = frozenset(), groups: frozenset[str] = frozenset()
    ) -> bool:
        try:
            return marker.evaluate({**target.marker_environment(), "extras": extras, "dependency_groups": groups})
        except (ValueError, KeyError) as error:
            raise bad_input(self.name, f"the marker `{marker}` cannot be evaluated: {error}") from None

    def _moved(self, folder: Path) -> "Lock":
        @functools.cache
        def moved_folder(parent: str) -> str:  # a lock's local files lie in a few folders, and each look costs
            return relative_path(os.path.realpath(self.absolute(parent)), folder)

        def relative(path: str) -> str:
            kept = self.origin.path is not None or any(map(Path(path).is_relative_to, self.origin.absolute_paths))
            if "://" in path or (kept and os.path.isabs(path)):
                return path
            parent, name = os.path.split(path)
            if name.endswith(".whl"):
                return f"{moved_folder(parent)}/{name}".removeprefix("./")
            return relative_path(self.absolute(path), folder)

        table = dict(self.table)
        if "sources" in table:  # which lie beside the lock, wherever the two are checked out
            table["sources"] = [relative_path(self.absolute(source), folder) for source in table["sources"]]
        if "find-links" in table:
            table["find-links"] = [*map(relative, table["find-links"])]
        if links := table.get("build", {}).get("find-links"):
            table["build"] = {**table["build"], "find-links": [*map(relative, links)]}
        if "projects" in table:
            table["projects"] = [{**project, "path": relative(project["path"])} for project in table["projects"]]
        pylock = dataclasses.replace(self.pylock, packages=[with_paths(one, relative) for one in self.pylock.packages])
        return dataclasses.replace(self, pylock=pylock, base=folder).with_table(table)


def _walk(
    roots: Sequence[Requirement],
    candidates: Mapping[str, Sequence[LockedPackage]],
    holds: Callable[[Marker | None], bool],
) -> tuple[list[LockedPackage], list[Requirement]]:
    """The packages that `roots` lead to, and the edges that lead there."""
    edges, seen = [edge for edge in roots if holds(edge.marker)], {}
    for edge in edges:
        for package in (one for one in candidates.get(edge.name, ()) if _allows(edge, one)):
            for extra in ("", *edge.extras):
                if (package, extra) not in seen:
                    seen[package, extra] = package
                    edges += [one for one in package.requires.get(extra, ()) if holds(one.marker)]
    return list(dict.fromkeys(seen.values())), edges


def _allows(edge: Requirement, package: LockedPackage) -> bool:
    sources = noted(package.entry, "source") if edge.url else ()  # of a version that the lock has from several
    if sources and edge.url not in sources:
        return False
    return package.version is None or edge.specifier.contains(package.version, True)


def _first_rivals(packages: Sequence[LockedPackage]) -> list[LockedPackage]:
    """The entries of the first package that has several."""
    counts = Counter(package.name for package in packages)
    name = next((name for name, count in counts.items() if count > 1), None)
    return [package for package in packages if package.name == name]


def lock_in(file: InputFile) -> Lock | None:
    """The lock that a file holds; None for a file that asks for packages without pinning them all."""
    if not file.format.is_lock and (file.format is not Format.REQUIREMENTS or file.path.suffix == ".in"):
        return None
    reader = (file.format if file.format.is_lock else Format.PINNED).module
    try:
        lock: Lock | None = reader.read_lock(file)
        _ = lock and lock.packages
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        # Most of these formats have no published schema: a value of the wrong kind shows only when it is used.
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise bad_input(
            file.name, f"not a valid lock: {problem}", "restore it from version control, or lock again"
        ) from None
    return lock


def fix_for(code: str, target: Target) -> str:
    if code == "python-version":
        return "leave out --python, or lock again with it"
    if code == "bad-input":
        return "choose extras that go together, or lock again"
    python = f"--python {target.python} " if target.asked_python else ""
    return f"lock again with {python}--platform {target.platform} among the targets"


def _names(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(canonicalize_name, names)))
