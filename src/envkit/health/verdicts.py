"""From an examined environment to causes and findings."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from envkit._faults import wording
from envkit._faults.causes import Cause, Kind
from envkit._faults.evidence import Evidence
from envkit._faults.runs import judge_run
from envkit._model.errors import EnvkitError
from envkit._model.indexes import IndexSettings
from envkit._model.report import Finding
from envkit._model.text import join_some

# Called only if a failure needs release dates. With None, no index is asked.
Indexes = Callable[[], IndexSettings] | None

_SHOWN_LINES = 12


def causes_of(runs: Mapping[str, Evidence], indexes: Indexes) -> dict[str, Cause]:
    """The cause of each run that went wrong, with what the index knows of its suspects."""
    causes = {name: cause for name, evidence in runs.items() if (cause := judge_run(evidence))}
    if indexes is None or not any(cause.suspects for cause in causes.values()):
        return causes
    from envkit.diagnosis.history import dated  # slow to import, and a sound environment needs no index

    try:
        return dict(zip(causes, dated(list(causes.values()), indexes()), strict=True))
    except EnvkitError:  # settings that cannot be read must not hide the failure
        return causes


def import_findings(imports: Mapping[str, Evidence], indexes: Indexes, asked: Collection[str] = ()) -> list[Finding]:
    """One finding for each cause, however many imports it stops. `asked` are the modules that the user named."""
    stopped: dict[tuple[object, ...], list[str]] = {}
    causes = causes_of(imports, indexes)
    for module, cause in causes.items():
        stopped.setdefault((cause.kind, cause.culprit, cause.user, cause.error, imports[module].ending), []).append(
            module
        )
    findings = []
    for modules in stopped.values():
        cause, evidence = causes[modules[0]], imports[modules[0]]
        if evidence.ending == "passed":
            findings.append(wording.finding(cause, f"{join_some(modules)} imports with a warning: ", "warning"))
            continue
        if cause.kind is Kind.UNKNOWN:
            cause = replace(cause, error=_last_lines(evidence.output))
        excused = cause.kind is Kind.NEEDS_SETUP and not set(modules) & set(asked)
        lead = f"{join_some(modules)} {'does' if len(modules) == 1 else 'do'} not import: "
        findings.append(wording.finding(cause, lead, "warning" if excused else "error"))
    return findings


def _last_lines(output: str) -> str:
    lines = [line[:300] for line in output.strip().split("\n") if not re.fullmatch(r"[\s^~]*", line)]
    return "\n".join(lines[-_SHOWN_LINES:])
