"""The HTCondor recipes, on a real pool."""

import time
from pathlib import Path

import pytest

from envkit.fingerprints.probing import take_fingerprint
from tests.clusters.recipes import EXAMPLES, SCRIPTS, TRAIN, installed_at
from tests.support.htcondor import UNPACKED, Pool, unpack_htcondor
from tests.support.machine import envkit, require
from tests.support.nodes import clean_variables, make_environment
from tests.support.packages import make_wheel

pytestmark = pytest.mark.trial


def test_htcondor_can_be_unpacked():
    """It comes first, since the others have no network."""
    assert (unpack_htcondor() / "usr/sbin/condor_master").is_file()


@pytest.fixture(scope="module")
def site(loopback_only, tmp_path_factory):
    require((UNPACKED / "ready").exists(), "HTCondor has not been unpacked")
    site = tmp_path_factory.mktemp("site")
    (site / "envkit").mkdir()
    (site / "envkit/bin").symlink_to(SCRIPTS)
    python = make_environment(site / "env", tiny="1.0")
    take_fingerprint(python, environ=clean_variables(site / "home")).write(site / "head.json")
    return site


@pytest.fixture(scope="module")
def pool(site, tmp_path_factory):
    installed_at(site, "htcondor-check.sh")
    settings = installed_at(site, "htcondor.conf").read_text().replace("= 5m", "= 2s")
    with Pool(tmp_path_factory.mktemp("pool"), settings) as pool:
        pool.wait_for(lambda: pool.machine("EnvkitOK") == "true")
        yield pool


@pytest.fixture
def project(site):
    Path("train.py").write_text(TRAIN)
    make_wheel("wheels", "tiny", "3.0")
    Path("requirements.txt").write_text(f"--no-index\n-f {Path('wheels').absolute()}\ntiny\n")


def submit_file(executable, arguments):
    Path("job.sub").write_text(
        f"executable = {executable}\narguments = {arguments}\ntransfer_executable = False\n"
        "output = job.out\nerror = job.err\nqueue\n"
    )
    return "job.sub"


def test_a_drifted_machine_takes_no_job_until_it_is_mended(pool, site):
    module = next(site.glob("env/lib/*/site-packages/tiny/__init__.py"))
    sound = module.read_bytes()
    module.write_text("__version__ = 'patched'\n")
    try:
        pool.wait_for(lambda: pool.machine("EnvkitOK") == "false")
        assert pool.machine("EnvkitReason").startswith("error[package-content]: tiny 1.0")
        job = pool.submit(submit_file("/bin/echo", "started"))
        time.sleep(12)  # several rounds of matching
        assert pool.job(job, "JobStatus", "NumShadowStarts") == ["1", "undefined"]
    finally:
        module.write_bytes(sound)
    assert pool.outcome(job) == ("completed", 0, 1)
    assert pool.machine("EnvkitReason") == ""


def test_a_jobs_own_pythonpath_is_not_held_against_the_machine(pool, site, tmp_path):
    Path("tiny.py").write_text("print('my own tiny')\n")
    job = pool.submit(submit_file(site / "env/bin/python", "-m tiny"), f"environment = PYTHONPATH={tmp_path}")
    assert pool.outcome(job) == ("completed", 0, 1)
    assert (Path("job.out").read_text(), pool.machine("EnvkitOK")) == ("my own tiny\n", "true")


def test_what_htcondor_sets_is_no_drift_and_what_the_job_sets_is(pool, site):
    guard = f"guard {site}/head.json --python {site}/env --strict --ignore locale -- /usr/bin/printenv OMP_NUM_THREADS"
    file = submit_file(SCRIPTS / "envkit", guard)
    assert pool.outcome(pool.submit(file, "request_cpus = 2")) == ("completed", 0, 1), Path("job.err").read_text()
    assert Path("job.out").read_text() == "2\n"
    assert pool.outcome(pool.submit(file, "environment = OMP_NUM_THREADS=7")) == ("completed", 78, 1)
    assert "error[env-var]: OMP_NUM_THREADS" in Path("job.err").read_text()


def test_a_job_runs_in_its_lock_with_its_gpu_or_is_held(pool, site, project):
    Path("htcondor-job.sh").symlink_to(installed_at(site, "htcondor-job.sh"))
    assert envkit("lock", "requirements.txt", "-o", "pylock.toml").returncode == 0
    # The job's lock lies in its scratch folder, and there is no index to name.
    Path("pylock.toml").write_text(Path("pylock.toml").read_text().replace('"wheels', f'"{Path.cwd()}/wheels'))
    assert pool.outcome(pool.submit(EXAMPLES / "htcondor.sub")) == ("completed", 0, 1), Path("job.err").read_text()
    assert Path("job.out").read_text() == "trained with tiny 3.0 on 0 []\n"

    Path("pylock.toml").write_text("lock-version = [")
    assert pool.outcome(pool.submit(EXAMPLES / "htcondor.sub")) == ("held", 78, 1)
    assert "error[bad-input]" in Path("job.err").read_text()


def test_a_pack_is_a_jobs_executable_and_a_cut_off_one_is_held(pool, project):
    assert envkit("pack", "requirements.txt", "-o", "job.sh").returncode == 0
    file = EXAMPLES / "htcondor-pack.sub"
    assert pool.outcome(pool.submit(file)) == ("completed", 0, 1), Path("job.err").read_text()
    assert Path("job.out").read_text().startswith("trained with tiny 3.0")

    Path("job.sh").write_bytes(Path("job.sh").read_bytes()[:-200])
    assert pool.outcome(pool.submit(file)) == ("held", 78, 1)
    assert "cut off" in Path("job.err").read_text()
