"""`ensure_env` for asyncio."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import envkit
from envkit._model import caller
from envkit._model.events import Event
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import CallOptions
from envkit._model.supervisor import Supervisor
from envkit._model.threads import start_thread
from envkit._model.waiting import in_thread
from envkit.environments.calls import require_listener
from envkit.environments.ensure import ensure_env
from envkit.environments.env import Env


async def ensure_env_async(
    spec: "StrPath | Sequence[str] | envkit.Lock | envkit.Spec" = ".",
    *,
    on_event: Callable[[Event], object] | None = None,
    **options: Unpack[CallOptions],
) -> Env:
    """`ensure_env`, in a thread of its own. Cancelling the task stops the build and its processes.

    `CancelledError` comes once they have stopped and no lease is left. `on_event` is called in the task itself, and
    may be a coroutine function.

    Example:
        >>> async with await ensure_env_async("requirements.txt", cwd="jobs/17", on_event=print) as env:
        ...     process = await env.start_async(["python", "train.py"], cwd="jobs/17")
    """
    if on_event is not None:
        require_listener(on_event, awaited=True)
    loop, stop = asyncio.get_running_loop(), threading.Event()
    inbox: asyncio.Queue[Event | None] = asyncio.Queue()  # None comes last
    outcome: Future[Env] = Future()

    def post(event: Event | None) -> None:
        try:
            loop.call_soon_threadsafe(inbox.put_nowait, event)
        except RuntimeError:  # the loop was closed under its task
            stop.set()

    def work() -> None:
        try:
            with caller.Call(supervisor=Supervisor(None, stop)):
                outcome.set_result(ensure_env(spec, on_event=on_event and post, **options))
        except BaseException as error:  # noqa: BLE001 - raised again in the task
            outcome.set_exception(error)
        post(None)

    def give_up() -> None:
        stop.set()
        thread.join()
        if outcome.exception() is None:
            outcome.result().close()

    thread = start_thread(work)
    try:
        while event := await inbox.get():
            if on_event and inspect.isawaitable(handled := on_event(event)):
                await handled
    except GeneratorExit:  # after which nothing can be awaited
        give_up()
        raise
    except BaseException:
        await in_thread(give_up)
        raise
    thread.join()
    return outcome.result()
