"""Giving a SparkSession's executors one environment, and comparing them."""

import contextlib
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import envkit
from envkit._model.errors import bad_input, failure
from envkit._model.files import StrPath
from envkit._model.lazy import Unpack
from envkit._model.options import EnsureOptions
from envkit._model.report import Report
from envkit._model.target import PythonVersion, Target
from envkit.environments.comparing import Expected, compare_workers, load_expected
from envkit.environments.env import Env
from envkit.fingerprints import Fingerprint
from envkit.fingerprints.probing import TIMEOUT, Answer, last_words, own_fingerprint, read_answer, worker_expression
from envkit.integrations._extras import import_extra
from envkit.integrations._own_packages import envkits_own
from envkit.integrations._spark_executors import evaluate_everywhere, evaluator, refusals

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
else:
    SparkSession = Any  # so that annotations can be read without Spark

__all__ = ["compare_executors", "probe_workers", "use_env"]

_OLDEST = "3.4"
_TRIAL_SECONDS = 3600  # the executors fetch and unpack the archive first
_SPARKS_OWN = ("pyspark", "py4j")  # executors get these as zip files from Spark itself

# Spark takes one program as its Python, with no arguments, and puts this one beside the unpacked archive.
_LAUNCHER = '#!/bin/sh\nexec /bin/sh "${0%.sh}/bin/envkit-run" --inherit PYTHONPATH python "$@"\n'

# By application, the environment in use. The archives and leases must last, for executors that start later.
_in_use: dict[str, Env | None] = {}
_held = contextlib.ExitStack()
_sent: set[tuple[str, str]] = set()


def use_env(
    spark: SparkSession,
    spec: "StrPath | Sequence[str] | envkit.Lock | envkit.Spec | Env" = ".",
    *,
    target: Target | None = None,
    **options: Unpack[EnsureOptions],
) -> None:
    """Run the session's Python tasks and UDFs in the environment of `spec`, on executors that have no envkit.

    The environment is built here, and Spark sends it as an archive, also to executors that start later. Call this
    before you define RDDs or UDFs: those that have been used keep the Python that they had.

    Args:
        spark: A running session.
        spec: As for `envkit.pack`, and so are the others.

    Raises:
        EnvkitError: It cannot be built, or an executor cannot run it. The session then keeps the Python that it had.

    Example:
        >>> use_env(spark, "requirements.txt", fetch_python=True)
    """
    from envkit.shipping.gathering import open_portable
    from envkit.shipping.packs import write_pack

    context = _context(spark)
    with contextlib.ExitStack() as held:
        portable = held.enter_context(open_portable(spec, target=target, **options))
        theirs, ours = PythonVersion.parse(portable.python), "{}.{}".format(*sys.version_info)
        if theirs and theirs.minor != sys.version_info.minor:
            message = f"the executors would have Python {theirs}, and Spark requires the driver's {ours}"
            raise failure("python-version", "python", message, f"pass python={ours!r}")
        name = f"envkit-{portable.id}"
        if (context.applicationId, name) not in _sent:  # Spark refuses a second file of one name
            folder = Path(_held.enter_context(tempfile.TemporaryDirectory(prefix="envkit-spark-")))
            write_pack(portable, folder / f"{name}.tar.gz")
            (folder / f"{name}.sh").write_text(_LAUNCHER, newline="\n")
            context.addArchive(f"{(folder / f'{name}.tar.gz').as_uri()}#{name}")
            context.addFile((folder / f"{name}.sh").as_uri())
            _sent.add((context.applicationId, name))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(setattr, context, "pythonExec", context.pythonExec)
            # A local master runs tasks in the driver, whose working folder is not where the files go.
            is_local = context._jsc.sc().isLocal()
            context.pythonExec = _import_spark().SparkFiles.get(f"{name}.sh") if is_local else f"./{name}.sh"
            trials = evaluate_everywhere(context, "''", options.get("timeout") or _TRIAL_SECONDS, wait_for_all=False)
            Report(refusals(trials)).raise_for_errors()
            on_failure.pop_all()
        _in_use[context.applicationId] = portable.head
        _held.push(held.pop_all())


def compare_executors(
    spark: SparkSession,
    expected: "Expected | None" = None,
    *,
    python: str | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    strict: bool = False,
    ignore: Iterable[str] = (),
) -> Report:
    """Say how each executor's Python differs from `expected`. Executors need no envkit.

    Args:
        spark: A running session.
        expected: As for `envkit.compare`. The default is the environment that `use_env` gave. Without that it is this
            process's, of which an executor may lack PySpark, envkit and what only envkit needs.
        python: The interpreter to look at on each executor (default: the one that runs its tasks).
        timeout: The seconds that the executors have. One that has no free slot by then is `worker-unreachable`.
        quick: As for `envkit.compare`, and so are `strict` and `ignore`.

    Raises:
        EnvkitError: `expected` cannot be read, or Spark is missing or too old.

    Example:
        >>> compare_executors(spark).raise_for_errors()
    """
    context, optional = _context(spark), list[str]()
    if expected is None and context.applicationId in _in_use:
        expected = _in_use[context.applicationId]
        if expected is None:
            raise bad_input("expected", "the environment was made for another machine", "give its lock")
    if expected is None:
        expected = _this_process(context, quick)
        optional = [] if strict else [*envkits_own(expected), *_SPARKS_OWN]
    head = load_expected(expected, quick=quick)
    answers = probe_workers(spark, python=python, quick=quick, timeout=timeout)
    return compare_workers(head, answers, strict=strict, ignore=ignore, optional=optional)


def probe_workers(
    spark: SparkSession, *, python: str | None = None, quick: bool = False, timeout: float = TIMEOUT
) -> dict[str, Answer]:
    """By executor, as `HOST/ID`, its fingerprint or the reason that it gave none.

    Args:
        spark: As for `compare_executors`, and so are the others.

    Raises:
        EnvkitError: Spark is missing or too old.

    Example:
        >>> fingerprints = probe_workers(spark, quick=True)
    """
    context = _context(spark)
    expression = worker_expression(python, quick=quick, timeout=timeout, defaults=_spark_variables(context))
    replies = evaluate_everywhere(context, expression, timeout, wait_for_all=True)
    return {name: read_answer(text) if answered else last_words(text) for name, (answered, text) in replies.items()}


def _import_spark() -> Any:
    return import_extra("pyspark", "spark", _OLDEST)


def _context(spark: Any) -> Any:
    _import_spark()
    if ".connect." in type(spark).__module__:
        fix = "write env.tar.gz with `envkit pack`, and give it to the session's addArtifact"
        raise bad_input("spark", "a Spark Connect session cannot reach its executors", fix)
    context = getattr(spark, "sparkContext", spark)
    if getattr(context, "_jsc", None) is None:
        raise bad_input("spark", "not a running SparkSession")
    return context


def _spark_variables(context: Any) -> dict[str, str]:
    """What Spark sets for every Python worker."""
    return {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": context.getConf().get("spark.task.cpus", "1")}


def _this_process(context: Any, quick: bool) -> Fingerprint:
    """Asked as an executor is, since spark-submit sets the same variables here."""
    return own_fingerprint(evaluator()(worker_expression(quick=quick, defaults=_spark_variables(context))))
