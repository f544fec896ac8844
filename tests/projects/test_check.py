"""`check` of a uv.lock, held against `uv lock --check`."""

import shutil
from pathlib import Path

import pytest

from envkit import check_lock
from tests.projects.helpers import project, uv
from tests.support.packages import make_wheel

ROOT, LIB, OUTER = "pyproject.toml", "packages/lib/pyproject.toml", "vendor/outer/pyproject.toml"
PROJECT = """\
[project]
name = "app"
version = "1.0"
requires-python = ">=3.9"
dependencies = ["alpha>=1", "lib", "beta; python_version < '3.12' and platform_system == 'Linux'", "outer", "tied"]
[project.optional-dependencies]
one = ["gamma[fast]"]
two = ["delta<3"]
all = ["app[one]"]
[dependency-groups]
dev = [{include-group = "lint"}]
lint = ["lint"]
docs = ["delta"]
[tool.uv]
constraint-dependencies = ["alpha<9"]
override-dependencies = ["lint>=1"]
exclude-newer = "2024-01-01"
conflicts = [[{extra = "two"}, {group = "lint"}]]
workspace.members = ["packages/*"]
[tool.uv.sources]
lib = {workspace = true}
outer = {path = "vendor/outer"}
tied = {index = "own", marker = "sys_platform != 'win32'"}
[[tool.uv.index]]
name = "own"
url = "PRIVATE"
explicit = true
"""


def setting(line):
    return ROOT, "[tool.uv]\n", f"[tool.uv]\n{line}\n"


EDITS = {
    "nothing": (ROOT, "", ""),
    "a description": (ROOT, "[project]\n", '[project]\ndescription = "new"\n'),
    "a name's spelling": (ROOT, '"alpha>=1"', '"Alpha >= 1.0"'),
    "the order": (ROOT, '"alpha>=1", "lib"', '"lib", "alpha>=1"'),
    "a marker's spelling": (ROOT, "python_version < '3.12'", "python_full_version < '3.12'"),
    "a marker's variable": (ROOT, "platform_system == 'Linux'", "sys_platform == 'linux'"),
    "a sibling's versions": (ROOT, '"lib",', '"lib>=1",'),
    "a loosened requirement": (ROOT, "alpha>=1", "alpha"),
    "a tightened requirement": (ROOT, "alpha>=1", "alpha>=2"),
    "a new requirement": (ROOT, '"lib",', '"lib", "gamma",'),
    "a dropped requirement": (ROOT, '"alpha>=1", ', ""),
    "a marker's version": (ROOT, "'3.12'", "'3.11'"),
    "a marker's patch": (ROOT, "python_version < '3.12'", "python_full_version < '3.12.2'"),
    "a marker's system": (ROOT, "'Linux'", "'Darwin'"),
    "a marker's machine": (ROOT, "'Linux'", "'Linux' and platform_machine != 'ppc64le'"),
    "an extra of a requirement": (ROOT, "gamma[fast]", "gamma"),
    "an extra's requirement": (ROOT, "delta<3", "delta<4"),
    "a new empty extra": (ROOT, "all = [", "none = []\nall = ["),
    "a renamed extra": (ROOT, "all = [", "every = ["),
    "a group's requirement": (ROOT, 'docs = ["delta"]', 'docs = ["delta>0"]'),
    "a new group": (ROOT, "docs = [", 'more = ["alpha"]\ndocs = ['),
    "a new empty group": (ROOT, "docs = [", "none = []\ndocs = ["),
    "a dropped group": (ROOT, 'docs = ["delta"]\n', ""),
    "a group's Python": setting('dependency-groups.docs.requires-python = ">=3.11"'),
    "older development dependencies": setting('dev-dependencies = ["alpha"]'),
    "default groups": setting('default-groups = ["docs"]'),
    "the version": (ROOT, '"1.0"', '"1.1"'),
    "the version's spelling": (ROOT, '"1.0"', '"1.0.0"'),
    "a newer Python": (ROOT, ">=3.9", ">=3.10"),
    "a capped Python": (ROOT, ">=3.9", ">=3.9,<4"),
    "Python's spelling": (ROOT, ">=3.9", ">=3.9.0"),
    "a tightened constraint": (ROOT, "alpha<9", "alpha<2"),
    "a constraint that still holds": (ROOT, "alpha<9", "alpha<8"),
    "a dropped constraint": (ROOT, '"alpha<9"', ""),
    "an override": (ROOT, "lint>=1", "lint==1.0"),
    "an exclusion": setting('exclude-dependencies = ["delta"]'),
    "a build constraint": setting('build-constraint-dependencies = ["alpha<2"]'),
    "stated metadata": setting('dependency-metadata = [{name = "alpha", version = "2.0"}]'),
    "an earlier date": (ROOT, "2024-01-01", "2023-01-01"),
    "a later date": (ROOT, "2024-01-01", "2025-01-01"),
    "no date": (ROOT, 'exclude-newer = "2024-01-01"\n', ""),
    "an age": (ROOT, "2024-01-01", "7 days"),
    "one package's date": setting('exclude-newer-package = {alpha = "2023-01-01"}'),
    "a package with no date": setting("exclude-newer-package = {alpha = false}"),
    "the resolution": setting('resolution = "lowest-direct"'),
    "the usual resolution": setting('resolution = "highest"'),
    "pre-releases": setting('prerelease = "allow"'),
    "the fork strategy": setting('fork-strategy = "fewest"'),
    "environments": setting("environments = [\"os_name == 'posix'\"]"),
    "required environments": setting("required-environments = [\"os_name == 'posix'\"]"),
    "another conflict": (ROOT, '{group = "lint"}', '{group = "docs"}'),
    "no conflict": (ROOT, 'conflicts = [[{extra = "two"}, {group = "lint"}]]\n', ""),
    "a package now": setting("package = true"),
    "the link mode": setting('link-mode = "copy"'),
    "an editable path": (ROOT, '"vendor/outer"', '"vendor/outer", editable = true'),
    "a path's spelling": (ROOT, '"vendor/outer"', '"./vendor/outer/"'),
    "no path": (ROOT, 'outer = {path = "vendor/outer"}\n', ""),
    "a wheel as the source": (
        ROOT,
        "[tool.uv.sources]\n",
        '[tool.uv.sources]\nalpha = {path = "alpha-2.0-py3-none-any.whl"}\n',
    ),
    "a source that nothing uses": (ROOT, "[tool.uv.sources]\n", '[tool.uv.sources]\nother = {index = "own"}\n'),
    "a source's marker": (ROOT, "!= 'win32'", "== 'linux'"),
    "no tie": (ROOT, "tied = {", "other = {"),
    "an index's address": (ROOT, "127.0.0.1", "localhost"),
    "an index that is open to all": (ROOT, "explicit = true", ""),
    "a member's requirement": (LIB, '"delta"', '"delta>=1"'),
    "a member's version": (LIB, '"1.0"', '"2.0"'),
    "a member that is no package": (LIB, "[build-system]", "[tool.uv]\npackage = false\n[build-system]"),
    "a new member": (ROOT, '"packages/*"', '"packages/*", "spare"'),
    "a member left out": setting('workspace.exclude = ["packages/idle"]'),
    "a path's requirement": (OUTER, '"gamma"', '"gamma>0"'),
    "a path's version": (OUTER, '"1.0"', '"2.0"'),
    "a path's group": (OUTER, "[build-system]", '[dependency-groups]\ndev = ["alpha"]\n[build-system]'),
}
EVERYDAY = ("nothing", "a marker's variable", "a constraint that still holds", "a new member", "a source's marker")


@pytest.fixture
def locked(index, make_index):
    private = make_index()
    private.add("tied")
    for name in ("alpha", "beta", "gamma", "delta", "lint", "tied", "outer"):
        index.add(name, "1.0", extras=["fast"]), index.add(name, "2.0", extras=["fast"])
    make_wheel(".", "alpha", "2.0")
    Path(ROOT).write_text(PROJECT.replace("PRIVATE", private.url))
    project("packages/lib", "lib", dependencies=["delta"])
    project("vendor/outer", "outer", dependencies=["gamma"])
    project("packages/idle", "idle", package=False), project("spare", "spare", package=False)
    uv("lock")


def disagreements(names):
    found = {}
    for name in names:
        path, old, new = EDITS[name]
        before = Path(path).read_text()
        assert old in before
        Path(path).write_text(before.replace(old, new, 1))
        theirs, ours = uv("lock", "--check", check=False), check_lock("uv.lock")
        assert theirs.returncode == 0 or "needs to be updated" in theirs.stderr, (name, theirs.stderr)
        if ours.exit_status != min(theirs.returncode, 1):
            found[name] = str(ours)
        Path(path).write_text(before)
    return "\n".join(f"{name}: {report}" for name, report in found.items())


def test_some_edits_are_judged_as_uv_judges_them(locked):
    assert disagreements(EVERYDAY) == ""


@pytest.mark.integration
def test_every_edit_is_judged_as_uv_judges_it(locked):
    assert disagreements(EDITS) == ""


def test_a_root_with_only_a_dev_group_is_sound_until_that_changes(index):
    index.add("alpha"), index.add("lint")
    project(".", groups={"dev": ["lint"]}, uv={"workspace": {"members": ["lib"]}})
    project("lib", "lib", package=False, dependencies=["alpha"])
    uv("lock")
    assert check_lock("uv.lock").findings == check_lock("uv.lock", "lib/pyproject.toml").findings == ()
    project(".", groups={"dev": ["lint<2"]}, uv={"workspace": {"members": ["lib"]}})
    (finding,) = check_lock("uv.lock").findings
    assert finding.message.startswith("uv.lock does not match lint<2 (pyproject.toml:3) in the group dev")
    shutil.rmtree("lib")
    assert "has lib, which is no member" in str(check_lock("uv.lock"))


def test_a_member_inside_another_does_not_have_its_roots_sources(index):
    settings = {"workspace": {"members": ["examples", "examples/*"]}, "sources": {"app": {"workspace": True}}}
    project(".", "app", uv=settings)
    project("examples", "examples", package=False, dependencies=["app"])
    project("examples/one", "one", package=False, dependencies=["app"])
    uv("lock")
    assert check_lock("uv.lock").findings == ()


def test_dependencies_that_only_a_build_tells_are_never_called_fine(index):
    index.add("alpha")
    project(".", "app", computed=["alpha"])
    uv("lock")
    assert [(one.code, one.severity) for one in check_lock("uv.lock").findings] == [("undetermined", "warning")]
