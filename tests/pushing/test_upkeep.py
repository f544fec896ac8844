import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from envkit import Fingerprint, ensure_env, list_workers, prune_workers, push
from tests.environments.helpers import wait_for
from tests.fingerprints.environments import program
from tests.pushing.conftest import worker
from tests.support.machine import envkit
from tests.support.packages import make_wheel


def only(answers):
    (entries,) = answers.values()
    return {entry.path for entry in entries}


@pytest.mark.integration
def test_prune_spares_what_is_new_needed_or_in_use(flat):
    node = {"via": [worker("node")]}
    added = [str(make_wheel("wheels", name)) for name in ("old", "new")]
    reports = [push(flat, with_packages=one, **node) for one in added]
    old, new = (Path(one["path"]) for report in reports for one in report.details["workers"].values())
    (lower,) = only(list_workers(**node)) - {old, new}
    for path in (old, lower):
        os.utime(f"{path}.use", (time.time() - 40 * 86400,) * 2)
    assert only(prune_workers(**node)) == only(prune_workers(max_size="1GB", **node)) == set()
    assert only(prune_workers(all=True, dry_run=True, **node)) == {old, new, lower}
    assert only(prune_workers(older_than="30d", **node)) == {old}
    command = [new / "bin" / "envkit-run", "sh", "-c", "echo; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert [entry.in_use for entries in list_workers(**node).values() for entry in entries] == [True, True]
        assert only(prune_workers(all=True, **node)) == set()
    assert only(prune_workers(max_size="500kB", **node)) == {new, lower}
    assert not any(path.exists() for path in (old, new, lower))


def test_another_hosts_job_keeps_a_layer_for_a_month(flat):
    node = {"via": [worker("node")]}
    (pushed,) = push(flat, **node).details["workers"].values()
    assert not os.listdir(f"{pushed['path']}.use")
    (lease := Path(f"{pushed['path']}.use", "elsewhere+0-0+1+1")).touch()
    assert not only(prune_workers(all=True, **node))
    os.utime(lease, (time.time() - 31 * 86400,) * 2)
    assert only(prune_workers(all=True, **node)) == {Path(pushed["path"])}


@pytest.mark.integration
def test_list_shows_what_was_pushed_and_what_the_workers_own_envkit_built(flat):
    program("bin/envkit", f'exec {sys.executable} -m envkit "$@"')
    node = worker("node", f'PATH={Path("bin").absolute()}:$PATH "$@"')
    (pushed,) = push(flat, via=[node], worker_store="~/store").details["workers"].values()
    with ensure_env([], store="node's home/store") as env:
        result = envkit("list", "--via", node[0], "--via", "false", "--store", "~/store", "--json")
    entries = {entry["path"]: entry for entry in json.loads(result.stdout)}
    assert (result.returncode, entries.keys()) == (3, {pushed["path"], str(env.path)})
    assert "false did not answer" in result.stderr
    assert (entries[pushed["path"]]["packages"], entries[pushed["path"]]["worker"]) == (["big==1.0"], node[0])
    assert len(only(prune_workers(via=[node], store="~/store", all=True))) == 2


@pytest.mark.integration
def test_fingerprints_of_workers(flat):
    env, nodes = ensure_env(flat), [worker("a")[0], worker("b")[0]]
    one = envkit("fingerprint", "--via", nodes[0], "--python", env.python)
    assert json.loads(one.stdout)["digest"] == env.fingerprint().digest
    flags = [word for node in (*nodes, "false") for word in ("--via", node)]
    several = envkit("fingerprint", *flags, "--python", env.python, "-o", "fleet")
    assert (several.returncode, len(several.stdout.splitlines())) == (3, 2)
    assert [Fingerprint.read(path).digest for path in Path("fleet").iterdir()] == [env.fingerprint().digest] * 2


@pytest.mark.parametrize(("command", "ending"), [("list", signal.SIGTERM), ("fingerprint", signal.SIGHUP)])
def test_a_signal_ends_the_launcher_too(command, ending):
    waiting = program("waiting", "echo $$ >part; mv part pid; exec sleep 300")
    start = ["env", "--default-signal", sys.executable, "-m", "envkit", command, "--via", waiting]
    with subprocess.Popen(start, stderr=subprocess.PIPE) as process:
        wait_for(Path("pid").exists)
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, psutil.pid_exists(int(Path("pid").read_text()))) == (-ending, False)
