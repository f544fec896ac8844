"""`explain_log`: the cause of a failure, from an installer's output or a traceback alone."""

import dataclasses
import re
import shlex
from collections.abc import Collection, Sequence
from functools import partial

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Parsed
from packaging.utils import canonicalize_name
from packaging.version import Version

from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import MEGABYTE
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.releases import File
from envkit._model.report import Finding, Report
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver.catalog import Catalog
from envkit.compatibility.mismatch import wheel_file
from envkit.diagnosis.blockers import find_blockers
from envkit.diagnosis.logs.clues import Told, ancient_python, find_clues, narrowed, possible_machines
from envkit.diagnosis.logs.conda import conda_findings
from envkit.diagnosis.logs.failures import Failure, find_failures, network_trouble, plain_text
from envkit.diagnosis.logs.machines import Cause, Machine, causes_of, describe, usual, would_list
from envkit.diagnosis.logs.runs import run_findings, unexplained_build, what_the_build_lacked
from envkit.diagnosis.missing import as_version
from envkit.diagnosis.outcome import LISTING_SECONDS, findings_for
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.releases import allowed, finals
from envkit.diagnosis.unfit import change_words
from envkit.diagnosis.warnings import refused_by_pip
from envkit.formats.reading import site_spec
from envkit.formats.spec import Spec

LARGEST_LOG = 50 * MEGABYTE
_NETWORK_FIXES = {
    "tls-failure": "give pip your site's CA bundle with --cert or PIP_CERT, and uv with SSL_CERT_FILE",
    "index-forbidden": "check the credentials for the index on that machine",
}
_SHOW_PYTHON = 'python -c "import sys, sysconfig; print(sys.version, sysconfig.get_platform())"'
_TELLING_COMMANDS = {
    "pip-too-old": "python -m pip --version",
    "glibc-too-old": "ldd --version",
    "wrong-libc": "ldd --version",
    "macos-too-old": "sw_vers",
}


def explain_log(
    text: str,
    *,
    python: str | None = None,
    platform: str | None = None,
    pip: str | None = None,
    **options: Unpack[SpecOptions],
) -> Report:
    """Name the cause of the failures in a log, or the few causes that fit it.

    It reads the output of pip, uv, Poetry, mamba and conda, a failed build, and a Python traceback.

    Args:
        text: The log, with any colours, timestamps or prefixes.
        python: The Python of the log's machine, if you know it. It overrules the log, as do `platform` and `pip`.
        platform: That machine's platform tag, such as `manylinux_2_28_x86_64`.
        pip: That machine's version of pip.
        options: The indexes to ask, as for `explain`.

    Raises:
        InputError: The log is larger than 50 MB, or an argument cannot be read.

    Example:
        >>> print(explain_log(Path("install.log").read_text(), python="3.8"))
    """
    if len(text) > LARGEST_LOG:
        raise bad_input("the log", f"larger than the limit of {LARGEST_LOG // MEGABYTE} MB", "pass its last part")
    given = Target(python or "", platform or "", pip)
    told = Told(given.python_version if python else None, given.system if platform else None, as_version(pip))
    log = plain_text(text)
    failures, trouble = find_failures(log), network_trouble(log)
    findings = conda_findings(log)
    # An install that went wrong may have been made good, and then what ran after it is what failed.
    ran = log[log.rfind("Successfully installed") :] if failures else log
    if not findings and not find_failures(ran if failures else "") and not (trouble and _is_of_installer(ran)):
        minor = told.python and (3, told.python.minor)
        if of_run := run_findings(ran, minor, lambda: site_spec(**options).indexes):
            return Report(of_run)
    if trouble and (not failures or any(failure.kind == "not-found" and not failure.listed for failure in failures)):
        findings.append(_network_finding(*trouble))
        failures = [failure for failure in failures if failure.kind != "not-found" or failure.listed]
    if not failures and not findings:
        message = "the log holds no failure that envkit knows"
        return Report(
            [
                Finding(
                    "undetermined",
                    "error",
                    "log",
                    message,
                    ("paste all of the installer's output, or the whole traceback",),
                )
            ]
        )
    if not failures and not trouble:
        return Report(findings)
    if old := ancient_python(log):
        message = f"the log came from Python {old}, which most current releases no longer support"
        fix = "run the install with the Python that you meant, as in `python3.11 -m pip install` (not tried)"
        return Report([*findings, Finding("python-too-old", "error", "log", message, (fix,))])
    site = site_spec(**options)
    with Catalog(site.indexes, max_age=LISTING_SECONDS) as cached, Catalog(site.indexes) as fresh:
        reader = _Log(log, told, site, cached, fresh)
        for failure in failures:
            if failure.kind == "build" and (lacked := what_the_build_lacked(failure)):
                findings.append(lacked)
                reader.explained.add(failure)
            try:
                findings += reader.explain(failure)
            except EnvkitError as error:
                findings += error.report.findings
    return Report(findings, "\n".join(dict.fromkeys(reader.remarks)))


class _Log:
    """One log. Each failure that is explained leaves fewer `machines` for the next."""

    def __init__(self, log: str, told: Told, site: Spec, cached: Catalog, fresh: Catalog) -> None:
        self._log, self._site, self._catalog, self._fresh = log, site, cached, fresh
        self._stated, self._clues = possible_machines(log, told), find_clues(log)
        self.machines = narrowed(self._stated, self._clues)
        self.remarks: list[str] = []
        self.explained: set[Failure] = set()  # builds whose own output told the cause

    def explain(self, failure: Failure) -> list[Finding]:
        if failure.kind == "wheel":
            return self._unsupported(failure.lines[0])
        if failure.kind == "path":
            return self._missing_path(failure.lines[0])
        if failure.kind == "python-range":
            return [_python_range(failure)]
        lines = [line for text in failure.lines if (line := _requirement(text, failure.origin))]
        if failure.kind == "build" and not (lines and lines[0].specifier):  # of a folder or a repository
            return [] if failure in self.explained else [unexplained_build(next(iter(failure.lines), "a package"))]
        if any(not allowed(self._catalog.releases(line.name), [line]) for line in lines):
            self._catalog = self._fresh
        if failure.kind == "unresolved" or not lines:
            return self._unresolved(failure, lines)
        return (self._failed_build if failure.kind == "build" else self._not_found)(failure, lines[0])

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
            return [_other_index(line, listed)]
        # The list outweighs the other clues, which may be about another Python in the same log.
        causes = causes_of(files, narrowed(seeing(self._stated, existing=existing), self._clues))
        if not causes:
            self.remarks.append(
                f"No machine would see exactly that list of {line.name}: pip may have used another index."
            )
            near = seeing(self.machines, existing=existing, slack=1 + len(listed) // 5)
            causes = causes_of(files, near or self.machines)
        return self._for_causes(line, causes) if causes else [_other_index(line, listed)]

    def _failed_build(self, failure: Failure, line: Requirement) -> list[Finding]:
        releases = allowed(self._catalog.releases(line.name), [line])
        wheels = [wheel for release in releases for wheel in release.wheels]
        # A project that has wheels only for other systems means this one to build it.
        if causes := [cause for cause in causes_of(wheels, self.machines) if cause.mismatch.code != "wrong-os"]:
            message = f"{line} was built from source for want of a wheel, and the build failed"
            return [*self._for_causes(line, causes), Finding("source-build", "error", line.name, message)]
        if traps := [finding for finding in self._reproduced([line]) if finding.code == "wrong-name"]:
            return traps
        found = unexplained_build(str(line), "" if wheels else ", as it has no wheels")
        return [dataclasses.replace(found, subject=line.name, fixes=() if failure in self.explained else found.fixes)]

    def _unsupported(self, filename: str) -> list[Finding]:
        file = wheel_file(filename)
        causes = causes_of([file], self.machines) or causes_of([file], self._stated)
        if not causes:
            return [Finding("undetermined", "error", filename, f"{filename} fits the machine as the log describes it")]
        other = "get the same release's wheel for that machine, if there is one (not tried)"
        self._settle(causes, file.filename)
        return [
            _cause_finding(
                file.filename,
                file.filename,
                cause,
                causes,
                (_target_change(cause), other) if cause.mismatch.target else (other,),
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
                _cause_finding(failure.origin, failure.origin, cause, causes, (_target_change(cause),))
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
            fixes = next((found.fixes for found in own if found.code == cause.mismatch.code), (_target_change(cause),))
            finding = _cause_finding(line.name, line.located, cause, causes, fixes)
            tried = f"\nThe fixes were tried for {cause.machines[0].target}."
            findings.append(dataclasses.replace(finding, message=finding.message + tried))
        self._settle(causes, str(line))
        return findings

    def _settle(self, causes: Sequence[Cause], subject: str) -> None:
        self.machines = [machine for cause in causes for machine in cause.machines] or self.machines
        if len(causes) > 1:
            self.remarks.append(_telling_apart(causes, subject))

    def _reproduced(self, lines: Sequence[Requirement]) -> list[Finding]:
        machine = usual(self.machines)[0]
        errors = [finding for finding in self._diagnosis(lines, machine) if finding.severity == "error"]
        if errors:
            self.remarks.append(f"The fixes were tried for {machine.target}, which fits the log.")
        return errors

    def _diagnosis(self, lines: Sequence[Requirement], machine: Machine) -> list[Finding]:
        problem = Problem(Spec(tuple(lines), indexes=self._site.indexes), machine.target, self._catalog)
        findings = findings_for(problem, find_blockers(problem))
        refused = refused_by_pip(problem) if "invalid metadata" in self._log else ()
        return [*findings, *(dataclasses.replace(finding, severity="error") for finding in refused)]


def _is_of_installer(log: str) -> bool:
    """A program's own network trouble is no failure of an index."""
    return "Traceback (most recent" not in log or bool(re.search(r"pip[/\\]_(?:internal|vendor)", log))


def _python_range(failure: Failure) -> Finding:
    """Poetry solves for every Python that a project allows, not for the one that runs it."""
    name = re.split("[<>=!]", failure.lines[0])[0]
    needs = re.findall(r"requires Python ([<>=!~][<>=!~\d.,*]*\d)", failure.account)[-1:] or ["another Python"]
    allows = re.search(r"Python (?:range|requirement) \(([^)]{1,100})\)", failure.account)
    message = f"{failure.lines[0]} needs Python {needs[0]}, and the project allows {allows[1] if allows else 'more'}"
    fixes = (f"narrow the project's Python to within {needs[0]} (not tried)", f"or use another {name} (not tried)")
    lowest = [re.search(r">=?(\d[\d.]*)", text) for text in (needs[0], allows[1] if allows else "")]
    floors = [as_version(match[1]) if match else None for match in lowest]
    too_old = floors[0] and (not floors[1] or floors[1] < floors[0])
    return Finding("python-too-old" if too_old else "python-too-new", "error", name, message, fixes)


def _requirement(text: str, origin: str) -> Requirement | None:
    try:
        parsed = Parsed(text)
    except InvalidRequirement:
        return None
    return Requirement(canonicalize_name(parsed.name), parsed.specifier, frozenset(parsed.extras), origin=origin)


def _cause_finding(subject: str, who: str, cause: Cause, causes: Sequence[Cause], fixes: Sequence[str]) -> Finding:
    start = "The log came from" if len(causes) == 1 else "This is the cause if the log came from"
    message = f"{who} {cause.mismatch.needs}\n{start} {describe(cause.machines)}."
    if len(_commands(causes)) > 1:
        message += f"\nTo check, run {_commands([cause])[0]} on that machine."
    return Finding(cause.mismatch.code, "error", subject, message, tuple(fixes))


def _target_change(cause: Cause) -> str:
    return f"{change_words(cause.mismatch, cause.machines[0].target)} (not tried)"


def _telling_apart(causes: Sequence[Cause], subject: str) -> str:
    return (
        f"{len(causes)} causes fit the log. To tell them apart, run {join_words(_commands(causes))} on that machine, "
        f"or `envkit explain {shlex.quote(subject)}` there."
    )


def _commands(causes: Sequence[Cause]) -> list[str]:
    return list(dict.fromkeys(f"`{_TELLING_COMMANDS.get(cause.mismatch.code, _SHOW_PYTHON)}`" for cause in causes))


def _network_finding(code: str, words: str) -> Finding:
    fix = _NETWORK_FIXES.get(code, "check that machine's network, proxy and index address, and try again")
    message = f"the installer could not read the index, so the log says nothing of the packages\nThe log: {words}"
    return Finding(code, "error", "log", message, (f"{fix} (not tried)",))


def _other_index(line: Requirement, listed: Collection[Version]) -> Finding:
    """No machine would miss the requirement on envkit's index, so pip saw another one, or an earlier day's."""
    if not listed:
        message = (
            f"pip found no release of {line.name} at all, but the index that envkit asks has one for that machine\n"
            "Either pip could not reach its index, or it was pointed at another, or the log predates the release."
        )
        fix = "on that machine, see `python -m pip config debug`, and install again with -v (not tried)"
        return Finding("undetermined", "error", line.name, message, (fix,))
    message = (
        f"{line.located} was not on the index that pip asked, whose newest release was {max(listed)}\n"
        "The index that envkit asks has it: pip used a mirror that is behind, or the log predates the release."
    )
    fix = "refresh the mirror, or check pip's --index-url with `python -m pip config debug` (not tried)"
    return Finding("no-such-version", "error", line.name, message, (fix,))
