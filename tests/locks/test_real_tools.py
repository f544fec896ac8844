"""Poetry, pipenv and pixi as judges: of what their locks install, and of when those are stale."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import Lock, check_lock, compare, ensure_env, explain
from tests.conda.conftest import conda_forge  # noqa: F401 - a fixture
from tests.support.machine import codes
from tests.support.packages import make_project

pytestmark = pytest.mark.registry

QUIET = {
    "POETRY_KEYRING_ENABLED": "false",
    "POETRY_VIRTUALENVS_CREATE": "false",
    "PIPENV_NOSPIN": "1",
    "PIPENV_VERBOSITY": "-1",
    "PIXI_TLS_ROOT_CERTS": "system",
}
LISTING = "import importlib.metadata as m; print(*sorted(f'{d.name}=={d.version}' for d in m.distributions()))"


def run(*command, **variables):
    environ = {**os.environ, **QUIET, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run([*map(str, command)], env=environ, capture_output=True, text=True, check=False)


def succeed(*command, **variables):
    result = run(*command, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def tool(tmp_path_factory):
    """Installs a tool from PyPI, once a run, and gives the folder of its commands."""

    def install(requirement):
        folder = tmp_path_factory.getbasetemp() / "".join(filter(str.isalnum, requirement))
        if not folder.exists():
            succeed(find_uv_bin(), "venv", "--python", sys.executable, folder)
            succeed(find_uv_bin(), "pip", "install", "--python", folder, requirement, UV_SYSTEM_CERTS=1)
        return folder / "bin"

    return install


@pytest.fixture
def indexes(index, make_index):
    """The private index has newer namesakes, which only a package that is tied to it may get."""
    private = make_index()
    index.add("app", requires=["lib", "turbo; extra == 'fast'", "winapi; sys_platform == 'win32'"], extras=["fast"])
    for name in ("lib", "turbo", "winapi", "plotter", "writer", "tool", "own"):
        index.add(name)
    for name in ("lib", "own"):
        private.add(name, "2.0")
    for version in ("0.5", "1.0", "2.0"):
        index.add("gapped", version)
    return index, private


def packages(python):
    return sorted(succeed(python, "-I", "-c", LISTING).split())


def installed_by(*command):
    """What a command leaves in a new environment."""
    shutil.rmtree("judge", ignore_errors=True)
    succeed(find_uv_bin(), "venv", "--python", sys.executable, "judge")
    succeed(*command, VIRTUAL_ENV=Path("judge").absolute())
    return packages("judge/bin/python")


def ours(spec, **options):
    with ensure_env(spec, **options) as env:
        return packages(env.python)


def edited(source, lock, edits):
    """A folder for each edit of `source`, with the lock as it was."""
    text, folders = Path(source).read_text(), []
    for number, (old, new) in enumerate(edits):
        assert old in text
        folders.append(folder := Path(f"edit{number}").absolute())
        folder.mkdir()
        (folder / source).write_text(text.replace(old, new, 1))
        shutil.copy(lock, folder)
    return folders


def assert_same_verdicts(edits, theirs, folders, lock):
    assert True in theirs
    assert False in theirs
    own = ["lock-stale" not in codes(check_lock(folder / lock), "error") for folder in folders]
    assert dict(zip(edits, own, strict=True)) == dict(zip(edits, theirs, strict=True))


POETRY = """\
[tool.poetry]
package-mode = false
description = "one"
[tool.poetry.dependencies]
python = "^3.9"
app = "^1.0"
own = {{version = "*", source = "private"}}
gapped = "^0.5 || ^3"
plotter = {{version = "*", optional = true}}
[tool.poetry.extras]
plot = ["plotter"]
[tool.poetry.group.dev.dependencies]
app = {{version = "*", extras = ["fast"]}}
[tool.poetry.group.docs]
optional = true
[tool.poetry.group.docs.dependencies]
writer = "*"
[[tool.poetry.source]]
name = "main"
url = "{0.url}"
[[tool.poetry.source]]
name = "private"
url = "{1.url}"
priority = "explicit"
"""
POETRY_EDITS = [
    ("one", "two"),
    ("[tool.poetry]", "# a remark\n[tool.black]\nline-length = 1\n[tool.poetry]"),
    ('python = "^3.9"\napp = "^1.0"', "app = '^1.0'\npython = '^3.9'"),
    ("package-mode = false", 'package-mode = false\nversion = "2"'),
    ('app = "^1.0"', 'app = "^1"'),
    ('app = "^1.0"', 'app = "^2"'),
    ('app = "^1.0"', 'App = "^1.0"'),
    ('app = "^1.0"', 'app = "^1.0"\nlib = "*"'),
    ('app = "^1.0"\n', ""),
    ("^3.9", "^3.10"),
    (', extras = ["fast"]', ""),
    ('plot = ["plotter"]', 'plot = ["plotter"]\nall = ["plotter"]'),
    ("optional = true\n", "optional = false\n"),
    ("explicit", "supplemental"),
    ('source = "private"', 'source = "main"'),
    ("[tool.poetry]", '[dependency-groups]\nlint = ["tool"]\n[tool.poetry]'),
    ("[tool.poetry]", "[dependency-groups]\nlint = []\n[tool.poetry]"),
    ("[tool.poetry]", '[project]\nname = "a"\nversion = "1"\n[tool.poetry]'),
    ("[tool.poetry]", '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.9"\n[tool.poetry]'),
]
# One process for all, since Poetry takes a second to start.
POETRY_CHECKS = """\
import os, sys
from cleo.io.inputs.string_input import StringInput
from cleo.io.outputs.null_output import NullOutput
from poetry.console.application import Application
for folder in sys.argv[1:]:
    os.chdir(folder)
    application = Application()
    application.auto_exits(False)
    print(application.run(StringInput("check --lock"), NullOutput(), NullOutput()))
"""


@pytest.mark.parametrize("version", ["poetry", "poetry<2"])
def test_poetry(tool, indexes, version):
    poetry, newest = tool(version) / "poetry", tool("poetry")
    for index in indexes:
        index.as_html = True  # all that Poetry 1 reads
    Path("pyproject.toml").write_text(POETRY.format(*indexes))
    unlocked = ours("pyproject.toml", groups=["dev"])
    succeed(poetry, "lock")
    assert ours("poetry.lock") == installed_by(poetry, "install") == unlocked
    assert "own==2.0" in unlocked
    assert compare("poetry.lock", "judge").ok
    theirs = installed_by(poetry, "install", "--without", "dev", "--with", "docs", "--extras", "plot")
    assert ours("poetry.lock", extras=["plot"], groups=["docs"], no_dev=True) == theirs

    folders = edited("pyproject.toml", "poetry.lock", POETRY_EDITS)
    statuses = succeed(newest / "python", "-c", POETRY_CHECKS, *folders).split()
    if version != "poetry":  # Poetry passes an older lock that lacks a new [dependency-groups]; envkit warns
        assert codes(check_lock(folders[15] / "poetry.lock"), "warning") == ["lock-stale"]
    assert_same_verdicts(POETRY_EDITS, [status == "0" for status in statuses], folders, "poetry.lock")


def test_a_poetry_project_as_a_folder(tool, indexes):
    poetry = tool("poetry") / "poetry"
    build = (make_project(".", "demo") / "pyproject.toml").read_text()
    standard = '[project]\nname = "demo"\nversion = "1.0"\nrequires-python = ">=3.9"\ndependencies = ["app"]\n'
    sources = POETRY.format(*indexes).partition('writer = "*"\n')[2]
    Path("pyproject.toml").write_text(f'{build}{standard}[dependency-groups]\nlint = ["tool"]\n{sources}')
    unlocked = ours(".")
    succeed(poetry, "lock")
    assert ours(".") == installed_by(poetry, "install") == unlocked
    assert "demo==1.0" in unlocked
    assert codes(check_lock("poetry.lock")) == []
    assert codes(compare("poetry.lock", "judge"), "error") == []


PIPFILE = """\
[[source]]
name = "main"
url = "{0.url}"
verify_ssl = true
[[source]]
name = "private"
url = "{1.url}"
verify_ssl = true
[packages]
App = {{version = ">=1", extras = ["fast"]}}
own = {{version = "*", index = "private"}}
winapi = {{version = "*", sys_platform = "== 'win32'"}}
[dev-packages]
tool = "*"
[docs]
writer = "==1.0"
"""
PIPFILE_EDITS = [
    ("[packages]", "# a remark\n[scripts]\ntest = 'pytest'\n[packages]"),
    ("App", "app"),
    ("[packages]", "[pipenv]\nallow_prereleases = true\n[packages]"),
    (">=1", ">=0"),
    ('tool = "*"', ""),
    ('tool = "*"', 'tool = "*"\nlib = "*"'),
    ("==1.0", "==2.0"),
    ('index = "private"', 'index = "main"'),
    ("true", "false"),
    ("[docs]", '[requires]\npython_version = "3"\n[docs]'),
]


def test_pipenv(tool, indexes):
    pipenv = tool("pipenv") / "pipenv"
    Path("Pipfile").write_text(PIPFILE.format(*indexes))
    unlocked = ours(".")
    theirs = installed_by(pipenv, "install")
    assert ours(".") == theirs == unlocked
    assert "own==2.0" in theirs
    assert compare("Pipfile.lock", "judge").ok
    assert ours("Pipfile.lock", groups=["dev"]) == installed_by(pipenv, "sync", "--dev")

    folders = edited("Pipfile", "Pipfile.lock", PIPFILE_EDITS)
    verdicts = [not run(pipenv, "verify", PIPENV_PIPFILE=folder / "Pipfile").returncode for folder in folders]
    assert_same_verdicts(PIPFILE_EDITS, verdicts, folders, "Pipfile.lock")


PIXI = """\
[workspace]
name = "demo"
channels = ["conda-forge"]
platforms = ["{platform}"]
conda-pypi-map = {{conda-forge = "{mapping}"}}
[pypi-options]
index-url = "{index.url}"
[activation.env]
MODE = "fast"
[dependencies]
python = "3.11.*"
six = ">=1.16"
[pypi-dependencies]
app = ">=1"
[feature.test.pypi-dependencies]
tool = "*"
[environments]
test = ["test"]
"""
PIXI_EDITS = [
    ("fast", "slow"),
    (">=1.16", ">=1"),
    (">=1.16", "<1.16"),
    ('six = ">=1.16"', ""),
    ('six = ">=1.16"', 'six = ">=1.16"\nidna = "*"'),
    ('six = ">=1.16"', 'six = ">=1.16"\nopenssl = "*"'),
    ('six = ">=1.16"', 'six = {version = "*", build = "none"}'),
    ("3.11.*", "3.12.*"),
    ('app = ">=1"', 'app = "*"'),
    ('app = ">=1"', 'app = ">=2"'),
    ('app = ">=1"', 'app = {version = "*", extras = ["fast"]}'),
    ('app = ">=1"', 'app = ">=1"\nlib = "*"'),
    ('app = ">=1"', ""),
    ('tool = "*"', 'writer = "*"'),
    ('test = ["test"]', 'test = ["test"]\nmore = ["test"]'),
    ('test = ["test"]', 'test = {features = ["test"], no-default-feature = true}'),
    ("platforms = [", 'platforms = ["osx-arm64", '),
    ('["conda-forge"]', '["conda-forge", "./channel"]'),
    ("[environments]", '[target.win.dependencies]\npywin32 = "*"\n[environments]'),
    ("/simple/", "/other/"),
]


def conda_packages(prefix):
    records = (json.loads(path.read_text()) for path in Path(prefix, "conda-meta").glob("*.json"))
    return sorted((record["url"], record.get("sha256")) for record in records)


@pytest.mark.usefixtures("conda_forge")
def test_pixi_and_condas_lists(tmp_path, indexes):
    pixi, mamba = tmp_path / "tools/bin/pixi", ["micromamba", "--no-rc", "--root-prefix", tmp_path / "mamba"]
    succeed(*mamba, "create", "--yes", "--prefix", tmp_path / "tools", "--channel", "conda-forge", "pixi")
    platform = json.loads(succeed(pixi, "info", "--json"))["platform"]
    # Without a mapping of its own, pixi asks a host for one.
    Path("mapping.json").write_text('{"six": "six"}')
    Path("pixi.toml").write_text(PIXI.format(platform=platform, mapping=tmp_path / "mapping.json", index=indexes[0]))
    succeed(pixi, "install", "--environment", "test")
    judge = Path(".pixi/envs/test")
    with ensure_env(".", groups=["test"]) as env:
        assert (conda_packages(env.path), packages(env.python)) == (
            conda_packages(judge),
            packages(judge / "bin/python"),
        )
        assert env.environ()["MODE"] == "fast"
    assert codes(compare(Lock.read("pixi.lock").environments["test"], judge), "error") == []

    folders = edited("pixi.toml", "pixi.lock", PIXI_EDITS)
    asking = [pixi, "list", "--locked", "--no-install", "--manifest-path"]  # which solves nothing
    assert_same_verdicts(PIXI_EDITS, [not run(*asking, one).returncode for one in folders], folders, "pixi.lock")

    records = [json.loads(path.read_text()) for path in judge.glob("conda-meta/*.json")]
    explicit = ["@EXPLICIT", *(record["url"] for record in records)]
    export = [*("{name}={version}={build}".format(**record) for record in records), "lib=1.0=pypi_0"]
    for lines in (explicit, export):
        Path("requirements.txt").write_text("\n".join(lines))
        with ensure_env("requirements.txt") as env:
            assert [url for url, _ in conda_packages(env.path)] == [url for url, _ in conda_packages(judge)]
            assert ("lib==1.0" in packages(env.python)) == (lines is export)
            assert compare("requirements.txt", env).ok
        with ensure_env(shutil.copy("requirements.txt", "copy.txt"), offline=True, verify="none") as again:
            assert again.path == env.path
    Path("requirements.txt").write_text("\n".join([*export, "idna=3.7=nobuild_0"]))
    assert codes(explain("requirements.txt")) == ["no-such-version"]
