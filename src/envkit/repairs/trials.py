"""One trial: build a solution in a scratch folder, import what it names, and run the smoke commands."""

import contextlib
import dataclasses
import logging
import os
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from envkit._faults import reporting
from envkit._faults.causes import Cause, Kind
from envkit._faults.runs import judge_run
from envkit._interpreters import Interpreter
from envkit._model import caller
from envkit._model.errors import EnvkitError, failure
from envkit._model.options import InstallOptions
from envkit._model.report import Finding
from envkit._model.supervisor import Supervisor
from envkit._model.target import Target
from envkit._model.text import join_some
from envkit._model.threads import Pool
from envkit._store.locking import Deadline
from envkit._transport.routes import HERE
from envkit._uv.builds.backend import Builder, BuildError, concurrent_builds
from envkit._uv.installer import Installer, built_package, wheel_name
from envkit._uv.venvs import uninstall
from envkit.compatibility.packages import known_twins
from envkit.environments.building import build
from envkit.environments.env import Env
from envkit.environments.plan import Plan, make_plan
from envkit.environments.smoke import execute
from envkit.formats.lock import Lock
from envkit.formats.spec import Spec
from envkit.health.examination import examine
from envkit.health.smoke import command_cause
from envkit.health.verdicts import last_lines

logger = logging.getLogger(__name__)

_DIAGNOSIS_SECONDS = 120


class Stage(IntEnum):
    RESOLVE = 0
    BUILD = 1
    RUN = 2


class Check(NamedTuple):
    """`action` is `resolve`, `build` or `install` (a package), `import` (a module) or `run` (a command)."""

    action: str
    subject: str

    def __str__(self) -> str:
        return f"`{self.subject}`" if self.action == "run" else f"{self.action} {self.subject}"


class Fault(NamedTuple):
    check: Check
    finding: Finding
    cause: Cause | None = None

    @property
    def signature(self) -> tuple[object, ...]:
        """The same for one fault in any trial, whatever versions and paths its message has."""
        cause = self.cause
        if cause is None:
            return self.check, None
        detail = cause.sought or (cause.error[:40] if self.check.action != "build" else "")
        return self.check, cause.kind, cause.culprit, detail


@dataclass(frozen=True)
class Outcome:
    """How far a trial came. `twins` are the sets of packages that overwrite each other's code."""

    stage: Stage
    faults: Sequence[Fault] = ()
    passed: frozenset[Check] = frozenset()
    twins: Sequence[tuple[str, ...]] = ()

    @property
    def runs(self) -> bool:
        return not self.faults

    @property
    def imported(self) -> list[str]:
        return sorted(check.subject for check in self.passed if check.action == "import")


def failed_build(error: EnvkitError) -> Fault:
    """Raises `error` again if it means that envkit could not find out, or that the machine is at fault."""
    finding = error.report.findings[0]
    if error.report.exit_status != 1 or finding.code in ("disk-full", "store-unwritable", "hash-mismatch"):
        raise error
    for inner in (error, error.__context__):  # reading metadata adds a fix to the error of its build
        if isinstance(inner, BuildError):
            return Fault(Check("build", inner.package or finding.subject), inner.report.findings[0], inner.cause)
    return Fault(Check("build", finding.subject.partition("==")[0]), finding)


class Bench:
    """Runs trials for one Python in `folder`. Each trial installs only what differs from the one before."""

    def __init__(
        self, folder: str, python: Interpreter | Target, smoke: Sequence[Sequence[str]], deadline: Deadline
    ) -> None:
        self._folder, self._python, self._smoke, self._deadline = os.path.join(folder, "env"), python, smoke, deadline
        self._installed: Plan | None = None
        self._outcomes: dict[object, Outcome] = {}
        self._unbuildable: dict[object, Fault] = {}
        self.count = 0

    def run(
        self, lock: Lock, spec: Spec, named: Sequence[str], only: Collection[Check] = (), note: str = ""
    ) -> Outcome:
        """Try a lock, with every check or `only` these. The same packages are never tried twice."""
        plan = make_plan(lock, spec, self._python, InstallOptions())
        whole, partial = (plan.key(()),), (plan.key(()), *sorted(only))
        if known := self._outcomes.get(whole) or self._outcomes.get(partial):
            return known
        self.count += 1
        logger.info("Trial %d: %s", self.count, note or "as it is", extra={"lasting": True})
        self._deadline.begin("installing")
        try:
            faults = self._build_sources(plan)
            if not faults:
                self._install(plan)
        except EnvkitError as error:
            faults = [failed_build(error)]
        outcome = Outcome(Stage.BUILD, faults) if faults else self._check(named, only)
        self._outcomes[partial] = outcome
        if failing := [str(fault.check) for fault in outcome.faults]:
            logger.info("  fails: %s", join_some(failing, 4), extra={"lasting": True})
        return outcome

    def forget_installed(self) -> None:
        """Another bench has used the folder."""
        self._installed = None

    def _build_sources(self, plan: Plan) -> list[Fault]:
        """Build them before anything is installed, so that a failure costs no download. The first ends the others."""
        builds = plan.settings.builds
        isolated = (one for one in plan.sources() if builds.recipe(one.name).isolated and not one.directory)
        sources = [one for one in isolated if one.name not in builds.isolation_optional]
        if not isinstance(self._python, Interpreter) or not sources:
            return []
        keys = [(one.name, one.version, builds.recipe(one.name)) for one in sources]
        if known := [self._unbuildable[key] for key in keys if key in self._unbuildable]:
            return known
        builder = Builder(self._python.executable, plan.settings)
        with caller.Call(supervisor=Supervisor(caller.current().supervisor)):
            pool = Pool(concurrent_builds())
            futures = [pool.submit(built_package, one, builder) for one in sources]
            pool.shutdown(wait=False)
            for key, future in zip(keys, futures, strict=True):  # in order, so that the answer is the same each time
                try:
                    future.result()
                except EnvkitError as error:
                    return [self._unbuildable.setdefault(key, failed_build(error))]
        return []

    def _install(self, plan: Plan) -> None:
        before, self._installed = self._installed, None
        if before is None or not _can_follow(plan, before):
            build(plan, self._folder)
        else:
            gone = [one.name for one in before.packages if one not in plan.packages]
            if gone:
                uninstall(self._folder, gone)
            if new := [one for one in plan.packages if one not in before.packages]:
                Installer(self._folder, plan.settings).install(new)
        self._installed = plan

    def _check(self, named: Sequence[str], only: Collection[Check]) -> Outcome:
        env, faults, passed = Env(self._folder, "built"), list[Fault](), set[Check]()
        python, environ, twins = str(env.python), env.environ(), list[tuple[str, ...]]()
        modules = [check.subject for check in only if check.action == "import"]
        if modules or not only:
            limit = self._deadline.remaining("importing the packages")
            named = () if only else named
            found = examine([HERE], python, modules, roots=not only, named=named, limit=limit, environ=environ)[
                HERE.name
            ]
            self._deadline.remaining("importing the packages")
            if isinstance(found, str):
                raise failure("probe-failed", python, f"could not run the imports: {found}")
            twins = [names for names, files in found.clashes.items() if any(files.values())]
            for module, evidence in found.imports.items():
                check, cause = Check("import", module), None if evidence.ending == "passed" else judge_run(evidence)
                if evidence.ending == "passed":
                    passed.add(check)
                elif cause and cause.kind is not Kind.NEEDS_SETUP:
                    finding = self._finding(f"{module} does not import: ", cause, evidence.output)
                    faults.append(Fault(check, finding, cause))
        # A command would only meet the same faults again.
        for command in () if faults else self._smoke:
            check = Check("run", shlex.join(command))
            if not only or check in only:
                faults += filter(None, [fault := self._command(env, command, check)])
                passed |= set() if fault else {check}
        if twins:
            self._installed = None  # taking out one of them would take the other's files too
        return Outcome(Stage.RUN, faults, frozenset(passed), twins)

    def _command(self, env: Env, command: Sequence[str], check: Check) -> Fault | None:
        try:
            status, output = execute(env, command, self._deadline)
        except EnvkitError as error:
            if error.report.findings[0].code != "smoke-failed":
                raise
            return Fault(check, dataclasses.replace(error.report.findings[0], fixes=()))
        if not status:
            return None
        cause = None
        with contextlib.suppress(EnvkitError):
            cause = command_cause(str(env.python), env.environ(), output, status, _DIAGNOSIS_SECONDS, lambda: None)
        if cause:
            return Fault(check, self._finding(f"{check} fails: ", cause, output), cause)
        message = f"{check} fails with status {status}\n{self._tail(output)}".strip()
        last = self._tail(output).rpartition("\n")[2]
        return Fault(
            check, Finding("smoke-failed", "error", check.subject, message), Cause(Kind.UNKNOWN, "", error=last)
        )

    def _finding(self, lead: str, cause: Cause, output: str) -> Finding:
        error = self._tail(output if cause.kind is Kind.UNKNOWN else cause.error)
        return reporting.finding(dataclasses.replace(cause, error=error), lead)

    def _tail(self, output: str) -> str:
        """The scratch folder has another name each time, and is gone when the user reads this."""
        return last_lines(output.replace(self._folder, "ENV"))


def _can_follow(plan: Plan, before: Plan) -> bool:
    """Whether swapping the packages that differ gives what a fresh build would."""
    names = {package.name for package in (*plan.packages, *before.packages)}
    builds = plan.settings.builds
    return (
        plan.backend.identity() == before.backend.identity()
        and not any(names.intersection(known_twins(name)) for name in names)
        and all(wheel_name(one) or builds.recipe(one.name).isolated for one in plan.packages)
        and (builds == before.settings.builds or not plan.sources())
    )
