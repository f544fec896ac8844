"""As much of conda's match specs as a check needs, which must work with no conda library installed."""

import re
from fnmatch import fnmatchcase
from itertools import product, zip_longest

from envkit._model.conda import CondaDependency

Piece = tuple[int, int | str]

_LONGEST = 1000
_SPEC = re.compile(r"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.+-]*)(?P<rest>[ =<>!~*][^\[]*)?(?:\[(?P<keys>.*)\])?", re.A)
_KEY = re.compile(r"""\s*(version|build)\s*=\s*(?:'([^']*)'|"([^"]*)"|([^,\s]*))\s*,?""")
_CLAUSE = re.compile(r"(==|!=|<=|>=|~=|<|>|=|)(\*|\d[\w.+!-]*\*?|[a-z]\w*\.[\w.]*\*?)", re.ASCII)
_ZERO: Piece = (2, 0)
_ORDERS = {"": (0,), "==": (0,), "!=": (-1, 1), "<": (-1,), "<=": (-1, 0), ">": (1,), ">=": (0, 1), "~=": (0, 1)}


def parse_dependency(line: str) -> CondaDependency:
    """Read `numpy`, `numpy=1.26`, `numpy >=1,<2`, `numpy=1.26.4=py311*` or `channel::numpy`, or raise ValueError."""
    match = _SPEC.fullmatch(" ".join(line.split())) if len(line) <= _LONGEST else None
    if not match or _KEY.sub("", match["keys"] or ""):
        raise ValueError("not a conda package with a version, such as numpy, numpy=1.26 or numpy>=1.26")
    rest = re.sub(r" (?=[,|])|(?<=[,|=<>]) ", "", (match["rest"] or "").strip())
    version, *builds = re.split(r" |(?<=[\w*])=", rest)
    keys = {key: "".join(values).replace(" ", "") for key, *values in _KEY.findall(match["keys"] or "")}
    version, build = keys.get("version", version) or "*", keys.get("build", "".join(builds)) or "*"
    clauses = [[_CLAUSE.fullmatch(clause) for clause in choice.split(",")] for choice in version.split("|")]
    if len(builds) > 1 or not all(map(all, clauses)) or not re.fullmatch(r"[\w.+*]+", build, re.ASCII):
        raise ValueError("its version or build is not as conda writes them")
    version = "|".join(",".join(_plain(c[1], c[2], bool(builds)) for c in choice if c) for choice in clauses)
    return CondaDependency(match["name"].lower(), version, build, match["channel"] or "")


def _plain(operator: str, version: str, has_build: bool) -> str:
    """A lone `=` means "starts with", unless a build follows."""
    starts_with = version.endswith("*") or (operator == "=" and not has_build)
    stem = version.rstrip("*").rstrip(".")
    if not stem:
        return "*"
    if starts_with and operator in ("", "=", "==", "!="):
        return f"{'!=' * (operator == '!=')}{stem}.*"
    return f"{'==' if operator in ('', '=') else operator}{stem}"


def both(first: CondaDependency, second: CondaDependency) -> CondaDependency:
    """One dependency that asks for what each of two does."""
    pairs = product(first.version.split("|"), second.version.split("|"))
    version = "|".join(",".join(dict.fromkeys(part for part in pair if part != "*")) or "*" for pair in pairs)
    build = second.build if first.build == "*" else first.build
    return first._replace(version=version, build=build, channel=first.channel or second.channel)


def satisfies(dependency: CondaDependency, version: str, build: str) -> bool:
    return fnmatchcase(build, dependency.build) and version_matches(dependency.version, version)


def version_matches(spec: str, version: str) -> bool:
    return any(all(_holds(clause, version) for clause in choice.split(",")) for choice in spec.split("|"))


def _holds(clause: str, version: str) -> bool:
    wanted = clause.lstrip("=!<>~")
    operator = clause.removesuffix(wanted)
    if wanted.endswith("*") or not wanted:
        return wanted in ("", "*") or _starts_with(version, wanted.rstrip("*").rstrip(".")) != (operator == "!=")
    if operator == "~=" and not _starts_with(version, wanted.rpartition(".")[0]):
        return False
    return _order(_parts(version), _parts(wanted)) in _ORDERS.get(operator, (0,))


def _starts_with(version: str, prefix: str) -> bool:
    *leading, last = _parts(prefix)
    parts = [*_parts(version), *[[]] * (len(leading) + 1)]
    return _order([*parts[: len(leading)], parts[len(leading)][: len(last)]], [*leading, last]) == 0


def _parts(version: str) -> list[list[Piece]]:
    """The epoch and each dotted part, as numbers and words. A local label does not count."""
    epoch, _, public = version.lower().partition("+")[0].rpartition("!")
    parts = (part if part[:1].isdigit() else f"0{part}" for part in [epoch, *re.split(r"[._-]", public)])
    return [[_piece(piece) for piece in re.findall(r"[0-9]+|[^0-9]+", part)] for part in parts]


def _piece(text: str) -> Piece:
    """dev sorts before other words, words before numbers, and post after all."""
    return (2, int(text)) if text[0] in "0123456789" else ({"dev": 0, "post": 3}.get(text, 1), text)


def _order(first: list[list[Piece]], second: list[list[Piece]]) -> int:
    nothing: list[Piece] = []
    for ours, theirs in zip_longest(first, second, fillvalue=nothing):
        for one, other in zip_longest(ours, theirs, fillvalue=_ZERO):
            if one != other:
                return -1 if one < other else 1
    return 0
