"""What a log gives away about its machine: wheels that were chosen, pip's version, paths."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from packaging.version import Version

from envkit._model.target import Platform, PythonVersion
from envkit.compatibility.mismatch import parsed_tags
from envkit.compatibility.nearest import python_accepts
from envkit.diagnosis.logs.machines import PIPS, Machine, every_machine

Clue = Callable[[Machine], bool]

_NUMBER = r"\d{1,2}\.\d{1,2}(?:\.\d{1,3})?"
_EXACT_PIP = [
    rf"Successfully installed [^\n]{{0,500}}?(?<![\w-])pip-({_NUMBER})",
    rf"You are using pip version ({_NUMBER})",
    rf"pip ({_NUMBER}) from ",
    rf"release of pip (?:is )?available: ({_NUMBER})",
]
_EXACT_PYTHON = [
    rf"requires a different Python: ({_NUMBER})",
    rf"running Python is ({_NUMBER})",
    rf"Python version \((?:>=)?({_NUMBER})\) does not satisfy",
]
# A log may name several Pythons, such as an agent's own and its task's, so these give way where they disagree.
_HINTED_PYTHON = [
    r"tag \(e\.g\., `((?:cp|pp|pypy)3\d{1,2}t?)",
    r"Using (?:C?Python|PyPy) (3\.\d{1,2})",
    r"\(python (3\.\d{1,2})\)",
    r"[/\\]python(3\.\d{1,2}t?)\b",
    r"ython(3\d{1,2})(?:-32)?\\",
    r"Python (3\.\d{1,2})\.\d",
]
_SYSTEM_SIGNS: dict[str, Clue] = {
    r"ython3\d{1,2}-32\\": lambda machine: machine.system == Platform("windows", "x86"),
    r"\\(?:[Ll]ib\\site-packages|[Aa]pp[Dd]ata|[Ss]cripts|[Uu]sers)\\": lambda machine: machine.system.os == "windows",
    r"/opt/homebrew/": lambda machine: machine.system[:2] == ("macos", "arm64"),
    r"/(?:Library/Frameworks|Library/Caches|private/var)/": lambda machine: machine.system.os == "macos",
    r"-alpine\b": lambda machine: machine.system.libc == "musl",
    r"/(?:dist-packages|home/\w+/\.|root/\.)": lambda machine: machine.system.os == "linux",
    r"No module named '(?:distutils|imp)'|ImpImporter": lambda machine: machine.python.minor >= 12,
    r"Ignored the following versions that require": lambda machine: machine.pip >= Version("21.2"),
}


class Told(NamedTuple):
    """What the user knows about the machine, which overrules the log."""

    python: PythonVersion | None = None
    system: Platform | None = None
    pip: Version | None = None


def ancient_python(log: str) -> str | None:
    """A Python older than any target, if pip says that it runs on one."""
    found = _last(log, [r"DEPRECATION: Python (2\.7|3\.[45])\b", *_EXACT_PYTHON])
    return found if found and Version(found) < Version("3.6") else None


def possible_machines(log: str, told: Told) -> list[Machine]:
    """Those that agree with what the log, or the user, states outright."""
    python = told.python or PythonVersion.parse(_last(log, _EXACT_PYTHON) or "")
    named = _last(log, [r"platform tag \(e\.g\.,\s+`(\w+)`", r"You're on [\w ]{1,20} \(`(\w+)`"])
    system = told.system or Platform.parse(named or "")
    pip = told.pip or _last(log, _EXACT_PIP)
    by_uv = "No solution found when resolving" in log or "Failed to build `" in log
    pips = [Version(str(pip))] if pip else PIPS[:1] if by_uv else []
    return every_machine([python] if python and python.minor >= 6 else [], [system] if system else [], pips)


def narrowed(machines: list[Machine], clues: list[Clue]) -> list[Machine]:
    """Apply each clue, strongest first, unless it would rule out every machine."""
    for clue in clues:
        machines = [machine for machine in machines if clue(machine)] or machines
    return machines


def find_clues(log: str) -> list[Clue]:
    return [*_chosen_wheels(log), *_ruled_out_pythons(log), *_pip_bounds(log), *_hinted_pythons(log), *_signs(log)]


def _tail(log: str, pattern: str, count: int = 1) -> deque[re.Match[str]]:
    return deque(re.finditer(pattern, log), maxlen=count)


def _last(log: str, patterns: list[str]) -> str | None:
    matches = [match for pattern in patterns for match in _tail(log, pattern)]
    return max(matches, key=re.Match.start)[1] if matches else None


def _chosen_wheels(log: str) -> Iterator[Clue]:
    verbs = ("Downloading", "Using cached", "Saved")
    matches = [match for verb in verbs for match in _tail(log, rf"{verb} (\S{{1,600}})\.whl", 300)]
    latest_first = sorted(matches, key=re.Match.start, reverse=True)
    for tags in dict.fromkeys("-".join(match[1].split("-")[-3:]) for match in latest_first):
        if not tags.endswith("-none-any"):
            yield partial(_accepts_wheel, tags)


def _accepts_wheel(tags: str, machine: Machine) -> bool:
    return any(map(machine.accepts, parsed_tags(tags)))


def _ruled_out_pythons(log: str) -> Iterator[Clue]:
    for match in _tail(log, r"require a different python version: ([^\n]{1,20000})"):
        needs = set(re.findall(r"Requires-Python ([<>=!~][\d.*<>=!~, ]{1,200})", match[1]))
        yield partial(_meets_none, needs)


def _meets_none(needs: set[str], machine: Machine) -> bool:
    return not any(python_accepts(machine.python, None, need) for need in needs)


def _pip_bounds(log: str) -> Iterator[Clue]:
    marker = r"(?: ?; ?python_version ?(<|>=) ?\W{1,2}3\.(\d{1,2}))?"
    bound = rf"pip(?:_version(?:\.\d)? ?[=:] ?[\"']?)? ?(<=?|==) ?({_NUMBER}|\d\d){marker}"
    for match in reversed(_tail(log, bound, 10)):
        before = log[max(0, match.start() - 11) : match.start()]
        if before != "Please use " and not re.search(r"[\w-]$", before):  # pip's own advice; another project's name
            yield partial(_within_bound, match[1], match[2], match[3], match[4])


def _within_bound(operator: str, bound: str, comparison: str | None, minor: str | None, machine: Machine) -> bool:
    if minor and (machine.python.minor < int(minor)) != (comparison == "<"):
        return True
    # Asked for `pip<20.2`, an agent gets the newest that there is below it.
    within = [pip for pip in PIPS if pip < Version(bound) or (operator != "<" and pip == Version(bound))]
    return machine.pip == max(within, default=PIPS[-1])


def _hinted_pythons(log: str) -> Iterator[Clue]:
    for pattern in _HINTED_PYTHON:
        for match in _tail(log, pattern):
            name = re.sub(r"^(?:cp)?3\.?", "3.", re.sub(r"^(?:pp|pypy)3", "pypy3.", match[1]))
            if python := PythonVersion.parse(name):
                yield partial(_has_python, python)


def _has_python(python: PythonVersion, machine: Machine) -> bool:
    return machine.python._replace(patch=None) == python


def _signs(log: str) -> Iterator[Clue]:
    return (clue for sign, clue in _SYSTEM_SIGNS.items() if re.search(sign, log))
