"""A conda spec on a Ray node that has no envkit, no network and none of the driver's files."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from envkit import ensure_env, find_interpreter, read_spec
from envkit.integrations._ray_lock import with_ray
from tests.clusters.recipes import last_json
from tests.support.isolation import isolated, require_isolation
from tests.support.machine import REPOSITORY
from tests.support.nodes import make_environment, require_installed
from tests.support.ray_cluster import RayCluster

pytestmark = [pytest.mark.trial, pytest.mark.registry]

DRIVER = """
import json, os, subprocess, sys, ray
from envkit.integrations.ray import ensure_runtime_env
ray.init("auto")
def look():
    is_condas = os.environ["CONDA_PREFIX"] == sys.base_prefix
    return [subprocess.getoutput("jq -n 1+1"), os.environ["MODE"], is_condas, sys.prefix]
options = {"resources": {"worker": 0.01}, "runtime_env": ensure_runtime_env(sys.argv[1])}
print(json.dumps(ray.get(ray.remote(look).options(**options).remote())))
"""


def test_a_task_runs_with_condas_python_programs_and_variables(tmp_path):
    require_isolation()
    require_installed("ray", "py-rattler")
    spec = tmp_path / "environment.yml"
    spec.write_text("channels: [conda-forge, nodefaults]\ndependencies: [python, jq]\nvariables: {MODE: fast}\n")
    # Out here, where there is a network, build what the driver will ask for.
    here = find_interpreter(None).target
    ensure_env(with_ray(read_spec(spec), [here], version("ray"))[0], python=here.python, store=tmp_path / "store")

    command = isolated(sys.executable, "-m", __name__, tmp_path)
    *seen, prefix = last_json(subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True))
    assert (seen, Path(prefix).is_relative_to(tmp_path / "worker")) == (["2", "fast", True], True)


def _on_a_cluster(folder):
    bare, store = make_environment(folder / "bare", "ray"), folder / "store"
    with RayCluster(folder, "/run/ray") as cluster:
        cluster.add_node("head", bare)
        cluster.add_node("worker", bare, hidden=[store])
        return last_json(cluster.run(sys.executable, "-c", DRIVER, folder / "environment.yml", ENVKIT_STORE=store))


if __name__ == "__main__":
    print(json.dumps(_on_a_cluster(Path(sys.argv[1]))))
