import os
from pathlib import Path

import pytest

from envkit import InputError, ensure_env
from tests.environments.helpers import ensured, site


def test_a_file_that_a_program_writes_is_named_and_can_be_exempted(index, caplog):
    index.add("alpha", files={"alpha/state.json": "{}"})
    writable = ["./alpha/state.json", "alpha/models/*.bin"]

    def job(env):
        (site(env) / "alpha/state.json").write_text(os.urandom(8).hex())
        (site(env) / "alpha/models").mkdir(exist_ok=True)
        (site(env) / f"alpha/models/{os.urandom(8).hex()}.bin").touch()

    env = ensured(["alpha"], writable=writable, smoke=[["python", "-c", CHANGE_STATE]])
    for verify in ("stat", "stat", "hash"):
        job(env)
        assert ensured(["alpha"], writable=writable, verify=verify).origin == "reused"
    assert not caplog.text

    assert ensured(["alpha"]).origin == "built"
    assert "allow it with --writable alpha/models --writable alpha/state.json" in caplog.text
    for other in ("alpha/__init__.py", "alpha/models/code.py"):
        job(env)
        Path(site(env), other).write_text("changed = True")
        assert ensured(["alpha"], writable=writable).origin == "built"


CHANGE_STATE = "import alpha; open(alpha.__path__[0] + '/state.json', 'w').write('[]')"


@pytest.mark.parametrize("pattern", ["/srv/env/file", "", "../file", 5])
def test_a_pattern_lies_inside_the_environment(pattern):
    with pytest.raises(InputError, match="expected a path from site-packages"):
        ensure_env(["alpha"], writable=[pattern])
