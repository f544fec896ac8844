"""Build constraints, config settings and build variables: in flags, files, locks and an environment's key."""

import os
import shutil
from pathlib import Path

import pytest

from envkit import Lock, resolve
from tests.builds.helpers import builds, publish, value
from tests.environments.helpers import ensured, refusal, write
from tests.support.packages import make_wheel

PROJECT = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['alpha']\n[tool.uv]\n"
slow = pytest.mark.integration


@pytest.fixture
def tool(index):
    index.add("tool", "1.0")
    index.add("tool", "2.0", uploaded="2024-01-01T00:00:00Z")
    publish(index, needs=["tool"], on_build="import tool", value="tool.__version__")


@slow
def test_build_constraints_are_watched_and_recorded(tool):
    spec, options = write("requirements.txt", "alpha"), {"build_constraints": write("build.txt", "tool<2")}
    assert value(ensured(spec, **options)) == "1.0"
    resolve(spec, **options).write("pylock.toml")
    write("build.txt", "tool>=2")
    assert value(ensured(spec, **options)) == "2.0"
    os.unlink("build.txt")
    resolve("pylock.toml").write("pylock.toml")
    assert value(ensured("pylock.toml")) == "1.0"


@slow
@pytest.mark.parametrize("way", ["PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT", "project"])
def test_other_ways_to_constrain_a_build(tool, monkeypatch, way):
    assert value(ensured(write("pyproject.toml", PROJECT))) == "2.0"
    if way == "project":
        write("pyproject.toml", f"{PROJECT}build-constraint-dependencies = ['tool<2']")
    else:
        monkeypatch.delenv("UV_NO_CONFIG")
        monkeypatch.setenv(way, write("build.txt", "tool<2"))
    assert value(ensured("pyproject.toml")) == "1.0"


@slow
def test_extra_dependencies_and_variables(index):
    index.add("tool", "1.0")
    index.add("tool", "2.0")
    publish(index, on_build="import tool", value="tool.__version__ + os.environ['MODE']")
    settings = "extra-build-dependencies = { Alpha = ['tool<2'] }\nextra-build-variables.alpha.MODE = ' fast'"
    assert value(ensured(resolve(write("pyproject.toml", PROJECT + settings)))) == "1.0 fast"


@slow
def test_config_settings(index, monkeypatch):
    publish(index, value="sorted((config_settings or {}).items())")
    assert value(ensured(["alpha"], config_setting=["a=1", "a=2", "--b=c d"])) == "[('--b', 'c d'), ('a', ['1', '2'])]"
    write("pyproject.toml", f"{PROJECT}config-settings.a = '0'\nconfig-settings-package.alpha.b = '1'")
    resolve("pyproject.toml", config_setting={"a": "1"}).write("pylock.toml")
    assert value(ensured("pylock.toml")) == value(ensured("pylock.toml", config_setting="a=1"))
    assert value(ensured("pylock.toml")) == "[('a', '1'), ('b', '1')]"
    assert value(ensured(["alpha --config-settings a=3"])) == "[('a', '3')]"
    monkeypatch.setenv("PIP_CONFIG_SETTINGS", "a=4")
    assert value(ensured(["alpha"])) == "[('a', '4')]"


def test_a_setting_that_builds_nothing_makes_no_other_environment(index):
    index.add("alpha")
    options = {"config_setting": "a=1", "no_build_isolation_package": "alpha"}
    assert ensured(["alpha"]).path == ensured(["alpha"], **options).path


@pytest.mark.parametrize(
    "options",
    [
        {"config_setting": "a"},
        {"config_setting": {"a": 1}},
        {"no_build_isolation_package": "a b"},
        {"build_constraints": "missing.txt"},
    ],
)
def test_bad_flags(options):
    assert refusal([], **options).code == "bad-input"


@pytest.mark.parametrize(
    "setting",
    [
        "no-build-isolation-package = 'alpha'",
        "build-constraint-dependencies = ['a b']",
        "config-settings = ['a']",
        "extra-build-dependencies = { alpha = 'tool' }",
        "dependency-metadata = [{ version = '1' }]",
    ],
)
def test_bad_settings(setting):
    assert refusal(write("pyproject.toml", PROJECT + setting)).code == "bad-input"
    lock = resolve([]).dumps() + f"\n[tool.envkit.build]\n{setting}"
    assert "damaged" in refusal(write("pylock.toml", lock)).message


@slow
def test_a_locks_no_index_holds_for_build_dependencies(index):
    index.add("tool", "2.0")
    os.makedirs("job/wheels")
    shutil.move(publish(index, needs=["tool"], on_build="import tool", value="tool.__version__"), "job/wheels")
    make_wheel("job/wheels", "tool", "1.0")
    resolve(write("job/requirements.txt", "--no-index\n-f wheels\nalpha")).write("job/pylock.toml")
    os.rename("job", "moved")
    shutil.rmtree(Path.home() / ".cache/envkit/builds")
    assert (value(ensured("moved/pylock.toml")), index.requests) == ("1.0", [])


@slow
def test_a_locks_date_holds_for_build_dependencies(tool):
    resolve(["alpha"], exclude_newer="2022-01-01").write("pylock.toml")
    assert (value(ensured(Lock.read("pylock.toml"))), builds()) == ("1.0", ["alpha"])


@slow
def test_build_variables_that_are_set_must_match_and_a_refresh_makes_all_match(index, monkeypatch):
    publish(index, value="os.environ.get('TORCH_CUDA_ARCH_LIST')")

    def built_for(architecture, **options):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", architecture)
        return value(ensured(["alpha"], **options))

    assert [built_for("7.0"), built_for(""), built_for("9.0", refresh=True)] == ["7.0", "7.0", "9.0"]
    assert [built_for("7.0"), built_for("8.0", build=False), built_for("8.0")] == ["7.0", "7.0", "8.0"]
    assert [built_for("", refresh=True), built_for("")] == ["", ""]
