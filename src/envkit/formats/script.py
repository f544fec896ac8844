"""A script with a `# /// script` block (PEP 723)."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from envkit._model.errors import bad_input
from envkit.formats.commands import shown
from envkit.formats.detection import SCRIPT_START, InputFile, open_input
from envkit.formats.document import Document
from envkit.formats.requirements_txt import Problems, Reader, Source, refuse_parts
from envkit.formats.spec import Spec
from envkit.formats.tool_uv import Listing, with_uv_tables
from envkit.formats.workspace import Workspace


def read_spec(file: InputFile, reader: Reader, extras: Sequence[str], groups: Sequence[str]) -> Spec:
    refuse_parts(file, extras, groups)
    document = _block(file.text, Source.of(file), reader.problems)
    listed = list(document.requirements(document.get(list, "dependencies"), "dependencies"))
    spec = with_uv_tables(Workspace(document, {}), [Listing(document, listed)], reader)
    return dataclasses.replace(spec, requires_python=document.requires_python())


def script_document(path: Path, problems: Problems) -> Document:
    file = open_input(shown(path))
    return _block(file.text, Source.of(file), problems)


def _block(text: str, source: Source, problems: Problems) -> Document:
    """The `# /// script` block as TOML, on its own line numbers."""
    starts = list(re.finditer(SCRIPT_START, text))
    if not starts:
        fix = "list its dependencies in such a block (PEP 723), or name a requirements file"
        raise bad_input(source.name, "a script with no `# /// script` block", fix)
    first = text.count("\n", 0, starts[0].start()) + 1
    comments = []
    for line in text.split("\n")[first:]:
        if not line.startswith("#"):
            break
        comments.append(line[2:].rstrip() if line.startswith("# ") else line[1:].rstrip())
    if len(starts) > 1 or "///" not in comments:
        problem = "is not the only one" if len(starts) > 1 else "has no closing `# ///` among its comment lines"
        raise bad_input(f"{source.name}:{first}", f"this `# /// script` block {problem}")
    end = len(comments) - 1 - comments[::-1].index("///")
    return Document("\n" * first + "\n".join(comments[:end]), source, problems, text)
