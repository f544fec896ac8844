"""Tracebacks and failed builds in a log, judged as `doctor` and `ensure` judge their own."""

import dataclasses
import re
from collections import deque
from collections.abc import Callable

from packaging.utils import canonicalize_name

from envkit._faults import reporting
from envkit._faults.builds import judge_build
from envkit._faults.causes import Cause, Kind
from envkit._faults.evidence import Evidence, Package
from envkit._faults.runs import judge_log
from envkit._model.indexes import IndexSettings
from envkit._model.report import Finding
from envkit.diagnosis.history import dated, with_requirements
from envkit.diagnosis.logs.failures import Failure

_NAME, _VERSION = r"([A-Za-z0-9][\w.-]{0,100}?)", r"(\d[\w.+!]{0,60})"
_LISTED_CHARACTERS = 2_000_000
# How uv, pip, Poetry and conda list what is installed. A later line overrules an earlier one.
_LISTINGS = [
    rf"(?m)^[ +-]{{0,6}}{_NAME}=={_VERSION}\s*$",
    rf"(?m)^{_NAME} {{2,}}{_VERSION}(?: {{2,}}\S+){{0,2}} *$",
    rf"already satisfied: {_NAME}(?:[<>=!~\[]\S{{0,200}})? in [^\n]{{0,1000}}\({_VERSION}\)",
    rf"(?:Installing|Updating|Downgrading) {_NAME} \((?:\S+ -> )?{_VERSION}\)",
]
_IN_BUILD = re.compile(r"setuptools[/\\]build_meta\.py|pip-build-env-|setup\.py\", line")


def run_findings(log: str, python: tuple[int, int] | None, indexes: Callable[[], IndexSettings]) -> list[Finding]:
    """What a log with no installer's verdict in it shows: a program that failed, or a piece of a build."""
    if _IN_BUILD.search(log) and (found := _build_finding(log, Package(""))):
        return [found]
    evidence = Evidence(log, python=python or _python(log), packages=_installed(log[-_LISTED_CHARACTERS:]))
    causes = judge_log(evidence)
    if any(map(_needs_requirements, causes)):
        causes = judge_log(with_requirements(evidence, indexes()))
    if not causes:
        return list(filter(None, [_build_finding(log, Package(""))]))
    return [_finding(cause) for cause in dated(causes, indexes())]


def what_the_build_lacked(failure: Failure) -> Finding | None:
    name, _, version = next(iter(failure.lines), "").partition("==")
    package = Package(canonicalize_name(name), version or None)
    return _build_finding(failure.account, package)


def unexplained_build(subject: str, why: str = "") -> Finding:
    fix = "install the compiler, headers or tools that the build's own output asks for (not tried)"
    return Finding(
        "source-build", "error", subject, f"{subject} was built from source{why}, and the build failed", (fix,)
    )


def _build_finding(output: str, package: Package) -> Finding | None:
    cause = judge_build(output, package)
    return reporting.finding(cause) if cause else None


def _needs_requirements(cause: Cause) -> bool:
    return cause.kind is Kind.UNKNOWN or (cause.kind is Kind.MOVED and cause.guess)


def _finding(cause: Cause) -> Finding:
    found = reporting.finding(cause)
    if cause.kind is not Kind.UNKNOWN:
        return found
    fix = "run `envkit doctor` in that environment, or paste `pip freeze` with the log (not tried)"
    return dataclasses.replace(found, code="undetermined", fixes=(fix,))


def _python(log: str) -> tuple[int, int] | None:
    last = deque(re.finditer(r"[/\\](?:python3\.|Python3)(\d{1,2})\b", log[-_LISTED_CHARACTERS:]), maxlen=1)
    return (3, int(last[0][1])) if last else None


def _installed(log: str) -> dict[str, Package]:
    found = [(match.start(), match[1], match[2]) for pattern in _LISTINGS for match in re.finditer(pattern, log)]
    for line in re.finditer(r"Successfully installed ([^\n]{1,50000})", log):
        found += [(line.start(), name, v) for name, v in re.findall(rf"(?<!\S){_NAME}-{_VERSION}(?!\S)", line[1])]
    return {canonicalize_name(name): Package(canonicalize_name(name), version) for _, name, version in sorted(found)}
