"""The failures that pip, uv and Poetry report, picked out of whatever surrounds them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

Kind = Literal["not-found", "wheel", "path", "build", "unresolved", "python-range"]

MOST_FAILURES = 20
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|#033)\[[0-9;?]{0,20}[A-Za-z]")
# What mail programs and word processors make of spaces and quotes.
_PASTED = {"\r": "\n", "\xa0": " ", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_BARE_COLOUR = re.compile(r"\[(?:0|1|\d{2}(?:;\d{1,3}){0,4}|[01];\d{2})m")  # the escape is often lost in pasting
_NAME = r"[A-Za-z0-9][\w.-]{0,100}"
_CLAUSE = r"(?:===?|[<>]=?|[!~]=)[\w.*+!]{1,60}(?<!\.)"
_REQUIREMENT = rf"{_NAME}(?<!\.)(?:\[[\w ,.-]{{0,200}}\])?(?:{_CLAUSE}(?:, ?{_CLAUSE}){{0,20}})?"

_NOT_FOUND = re.compile(rf"Could not find a version that satisfies the requirement ({_REQUIREMENT})")
_NO_MATCH = re.compile(rf"No matching distribution found for ({_REQUIREMENT})")
_UNSUPPORTED = re.compile(r"\.whl is not a supported wheel on this platform")
_UV_UNSUPPORTED = re.compile(
    r"(?:path|URL) (?:dependency )?(?:\([^\s)]{0,500}\) dependency )?is incompatible with the current platform"
)
_UV_ASKED = re.compile(
    rf"(?<!conclude that )(?:you require|your project depends on) ({_REQUIREMENT})"
    rf"(?: and ({_REQUIREMENT})(?=[, ]+we can))?"
)
_WHEEL = re.compile(r"[\w.]{1,100}-\d[\w.+!%]{0,60}(?:-[\w.]{1,200}){3,4}\.whl")
_WRONG_PYTHON = re.compile(r" requires (?:a different Python: |Python ')")
_NO_PATH = re.compile(r"(?:No such file or directory: '|Distribution not found at: file://)([^'\s]{1,500})")
_UNNAMED_BUILDS = (
    *("metadata-generation-failed", "subprocess-exited-with-error", "Command errored out", 'setup.py egg_info" failed'),
    *("backend-unavailable", "BackendUnavailable", "in get_requires_for_build_wheel"),
)
_BUILD_SIGNS = ("Failed building wheel", "build `", "Failed to build '", "--use-pep517 ", *_UNNAMED_BUILDS)
_BUILD_FAILED = re.compile(
    rf"Failed building wheel for (?P<pip>{_NAME})|Failed to build '(?P<newer_pip>{_NAME})' when"
    rf"|Failed to (?:download and )?build `(?P<uv>{_NAME}(?:==[\w.+!]{{1,60}})?)[` ]"
    rf"|--use-pep517 ['\"](?P<poetry>{_NAME} \(==[\w.+!]{{1,60}}\))|" + "|".join(map(re.escape, _UNNAMED_BUILDS))
)
_SOURCE_ARCHIVE = re.compile(rf"[ /]({_NAME}?)-(\d[\w.+!]{{0,60}}?)\.(?:tar\.gz|zip)\b")
_NETWORK = {
    "tls-failure": [
        "CERTIFICATE_VERIFY_FAILED",
        "invalid peer certificate",
        r"SSLError\(",
        "ssl module in Python is not",
    ],
    "index-forbidden": ["40[13] Client Error", "HTTP error 40[13]", "401 Unauthorized", "403 Forbidden", "401 Error, "],
    "index-error": [r"too many 5\d\d error responses", "HTTP status server error", "Server Error: "],
    "index-timeout": ["ReadTimeoutError", "ConnectTimeoutError", "operation timed out"],
    "index-unreachable": [
        "NewConnectionError",
        "ProxyError",
        "after connection broken",
        "dns error",
        "tcp connect error",
    ],
}


class Failure(NamedTuple):
    """`lines` are requirements, or a wheel's name, or a path. `listed` is pip's "from versions", where it gave one."""

    kind: Kind
    lines: tuple[str, ...]
    origin: str = ""
    listed: tuple[str, ...] | None = None
    account: str = ""


def plain_text(text: str) -> str:
    text = _BARE_COLOUR.sub("", _COLOUR.sub("", text)).replace("\r\n", "\n")
    for pasted, plain in _PASTED.items():
        text = text.replace(pasted, plain)
    return text


def find_failures(log: str) -> list[Failure]:
    not_found = list(_not_found(log))
    named = {failure.lines for failure in not_found}
    found = [
        *not_found,
        *(Failure("not-found", (m[1],)) for m in _first(_NO_MATCH, log) if (m[1],) not in named),
        *_unsupported_wheels(log),
        *_wrong_python(log),
        *_missing_paths(log),
        *_failed_builds(log),
        *_pip_conflicts(log),
        *_uv_failures(log),
        *_poetry_failures(log),
    ]
    return list(dict.fromkeys(found))[:MOST_FAILURES]


def network_trouble(log: str) -> tuple[str, str] | None:
    """The finding code for a failure to reach the index, and the log's own words."""
    for code, patterns in _NETWORK.items():
        for pattern in patterns:  # one at a time: a literal start is what makes a scan of 50 MB quick
            if match := re.search(pattern, log):
                return code, log[match.start() : match.start() + 240].partition("\n")[0]
    return None


def _first(pattern: re.Pattern[str], log: str) -> Iterator[re.Match[str]]:
    return islice(pattern.finditer(log), 50 * MOST_FAILURES)


def _line_before(log: str, position: int) -> str:
    return log[max(0, position - 1000) : position].rpartition("\n")[2]


def passage(log: str, position: int) -> list[str]:
    """The lines from `position` on, without the timestamp or other prefix that an agent put before each."""
    prefix = re.sub(r"\s*(?:ERROR:|error:|×|x )?\s*$", "", _line_before(log, position))  # noqa: RUF001 - uv's own mark
    shape = r"[\d.]+".join(map(re.escape, re.split(r"\d[\d.]*", prefix)))
    first, *rest = log[position : position + 30_000].split("\n")
    return [first, *(re.sub(f"^{shape} ?", "", line) if prefix else line for line in rest)]


def _not_found(log: str) -> Iterator[Failure]:
    for match in _first(_NOT_FOUND, log):
        text = "".join(passage(log, match.start())).partition("No matching distribution")[0]
        versions = re.search(r"\(from versions: ?([^)]*)\)", text)
        listed = versions and tuple(re.findall(r"\d[\w.+!-]*", versions[1]))
        line = re.search(r"\(from -r (.{1,300}?) \(line (\d+)\)", text)
        parent = re.search(r"\(from (?!versions:|-r )([^\s()]+?)(?:->|\))", text)
        origin = f"required by {parent[1]}" if parent else f"{line[1]}:{line[2]}" if line else ""
        yield Failure("not-found", (match[1],), origin, listed)


def _unsupported_wheels(log: str) -> Iterator[Failure]:
    for match in _first(_UNSUPPORTED, log):
        yield from (
            Failure("wheel", (name,)) for name in _WHEEL.findall(_line_before(log, match.start()) + ".whl")[-1:]
        )
    if "incompatible with the current platform" in log:
        for match in _first(_UV_UNSUPPORTED, log):
            yield from (
                Failure("wheel", (name,)) for name in _WHEEL.findall(log, match.start(), match.end() + 1000)[:1]
            )


def _wrong_python(log: str) -> Iterator[Failure]:
    for match in _first(_WRONG_PYTHON, log):
        name = _line_before(log, match.start()).rpartition(" ")[2].strip("'")
        yield Failure("unresolved", (), name, account=name + passage(log, match.start())[0][:200])


def _missing_paths(log: str) -> Iterator[Failure]:
    for match in _first(_NO_PATH, log):
        by_pip = "Could not install packages" in _line_before(log, match.start())
        if (
            by_pip
            or match[0].startswith("Distribution")
            or f"Processing {match[1]}" in log[max(0, match.start() - 50_000) : match.start()]
        ):
            yield Failure("path", (match[1],))


def _failed_builds(log: str) -> Iterator[Failure]:
    if not any(sign in log for sign in _BUILD_SIGNS):
        return
    matches = list(islice(_BUILD_FAILED.finditer(log), MOST_FAILURES))
    named = [match for match in matches if any(match.groups())]
    for match in named or matches[:1]:
        before = log[max(0, match.start() - 2_000_000) : match.start()]
        fetched = re.findall(r"(?:Downloading|Using cached)( \S{1,500})", before)
        archives = [archive for text in fetched for archive in _SOURCE_ARCHIVE.findall(text)]
        name = match["pip"] or match["newer_pip"]
        wanted = name and re.sub("[-_.]", "", name.lower())
        pins = [f"{each}=={v}" for each, v in archives if wanted in (None, re.sub("[-_.]", "", each.lower()))]
        line = match["uv"] or (match["poetry"] and re.sub("[ ()]", "", match["poetry"])) or next(reversed(pins), name)
        # uv names the package before its build's output, and the others after it.
        others = [other for other in named if other[0] != match[0]]
        start = max((other.end() for other in others if other.start() < match.start()), default=0)
        end = min((other.start() for other in others if other.start() > match.start()), default=len(log))
        output = log[match.start() : end] if match["uv"] else log[start : match.end() if others else end]
        yield Failure("build", (line,) if line else (), account=output[-2_000_000:])


def _poetry_failures(log: str) -> Iterator[Failure]:
    pattern = re.compile(rf"Unable to find installation candidates for ({_NAME}) \(([\w.+!]{{1,60}})\)")
    yield from (Failure("not-found", (f"{match[1]}=={match[2]}",)) for match in _first(pattern, log))
    for match in islice(re.finditer("version solving failed", log), MOST_FAILURES):
        start = log.rfind("Resolving dependencies", max(0, match.start() - 30_000), match.start())
        start = log.find("Because ", max(start, match.start() - 30_000, 0), match.start())
        said = " ".join(log[start : match.end()].split())[-3000:] if start >= 0 else ""
        # The project itself is the one that has no version after its name.
        clauses = re.findall(rf"(?:[Bb]ecause|and) {_NAME} depends on (?:both )?(.*?)(?:which|, \D|\. |$)", said)
        asked = [pair for clause in clauses for pair in re.findall(rf"({_NAME})(?:\[[\w,-]*\])? \(([^)]*)\)", clause)]
        lines = tuple(dict.fromkeys(name + _from_poetry(constraint) for name, constraint in asked))
        if "requires Python" in said and lines:
            yield Failure("python-range", lines[-1:], account=log[max(0, start - 5000) : match.end()][-8000:])
        elif said:
            yield Failure("not-found" if "match any versions" in said else "unresolved", lines, account=said)


def _from_poetry(constraint: str) -> str:
    """A constraint as Poetry prints it, in pip's spelling. One that pip cannot say is left out."""
    if loose := re.fullmatch(r"([~^])(\d+)\.(\d+)[\d.]*", constraint):
        major, minor = int(loose[2]), int(loose[3])
        return f">={constraint[1:]},<" + (f"{major + 1}" if loose[1] == "^" and major else f"{major}.{minor + 1}")
    return (
        f"=={constraint}" if constraint[:1].isdigit() else constraint if re.fullmatch("[<>=!][^|]*", constraint) else ""
    )


def _pip_conflicts(log: str) -> Iterator[Failure]:
    for match in islice(re.finditer("The conflict is caused by:", log), MOST_FAILURES):
        text = "\n".join(passage(log, match.start())).partition("To fix this")[0]
        sides = re.findall(
            rf"The user requested (?:\(constraint\) )?({_REQUIREMENT})|({_NAME}) (\d\S*) depends on \S", text
        )
        parents = {name: f"{name}=={version}" for _, name, version in reversed(sides) if name}
        lines = (*(line for line, _, _ in sides if line), *parents.values())
        said = [line.strip() for line in text.split("\n") if "user requested" in line or " depends on " in line]
        yield Failure("unresolved", lines, account="; ".join(dict.fromkeys([*said[:3], *said[-1:]])))


def _uv_failures(log: str) -> Iterator[Failure]:
    for match in islice(re.finditer("No solution found when resolving", log), MOST_FAILURES):
        text = " ".join(" ".join(passage(log, match.start())).split())
        account = re.search(r"Because .*?(?:unsatisfiable\.|$)", text)
        said = account[0][:3000] if account else ""
        asked = _UV_ASKED.findall(said)
        lines = tuple(dict.fromkeys(line for pair in asked for line in pair if line))
        yield Failure("not-found" if len(lines) == 1 else "unresolved", lines, account=said)
    for match in _first(
        re.compile(rf"Distribution `({_NAME}==[\w.+!]{{1,60}}) @ [^`]{{0,300}}` can't be installed"), log
    ):
        yield Failure("not-found", (match[1],))
