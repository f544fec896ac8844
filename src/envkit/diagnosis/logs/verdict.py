"""`explain_log`: the cause of a failure, from pip's or uv's output alone."""

from typing import TYPE_CHECKING

from envkit._index.fetch import fetch_include
from envkit._model.errors import EnvkitError, bad_input
from envkit._model.files import MEGABYTE
from envkit._model.options import SpecOptions
from envkit._model.report import Finding, Report
from envkit._model.target import Target
from envkit._solver.catalog import Catalog
from envkit.diagnosis.logs import wording
from envkit.diagnosis.logs.clues import Told, ancient_python
from envkit.diagnosis.logs.failures import find_failures, network_trouble, plain_text
from envkit.diagnosis.logs.reading import Reading
from envkit.diagnosis.missing import as_version
from envkit.diagnosis.outcome import LISTING_SECONDS
from envkit.formats.loading import site_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

LARGEST_LOG = 50 * MEGABYTE


def explain_log(
    text: str,
    *,
    python: str | None = None,
    platform: str | None = None,
    pip: str | None = None,
    **options: "Unpack[SpecOptions]",
) -> Report:
    """Name the cause of the failures in a log, or the few that fit. Give what you know of the log's machine."""
    if len(text) > LARGEST_LOG:
        raise bad_input("the log", f"larger than the limit of {LARGEST_LOG // MEGABYTE} MB", "pass its last part")
    given = Target(python or "", platform or "", pip)
    told = Told(given.python_version if python else None, given.system if platform else None, as_version(pip))
    log = plain_text(text)
    failures, trouble = find_failures(log), network_trouble(log)
    findings = []
    if trouble and (not failures or any(failure.kind == "not-found" and not failure.listed for failure in failures)):
        findings.append(wording.network(*trouble))
        failures = [failure for failure in failures if failure.kind != "not-found" or failure.listed]
    if not failures and not findings:
        message = "the log holds no failure of pip or uv that envkit knows"
        return Report([Finding("undetermined", "error", "log", message, ("paste all of the installer's output",))])
    if old := ancient_python(log):
        message = f"the log came from Python {old}, which most current releases no longer support"
        fix = "run the install with the Python that you meant, as in `python3.11 -m pip install` (not tried)"
        return Report([*findings, Finding("python-too-old", "error", "log", message, (fix,))])
    site = site_spec(fetch=fetch_include, **options)
    with Catalog(site.indexes, max_age=LISTING_SECONDS) as cached, Catalog(site.indexes) as fresh:
        reading = Reading(log, told, site, cached, fresh)
        for failure in failures:
            try:
                findings += reading.explain(failure)
            except EnvkitError as error:
                findings += error.report.findings
    return Report(findings, "\n".join(dict.fromkeys(reading.remarks)))
