"""The actor that keeps one Ray node's environment for one job.

This module travels to the nodes by value, and needs no envkit there. `_ray_supply` makes the plan that it follows.
"""

import contextlib
import json
import logging
import os
import pickle
import re
import shlex
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from envkit.integrations._ray_streams import CHUNK, Streams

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

# It follows a parcel's shell, and stays as the holder of the lease until the keeper's end closes its input.
_UNPACK = """
ek_open_store home; ek_check_machine; ek_lease; ek_missing
echo "lacks $ek_lacking"
for envkit_layer in $ek_lacking; do ek_receive "$envkit_layer"; done
ek_python_of
printf 'path %s\\n' "$ek_env"
read -r envkit_end
"""

_BECOME = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
_WATCH_SECONDS = 1

Outcome = dict[str, Any]  # either "findings", as in a report's JSON, or what was asked for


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


def start_keeper(node: str, probe: str) -> Any:
    """The actor ends with its owner, or when its handle is dropped; its lease ends with it."""
    import ray

    # In a job that already runs in one of these environments, go back to the node's own Python.
    inside = _FIND_SCRIPT in ray.get_runtime_context().runtime_env.get("py_executable", "")
    options = {**pinned_to(node), **({"runtime_env": {"py_executable": ""}} if inside else {})}
    return ray.remote(Keeper).options(**options, max_concurrency=8).remote(probe)


def evaluate(expression: str) -> Any:
    return eval(expression, {})


def _refusal(code: str, subject: str, message: str, *fixes: str) -> Outcome:
    return {"findings": [{"code": code, "severity": "error", "subject": subject, "message": message, "fixes": fixes}]}


class Keeper:
    """`probe` is the probe's source. One keeper of a job is the source, from which the others fetch layers."""

    def __init__(self, probe: str) -> None:
        given = dict(word.split("=", 1) for word in sys.argv if word.startswith("--") and "=" in word)
        self._session, self._node = Path(given["--temp-dir"], given["--session-name"]), given["--node-id"]
        self._streams = Streams(self._session.with_name(f"envkit-layers-{os.getuid()}"))  # type: ignore[attr-defined, unused-ignore]
        self._probe, self._script = probe, ""
        self._lease: object = None

    def describe(self, drivers_python: str = "") -> Outcome:
        import ray

        command = [sys.executable, "-I", "-", "--machine"]
        printed = subprocess.run(command, input=self._probe, stdout=subprocess.PIPE, text=True, check=True).stdout
        machine = json.loads(next(line for line in printed.split("\n") if '"base_executable"' in line))
        return {"machine": machine, "ray": ray.__version__, "sees_driver": os.path.exists(drivers_python)}

    def hold(self, layers: list[str]) -> Outcome:
        return {"lacking": self._streams.hold(layers)}

    def append(self, layer: str, chunk: bytes) -> Outcome:
        self._streams.append(layer, chunk)
        return {}

    def read(self, layer: str, offset: int) -> bytes:
        return self._streams.read(layer, offset)

    def ensure(self, plan: dict[str, Any], source: Any) -> Outcome:
        """Get the environment, and write the script that starts this node's workers."""
        outcome: Outcome = plan["in_place"].get(self._node) or self._obtain(plan, source)
        if "findings" not in outcome:
            self._script = outcome["script"]
            self._publish(plan, self._script)
        return outcome

    def smoke(self, commands: list[list[str]]) -> Outcome:
        for command in commands:
            started = ["sh", "-c", self._script, "sh", "-c", _BECOME, *command]
            with tempfile.TemporaryFile() as output:
                status = subprocess.call(started, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
                output.seek(max(0, output.tell() - 2000))
                said = output.read().decode(errors="replace").rstrip()
            if status:
                shown = shlex.join(command)
                return _refusal("smoke-failed", shown, f"`{shown}` ended with status {status}\n{said}".rstrip())
        return {}

    def fingerprint(self, probe: str) -> Outcome:
        command = ["sh", "-c", self._script, "sh", "-E", "-"]
        result = subprocess.run(command, input=probe.encode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return {"printed": result.stdout.decode(errors="replace")}

    def join(self, plan: dict[str, Any], source: Any) -> str | None:
        """`ensure` for a late node, where tasks may be waiting. If it fails they are refused: return the reason."""
        outcome = self._obtain(plan, source)
        if "findings" not in outcome:
            self._script = outcome["script"]
            outcome = self.smoke(plan["smoke"])
        if "findings" not in outcome:
            self._publish(plan, self._script)
            return None
        reasons = (f"error[{finding['code']}]: {finding['message']}" for finding in outcome["findings"])
        reason = "\n".join(["envkit could not make this job's environment on this node", *reasons])
        self._publish(plan, f'exec {shlex.join([sys.executable, "-c", _REFUSE, reason])} "$@"\n')
        return reason

    def watch(self, plan: dict[str, Any], source: Any, known: list[str]) -> None:
        """Give each node that joins later a keeper too. Ray shows these warnings in the driver's output."""
        import ray

        logger, keepers, joining = logging.getLogger("envkit"), dict.fromkeys(known), {}
        while True:
            for node, name in live_nodes().items():
                if node not in keepers:
                    logger.warning("envkit: node %s has joined; its tasks wait for the environment", name)
                    keepers[node] = keeper = start_keeper(node, self._probe)
                    if not plan["parcels"] and plan["pack_later"]:
                        self._pack(plan)
                    joining[keeper.join.remote(plan, source)] = name
            for answer in ray.wait(list(joining), timeout=0)[0]:
                name = joining.pop(answer)
                try:
                    reason = ray.get(answer)
                except ray.exceptions.RayError as error:
                    reason = f"envkit lost touch with it, and it will start none of this job's tasks\n{error}"
                if reason:
                    logger.warning("node %s: %s", name, reason)
            time.sleep(_WATCH_SECONDS)

    def _pack(self, plan: dict[str, Any]) -> None:
        """Have the driver's Python pack the environment, now that another node needs it."""
        self._streams.hold([])
        result = subprocess.run([*plan["pack_later"], self._streams.folder], capture_output=True, check=False)
        if result.returncode:
            said = result.stderr.decode(errors="replace")[-2000:].strip()
            plan["unpackable"] = _refusal("install-failed", "pack", f"it could not be packed\n{said}")["findings"]
        else:
            plan["parcels"] = json.loads(result.stdout.splitlines()[-1])
            self._streams.hold([layer for parcel in plan["parcels"].values() for layer in parcel["layers"]])

    def _publish(self, plan: dict[str, Any], text: str) -> None:
        script = self._session / f"envkit-{plan['token']}-{self._node}"
        partial = script.with_name(f"{script.name}.{os.getpid()}")
        partial.write_bytes(os.fsencode(text))
        partial.replace(script)

    def _obtain(self, plan: dict[str, Any], source: Any) -> Outcome:
        """A node of a kind that the driver did not see takes the first parcel that fits."""
        machine = self.describe()["machine"]
        kind, outcome = f"{machine['python']} {machine['platform']}", {"findings": plan["unpackable"]}
        parcels = {kind: plan["parcels"][kind]} if kind in plan["parcels"] else plan["parcels"]
        for parcel in filter(None, parcels.values()):
            outcome = self._unpack(parcel, plan["store"], machine["base_executable"], source)
            if "findings" not in outcome:
                return outcome
        if plan["build"] and not plan["parcels"].get(kind):
            built = self._build(**plan["build"])
            return {"findings": [*outcome["findings"], *built["findings"]]} if "findings" in built else built
        return outcome

    def _unpack(self, parcel: dict[str, Any], store: str | None, python: str, source: Any) -> Outcome:
        variables = {**os.environ, "ENVKIT_PYTHON": python, **({"ENVKIT_STORE": store} if store else {})}
        with tempfile.TemporaryFile() as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            shell = subprocess.Popen(["sh", "-c", parcel["shell"] + _UNPACK], env=variables, **pipes)  # type: ignore[call-overload]
            lacking = shell.stdout.readline().decode().split()[1:]
            with contextlib.suppress(BrokenPipeError):  # it has said why
                for layer in lacking:
                    self._fetch(layer, source, shell.stdin)
            path = os.fsdecode(shell.stdout.readline()).removeprefix("path ").removesuffix("\n")
            if not path:
                shell.wait()
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip()
                found = re.search(r"^error\[([\w-]+)\]: (.*)", said, re.MULTILINE | re.DOTALL)
                message, *fixes = (found[2] if found else f"unpacking failed: {said}").split("\n  fix: ")
                return _refusal(found[1] if found else "install-failed", "environment", message, *fixes)
        self._lease = shell
        # Ray needs its PYTHONPATH for `working_dir` and `py_modules`.
        script = f'exec /bin/sh {shlex.quote(path)}/bin/envkit-run --inherit PYTHONPATH python "$@"\n'
        return {"path": path, "origin": "received" if lacking else "reused", "script": script}

    def _fetch(self, layer: str, source: Any, into: Any) -> None:
        """The next chunk travels while this one is unpacked."""
        import ray

        offset, coming = 0, source.read.remote(layer, 0)
        while chunk := ray.get(coming):
            offset += CHUNK
            coming = source.read.remote(layer, offset)
            into.write(chunk)
        into.flush()

    def _build(self, version: str, request: bytes) -> Outcome:
        """For a node that the driver cannot pack for, as when source code must be compiled for another platform."""
        found = next((each.version for each in metadata.distributions(name="envkit")), None)
        if found != version:
            message = f"building here instead needs envkit {version}, and {sys.executable} has {found or 'none'}"
            fixes = f"install envkit {version} beside Ray there", "or run the driver on a machine like that node"
            return _refusal("envkit-missing", "envkit", message, *fixes)
        from envkit._model.errors import EnvkitError
        from envkit.environments.ensure import ensure_env
        from envkit.integrations._launcher import launcher_script

        lock, options = pickle.loads(request)
        try:
            self._lease = env = ensure_env(lock, python=sys.executable, **options)
        except EnvkitError as error:
            return {"findings": error.report.to_dict()["findings"]}
        return {"path": str(env.path), "origin": env.origin, "script": launcher_script(env)}
