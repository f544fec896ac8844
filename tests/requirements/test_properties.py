"""Whatever a file holds, the reader gives a spec or a clear error."""

import contextlib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from envkit import InputError
from envkit.formats.reading import load_spec
from tests.requirements.helpers import SHA, write

WORDS = r"""
six A_b 1.0 * == >= === ~= ( ) [ ] [x] , ; @ # & = / . .. ~ \ ' " % : - -e -r -c -f -i --pre --hash= ${HOME} ${ é
https:// git+ssh:// file: file:/// example.org #egg= #subdirectory= .whl -1-py3-none-any os_name extra in and
"""
PIECES = (*WORDS.split(), " ", " ", "\n", "\t", "\x0c", "\x00", SHA)
texts = st.lists(st.sampled_from(PIECES), max_size=9).map("".join)


def sound(spec):
    for requirement in (*spec.requirements, *spec.constraints):
        assert requirement.origin
        assert requirement.name or requirement.url
        assert not str(requirement).startswith("-")
        assert str(requirement).isprintable()


@settings(max_examples=400)
@given(texts)
def test_any_lines(text):
    with contextlib.suppress(InputError):
        sound(load_spec([text]))


@given(st.sampled_from(["r.txt", "pyproject.toml", "pylock.toml", "job.py"]), st.binary(max_size=60))
def test_any_bytes(name, data):
    with contextlib.suppress(InputError):
        sound(load_spec(write(name, data)))


PATHS = """
project project.name project.dependencies project.dynamic project.requires-python project.optional-dependencies.x
dependency-groups.x tool.uv.sources.six tool.uv.index tool.uv.dev-dependencies tool.uv.workspace.members
tool.poetry.dependencies.six tool.poetry.dependencies.python tool.poetry.extras.x tool.poetry.source
tool.poetry.group.x.dependencies.six tool.setuptools.dynamic.dependencies
"""
SLOTS = [path.split(".") for path in PATHS.split()]
NAMES = "git url path index workspace marker markers version python extras optional include-group file"
KEYS = NAMES.split()
values = st.recursive(
    texts | st.sampled_from(["six", "dependencies", "^1", True, 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=250)
@given(st.lists(st.tuples(st.sampled_from(SLOTS), values), max_size=3))
@pytest.mark.integration
def test_any_project(changes):
    document = {
        "project": {"dependencies": ["six"], "optional-dependencies": {"x": []}},
        "dependency-groups": {"x": []},
    }
    for (*parents, key), value in changes:
        table = document
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table.get(parent, {}), dict) else {}
        table[key] = value
    with contextlib.suppress(InputError):
        sound(load_spec(write("pyproject.toml", tomli_w.dumps(document)), extras=["x"], groups=["x"]))
