"""Findings for a name that is not the project's: an import, a conda package, a module, a leftover of `pip freeze`."""

import dataclasses
import re
import sys
from datetime import datetime, timezone
from difflib import get_close_matches
from urllib.parse import unquote

from packaging.version import Version

from envkit._model.errors import UndeterminedError
from envkit._model.modules import IMPORT_NAMES, STDLIB_SPANS
from envkit._model.report import Finding, Severity
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._solver.ranking import is_yanked
from envkit.diagnosis.edits import with_versions
from envkit.diagnosis.inquiry import Inquiry, Trial
from envkit.diagnosis.missing import as_version, places
from envkit.diagnosis.name_tables import (
    BUILD_FOLDER,
    CONDA_NAMES,
    FOREIGN_PACKAGES,
    POPULAR,
)
from envkit.diagnosis.offers import finals
from envkit.diagnosis.repins import root_fixes, smallest_first

_MODULES = frozenset(name.lower().replace("_", "-") for name in sys.stdlib_module_names)


def in_stdlib(name: str, target: Target) -> bool:
    return target.python_version.minor in STDLIB_SPANS[name] if name in STDLIB_SPANS else name in _MODULES


def mistaken_name(inquiry: Inquiry, line: Requirement, severity: Severity = "error") -> Finding | None:
    """For a requirement that is in trouble: whether its name is to blame."""
    name, who = line.name, inquiry.describe(line)
    if right := IMPORT_NAMES.get(name) or CONDA_NAMES.get(name):
        kind = "the name that is imported" if name in IMPORT_NAMES else "conda's name"
        message = f"{who} is {kind}; the project to install is {right}"
        return Finding("wrong-name", severity, name, message, tuple(_rename(inquiry, line, right)))
    if in_stdlib(name, inquiry.target):
        message = f"{who} is part of the standard library of Python {inquiry.target.python}, so pip does not install it"
        fixes = _removal(inquiry, line)
        if name in ("tkinter", "venv", "distutils"):
            fixes.append(
                f"if importing it fails, install your system's python3-{name.removesuffix('inter')} (not tried)"
            )
        return Finding("stdlib-module", severity, name, message, tuple(fixes))
    if name in STDLIB_SPANS and not inquiry.catalog.releases(name):
        span = STDLIB_SPANS[name]
        when = f"from Python 3.{span.start} on" if span.start else f"up to Python 3.{span[-1]}"
        message = f"{who} is no project: it is part of the standard library {when}"
        fixes = _rename(inquiry, line, "setuptools") if name == "distutils" else _removal(inquiry, line)
        return Finding("stdlib-module", severity, name, message, tuple(fixes))
    if maker := FOREIGN_PACKAGES.get(name):
        message = f"{who} was installed by {maker}, not from an index, and only came into this file by being listed"
        return Finding("freeze-artifact", severity, name, message, tuple(_removal(inquiry, line)))
    return None


def missing_project(inquiry: Inquiry, line: Requirement) -> Finding:
    fixes = [
        *_respelt(inquiry, line),
        *smallest_first(root_fixes(inquiry, line)),
        "check the spelling; for a private package, add its index with --extra-index-url (not tried)",
    ]
    message = f"{inquiry.describe(line)}: no project of that name has any release\n{places(inquiry)}"
    return Finding("no-such-project", "error", line.name, message, tuple(fixes))


def _respelt(inquiry: Inquiry, line: Requirement) -> list[str]:
    known = [*POPULAR, *IMPORT_NAMES.values(), *CONDA_NAMES.values()]
    for name in get_close_matches(line.name, known, 1, 0.8) if line in inquiry.spec.requirements else ():
        meant = dataclasses.replace(line, name=name)
        if name != line.name and (trial := inquiry.attempt(inquiry.replacing(line, meant))).solution:
            return [inquiry.fix(f"if you meant {meant}, write that", trial)]
    return []


def missing_path(inquiry: Inquiry, name: str, line: Requirement) -> Finding:
    path = unquote(line.url or "")
    if not (line.name and BUILD_FOLDER.search(path)):
        message = f"{inquiry.describe(line)} names a path that is not on this machine"
        fixes = [
            "copy it here, or correct the path (not tried)",
            *(_pin_instead(inquiry, line, path) if line.name else []),
        ]
        return Finding("freeze-artifact" if line.name else "no-such-file", "error", name, message, tuple(fixes))
    message = (
        f"{inquiry.describe(line)} names the folder where the package was once built, on another machine\n"
        "`pip freeze` writes such lines for packages that conda or another installer put there."
    )
    fixes = _removal(inquiry, line) if name in FOREIGN_PACKAGES else _pin_instead(inquiry, line, path)
    fixes.append("write the file again, where it came from, with `pip list --format=freeze` (not tried)")
    return Finding("freeze-artifact", "error", name, message, tuple(fixes))


def _pin_instead(inquiry: Inquiry, line: Requirement, path: str) -> list[str]:
    try:
        if not inquiry.catalog.releases(line.name):
            return []
    except UndeterminedError:
        return [f"write {line.name}==VERSION, as `pip list` shows it there (not tried: the index did not answer)"]
    version, basis = _frozen_version(inquiry, line.name, path)

    def attempt(version: Version | None) -> Trial:
        return inquiry.attempt(inquiry.replacing(line, with_versions(line, f"=={version}" if version else "")))

    if version is None or not (attempt(version).solution or attempt(version).untried):
        newest = attempt(None).solution
        if newest is None:
            return []
        version, basis = newest.pins[line.name].version, "the newest that fits, which may not be the one frozen"
    return [inquiry.fix(f"write {with_versions(line, f'=={version}')}, {basis}", attempt(version))]


def _frozen_version(inquiry: Inquiry, name: str, path: str) -> tuple[Version | None, str]:
    named = re.search(r"/[\w.]+-(\d[\w.]*?)(-[^/]*\.whl|\.tar\.gz)(#|$)", path)
    if version := as_version(named and named[1]):
        return version, "the version in the file's name"
    stamp = re.search(r"_(\d{10})\d{3}/", path)  # conda-build names its folder after the time, in milliseconds
    if stamp is None:
        return None, ""
    built = datetime.fromtimestamp(int(stamp[1]), timezone.utc).isoformat()
    for release in finals(inquiry.catalog.releases(name)):
        if not is_yanked(release) and any(file.uploaded and file.uploaded < built for file in release.files):
            return release.version, f"the newest release on {built[:10]}, when that folder was made"
    return None, ""


def _rename(inquiry: Inquiry, line: Requirement, right: str) -> list[str]:
    if line not in inquiry.spec.requirements:
        return [
            *smallest_first(root_fixes(inquiry, line)),
            f"ask the maintainers of {line.origin} to require {right} (not tried)",
        ]
    renamed = dataclasses.replace(line, name=right, hashes=frozenset())
    choices = (
        [renamed, with_versions(renamed, f"=={line.pinned_version}.*")]
        if re.fullmatch(r"[\d.]*\d", line.pinned_version or "")
        else [renamed]
    )
    for choice in [*choices, with_versions(renamed, "")]:
        trial = inquiry.attempt(inquiry.replacing(line, choice))
        if trial.solution or trial.untried:
            return [inquiry.fix(f"write {choice} instead", trial)]
    failure = f"tried: that does not resolve yet either; `envkit explain {right}` says why"
    return [inquiry.fix(f"write {right} instead", trial, failure=failure)]


def _removal(inquiry: Inquiry, line: Requirement) -> list[str]:
    if line not in inquiry.spec.requirements:
        return smallest_first(root_fixes(inquiry, line))
    return [
        inquiry.fix("remove the line", inquiry.attempt(inquiry.replacing(line, None)), "the rest resolves without it")
    ]
