"""A uv workspace: the pyproject.toml at its root, and its members. A lone project is a workspace of one."""

import fnmatch
import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit._model.errors import bad_input
from envkit._model.files import read_text
from envkit.formats.commands import shown
from envkit.formats.detection import LARGEST_TEXT
from envkit.formats.document import Document
from envkit.formats.requirements_txt import Problems, Source

PYPROJECT = "pyproject.toml"


@dataclass(frozen=True)
class Workspace:
    """`members` are by name, the root among them if it is a project.

    `files` were looked for, present or not, and `patterns` find the members: a change to either may change the rest.
    """

    root: Document
    members: Mapping[str, Document]
    files: Sequence[Path] = ()
    patterns: Sequence[str] = ()

    @classmethod
    def of(cls, document: Document) -> "Workspace":
        """The workspace that a project heads or belongs to. As in uv, only the nearest project above it can be that."""
        if _heads_workspace(document):
            return cls.headed_by(document)
        looked_for = []
        for folder in document.folder.parents:
            looked_for.append(path := folder / PYPROJECT)
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                continue
            # A project that says nothing of workspaces is not this one's concern, even if it is broken.
            above = project_in(folder, document.problems) if "workspace" in _text(path) else None
            if above and _heads_workspace(above) and document.folder in _member_folders(above):
                found = cls.headed_by(above, document)
                return cls(above, found.members, [*looked_for, *found.files], found.patterns)
            break
        return cls(document, dict.fromkeys(filter(None, [name_of(document)]), document), looked_for)

    @classmethod
    def headed_by(cls, root: Document, known: Document | None = None) -> "Workspace":
        members: dict[str, Document] = {}
        folders = [folder for folder in _member_folders(root) if folder != root.folder]
        others = (known if known and known.folder == one else project_in(one, root.problems) for one in folders)
        for member in filter(None, (root, *others)):
            if (name := name_of(member)) and members.setdefault(name, member) is not member:
                raise bad_input(member.source.name, f"{members[name].source.name} has the name {name} too")
        patterns = [os.path.join(pattern, PYPROJECT) for pattern in _patterns(root, "members")]
        return cls(root, members, [folder / PYPROJECT for folder in (root.folder, *folders)], patterns)


def project_in(folder: Path, problems: Problems) -> Document | None:
    path = folder / PYPROJECT
    return Document(_text(path), Source(shown(path), path), problems) if os.path.isfile(path) else None


def name_of(document: Document) -> str:
    return canonicalize_name(document.get(str, "project", "name"))


def _text(path: Path) -> str:
    return read_text(path, limit=LARGEST_TEXT)


def _heads_workspace(document: Document) -> bool:
    return "workspace" in document.get(dict, "tool", "uv")


def _patterns(root: Document, key: str) -> list[str]:
    written = map(str, root.get(list, "tool", "uv", "workspace", key))
    return [os.path.normpath(os.path.join(glob.escape(str(root.folder)), pattern)) for pattern in written]


def _member_folders(root: Document) -> list[Path]:
    patterns, excluded = _patterns(root, "members"), _patterns(root, "exclude")
    files = (file for one in patterns for file in sorted(glob.glob(os.path.join(one, PYPROJECT), recursive=True)))
    folders = dict.fromkeys(map(os.path.dirname, files))
    return [Path(folder) for folder in folders if not any(fnmatch.fnmatch(folder, pattern) for pattern in excluded)]
