import json

import pytest

from tests.benchmarks.harness import ENVKIT, compare, run
from tests.fingerprints.environments import Venv
from tests.support.machine import python


@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "no bytecode"])
def test_doctor_on_the_workload(workload, compiled):
    venv = Venv("ml", python=python("3.11"))
    venv.install(*workload.wheels.glob("*.whl"), *["--compile-bytecode"] * compiled)
    (worker,) = json.loads(run(*ENVKIT, "doctor", venv, "--json"))["workers"].values()
    modules = worker["imported"]
    assert {"pandas", "sklearn", "matplotlib"} <= set(modules) or len(modules) == len(workload.lines)

    def in_turn():
        for module in modules:
            run(venv.python, "-B", "-c", f"import {module}")

    def together():
        run(venv.python, "-B", "-c", f"import {', '.join(modules)}")

    work = f"doctor on {workload.name}, {len(modules)} imports, {'with' if compiled else 'without'} bytecode"
    for peer, name in ((in_turn, "the imports one after another"), (together, "the imports in one process")):
        compare(work, lambda: run(*ENVKIT, "doctor", venv), peer, peer_name=name, goal=1.5, rounds=3)
