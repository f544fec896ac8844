"""The HTCondor and PBS scripts, given the variables and files that those systems give a job."""

import re
import socket
import subprocess
from pathlib import Path

import pytest

from tests.clusters.recipes import EXAMPLES, SCRIPTS, TRAIN, installed_at, search_path
from tests.support.machine import REPOSITORY, envkit
from tests.support.nodes import make_environment
from tests.support.packages import make_wheel

pytestmark = pytest.mark.integration


@pytest.fixture
def site(tmp_path):
    Path("train.py").write_text(TRAIN)
    make_wheel("wheels", "tiny", "3.0")
    Path("requirements.txt").write_text("tiny\n")
    assert envkit("lock", "requirements.txt", "--no-index", "-f", "wheels", "-o", "pylock.toml").returncode == 0
    Path("site/envkit").mkdir(parents=True)
    Path("site/envkit/bin").symlink_to(SCRIPTS)
    return tmp_path / "site"


def htcondor(*command, machine='AssignedGPUs = "CUDA1"', **variables):
    """Run a job as the starter does: with no PATH and no HOME."""
    request = re.search(r"request_gpus = (\d+)", (EXAMPLES / "htcondor.sub").read_text())[1]
    Path(".job.ad").write_text(f'Cmd = "job"\nRequestGPUs = {request}\n')
    Path(".machine.ad").write_text(f"{machine}\n")
    files = {"SCRATCH_DIR": ".", "JOB_AD": ".job.ad", "MACHINE_AD": ".machine.ad"}
    variables |= {f"_CONDOR_{name}": str(Path(path).absolute()) for name, path in files.items()}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_an_htcondor_job_runs_in_the_locked_environment(site):
    job = installed_at(site, re.search(r"executable = (\S+)", (EXAMPLES / "htcondor.sub").read_text())[1])
    result = htcondor(job, "two words", CUDA_VISIBLE_DEVICES="1")
    assert result.stdout == "trained with tiny 3.0 on 1 ['two words']\n", result.stderr

    misnamed = htcondor(job, machine="Totalgpu = 4")
    assert (misnamed.returncode, misnamed.stdout) == (78, "")
    assert "resource is named `gpu`" in misnamed.stderr


def test_the_htcondor_check_prints_attributes_that_a_machine_can_read(site):
    python, check = make_environment(site / "env", tiny="1.0"), installed_at(site, "htcondor-check.sh")
    assert envkit("fingerprint", "--python", python, "-o", site / "head.json").returncode == 0
    assert subprocess.check_output(check, env={}, text=True) == 'EnvkitOK = True\nEnvkitReason = ""\n'

    next(site.glob("env/lib/*/site-packages/tiny/__init__.py")).write_text("__version__ = 'patched'\n")
    printed = subprocess.check_output(check, env={}, text=True)
    assert re.fullmatch(r'EnvkitOK = False\nEnvkitReason = "error\[package-content\]: tiny[^"\n]*"\n', printed)


@pytest.mark.parametrize(("visible", "status"), [("1", 0), ("", 78), ("0,1", 78)])
def test_a_pbs_job_starts_only_with_the_gpus_in_its_file(site, tmp_path, visible, status):
    (site / "gpus").write_text(f"{socket.gethostname()}-gpu1\n")
    variables = {"PBS_O_WORKDIR": tmp_path, "PBS_O_PATH": search_path(), "PBS_GPUFILE": site / "gpus", "HOME": site}
    variables["CUDA_VISIBLE_DEVICES"] = visible
    result = subprocess.run([EXAMPLES / "pbs-job.sh"], env=variables, cwd=site, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert ("trained with tiny 3.0 on 1" in result.stdout) == (status == 0)


@pytest.mark.parametrize("page", ["ssh", "ray", "dask", "spark", "batch", "clearml"])
def test_each_page_shows_its_recipes_as_the_tests_run_them(page):
    text = (REPOSITORY / "docs" / f"{page}.md").read_text(encoding="utf-8")
    shown = re.findall(r"\]\(examples/([^)]+)\).*?\n\n```\w*\n(.*?)```", text, re.DOTALL)
    assert len(shown) == text.count("](examples/") > 0
    for name, code in shown:
        assert code == (EXAMPLES / name).read_text(encoding="utf-8")
