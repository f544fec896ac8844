"""The files that `-o` writes: the repaired one, and a copy of each included file that changed."""

import os
import re
from collections.abc import Collection

from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit.repairs.texts import Files, Text

_INCLUDE = re.compile(r"""(\s*(?:- +)?(?:-[rc] *|--(?:requirement|constraint)[ =]+))("[^"]+"|'[^']+'|\S+)(.*)""")


def copies(files: Files, main: Text, output: StrPath, included: Collection[str]) -> dict[str, bytes]:
    """By real path, what to write so that `output` is the repaired spec and no file of the user's changes.

    `included` are the real paths of the files that the spec was read from.
    """
    edited, results = files.edited(), dict[str, bytes]()
    stem, folder = os.path.splitext(os.fspath(output))[0], os.path.dirname(os.path.abspath(output))
    places: dict[str, str] = {}

    def moved(text: Text) -> tuple[bytes, bool]:
        """The file as it reads from the output's folder, and whether anything that it includes has changed."""
        copy, start, changed = (
            Text(text.name, text.data()),
            os.path.dirname(os.path.abspath(text.name or "list")),
            False,
        )
        for number, line in enumerate(copy.original, start=1):
            match = _INCLUDE.fullmatch(line)
            real = os.path.realpath(os.path.join(start, match[2].strip("\"'"))) if match else ""
            if match and real in included:
                changed |= place(real) != real
                if place(real) != real or start != folder:
                    path = os.path.relpath(place(real), os.path.realpath(folder)).replace(os.sep, "/")
                    copy.replace(number, match[1] + (f'"{path}"' if " " in path else path) + match[3], "")
        return copy.data(), changed

    def place(real: str) -> str:
        if real not in places:
            data, changed = moved(files.text(real))
            places[real] = real
            if changed or real in edited:
                places[real] = os.path.realpath(f"{stem}.{os.path.basename(real)}")
                while places[real] in results or places[real] in included:
                    places[real] += ".txt"
                results[places[real]] = data
        return places[real]

    data = moved(main)[0]
    for real in edited.keys() & {*included} - {*places, os.path.realpath(main.name or "")}:
        raise bad_input(output, f"it cannot hold the change to {os.path.relpath(real)}", "pass --write")
    return {os.path.realpath(output): data, **results, **{k: v for k, v in edited.items() if k not in included}}
