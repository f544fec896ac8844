"""Causes and cures in words."""

from collections.abc import Callable, Sequence
from string import Formatter

from envkit._faults.causes import (
    Advice,
    BuildConstraint,
    Cause,
    Cure,
    Downgrade,
    KeepOne,
    Kind,
    NoBuildIsolation,
    Rebuild,
    Reinstall,
    Replace,
    Require,
    SystemPackage,
    Unset,
    Upgrade,
    UsePython,
)
from envkit._model.report import Edit, Finding, Fix, Severity
from envkit._model.text import join_some, join_words

Editor = Callable[[Cure], Sequence[Edit]]

_DATES = "When {user} came out, on {day}, {culprit} was at {then}."
# A code, then lines. The first line whose values are all known leads; each later one that is complete follows it.
_WORDS: dict[Kind, tuple[str, Sequence[str], Sequence[str]]] = {
    Kind.MOVED: (
        "import-failed",
        [
            "{who} needs {sought}, which {culprit} {removed} removed",
            "{who} needs {sought}, which came in {culprit} {added}",
            "{who} needs {sought}, which {suspect} does not have",
            "{suspect} is not the release that {who} was written for",
        ],
        [_DATES, "Other suspects: {other_suspects}."],
    ),
    Kind.KNOWN_BREAK: (
        "import-failed",
        [
            "{who} needs {absent}, which is not installed, and {culprit} {release} {change}",
            "{who} needs an older {culprit}: {culprit} {release} {change}",
        ],
        [],
    ),
    Kind.REFUSED_VERSION: ("dependency-unmet", ["{who} refuses to run with this release of {culprit}"], []),
    Kind.MISSING_PACKAGE: (
        "import-failed",
        ["{who} imports {module}, which is not installed", "{who} needs {culprit}, which is not installed"],
        [],
    ),
    Kind.TWINS: ("package-clash", ["{suspects} each install {module}, over one another"], []),
    Kind.DAMAGED: (
        "import-failed",
        ["the files of {culprit} are not all of one release: it lacks its own {sought}", "{culprit} is damaged"],
        [],
    ),
    Kind.HIDDEN: (
        "package-shadowed",
        ["{variable} puts other code in place of the environment's", "{culprit} hides the module of that name"],
        ["From there came {files}."],
    ),
    Kind.NEEDS_SETUP: ("import-failed", ["{who} needs settings or a display before it can be imported"], []),
    Kind.REMOVED_FROM_PYTHON: (
        "import-failed",
        ["{who} needs {what}, which {python} removed", "{who} does what {python} no longer allows"],
        [],
    ),
    Kind.NEEDS_NEWER_PYTHON: ("import-failed", ["{who} needs {what} that came with {python}"], []),
    Kind.PYTHON_LACKS: ("import-failed", ["{who} needs {culprit}, which was left out of this Python"], []),
    Kind.PYTHON_ABI: ("abi-mismatch", ["{who} was compiled for another Python"], []),
    Kind.NUMPY_ABI: ("abi-mismatch", ["{who} was compiled for NumPy 1, and cannot run with {numpy}"], []),
    Kind.NUMPY_TOO_OLD: ("abi-mismatch", ["{who} was made for a newer numpy than is installed"], [_DATES]),
    Kind.FRAMEWORK_ABI: ("abi-mismatch", ["{who} was compiled for another build of {culprit} than {this}"], [_DATES]),
    Kind.SYMBOL_MISSING: (
        "abi-mismatch",
        ["{who} loaded another build of a library than it was compiled with: see {culprit}"],
        ["{path} needs the symbol {symbol}."],
    ),
    Kind.LIBRARY_MISSING: (
        "library-missing",
        ["{who} needs {culprit}, a system library that the loader does not find"],
        ["Also not found: {others}.", "There is a copy at {present}, where the loader does not look."],
    ),
    Kind.LIBRARY_TOO_OLD: (
        "library-too-old",
        ["{who} needs {version}, and the {culprit} that was loaded is older"],
        ["That copy is {path}.", "It goes up to {newest}.", "{better} has {version}."],
    ),
    Kind.LIBRARY_SHADOWED: (
        "library-shadowed",
        ["{variable} makes {who} load {files}", "{variable} makes {who} load the wrong library"],
        [],
    ),
    Kind.WRONG_BINARY: ("abi-mismatch", ["{who} has a binary that is damaged or for another machine"], []),
    Kind.ILLEGAL_INSTRUCTION: (
        "cpu-unsupported",
        ["{who} uses an instruction that this processor lacks"],
        ["The processor is {level}.", "It stopped in {path}."],
    ),
    Kind.CRASHED: ("import-failed", ["{who} crashed ({signal})"], ["It stopped in {path}."]),
    Kind.HUNG: ("import-failed", ["{who} did not finish within the time limit"], ["It was waiting in {path}."]),
    Kind.EXITED: ("import-failed", ["{who} ended the process, with status {status}", "{who} ended the process"], []),
    Kind.FLOODED: ("import-failed", ["{who} printed without end, and was stopped"], []),
    Kind.UNKNOWN: ("import-failed", ["{who} raised an error whose cause envkit cannot tell"], []),
    Kind.TOOL_MISSING: ("build-failed", ["building {who} needs {culprit}, which was not found"], []),
    Kind.HEADER_MISSING: ("build-failed", ["building {who} needs {culprit}, from a system library"], []),
    Kind.NOT_IN_BUILD: ("build-failed", ["{who} needs {culprit} to build, and does not ask for it"], []),
    Kind.BUILD_TOOL_MOVED: (
        "build-failed",
        [
            "{who} builds only with an older {culprit}: {culprit} {release} {change}",
            "{who} was written for another release of {culprit}",
        ],
        [],
    ),
    Kind.BUILD_PYTHON_TOO_NEW: ("build-failed", ["building {who} needs {what}, which {python} removed"], []),
}


def describe(cause: Cause) -> str:
    """The cause in a line that stands alone, then its evidence. The error itself is left out."""
    _, leads, details = _WORDS[cause.kind]
    suspect = cause.suspects[0] if cause.suspects else None
    values = {
        **cause.facts,
        "culprit": cause.culprit,
        "who": str(cause.user or "the code") or "the package",
        "user": str(cause.user or ""),
        "sought": str(cause.sought or ""),
        "suspect": str(suspect) if suspect and suspect.version else f"this {cause.culprit}",
        "this": str(suspect) if suspect and suspect.version else "is installed",
        "numpy": str(suspect) if suspect and suspect.version else "numpy 2",
        "suspects": join_words(map(str, cause.suspects)),
        "other_suspects": join_some(map(str, cause.suspects[1:]), 3),
    }

    def complete(lines: Sequence[str]) -> list[str]:
        fields = {line: [name for _, name, _, _ in Formatter().parse(line) if name] for line in lines}
        return [line.format_map(values) for line in lines if all(map(values.get, fields[line]))]

    return "\n".join([complete(leads)[0] + (" (a guess)" if cause.guess else ""), *complete(details)])


def fixes(cause: Cause, edits: Editor | None = None) -> list[Fix]:
    return [_fix(cure, "or " if index else "", edits(cure) if edits else ()) for index, cure in enumerate(cause.cures)]


def finding(cause: Cause, lead: str = "", severity: Severity = "error", edits: Editor | None = None) -> Finding:
    """`lead` goes before the cause, as in "flask does not import: "."""
    message = "\n".join(filter(None, [lead + describe(cause), cause.error]))
    return Finding(_WORDS[cause.kind][0], severity, cause.culprit, message, fixes(cause, edits))


def _fix(cure: Cure, start: str, edits: Sequence[Edit]) -> Fix:
    if isinstance(cure, Unset) and cure.tried:
        return Fix(start + _action(cure), "then it imports", tried="runs")
    why = cure.why if isinstance(cure, Require) else "the name is a guess" if getattr(cure, "guessed", False) else ""
    return Fix(start + _action(cure), "; ".join(filter(None, [why, "not tried"])), edits=edits)


def _action(cure: Cure) -> str:
    match cure:
        case Require(name, specifier):
            return f"require {name}{specifier}"
        case Upgrade(name):
            return f"use a newer {name or 'release'}"
        case Downgrade(name):
            return f"use an older {name}"
        case Replace(name, replacement):
            return f"use {replacement} in place of {name}"
        case KeepOne(names):
            return f"uninstall {join_words(names)}, and install only one of them"
        case Reinstall(name):
            return f"install {name} afresh, with this Python"
        case Rebuild(name):
            return f"build {name} from source on this machine"
        case BuildConstraint(name, specifier):
            return f"put {name}{specifier} in a file, and pass it as --build-constraints"
        case NoBuildIsolation(name, needs):
            return f"require {needs} too, and pass --no-build-isolation-package {name or 'NAME'}"
        case SystemPackage(debian, conda):
            ways = [debian and f"`apt-get install {debian}`", conda and f"`conda install -c conda-forge {conda}`"]
            return f"run {join_words(filter(None, ways), 'or')}"
        case UsePython(specifier):
            return f"use Python {specifier}" if specifier else "use a newer Python"
        case Unset(variable):
            return f"unset {variable}"
        case Advice(text):
            return text
