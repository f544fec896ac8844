"""The build script alone, given what the agent gives it."""

import json
import platform
import subprocess
from pathlib import Path

import pytest

from envkit import list_envs, prune
from tests.clusters.recipes import SCRIPTS
from tests.support.nodes import make_environment

pytestmark = pytest.mark.integration

HERE = platform.python_version()
MINOR = HERE.rpartition(".")[0]


@pytest.fixture
def build(index, tmp_path, monkeypatch):
    index.add("tiny", "1.0")
    index.add("tiny", "2.0")
    Path("code").mkdir()
    Path("code/train.py").write_text("import sys, tiny; print(tiny.__version__, *sys.argv[1:])")
    monkeypatch.setenv("CLEARML_CUSTOM_BUILD_OUTPUT", str(tmp_path / "answer.json"))
    monkeypatch.setenv("CLEARML_GIT_ROOT", str(tmp_path))
    monkeypatch.setenv("CLEARML_VENV_PATH", str(tmp_path / "venvs"))

    def build(requirements, *arguments, task=None, **script):
        script = {"entry_point": "train.py", "working_dir": "code", "requirements": requirements, **script}
        monkeypatch.setenv("CLEARML_CUSTOM_BUILD_TASK_CONFIG_JSON", task or json.dumps({"script": script}))
        monkeypatch.setenv("CLEARML_TASK_SCRIPT_ENTRY", script["entry_point"])
        result = subprocess.run([SCRIPTS / "envkit-clearml-build", *arguments], capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return build


def run_task(result):
    assert result.returncode == 0, result.stderr
    answer = json.loads(Path("answer.json").read_text())
    return subprocess.check_output(
        [answer["binary"], answer["entry_point"]], cwd=answer["working_dir"], text=True
    ).strip()


@pytest.mark.parametrize(
    ("requirements", "arguments", "version"),
    [
        ({"pip": f"\ufeff# Python {HERE} (main)\r\n\r\ntiny == 1.0\r\n# Detailed import analysis\r\n"}, [], "1.0"),
        ({"pip": ["tiny==2.0"], "org_pip": "tiny == 1.0"}, [], "2.0"),
        ({"pip": ["tiny==2.0"], "org_pip": "tiny == 1.0"}, ["--original"], "1.0"),
    ],
)
def test_recorded_packages_in_each_form(build, requirements, arguments, version):
    assert run_task(build(requirements, *arguments)) == version


def test_a_task_with_no_packages_gets_its_repositorys_requirements(build):
    Path("requirements.txt").write_text("tiny<2\n")
    assert run_task(build(None, entry_point="train.py --rate '0.1 x'")) == "1.0 --rate 0.1 x"


@pytest.mark.parametrize(("version", "exact_patch"), [("3.99.1", ""), (f"{MINOR}.99", "1")])
def test_another_python_never_stands_in(build, monkeypatch, version, exact_patch):
    monkeypatch.setenv("ENVKIT_CLEARML_EXACT_PATCH", exact_patch)
    result = build({"pip": f"# Python {version} (main)\ntiny==1.0"})
    assert (result.returncode, Path("answer.json").exists()) == (1, False)
    assert "error[python-not-found]" in result.stderr


def test_the_header_asks_for_its_minor_version(build):
    assert run_task(build({"pip": f"# Python {MINOR}.99 (main)\ntiny==1.0"}, binary=f"python{MINOR}")) == "1.0"


def test_an_edited_binary_outranks_the_header(build):
    assert run_task(build({"pip": "# Python 3.1.4\ntiny==1.0"}, binary=f"/usr/bin/python{MINOR}")) == "1.0"


def test_an_environment_pruned_before_the_task_starts_is_built_again(build):
    result = build({"pip": "tiny==1.0"})
    prune(all=True)
    assert list_envs() == []
    assert run_task(result) == "1.0"


def test_a_login_in_the_packages_reaches_no_file(build, make_index, tmp_path):
    private = make_index(login=("someone", "a-long-password"))
    private.add("tiny", "7.0")
    url = private.url.replace("://", "://someone:a-long-password@")
    result = build({"pip": f"--index-url {url}\ntiny==7.0"})
    assert run_task(result) == "7.0"
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert not [text for text in [*written, result.stderr] if "a-long-password" in text]


def test_a_prebuilt_environment_that_serves_is_used(build, tmp_path, monkeypatch):
    python = make_environment(tmp_path / "env", tiny="5.0")
    monkeypatch.setenv("ENVKIT_CLEARML_PREBUILT", str(tmp_path / "env"))
    assert run_task(build({"pip": "tiny>=1"})) == "5.0"
    assert json.loads(Path("answer.json").read_text())["binary"] == str(python)


@pytest.mark.parametrize(
    ("requirements", "script", "words"),
    [
        ({}, {"task": "{not json"}, "not a task's JSON"),
        ({}, {"task": "[]"}, "no script section"),
        ({"pip": 3}, {}, "neither text nor a list"),
        ({"conda": "numpy"}, {}, "only conda packages"),
        ({"pip": "tiny =="}, {}, "tiny =="),
        ({}, {"entry_point": "absent.py"}, "no such entry point"),
        ({}, {"working_dir": "absent"}, "working folder"),
    ],
)
def test_a_task_that_cannot_be_read_fails_and_leaves_the_agent_no_answer(build, requirements, script, words):
    result = build(requirements, **script)
    assert (result.returncode, words in result.stderr, Path("answer.json").exists()) == (2, True, False), result.stderr


def test_settings_are_refused_for_a_mistyped_path(build):
    result = build({}, "--settings", "absent")
    assert (result.returncode, result.stdout, "error[prebuilt-unfit]" in result.stderr) == (1, "", True)
