"""The checks at the start of a Slurm, HTCondor or PBS job: the right environment, and the right GPUs."""

import os
from collections.abc import Iterable, Mapping

from envkit._model.files import StrPath
from envkit._model.report import Finding, Report
from envkit.environments.comparing import Expected, compare_workers, fingerprint, ignored_codes, load_expected
from envkit.integrations._allocation import Allocation, allocation, devices

__all__ = ["check_gpus", "check_job"]

# A scheduler names AMD's and Intel's GPUs in these, and may then leave CUDA's unset.
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


def check_job(
    expected: Expected,
    *,
    python: StrPath | None = None,
    quick: bool = False,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """Check what `envkit guard` checks: an environment against `expected`, and this job's GPUs.

    Args:
        expected: A fingerprint or a lock, the file of either, or an environment.
        python: The environment to check, as a version, an interpreter or a folder. The default is the running one.
        quick: Trust the installer's records, and so miss a file that was edited inside a package.
        strict: Make the comparison's warnings errors.
        ignore: Codes of findings to leave out.

    Raises:
        InputError: `expected` cannot be read.
        EnvkitError: `python` is not found, or does not answer.

    Example:
        >>> check_job("head.json").raise_for_errors()  # doctest: +SKIP
    """
    head, ignored = load_expected(expected, quick=quick), ignored_codes(ignore)
    here = fingerprint(python, quick=quick)
    report = compare_workers(head, {here.context["host"]: here}, strict=strict, ignore=ignored)
    gpus = [finding for finding in check_gpus().findings if finding.code not in ignored]
    summary = report.summary if Report(gpus).ok else f"the job's GPUs are not as they should be; {report.summary}"
    if python is None and not report.ok:
        summary += f"\nThis was envkit's own environment, {here.context['machine']['prefix']}; --python names another."
    return Report([*gpus, *report.findings], summary, report.details)


def check_gpus(environ: Mapping[str, str] | None = None) -> Report:
    """Compare the number of GPUs that the scheduler gave this job with the number that it sees.

    Args:
        environ: The job's variables. The default is this process's.

    Returns:
        A report with `gpu-not-visible`, `gpu-not-confined` or `gpu-misnamed`, or an empty one, as outside any job.

    Example:
        >>> check_gpus({"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": "0"}).findings[0].code
        'gpu-not-visible'
    """
    environ = os.environ if environ is None else environ
    job = allocation(environ)
    if job is None:
        return Report()
    name = next((name for name in _VISIBLE if name in environ), _VISIBLE[0])
    if job.most and (finding := _mismatch(job, name, environ.get(name))):
        return Report([finding])
    if job.misnamed:
        return Report([Finding("gpu-misnamed", "info", job.misnamed, _misnamed(job), (_rename(job),))])
    return Report()


def _mismatch(job: Allocation, name: str, value: str | None) -> Finding | None:
    seen = devices(value or "")
    facts = f"\n{_misnamed(job)}" if job.misnamed else ""
    fixes = [_rename(job)] if job.misnamed else []
    fixes.append(f"leave {name} as {job.scheduler} sets it: look in the job script, start-up files and container flags")
    if value is None:
        message = f"{job.story}, but {name} is unset, so it may use GPUs that belong to other jobs{facts}"
        fixes.append(f"or ask the administrator to have {job.scheduler} set it")
        return Finding("gpu-not-confined", "error", name, message, tuple(fixes))
    message = f"{job.story}, but it sees {len(set(seen))}: {name}={value!r}{facts}"
    if len(set(seen)) > job.most:
        return Finding("gpu-not-confined", "error", name, message, tuple(fixes))
    if len(seen) < job.least:
        return Finding("gpu-not-visible", "error", name, message, tuple(fixes))
    return None


def _misnamed(job: Allocation) -> str:
    return f"this machine's resource is named `{job.misnamed}`; HTCondor sets CUDA_VISIBLE_DEVICES only for `GPUs`"


def _rename(job: Allocation) -> str:
    return (
        f"replace MACHINE_RESOURCE_{job.misnamed} with `use feature : GPUs` in the machine's configuration,"
        " and submit with request_gpus"
    )
