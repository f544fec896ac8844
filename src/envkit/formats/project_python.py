"""The Python that a project asks for outside its pyproject.toml."""

import dataclasses
import os
import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envkit._model.errors import InputError
from envkit._model.files import MEGABYTE, read_text
from envkit._model.report import Finding
from envkit._model.target import PythonVersion
from envkit.formats.commands import shown
from envkit.formats.folder import SETUP_FILES, Folder
from envkit.formats.setup_cfg import read_setup_config, setup_option
from envkit.formats.spec import Spec

# `3.12`, `Python 3.12.1`, `cpython@3.12`, `3.12-dev`, `pypy3.10-7.3.17` and `cpython-3.12.1-linux-x86_64-gnu`.
_PINNED = re.compile(r"(?:(pypy|c?python)[@ -]?)?(\d\.\d+(?:\.\d+)?t?)(?:-[a-z]+-\w+-\w+|-\d[\d.]*|-dev)?(?:\s|$)")
_ANY = ("3", "any", "default", "system", "cpython", "python", "python3")


def with_pinned_python(spec: Spec, folder: Folder, variable: str | None) -> Spec:
    """Take the Python in `UV_PYTHON`, or else in the nearest .python-version up to the root of the workspace."""
    above = (path for path in folder.path.parents if path.is_relative_to(folder.workspace.root.folder))
    files = [path / ".python-version" for path in (folder.path, *above)]
    spec = dataclasses.replace(spec, site_files=(*spec.site_files, *files))
    requests = [(variable, "UV_PYTHON")] if variable else []
    for path in [*filter(os.path.isfile, files)][:1]:
        lines = re.sub("#.*", "", read_text(path, limit=MEGABYTE)).strip().split("\n")
        requests.append((lines[0].strip().strip("\"'"), shown(path)))
    for request, origin in requests:
        if not request or request.lower() in _ANY:
            break
        pinned = _PINNED.match(request.lower())
        if pinned and (version := PythonVersion.parse("pypy" * (pinned[1] == "pypy") + pinned[2])):
            return dataclasses.replace(spec, python=str(version))
        try:
            return dataclasses.replace(spec, requires_python=SpecifierSet(request) & (spec.requires_python or ""))
        except InvalidSpecifier:
            finding = ignored(origin, f"{request[:80]} is no version of Python 3", "choose the Python with --python")
            spec = dataclasses.replace(spec, findings=(*spec.findings, finding))
    return spec


def setup_python(folder: Folder) -> list[SpecifierSet]:
    """`python_requires`, where it is written out: a Python is chosen before anything can be built."""
    script, config = (folder.path / name for name in SETUP_FILES)
    text = read_text(script, limit=10 * MEGABYTE) if os.path.isfile(script) else ""
    literal = re.search(r"""(?m)^[^#\n]*\bpython_requires[ \t]*=[ \t]*(["'])([^"'\n]+)\1[ \t]*[,)#\n]""", text)
    try:
        if literal or not os.path.isfile(config):
            return [SpecifierSet(literal[2])] if literal else []
        written = setup_option(read_setup_config(config), "python_requires")
        return [SpecifierSet(written)] if written else []
    except (InputError, InvalidSpecifier):
        return []  # left to setuptools, to work out or to refuse


def ignored(setting: str, instead: str, *fixes: str) -> Finding:
    return Finding("setting-ignored", "warning", setting, f"{setting} is not honoured: {instead}", fixes)
