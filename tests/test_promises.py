"""Both promises, with the first release installed beside this code as the judge."""

import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from uv import find_uv_bin

import envkit
from envkit._cli.program import program
from tests.support.machine import REPOSITORY, require
from tests.support.packages import make_project

pytestmark = pytest.mark.registry

RELEASE = "d76ee9c"
CURRENT = Path(sys.executable)

_PRINT_FLAGS = """
import click, json
from envkit._cli import _envkit
context = click.Context(_envkit)
commands = {name: _envkit.get_command(context, name) for name in _envkit.list_commands(context)}
flags = {name: [one.to_info_dict() for one in command.params] for name, command in commands.items()}
print(json.dumps(flags, default=str))
"""


def run(*command):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def answer(python, *arguments):
    """The exit status and the JSON of a command."""
    command = [python, "-m", "envkit", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", RELEASE], capture_output=True, check=False)
    require(archive.returncode == 0, f"this clone has no commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def release(source):
    """The release's Python."""
    run(find_uv_bin(), "venv", "--python", sys.executable, source / "env")
    run(find_uv_bin(), "pip", "install", "--compile-bytecode", "--python", source / "env", f"{source}[conda]")
    return source / "env" / "bin" / "python"


@pytest.fixture
def reference(source):
    return (source / "docs" / "reference.md").read_text()


@pytest.fixture
def spec(index):
    index.add("app", requires=["lib"])
    index.add("lib")
    Path("in.txt").write_text("app\n")
    return "in.txt"


def public(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def test_each_released_call_takes_its_arguments_with_their_defaults(reference):
    calls = re.findall(r"^\| `(envkit[\w.]+)\((.*)\)` \|", reference, re.MULTILINE)
    assert len(calls) == 31
    for name, arguments in calls:
        then = inspect.signature(eval(f"lambda {arguments}: None")).parameters
        now = inspect.signature(public(name)).parameters
        positional = [one.name for one in then.values() if one.kind in (one.POSITIONAL_OR_KEYWORD, one.VAR_POSITIONAL)]
        assert [*now][: len(positional)] == positional, name
        for one in then.values():
            assert now[one.name].kind == one.kind, (name, one)
            assert one.default in (one.empty, now[one.name].default), (name, one)
        added = [one for one in now.values() if one.name not in then and one.kind != one.VAR_KEYWORD]
        assert all(one.default is not one.empty for one in added), name
    options = re.search(r"`\*\*options` are the INDEX\s+flags:(.*?)\.", reference, re.DOTALL)[1]
    assert set(re.findall(r"`(\w+)`", options)) <= envkit.SpecOptions.__annotations__.keys()


def test_each_released_name_and_member_is_there(reference, release):
    classes = re.findall(r"^\| `(envkit[\w.]+)` \| (.*) \|", reference, re.MULTILINE)
    assert len(classes) == 11
    for name, members in classes:
        found = public(name)
        known = {*dir(found), *(one for base in found.__mro__ for one in inspect.get_annotations(base))}
        known |= set(re.findall(r"self\.(\w+)", "".join(map(inspect.getsource, _own_classes(found)))))
        assert set(re.findall(r"`(\w+)`", members)) <= known, name
    for part in ("", ".environments", ".locks", ".diagnosis", ".fingerprints", ".compatibility"):
        for name in run(release, "-c", f"import envkit{part} as part; print(*part.__all__)").split():
            assert public(f"envkit{part}.{name}")


def _own_classes(found):
    return [base for base in found.__mro__ if base.__module__.startswith("envkit")]


def test_each_released_flag_takes_what_it_took(release):
    context = click.Context(program)
    for name, parameters in json.loads(run(release, "-c", _PRINT_FLAGS)).items():
        now = {flag: one for one in program.get_command(context, name).params for flag in one.opts}
        for then in (one for one in parameters if one["param_type_name"] == "option"):
            for flag in then["opts"]:
                assert now[flag].is_flag == then["is_flag"], (name, flag)
                assert now[flag].multiple >= then["multiple"], (name, flag)
                assert now[flag].required <= then["required"], (name, flag)
                assert set(then["type"].get("choices", ())) <= set(getattr(now[flag].type, "choices", ())), (name, flag)


def test_each_released_finding_code_is_still_documented(source):
    def documented(root):
        return set(re.findall(r"^### `?([a-z-]+)`?$", (root / "docs" / "findings.md").read_text(), re.MULTILINE))

    assert len(documented(source)) > 50
    assert documented(source) <= documented(REPOSITORY)


def key_paths(data, path=""):
    if isinstance(data, list):
        return {found for item in data for found in key_paths(item, f"{path}[]")}
    items = data.items() if isinstance(data, dict) else ()
    return {path, *(found for key, value in items for found in key_paths(value, f"{path}.{key}"))}


def test_each_command_keeps_its_status_and_its_json_keys(release, spec, tmp_path, monkeypatch):
    def answers(python):
        monkeypatch.setenv("ENVKIT_STORE", str(tmp_path / "store"))
        Path("pylock.toml").unlink(missing_ok=True)
        env = answer(python, "ensure", spec)[1]["path"]
        commands = [
            ["ensure", spec],
            ["ensure", "absent.txt"],
            ["list"],
            ["explain", "app"],
            ["explain", "app==9"],
            ["explain", "app", "--matrix"],
            ["lock", spec],
            ["check", "pylock.toml"],
            ["check", "pylock.toml", "--python", "3.8"],
            ["capture", "--python", env, "-o", "pylock.captured.toml"],
            ["fingerprint", "--python", env],
            ["compare", "pylock.toml", env],
            ["bundle", spec, "-o", "job.envkit"],
            ["prune", "--all"],
        ]
        return [(command[:2], *answer(python, *command)) for command in commands]

    for (command, status, then), (_, status_now, now) in zip(answers(release), answers(CURRENT), strict=True):
        assert (status_now, key_paths(then) - key_paths(now)) == (status, set()), command


def test_what_the_release_stored_is_reused(release, spec, index):
    make_project("project", "own", requires=["lib"])
    Path("project.txt").write_text("./project\n")
    run(release, "-m", "envkit", "lock", spec)
    run(release, "-m", "envkit", "bundle", spec, "-o", "job.envkit")
    specs = (spec, "pylock.toml", "job.envkit", "project.txt")
    built = {name: answer(release, "ensure", name)[1]["path"] for name in specs}
    run(release, "-m", "envkit", "fingerprint", "--python", built[spec], "-o", "head.json")
    index.add("lib", "2.0")  # which the remembered pins keep out

    for name, path in built.items():
        with envkit.ensure_env(name, verify="hash") as env:
            assert (str(env.path), env.origin) == (path, "reused"), name
    assert {str(entry.path) for entry in envkit.list_envs()} == {*built.values()}
    assert envkit.check_lock("pylock.toml").ok
    stored = envkit.Lock.read("pylock.toml")
    assert envkit.resolve(spec, previous=stored).versions == stored.versions
    index.close()
    with envkit.ensure_env("job.envkit", store="another") as env:
        assert env.fingerprint().digest == envkit.Fingerprint.read("head.json").digest
        assert envkit.compare("head.json", env, strict=True).ok


def test_the_releases_conda_lock_and_its_environment_are_reused(release):
    Path("environment.yml").write_text("channels: [conda-forge]\ndependencies: [python=3.11, six]\n")
    run(release, "-m", "envkit", "lock", "environment.yml")
    path = answer(release, "ensure", "conda-lock.yml")[1]["path"]
    run(release, "-m", "envkit", "fingerprint", "--python", path, "-o", "head.json")
    assert envkit.check_lock("conda-lock.yml").ok
    with envkit.ensure_env("conda-lock.yml") as env:
        assert (str(env.path), env.origin) == (path, "reused")
        assert env.fingerprint().digest == envkit.Fingerprint.read("head.json").digest
