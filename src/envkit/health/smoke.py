"""The diagnosis of a smoke test: of the imports, and of a command that failed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from envkit._faults.causes import Cause, Kind
from envkit._faults.evidence import module_at
from envkit._faults.tracebacks import read_chains
from envkit._model.report import Finding
from envkit._transport.routes import HERE
from envkit.health.examination import IMPORT_SECONDS, examine
from envkit.health.verdicts import SpecReader, causes_of, import_findings


def check_imports(
    python: str,
    environ: Mapping[str, str],
    modules: Sequence[str],
    limit: float | None,
    read_spec: SpecReader,
    on_base: bool = False,
) -> list[Finding] | str:
    """Import `modules` and the packages that nothing else requires, and return what went wrong.

    A string is the reason that there is no answer, as when the `limit` of seconds has passed. `on_base`, only
    those of the base's packages count that the spec names.
    """
    # A container holds much that the job never loads, and some of it is always broken.
    spec = read_spec() if on_base else None
    asked = [*(one.name for one in spec.requirements), *(spec.lock.pins if spec.lock else ())] if spec else []
    seconds = limit or IMPORT_SECONDS
    found = examine([HERE], python, modules, asked=asked, seconds=seconds, limit=limit, environ=environ)[HERE.name]
    return found if isinstance(found, str) else import_findings(found.imports, read_spec, modules)


def command_cause(
    python: str, environ: Mapping[str, str], output: str, status: int, seconds: float, read_spec: SpecReader
) -> Cause | None:
    """Why a command in an environment ended with `status`, if a package, the Python or a library is to blame."""
    if status > 0 and not output.strip():
        return None
    chain = (read_chains(output) or [[]])[-1]
    importing = [module_at(frame.path) for each in chain[-1:] for frame in each.frames if frame.function == "<module>"]
    modules = [module for module in importing if module and all(map(str.isidentifier, module.split(".")))][:1]
    # The command is not run twice, but an import is, where the loader may have more to say.
    if status > 0 and ".so" not in output and not any(map(environ.get, ("LD_LIBRARY_PATH", "LD_PRELOAD"))):
        modules = []
    modules = [module for module in modules if not module.endswith("__main__")]
    found = examine([HERE], python, modules, roots=False, output=output, limit=seconds, environ=environ)[HERE.name]
    if isinstance(found, str):
        return None
    evidence = replace(found.command, ending="signal" if status < 0 else "failed", status=status)
    for again in found.imports.values():
        if again.ending == evidence.ending and chain[-1].headline in again.output:
            evidence = replace(evidence, loader=again.loader)
    cause = causes_of({"": evidence}, read_spec).get("")
    blameless = cause is None or cause.kind is Kind.UNKNOWN or (cause.kind is Kind.CRASHED and not cause.user)
    return None if blameless else cause
