import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import EnvkitError, ensure_env, resolve
from tests.environments.helpers import ensured, site, snapshot
from tests.support.packages import make_project


@pytest.fixture
def made(index):
    """Makes a venv that holds exactly the given packages."""
    index.add("alpha", requires=["beta>=2", "gamma; extra == 'fast'", "absent; os_name == 'java'"], extras=["fast"])
    for name, number in [("beta", "1"), ("beta", "2"), ("gamma", "1")]:
        index.add(name, number)

    def make(folder, *packages):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        install = ["pip", "install", "-q", "--no-deps", "--link-mode=copy", "-i", index.url, "-p", f"./{folder}"]
        subprocess.run([find_uv_bin(), *install, *packages], check=True)
        return folder

    return make


def reasons(spec, *prebuilt, **options):
    with pytest.raises(EnvkitError) as caught:
        ensure_env(spec, prebuilt=prebuilt, build=False, **options)
    refusal, *passed_over = caught.value.report.findings
    assert refusal.code == "no-environment"
    return "\n".join(finding.message for finding in passed_over)


@pytest.mark.integration
def test_the_first_that_fits_is_used_untouched(made, index, caplog):
    candidates = ["nowhere", made("old", "alpha", "beta==1"), made("good", "alpha", "beta==2")]
    before = snapshot("good")
    index.close()
    for _ in range(2):
        with ensure_env(["alpha"], prebuilt=candidates, smoke=[["sh", "-c", "echo >> runs"]]) as env:
            env.run(["python", "-c", "import alpha, beta"], check=True)
    assert (env.origin, env.path) == ("prebuilt", Path("good").absolute())
    assert snapshot("good") == before
    assert Path("runs").read_text() == "\n"
    assert "passed over nowhere" in caplog.text
    assert "it has beta 1, not beta>=2 (needed by alpha 1.0)" in caplog.text


@pytest.mark.integration
def test_each_reason_to_pass_one_over(made):
    env = made("env", "alpha", "beta==2")
    assert "it lacks gamma (needed by alpha 1.0)" in reasons(["alpha[fast]"], env)
    assert "it has alpha 1.0, not alpha>1 (line 1)" in reasons(["alpha>1"], env)
    assert "`false` failed with status 1" in reasons(["alpha"], env, smoke="false")
    assert "not known to be" in reasons([f"alpha @ {make_project('alpha', 'alpha').absolute().as_uri()}"], env)
    module = site(env) / "beta/__init__.py"
    module.write_text(module.read_text().replace("2", "3"))
    assert "beta/__init__.py was changed" in reasons(["alpha"], env, verify="hash")
    module.unlink()
    assert "beta/__init__.py was deleted" in reasons(["alpha"], env)
    assert ensured(["alpha"], prebuilt=env).origin == "built"


def test_another_python_is_passed_over(made, caplog):
    with pytest.raises(EnvkitError):
        ensure_env(["gamma"], prebuilt=made("env", "gamma"), python="3.99")
    assert ", not 3.99" in caplog.text


def test_a_lock_asks_for_exactly_its_pins(made):
    lock = resolve(["alpha"])
    assert ensured(lock, prebuilt=made("exact", "alpha", "beta==2")).origin == "prebuilt"
    assert "gamma 1, which is not in the lock" in reasons(lock, made("more", "alpha", "beta==2", "gamma"))


def test_an_editable_install_of_the_same_project_serves(made):
    make_project("project", "delta")
    assert ensured(["-e ./project"], prebuilt=made("env", "-e", os.path.abspath("project"))).origin == "prebuilt"


@pytest.mark.parametrize("package", ["gamma", "beta"])
def test_a_warning_about_the_spec_is_given_once_whether_or_not_one_serves(made, caplog, package):
    Path("requirements.txt").write_text("gamma")
    Path("Pipfile.lock").write_text("{}")
    ensured("requirements.txt", prebuilt=made("env", package))
    assert caplog.text.count("lock-ignored") == 1
