"""The actor that keeps one Ray node's environment for one job.

This module travels to the nodes by value, so that a node without envkit can say so. It imports envkit only inside
methods, after looking for it.
"""

import logging
import os
import shlex
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

# Ray gives all nodes the same command. It finds each node's own script from the arguments that Ray adds, and waits
# for it on a node that is still building. Ray starts the worker again once that has taken a minute.
_FIND_SCRIPT = """\
for word; do case $word in --temp-dir=*) d=${word#*=};; --session-name=*) s=${word#*=};; --node-id=*) n=${word#*=};; \
esac; done; script=$d/$s/envkit-$0-$n; while [ ! -O "$script" ]; do [ $SECONDS -lt 600 ] || exit 78; sleep 0.2; done; \
exec sh "$script" "$@"\
"""

# A worker whose set-up hook raises runs no task, and Ray shows the error in the driver's output.
_REFUSE = """\
import os, runpy, sys
from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
reason, sys.argv = sys.argv[1], sys.argv[2:]
def refuse(): raise RuntimeError(reason)
sys.envkit_refuses = refuse
os.environ[WORKER_PROCESS_SETUP_HOOK_ENV_VAR] = "sys.envkit_refuses"
runpy.run_path(sys.argv[0], run_name="__main__")
"""

_WATCH_SECONDS = 1


def py_executable(token: str) -> str:
    """Ray puts this in a shell command as it is."""
    return shlex.join(["bash", "-c", _FIND_SCRIPT, token])


def live_nodes() -> dict[str, str]:
    """Each node's id, and a name that a person can find it by."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    names = [node["NodeName"] or node["NodeManagerAddress"] for node in nodes]
    repeated = {name for name in names if names.count(name) > 1}
    ids = [node["NodeID"] for node in nodes]
    return {node: f"{name}/{node[:8]}" if name in repeated else name for node, name in zip(ids, names, strict=True)}


def pinned_to(node: str) -> dict[str, Any]:
    """The options that run a task or an actor on a node, however busy it is."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def start_keeper(node: str, version: str) -> Any:
    """The actor ends with its owner, or when its handle is dropped; its lease ends with it."""
    import ray

    # In a job that already runs in one of these environments, go back to the node's own Python, which has envkit.
    inside = _FIND_SCRIPT in ray.get_runtime_context().runtime_env.get("py_executable", "")
    options = {**pinned_to(node), **({"runtime_env": {"py_executable": ""}} if inside else {})}
    return ray.remote(Keeper).options(**options, max_concurrency=2).remote(version)


def evaluate(expression: str) -> Any:
    return eval(expression, {})


class Keeper:
    """Each answer holds either "findings", as in a report's JSON, or what was asked for."""

    def __init__(self, version: str) -> None:
        self._version = version
        self._env: object = None

    def describe(self) -> dict[str, Any]:
        if findings := self._cannot_build():
            return {"findings": findings}
        import ray

        from envkit._interpreters import find_interpreter

        return {"target": find_interpreter(None).target, "ray": ray.__version__}

    def ensure(self, plan: dict[str, Any]) -> dict[str, Any]:
        """Build or reuse the environment, and write the script that starts this node's workers, or refuses to."""
        given = dict(word.split("=", 1) for word in sys.argv if word.startswith("--") and "=" in word)
        script = Path(given["--temp-dir"], given["--session-name"], f"envkit-{plan['token']}-{given['--node-id']}")
        findings = self._cannot_build()
        outcome: dict[str, Any] = {"findings": findings} if findings else self._build(plan)
        if "findings" in outcome:
            reasons = (f"error[{finding['code']}]: {finding['message']}" for finding in outcome["findings"])
            outcome["reason"] = "\n".join(["envkit could not make this job's environment on this node", *reasons])
            outcome["script"] = f'exec {shlex.join([sys.executable, "-c", _REFUSE, outcome["reason"]])} "$@"\n'
        partial = script.with_name(f"{script.name}.{os.getpid()}")
        partial.write_bytes(os.fsencode(outcome.pop("script")))
        partial.replace(script)
        return outcome

    def watch(self, plan: dict[str, Any], known: list[str]) -> None:
        """Give each node that joins later a keeper too. Ray shows these warnings in the driver's output."""
        import ray

        logger, keepers, building = logging.getLogger("envkit"), dict.fromkeys(known), {}
        while True:
            for node, name in live_nodes().items():
                if node not in keepers:
                    logger.warning("envkit: node %s has joined; its tasks wait for the environment", name)
                    keepers[node] = keeper = start_keeper(node, self._version)
                    building[keeper.ensure.remote(plan)] = name
            for answer in ray.wait(list(building), timeout=0)[0]:
                name = building.pop(answer)
                try:
                    reason = ray.get(answer).get("reason")
                except ray.exceptions.RayError as error:
                    reason = f"envkit lost touch with it, and it will start none of this job's tasks\n{error}"
                if reason:
                    logger.warning("node %s: %s", name, reason)
            time.sleep(_WATCH_SECONDS)

    def _cannot_build(self) -> list[dict[str, Any]]:
        try:
            found = f"envkit {metadata.version('envkit')}"
        except metadata.PackageNotFoundError:
            found = "no envkit"
        if found == f"envkit {self._version}":
            return []
        message = f"building needs envkit {self._version} on every node, and {sys.executable} has {found}"
        fixes = [f"install envkit {self._version} beside Ray there; checking a node needs nothing installed"]
        return [
            {"code": "envkit-missing", "severity": "error", "subject": "envkit", "message": message, "fixes": fixes}
        ]

    def _build(self, plan: dict[str, Any]) -> dict[str, Any]:
        from packaging.pylock import Pylock

        from envkit._model.errors import EnvkitError
        from envkit._model.files import parse_toml
        from envkit.environments.ensure import ensure_env
        from envkit.integrations._launcher import launcher_script
        from envkit.locks import Lock

        lock = Lock(Pylock.from_dict(parse_toml(plan["lock"], "the lock")), Path(plan["base"]))
        try:
            self._env = env = ensure_env(lock, python=sys.executable, **plan["options"])
        except EnvkitError as error:
            return {"findings": error.report.to_dict()["findings"]}
        return {"path": str(env.path), "origin": env.origin, "script": launcher_script(env)}
