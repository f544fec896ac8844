"""Seeded damage to sound input of each reader of envkit's own: the outcome is a result or an EnvkitError.

tests/requirements/test_properties.py and tests/locks/test_check_foreign.py do the same for specs and others' locks.
"""

import contextlib
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envkit import EnvkitError, Fingerprint, Lock, Target, check_lock, compare, explain_log
from envkit._index.metadata import parse_metadata
from envkit.formats.bundle import BundleFile
from envkit.formats.reading import load_spec
from envkit.integrations.batch import check_gpus
from tests.conda.conftest import ENVIRONMENT
from tests.support.machine import REPOSITORY
from tests.support.packages import metadata

pytestmark = pytest.mark.integration

SAMPLES = REPOSITORY / "tests" / "samples"
ODD = [
    "",
    " ",
    "\n",
    "\0",
    "-1",
    "9" * 5000,
    "1e999",
    "null",
    "[]",
    "{}",
    "true",
    '"',
    "é",
    "²",
    "*",
    "==",
    "../",
    "%",
    "3.0",
]
LOG = """\
Collecting lib==1.0 (from -r r.txt (line 2))
  Downloading other-1.0-cp38-cp38-manylinux1_x86_64.whl (662 kB)
WARNING: You are using pip version 20.1.1; see /usr/lib/python3.8/site-packages
ERROR: Could not find a version that satisfies the requirement lib==1.0 (from versions: 0.1, 0.2)
ERROR: torch-1.12.0+cu102-cp38-cp38-linux_x86_64.whl is not a supported wheel on this platform.
ERROR: Package 'app' requires a different Python: 3.7.16 not in '>=3.9'
"""


@st.composite
def damaged(draw, text):
    """`text` with a few of its words or marks swapped for odd ones."""
    tokens = re.findall(r'"[^"\n]*"|[\w.]+|\s+|.', text) if draw(st.booleans()) else re.findall(r"\w+|\W", text)
    for _ in range(draw(st.integers(1, 3))):
        tokens[draw(st.integers(0, len(tokens) - 1))] = draw(st.sampled_from(ODD) | st.sampled_from(tokens))
    return "".join(tokens)


def sample(name):
    return (SAMPLES / name).read_text(encoding="utf-8")


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


@settings(max_examples=150)
@given(damaged(LOG))
def test_a_log(text):
    assert not explain_log(text).ok


@settings(max_examples=300)
@given(damaged(sample("fingerprint-1.json")))
def test_a_fingerprint(text):
    with contextlib.suppress(EnvkitError):
        worker = Fingerprint.read(saved("worker.json", text))
        assert compare(SAMPLES / "fingerprint-1.json", worker).ok
        assert worker.target.marker_environment()


@settings(max_examples=300)
@given(st.data(), st.sampled_from(["pylock.format-1.toml", "conda-lock-1.yml"]))
def test_a_lock_of_envkits_own(data, name):
    saved("requirements.in", "tiny[more]>=1\n")
    saved(name, data.draw(damaged(sample(name))))
    with contextlib.suppress(EnvkitError):
        assert str(check_lock(name, "requirements.in"))
    with contextlib.suppress(EnvkitError):
        lock = Lock.read(name)
        assert lock.dumps()
        lock.select(Target("3.11", "manylinux_2_17_x86_64"))


@settings(max_examples=300)
@given(damaged(ENVIRONMENT))
def test_an_environment_file(text):
    saved("requirements.txt", "six\n")
    with contextlib.suppress(EnvkitError):
        assert load_spec(saved("environment.yml", text)).path


@settings(max_examples=200)
@given(st.data())
def test_a_bundles_manifest(data):
    with zipfile.ZipFile(SAMPLES / "bundle-1.envkit") as sound, zipfile.ZipFile("job.envkit", "w") as bundle:
        for name in sound.namelist():
            content = sound.read(name)
            bundle.writestr(name, data.draw(damaged(content.decode())) if name == "bundle.json" else content)
    with contextlib.suppress(EnvkitError):
        assert "pylock.toml" in BundleFile("job.envkit").texts


@settings(max_examples=300)
@given(damaged(metadata("app", "1.0", ["lib[a] (>=5.1.*,<6); extra == 'b'", "c @ https://example.org/c.zip"], ">=3.8")))
def test_a_packages_metadata(text):
    with contextlib.suppress(EnvkitError):
        assert all(requirement.name for requirement in parse_metadata(text, "app").requires)


JOBS = [
    "_CONDOR_JOB_AD=ad\n_CONDOR_MACHINE_AD=ad\n_CONDOR_AssignedGPUs=CUDA0,CUDA1\nCUDA_VISIBLE_DEVICES=0",
    "SLURM_JOB_ID=1\nSLURM_JOB_GPUS=0-1,3\nSLURM_GPUS_PER_TASK=a100:1\nSLURM_NTASKS=2\nCUDA_VISIBLE_DEVICES=0,1",
    "PBS_JOBID=1\nPBS_GPUFILE=ad\nCUDA_VISIBLE_DEVICES=0",
]


@settings(max_examples=300)
@given(
    st.sampled_from(JOBS).flatmap(damaged), damaged('RequestGPUs = 2\nAssignedGPUs = "CUDA0, CUDA1"\nTotalgpu = 4\n')
)
def test_a_jobs_variables_and_files(variables, ad):
    saved("ad", ad)
    report = check_gpus(dict(line.partition("=")[::2] for line in variables.splitlines()))
    assert all(finding.code.startswith("gpu-") for finding in report.findings)
