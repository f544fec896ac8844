"""Asking many workers the same question at once."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait

from envkit._model.errors import bad_input
from envkit._model.threads import Pool
from envkit._transport.routes import Route, unique_names
from envkit._transport.sessions import Answer, Sessions

JOBS = 16

logger = logging.getLogger(__name__)


def ask_workers(
    routes: Sequence[Route],
    command: Sequence[str],
    source: str,
    parse: Callable[[str], Answer | str],
    *,
    timeout: float,
    jobs: int = JOBS,
    environ: Mapping[str, str] | None = None,
    patient: bool = False,
) -> dict[str, Answer | str]:
    """Run `command` at the end of each route with `source` as its input, `jobs` routes at a time.

    Return, by worker, what `parse` made of its framed answer, or a string: the reason that it gave none. `timeout`
    holds for each route, and `environ` for the commands started on this machine. With `patient`, each sign of
    life from a worker starts the time anew.
    """
    require_limits(timeout, jobs)
    if routes and routes[0].words:
        logger.info("probing workers through %s", routes[0].words[0])
    sessions = Sessions(source, parse, timeout, environ, patient)
    return visit_workers(routes, lambda route: sessions.ask(route.command(*command)), sessions, jobs)


def require_limits(timeout: float, jobs: int) -> None:
    if not (timeout > 0 and jobs > 0):
        raise bad_input("timeout and jobs", "each must be above zero")


def visit_workers(
    routes: Sequence[Route],
    visit: Callable[[Route], list[tuple[str, Answer | str]]],
    sessions: Sessions[Answer],
    jobs: int,
) -> dict[str, Answer | str]:
    """`ask_workers`, where `visit` may ask `sessions` several times along a route, and returns the last answers."""
    with Pool(jobs) as pool, sessions:
        replies = []
        for visiting in [pool.submit(visit, route) for route in routes]:
            while not wait([visiting], 0.2).done:  # an endless wait misses a signal that comes just before it
                pass
            replies.append(visiting.result())
    named = []
    for route, answers in zip(routes, replies, strict=True):
        if route.host:  # once a host has answered in full, how its shell ends is of no account
            named.append((route.name, answers[0][1]))
        else:
            by_host = len(answers) > 1 or len(routes) == 1
            named += [(host if host and by_host else route.name, answer) for host, answer in answers]
    return unique_names(named)
