"""Telling a spec's format, and reading it with none of the site's settings."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit._model.conda import CondaSpec, conda_format
from envkit._model.errors import bad_input
from envkit._model.files import StrPath, read_text
from envkit._model.spec import Spec
from envkit._model.toml import parse_toml
from envkit.formats.document import SCRIPT_START, Document, script_document
from envkit.formats.problems import Problems
from envkit.formats.projects import EVERY, project_requirements
from envkit.formats.textfiles import LARGEST_SPEC, Reader, Source
from envkit.formats.uv_sources import with_uv_sources
from envkit.formats.variables import Variables

# ClearML writes `sys.version`; a remark such as "# Python 3.8.1 or later" asks for nothing.
_CLEARML_HEADER = re.compile(r"\s*#\s*Python\s+(\d\.\d{1,2})\.\d+\S*(?:\s+[(|]|\s*$)", re.MULTILINE)
_PYLOCK_KEY = re.compile(r"^lock-version *= *[\"']", re.MULTILINE)
_PROJECT_TABLE = re.compile(r"^\[(project|dependency-groups)\]", re.MULTILINE)
_OTHER_TOOLS = {
    "uv.lock": "export it: uv export --format pylock.toml -o pylock.toml",
    "poetry.lock": "export it: poetry export -o requirements.txt",
    "Pipfile": "export it: pipenv requirements > requirements.txt",
    "Pipfile.lock": "export it: pipenv requirements > requirements.txt",
    "setup.py": "to install the project, write `.` in a requirements file",
    "setup.cfg": "to install the project, write `.` in a requirements file",
}


def normalised(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(canonicalize_name, names))))


def read_spec(
    spec: StrPath | Sequence[str], reader: Reader, problems: Problems, extras: Sequence[str], groups: Sequence[str]
) -> Spec:
    """Index options are left in `reader`, and bad lines in `problems`."""
    source, text = _open(spec)
    path = source.location if isinstance(source.location, Path) else None
    suffix = path.suffix.lower() if path else ""
    fields: dict[str, object] = {}
    conda = conda_format(text, path.name) if path else None
    if conda == "lock":
        fields["lock_text"] = text
    elif conda:
        from envkit.formats.conda_environment import EnvironmentFile

        _refuse_selection(source, extras, groups)
        fields |= EnvironmentFile(text, source, reader, problems).read()
    elif path and (suffix in (".py", ".pyw") or SCRIPT_START.search(text)):
        _refuse_selection(source, extras, groups)
        document = script_document(text, source, problems)
        listed = list(document.requirements(document.get(list, "dependencies"), "dependencies"))
        reader.requirements += with_uv_sources(document, listed, reader.layer, extras, groups)
        fields["requires_python"] = document.requires_python()
    elif path and (_PYLOCK_KEY.search(text) or (suffix == ".toml" and path.name.startswith("pylock."))):
        from envkit.formats.pylock import parse_pylock

        pylock = parse_pylock(parse_toml(text, source.name), source.name)
        fields |= {"pylock": pylock, "requires_python": pylock.requires_python}
    elif path and (suffix == ".toml" or _PROJECT_TABLE.search(text)):
        document = Document(text, source, problems)
        listed = project_requirements(document, reader, extras, groups)
        reader.requirements += with_uv_sources(document, listed, reader.layer, extras, groups)
        fields["requires_python"] = document.requires_python("project")
    else:
        _refuse_selection(source, extras, groups)
        reader.read(text, source)
        header = _CLEARML_HEADER.match(text)
        fields["python"] = header[1] if header else None
    return (CondaSpec if conda else Spec)(
        tuple(reader.requirements),
        tuple(reader.constraints),
        extras=normalised(extras),
        groups=normalised(groups),
        path=path,
        files=tuple(dict.fromkeys([*filter(None, [path]), *reader.files])),
        **fields,  # type: ignore[arg-type]
    )


def written_spec(spec: StrPath, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> tuple[Spec, dict[str, bool]]:
    """What a file itself asks for, read with no site setting, secret or network; and `Reader.unfetched`."""
    problems = Problems()
    reader = Reader(Variables(), problems, None, offline=True)
    written = read_spec(spec, reader, problems, extras, groups)
    problems.raise_any()
    return written, reader.unfetched


def _open(spec: StrPath | Sequence[str]) -> tuple[Source, str]:
    if not isinstance(spec, str | os.PathLike):
        lines = list(spec)
        if not all(isinstance(line, str) for line in lines):
            raise TypeError("a spec is a path, or a list of strings")
        return Source(), "\n".join(line.rstrip("\r\n") for line in lines)
    name = os.fspath(spec)
    path = Path(os.path.abspath(name))
    if path.name in _OTHER_TOOLS:
        raise bad_input(name, "not a format that envkit installs from", _OTHER_TOOLS[path.name])
    if path.suffix == ".envkit":
        raise bad_input(
            name, "a bundle, which only ensure and run take", "name the spec or the lock that it was made from"
        )
    if os.path.isdir(path):
        raise bad_input(name, "a folder, not a file", "name its requirements.txt, pyproject.toml or pylock.toml")
    if not os.path.lexists(path) and re.search(r"[=<>]=|[<>\n]|^[\w-]+$", name):
        fix = "a spec is a file; from Python, requirements can also be given as a list of lines"
        raise bad_input(name[:200], "no such file", fix)
    return Source(name, path), read_text(name, limit=LARGEST_SPEC)


def _refuse_selection(source: Source, extras: Sequence[str], groups: Sequence[str]) -> None:
    if {*extras, *groups} - {EVERY}:
        raise bad_input(source.name or "the list of requirements", "only a project or a lock has extras and groups")
