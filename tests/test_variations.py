"""Each reader of a project's files, on files as people save, type and damage them."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envkit import EnvkitError, InputError, explain_log
from envkit._model.files import decode
from tests.support.readers import PROJECTS, read_folder, write_project
from tests.test_any_input import damaged

pytestmark = pytest.mark.usefixtures("uv_settings")

FOLDER = Path("my [old] café 项目")
FACTS = {
    "uv.lock": {"pin app==1.0", "python >=3.9"},
    "tool.uv": {"needs app==1.0", "limit lib<9", "index https://example.org/simple"},
    "uv.toml": {"build with setuptools<70", "index https://example.org/simple"},
    "poetry.lock": {"pin app==1.0"},
    "Pipfile": {"needs app>=1", "needs lib[fast]", "python 3.11"},
    "Pipfile.lock": {"pin app==1.0", "python 3.11"},
    "pixi.toml": {"needs python 3.11.*", "needs app>=1"},
    "pixi.lock": {"pin python=3.11.9=h0_0", "pin app==1.0"},
    "explicit": {"pin python=3.11.9=h0_0", "pin six=1.16.0=pyhd8_0"},
    "export": {"pin python=3.11.9=h0_0", "pin six=1.16.0=pyhd8_0", "pin app==1.0"},
    "setup.cfg": {"needs app>=1", "python >=3.9"},
    "setup.py": {"needs the project", "python >=3.9"},
    "python-version": {"python 3.11"},
    "overrides": {"needs app==2.0", "override lib<3"},
    "build-constraints": {"build with setuptools<70", "build with cython==3.0"},
}
TRACEBACK = """\
Traceback (most recent call last):
  File "/home/my café/job.py", line 1, in <module>
    import app
  File "/home/my café/env/lib/python3.12/site-packages/app/a.py", line 1, in <module>
    from collections import Mapping
ImportError: cannot import name 'Mapping' from 'collections' (/usr/lib/python3.12/collections/__init__.py)
"""


@st.composite
def saved(draw, text):
    """The bytes of `text` with another encoding, line end and margin."""
    end = draw(st.sampled_from(["", " ", "  "])) + draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
    text = draw(st.sampled_from(["", "\n"])) + text.rstrip("\n") + draw(st.sampled_from(["", "\n", "\n \n"]))
    return text.replace("\n", end).encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


def edited(reader, old, new):
    path = write_project(FOLDER, reader)
    text = path.read_text(encoding="utf-8")
    assert re.search(old, text)
    path.write_text(re.sub(old, new, text), encoding="utf-8")
    return path


@pytest.mark.parametrize("reader", PROJECTS)
def test_how_a_file_is_saved_changes_nothing(reader):
    path = write_project(FOLDER, reader)
    text, clean = path.read_text(encoding="utf-8"), read_folder(FOLDER)
    assert FACTS[reader] <= {*clean}

    @settings(max_examples=15)
    @given(saved(text))
    def attempt(data):
        path.write_bytes(data)
        assert read_folder(FOLDER) == clean

    attempt()


@pytest.mark.parametrize(
    ("reader", "old", "new"),
    [
        *((reader, r"\bapp\b(?!-)", "APP") for reader in ("poetry.lock", "Pipfile", "Pipfile.lock", "pixi.lock")),
        *((reader, " = ", "\t=") for reader in ("uv.lock", "tool.uv", "poetry.lock", "Pipfile", "pixi.toml")),
        *((reader, "(?m)^", "  ") for reader in ("Pipfile", "pixi.toml", "explicit", "export", "setup.cfg")),
        ("explicit", "@EXPLICIT", "@explicit\t"),
        ("export", "python=", "Python="),
        ("setup.cfg", "_requires", "-requires"),
        ("setup.cfg", "install_requires", "Install_Requires"),
        ("setup.py", '="(>=3.9)",', "\t= '\\1'  # or later\n,"),
        *(("python-version", "3.11", new) for new in ("Python 3.11", '"3.11"', "3.11-dev", "3.11 3.10  # café")),
        ("overrides", "app==", "App == "),
    ],
)
def test_case_and_spacing_change_nothing(reader, old, new):
    edited(reader, old, new)
    assert FACTS[reader] <= {*read_folder(FOLDER)}


@pytest.mark.parametrize(
    ("reader", "old", "new", "cause"),
    [
        *((reader, r"\A", "<<<<<<< HEAD\n", "finish the merge") for reader in PROJECTS if "lock" in reader),
        ("explicit", r"\A", "{}", "JSON, which is no spec"),
        ("setup.cfg", r"\A", "```ini\n", "remove the ``` lines"),
        ("Pipfile", " = ", "\xa0= ", "no-break spaces"),
        ("tool.uv", '"demo"', "“demo”", "curly quotes"),
        ("uv.toml", "(.)", "\\1\0", "save it as UTF-8"),
        ("uv.lock", "version = 1\n", 'version = "1"\n', "version is not a whole number"),
        ("Pipfile.lock", ": 6", ": null", "pipfile-spec is not a whole number"),
        ("poetry.lock", '"app"', '"my app"', "'my app' is not a package's name"),
        ("pixi.lock", "name: app", "name: ''", "'' is not a package's name"),
        ("setup.cfg", ">=3.9", '">=3.9"', "is no range of versions"),
        ("tool.uv", "(?s).+", "[tool.ruff]", "its pyproject.toml has no [project] table"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(reader, old, new, cause):
    edited(reader, old, new)
    with pytest.raises(InputError) as refusal:
        read_folder(FOLDER)
    assert cause in str(refusal.value)


def test_a_folder_with_only_a_near_name_says_which_file_to_name():
    Path("Requirements-GPU.txt").write_text("app\n")
    with pytest.raises(InputError, match=r"name the file that you mean: Requirements-GPU\.txt"):
        read_folder(".")


@pytest.mark.parametrize("examples", [10, pytest.param(80, marks=pytest.mark.integration)])
@pytest.mark.parametrize("reader", PROJECTS)
def test_any_damage_gives_a_result_or_a_clear_error(reader, examples):
    path = write_project(FOLDER, reader)

    @settings(max_examples=examples)
    @given(damaged(path.read_text(encoding="utf-8")))
    def attempt(text):
        path.write_text(text, encoding="utf-8")
        with contextlib.suppress(EnvkitError):
            assert all(fact.isprintable() for fact in read_folder(FOLDER))

    attempt()


@settings(max_examples=40)
@given(saved(TRACEBACK), st.sampled_from(["", "> ", "[rank3]: "]), st.booleans())
def test_how_a_traceback_is_pasted_changes_nothing(data, prefix, curly):
    text = "".join(prefix + line for line in decode(data).splitlines(keepends=True))
    text = re.sub(r"'(\w+)'", "\u2018\\1\u2019", text).replace("\n", "\r") if curly else text
    assert explain_log(text).findings == explain_log(TRACEBACK).findings
    assert "use a newer app" in str(explain_log(text))


@settings(max_examples=60)
@given(damaged(TRACEBACK))
def test_a_damaged_traceback_is_never_called_fine(text):
    assert not explain_log(text).ok
