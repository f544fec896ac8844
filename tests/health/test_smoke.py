import pytest

from envkit import EnvkitError, ensure_env, list_envs
from tests.environments.helpers import ensured, refusal
from tests.health.helpers import found, publish_a_break
from tests.support.machine import envkit


@pytest.mark.integration
def test_a_failed_command_names_the_dependency_and_its_edit_runs(index, tmp_path):
    publish_a_break(index)
    smoke = "python -c 'import app.calls'"
    (tmp_path / "requirements.txt").write_text("app\nkit>=1  # why\n")
    finding = refusal("requirements.txt", smoke=smoke)
    assert finding.code == "smoke-failed"
    assert "kit 3.0 is not the release that app 1.0 was written for" in finding.message.partition("\n")[0]
    (edit,) = finding.edits
    assert (edit["line"], edit["new"], edit["tried"]) == (2, "kit<1.2,>=1  # why", None)
    assert ensured(["app", edit["new"]], smoke=smoke).origin == "built"
    own_call = refusal(["kit"], smoke="python -c 'import kit; kit.Client(proxies=1)'")
    assert "kit 3.0 is not the release that the code was written for (a guess)" in own_call.message


@pytest.mark.integration
def test_the_imports_as_a_smoke_test(index, tmp_path):
    index.add("sound", files={"sound/__init__.py": f"open({str(tmp_path / 'count')!r}, 'a').write('x')"})
    index.add("alpha", files={"alpha/__init__.py": "import yaml"})
    with pytest.raises(EnvkitError) as caught:
        ensure_env(["alpha"], imports=True)
    assert found(caught.value.report) == [("smoke-failed", "--imports"), ("import-failed", "pyyaml")]
    assert list_envs() == []
    ensured(["sound"], imports=True)
    ensured(["sound"], imports=True)
    assert (tmp_path / "count").read_text() == "x"
    assert refusal(["sound"], imports=["sound.absent"]).code == "smoke-failed"


@pytest.mark.integration
def test_an_import_that_outlasts_the_time_limit(index, tmp_path):
    index.add("slow", files={"slow/__init__.py": "import time; time.sleep(100)"})
    (tmp_path / "requirements.txt").write_text("slow\n")
    assert envkit("ensure", "requirements.txt").returncode == 0
    result = envkit("ensure", "requirements.txt", "--imports", "--timeout", "3")
    assert (result.returncode, "timed-out" in result.stderr) == (3, True)


@pytest.mark.integration
def test_a_failed_build_says_what_it_lacked(index):
    index.add("alpha", sdist=True, on_build="import subprocess; subprocess.run(['/absent/pg_config'])")
    finding = refusal(["alpha"])
    assert finding.code == "build-failed"
    assert "needs pg_config, which was not found" in finding.message.partition("\n")[0]
    assert "apt-get install libpq-dev" in finding.fixes[0]
