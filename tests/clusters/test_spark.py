"""Spark's `local-cluster`: a master, two workers and their executors, each a process of its own."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.clusters.recipes import EXAMPLES, last_json
from tests.support.machine import require
from tests.support.nodes import clean_variables, make_environment, require_installed
from tests.support.packages import make_wheel

pytestmark = pytest.mark.integration

DRIVER = """
import json, os, runpy, shutil, subprocess, sys, time
from pyspark.sql import SparkSession, functions
from envkit import EnvkitError, ensure_env
from envkit.integrations.spark import compare_executors, probe_workers, use_env

spark = SparkSession.builder.master("local-cluster[2,1,512]").config(map=json.loads(sys.argv[1])).getOrCreate()
context, seen = spark.sparkContext, {}
while context._jsc.sc().getExecutorMemoryStatus().size() < 3:
    time.sleep(0.2)

def findings(report):
    return [[finding.code, finding.message] for finding in report.findings]

def look(_):
    import tiny
    active = shutil.which("python") == sys.prefix + "/bin/python"
    return [tiny.__version__, subprocess.getoutput("tiny-command"), active]

context.setJobGroup("mine", "the caller's")
seen["before"] = findings(compare_executors(spark, quick=True))
seen["group"] = context.getLocalProperty("spark.jobGroup.id")

runpy.run_path(sys.argv[2])
use_env(spark, "requirements.txt")
seen["tasks"] = context.parallelize(range(2), 2).map(look).collect()
seen["udf"] = spark.range(1).select(functions.udf(lambda _: look(_)[0])("id")).first()[0]
answers = probe_workers(spark)
seen["digests"] = [answer.digest == ensure_env("requirements.txt").fingerprint().digest for answer in answers.values()]

name, answer = list(answers.items())[1]
with open(answer.context["packages"]["tiny"]["location"] + "/tiny/__init__.py", "a") as file:
    file.write("# edited")
seen["edited"] = [name, findings(compare_executors(spark))]

try:
    use_env(spark, "requirements.txt", target=__import__("envkit").Target(platform="manylinux_2_28_aarch64"))
except EnvkitError as error:
    seen["refused"] = findings(error.report)
seen["afterwards"] = context.parallelize([1]).map(look).collect()
print(json.dumps(seen))
"""
SETTINGS = """{
"spark.ui.enabled": "false", "spark.executor.memory": "512m", "spark.task.maxFailures": "2",
"spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
}"""


@pytest.fixture(scope="module")
def seen(loopback_only, tmp_path_factory):
    """Starting Spark takes most of the time, so one driver does it all. The executors' Python has no envkit."""
    require_installed("pyspark")
    require(shutil.which("java"), "Spark needs Java")
    folder = tmp_path_factory.mktemp("spark")
    files = {"tiny/cli.py": "def main():\n    print('from the command')\n"}
    make_wheel(folder / "wheels", "tiny", "3.0", files=files, scripts={"tiny-command": "tiny.cli:main"})
    (folder / "requirements.txt").write_text("--no-index\n-f wheels\ntiny\n")
    driver = make_environment(folder / "driver", "pyspark", "envkit", tiny="1.0")
    # Workers write their executors' folders under SPARK_HOME.
    (home := folder / "spark").mkdir()
    for part in next(folder.glob("driver/lib/*/site-packages/pyspark")).iterdir():
        (home / part.name).symlink_to(part)
    variables = clean_variables(
        folder / "home",
        SPARK_HOME=home,
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_SUBMIT_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        JAVA_HOME=Path(shutil.which("java")).resolve().parents[1],
        PYSPARK_PYTHON=make_environment(folder / "executors", tiny="2.0"),
    )
    command = [driver, "-c", DRIVER, SETTINGS, EXAMPLES / "spark_job.py"]
    return last_json(subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, timeout=500))


def test_compare_names_both_executors_and_counts_nothing_of_sparks_or_envkits(seen):
    message = "tiny is 1.0 on the head and 2.0 on the worker\non: localhost/0 and localhost/1"
    assert (seen["before"], seen["group"]) == ([["package-version", message]], "mine")


def test_tasks_and_udfs_run_in_the_environment_which_has_the_drivers_digest(seen):
    assert seen["tasks"] == [["3.0", "from the command", True]] * 2
    assert (seen["udf"], seen["digests"]) == ("3.0", [True, True])


def test_an_edit_on_one_executor_is_found_there(seen):
    name, [(code, message)] = seen["edited"]
    assert (code, message.rpartition("on: ")[2]) == ("package-content", name)


def test_an_environment_that_executors_cannot_run_is_refused_and_the_earlier_one_stays(seen):
    assert [code for code, _ in seen["refused"]] == ["wrong-arch"]
    assert seen["afterwards"] == [["3.0", "from the command", True]]
