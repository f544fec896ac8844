import json
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.clusters.recipes import EXAMPLES, SCRIPTS, TRAIN, errors, search_path
from tests.support.machine import envkit
from tests.support.nodes import make_environment, repack, require_installed
from tests.support.packages import make_wheel
from tests.support.slurm import NODE_ENVIRONMENT, Slurm

pytestmark = pytest.mark.integration

ON_NODES = search_path(NODE_ENVIRONMENT / "bin")


@pytest.fixture(scope="module")
def head(loopback_only, tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("head") / "env", tiny="1.0")


@pytest.fixture(scope="module")
def slurm(head, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    versions = {"same": "1.0", "other": "2.0"}
    nodes = {name: make_environment(folder / name, tiny=tiny).parents[1] for name, tiny in versions.items()}
    with Slurm(folder, nodes) as slurm:
        yield slurm


@pytest.fixture
def submit(slurm, head):
    Path("train.py").write_text(TRAIN)
    assert envkit("fingerprint", "--python", head, "-o", "head.json").returncode == 0

    def submit(*arguments, **variables):
        """The job's status and output. `sbatch --wait` would ask only every few seconds."""
        result = slurm.run("sbatch", "--parsable", "-o", "job.out", *arguments, PATH=ON_NODES, **variables)
        assert result.returncode == 0, result.stderr
        job = result.stdout.strip()
        slurm.wait_for(lambda: not slurm.run("squeue", "-h", "-j", job).stdout)
        status = slurm.run("scontrol", "show", "job", job).stdout.partition(" ExitCode=")[2].partition(":")[0]
        return int(status), Path("job.out").read_text()

    return submit


def test_one_srun_brings_an_answer_from_each_node(slurm, head):
    result = slurm.run(SCRIPTS / "envkit", "compare", head, "--via", "srun -N2", "--json", PATH=ON_NODES)
    assert (result.returncode, list(errors(result))) == (1, ["package-version"])
    assert "other" in errors(result)["package-version"]
    assert "same" in result.stdout


def test_an_allocation_that_slurm_refuses_is_no_match(slurm, head):
    result = slurm.run(SCRIPTS / "envkit", "compare", head, "--via", "srun -p absent", "--json", PATH=ON_NODES)
    assert result.returncode == 3
    assert "partition" in errors(result)["worker-unreachable"]


def test_the_run_script_gives_every_node_the_locked_environment(submit):
    make_wheel("wheels", "tiny", "3.0")
    Path("requirements.txt").write_text("tiny\n")
    assert envkit("lock", "requirements.txt", "--no-index", "-f", "wheels", "-o", "pylock.toml").returncode == 0
    status, output = submit(EXAMPLES / "slurm-run.sbatch", "two words")
    assert (status, output.count("trained with tiny 3.0 on 0 ['two words']")) == (0, 2), output


def test_the_guard_script_starts_only_on_a_node_that_matches(submit):
    status, output = submit("-w", "same", EXAMPLES / "slurm-guard.sbatch")
    assert (status, "trained with tiny 1.0 on 0" in output) == (0, True), output
    status, output = submit("-w", "other", EXAMPLES / "slurm-guard.sbatch")
    assert (status, "error[package-version]" in output, "trained" in output) == (78, True, False), output


@pytest.mark.parametrize(("change", "code"), [("=", "gpu-not-visible"), ("=0,1", "gpu-not-confined")])
def test_guard_holds_a_step_to_the_gpus_that_slurm_gave_it(slurm, head, change, code):
    guard = ["envkit", "guard", head, "--python", head, "--", "true"]
    assert slurm.run("srun", "--gres=gpu:1", *guard, PATH=ON_NODES).returncode == 0
    result = slurm.run("srun", "--gres=gpu:1", "env", f"CUDA_VISIBLE_DEVICES{change}", *guard, PATH=ON_NODES)
    assert (result.returncode, f"error[{code}]" in result.stderr) == (78, True), result.stderr


def test_a_job_without_gpus_may_be_submitted_from_one_with_them(slurm, submit, head):
    assert submit("--gpus-per-node=1", "--wrap", "env > parent.env")[0] == 0
    lines = (line.partition("=") for line in Path("parent.env").read_text().splitlines())
    inherited = {name: value for name, _, value in lines if "GPU" in name or "VISIBLE" in name}
    assert inherited["SLURM_GPUS_PER_NODE"] == "1"
    status, output = submit("--wrap", f"env | grep GPU; envkit guard {head} --python {head} -- true", **inherited)
    assert status == 0, output


def test_dask_jobqueue_starts_its_workers_in_the_environment(slurm, tmp_path):
    require_installed("distributed", "dask-jobqueue")
    repack(tmp_path / "wheels", "distributed")
    Path("requirements.txt").write_text(f"--no-index\n-f wheels\ndistributed=={version('distributed')}\n")
    store = tmp_path / "it's a $store"
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    result = slurm.run(
        SCRIPTS / "python",
        EXAMPLES / "dask_on_slurm.py",
        ENVKIT_STORE=store,
        DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS=repr(options),
    )
    assert result.returncode == 0, result.stderr
    assert (
        result.stdout.strip()
        == json.loads(envkit("ensure", "requirements.txt", "--store", store, "--json").stdout)["path"]
    )
