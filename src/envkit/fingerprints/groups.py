"""One report for many workers: each finding once, with the workers that it holds for."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from envkit._model.report import Finding, Report
from envkit.fingerprints.answers import Answer
from envkit.fingerprints.document import Fingerprint
from envkit.fingerprints.wording import error, some

Check = Callable[[Fingerprint], Iterable[Finding]]

_NO_ANSWER_FIXES = (
    "check that the worker can be reached, and that it runs Python 3.6 or later",
    "name its interpreter with --worker-python, or allow more time with --timeout",
)


def grouped_report(
    answers: Mapping[str, Answer], identity: Check, context: Check, *, strict: bool, ignore: Collection[str]
) -> Report:
    """`identity` is asked once for each digest, and `context` for each worker."""
    holders: dict[Finding, list[str]] = {}
    differences: dict[str, list[Finding]] = {}
    # Workers are alike if they have one digest and the same errors beside it, such as a system library that is missing.
    alike: dict[tuple[str, frozenset[Finding]], list[str]] = {}
    silent: list[str] = []
    for name, answer in answers.items():
        if isinstance(answer, str):
            silent.append(name)
            findings = [error("worker-unreachable", name, [f"{name} did not answer: {answer}"], *_NO_ANSWER_FIXES)]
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

    def with_workers(finding: Finding) -> Finding:
        named = len(answers) > 1 and finding.code != "worker-unreachable"
        return replace(finding, message=f"{finding.message}\non: {some(holders[finding])}") if named else finding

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
