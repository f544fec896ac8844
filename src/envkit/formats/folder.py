"""Choosing among a folder's files as the project's own tool would, and noticing a lock that lies unused."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envkit._model import caller
from envkit._model.conda import CondaDependency
from envkit._model.errors import InputError, bad_input
from envkit._model.files import StrPath, read_text
from envkit._model.report import Finding
from envkit._model.spec import Requirement
from envkit._model.text import join_words
from envkit.formats.commands import argument, shown
from envkit.formats.detection import LARGEST_TEXT, open_input, require_spec
from envkit.formats.document import Document
from envkit.formats.lock import Lock
from envkit.formats.requirements_txt import Problems, Reader, Source
from envkit.formats.workspace import PYPROJECT, Workspace, project_in

logger = logging.getLogger(__name__)


class Tool(NamedTuple):
    """`specs` are the tool's own files, and `table` is its name under [tool] in a pyproject.toml.

    With `installs_project` the folder's own code is installed whether or not the files name it.
    """

    name: str
    lock: str
    specs: tuple[str, ...] = ()
    table: str = ""
    installs_project: bool = False


UV = Tool("uv", "uv.lock", (), "uv", installs_project=True)
CONDA = Tool("conda", "conda-lock.yml", ("environment.yml", "environment.yaml"))
PIP = Tool("pip", "pylock.toml", ("requirements.txt",), installs_project=True)
# Of two that agree, the earlier is taken.
TOOLS = (
    Tool("pixi", "pixi.lock", ("pixi.toml",), "pixi"),
    UV,
    Tool("Poetry", "poetry.lock", (), "poetry", installs_project=True),
    Tool("pipenv", "Pipfile.lock", ("Pipfile",)),
    CONDA,
    PIP,
)
SETUP_FILES = ("setup.py", "setup.cfg")

_UNREAD_LOCKS = {"pdm.lock": "pdm export -f pylock -o pylock.toml", "requirements.lock": ""}
_SETUP_SECTION = re.compile(r"^[ \t]*\[(metadata|options)\]", re.MULTILINE)
_NEAR_NAME = re.compile(r"(?i).*requirement.*\.(txt|in)|env.*\.ya?ml|pipfile(\.lock)?")
_ROOT_MARKS = (PYPROJECT, "Pipfile", "pixi.toml")  # what the tools look for above the working folder
_NAMES = (PYPROJECT, *SETUP_FILES, *(name for tool in TOOLS for name in (tool.lock, *tool.specs)), *_UNREAD_LOCKS)


class Folder(NamedTuple):
    """A project's folder. `document` is its pyproject.toml, or an empty one. `files` are all that were looked for."""

    path: Path
    document: Document
    workspace: Workspace
    files: Sequence[Path]

    @classmethod
    def at(cls, path: Path, problems: Problems, looked_for: Sequence[Path] = ()) -> "Folder":
        document = project_in(path, problems) or Document("", Source(shown(path), path / PYPROJECT), problems)
        workspace = Workspace.of(document)
        own = [*(path / name for name in _NAMES), workspace.root.folder / UV.lock]
        return cls(path, document, workspace, [*looked_for, *own, *workspace.files])

    @classmethod
    def around(cls, start: Path, problems: Problems) -> "Folder":
        """`start` if it holds a project's files, or else the nearest project above it."""
        looked_for: list[Path] = []
        for path in (start, *start.parents):
            looked_for += (marks := [path / name for name in (_NAMES if path == start else _ROOT_MARKS)])
            if any(map(os.path.isfile, marks)):
                return cls.at(path, problems, looked_for)
        raise _empty(start)

    def lock_of(self, tool: Tool) -> Path:
        return (self.workspace.root.folder if tool is UV else self.path) / tool.lock

    def uses(self, tool: Tool) -> bool:
        """Whether the pyproject.toml is meant for this tool."""
        tables = self.document.get(dict, "tool")
        if tool is UV:
            is_member = self.workspace.root is not self.document
            is_poetrys = "poetry" in tables and "project" not in self.document.data
            has_project = bool(self.document.data.keys() & {"project", "dependency-groups"} or self.workspace.members)
            marked = "uv" in tables or is_member or os.path.isfile(self.lock_of(UV))
            return marked and has_project and not is_poetrys
        return tool.table in tables

    @property
    def has_setup_config(self) -> bool:
        """A setup.cfg may hold only other tools' settings."""
        path = self.path / "setup.cfg"
        return os.path.isfile(path) and bool(_SETUP_SECTION.search(read_text(path, limit=LARGEST_TEXT)))

    @property
    def is_buildable(self) -> bool:
        """Whether there is a way to build its code. No installer builds from a setup.cfg alone."""
        if "build-system" in self.document.data or os.path.isfile(self.path / "setup.py"):
            return True
        return os.path.isfile(self.path / PYPROJECT) and self.has_setup_config


class Choice(NamedTuple):
    tool: Tool
    file: Path


def choose(folder: Folder, *, locked: bool = True) -> Choice:
    """The file to install from: a lock if there is one, unless not `locked`. Two that disagree are an error."""
    locks = [Choice(tool, folder.lock_of(tool)) for tool in TOOLS if os.path.isfile(folder.lock_of(tool))]
    specs = [*_specs(folder)]
    if locks and locked:
        chosen = _agreed_lock(locks)
    elif own := [one for one in specs if one.tool in [lock.tool for lock in locks if lock.tool is not PIP]]:
        chosen = own[0]
    elif specs:
        chosen = _agreed_spec(specs)
    else:
        raise _empty(folder.path)
    others = (*(locks if locked else ()), *(one for one in specs if one.tool is not chosen.tool))
    passed_over = dict.fromkeys(shown(one.file) for one in others if one != chosen and one.file.name != PYPROJECT)
    if locked:
        rest = f", and not {join_words(passed_over, 'or')}" if passed_over else ""
        whose = "" if chosen.tool is PIP else f", as {chosen.tool.name} would"  # its files are every tool's
        logger.info("Using %s%s%s", shown(chosen.file), whose, rest, extra={"lasting": True})
    return chosen


def lock_in_folder(path: StrPath) -> StrPath:
    """The lock of the project in a folder. A file stands for itself."""
    if not os.path.isdir(path):
        return path
    chosen = choose(folder := Folder.around(Path(caller.abspath(path)), Problems()))
    if chosen.file != folder.lock_of(chosen.tool):
        raise bad_input(shown(folder.path), "the project has no lock", "name its lock, or make one: envkit lock")
    return shown(chosen.file)


def _specs(folder: Folder) -> Iterator[Choice]:
    """Each tool's file, if the folder has one. For pip, a requirements.txt stands for the project too."""
    for tool in TOOLS:
        names = [*tool.specs, *[PYPROJECT] * folder.uses(tool)]
        if tool is PIP and folder.document.data.keys() & {"project", "dependency-groups"}:
            names.append(PYPROJECT)
        if tool is PIP and (folder.is_buildable or folder.has_setup_config):
            names += [*SETUP_FILES, PYPROJECT]
        if path := next(filter(os.path.isfile, (folder.path / name for name in names)), None):
            yield Choice(tool, path)


def _agreed_lock(locks: Sequence[Choice]) -> Choice:
    """The lock that holds all that the others do, at the same versions."""
    if len(locks) == 1:
        return locks[0]
    pins = {one: _published_pins(Lock.read(shown(one.file))) for one in locks}
    fullest = max(locks, key=lambda one: len(pins[one]))
    for other in locks:
        for name, versions in pins[other].items():
            if set(versions).isdisjoint(own := pins[fullest].get(name, ())):
                held = f"{name} {join_words(own)}" if own else f"no {name}"
                raise _disagreement(fullest, other, f"one has {held}, and the other {name} {join_words(versions)}")
    return fullest


def _published_pins(lock: Lock) -> Mapping[str, Sequence[str]]:
    local = {package.name for package in lock.pylock.packages if package.directory}
    return {name: versions for name, versions in lock.pins.items() if versions and name not in local}


def _agreed_spec(specs: Sequence[Choice]) -> Choice:
    """The first, unless another's pins contradict it. An environment.yml must also ask for all that the other does."""
    first, *others = specs
    for other in (one for one in others if one.file != first.file and one.file.name not in SETUP_FILES):
        if other.file.name == PYPROJECT and other.tool is PIP:
            continue  # the package's own metadata, which installs on top of any tool's environment
        ours, theirs = _asked_for(first.file), _asked_for(other.file)
        for name, wanted in theirs.items():
            own = ours.get(name)
            if own is None and first.tool is CONDA:
                raise _disagreement(first, other, f"only the second asks for {name}")
            if own and (_rules_out(own, wanted) or _rules_out(wanted, own)):
                raise _disagreement(first, other, f"one asks for {own.located}, and the other for {wanted.located}")
    return first


def _asked_for(path: Path) -> dict[str, Requirement]:
    reader, file = Reader.offline(), require_spec(open_input(shown(path)))
    if file.format.is_lock:
        return {name: Requirement(name) for name in Lock.parse(file).pins}
    try:
        conda = file.format.module.read_spec(file, reader, (), ()).dependencies
    except InputError:
        if path.name != PYPROJECT:
            raise
        return {}  # it lists nothing itself; if it is at fault, reading it as a project says so
    return {one.name: one for one in (*map(_as_requirement, conda), *reader.requirements) if one.name}


def _as_requirement(dependency: CondaDependency) -> Requirement:
    """A version that pip cannot spell counts as any."""
    name, version = canonicalize_name(dependency.name), dependency.version
    try:
        return Requirement(name, SpecifierSet("==" * version[0].isdigit() + version), origin=dependency.origin)
    except InvalidSpecifier:
        return Requirement(name, origin=dependency.origin)


def _rules_out(limit: Requirement, pin: Requirement) -> bool:
    everywhere = not (limit.marker or pin.marker)
    return everywhere and pin.pinned_version is not None and not limit.specifier.contains(pin.pinned_version, True)


def _disagreement(first: Choice, second: Choice, how: str) -> Exception:
    fixes = (f"name the one that you mean, such as {argument(first.file)}", "or delete the one that is out of date")
    return bad_input(f"{shown(first.file)} and {shown(second.file)}", f"they disagree: {how}", *fixes)


def _empty(path: Path) -> Exception:
    fix = "name a requirements file, a lock or the folder of a project"
    if os.path.isfile(path / PYPROJECT):
        return bad_input(
            shown(path), "its pyproject.toml has no [project] table, and no other file lists packages", fix
        )
    with contextlib.suppress(OSError):  # such as Requirements.txt, or requirements-gpu.txt
        if near := sorted(name for name in os.listdir(path) if _NEAR_NAME.fullmatch(name)):
            fix = f"name the file that you mean: {join_words([argument(path / name) for name in near[:5]], 'or')}"
    return bad_input(shown(path), "the folder has no lock, pyproject.toml, requirements.txt or other such file", fix)


def unread_locks(folder: Path) -> Iterator[Finding]:
    """`lock-ignored` for the locks of tools that a folder is not read as."""
    for name, export in _UNREAD_LOCKS.items():
        if os.path.isfile(path := folder / name):
            fix = f"export it: {export}" if export else f"name it in place of the folder: {argument(path)}"
            yield _ignored(path, "envkit does not choose a lock of this tool", fix)


def locks_beside(spec: Path, *, script: bool) -> list[Path]:
    """Where a lock would lie that could be used in place of a spec."""
    return [Path(f"{spec}.lock")] if script else [spec.parent / tool.lock for tool in TOOLS]


def unused_locks(spec: Path, locks: Sequence[Path]) -> Iterator[Finding]:
    for path in filter(os.path.isfile, locks):
        yield _ignored(path, f"{shown(spec)} was named, and is resolved anew", f"to use it, name {argument(path)}")


def _ignored(lock: Path, reason: str, fix: str) -> Finding:
    return Finding("lock-ignored", "warning", shown(lock), f"{shown(lock)} is not used: {reason}", (fix,))
