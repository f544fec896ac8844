"""What Poetry's tables can say and the standard ones cannot."""

import copy
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from envkit import InputError, Target, ensure_env, explain, read_spec, resolve
from envkit.formats.poetry_versions import python_range, version_range
from tests.requirements.helpers import write
from tests.support.machine import codes
from tests.support.packages import make_project

VERSIONS = ["0.4", "0.5.1", "0.6", "1.0", "1.2", "1.5", "2.0", "2.1.3", "3.0"]
LINUX, WINDOWS = Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "win_amd64")


def project(*lines):
    return write("pyproject.toml", "\n".join(["[tool.poetry.dependencies]", *lines]))


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [
        ("^0.5 || ^2.1", ["0.5.1", "2.1.3"]),
        ("1.0 || 1.5", ["1.0", "1.5"]),
        ("<0.5 | >=3", ["0.4", "3.0"]),
        ("0.5.* || ~=2.0", ["0.5.1", "2.0", "2.1.3"]),
        (">1.0,<=1.2 || 3.x", ["1.2", "3.0"]),
    ],
)
def test_alternatives_allow_each_range_and_nothing_between(constraint, allowed):
    versions = copy.deepcopy(version_range(constraint))
    assert [one for one in VERSIONS if one in versions] == allowed
    assert all(one in SpecifierSet(str(versions)) for one in allowed)


@pytest.mark.parametrize("targets", [[LINUX], [LINUX, WINDOWS]])
def test_the_solver_stays_out_of_a_gap(index, targets):
    for version in VERSIONS:
        index.add("lib", version)
    index.add("app", requires=["lib<2"])
    assert resolve(project('lib = "^0.5 || ^2.1"'), targets=targets).pins == {"lib": ["2.1.3"]}
    assert resolve(project('lib = "^0.5 || ^2.1"', 'app = "*"'), targets=targets).pins["lib"] == ["0.5.1"]
    assert len(codes(explain(project('lib = "0.3 || 2.5"'), targets=targets), "error")) == 1


def test_alternatives_of_pythons_and_platforms():
    allowed = SpecifierSet(python_range("~2.7 || ~3.8 || >=3.10.2"))
    pythons = ["3.7.9", "3.8.1", "3.9.0", "3.10.1", "3.10.2", "3.14.0"]
    assert [one for one in pythons if one in allowed] == ["3.8.1", "3.10.2", "3.14.0"]
    line = 'lib = {version = "*", python = "~3.8 || ^3.11", platform = "linux || darwin"}'
    (lib,) = read_spec(project(line)).requirements
    assert [lib.applies_to(one) for one in (LINUX, WINDOWS, LINUX.with_python("3.9"))] == [True, False, False]
    with pytest.raises(InputError, match="on each side"):
        read_spec(project('lib = "^1 ||"'))


def test_develop_and_prereleases(index):
    make_project("own", "own")
    index.add("lib", "1.0")
    index.add("lib", "1.1rc1")
    assert read_spec(project('own = {path = "own", develop = true}')).requirements[0].editable
    assert not read_spec(project('own = {path = "own"}')).requirements[0].editable
    assert resolve(project('lib = "^1"')).pins == {"lib": ["1.0"]}
    assert resolve(project('lib = {version = "^1", allow-prereleases = true}')).pins == {"lib": ["1.1rc1"]}


def test_poetrys_table_narrows_the_standard_one(index):
    for version in ("1.0", "2.0"):
        index.add("lib", version)
    index.add("tool")
    Path("pyproject.toml").write_text(
        '[project]\nname = "a"\ndependencies = ["lib", "winapi; os_name == \'nt\'"]\n'
        '[tool.poetry.dependencies]\nlib = "^1"\nwinapi = "^1"\nunlisted = "*"\n'
        '[tool.poetry.group]\nlint.dependencies.tool = "*"\ndev.include-groups = ["lint"]\n'
    )
    assert resolve("pyproject.toml", groups=["dev"], targets=[LINUX]).pins == {"lib": ["1.0"], "tool": ["1.0"]}


def test_an_edit_between_the_outer_bounds_resolves_again(index):
    for version in ("1.0", "1.5"):
        index.add("lib", version)
    for constraint, expected in (("1.0 || 1.5 || 3.0", "1.5"), ("1.0 || 3.0", "1.0")):
        with ensure_env(project(f'lib = "{constraint}"')) as env:
            assert [*env.path.glob(f"lib/*/site-packages/lib-{expected}.dist-info")]
