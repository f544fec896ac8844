"""Stand-ins for a cluster's machines: environments that differ, their daemons, and wheels to build from."""

import contextlib
import csv
import importlib.metadata
import io
import os
import signal
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.machine import REPOSITORY, require
from tests.support.packages import make_wheel


def require_installed(*names):
    for name in names:
        require(any(importlib.metadata.distributions(name=name)), f"{name} is not installed")


def with_dependencies(*names):
    """The installed distributions of these names, which may have extras, and all that they require."""
    found, done, pending = {}, set(), [*map(Requirement, names)]
    while pending:
        wanted = pending.pop()
        name = canonicalize_name(wanted.name)
        for _, extra in (new := {(name, extra) for extra in ("", *wanted.extras)} - done):
            found[name] = importlib.metadata.distribution(name)
            requirements = map(Requirement, found[name].requires or ())
            pending += [each for each in requirements if not each.marker or each.marker.evaluate({"extra": extra})]
        done |= new
    return list(found.values())


def make_environment(folder, *borrowed, python=sys.executable, **versions):
    """A venv that holds the `borrowed` distributions of the tests' own, and a tiny package for each of `versions`."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    wheels = [make_wheel(folder / "wheels", name, version) for name, version in versions.items()]
    for distribution in with_dependencies(*borrowed):
        if distribution.name == "envkit":  # a copy, since an editable install would change along with the checkout
            source = REPOSITORY / "src"
            paths = [*source.rglob("*.py"), *source.rglob("*.sh")]
            files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
            own = {"files": files, "requires": distribution.requires}
            wheels.append(make_wheel(folder / "wheels", "envkit", distribution.version, **own))
            continue
        for name in {str(file) if file.match("../bin/*") else file.parts[0] for file in distribution.files} - {
            "__pycache__"
        }:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))
    for path in wheels:
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(site)
    return folder / "bin" / "python"


def repack(folder, *names):
    """Make wheels of installed distributions and their dependencies, since an isolated test reaches no registry."""
    folder.mkdir(parents=True, exist_ok=True)
    for distribution in with_dependencies(*names):
        lines = distribution.read_text("WHEEL").splitlines()
        tag = [line.removeprefix("Tag: ") for line in lines if line.startswith("Tag: ")][-1]
        name = canonicalize_name(distribution.name).replace("-", "_")
        record = io.StringIO()
        with zipfile.ZipFile(
            folder / f"{name}-{distribution.version}-{tag}.whl", "w", strict_timestamps=False
        ) as wheel:
            for file in filter(_came_from_the_wheel, distribution.files):
                if file.hash:
                    wheel.write(file.locate(), str(file))
                    csv.writer(record).writerow([file, f"{file.hash.mode}={file.hash.value}", file.size])
                elif file.name == "RECORD":
                    record_name = str(file)
            wheel.writestr(record_name, f"{record.getvalue()}{record_name},,\n")
    return folder


def _came_from_the_wheel(file):
    added = file.parts[0].endswith(".dist-info") and file.name in ("INSTALLER", "REQUESTED", "direct_url.json")
    return file.parts[0] != ".." and not added


def clean_variables(home, **more):
    """A machine's variables, with nothing of the developer's own."""
    Path(home).mkdir(parents=True, exist_ok=True)
    basics = {"HOME": home, "PATH": os.defpath, "LANG": "C.UTF-8", "PIP_CONFIG_FILE": os.devnull}
    return {name: str(value) for name, value in {**basics, **more}.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, explain=str, seconds=120):
    """Return the first true value of `condition`."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"still waiting after {seconds} s\n{explain()}"
        time.sleep(0.1)
    return value


class Daemons(contextlib.AbstractContextManager):
    """Processes that a rig starts, each in a group of its own, which ends with the rig."""

    def __init__(self, folder):
        self.folder, self._processes = folder, {}

    def start(self, name, *command, env):
        with open(self.folder / f"{name}.log", "wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(
                [*map(str, command)], env=env, cwd=self.folder, start_new_session=True, **streams
            )
        self._processes[name] = process
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_for(self, condition):
        return wait_for(condition, lambda: "\n".join(f"{name}: {self.log(name)[-3000:]}" for name in self._processes))

    def stop(self, name):
        process = self._processes.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self.stop(name)
