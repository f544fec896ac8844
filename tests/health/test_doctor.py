import json
import os
import signal
import subprocess
import sys
import time
import typing
from pathlib import Path

import pytest

from envkit import InputError, doctor
from tests.fingerprints.environments import program
from tests.health.helpers import actions, environment, found, publish_a_break, wheel
from tests.support.machine import envkit, python
from tests.support.packages import make_wheel


def is_running(pid_file):
    try:
        os.kill(int(Path(pid_file).read_text()), 0)
    except ProcessLookupError:
        return False
    return True


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in Path(folder).rglob("*")}


def test_it_imports_what_nothing_else_requires_and_writes_nothing():
    odd_names = {"yam/__init__.py": "", "tests/__init__.py": "1/0", "setup.py": "1/0"}
    env = environment(
        wheel(
            "top", "open('litter', 'w')", requires=["below[more]", "absent; python_version < '3'", "more; extra == 'x'"]
        ),
        wheel("below", "1/0", requires=["further; extra == 'more'"]),
        wheel("further", "1/0"),
        make_wheel("wheels", "vendor-tools", package=False, files={"vendor/lib/libtools.so": "", "libtools.so": ""}),
        wheel("hen", requires=["egg"]),
        wheel("egg", requires=["hen"]),
        make_wheel("wheels", "pyyam", package=False, files=odd_names),
        make_wheel("wheels", "corp-cloud", package=False, files={"corp/cloud/__init__.py": ""}),
        make_wheel("wheels", "meta", package=False, requires=["part"]),
        wheel("part"),
    )
    before = snapshot(".")
    report = doctor(env, imports=["json.tool"])
    assert report.findings == ()
    imported = ["corp.cloud", "egg", "json.tool", "part", "top", "yam"]
    assert report.details["workers"] == {"this machine": {"imported": imported, "failed": []}}
    assert snapshot(".") == before


def test_the_dependency_that_moved_is_named_with_bounds_that_cure(index):
    env = environment(*publish_a_break(index))
    legacy, calls = sorted(
        doctor(env, imports=["app.legacy", "app.calls"]).findings, key=lambda f: "calls" in f.message
    )
    assert "app 1.0 needs kit.old, which kit 2.0 removed\nWhen app 1.0 came out, on 2020-06-01" in legacy.message
    assert actions(legacy) == ["require kit<2", "require kit<1.2", "use a newer app"]
    assert (calls.subject, actions(calls)[0]) == ("kit", "require kit<1.2")  # though it is in no frame
    assert "(a guess)" in calls.message
    assert "(a guess)" not in legacy.message
    env.install(index.folder / "kit-1.1-py3-none-any.whl")
    assert doctor(env, imports=["app.legacy", "app.calls"]).ok


@pytest.mark.integration
def test_a_dependency_may_be_too_old_and_the_index_may_be_off(index):
    publish_a_break(index)
    env = environment(wheel("user", "from kit import new", requires=["kit"]), index.folder / "kit-1.0-py3-none-any.whl")
    assert doctor(env, offline=True).findings[0].subject == "kit"
    assert index.requests == []
    assert actions(doctor(env).findings[0]) == ["require kit>=1.2", "use an older user"]


def test_unmet_requirements_and_twins():
    def twin(name, code):
        return make_wheel("wheels", name, package=False, files={"cv/__init__.py": code, "tests/__init__.py": name})

    env = environment(
        wheel("alpha", requires=["beta>=2", "gamma"]), wheel("beta"), twin("cv", "1"), twin("cv-lite", "2")
    )
    env.install(make_wheel("wheels", "messy", files={"tests/__init__.py": "# another's"}))
    report = doctor(env)
    assert found(report) == [("package-clash", "cv"), ("dependency-unmet", "beta"), ("dependency-unmet", "gamma")]
    assert "alpha 1.0 requires beta>=2, and beta 1.0 is installed" in str(report)
    assert report.exit_status == 1


@pytest.mark.integration
def test_an_import_that_misbehaves_is_a_finding_and_leaves_no_process(tmp_path):
    daemon = (
        "import os, time\n"
        "if not os.fork():\n"
        f"    os.setsid(); open({str(tmp_path / 'daemon')!r}, 'w').write(str(os.getpid())); time.sleep(100)\n"
    )
    env = environment(
        wheel("hangs", daemon + "time.sleep(100)"),
        wheel("exits", "import os; os._exit(0)"),
        wheel("quits", "raise SystemExit('usage: quits FILE')"),
        wheel("crashes", "import ctypes; ctypes.string_at(0)"),
        wheel("floods", "import os\nwhile True: os.write(1, b'x' * 2**20)"),
        wheel("reads", "input()"),
    )
    messages = {finding.subject: finding.message for finding in doctor(env, timeout=3).findings}
    assert "did not finish within the time limit\nIt was waiting in" in messages.pop("hangs")
    assert "ended the process, with status 0" in messages.pop("exits")
    assert "usage: quits FILE" in messages.pop("quits")
    assert "crashed (Segmentation fault)" in messages.pop("crashes")
    assert "printed without end" in messages.pop("floods")
    assert "EOFError" in messages.pop("reads")
    assert not messages
    assert not is_running("daemon")


@pytest.mark.integration
def test_ctrl_c_ends_the_imports(tmp_path):
    code = f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); time.sleep(100)"
    command = [sys.executable, "-m", "envkit", "doctor", environment(wheel("slow", code))]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert not is_running("pid")


@pytest.mark.integration
def test_code_on_pythonpath_that_hides_a_package(monkeypatch):
    env = environment(wheel("alpha", "from beta import thing", requires=["beta"]), wheel("beta", "thing = 1"))
    Path("mine").mkdir()
    for name in ("beta.py", "json.py"):  # the second must not get in the way of the examination itself
        Path("mine", name).write_text("")
    monkeypatch.setenv("PYTHONPATH", "mine")
    (finding,) = doctor(env).findings
    assert (finding.code, finding.subject) == ("package-shadowed", os.path.abspath("mine/beta.py"))
    assert (finding.fixes, finding.fixes[0].tried) == (("unset PYTHONPATH (then it imports)",), "runs")


def test_secrets_in_an_imports_output_are_not_shown(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter2hunter2")
    report = doctor(environment(wheel("alpha", "import os; raise ValueError(os.environ['SERVICE_TOKEN'])")))
    assert "ValueError: ${SERVICE_TOKEN}" in str(report)
    assert "hunter2" not in json.dumps(report.to_dict())


@pytest.mark.integration
def test_workers_are_grouped_and_a_silent_one_is_never_sound():
    env = environment(wheel("alpha", "import os; os.environ['FINE']"))
    via = [program("good", 'FINE=1 "$@"'), program("bad", '"$@"'), program("down", "exit 255")]
    result = envkit("doctor", env, *(f"--via={prefix}" for prefix in via), "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1
    assert report["summary"] == "1 worker sound; 1 worker with errors; 1 worker did not answer"
    assert [finding["code"] for finding in report["findings"]] == ["import-failed", "worker-unreachable"]
    assert report["findings"][0]["message"].endswith(f"on: {via[1]}")
    assert doctor(env, via=[[via[2]]]).exit_status == 3


@pytest.mark.parametrize("minor", ["3.6", "3.13"])
@pytest.mark.integration
def test_the_oldest_and_newest_python(minor):
    env = environment(python=python(minor), with_uv=False)
    env.write("alpha.py", "import cgi, dataclasses")
    env.write("alpha-1.0.egg-info", "Name: alpha\nVersion: 1.0\n")
    (finding,) = doctor(env).findings
    said = {"3.6": "alpha 1.0 needs dataclasses that came with Python 3.7", "3.13": "cgi, which Python 3.13 removed"}
    assert said[minor] in finding.message


@pytest.mark.parametrize("options", [{"imports": ["os; print()"]}, {"timeout": 0}, {"ssh": ["-oProxyCommand=x"]}])
def test_bad_arguments(options):
    with pytest.raises(InputError):
        doctor(**options)


def test_its_annotations_can_be_read():
    assert typing.get_type_hints(doctor)["offline"] is bool


@pytest.mark.integration
@pytest.mark.parametrize("spec", ["requirements.txt", "."])
def test_a_spec_is_built_and_then_examined(index, spec):
    index.add("broken", files={"broken/__init__.py": "import absent_module"})
    Path("requirements.txt").write_text("broken")
    result = envkit("doctor", spec, "--json")
    assert (result.returncode, json.loads(result.stdout)["findings"][0]["code"]) == (1, "import-failed")
