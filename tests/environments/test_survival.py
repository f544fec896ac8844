"""Races, kills and a full disk, with real processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from envkit import list_envs, prune
from envkit._store.store import Store
from tests.environments.helpers import ensured, pause, refusal, site, started, version, wait_for, write
from tests.support.machine import require

pytestmark = pytest.mark.integration

ENSURE = ("-m", "envkit", "ensure", "requirements.txt")


def add_paused_build(index, name, reached, resume):
    index.add(name, sdist=True, static_metadata=True, on_build=pause(reached, resume))


def test_32_processes_share_one_build(index):
    index.add("alpha")
    for number in range(4):
        write(f"{number}.txt", f"alpha  # copy {number}")
    with ExitStack() as stack:
        commands = (("-m", "envkit", "ensure", f"{number % 4}.txt", "--json") for number in range(32))
        processes = [stack.enter_context(started(*command, stdout=subprocess.PIPE)) for command in commands]
        results = [json.load(process.stdout) for process in processes]
    assert sorted(result["origin"] for result in results) == ["built", *["reused"] * 31]
    assert len({result["path"] for result in results}) == 1


def test_32_threads_share_one_build_and_one_repair(index):
    index.add("alpha")
    for _ in range(2):
        with ThreadPoolExecutor(32) as pool:
            envs = list(pool.map(lambda _: ensured(["alpha"]), range(32)))
        assert sorted(env.origin for env in envs) == ["built", *["reused"] * 31]
        assert len({env.path for env in envs}) == 1
        (site(envs[0]) / "alpha/__init__.py").unlink()


def test_a_slow_build_holds_up_only_those_who_want_it(index):
    add_paused_build(index, "slow", "building", "resume")
    index.add("alpha")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(ensured, ["slow"])
        try:
            wait_for(Path("building").exists)
            assert version(ensured(["alpha"])) == "1.0"
            assert refusal(["slow"], timeout=0.1).code == "timed-out"
            assert len(prune(all=True)) == 1
        finally:
            Path("resume").touch()
    assert version(slow.result(), "slow") == "1.0"


def test_the_time_limit_covers_resolving_and_smoke_commands(index):
    ensured([])
    assert refusal([], smoke="sleep 60", timeout=0.2).code == "timed-out"
    index.faults["alpha"] = "stall"
    assert "resolving" in refusal(["alpha"], timeout=0.5).message


@pytest.mark.parametrize("victim", [os.killpg, os.kill], ids=["with uv", "envkit alone"])
@pytest.mark.parametrize("phase", ["resolving", "creating", "installing", "checking", "smoke"])
def test_a_kill_in_each_phase(index, phase, victim):
    files = {f"alpha/part{number // 50}/m{number}.py": f"n = {number}" for number in range(1500)}
    index.add("alpha", files=files)
    write("requirements.txt", "alpha")
    entries = Path(Store().own("entries"))
    reached = {
        "resolving": lambda: index.requests,
        "creating": lambda: any(entries.glob("*/0")),
        "installing": lambda: any(entries.glob("*/0/lib/*/site-packages/alpha")),
        "checking": lambda: any("Checking" in line for line in process.stderr),
        "smoke": Path("smoking").exists,
    }[phase]
    smoke = f"python {write('smoke.py', pause('smoking', 'resume'))}"
    with started(*ENSURE, "--smoke", smoke, stderr=subprocess.PIPE) as process:
        try:
            wait_for(reached)
            victim(process.pid, signal.SIGKILL)
            process.wait()
            assert not any(entry.complete for entry in list_envs())
            env = ensured("requirements.txt")
        finally:
            Path("resume").touch()
    assert env.origin == "built"
    assert {name: (site(env) / name).read_text() for name in files} == files
    assert ensured("requirements.txt", verify="hash").origin == "reused"


def test_the_next_build_waits_for_an_orphaned_uv(index):
    add_paused_build(index, "alpha", "building", "resume")
    write("requirements.txt", "alpha")
    with started(*ENSURE) as process:
        wait_for(Path("building").exists)
        process.kill()
        process.wait()
        assert prune(all=True) == []
        with started(*ENSURE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as second:
            assert any("Waiting for another process" in line for line in second.stderr)
            Path("resume").touch()
            assert (site(second.stdout.read().strip()) / "alpha/__init__.py").exists()


@pytest.mark.parametrize(
    "launcher",
    [
        ["-m", "envkit", "run", "requirements.txt", "--", "python", "job.py"],
        ["-c", "import envkit; envkit.ensure_env('requirements.txt').run(['python', 'job.py'])"],
    ],
    ids=["after exec", "after its parent's death"],
)
def test_prune_spares_a_running_job(index, launcher):
    index.add("alpha")
    env, idle = ensured(write("requirements.txt", "alpha")), ensured([])
    write("job.py", pause("running", "resume") + "import alpha; print(alpha.__version__)")
    with started(*launcher, stdout=subprocess.PIPE) as process:
        wait_for(Path("running").exists)
        if launcher[0] == "-c":
            process.kill()
            process.wait()
        assert [entry.path for entry in prune(all=True)] == [idle.path]
        assert [(entry.path, entry.in_use) for entry in list_envs()] == [(env.path, True)]
        Path("resume").touch()
        assert process.stdout.read() == "1.0\n"
    wait_for(lambda: prune(all=True))


@pytest.mark.parametrize("room", ["4k", "40k", "600k"])
def test_a_full_disk(index, room):
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    require(subprocess.run([*namespace, "true"], check=False).returncode == 0, "no user namespaces")
    index.add("alpha", files={f"alpha/m{number}.py": "#" * 50_000 for number in range(20)})
    write("requirements.txt", "alpha")
    script = f"""
        mkdir disk && mount -t tmpfs -o size={room} none disk
        "$@" --store disk --json > full.json
        mount -o remount,size=20m disk
        test -f "$("$@" --store disk)"/lib/*/site-packages/alpha/m19.py
    """
    subprocess.run([*namespace, "sh", "-c", script, "sh", sys.executable, *ENSURE], check=True)
    [finding] = json.loads(Path("full.json").read_text())["findings"]
    assert finding["code"] == "disk-full"
