"""The answer to a question: findings, as text for a person and as JSON for a program."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from envkit._model.codes import BAD_INPUT, UNDETERMINED
from envkit._model.exceptions import error_for
from envkit._model.report_text import folded, report_blocks
from envkit._model.secrets import redact
from envkit._model.text import printable

if TYPE_CHECKING:
    from logging import Logger

Severity = Literal["error", "warning", "info"]
Tried = Literal["resolves", "runs"]
_SEVERITY_ORDER = {"error": 0, "warning": 1, "info": 2}


class Edit(NamedTuple):
    """A change to one line of a file.

    `old` is the line as it is written, and None for a line to add; `new` is None for a line to drop. `file` is None
    for requirements that were given as a list, and `line` is None for a line that may be added anywhere.
    """

    file: str | None
    line: int | None
    old: str | None
    new: str | None


class Fix(str):
    """A fix as a person reads it, which also carries the `edits` that apply it and how they were `tried`.

    It is a string, so its edits stay with it wherever `Finding.fixes` is copied, cut or reordered.

    >>> Fix("use a==2", "resolves", edits=[Edit("requirements.txt", 3, "a==1", "a==2")], tried="resolves")
    'use a==2 (resolves)'
    """

    edits: tuple[Edit, ...]
    tried: Tried | None

    def __new__(cls, action: str, note: str = "", *, edits: Iterable[Edit] = (), tried: Tried | None = None) -> "Fix":
        fix = super().__new__(cls, redact(f"{action} ({note})" if note else str(action)))
        fix.edits = tuple(Edit(e.file and redact(e.file), e.line, _shown(e.old), _shown(e.new)) for e in edits)
        fix.tried = tried
        return fix


def _shown(line: str | None) -> str | None:
    return line and redact(line)


@dataclass(frozen=True, init=False)
class Finding:
    """One thing found. The first line of `message` stands alone; further lines give the evidence.

    `fixes` are strings. `edits` takes what `to_dict` gave, so that `Finding(**finding.to_dict())` is a whole copy.
    """

    code: str
    severity: Severity
    subject: str
    message: str
    fixes: tuple[str, ...] = ()

    def __init__(
        self,
        code: str,
        severity: Severity,
        subject: str,
        message: str,
        fixes: Iterable[str] = (),
        edits: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        texts = [fix if isinstance(fix, Fix) else redact(fix) for fix in fixes]
        for entry in edits:
            fix = texts[entry["fix"]]
            edit = Edit(*(entry[key] for key in Edit._fields))
            texts[entry["fix"]] = Fix(fix, edits=[*getattr(fix, "edits", ()), edit], tried=entry["tried"])
        vars(self).update(
            code=code, severity=severity, subject=redact(subject), message=redact(message), fixes=tuple(texts)
        )

    @property
    def headline(self) -> str:
        """The first line of `message`."""
        return self.message.partition("\n")[0]

    @property
    def evidence(self) -> list[str]:
        """The further lines of `message`."""
        return self.message.splitlines()[1:]

    @property
    def edits(self) -> tuple[dict[str, Any], ...]:
        """The line changes that apply the fixes: `fix` (an index into `fixes`), `file`, `line`, `old`, `new`, `tried`.

        A fix that changes several lines has one entry for each, and one that changes no line has none.
        """
        return tuple(
            {"fix": index, **edit._asdict(), "tried": fix.tried}
            for index, fix in enumerate(self.fixes)
            if isinstance(fix, Fix)
            for edit in fix.edits
        )

    def __str__(self) -> str:
        parts = [f"{self.severity}[{self.code}]: {self.message}", *(f"fix: {fix}" for fix in self.fixes)]
        return printable("\n".join(parts)).replace("\n", "\n  ")

    def to_dict(self) -> dict[str, Any]:
        """The finding as `--json` prints it."""
        return {**vars(self), "fixes": list(map(str, self.fixes)), "edits": list(self.edits)}


@dataclass(frozen=True, init=False)
class Report:
    """Findings, errors first. `summary` closes the text; `details` are further keys of the JSON."""

    findings: tuple[Finding, ...]
    summary: str
    details: Mapping[str, Any] = field(hash=False)

    def __init__(
        self, findings: Iterable[Finding] = (), summary: str = "", details: Mapping[str, Any] | None = None
    ) -> None:
        ordered = sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITY_ORDER[finding.severity])
        object.__setattr__(self, "findings", tuple(ordered))
        object.__setattr__(self, "summary", redact(summary))
        object.__setattr__(self, "details", dict(details or {}))

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """0 fine, 1 something is wrong, 2 unreadable input, 3 could not find out and nothing else is wrong."""
        codes = {finding.code for finding in self.findings if finding.severity == "error"}
        if not codes:
            return 0
        if codes & BAD_INPUT:
            return 2
        return 3 if codes <= UNDETERMINED else 1

    def raise_for_errors(self) -> None:
        """Raise an `EnvkitError` that carries this report, unless it is ok."""
        if not self.ok:
            raise error_for(self)

    def __str__(self) -> str:
        blocks = [*report_blocks(self.findings), printable(self.summary)]
        return "\n".join(filter(None, blocks)) or "ok"

    def to_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        findings = [finding.to_dict() for finding in self.findings]
        return {"ok": self.ok, "findings": findings, "summary": self.summary, **self.details}


def log_findings(logger: "Logger", findings: Iterable[Finding]) -> None:
    for finding in folded([*findings]):
        (logger.info if finding.severity == "info" else logger.warning)("%s", finding)
