"""A comparison's report: each finding once with the workers that it holds for, and the phrases that findings share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from envkit._model.report import Finding, Report
from envkit._model.text import join_some
from envkit.fingerprints.fingerprint import Fingerprint
from envkit.fingerprints.probing import Answer

SAME_LOCK = "build both from one lock: `envkit capture -o pylock.toml` on the head, then `envkit ensure pylock.toml`"

_NAMES_SHOWN = 8
_FILES_SHOWN = 10


def error(code: str, subject: str, lines: Iterable[str], *fixes: str) -> Finding:
    return Finding(code, "error", subject, "\n".join(map(one_line, lines)), tuple(map(one_line, fixes)))


def warning(code: str, subject: str, lines: Iterable[str], *fixes: str) -> Finding:
    return Finding(code, "warning", subject, "\n".join(map(one_line, lines)), tuple(map(one_line, fixes)))


def one_line(text: str) -> str:
    """A worker's text may not start a line of its own in the report."""
    return text.replace("\n", "\\n")


def beside(subject: str, head: object, worker: object) -> str:
    return f"{subject} is {head} on the head and {worker} on the worker"


def some(names: Iterable[str]) -> str:
    return one_line(join_some(names, _NAMES_SHOWN))


def few(lines: list[str]) -> list[str]:
    hidden = len(lines) - _FILES_SHOWN
    return [*lines[:_FILES_SHOWN], f"and {hidden} more files"] if hidden > 1 else lines


def file_differences(head: Mapping[str, str], worker: Mapping[str, str]) -> dict[str, str]:
    """Each file that differs, code before metadata, with how."""
    differing = sorted({file for file, _ in head.items() ^ worker.items()}, key=lambda file: ("-info/" in file, file))
    return {file: _how(head.get(file), worker.get(file)) for file in differing}


def _how(head: str | None, worker: str | None) -> str:
    for side, other, state in (("worker", "head", worker), ("head", "worker", head)):
        if state in ("missing", "unreadable"):
            return f"{state} on the {side}"
        if state is None:
            return f"only on the {other}"
    return "different bytes"


Check = Callable[[Fingerprint], Iterable[Finding]]

_PUSH_MENDS = ("package-", "python-", "editable-source", "stray-file")
_NO_ANSWER_FIXES = (
    "check that the worker can be reached, and that it runs Python 3.6 or later",
    "name its interpreter with --worker-python, or allow more time with --timeout",
)


def no_answer(name: str, reason: str, *fixes: str) -> Finding:
    fixes = fixes or ("check that the worker can be reached with no question asked, or allow more time with --timeout",)
    return error("worker-unreachable", name, [f"{name} did not answer: {reason}"], *fixes)


def grouped_report(
    answers: Mapping[str, Answer],
    identity: Check,
    context: Check,
    *,
    strict: bool,
    ignore: Collection[str],
    push: Callable[[list[str]], str] | None = None,
) -> Report:
    """`identity` is asked once for each digest, and `context` for each worker.

    `push` gives the command that sends the environment to some workers, which is a fix for most differences.
    """
    holders: dict[Finding, list[str]] = {}
    differences: dict[str, list[Finding]] = {}
    # Workers are alike if they have one digest and the same errors beside it, such as a system library that is missing.
    alike: dict[tuple[str, frozenset[Finding]], list[str]] = {}
    silent: list[str] = []
    for name, answer in answers.items():
        if isinstance(answer, str):
            silent.append(name)
            findings = [no_answer(name, answer, *_NO_ANSWER_FIXES)]
        else:
            if answer.digest not in differences:
                differences[answer.digest] = list(identity(answer))
            findings = [
                replace(f, severity="error") if strict and f.severity == "warning" and f.code not in ignore else f
                for f in (*differences[answer.digest], *context(answer))
            ]
            errors = frozenset(finding for finding in findings if finding.severity == "error")
            alike.setdefault((answer.digest, errors), []).append(name)
        for finding in findings:
            holders.setdefault(finding, []).append(name)

    mended = {one for one in holders if one.severity == "error" and one.code.startswith(_PUSH_MENDS)}
    mended = {one for one in mended if one.code not in ignore}
    drifted = {name for one in mended for name in holders[one]}
    command = push([name for name in answers if name in drifted]) if push and mended else ""
    command += " --fetch-python" if command and any(one.code.startswith("python-") for one in mended) else ""

    def with_workers(finding: Finding) -> Finding:
        if command and finding in mended:
            fixes = (*finding.fixes, one_line(f"or send the head's environment to the workers: `{command}`"))
        else:
            fixes = finding.fixes
        named = len(answers) > 1 and finding.code != "worker-unreachable"
        message = f"{finding.message}\non: {some(holders[finding])}" if named else finding.message
        return replace(finding, message=message, fixes=fixes)

    matching = sum(len(names) for (_, errors), names in alike.items() if not errors)
    differing = [names for (_, errors), names in alike.items() if any(f.code not in ignore for f in errors)]
    excused = len(answers) - len(silent) - matching - sum(map(len, differing))
    groups = [{"digest": digest, "matches": not errors, "workers": names} for (digest, errors), names in alike.items()]
    return Report(
        (with_workers(finding) for finding in holders if finding.code not in ignore),
        _summary(matching, excused, differing, len(silent)),
        {"groups": groups, "unreachable": silent},
    )


def _summary(matching: int, excused: int, differing: list[list[str]], silent: int) -> str:
    def differ(count: int) -> str:
        return "1 differs" if count == 1 else f"{count} differ"

    count = sum(map(len, differing))
    if matching + excused + count + silent == 1 and not silent:
        verdict = "match" if matching else "differ only in what is ignored" if excused else "differ"
        return f"the environments {verdict}"
    parts = ["1 matches" if matching == 1 else f"{matching} match"]
    if count:
        ways = ", all like this" if len(differing) == 1 else f", in {len(differing)} ways"
        parts.append(differ(count) + (ways if count > 1 else ""))
    if excused:
        parts.append(f"{differ(excused)} only in what is ignored")
    if silent:
        parts.append(f"{silent} did not answer")
    return "; ".join(parts)
