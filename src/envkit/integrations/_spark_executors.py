"""Evaluating an expression on every Spark executor.

Spark cannot pin a task to one. It hands a job's tasks to the free executors in turn, though, and records where each
ran. So a job has one task for each executor, and is repeated until all have run one.
"""

import contextlib
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from envkit._model.report import Finding
from envkit._model.text import join_words

Reply = tuple[bool, str]  # whether it answered, and the value or else the reason

_GROUP = "spark.jobGroup.id"
_PAUSE_SECONDS = 0.5
_RECORD_SECONDS = 10


def evaluator() -> Callable[[str], str]:
    """A function that is pickled by value. It hides what Spark has added to PYTHONPATH from the expression."""

    def evaluate(expression: str) -> str:
        before, sparks = os.environ.get("PYTHONPATH", ""), r"(pyspark\.zip|py4j-.*\.zip|spark-core.*\.jar)$"
        os.environ["PYTHONPATH"] = os.pathsep.join(
            entry for entry in before.split(os.pathsep) if not re.match(sparks, os.path.basename(entry))
        )
        try:
            return str(eval(expression, {}))
        finally:
            os.environ["PYTHONPATH"] = before

    return evaluate


def evaluate_everywhere(context: Any, expression: str, timeout: float, *, wait_for_all: bool) -> dict[str, Reply]:
    """Each executor's reply, by `HOST/ID`. Unless `wait_for_all`, those that are busy are left out."""
    end, replies = time.monotonic() + timeout, dict[str, Reply]()
    while True:
        names = _executors(context)
        # With no executor yet, a task makes dynamic allocation ask for one.
        replies = _one_job(context, expression, max(len(names), 1), end - time.monotonic()) | replies
        names |= _executors(context)
        if (replies and (replies.keys() >= names.keys() or not wait_for_all)) or time.monotonic() > end:
            break
        time.sleep(_PAUSE_SECONDS)
    silent = dict.fromkeys(names if wait_for_all else (), (False, f"no answer within {timeout:g} s"))
    return {names.get(executor, executor): reply for executor, reply in sorted((silent | replies).items())}


def refusals(replies: Mapping[str, Reply]) -> Iterator[Finding]:
    """Why executors did not start Python: each cause once, with those that share it."""
    shared: dict[tuple[str, ...], list[str]] = {}
    for name, (answered, text) in replies.items():
        if not answered:
            found = re.search(r"error\[([\w-]+)\]: (.*)", text)
            cause = found.groups() if found else ("smoke-failed", f"a trial task failed: {text}")
            shared.setdefault((*cause, *re.findall(r"^\s*fix: (.*)", text, re.MULTILINE)), []).append(name)
    for (code, message, *fixes), names in shared.items():
        yield Finding(code, "error", "spark", f"{join_words(names)}: {message}", tuple(fixes))
    if not replies:
        yield Finding("worker-unreachable", "error", "spark", "no executor had a free slot for a trial task")


def _executors(context: Any) -> dict[str, str]:
    scala = context._jsc.sc()
    listed = {one.id(): one.hostPort().rpartition(":")[0] for one in _items(scala.statusStore().executorList(True))}
    return {
        executor: f"{host}/{executor}" for executor, host in listed.items() if executor != "driver" or scala.isLocal()
    }


def _one_job(context: Any, expression: str, tasks: int, seconds: float) -> dict[str, Reply]:
    from py4j.protocol import Py4JJavaError
    from pyspark.accumulators import AddingAccumulatorParam

    # An accumulator keeps the answers even if one executor's failures end the job.
    values, evaluate = context.accumulator([], AddingAccumulatorParam([])), evaluator()  # type: ignore[type-var, unused-ignore]
    group, callers = f"envkit-{uuid.uuid4()}", context.getLocalProperty(_GROUP)
    timer = threading.Timer(max(seconds, _PAUSE_SECONDS), context.cancelJobGroup, [group])
    context.setLocalProperty(_GROUP, group)
    timer.start()
    try:
        with contextlib.suppress(Py4JJavaError):  # each task's own record says why
            context.parallelize(range(tasks), tasks).foreach(lambda index: values.add([(index, evaluate(expression))]))
    finally:
        timer.cancel()
        context.setLocalProperty(_GROUP, callers)
    by_index, replies = dict(values.value), dict[str, Reply]()
    for task in _tasks(context, group):
        if task.status() == "SUCCESS" and task.index() in by_index:
            replies[task.executorId()] = True, by_index[task.index()]
        elif task.status() == "FAILED":
            said = re.split(r"\n(?:\tat |PYTHONPATH was:)", task.errorMessage().get())[0]  # up to Java's traceback
            replies.setdefault(task.executorId(), (False, said.strip()))
    return replies


def _tasks(context: Any, group: str) -> Iterator[Any]:
    """Every attempt at a task of the group's jobs."""
    scala, tracker = context._jsc.sc(), context.statusTracker()
    scala.listenerBus().waitUntilEmpty(_RECORD_SECONDS * 1000)
    for job in tracker.getJobIdsForGroup(group):
        for stage in tracker.getJobInfo(job).stageIds:
            yield from _items(scala.statusStore().taskList(stage, 0, 2**31 - 1))


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(index) for index in range(sequence.size())]
