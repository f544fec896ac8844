"""From an examined environment to causes and findings."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from envkit._faults import reporting
from envkit._faults.causes import Cause, Kind
from envkit._faults.evidence import Evidence
from envkit._faults.runs import judge_run
from envkit._model.errors import EnvkitError
from envkit._model.report import Finding
from envkit._model.text import join_some

if TYPE_CHECKING:
    from envkit.formats.spec import Spec

# The spec tells which indexes to ask and which lines to edit. It is read only after a failure.
SpecReader = Callable[[], "Spec | None"]

_SHOWN_LINES = 12


def causes_of(runs: Mapping[str, Evidence], read_spec: SpecReader) -> dict[str, Cause]:
    """The cause of each run that went wrong, with what the index knows of its suspects."""
    causes = {name: cause for name, evidence in runs.items() if (cause := judge_run(evidence))}
    if not causes or (spec := read_spec()) is None:
        return causes
    from envkit.diagnosis.history import dated  # slow to import, and a sound environment needs no index

    return dict(zip(causes, dated(list(causes.values()), spec.indexes), strict=True))


def editor(spec: "Spec | None") -> reporting.Editor | None:
    from envkit.health.edits import cure_edits

    return partial(cure_edits, spec=spec) if spec else None


def read_once(read: Callable[[], "Spec | None"]) -> SpecReader:
    """Settings that cannot be read must not hide the failure that they were wanted for."""

    @cache
    def attempt() -> "Spec | None":
        try:
            return read()
        except EnvkitError:
            return None

    return attempt


def import_findings(
    imports: Mapping[str, Evidence], read_spec: SpecReader, asked: Collection[str] = ()
) -> list[Finding]:
    """One finding for each cause, however many imports it stops. `asked` are the modules that the user named."""
    stopped: dict[tuple[object, ...], list[str]] = {}
    causes = causes_of(imports, read_spec)
    for module, cause in causes.items():
        stopped.setdefault((cause.kind, cause.culprit, cause.user, cause.error, imports[module].ending), []).append(
            module
        )
    findings = []
    for modules in stopped.values():
        cause, evidence = causes[modules[0]], imports[modules[0]]
        if evidence.ending == "passed":
            findings.append(reporting.finding(cause, f"{join_some(modules)} imports with a warning: ", "warning"))
            continue
        if cause.kind is Kind.UNKNOWN:
            cause = replace(cause, error=last_lines(evidence.output))
        excused = cause.kind is Kind.NEEDS_SETUP and not set(modules) & set(asked)
        lead = f"{join_some(modules)} {'does' if len(modules) == 1 else 'do'} not import: "
        findings.append(reporting.finding(cause, lead, "warning" if excused else "error", editor(read_spec())))
    return findings


def last_lines(output: str) -> str:
    lines = [line[:300] for line in output.strip().split("\n") if not re.fullmatch(r"[\s^~]*", line)]
    return "\n".join(lines[-_SHOWN_LINES:])
