"""From a connected driver to a first task's result, with envkit and with Ray's own `pip` and `uv` environments.

Each has an empty store and caches ("cold"), and then keeps them across a restart of the cluster. All install from one
local folder of wheels. The task runs on the driver's node, or else on a second, to which envkit sends the environment
and on which Ray builds it. Both nodes share this machine's cores and disk.
"""

import json
import shutil
import statistics
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.benchmarks.harness import UV, WORKLOADS, amount, run
from tests.benchmarks.workload import generated
from tests.support.isolation import isolated, require_isolation
from tests.support.machine import REPOSITORY, python
from tests.support.nodes import require_installed
from tests.support.ray_cluster import RayCluster

STATES = ("cold", "restarted cluster")
ROUNDS = 3
DRIVER = """
import sys, time, ray
tool, requirements, node = sys.argv[1:]
ray.init("auto")
start = time.perf_counter()
if tool == "envkit":
    from envkit.integrations.ray import ensure_runtime_env
    runtime_env = ensure_runtime_env(requirements)
else:
    runtime_env = {tool: open(requirements).read().splitlines(), "config": {"setup_timeout_seconds": 1800}}
task = ray.remote(lambda: __import__("numpy").__version__)
ray.get(task.options(runtime_env=runtime_env, resources={node: 0.01}).remote())
print("seconds", time.perf_counter() - start)
"""


@pytest.mark.registry
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("workload", "node"), [("numpy", "head"), ("ml", "head"), ("ml", "second"), ("tenfold", "head")]
)
def test_a_first_task_beside_rays_own_environments(ml_wheels, tmp_path, workload, node):
    require_isolation()
    require_installed("ray")
    pinned = [line for line in (WORKLOADS / "ml-py311.txt").read_text().splitlines() if "==" in line]
    real = [line for line in pinned if workload == "ml" or line.startswith("numpy==")]
    made = generated(tmp_path, 580).lines if workload == "tenfold" else []
    Path("requirements.txt").write_text("\n".join([*real, *made]))
    ray, base = f"ray=={version('ray')}", tmp_path / "base" / "bin" / "python"
    run(UV, "venv", "--seed", "--python", python("3.11"), "base")
    run(UV, "pip", "install", "--python", base, "--compile-bytecode", "--link-mode", "copy", ray, REPOSITORY)
    run(base, "-m", "pip", "download", "-d", "wheels", "-f", ml_wheels, *real, ray, "uv")

    # pip's environment takes most of the time, so one comparison with it is enough.
    tools = ["envkit", "uv", *(["pip"] if workload == "numpy" else [])]
    places = [base, tmp_path / "wheels", tmp_path / "requirements.txt", node]
    command = isolated(sys.executable, "-m", __name__, *places, *tools)
    seconds = json.loads(run(*command, cwd=REPOSITORY))
    for state in STATES:
        ours = statistics.median(seconds[f"envkit {state}"])
        for peer in tools[1:]:
            theirs = statistics.median(seconds[f"{peer} {state}"])
            work = (
                f"Ray, {workload} on the {node} node, {state}, beside its {peer} ({ours:.1f} s against {theirs:.1f} s)"
            )
            amount(work, ours / theirs, "x", goal=1)


def _measure(base, wheels, requirements, node, *tools):
    settings = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": wheels, "UV_FIND_LINKS": wheels, "UV_OFFLINE": 1}
    settings |= {"PATH": f"{Path(base).parent}:/usr/bin:/bin", "VIRTUAL_ENV": Path(base).parents[1]}
    seconds = {}
    for tool in tools * ROUNDS:
        folder = Path(tempfile.mkdtemp())  # short, for Ray's sockets, and on the disk that the stores are on
        for state in STATES:
            with RayCluster(folder, folder / "ray") as cluster:
                for name in dict.fromkeys(["head", node]):
                    cluster.add_node(name, base, **settings)
                result = cluster.run(base, "-c", DRIVER, tool, requirements, node, **settings)
            assert result.returncode == 0, result.stderr
            seconds.setdefault(f"{tool} {state}", []).append(float(result.stdout.partition("seconds ")[2].split()[0]))
        shutil.rmtree(folder, ignore_errors=True)
    return seconds


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
