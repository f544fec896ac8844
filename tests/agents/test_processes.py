import asyncio
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from envkit import InputError, ensure_env, ensure_env_async, list_envs
from tests.agents.helpers import family, survivors
from tests.environments.helpers import wait_for

pytestmark = pytest.mark.timeout(100)

PIPE = subprocess.PIPE


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def env(store):
    with ensure_env([], store=store) as env:
        yield env
    assert not is_leased(store)


def is_leased(store):
    return any(entry.in_use for entry in list_envs(store=store))


def test_a_started_command_holds_the_lease_until_its_tree_is_stopped(env, store):
    process = env.start(["python", "-c", family("pids")])
    with subprocess.Popen(["sleep", "300"]) as bystander:
        env.close()
        wait_for(Path("pids").exists)
        assert is_leased(store)
        assert process.stop() == -signal.SIGTERM
        assert (survivors("pids"), bystander.poll()) == ([], None)
        bystander.kill()
    with pytest.raises(ValueError, match="closed"):
        env.start(["true"])


@pytest.mark.parametrize(("handler", "grace", "status"), [("exit 7", 60, 7), ("", 0.1, -signal.SIGKILL)])
def test_a_command_is_asked_before_it_is_killed(env, handler, grace, status):
    process = env.start(f"trap '{handler}' TERM; sleep 300 & echo $!; wait", shell=True, stdout=PIPE)
    with process.stdout:
        Path("pids").write_bytes(process.stdout.readline())
        assert process.stop(grace) == status
    assert survivors("pids") == []


def test_a_block_waits_for_the_command_and_ends_what_it_left(env):
    with env.start(
        "env -i sleep 300 & echo $! >pids; python -c 'import sys; print(sys.prefix)' >out", shell=True
    ) as one:
        pass
    assert (one.returncode, Path("out").read_text().strip(), survivors("pids")) == (0, str(env.path), [])
    with pytest.raises(ZeroDivisionError), env.start(["sleep", "300"]) as other:
        raise ZeroDivisionError
    assert other.returncode == -signal.SIGTERM


def test_a_time_limit_ends_the_grandchildren_too(env):
    script = "setsid sleep 300 & echo $! >pids; env -i sleep 300 & echo $! >>pids; cat; wait"
    with pytest.raises(subprocess.TimeoutExpired) as caught:
        env.run(script, shell=True, input=b"so far", capture_output=True, timeout=1)
    assert (caught.value.stdout, len(Path("pids").read_text().split()), survivors("pids")) == (b"so far", 2, [])


def test_a_time_limit_changes_nothing_else(env):
    code = "import sys; print(sys.prefix, input()); sys.exit(3)"
    with pytest.raises(subprocess.CalledProcessError) as caught:
        env.run(["python", "-c", code], input="text", stdout=PIPE, text=True, check=True, timeout=60)
    assert (caught.value.returncode, caught.value.stdout) == (3, f"{env.path} text\n")
    with pytest.raises(ValueError, match="stdout"):
        env.run(["true"], capture_output=True, stdout=PIPE, timeout=60)


def test_a_cancelled_task_ends_its_tree(env, store):
    async def job():
        async with await env.start_async(["python", "-c", family("pids")], stdout=PIPE) as process:
            env.close()
            await process.wait()

    async def agent():
        task = asyncio.create_task(job())
        await asyncio.to_thread(wait_for, Path("pids").exists)
        assert is_leased(store)
        task.cancel()
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), survivors("pids")) == (True, [])

    asyncio.run(agent())


def test_asynchronous_pipes_and_statuses(env):
    async def agent():
        process = await env.start_async(["python", "-c", "print(input() * 2)"], stdin=PIPE, stdout=PIPE)
        assert (await process.communicate(b"ab"), process.returncode) == ((b"abab\n", None), 0)
        async with await env.start_async("sleep 300 & echo $! >pids; exit 4", shell=True, stdout=PIPE) as process:
            assert await process.wait() == 4  # though its child holds the pipe
        assert survivors("pids") == []
        with pytest.raises(FileNotFoundError):
            await env.start_async(["no-such-program"])

    asyncio.run(agent())


def test_a_suspended_command_is_asked_too(env):
    with env.start(["sh", "-c", "trap 'exit 7' TERM; kill -STOP $$; sleep 300"]) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        assert process.stop(grace=20) == 7


def test_a_block_that_fails_closes_pipes_that_nobody_read(env):
    async def fail():
        before = psutil.Process().num_fds()
        with pytest.raises(KeyError):
            async with await env.start_async(["yes"], stdout=PIPE) as process:
                await process.stdout.readline()
                await asyncio.sleep(0.05)
                raise KeyError
        await asyncio.sleep(0)
        assert psutil.Process().num_fds() <= before

    asyncio.run(fail())


def test_bad_arguments_to_the_asynchronous_calls(env):
    with pytest.raises(ValueError, match="must be a string"):
        asyncio.run(env.start_async(["echo", "a"], shell=True))
    with pytest.raises(InputError, match="expected a function"):
        asyncio.run(ensure_env_async([], on_event="print"))
