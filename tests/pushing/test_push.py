import json
import os
import shlex
from pathlib import Path

import pytest

from envkit import InputError, compare, ensure_env, push
from envkit.integrations.ssh import compare_via
from tests.pushing.conftest import launcher, output, taken, worker
from tests.support.machine import codes, envkit
from tests.support.nodes import require_installed


def pythons(report):
    return [one["python"] for one in report.details["workers"].values()]


def origins(report):
    assert report.ok, report
    return sorted(one["origin"] for one in report.details["workers"].values())


def test_a_worker_is_sent_only_what_it_lacks(spec):
    node = worker("node")
    Path("node's home/json.py").write_text("raise SystemExit('not the standard library')")
    first = push(spec, via=[node])
    assert origins(first) == ["built"]
    assert taken("node") > 1_000_000
    assert compare(ensure_env(spec), pythons(first)).ok
    assert origins(push(spec, via=[node])) == ["reused"]
    assert taken("node") < 100_000
    Path("app/src/app/__init__.py").write_text("__version__ = 'edited'\n")
    second = push(spec, via=[node])
    assert origins(second) == ["built"]
    assert taken("node") < 200_000
    os.rename("app", "gone")
    versions = [
        output(python, "import app, big; print(app.__version__)") for python in pythons(first) + pythons(second)
    ]
    assert versions == ["1.0", "edited"]


def test_one_launcher_reaches_workers_in_every_state(flat):
    ready, bare, full = worker("ready"), worker("bare"), worker("full", '(ulimit -f 100; "$@")')
    push(flat, via=[ready])
    report = push(flat, via=[launcher(ready, full, bare)])
    assert sorted(one["origin"] for one in report.details["workers"].values()) == ["built", "reused"]
    assert (len(codes(report, "error")), report.exit_status) == (1, 1)
    assert report.summary.endswith("match the head: 2 of 3")


def test_a_cut_connection_leaves_nothing_and_harms_no_other(flat):
    cut, hung = worker("cut", 'head -c 500000 | "$@"'), worker("hung", "sleep 100")
    report = push(flat, via=[cut, worker("good"), ["false"]])
    assert sorted(codes(report, "error")) == ["download-incomplete", "worker-unreachable"]
    assert (list(report.details["workers"]), report.details["unreachable"]) == ([os.path.abspath("good")], ["false"])
    assert not [path for path in Path("cut's home").rglob("*") if path.is_file() and ".use" not in path.parent.name]
    assert "time limit" in str(push(flat, via=[hung], timeout=0.2))
    assert origins(push(flat, via=[worker("cut")])) == ["built"]


@pytest.mark.integration
def test_a_copy_that_was_altered_is_replaced_even_if_no_size_or_date_shows_it(flat):
    node = worker("node")
    (python,) = pythons(push(flat, via=[node]))
    module = Path(output(python, "import big; print(big.__file__)"))
    before = module.stat()
    module.write_text(module.read_text().replace("1.0", "6.6"))
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert origins(push(flat, via=[node])) == ["built"]
    assert output(python, "import big; print(big.__version__)") == "1.0"


@pytest.mark.integration
def test_the_fix_that_compare_offers_can_be_run(flat):
    env, node = ensure_env(flat), worker("node")
    report = compare_via(env, node, python=ensure_env([]).python)
    (fix,) = {finding.fixes[-1] for finding in report.findings if finding.severity == "error"}
    words = shlex.split(fix.split("`")[1])
    result = envkit(*words[1:], "--worker-store", "~/my store", "--json")
    (arrived,) = json.loads(result.stdout)["workers"].values()
    assert (result.returncode, arrived["python"]) == (0, f"{arrived['path']}/bin/python")
    assert Path(arrived["path"]).is_relative_to(Path("node's home/my store").absolute())
    assert compare_via(env, node, python=arrived["python"]).ok


def test_a_worker_without_the_python_is_told_so_before_anything_is_sent(flat):
    report = push(flat, via=[worker("node")], worker_python="/no/such/python")
    assert (codes(report), report.details["workers"]) == (["python-not-found"], {})
    assert [fix.split()[-1] for fix in report.findings[0].fixes] == ["--fetch-python", "--worker-python"]
    assert taken("node") < 100_000


@pytest.mark.parametrize("arguments", [{}, {"ssh": ["-oProxyCommand=x"]}, {"via": [""]}, {"ssh": "node", "jobs": 0}])
def test_bad_workers_are_refused_before_the_spec_is_read(arguments):
    with pytest.raises(InputError) as refusal:
        push("absent.txt", **arguments)
    assert "absent.txt" not in str(refusal.value)


@pytest.mark.trial
@pytest.mark.registry
@pytest.mark.parametrize("kind", ["a fetched Python", "conda"])
def test_a_worker_with_no_python_is_sent_one(kind, flat):
    require_installed("py-rattler", "conda-lock")
    Path("environment.yml").write_text("channels: [conda-forge]\ndependencies: [python=3.11, six]\n")
    spec, options = ("environment.yml", {}) if kind == "conda" else (flat, {"python": "3.11", "fetch_python": True})
    report = push(spec, via=[worker("node")], worker_python="/no/such/python", **options)
    assert origins(report) == ["built"]
    assert output(*pythons(report), "import ssl, sys; print(sys.base_prefix)").startswith(
        os.path.abspath("node's home")
    )
