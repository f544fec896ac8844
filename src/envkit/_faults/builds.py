"""From the output of a failed build to what it lacked."""

import dataclasses
import re
from collections.abc import Callable

from envkit._faults.causes import (
    Advice,
    BuildConstraint,
    Cause,
    Cure,
    Kind,
    NoBuildIsolation,
    Require,
    SystemPackage,
    Upgrade,
    UsePython,
)
from envkit._faults.evidence import Package, project_of
from envkit._faults.tables import BUILD_BREAKS, REMOVED_NAMES, SELF_CONTAINED, TOOLS, system_library
from envkit._model.modules import STDLIB_SPANS

_TAIL = 2_000_000
_PROGRAM = r"(?:[\w./+-]{0,200}/)?([\w.+-]{1,60})"
_NO_PROGRAM = [
    rf"command '{_PROGRAM}' failed: (?:No such file|None|Permission)",
    rf"unable to execute '?{_PROGRAM}'?: No such",
    rf"No such file or directory: '{_PROGRAM}'",
    rf"(?<![\w./+-]){_PROGRAM}: (?:command )?not found",
    rf"(?<![\w./+-]){_PROGRAM}['\"`]? (?:executable |command |program )?(?:was |is )?not (?:found|installed)",
    rf"(?i:could not|cannot|can't|couldn't|unable to|did not) (?:find|run|locate) (?:command )?['\"`]?{_PROGRAM}",
    rf"(?<![\w./+-]){_PROGRAM} (?:must be installed|is required to build)",
]
_TOOL_SIGNS = {
    "Rust": r"can't find Rust compiler|Cargo, the Rust package manager, is not installed|Rust not found",
    "a C compiler": r"Unknown compiler\(s\): \[\['cc'|linker `cc` not found|CMAKE_C_COMPILER (?:not set|could)",
    "a C++ compiler": r"Unknown compiler\(s\): \[\['c\+\+'|CMAKE_CXX_COMPILER (?:not set|could)|execute .cc1plus",
    "a Fortran compiler": r"Unknown compiler\(s\): \[\['\w*(?:fort|flang)|no Fortran compiler found",
    "nvcc": r"CUDA_HOME (?:environment variable is not set|does not exist)",
}
_TOOL_NAMES = {
    r"(?:.*-)?(?:g?cc|clang)(?:-\d+)?": "a C compiler",
    r"(?:.*-)?(?:[gc]|clang)\+\+(?:-\d+)?": "a C++ compiler",
    "gfortran": "a Fortran compiler",
    "cargo|rustc": "Rust",
}
_NO_HEADER = (
    r"fatal error: '?([\w./+-]{1,200}\.h\w{0,2})(?:: No such file|' file not found)|include file: '([\w./+-]{1,200})'"
    r"|cannot find -l([\w+.-]{1,60})|library not found for -l([\w+.-]{1,60})"
    r"|(?:No package|Package|Dependency) ['\"]?([\w+.-]{1,60})['\"]?"
    r"(?: was not found in the pkg-config|,? (?:not )?found)"
    r"|could not be found for (\w+),|Can not find valid pkg-config name\.[^$]{0,40}?(MYSQLCLIENT)"
    r"|make sure the (lib\w+) and \w+ development"
)
_C_API = (
    r"longintrepr\.h|error[^\n]{0,200}(?:ob_digit|curexc_|exc_(?:type|traceback)|use_tracing|tp_print|_PyLong_AsByteArray"
    r"|PyFrameObject|_PyGen_Send|PyThreadState|Py_(?:TYPE|SIZE|UNICODE)|PyUnicode_\w+|_Py[A-Z]\w+)"
    r"|newer than PyO3's maximum|Cannot install on Python version"
)


def judge_build(output: str, package: Package, *, isolated: bool = True) -> Cause | None:
    """Why `package` did not build, if its output shows it. A build that is not `isolated` uses the environment."""
    output = output[-_TAIL:]
    for rule in _RULES:
        if cause := rule(output, package):
            cures = cause.cures if isolated else tuple(map(_in_environment, cause.cures))
            return _with_parent(dataclasses.replace(cause, cures=cures), output, package)
    return None


def _in_environment(cure: Cure) -> Cure:
    if isinstance(cure, BuildConstraint):
        return Require(cure.name, cure.specifier)
    return Require(cure.needs) if isinstance(cure, NoBuildIsolation) else cure


def _with_parent(cause: Cause, output: str, package: Package) -> Cause:
    """A dependency moves only if the package that holds it back does."""
    name = re.escape(package.name).replace(r"\-", "[-_.]")
    signs = rf"`{name}` \(v\S+\) was included because `([\w.-]+)|Collecting {name}[^\s\w-]\S* \(from ([A-Za-z][\w.-]*)"
    match = re.search(f"(?i){signs}", output)
    return dataclasses.replace(cause, cures=(*cause.cures, Upgrade(match[1] or match[2]))) if match else cause


def _cause(kind: Kind, culprit: str, package: Package, match: re.Match[str], *cures: Cure) -> Cause:
    text = match.string
    start = text.rfind("\n", max(0, match.start() - 200), match.start()) + 1 or max(0, match.start() - 200)
    line = text[start : match.end() + 200].partition("\n")[0].strip(" │|")
    wheel = SELF_CONTAINED.get(package.name)
    return Cause(kind, culprit, package, (*([wheel] if wheel else []), *cures), (package,), error=line)


def _python_too_new(output: str, package: Package) -> Cause | None:
    found = [(m, m[1], STDLIB_SPANS.get(m[1])) for m in re.finditer(r"No module named '(\w+)'", output)]
    gone = [(match, name, span.stop) for match, name, span in found if span and not span.start]
    for match in re.finditer(r"module '(\w+)' has no attribute '(\w+)'|import name '(\w+)' from '(\w+)'", output):
        name = f"{match[1] or match[4]}.{match[2] or match[3]}"
        gone += [(match, name, minor) for pattern, minor in REMOVED_NAMES.items() if re.fullmatch(pattern, name)]
    for match, name, minor in gone[-1:]:
        cause = _cause(Kind.BUILD_PYTHON_TOO_NEW, name, package, match, Upgrade(package.name), UsePython(f"<3.{minor}"))
        return dataclasses.replace(cause, facts={"what": name, "python": f"Python 3.{minor}"})
    return None


def _c_api(output: str, package: Package) -> Cause | None:
    if not (match := re.search(_C_API, output)):
        return None
    cures = (Upgrade(package.name), Advice("use an older Python, for which it has a wheel"))
    cause = _cause(Kind.BUILD_PYTHON_TOO_NEW, "python", package, match, *cures)
    return dataclasses.replace(cause, facts={"what": "a part of the C API", "python": "this Python"})


def _tool_moved(output: str, package: Package) -> Cause | None:
    for sign, tool, bound, change in BUILD_BREAKS:
        if match := re.search(sign, output):
            cause = _cause(
                Kind.BUILD_TOOL_MOVED, tool, package, match, BuildConstraint(tool, bound), Upgrade(package.name)
            )
            return dataclasses.replace(
                cause, guess="language" in change, facts={"release": bound[1:], "change": change}
            )
    return None


def _module_missing(output: str, package: Package) -> Cause | None:
    signs = r"(?:Error|ERROR): No module named '?([\w.]+)|Error: cannot import name '\w+' from '([\w.]+)'"
    for match in list(re.finditer(rf"{signs}|(?:[Rr]equires?|install) (torch|numpy|Cython) (?:first|to be)", output))[
        -1:
    ]:
        module = match[1] or match[2] or match[3]
        name = "setuptools" if module.startswith("distutils") else project_of(module)
        if match[2] or "." in module:
            cures = (Advice(f"give it an older {name} with --build-constraints"), Upgrade(package.name))
            cause = _cause(Kind.BUILD_TOOL_MOVED, name, package, match, *cures)
            return dataclasses.replace(cause, guess=True)
        if name != package.name:
            return _cause(Kind.NOT_IN_BUILD, name, package, match, NoBuildIsolation(package.name, name))
    return None


def _tool_missing(output: str, package: Package) -> Cause | None:
    if match := re.search(r"Microsoft Visual C\+\+ [\d.]+ (?:or greater )?is required|find vcvarsall", output):
        tools = Advice("install Microsoft's C++ Build Tools")
        return _cause(Kind.TOOL_MISSING, "Microsoft Visual C++", package, match, tools, Upgrade(package.name))
    if match := re.search(r"xcrun: error: invalid active developer path", output):
        return _cause(Kind.TOOL_MISSING, "a C compiler", package, match, Advice("run `xcode-select --install`"))
    found = [(match, tool) for tool, sign in _TOOL_SIGNS.items() if (match := re.search(sign, output))]
    lines = [line for line in output.split("\n") if re.search(r"(?i)not|n't|no such|unable|must be|None|requi", line)]
    for line in reversed(lines[-2000:]):
        if not re.search(r"(?i)warn|^\W*(?:checking|--)", line):
            matches = (re.search(pattern, line[:500]) for pattern in _NO_PROGRAM)
            found += [(match, _tool(match[1].lower().rstrip("."))) for match in matches if match]
    for match, tool in found:
        row = system_library(tool) if re.search("[-_]config$|^mpicc$", tool) else None
        if cure := TOOLS.get(tool) or (row and SystemPackage(row.development, row.conda)):
            return _cause(Kind.TOOL_MISSING, tool, package, match, cure, *_has_wheels_later(package))
    return None


def _tool(program: str) -> str:
    return next((tool for pattern, tool in _TOOL_NAMES.items() if re.fullmatch(pattern, program)), program)


def _header_missing(output: str, package: Package) -> Cause | None:
    for match in list(re.finditer(_NO_HEADER, output))[-1:]:
        name = next(filter(None, match.groups())).replace("MYSQLCLIENT", "libmysqlclient")
        if name == "longintrepr.h":
            return None
        if name.startswith(("numpy/", "torch/", "pybind11/")):
            needs = name.partition("/")[0]
            return _cause(Kind.NOT_IN_BUILD, needs, package, match, NoBuildIsolation(package.name, needs))
        if re.fullmatch(r"(?:std(?:io|lib|int)|limits|assert|string)\.h|linux/.*", name):
            return _cause(Kind.HEADER_MISSING, name, package, match, TOOLS["a C compiler"])
        row, stem = system_library(name), re.split(r"[/.]", name.lower().removeprefix("lib"))[0]
        known = TOOLS["nvcc"] if stem.startswith("cuda") else TOOLS.get(name)
        cure = known or (
            SystemPackage(row.development, row.conda) if row else SystemPackage(f"lib{stem}-dev", None, True)
        )
        return _cause(Kind.HEADER_MISSING, name, package, match, cure, *_has_wheels_later(package))
    return None


def _has_wheels_later(package: Package) -> list[Cure]:
    return (
        [] if package.name in SELF_CONTAINED else [Advice(f"use a release of {package.name or 'it'} that has a wheel")]
    )


def _rust_moved(output: str, package: Package) -> Cause | None:
    if not (
        match := re.search(r"error: could not compile `|requires rustc [\d.]+|feature `edition\d+` is req", output)
    ):
        return None
    cause = _cause(Kind.BUILD_TOOL_MOVED, "Rust", package, match, *_has_wheels_later(package))
    return dataclasses.replace(cause, guess=True)


_RULES: list[Callable[[str, Package], Cause | None]] = [
    _python_too_new,
    _tool_moved,
    _header_missing,
    _module_missing,
    _tool_missing,
    _c_api,
    _rust_moved,
]
