import os
import signal
import socket
from pathlib import Path

import pytest

from envkit import fingerprint
from envkit.integrations.batch import check_gpus
from tests.fingerprints.environments import Venv, usual_wheels
from tests.support.machine import codes, envkit

HOST = socket.gethostname()
LOOSE, BLIND, FINE = ["gpu-not-confined"], ["gpu-not-visible"], []

BATCH = {"SLURM_JOB_GPUS": "2,3", "SLURMD_NODENAME": "n1"}
STEP = {"SLURM_STEP_GPUS": "4,5,6,7", "SLURM_STEP_ID": "0", "SLURM_JOB_GPUS": "0", "SLURM_NTASKS": "2"}
CONDOR = {"_CONDOR_JOB_AD": "RequestGPUs = 2\r\n", "_CONDOR_MACHINE_AD": 'AssignedGPUs = "CUDA0, CUDA3"\nTotalGPUs = 4'}
MISNAMED = {"_CONDOR_JOB_AD": "Requestgpu = 1", "_CONDOR_MACHINE_AD": "Totalgpu = 4\ngpu = 1"}
PBS = {"PBS_GPUFILE": f"{HOST}-gpu0\n{HOST}-gpu1\nother-gpu0\nother-gpu1\nother-gpu2\n"}


def job(variables, visible):
    """The variables of a job; those that name a file are given its text."""
    environ = dict(variables) if visible is None else {**variables, "CUDA_VISIBLE_DEVICES": visible}
    for name in [name for name in environ if name.endswith(("_AD", "FILE"))]:
        Path(name).write_text(environ[name])
        environ[name] = name
    return environ


@pytest.mark.parametrize(
    ("variables", "visible", "expected"),
    [
        ({}, None, FINE),
        ({}, "0,1", FINE),
        ({"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1"}, None, FINE),
        (BATCH, "0,1", FINE),
        (BATCH, "GPU-8932f937-d72c,MIG-GPU-1f/1/0", FINE),
        (BATCH, None, LOOSE),
        (BATCH, "0,1,2,3", LOOSE),
        (BATCH, "0", BLIND),
        (BATCH, "", BLIND),
        (BATCH, "0,-1,1", BLIND),
        (BATCH, "NoDevFiles", BLIND),
        ({**BATCH, "ROCR_VISIBLE_DEVICES": "0,1"}, None, FINE),
        ({**BATCH, "OMPI_COMM_WORLD_LOCAL_RANK": "1"}, "1", FINE),
        ({**BATCH, "SLURM_STEP_ID": "0"}, None, FINE),  # srun --gres=none
        (STEP, "0", FINE),
        (STEP, "0,1,2,3", FINE),
        (STEP, "", BLIND),
        (STEP, None, LOOSE),
        ({**STEP, "SLURM_NTASKS": "1"}, "0", BLIND),
        ({**STEP, "SLURM_GPUS_PER_TASK": "a100:2"}, "0", BLIND),
        ({**STEP, "SLURM_GPUS_PER_TASK": "2", "SLURM_GPU_BIND": "single:1"}, "0", FINE),
        ({"SLURM_JOB_ID": "7", "SLURM_GPUS": "2"}, None, FINE),  # salloc's shell
        ({"SLURMD_NODENAME": "n1", "SLURM_GPUS_PER_NODE": "a100:2"}, None, FINE),  # inherited
        ({"SLURMD_NODENAME": "n1", "SLURM_GPUS": "2"}, None, FINE),
        ({"SLURMD_NODENAME": "n1", "SLURM_GPUS_ON_NODE": "2"}, None, LOOSE),
        (CONDOR, "0,3", FINE),
        (CONDOR, None, LOOSE),
        (CONDOR, "0,1,2", LOOSE),
        (CONDOR, "10000", BLIND),
        ({**CONDOR, "SLURM_JOB_GPUS": "0,1,2,3"}, "0,3", FINE),
        ({**CONDOR, "_CONDOR_JOB_AD": "RequestGPUs = ifThenElse(x, 2, 1)"}, "0,3", FINE),
        ({"_CONDOR_AssignedGPUs": "GPU-6a96bd13"}, "GPU-6a96bd13", FINE),
        ({"_CONDOR_AssignedGPUs": "10000", "_CONDOR_JOB_AD": "RequestGPUs = 0"}, "10000", FINE),
        ({"_CONDOR_JOB_AD": "requestgpus=1"}, None, LOOSE),
        (MISNAMED, None, LOOSE),
        ({**MISNAMED, "_CONDOR_JOB_AD": "RequestCpus = 1"}, None, ["gpu-misnamed"]),
        (PBS, "0,1", FINE),
        (PBS, None, LOOSE),
        (PBS, "0,1,2", LOOSE),
        (PBS, "0", BLIND),
        ({"PBS_GPUFILE": "alias-gpu0\n"}, "3", FINE),
        ({"PBS_GPUFILE": "other-gpu0\n", "PBS_NODEFILE": f"{HOST}\nother\n"}, None, FINE),
        ({"PBS_GPUFILE": ""}, None, FINE),
    ],
)
def test_gpus(variables, visible, expected):
    report = check_gpus(job(variables, visible))
    assert codes(report) == expected
    assert report.ok == (expected not in (LOOSE, BLIND))


@pytest.fixture
def venv(isolated_settings):
    venv = Venv("env", *usual_wheels())
    fingerprint(venv).write("head.json")
    return venv


def guard(venv, *command, flags=(), **variables):
    return envkit("guard", "head.json", "--python", venv, *flags, "--", *command, env={**os.environ, **variables})


def test_becomes_the_command(venv):
    result = guard(venv, "sh", "-c", 'echo "$1" $PPID; exit 7', "sh", "--strict $(x)")
    assert (result.returncode, result.stdout, result.stderr) == (7, f"--strict $(x) {os.getpid()}\n", "")
    assert guard(venv, "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


def test_refuses_a_drifted_environment(venv):
    venv.write("alpha/core.py", "edited")
    result = guard(venv, "touch", "started")
    assert (result.returncode, result.stdout, Path("started").exists()) == (78, "", False)
    assert "alpha/core.py" in result.stderr


def test_warnings_stop_it_only_if_strict(venv):
    result = guard(venv, "true", PYTHONHASHSEED="3")
    assert (result.returncode, "warning[env-var]" in result.stderr) == (0, True)
    assert guard(venv, "true", flags=["--strict"], PYTHONHASHSEED="3").returncode == 78


def test_tells_htcondor_why(venv):
    variables = {**job(MISNAMED, None), "_CONDOR_WRAPPER_ERROR_FILE": "reason"}
    assert guard(venv, "true", flags=["--ignore", "gpu-not-confined"], **variables).returncode == 0
    assert not Path("reason").exists()
    assert guard(venv, "true", **variables).returncode == 78
    assert "named `gpu`" in Path("reason").read_text()
    Path("head.json").unlink()
    assert guard(venv, "true", **variables).returncode == 78
    assert "head.json: cannot read it" in Path("reason").read_text()


def test_a_jobs_own_pythonpath_is_not_blamed_on_the_machine(venv):
    Path("mine").mkdir()
    Path("mine/extra.py").touch()
    variables = {"_CONDOR_WRAPPER_ERROR_FILE": "reason", "PYTHONPATH": str(Path("mine").absolute())}
    result = guard(venv, "true", **variables)
    assert (result.returncode, "stray-file" in result.stderr, Path("reason").exists()) == (78, True, False)


@pytest.mark.parametrize(
    ("variables", "status"),
    [
        ({"_CONDOR_MACHINE_AD": "TotalCpus = 8\nCpus = 2\n"}, 0),
        ({"_CONDOR_MACHINE_AD": "TotalCpus = 2\nCpus = 1\n"}, 78),
        ({"PBS_JOBID": "7.head", "NCPUS": "2"}, 0),
    ],
)
def test_thread_counts_that_the_scheduler_set_are_no_drift(venv, variables, status):
    result = guard(venv, "true", flags=["--strict"], **job(variables, None), OMP_NUM_THREADS="2")
    assert (result.returncode, "OMP_NUM_THREADS" in result.stderr) == (status, bool(status)), result.stderr
