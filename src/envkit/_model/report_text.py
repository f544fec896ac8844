"""Findings as a person reads them: what to do comes first, and nothing is said twice. The JSON is never folded."""

import dataclasses
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import envkit
from envkit._model.text import join_some, join_words, printable

_LONG = 4  # errors and warnings
_MOST_STEPS = 5
_LEAST_TO_FOLD = 3
_MOST_COLUMNS = 80
_FOLDED_CODES = ("held-back", "source-build")  # they come by the dozen, and differ in little but the package

Findings = Sequence["envkit.Finding"]


def report_blocks(findings: Findings) -> Iterator[str]:
    """The text of findings that are in the order of their severity."""
    findings = folded(findings)
    serious = [finding for finding in findings if finding.severity != "info"]
    cured: dict[str, list[envkit.Finding]] = {}
    for finding in serious if len(serious) >= _LONG else ():
        for fix in dict.fromkeys(map(_alone, finding.fixes)):
            cured.setdefault(fix, []).append(finding)
    repeated = [fix for fix, those in cured.items() if len(those) >= _LEAST_TO_FOLD]
    if steps := dict.fromkeys([*_first_steps(cured, serious), *repeated]):
        lines = (
            f"  fix: {fix}\n    for {join_some(dict.fromkeys(one.subject for one in cured[fix]))}" for fix in steps
        )
        yield printable("\n".join(["What to do:", *lines, ""]))
    for finding in findings:
        own = [fix for fix in finding.fixes if _alone(fix) not in repeated]
        yield str(dataclasses.replace(finding, fixes=(*map(_alone, own[:1]), *own[1:])) if repeated else finding)


def folded(findings: Findings) -> "list[envkit.Finding]":
    """One finding for a pin with no wheel, and one for many packages of which the same is said."""
    kept: list[envkit.Finding] = []
    for finding in findings:
        cause = kept[-1] if kept and (finding.code, finding.severity) == ("source-build", "warning") else None
        if cause and (cause.subject, cause.severity) == (finding.subject, "warning") and cause.code != finding.code:
            more = (line for line in finding.evidence if line not in cause.evidence)
            said = " ".join(["It will be built from source [source-build].", *more])
            fixes = tuple(dict.fromkeys([*cause.fixes, *finding.fixes]))
            kept[-1] = dataclasses.replace(cause, message=f"{cause.message}\n{said}", fixes=fixes)
        else:
            kept.append(finding)
    alike: dict[object, list[envkit.Finding]] = {}
    for finding in kept:
        alike.setdefault(_likeness(finding), []).append(finding)
    for first, *others in (group for group in alike.values() if len(group) >= _LEAST_TO_FOLD):
        likewise = f"Likewise {join_words(other.subject for other in others)}."
        kept[kept.index(first)] = dataclasses.replace(first, message=f"{first.message}\n{likewise}")
        kept = [finding for finding in kept if finding not in others]
    return kept


def wrapped(text: str, columns: int) -> str:
    """Break long lines between words. A line with aligned columns, such as a table's or a traceback's, stays whole."""
    lines = []
    for line in text.split("\n"):
        indent = " " * (len(line) - len(line.lstrip()) + 4)
        width, is_aligned = min(columns, _MOST_COLUMNS), "  " in line.strip() or line.lstrip().startswith(("^", "~"))
        broken = textwrap.wrap(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        lines += [line] if is_aligned or len(line) <= width else broken
    return "\n".join(lines)


def _likeness(finding: "envkit.Finding") -> object:
    """Equal for findings that differ only in their package, its versions and its line."""
    if finding.code not in _FOLDED_CODES or finding.severity == "error":
        return finding
    blanked = re.sub(rf"(?i){re.escape(finding.subject)}\S*|(?<=(?: at|has) )\d\S*|\([^)]*\)", "", finding.message)
    return finding.code, finding.severity, blanked, finding.fixes


def _first_steps(cured: Mapping[str, Findings], serious: Findings) -> Iterator[str]:
    """Few fixes that between them answer the errors or, if there are none, the warnings."""
    left = {finding for finding in serious if finding.severity == serious[0].severity}
    for _ in range(_MOST_STEPS):
        best = max(cured, key=lambda fix: len(left.intersection(cured[fix])), default="")
        if left.isdisjoint(cured.get(best, ())):
            return
        left -= set(cured[best])
        yield best


def _alone(fix: str) -> str:
    return fix.removeprefix("or ")
