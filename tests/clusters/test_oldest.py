"""Each system's own tests again, in an environment that has the oldest release that envkit accepts."""

import pytest

from envkit import ensure_env
from tests.support.machine import REPOSITORY, python

pytestmark = [pytest.mark.trial, pytest.mark.registry]


@pytest.mark.parametrize(
    ("minor", "requirement", "tests"),
    [
        ("3.10", "distributed==2023.1.0", "test_dask.py"),
        ("3.11", "distributed==2024.8.0", "test_dask.py"),
        ("3.11", "ray[client,default]==2.43.0", "test_ray.py"),
        ("3.10", "ray[client,default]==2.10.0", "test_ray.py::test_compare_names_the_node_that_differs"),
        ("3.10", "pyspark==3.4.0", "test_spark.py"),
        ("3.11", "pyspark==3.5.*", "test_spark.py"),
    ],
)
def test_an_old_release(minor, requirement, tests):
    lines = [f"-e {REPOSITORY}", requirement, "setuptools<80", "hypothesis", "pytest", "pytest-timeout", "trustme"]
    with ensure_env(lines, python=python(minor), compile_bytecode=True) as env:
        command = ["pytest", "-q", "-p", "no:cacheprovider", "-m", "not trial", f"tests/clusters/{tests}"]
        result = env.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert (result.returncode, "skipped" in result.stdout) == (0, False), result.stdout + result.stderr
