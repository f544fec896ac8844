"""What a user asked for, whatever file it was written in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.pylock import Pylock
from packaging.specifiers import SpecifierSet

from envkit._model.conda import CondaDependency
from envkit._model.indexes import IndexSettings
from envkit._model.options import SpecOptions
from envkit._model.report import Finding
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit.formats.lock import Lock


@dataclass(frozen=True)
class Spec:
    """Requirements to resolve, or a `lock` to install as it is. `read_spec` makes one.

    Attributes:
        requirements: What pip is asked for.
        constraints: The spec's own limits on versions; `site_constraints` are those that pip's settings impose.
        overrides: What stands in for every requirement on these packages. The `excluded` are never required.
        no_deps: Whether what the requirements require is left out.
        not_installed: The addresses of projects that give only their dependencies.
        environments: The machines that the project is for; all, if there are none.
        dependencies: What conda is asked for, from `channels` and for `platforms`, with `env_vars` set.
        python: A version that the file itself asks for; `requires_python` is the range that it allows.
        extras: The extras that the caller chose; `groups` are its dependency groups.
        indexes: The caller's `options`, the file's and the site's, merged.
        build_table: What a lock of it records for building source code.
        path: The file read, if there was one.
        folder: The project's folder, where the spec is all that its tool installs there.
        findings: Warnings about the files, such as a lock that lies unused.
        patterns: Globs, whose matches shaped the result as `files` did.
        files: The spec and its includes. With `site_files`, pip's files that were looked for, and `variables`, the
            environment variables that shaped the result, they tell when the spec must be read again.
    """

    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    site_constraints: tuple[Requirement, ...] = ()
    indexes: IndexSettings = field(default_factory=IndexSettings)
    python: str | None = None
    requires_python: SpecifierSet | None = None
    lock: Lock | None = None
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    dependencies: tuple[CondaDependency, ...] = ()
    channels: tuple[str, ...] = field(default=(), repr=False)
    platforms: tuple[str, ...] = ()
    env_vars: Mapping[str, str] = field(default_factory=dict, repr=False)
    build_table: Mapping[str, Any] = field(default_factory=dict, repr=False)
    path: Path | None = None
    files: tuple[Path, ...] = ()
    site_files: tuple[Path, ...] = ()
    variables: Mapping[str, str | None] = field(default_factory=dict)
    options: SpecOptions = field(default_factory=lambda: SpecOptions(), repr=False)
    overrides: tuple[Requirement, ...] = ()
    excluded: frozenset[str] = frozenset()
    no_deps: bool = False
    not_installed: frozenset[str] = frozenset()
    environments: tuple[Marker, ...] = ()
    folder: Path | None = None
    findings: tuple[Finding, ...] = ()
    patterns: tuple[str, ...] = ()

    @property
    def is_conda(self) -> bool:
        """Whether the environment is conda's, and so brings its own Python."""
        return bool(self.lock.conda if self.lock else self.channels)

    @property
    def pylock(self) -> Pylock | None:
        return self.lock.pylock if self.lock else None

    def dependencies_on(self, target: Target) -> list[CondaDependency]:
        """The conda dependencies whose selectors hold on `target`."""
        values = target.marker_environment()
        return [one for one in self.dependencies if one.marker is None or one.marker.evaluate(values)]

    def python_on(self, machine: Target) -> str | None:
        """The Python that the file asks for or was locked for, if that is not the running one."""
        made_for = self.lock.pythons_on(machine) if self.lock and not self.is_conda else []
        return self.python or next(map(str, made_for), None)
