"""Every wait here would last minutes, so a call that returns was stopped."""

import asyncio
import contextlib
import os
import socket
import ssl
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme

from envkit import (
    DownloadEvent,
    EnvkitError,
    PackageEvent,
    PhaseEvent,
    WaitEvent,
    ensure_env,
    ensure_env_async,
    list_envs,
)
from tests.agents.helpers import family, open_files, own_threads, sending_half, survivors
from tests.environments.helpers import ensured, refusal, version, wait_for
from tests.support.packages import make_project

pytestmark = pytest.mark.timeout(100)


@pytest.fixture(autouse=True)
def nothing_is_left(isolated_settings, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "600")
    threads = own_threads()
    yield
    assert own_threads() <= threads
    assert open_files(Path.home()) == []
    assert [entry for entry in list_envs() if entry.in_use] == []


def cancelled(spec, when, **options):
    cancel, threads = threading.Event(), own_threads()
    with ThreadPoolExecutor(thread_name_prefix="test") as pool:
        call = pool.submit(refusal, spec, cancel=cancel, **options)
        try:
            wait_for(lambda: when() or call.done())
        finally:
            cancel.set()
        finding = call.result()
        assert own_threads() <= threads
    assert finding.code == "cancelled", finding
    return finding.message


def test_a_call_that_is_cancelled_already_does_nothing(index):
    (cancel := threading.Event()).set()
    assert refusal(["alpha"], cancel=cancel).code == "cancelled"
    assert index.requests == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_while_an_index_does_not_answer(make_index, scheme):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    index = make_index(tls=context if scheme == "https" else None)
    index.faults["alpha"] = "stall"
    assert cancelled(["alpha"], lambda: index.requests, index_url=index.url, cert="ca.pem").endswith("while resolving")


@pytest.mark.parametrize("stage", ["connecting", "handshake"])
@pytest.mark.integration
def test_a_time_limit_while_a_server_accepts_nobody(stage):
    with contextlib.ExitStack() as sockets:
        address = sockets.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0)).getsockname()
        if stage == "connecting":  # with its queue full, the system drops further attempts
            sockets.enter_context(socket.create_connection(address))
        threads = own_threads()
        assert refusal(["alpha"], index_url=f"https://127.0.0.1:{address[1]}/", timeout=1).code == "timed-out"
        assert own_threads() <= threads


@pytest.mark.integration
def test_while_uv_downloads(index):
    index.pep658 = True
    index.add("alpha")

    def stall(event):
        if event == PhaseEvent("install"):
            index.faults["alpha"] = "stall"
            index.requests.clear()

    assert cancelled(["alpha"], lambda: index.faults and index.requests, on_event=stall).endswith("while installing")
    index.faults.clear()
    assert version(ensured(["alpha"])) == "1.0"


@pytest.mark.parametrize("phase", ["build", "smoke", "imports"])
@pytest.mark.integration
def test_while_a_packages_code_runs(index, phase):
    index.add("alpha", files={"alpha/__init__.py": family("pids")})
    make_project("own", "own", on_build=family("pids"))
    options = {"smoke": {"smoke": "python -c 'import alpha'"}, "imports": {"imports": True}}.get(phase, {})
    cancelled(["./own" if phase == "build" else "alpha"], Path("pids").exists, **options)
    assert survivors("pids") == []
    assert not any(entry.complete for entry in list_envs())


def test_one_who_waits_can_leave_and_another_takes_over(index):
    once = f"import os\nif not os.path.exists({os.path.abspath('pids')!r}): exec({family('pids')!r})"
    index.add("native", sdist=True, static_metadata=True, on_build=once)

    async def agent():
        builder = asyncio.create_task(ensure_env_async(["native"]))
        await asyncio.to_thread(wait_for, Path("pids").exists)
        events = asyncio.Queue()
        leaver, heir = (asyncio.create_task(ensure_env_async(["native"], on_event=events.put)) for _ in range(2))
        assert [await events.get(), await events.get()] == [WaitEvent(waiting=True)] * 2
        for task in (leaver, builder):
            task.cancel()
            await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        assert survivors("pids") == []
        with await heir as env:
            assert (env.origin, version(env, "native")) == ("built", "1.0")

    asyncio.run(agent())


def test_a_task_that_is_cancelled_too_late_keeps_no_lease(index):
    index.add("alpha")

    async def linger(event):
        if event == PackageEvent("alpha", "1.0", "installed"):
            wait_for(lambda: own_threads() <= threads)  # the environment is ready, and the task has not heard of it
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    threads = own_threads()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(ensure_env_async(["alpha"], on_event=linger))
    assert [(entry.complete, entry.in_use) for entry in list_envs()] == [(True, False)]


def test_an_asynchronous_call_raises_what_a_plain_one_does():
    (cancel := threading.Event()).set()
    with pytest.raises(EnvkitError, match="cancelled"):
        asyncio.run(ensure_env_async([], cancel=cancel))
    with pytest.raises(TypeError, match="cancell"):
        asyncio.run(ensure_env_async([], cancell=cancel))


@pytest.mark.integration
def test_what_a_stop_has_no_time_to_remove_goes_later(index, monkeypatch):
    monkeypatch.setattr("envkit._model.supervisor._TIDYING_SECONDS", -1)
    index.add("alpha")
    cancel = threading.Event()
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("."))

    def stop_uv(event):
        if isinstance(event, DownloadEvent):
            cancel.set()

    assert refusal(["alpha"], cancel=cancel, on_event=stop_uv).code == "cancelled"
    assert ([entry.complete for entry in list_envs()], len(os.listdir())) == ([False], 1)
    assert version(ensured(["alpha"])) == "1.0"
    assert ([entry.complete for entry in list_envs()], os.listdir()) == ([True], [])


@pytest.mark.integration
def test_what_a_killed_uv_had_unpacked_counts_for_the_budget(index, monkeypatch):
    index.pep658 = True
    index.add("alpha", files={"alpha/data": os.urandom(12_000_000)})
    monkeypatch.setenv("ENVKIT_MAX_SIZE", "1MB")

    def unpacked():
        return sum(path.stat().st_size for path in Path.home().rglob("alpha/data"))

    with sending_half(monkeypatch, 12_000_000):
        cancelled(["alpha"], lambda: unpacked() > 1_000_000)
    ensured([])
    assert unpacked() == 0


class Fuse(threading.Event):
    """Is set from the moment that the calling thread has asked it a number of times."""

    def __init__(self, times):
        super().__init__()
        self.left = times

    def is_set(self):
        self.left -= threading.current_thread() is threading.main_thread()
        return self.left < 0


@pytest.mark.trial
@pytest.mark.timeout(1800)
def test_a_stop_at_every_point_leaves_the_store_sound(index):
    index.add("alpha")
    index.add("beta")
    make_project("own", "own", requires=["alpha"])
    options = {"with_packages": "beta", "smoke": "python -c 'import own, alpha, beta'"}
    ensured(["./own"], **options)  # from here on, its wheel is cached
    for times in range(1000):
        store, threads = Path.home() / f"store-{times}", own_threads()
        try:
            ensure_env(["./own"], cancel=Fuse(times), store=store, **options).close()
            break
        except EnvkitError as error:
            assert error.report.findings[0].code == "cancelled", times
        assert (own_threads() <= threads, open_files(Path.home())) == (True, []), times
        assert not any(entry.in_use for entry in list_envs(store=store)), times
        if times % 5 == 0:
            assert version(ensured(["./own"], store=store, verify="hash", **options), "own") == "1.0"
    assert 20 < times < 999
