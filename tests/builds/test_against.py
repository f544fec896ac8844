"""Packages that are built against the environment, as torch's extensions are. `engine` stands for torch."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import Target, bundle, capture, explain, resolve
from tests.builds.helpers import buildable, builds, commit, drop_environments, publish, value
from tests.environments.helpers import ensured, refusal, site, version, write
from tests.support.machine import codes, envkit, python

AGAINST = {"no_build_isolation_package": "alpha"}
NEEDY = {"on_build": "import engine", "value": "engine.__version__", "requires": ["helper"]}
PREPARE = """
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    import wheelmaker
    info = pathlib.Path(folder, "alpha-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(wheelmaker.metadata("alpha", "1.0", ["helper"]))
    return info.name
"""


@pytest.fixture(autouse=True)
def published(index):
    for name, number in (("engine", "1.0"), ("engine", "2.0"), ("helper", "1.0"), ("other", "1.0")):
        index.add(name, number)


def repository(**options):
    commit(buildable("alpha", **{**NEEDY, "on_build": f"import engine\n{PREPARE}", **options}))
    return f"git+{Path('alpha').resolve().as_uri()}"


@pytest.mark.integration
def test_it_is_locked_with_no_compile_and_compiled_once_for_each_engine():
    line = repository()
    lock = resolve([line, "engine==1.0"], **AGAINST)
    assert (sorted(lock.pins), builds()) == (["alpha", "engine", "helper"], [])
    assert value(ensured(lock)) == value(ensured([line, "engine==1.0", "other"], **AGAINST)) == "1.0"
    assert builds() == ["alpha"]
    assert value(ensured([line, "engine==2.0"], **AGAINST)) == "2.0"


@pytest.mark.integration
def test_a_repository_that_is_not_called_as_its_package_is():
    line = repository()
    write("alpha/setup.py", "NAME = 'Alpha'\nsetup(\n    author_name='x',\n    name=NAME,\n)")
    commit("alpha")
    os.rename("alpha", "pytorch_alpha")
    assert value(ensured([line.removesuffix("alpha") + "pytorch_alpha", "engine"], **AGAINST)) == "2.0"


@pytest.mark.integration
@pytest.mark.parametrize("minor", ["3.7", "3.13"])
def test_an_editable_project_on_the_oldest_and_the_newest_python(minor):
    buildable("alpha", on_build=f"import engine\n{PREPARE}", requires=["helper"])
    assert version(ensured(["-e ./alpha", "engine"], python=python(minor), **AGAINST)) == "1.0"
    assert builds() == ["alpha"]


@pytest.mark.integration
def test_without_the_flag_the_message_names_it_and_no_other():
    finding = refusal([repository(), "engine"])
    assert "--no-build-isolation-package alpha" in finding.fixes[0]
    assert "--no-build" not in finding.message
    assert "tool.uv" not in finding.message


@pytest.mark.integration
def test_every_command_takes_the_flag_and_locking_again_keeps_it(index):
    publish(index, **NEEDY)
    spec, flag = write("requirements.txt", "alpha\nengine==1.0"), ("--no-build-isolation-package", "Alpha")
    for command in (("explain", "-r", spec), ("lock", spec), ("bundle", spec, "-o", "job.envkit"), ("ensure", spec)):
        assert envkit(*command, *flag).returncode == 0
    assert envkit("run", spec, *flag, "--", "python", "-c", "import alpha; print(alpha.value)").stdout == "1.0\n"
    assert (value(ensured("job.envkit")), builds()) == ("1.0", ["alpha"])
    write(spec, "alpha\nengine==2.0")
    assert envkit("lock", spec).returncode == 0
    assert value(ensured("pylock.toml")) == "2.0"


@pytest.mark.integration
@pytest.mark.parametrize(
    "setting",
    [
        "no-build-isolation-package = ['alpha']",
        "no-build-isolation = true",
        "extra-build-dependencies = { alpha = [{ requirement = 'engine', match-runtime = true }] }",
    ],
)
def test_a_project_asks_for_it(index, setting):
    publish(index, needs=["other"], in_hook="import other", **NEEDY)
    project = f"[project]\nname = 'app'\nversion = '1'\ndependencies = ['alpha', 'engine<2']\n[tool.uv]\n{setting}"
    env = ensured(write("pyproject.toml", project))
    assert (value(env), (site(env) / "other").exists()) == ("1.0", False)


@pytest.mark.parametrize("direct", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_stated_metadata_needs_no_environment(index, direct):
    publish(index, on_build="raise SystemExit(1)")
    stated = "dependency-metadata = [{ name = 'alpha', version = '1.0', requires-dist = ['other'] }]"
    line = f"alpha @ {repository()}" if direct else "alpha"
    write("pyproject.toml", f"[project]\nname = 'app'\nversion = '1'\ndependencies = [{line!r}]\n[tool.uv]\n{stated}")
    lock = resolve("pyproject.toml", targets=[Target("3.12", "win_amd64")])
    assert sorted(lock.pins) == ["alpha", "other"]
    assert not direct or len(lock.pylock.packages[0].vcs.commit_id) == 40


def test_what_the_packager_noted_needs_no_environment(index):
    notes = {"PKG-INFO": "Metadata-Version: 2.1\nName: alpha\nVersion: 1.0\n"}
    notes["requires.txt"] = "helper\n\n[:os_name == 'nt']\nengine\n\n[more:os_name != 'nt']\nother\n"
    with tarfile.open(index.folder / "alpha-1.0.tar.gz", "w:gz") as archive:
        for name, text in notes.items():
            member = tarfile.TarInfo(f"alpha-1.0/alpha.egg-info/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    index.publish("alpha", Path(archive.name))
    assert sorted(resolve(["alpha[more]"], **AGAINST).pins) == ["alpha", "helper", "other"]
    assert "dependencies-unknown" not in codes(explain(["alpha"], **AGAINST))


@pytest.mark.integration
def test_a_module_that_the_build_missed_counts_once_it_is_there(index):
    looks = "import importlib.util"
    publish(index, on_build=looks, value="bool(importlib.util.find_spec('engine'))")
    assert [value(ensured(lines, **AGAINST)) for lines in (["alpha"], ["alpha", "engine"])] == ["False", "True"]


@pytest.mark.integration
def test_one_may_need_another(index):
    index.add("alpha", sdist=True, static_metadata=True, on_build="import beta")
    index.add("beta", sdist=True, static_metadata=True, on_build="import engine")
    options = {"no_build_isolation_package": ["alpha", "beta"]}
    assert version(ensured(["alpha", "beta", "engine"], **options)) == "1.0"
    assert refusal(["alpha", "beta"], **options).code == "build-failed"


@pytest.mark.integration
@pytest.mark.parametrize("engine", ["engine", "torch"])
def test_a_captured_lock_builds_it_as_it_was_built(index, engine):
    index.add("torch", "1.0")
    index.add("torch", "2.0")
    compiled = {"tag": f"py3-none-linux_{Target().system.arch}", "needs": ["torch"]} if engine == "torch" else {}
    line = repository(on_build=f"import {engine} as engine", **compiled)
    uv = [find_uv_bin(), "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "env"], check=True)
    for arguments in ([f"{engine}==1.0"], ["--no-build-isolation", line]):
        subprocess.run([*uv, "pip", "install", "--python", "env", "-i", index.url, *arguments], check=True)
    capture("./env").write("pylock.toml")
    assert value(ensured("pylock.toml")) == "1.0"
    drop_environments()
    assert value(ensured(bundle("pylock.toml", "job.envkit"))) == "1.0"
