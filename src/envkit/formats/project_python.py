"""The Python that a project asks for outside its pyproject.toml."""

import configparser
import dataclasses
import os
import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envkit._model.files import MEGABYTE, read_text
from envkit._model.report import Finding
from envkit._model.target import PythonVersion
from envkit.formats.commands import shown
from envkit.formats.folder import SETUP_FILES, Folder
from envkit.formats.spec import Spec

# `3.12`, `python3.12`, `cpython@3.12`, `pypy3.10-7.3.17` and `cpython-3.12.1-linux-x86_64-gnu`.
_PINNED = re.compile(r"(?:(pypy|c?python)[@-]?)?(\d\.\d+(?:\.\d+)?t?)(?:-[a-z]+-\w+-\w+|-\d[\d.]*)?")
_ANY = ("3", "any", "default", "system", "cpython", "python", "python3")


def with_pinned_python(spec: Spec, folder: Folder, variable: str | None) -> Spec:
    """Take the Python in `UV_PYTHON`, or else in the nearest .python-version up to the root of the workspace."""
    above = (path for path in folder.path.parents if path.is_relative_to(folder.workspace.root.folder))
    files = [path / ".python-version" for path in (folder.path, *above)]
    spec = dataclasses.replace(spec, site_files=(*spec.site_files, *files))
    requests = [(variable, "UV_PYTHON")] if variable else []
    for path in [*filter(os.path.isfile, files)][:1]:
        lines = re.sub("#.*", "", read_text(path, limit=MEGABYTE)).strip().split("\n")
        requests.append((lines[0].strip(), shown(path)))
    for request, origin in requests:
        if not request or request.lower() in _ANY:
            break
        pinned = _PINNED.fullmatch(request.lower().split()[0])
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
    config, texts = configparser.RawConfigParser(strict=False), {}
    for name in SETUP_FILES:
        texts[name] = read_text(path, limit=10 * MEGABYTE) if os.path.isfile(path := folder.path / name) else ""
    try:
        config.read_string(texts["setup.cfg"])
        literal = re.search(r"""(?m)^[^#\n]*\bpython_requires *= *(["'])([^"'\n]+)\1 *[,)\n]""", texts["setup.py"])
        written = literal[2] if literal else config.get("options", "python_requires", fallback="")
        return [SpecifierSet(written)] if written else []
    except (configparser.Error, InvalidSpecifier):
        return []  # left to setuptools, to work out or to refuse


def ignored(setting: str, instead: str, *fixes: str) -> Finding:
    return Finding("setting-ignored", "warning", setting, f"{setting} is not honoured: {instead}", fixes)
