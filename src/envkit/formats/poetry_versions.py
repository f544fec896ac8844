"""Poetry's constraints on versions, in the standard forms."""

import re
from collections.abc import Mapping
from typing import Any

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from envkit._model.spec import Alternatives

_CLAUSE = re.compile(r"(?:(\^|~=|~|[<>=!]={0,2}) *)?([^\s,]+)")
_MOST_ALTERNATIVES = 50
_MINORS, _PATCHES = range(30), range(30)


def version_range(constraint: str) -> SpecifierSet:
    """The versions that a constraint allows, as `>=1.2,<2` for `^1.2` and `==1.2` for `1.2`; or a ValueError."""
    choices = [SpecifierSet(_one_range(part)) for part in _alternatives(constraint)]
    return Alternatives(choices) if len(choices) > 1 else choices[0]


def python_range(constraint: str) -> str:
    """A standard range with the same Python 3 releases. They are few, so the gaps between alternatives are listed."""
    if "|" not in constraint:
        return _one_range(constraint)
    allowed = version_range(constraint)
    around, gaps = SpecifierSet(str(allowed)), []
    for minor in _MINORS:
        releases = [f"3.{minor}.{patch}" for patch in _PATCHES]
        if lost := [release for release in releases if release in around and release not in allowed]:
            gaps += lost if any(release in allowed for release in releases) else [f"3.{minor}.*"]
    return ",".join(filter(None, [str(around), *(f"!={gap}" for gap in gaps)]))


def condition(choice: Mapping[str, Any]) -> str:
    """The `python`, `platform` and `markers` of a dependency, as one marker."""
    pythons = [_python_marker(part) for part in _alternatives(str(choice.get("python", "*")))]
    platforms = [part.strip() for part in _alternatives(str(choice.get("platform", "*")))]
    systems = [f'sys_platform {"!=" if one.startswith("!") else "=="} "{one.lstrip("!= ")}"' for one in platforms]
    conditions = [
        *([_any_of(pythons)] if all(pythons) else []),
        *([_any_of(systems)] if "*" not in platforms else []),
        *([f"({choice['markers']})"] if "markers" in choice else []),
    ]
    return " and ".join(conditions)


def _any_of(markers: list[str]) -> str:
    return markers[0] if len(markers) == 1 else f"({' or '.join(markers)})"


def _python_marker(constraint: str) -> str:
    def clause(one: Specifier) -> str:
        is_full = one.version.count(".") > 1
        return f'python{"_full" * is_full}_version {one.operator} "{one.version}"'

    return " and ".join(map(clause, map(Specifier, filter(None, _one_range(constraint).split(",")))))


def _alternatives(constraint: str) -> list[str]:
    parts = re.split(r"\|\|?", constraint)
    if len(parts) > _MOST_ALTERNATIVES:
        raise ValueError(f"more than {_MOST_ALTERNATIVES} alternatives")
    if len(parts) > 1 and not all(map(str.strip, parts)):
        raise ValueError("|| needs a constraint on each side")
    return parts


def _one_range(constraint: str) -> str:
    clauses = []
    for operator, version in _CLAUSE.findall(constraint):
        version = re.sub(r"(\.[xX*])+$", ".*", version)
        if operator in ("^", "~"):
            release = Version(version).release
            first_nonzero = next((place for place, number in enumerate(release) if number), len(release) - 1)
            place = first_nonzero if operator == "^" else min(1, len(release) - 1)
            clauses += [f">={version}", "<" + ".".join(map(str, [*release[:place], release[place] + 1]))]
        elif operator.startswith(("<", ">")):
            clauses.append(operator + version.removesuffix(".*"))
        elif version != "*":
            clauses.append(("==" if operator in ("", "=") else operator) + version)
    return ",".join(clauses)
