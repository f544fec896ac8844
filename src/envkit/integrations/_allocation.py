"""How many GPUs a scheduler gave this process. Only counts are read: ids may be renumbered, or be UUIDs."""

import re
import socket
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from envkit._model.errors import InputError
from envkit._model.files import MEGABYTE, read_text
from envkit._model.text import counted

Variables = Mapping[str, str]

_NO_DEVICE = ("", "10000", "nodevfiles", "none", "void", "undefined")
_RANKS = ("LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "PMI_RANK", "PMIX_RANK")


class Allocation(NamedTuple):
    """A healthy process sees from `least` to `most` GPUs. `misnamed` is HTCondor's resource, if it is not `GPUs`."""

    scheduler: str
    least: int
    most: int
    story: str
    misnamed: str | None = None


def allocation(environ: Variables) -> Allocation | None:
    # HTCondor first: its pilots run inside Slurm and PBS jobs, and share out those jobs' GPUs.
    job = _htcondor(environ) or _slurm(environ) or _pbs(environ)
    if job and any(name in environ for name in _RANKS):  # each rank may be bound to one GPU
        return job._replace(least=min(job.least, 1))
    return job


def devices(ids: str) -> list[str]:
    """The GPUs in a list of ids. Like CUDA, stop at the first that names none."""
    found = []
    for device in (part.strip() for part in ids.strip('"').split(",")):
        if device.lower() in _NO_DEVICE or device.startswith("-"):
            break
        found.append(device)
    return found


def _htcondor(environ: Variables) -> Allocation | None:
    job, machine = _ad(environ.get("_CONDOR_JOB_AD")), _ad(environ.get("_CONDOR_MACHINE_AD"))
    if not (job or machine or "_CONDOR_AssignedGPUs" in environ):
        return None
    misnamed = "gpu" if "totalgpu" in machine and not _number(machine.get("totalgpus")) else None
    requested = _number(job.get("requestgpus")) or _number(job.get("requestgpu"))
    ids = environ.get("_CONDOR_AssignedGPUs") or machine.get("assignedgpus") or machine.get("assignedgpu") or ""
    assigned = len(devices(ids))
    deeds = [f"requested {counted(requested, 'GPU')}"] if requested else []
    story = " and ".join([*deeds, f"was assigned {counted(assigned, 'GPU') if assigned else 'none'}"])
    return Allocation("HTCondor", requested or assigned, assigned or requested, f"this HTCondor job {story}", misnamed)


def _slurm(environ: Variables) -> Allocation | None:
    in_step = "SLURM_STEP_GPUS" in environ or "SLURM_STEP_ID" in environ
    # In a step, SLURM_JOB_GPUS is left over from the batch script, which may have run on another node.
    share = len(devices(environ.get("SLURM_STEP_GPUS" if in_step else "SLURM_JOB_GPUS", "")))
    # Requests such as SLURM_GPUS_PER_NODE prove nothing: a job inherits those of the job or shell that submitted it.
    share = share or _number(environ.get("SLURM_GPUS_ON_NODE"))
    if not share:
        return None
    tasks = environ.get("SLURM_STEP_NUM_TASKS") or environ.get("SLURM_NTASKS") or ("unknown" if in_step else "1")
    binding = environ.get("SLURM_GPU_BIND") or environ.get("SLURM_TRES_BIND")
    per_task = _number(environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2])
    if per_task and (not binding or "per_task" in binding):
        least = min(per_task, share)
    else:
        least = share if tasks == "1" and not binding else 1
    return Allocation("Slurm", least, share, f"this Slurm job was assigned {counted(share, 'GPU')} on this node")


def _pbs(environ: Variables) -> Allocation | None:
    lines = set(_text(environ.get("PBS_GPUFILE")).split())  # `node7-gpu0`, for every node of the job
    by_host = Counter(re.sub(r"(^|[-/:])(gpu)?\d+$", "", line).partition(".")[0] for line in lines)
    if not by_host:
        return None
    host, nodes = socket.gethostname().partition(".")[0], _hosts(environ.get("PBS_NODEFILE"))
    if host in by_host:
        least = most = by_host[host]
    elif host in nodes and by_host.keys() <= nodes:  # the job's GPUs are all on its other nodes
        return None
    else:  # PBS knows this node by another name
        least, most = min(by_host.values()), max(by_host.values())
    return Allocation("PBS", least, most, f"this PBS job was assigned {counted(most, 'GPU')} on this node")


def _hosts(path: str | None) -> set[str]:
    return {line.partition(".")[0] for line in _text(path).split()}


def _ad(path: str | None) -> dict[str, str]:
    """A ClassAd of `Name = value` lines. Its names ignore case."""
    lines = (line.partition("=") for line in _text(path).split("\n"))
    return {name.strip().lower(): value.strip() for name, equals, value in lines if equals}


def _text(path: str | None) -> str:
    try:
        return read_text(path, limit=16 * MEGABYTE) if path else ""
    except InputError:  # a container may have the variable without the file
        return ""


def _number(text: str | None) -> int:
    """Zero for what is absent, or is an expression."""
    match = re.fullmatch(r"([0-9]{1,6})(\.0*)?", (text or "").strip())
    return int(match[1]) if match else 0
