"""Using an environment that someone else built, if it satisfies the spec, without writing to it."""

import logging
import os
from collections.abc import Sequence

from envkit._conda import installed as conda
from envkit._interpreters import Interpreter, find_interpreter, version_of
from envkit._model import caller
from envkit._model.errors import EnvkitError
from envkit._model.files import StrPath
from envkit._model.report import Finding, log_findings
from envkit._model.spec import Requirement
from envkit._model.target import PythonVersion
from envkit._store.entries import Notes
from envkit._store.inventory import digest_of
from envkit.environments.env import Env
from envkit.environments.installed import Installed, search_path
from envkit.environments.reading import read_request
from envkit.environments.request import Request
from envkit.environments.smoke import run_smoke
from envkit.formats.spec import Spec

logger = logging.getLogger(__name__)

_MOST_REASONS = 10


def adopt(request: Request, candidates: Sequence[StrPath]) -> tuple[Env | None, list[Finding]]:
    """Return the first candidate that serves, if any, and why each one before it did not."""
    reading = read_request(request, quiet=True)  # or else a build after this would say it all again
    spec, added = reading.spec, reading.additions.requirements if reading.additions else ()
    wanted = request.python or spec.python
    version = version_of(wanted or None)
    passed_over: list[Finding] = []
    for candidate in candidates:
        try:
            interpreter = find_interpreter(caller.abspath(caller.expanduser(candidate)))
            notes = Notes([request.store.own("notes", digest_of(str(interpreter.prefix)))])
            env = Env(interpreter.prefix, "prebuilt", python=interpreter.executable, notes=notes)
            reasons = _wrong_python(interpreter, version, spec) or _shortcomings(request, spec, added, interpreter, env)
        except EnvkitError as error:
            if any(finding.code == "timed-out" for finding in error.report.findings):
                raise
            reasons = [_gist(finding) for finding in error.report.findings]
        if not reasons:
            log_findings(logger, spec.findings)
            return env, passed_over
        more = [f"and {len(reasons) - _MOST_REASONS} more"] if len(reasons) > _MOST_REASONS else []
        message = "\n".join([f"passed over {os.fspath(candidate)}", *reasons[:_MOST_REASONS], *more])
        passed_over.append(Finding("prebuilt-unfit", "warning", os.fspath(candidate), message))
        logger.warning("%s", passed_over[-1])
    return None, passed_over


def _gist(finding: Finding) -> str:
    return finding.headline if finding.code == "python-not-found" else finding.message


def _wrong_python(interpreter: Interpreter, wanted: PythonVersion | None, spec: Spec) -> list[str]:
    found, allowed = interpreter.version, spec.requires_python
    if wanted and not wanted.admits(found):
        return [f"it has Python {found}, not {wanted}"]
    if allowed and found.full not in allowed:
        return [f"it has Python {found}, and the spec requires {allowed}"]
    return []


def _shortcomings(
    request: Request, spec: Spec, added: Sequence[Requirement], interpreter: Interpreter, env: Env
) -> list[str]:
    installed, target = Installed(search_path(env), interpreter.target), interpreter.target
    if spec.lock:
        selection = spec.lock.select(
            target.with_python(None) if spec.is_conda else target, extras=spec.extras, groups=spec.groups
        )
        reasons = conda.unlike(interpreter.prefix, selection.conda) if spec.is_conda else []
        reasons += installed.unlike(selection, allow_others=spec.is_conda or bool(added or request.base))
    else:
        reasons = conda.unmet(interpreter.prefix, spec.dependencies_on(target)) if spec.is_conda else []
        imposed = () if spec.is_conda else spec.site_constraints  # conda's packages are not pip's to constrain
        reasons += installed.unmet(spec.requirements, [*spec.constraints, *imposed], spec)
    reasons += installed.unmet(added, ())
    reasons = reasons or installed.damage(request.verify)
    if not reasons and request.smoke:
        state = digest_of(str(env.python), str(interpreter.version), installed.state())
        run_smoke(env, request.smoke, request.deadline, Notes([request.store.own("notes", state)]), request=request)
    return reasons
