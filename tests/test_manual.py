"""The manual against the code: public names, flags, finding codes, links and examples."""

import ast
import importlib
import inspect
import json
import os
import pkgutil
import re
import shlex
import subprocess
import sysconfig
import typing
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

import envkit
from envkit._cli.program import program
from envkit._model.arguments import SPEC_OPTIONS
from envkit._model.codes import CODES
from tests.support import machine
from tests.support.machine import PYTHONS, REPOSITORY, require
from tests.support.transcripts import blocks, replay

REFERENCE = (REPOSITORY / "docs/reference.md").read_text(encoding="utf-8")
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
SOURCES = {path: path.read_text(encoding="utf-8") for path in REPOSITORY.glob("src/**/*.py")}


def public_objects():
    """Each public object under its shortest name."""
    parts = [name for _, name, _ in pkgutil.iter_modules(envkit.__path__) if not name.startswith("_")]
    systems = [path.stem for path in REPOSITORY.glob("src/envkit/integrations/[!_]*.py")]
    found = {}
    for name in ["envkit", *(f"envkit.{part}" for part in parts), *(f"envkit.integrations.{s}" for s in systems)]:
        module = importlib.import_module(name)
        for member in getattr(module, "__all__", ()):
            found.setdefault(getattr(module, member), f"{name}.{member}")
    return {name: value for value, name in found.items()}


def test_the_reference_lists_every_public_function_with_its_arguments():
    def call(name, function):
        parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
        return f"{name}{inspect.Signature(parameters)}"

    calls = {call(name, value) for name, value in public_objects().items() if not inspect.isclass(value)}
    assert calls == set(re.findall(r"^\| `(envkit\.[\w.]+\(.*\))` \|", REFERENCE, re.MULTILINE))


def test_the_reference_lists_every_public_class_and_only_members_that_exist():
    classes = {name: value for name, value in public_objects().items() if inspect.isclass(value)}
    listed = dict(re.findall(r"^\| `(envkit\.[\w.]+)` \| (.*)", REFERENCE, re.MULTILINE))
    assert listed.keys() == classes.keys()
    for name, row in listed.items():
        known = {
            *dir(classes[name]),
            *inspect.get_annotations(classes[name]),
            *getattr(getattr(classes[name].__init__, "__code__", None), "co_names", ()),
        }
        assert set(re.findall(r"`(\w+)`", row)) <= known, name


def public_functions():
    """The public functions, and the methods and properties that the reference lists."""
    rows = dict(re.findall(r"^\| `(envkit\.[\w.]+)` \| (.*)", REFERENCE, re.MULTILINE))
    for name, value in public_objects().items():
        if not inspect.isclass(value):
            yield name, value
        for member in ["__init__", *re.findall(r"`(\w+)`", rows[name])] if name in rows else ():
            found = inspect.getattr_static(value, member, None)
            found = getattr(found, "fget", None) or getattr(found, "func", None) or getattr(found, "__func__", found)
            if inspect.isfunction(found):
                yield f"{name}.{member}", found


def test_public_annotations_can_be_read_and_name_only_public_types():
    def classes_in(hint):
        arguments = hint if isinstance(hint, list) else typing.get_args(hint)
        return [*([hint] if inspect.isclass(hint) else []), *(one for part in arguments for one in classes_in(part))]

    public = list(public_objects().values())
    for name, function in public_functions():
        hints = typing.get_type_hints(function)
        assert hints.get("options") is not typing.Any, name
        named = (one for hint in hints.values() for one in classes_in(hint) if one.__module__.startswith("envkit"))
        private = [
            one for one in named if one not in public and not (issubclass(one, dict) and typing.get_type_hints(one))
        ]
        assert name.endswith("__init__") or not private, name
    for value in filter(inspect.isclass, public):
        typing.get_type_hints(value)


def test_each_public_function_has_an_example():
    functions = {name: value for name, value in public_objects().items() if not inspect.isclass(value)}
    assert [name for name, function in functions.items() if ">>>" not in function.__doc__] == []


def test_the_options_that_integrations_pass_on_are_those_of_ensure_env():
    own = [one.name for one in inspect.signature(envkit.ensure_env).parameters.values() if one.kind is one.KEYWORD_ONLY]
    in_this_process = {"cancel", "on_event", "cwd", "variables"}
    assert {*own, *envkit.SpecOptions.__annotations__} == {*envkit.EnsureOptions.__annotations__, *in_this_process}


def test_the_names_that_a_call_accepts_are_those_of_spec_options():
    assert tuple(envkit.SpecOptions.__annotations__) == SPEC_OPTIONS


def test_the_version_is_the_distributions():
    assert envkit.__version__ == metadata.version("envkit")


def test_the_reference_lists_every_command_with_its_flags():
    groups = dict(re.findall(r"^\| ([A-Z]+) \| (`--.*) \|", REFERENCE, re.MULTILINE))
    rows = dict(re.findall(r"^\| `([a-z]+)` \|[^|]*\|([^|]*)\|", REFERENCE, re.MULTILINE))
    assert list(rows) == program.list_commands(None)
    for name, row in rows.items():
        listed = re.findall(r"--[a-z0-9-]+", re.sub("[A-Z]+", lambda group: groups[group[0]], row))
        offered = [flag for option in program.get_command(None, name).params for flag in option.opts if "--" in flag]
        assert sorted([*listed, "--quiet"]) == sorted(offered), name


@pytest.mark.parametrize("name", program.list_commands(None))
def test_a_commands_help_opens_with_an_example_that_it_takes(name):
    command = program.get_command(None, name)
    lines = CliRunner().invoke(program, [name, "--help"], terminal_width=80).output.splitlines()
    assert lines[1].strip() == command.examples[0]
    assert "Output:" in lines
    assert max(map(len, lines)) <= 80
    for example in (shlex.split(one) for one in command.examples if one.startswith("envkit")):
        assert example[1] == name
        command.make_context(name, example[2:])


def test_each_commands_summary_fits_a_line_of_80_columns():
    commands = [program.get_command(None, name) for name in program.list_commands(None)]
    assert [command.name for command in commands if command.get_short_help_str(61).endswith("...")] == []


def test_bash_completes_commands_flags_and_values():
    require(Path("/bin/bash").exists(), "there is no bash")
    script = f"""
        PATH={sysconfig.get_path("scripts")}:$PATH; eval "$(envkit completion bash)"
        offer() {{ COMPREPLY=(); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _envkit_completion envkit; echo "${{COMPREPLY[@]}}"; }}
        offer envkit fi; offer envkit ensure --sm; offer envkit lock --platform win; offer envkit compare --ignore cpu-l
    """  # noqa: E501
    offered = subprocess.check_output(["/bin/bash", "-c", script], text=True)
    assert offered.splitlines() == ["fingerprint", "--smoke", "win_amd64", "cpu-level"]


def test_bad_usage_is_a_json_report_too():
    result = machine.envkit("ensure", "spec.txt", "--verify", "twice", "--json")
    assert (result.returncode, json.loads(result.stdout)["findings"][0]["code"]) == (2, "bad-input")


def test_each_code_has_a_section_and_a_use():
    page = (REPOSITORY / "docs/findings.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^### (.*)", page, re.MULTILINE)) == sorted(CODES)
    elsewhere = "".join(text for path, text in SOURCES.items() if path.name != "codes.py")
    assert [code for code in CODES if f'"{code}"' not in elsewhere] == []


def test_no_finding_is_made_with_an_unlisted_code():
    made = {
        node.args[0].value
        for text in SOURCES.values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Finding", "failure", "error", "warning")
        if node.args and isinstance(node.args[0], ast.Constant)
    }
    assert "lock-uncovered" in made
    assert made <= set(CODES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / (file or page.name)).read_text(encoding="utf-8")
        headings = [
            re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings, (file, anchor)


def test_the_readme_leads_to_every_page_and_ci_runs_its_test_command():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    test_command = blocks("README.md", "sh")[1].strip()
    assert test_command in (REPOSITORY / ".ci/run").read_text(encoding="utf-8").replace("pip install -q", "pip install")


@pytest.mark.registry
def test_the_readmes_repair():
    require("3.10" in PYTHONS, "no Python 3.10 under pyenv")
    pins = "feedparser==6.0.8 Flask==2.0.2 numpy==1.21.4 scikit-learn==1.0.1 sqlitedict==1.7.0"
    Path("requirements.txt").write_text(pins.replace(" ", "\n"))
    replay("README.md")


@pytest.mark.registry
def test_the_tutorial(tmp_path):
    page, worker, ssh = "docs/tutorial.md", tmp_path / "node1", tmp_path / "bin" / "ssh"
    for folder in (worker, ssh.parent):
        folder.mkdir()
    # The registry is out of reach where a real sshd runs, so this runs the remote command under another home folder.
    ssh.write_text(
        f'#!/bin/sh\nfor last; do :; done\ncd {worker}\nexec env -i HOME={worker} PATH={os.defpath} sh -c "$last"'
    )
    ssh.chmod(0o755)
    environ = {**os.environ, "PATH": f"{ssh.parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", blocks(page, "sh")[0]], check=True)
    for step in ("1.", "2.", "3.", "4."):
        replay(page, step, environ)
    (python,) = worker.glob(".cache/envkit/packs-1/*/bin/flask")
    replay(page, "5.", {**environ, "WORKER_PYTHON": str(python.with_name("python"))})


def test_the_readmes_job_agent(index):
    index.add("lib")
    Path("requirements.txt").write_text("lib\n")
    Path("train.py").write_text("import lib\nopen('trained', 'w')\n")
    require("3.11" in PYTHONS, "no Python 3.11 under pyenv")
    exec(blocks("README.md", "python")[0], {})
    assert Path("trained").exists()


def test_the_examples_of_locking_and_running(index):
    page = "docs/locks.md"
    index.add("lib")
    for name in ("requirements.in", "requirements.txt"):
        Path(name).write_text("lib\n")
    Path("train.py").write_text("import lib\nopen('trained', 'w')\n")
    require("3.11" in PYTHONS, "no Python 3.11 under pyenv")
    exec(blocks(page, "python")[0], {})
    script = f"PATH={sysconfig.get_path('scripts')}:$PATH\n{blocks(page, 'sh')[-1]}"
    subprocess.run(["sh", "-ec", script], check=True)
    assert Path("trained").exists()
