"""A real Ray cluster on loopback, each node with an environment, home and store of its own. Only for isolated use."""

import json
import subprocess
from pathlib import Path

from tests.support.nodes import Daemons, clean_variables, free_port

# `ray start` turns 127.0.0.1 into the outward address unless clusters are off, and then it refuses to join one.
_NODE = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

name, port, temp_dir, more = sys.argv[1:]
place = {"gcs_server_port": int(port)} if name == "head" else {"gcs_address": "127.0.0.1:" + port}
settings = dict(
    node_ip_address="127.0.0.1", node_name=name, num_cpus=1, num_gpus=0, resources={name: 1}, temp_dir=temp_dir,
    object_store_memory=83886080, include_dashboard=False, include_log_monitor=name == "head", no_monitor=True,
    dashboard_host="127.0.0.1", dashboard_agent_listen_port=0, min_worker_port=0, max_worker_port=0, **place,
)
node = Node(RayParams(**settings | json.loads(more)), head=name == "head")
print("node is up", flush=True)
signal.pause()
"""
_HIDING = 'while [ "$1" != -- ]; do mkdir -p "$1" && mount -t tmpfs tmpfs "$1" || exit; shift; done; shift; exec "$@"'


class RayCluster(Daemons):
    """`temp_dir` must be short: Ray puts sockets in it."""

    def __init__(self, folder, temp_dir):
        super().__init__(folder)
        self._port, self._temp_dir = free_port(), temp_dir
        self.address = f"127.0.0.1:{self._port}"

    def variables(self, name, **more):
        """Those of a node or a driver, with Ray's reports and its look-ups of cloud and route switched off."""
        variables = clean_variables(
            self.folder / name,
            ENVKIT_STORE=self.store(name),
            RAY_ADDRESS=self.address,
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN="a-token-for-tests",
            RAY_USAGE_STATS_ENABLED=0,
            RAY_health_check_period_ms=500,
            RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
        ) | {name: str(value) for name, value in more.items()}
        Path(variables["HOME"], "ray_bootstrap_config.yaml").write_text("{}\n")
        return variables

    def store(self, name):
        return self.folder / name / "it's a $store"

    def add_node(self, name, python, *, hidden=(), settings=None, **variables):
        """Start a node that has a resource of its name, and sees the `hidden` folders empty. The first is "head"."""
        env = self.variables(name, **variables)
        if hidden:  # two nodes that unpack a job's working folder in one place remove each other's
            hidden = [*hidden, f"{self._temp_dir}/session_latest/runtime_resources"]
        hiding = ["unshare", "--mount", "sh", "-c", _HIDING, "sh", *hidden, "--"] if hidden else []
        arguments = [name, self._port, self._temp_dir, json.dumps(settings or {})]
        process = self.start(name, *hiding, python, "-c", _NODE, *arguments, env=env)
        self.wait_for(lambda: "node is up" in self.log(name) or process.poll() is not None)
        assert process.poll() is None, self.log(name)

    def run(self, *command, **variables):
        """Run a driver on the head."""
        env = self.variables("head", **variables)
        return subprocess.run([*map(str, command)], env=env, capture_output=True, text=True, timeout=400, check=False)

    def remove_nodes(self, python, *names):
        """Stop nodes, and wait until the cluster knows that they are gone."""
        for name in self._processes.keys() & names:
            self.stop(name)
        alive = f"any(node['Alive'] and node['NodeName'] in {names} for node in ray.nodes())"
        assert self.run(python, "-c", f"import ray, time\nray.init()\nwhile {alive}: time.sleep(0.2)").returncode == 0
