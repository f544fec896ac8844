"""Waiting, in asyncio, for work that must not be left half done."""

import asyncio
from collections.abc import Callable
from typing import Any

from envkit._model.threads import Pool


async def to_the_end(work: "asyncio.Future[Any]") -> None:
    """Wait until `work` is done. If the task is cancelled meanwhile, however often, that is raised only then."""
    cancelled: asyncio.CancelledError | None = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


async def in_thread(work: Callable[[], object]) -> None:
    """Do `work` to its end, in a thread of its own: in the loop's small pool, jobs would queue behind each other."""
    with Pool(1) as pool:
        done = asyncio.wrap_future(pool.submit(work))
        await to_the_end(done)
    done.result()
