"""Reading a spec together with the texts that it is made of, as they are and as they have been edited."""

import os
import re
from collections.abc import Mapping

from envkit._model.errors import InputError
from envkit._model.files import holding
from envkit._model.options import SpecOptions
from envkit.formats.detection import Format
from envkit.formats.reading import read_spec
from envkit.formats.spec import Spec
from envkit.repairs.texts import Files, Text

Source = str | tuple[str, ...]

_CONDA_STYLE = re.compile(r"(\s*\w[\w.-]*) ?= ?(\d[\w.+!]*)(=[\w.<>]+)?(\s*(?:#.*)?)")


def read_files(source: Source, options: SpecOptions) -> tuple[Spec, Files, Text]:
    """The spec, its files and its main one. Each file is read once, so edits are to the very text that was repaired."""
    files = Files()
    if not isinstance(source, str):
        files.texts[None] = Text(None, "".join(line.rstrip("\r\n") + "\n" for line in source).encode(errors="replace"))
    try:
        with holding(files.contents):
            spec = read_spec(source, **options)
    except InputError as error:
        names = (finding.subject.rpartition(":")[0] for finding in error.report.findings)
        at_fault = [files.text(name) for name in names if os.path.realpath(name) in files.contents]
        for text in dict.fromkeys([*at_fault, *files.texts.values()]):
            _respell_conda_lines(text)
        if not files.hunks():
            raise
        spec = read_edited(source, files, files.edited(), options)
    if not isinstance(source, str):
        return spec, files, files.texts[None]
    assert spec.path
    is_named = os.path.realpath(source) == os.path.realpath(spec.path)
    return spec, files, files.text(source if is_named else os.path.relpath(spec.path))


def read_edited(source: Source, files: Files, results: Mapping[str, bytes], options: SpecOptions) -> Spec:
    """The spec as it would be read once `results` were written, each to its real path."""
    with holding({**files.contents, **results}):
        return read_spec(
            source if isinstance(source, str) else files.texts[None].data().decode().split("\n"), **options
        )


def _respell_conda_lines(text: Text) -> None:
    """`numpy=1.19.2=py38h54aff64_0` in a file for pip is `numpy==1.19.2`."""
    for number, line in enumerate(text.original if text.format is Format.REQUIREMENTS else (), start=1):
        if match := _CONDA_STYLE.fullmatch(line):
            why = "pip does not read conda's build strings" if match[3] else "pip reads == and not ="
            text.replace(number, f"{match[1]}=={match[2]}{match[4]}", why)
