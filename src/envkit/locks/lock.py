"""A lock: a standard pylock.toml, with envkit's own table in it."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.pylock import Package, Pylock
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.conda import CONDA_SUFFIXES, conda_format
from envkit._model.errors import bad_input
from envkit._model.files import MEGABYTE, StrPath, read_text, write_result
from envkit._model.releases import File
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._model.toml import parse_toml
from envkit.compatibility.tags import best_wheel, fits
from envkit.formats.pylock import parse_pylock
from envkit.locks.table import checked_table

if TYPE_CHECKING:
    from envkit.locks.conda.lock import CondaLock

Source = TypeVar("Source", bound=Any)

SIZE_LIMIT = 10 * MEGABYTE


@dataclass(frozen=True)
class Lock:
    """Exact files for one or more targets. Relative paths start at `base`; `report` holds what resolving noticed."""

    pylock: Pylock = field(repr=False)
    base: Path
    report: Report = field(default_factory=Report, compare=False, repr=False)

    @classmethod
    def read(cls, path: StrPath) -> "Lock":
        """Read a pylock.toml or a conda-lock.yml."""
        return parse_lock(read_text(path, limit=SIZE_LIMIT), os.fspath(path), Path(path).absolute().parent)

    def write(self, path: StrPath) -> None:
        """Write a pylock.toml or, to a name that ends in `.txt`, hashed requirements for an old pip."""
        from envkit.locks.export import hashed_requirements

        if os.fspath(path).lower().endswith(CONDA_SUFFIXES):
            raise bad_input(os.fspath(path), "this lock has no conda packages", "name it pylock.toml")
        moved = self._moved(Path(path).absolute().parent)
        text = hashed_requirements(moved.pylock, moved.table) if Path(path).suffix == ".txt" else moved.verbatim()
        write_result(path, text.encode())

    def dumps(self, folder: StrPath | None = None) -> str:
        """The text of the lock as a file in `folder` (default: `base`)."""
        return self._moved(Path(folder or self.base)).verbatim()

    def verbatim(self) -> str:
        """The text with its paths as they stand, which may be absolute: for a copy that is no user's file."""
        import tomli_w

        return tomli_w.dumps(self.pylock.to_dict())

    @property
    def table(self) -> Mapping[str, Any]:
        """The `[tool.envkit]` table; empty for another tool's lock."""
        return checked_table(self.pylock, "the lock")

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(Target(**fields) for fields in self.table.get("targets", ()))

    @property
    def repeated_targets(self) -> tuple[Target, ...]:
        """The targets for making the lock again."""
        return self.targets

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that the lock was made from."""
        return tuple(Path(self.absolute(source)) for source in self.table.get("sources", ()))

    @property
    def versions(self) -> dict[str, tuple[Version, ...]]:
        """Each package's versions: one, unless the lock is split or the package is a local project."""
        versions: dict[str, set[Version]] = {}
        for package in self.pylock.packages:
            versions.setdefault(package.name, set()).update(filter(None, [package.version]))
        return {name: tuple(sorted(found)) for name, found in versions.items()}

    @property
    def pins(self) -> dict[str, list[str]]:
        """`versions` as text; in a conda lock, with conda's packages too."""
        return {name: [*map(str, versions)] for name, versions in self.versions.items()}

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(os.path.realpath(self.base), path))

    def select(self, target: Target, *, extras: Collection[str] = (), groups: Collection[str] = ()) -> list[Package]:
        """The packages to install on `target`, each with just its one file, and with absolute paths."""
        outcomes = list(self._selection(target, extras, groups))
        Report(outcome for outcome in outcomes if isinstance(outcome, Finding)).raise_for_errors()
        return [with_paths(outcome, self.absolute) for outcome in outcomes if isinstance(outcome, Package)]

    def uncovered(self, target: Target) -> list[Finding]:
        """Why the lock cannot be installed on `target`; empty if it can."""
        return [outcome for outcome in self._selection(target, (), ()) if isinstance(outcome, Finding)]

    def _selection(
        self, target: Target, extras: Collection[str], groups: Collection[str]
    ) -> Iterator[Package | Finding]:
        # Not Pylock.select: that stops at the first package with no file, and does not say why there is none.
        lock, python = self.pylock, target.python_version.full
        environment: dict[str, Any] = {**target.marker_environment(), **self._chosen_parts(extras, groups)}
        try:
            made_for_it = not lock.environments or any(marker.evaluate(environment) for marker in lock.environments)
            needed = [p for p in lock.packages if not p.marker or p.marker.evaluate(environment, "lock_file")]
        except (UndefinedComparison, UndefinedEnvironmentName) as error:
            raise bad_input("the lock", f"it holds a marker that means nothing: {error}") from None
        if lock.requires_python and python not in lock.requires_python:
            yield _uncovered(
                "python", f"the lock needs Python {lock.requires_python}, so it is not for {target}", target
            )
        elif not made_for_it:
            intended = join_words(map(str, self.targets)) or join_words(map(str, lock.environments or ()), "or")
            yield _uncovered(target.platform, f"the lock is not for {target}\nIt was made for {intended}.", target)
        if len({package.name for package in needed}) < len(needed):
            raise bad_input("the lock", f"it holds two entries of one package for {target}", "lock again")
        yield from (_narrowed(package, target) for package in needed)

    def _chosen_parts(self, extras: Collection[str], groups: Collection[str]) -> dict[str, frozenset[str]]:
        lock, table = self.pylock, self.table
        offered = {
            "extra": (extras, [*(lock.extras or ()), *table.get("extras", ())]),
            "group": (
                groups,
                [*(lock.dependency_groups or ()), *(lock.default_groups or ()), *table.get("groups", ())],
            ),
        }
        for kind, (wanted, names) in offered.items():
            for name in sorted(set(map(canonicalize_name, wanted)) - set(map(canonicalize_name, names))):
                raise bad_input(name, f"the lock has no such {kind}; it has {join_words(names) or 'none'}")
        return {"extras": frozenset(extras), "dependency_groups": frozenset(groups or lock.default_groups or ())}

    def _moved(self, folder: Path) -> "Lock":
        def relative(path: str) -> str:
            return path if "://" in path else relative_path(self.absolute(path), folder)

        table = {
            key: list(map(relative, value)) if key in ("sources", "find-links") else value
            for key, value in self.table.items()
        }
        packages = [with_paths(package, relative) for package in self.pylock.packages]
        tool = {**(self.pylock.tool or {}), "envkit": table} if table else self.pylock.tool
        return Lock(dataclasses.replace(self.pylock, packages=packages, tool=tool), folder, self.report)


def parse_lock(text: str, name: str, base: Path) -> Lock:
    if conda_format(text, name):
        from envkit.locks.conda.lock import CondaLock

        return CondaLock.parse(text, name, base)
    pylock = parse_pylock(parse_toml(text, name), name)
    checked_table(pylock, name)
    return Lock(pylock, base)


def conda_part(lock: Lock | None) -> "CondaLock | None":
    """The lock, if it is conda's. This spares other locks the import of that class, and of YAML."""
    return cast("CondaLock", lock) if hasattr(lock, "conda_on") else None


def relative_path(path: StrPath, folder: StrPath) -> str:
    """`path` as a lock in `folder` spells it."""
    real = Path(os.path.realpath(Path(path).parent), Path(path).name)
    same_drive = real.anchor == Path(os.path.realpath(folder)).anchor
    return Path(os.path.relpath(real, os.path.realpath(folder)) if same_drive else real).as_posix()


def with_paths(package: Package, convert: Callable[[str], str]) -> Package:
    def converted(source: Source) -> Source:
        return dataclasses.replace(source, path=convert(source.path)) if source and source.path else source

    return dataclasses.replace(
        package,
        wheels=package.wheels and list(map(converted, package.wheels)),
        sdist=converted(package.sdist),
        archive=converted(package.archive),
        directory=converted(package.directory),
        vcs=converted(package.vcs),
    )


def _narrowed(package: Package, target: Target) -> Package | Finding:
    from envkit.compatibility.mismatch import wheel_file, why_unfit

    requires_python = str(package.requires_python or "")
    wheels = {wheel_file(w.filename)._replace(requires_python=requires_python): w for w in package.wheels or ()}
    files = list(wheels)
    if best := best_wheel(wheels, target):
        return dataclasses.replace(package, wheels=[wheels[best]], sdist=None)
    if package.sdist or package.is_direct:
        location = (package.archive and (package.archive.path or package.archive.url)) or ""
        is_wheel = location.partition("?")[0].endswith(".whl")
        files.append(wheel_file(location) if is_wheel else File(package.name, "", requires_python=requires_python))
        if fits(files[-1], target):
            return dataclasses.replace(package, wheels=None)
    mismatch = why_unfit(files, target)
    pinned = f"{package.name}=={package.version}" if package.version else package.name
    reason = f"\nWhat it has {mismatch.reason}." if mismatch else ""
    return _uncovered(package.name, f"the lock has no file of {pinned} for {target}{reason}", target)


def _uncovered(subject: str, message: str, target: Target) -> Finding:
    fix = f"lock again with --python {target.python} --platform {target.platform} among the targets"
    return Finding("lock-uncovered", "error", subject, message, (fix,))
