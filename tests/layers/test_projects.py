from pathlib import Path

import pytest

from envkit import ensure_env, list_envs
from envkit.environments import stacking
from tests.conda.conftest import conda_forge, write_environment  # noqa: F401
from tests.environments.helpers import ensured, refusal, site, snapshot, version
from tests.layers.conftest import said, uv
from tests.support.packages import make_project


@pytest.mark.integration
def test_an_edit_rebuilds_only_the_projects_layer(published):
    make_project("app", "app", requires=["runner"])
    first = ensured(["./app"])
    lower = (site(first) / "runner").resolve().parents[3]
    before = snapshot(lower)
    Path("app/src/app/__init__.py").write_text("__version__ = 'edited'\n")
    published.close()  # and nothing is resolved
    second = ensured(["./app"])
    assert snapshot(lower) == before
    assert (second.origin, version(second, "app"), version(first, "app")) == ("built", "edited", "1.0")
    assert {entry.path for entry in list_envs()} == {lower, first.path, second.path}


@pytest.mark.integration
@pytest.mark.parametrize("line", ["./app", "-e ./app"])
def test_a_project_stored_flat_is_reused_and_has_the_layered_digest(published, monkeypatch, line):
    make_project("app", "app", requires=["plugin"])
    with monkeypatch.context() as patch:
        patch.setattr(stacking, "_can_part", lambda *_: False)
        flat = ensured([line])
    again = ensured([line], refresh=True)
    assert (again.origin, again.path, len(list_envs())) == ("reused", flat.path, 1)
    layered = ensured([line], store="other")
    assert len(list_envs(store="other")) == 2
    assert layered.fingerprint().digest == flat.fingerprint().digest


@pytest.mark.integration
def test_an_edit_to_what_a_project_requires_is_resolved(published):
    make_project("app", "app", requires=["core"])
    ensured(["./app"])
    make_project("app", "app", requires=["plugin"])
    assert version(ensured(["./app"]), "plugin") == "1.0"


@pytest.mark.integration
def test_an_addition_that_needs_the_project_gets_no_published_namesake(published):
    published.add("app", "9.0")
    published.add("addon", requires=["app"])
    make_project("app", "app", requires=["runner"])
    env = ensured(["-e ./app"], with_packages=["addon"])
    assert version(env, "app") == "1.0"
    assert uv("pip", "check", "--python", env.python) == ""
    assert refusal(["-e ./app"], with_packages=["app==9.0"]).severity == "error"


@pytest.mark.registry
@pytest.mark.usefixtures("conda_forge")
def test_layers_on_conda_packages_are_one_conda_environment(monkeypatch):
    make_project("app", "app")
    spec = write_environment("python=3.11", "proj", "pip", {"pip": ["-e ./app"]}, channels=["conda-forge"])
    with ensure_env(spec, with_packages="six==1.16.0") as env:
        assert {"app", "six", "pip"} <= set(said(env, "pip", "list").split())
        assert (env.environ()["CONDA_PREFIX"], env.environ()["PROJ_DATA"]) == (str(env.path), f"{env.path}/share/proj")
        assert "WGS 84" in said(env, "projinfo", "EPSG:4326")
    layered = ensured(spec).fingerprint()
    prefix = next(entry.path for entry in list_envs() if not (entry.path / "pyvenv.cfg").exists())
    with ensure_env(["-e ./app"], base=prefix) as env:
        assert env.environ()["PROJ_DATA"] == f"{prefix}/share/proj"
        on_base = env.fingerprint()
    monkeypatch.setattr(stacking, "_can_part", lambda *_: False)
    assert layered.digest == on_base.digest == ensured(spec, store="flat").fingerprint().digest
