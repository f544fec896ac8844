import contextvars
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from envkit import DownloadEvent, OutputEvent, PackageEvent, PhaseEvent, WaitEvent, list_envs
from tests.environments.helpers import ensured, refusal
from tests.support.packages import make_project

JOB = contextvars.ContextVar("job", default=None)
COMPILER = "print('cc -c native.c https://user:hunter2@example.org/a', flush=True)"


def test_a_build_tells_its_phases_packages_bytes_and_output(index, caplog, monkeypatch):
    wheel = index.add("alpha", files={"alpha/data": os.urandom(300_000)})
    sdist = index.add("native", sdist=True, static_metadata=True, on_build=COMPILER)
    make_project("own", "own", on_build="print('in place', flush=True)")
    events, logged = [], []
    caplog.set_level(logging.INFO, "envkit")
    monkeypatch.setattr(caplog.handler, "emit", lambda one: logged.append((one.getMessage(), one.thread, JOB.get())))

    def job():
        JOB.set("job 1")
        ensured(["alpha", "native", "-e ./own"], on_event=lambda event: events.append((event, JOB.get())), smoke="true")

    contextvars.copy_context().run(job)
    assert {seen[-1] for seen in [*events, *logged]} == {"job 1"}
    assert any("Building" in message and thread != threading.get_ident() for message, thread, _ in logged)
    events = [event for event, _ in events]

    phases = [event.phase for event in events if isinstance(event, PhaseEvent)]
    assert phases == ["read", "resolve", "install", "verify", "install", "verify", "smoke"]
    states = [(event.name, event.state) for event in events if isinstance(event, PackageEvent)]
    assert [state for name, state in states if name == "alpha"] == ["planned", "installed"]
    assert [state for name, state in states if name == "native"] == ["planned", "building", "built", "installed"]
    for file in (wheel, sdist):  # uv fetches the one, and envkit the other
        counts = [(one.done, one.total) for one in events if isinstance(one, DownloadEvent) and one.file == file.name]
        assert counts[0][0] < counts[-1][0] == counts[-1][1] == pytest.approx(file.stat().st_size, abs=6)
    assert OutputEvent("native", "cc -c native.c https://example.org/a") in events
    assert {event.line for event in events if isinstance(event, OutputEvent) and event.name == "own"} == {"in place"}

    events.clear()
    ensured(["alpha", "native", "-e ./own"], on_event=events.append)
    assert events == []


@pytest.mark.integration
def test_a_failure_reads_the_same_whether_or_not_anyone_listens(index):
    index.add("alpha")
    index.faults["alpha-1.0"] = "corrupt"
    make_project("own", "own", on_build="print('no compiler'); raise SystemExit(1)")
    for spec, code in ((["alpha"], "hash-mismatch"), (["-e ./own"], "build-failed")):
        watched = refusal(spec, on_event=lambda _: None)
        assert (watched.code, watched.message) == (code, refusal(spec).message)


def test_a_call_hears_only_of_its_own_work_and_of_its_wait(index):
    index.add("alpha")
    first, second, waiting = [], [], threading.Event()

    def hear_second(event):
        second.append(event)
        waiting.set()

    with ThreadPoolExecutor() as pool:

        def hear_first(event):
            if not first:
                first.append(pool.submit(ensured, ["alpha"], on_event=hear_second))
                assert waiting.wait(60)

        assert ensured(["alpha"], on_event=hear_first).origin == "built"
        assert first[0].result().origin == "reused"
    assert second == [WaitEvent(waiting=True), WaitEvent(waiting=False)]


def test_a_listeners_error_stops_the_call(index):
    index.add("alpha")

    def listener(event):
        if isinstance(event, DownloadEvent):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        ensured(["alpha"], on_event=listener)
    assert [entry for entry in list_envs() if entry.complete or entry.in_use] == []
