"""Explaining the failures of one log, one after another."""

import dataclasses
import re
from collections.abc import Sequence
from functools import partial

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Parsed
from packaging.utils import canonicalize_name

from envkit._model.releases import File
from envkit._model.report import Finding
from envkit._model.spec import Requirement, Spec
from envkit._model.text import join_words
from envkit._solver.catalog import Catalog
from envkit.compatibility.mismatch import wheel_file
from envkit.diagnosis.blockers import find_blockers
from envkit.diagnosis.cautions import refused_by_pip
from envkit.diagnosis.inquiry import Inquiry
from envkit.diagnosis.logs import wording
from envkit.diagnosis.logs.causes import Cause, causes_of, usual
from envkit.diagnosis.logs.clues import Told, find_clues, narrowed, possible_machines
from envkit.diagnosis.logs.failures import Failure
from envkit.diagnosis.logs.listing import would_list
from envkit.diagnosis.logs.machines import Machine
from envkit.diagnosis.missing import as_version
from envkit.diagnosis.offers import allowed, finals
from envkit.diagnosis.outcome import findings_for


class Reading:
    """One log. Each failure that is explained leaves fewer `machines` for the next."""

    def __init__(self, log: str, told: Told, site: Spec, cached: Catalog, fresh: Catalog) -> None:
        self._log, self._site, self._catalog, self._fresh = log, site, cached, fresh
        self._stated, self._clues = possible_machines(log, told), find_clues(log)
        self.machines = narrowed(self._stated, self._clues)
        self.remarks: list[str] = []

    def explain(self, failure: Failure) -> list[Finding]:
        if failure.kind == "wheel":
            return self._unsupported(failure.lines[0])
        if failure.kind == "path":
            return self._missing_path(failure.lines[0])
        lines = [line for text in failure.lines if (line := _requirement(text, failure.origin))]
        if any(not allowed(self._catalog.releases(line.name), [line]) for line in lines):
            self._catalog = self._fresh
        if failure.kind == "unresolved" or not lines:
            return self._unresolved(failure, lines)
        return self._failed_build(lines[0]) if failure.kind == "build" else self._not_found(failure, lines[0])

    def _not_found(self, failure: Failure, line: Requirement) -> list[Finding]:
        releases = self._catalog.releases(line.name)
        wanted = finals(allowed(releases, [line]))
        listed = None if failure.listed is None else set(filter(None, map(as_version, failure.listed)))
        if listed and not wanted and not any(release.version in listed for release in releases):
            message = f"{line.located} was not among the versions that pip found: {', '.join(failure.listed or ())}"
            fix = "run this again with the --index-url that pip used, to learn why (not tried)"
            return [Finding("no-such-version", "error", line.name, message, (fix,))]
        if not releases and "has no wheels" in failure.account:
            message = f"{line} has no wheel for that machine, and is not on the index that envkit asks"
            fix = "run this again with the --index-url that uv used, or give `envkit explain` the wheel (not tried)"
            return [Finding("undetermined", "error", line.name, f"{message}\nThe log: {failure.account}", (fix,))]
        if not wanted:
            self.machines = would_list(self.machines, releases, listed or (), ()) or self.machines
            return self._reproduced([line])
        wheels_only = "--only-binary" in self._log
        files = [file for release in wanted for file in (release.wheels if wheels_only else release.files)]
        if listed is None:
            causes = causes_of(files, self.machines)
            is_own_fault = causes and not re.search("(?<!project) depends on (?!Python)", failure.account)
            return self._for_causes(line, causes) if is_own_fault else self._unresolved(failure, [line])
        existing = [release.version for release in wanted]
        if listed.intersection(existing):  # pip saw it, and turned it down
            return self._unresolved(failure, [line])
        seeing = partial(would_list, releases=releases, listed=listed, wheels_only=wheels_only)
        if causes := causes_of(files, seeing(self.machines, existing=existing)):
            return self._for_causes(line, causes)
        if any(machine.usual for machine in seeing(self.machines, existing=())):
            return [wording.other_index(line, listed)]
        # The list outweighs the other clues, which may be about another Python in the same log.
        causes = causes_of(files, narrowed(seeing(self._stated, existing=existing), self._clues))
        if not causes:
            self.remarks.append(
                f"No machine would see exactly that list of {line.name}: pip may have used another index."
            )
            near = seeing(self.machines, existing=existing, slack=1 + len(listed) // 5)
            causes = causes_of(files, near or self.machines)
        return self._for_causes(line, causes) if causes else [wording.other_index(line, listed)]

    def _failed_build(self, line: Requirement) -> list[Finding]:
        releases = allowed(self._catalog.releases(line.name), [line])
        wheels = [wheel for release in releases for wheel in release.wheels]
        if causes := causes_of(wheels, self.machines):
            message = f"{line} was built from source for want of a wheel, and the build failed"
            return [*self._for_causes(line, causes), Finding("source-build", "error", line.name, message)]
        if traps := [finding for finding in self._reproduced([line]) if finding.code == "wrong-name"]:
            return traps
        message = f"{line} was built from source{'' if wheels else ', as it has no wheels'}, and the build failed"
        fix = "install the compiler, headers or tools that the build's own output asks for (not tried)"
        return [Finding("source-build", "error", line.name, message, (fix,))]

    def _unsupported(self, filename: str) -> list[Finding]:
        file = wheel_file(filename)
        causes = causes_of([file], self.machines) or causes_of([file], self._stated)
        if not causes:
            return [Finding("undetermined", "error", filename, f"{filename} fits the machine as the log describes it")]
        other = "get the same release's wheel for that machine, if there is one (not tried)"
        self._settle(causes, file.filename)
        return [
            wording.cause_finding(
                file.filename,
                file.filename,
                cause,
                causes,
                (wording.change(cause), other) if cause.mismatch.target else (other,),
            )
            for cause in causes
        ]

    def _missing_path(self, path: str) -> list[Finding]:
        folder = re.search(r"/([A-Za-z][\w.-]*?)(?:-split|-suite|-recipe)?_\d{13}/", path)
        if folder:
            return self._reproduced([Requirement(canonicalize_name(folder[1]), url=f"file://{path}")])
        message = f"a requirement names the path {path}, which was not on that machine"
        fix = "write name==version for it; `pip list --format=freeze` does so for a whole environment (not tried)"
        return [Finding("freeze-artifact", "error", path, message, (fix,))]

    def _unresolved(self, failure: Failure, lines: Sequence[Requirement]) -> list[Finding]:
        if need := re.search(r"not in '([^']+)'|requires Python '([^']+)'", failure.account):
            causes = causes_of([File(failure.origin, "", requires_python=need[1] or need[2])], self.machines)
            self._settle(causes, failure.origin)
            return [
                wording.cause_finding(failure.origin, failure.origin, cause, causes, (wording.change(cause),))
                for cause in causes
            ]
        if lines and (reproduced := self._reproduced(lines)):
            return reproduced
        subject = lines[0].name if lines else "log"
        message = f"{join_words(map(str, lines)) or 'the requirements'} did not resolve there"
        message += f"\nThe log: {failure.account}" if failure.account else ""
        fix = "run `envkit explain -r FILE` with that machine's --python and --platform (not tried)"
        return [
            Finding(
                "conflict" if " depends on " in failure.account else "undetermined", "error", subject, message, (fix,)
            )
        ]

    def _for_causes(self, line: Requirement, causes: Sequence[Cause]) -> list[Finding]:
        findings = []
        for cause in causes:
            own = [found for found in self._diagnosis([line], cause.machines[0]) if found.subject == line.name]
            if named := [f for f in own if f.code in ("wrong-name", "stdlib-module", "freeze-artifact")]:
                return named
            fixes = next((found.fixes for found in own if found.code == cause.mismatch.code), (wording.change(cause),))
            finding = wording.cause_finding(line.name, line.located, cause, causes, fixes)
            tried = f"\nThe fixes were tried for {cause.machines[0].target}."
            findings.append(dataclasses.replace(finding, message=finding.message + tried))
        self._settle(causes, str(line))
        return findings

    def _settle(self, causes: Sequence[Cause], subject: str) -> None:
        self.machines = [machine for cause in causes for machine in cause.machines] or self.machines
        if len(causes) > 1:
            self.remarks.append(wording.telling_apart(causes, subject))

    def _reproduced(self, lines: Sequence[Requirement]) -> list[Finding]:
        machine = usual(self.machines)[0]
        errors = [finding for finding in self._diagnosis(lines, machine) if finding.severity == "error"]
        if errors:
            self.remarks.append(f"The fixes were tried for {machine.target}, which fits the log.")
        return errors

    def _diagnosis(self, lines: Sequence[Requirement], machine: Machine) -> list[Finding]:
        inquiry = Inquiry(Spec(tuple(lines), indexes=self._site.indexes), machine.target, self._catalog)
        findings = findings_for(inquiry, find_blockers(inquiry))
        refused = refused_by_pip(inquiry) if "invalid metadata" in self._log else ()
        return [*findings, *(dataclasses.replace(finding, severity="error") for finding in refused)]


def _requirement(text: str, origin: str) -> Requirement | None:
    try:
        parsed = Parsed(text)
    except InvalidRequirement:
        return None
    return Requirement(canonicalize_name(parsed.name), parsed.specifier, frozenset(parsed.extras), origin=origin)
