"""The code that the Dask gate sends to a scheduler, run where nothing else can be imported."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from envkit.environments.comparing import compare_workers, load_expected
from envkit.fingerprints.probing import read_answer, worker_expression
from envkit.integrations._dask_judge import code_archive
from envkit.integrations._own_packages import envkits_own
from tests.support.machine import REPOSITORY
from tests.support.nodes import make_environment

SERVE = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
from envkit.integrations._dask_judge import serve
serve(pickle.load(sys.stdin.buffer), lambda answer: pickle.dump(answer, sys.stdout.buffer))
"""


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The code, and what a worker printed."""
    folder = tmp_path_factory.mktemp("judge")
    (folder / "code.zip").write_bytes(code_archive())
    return folder / "code.zip", eval(worker_expression(str(make_environment(folder / "env", tiny="9.9")), quick=True))


@pytest.mark.parametrize("sample", ["fingerprint-1.json", "pylock.format-1.toml", "conda-lock-1.yml"])
def test_it_gives_the_clients_own_verdict_with_no_package_installed(sent, sample):
    (code, printed), head = sent, load_expected(REPOSITORY / "tests" / "samples" / sample)
    questions = pickle.dumps(pickle.dumps((head, {}))) + pickle.dumps(("check", "w1", (True, printed)))
    answers = io.BytesIO(subprocess.check_output([sys.executable, "-I", "-S", "-c", SERVE, code], input=questions))
    verdict = str(compare_workers(head, {"w1": read_answer(printed)}))
    assert [pickle.load(answers), pickle.load(answers)] == ["ready", verdict]


def test_envkits_own_packages_are_those_that_nothing_else_requires():
    requires = {"envkit": ["rich", "click"], "rich": ["pygments"], "dask": ["click"], "click": [], "pygments": []}
    head = load_expected(Path(REPOSITORY, "tests/samples/fingerprint-1.json"))
    head.context["packages"] = {
        name: {"requires": {other: [""] for other in others}} for name, others in requires.items()
    }
    assert envkits_own(head) == {"envkit", "rich", "pygments"}
    del head.context["packages"]["envkit"]
    assert not envkits_own(head)
