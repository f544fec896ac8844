"""[tool.uv] in a project with no lock, and the flags that replace or leave out dependencies."""

from pathlib import Path

import pytest

from envkit import EnvkitError, Lock, Target, check_lock, explain, read_spec, resolve
from tests.environments.helpers import ensured, refusal, write
from tests.projects.helpers import installed, project, synced
from tests.support.packages import make_wheel

WORKSPACE = {"workspace": {"members": ["packages/*"]}}


def versions(spec=".", **options):
    return {name: version for name, (version, *_) in installed(ensured(spec, **options)).items()}


@pytest.mark.integration
def test_an_unlocked_project_gets_what_uv_gives(index):
    for name in ("alpha", "beta", "gamma", "capped", "unwanted", "leaf", "outer", "wheel-only", "lint"):
        index.add(name, "1.0"), index.add(name, "2.0")
    index.add("strict", requires=["alpha<2; os_name == 'nowhere'", "unwanted", "leaf"])
    make_wheel("wheels", "wheel-only", "0.5")
    settings = {
        "override-dependencies": ["alpha==2.0"],
        "constraint-dependencies": ["beta<2"],
        "exclude-dependencies": ["unwanted"],
        "default-groups": ["checks"],
        "sources": {"lib": {"workspace": True}, "leaf": {"workspace": True}},
    }
    groups = {"checks": ["lint"], "dev": ["gamma"], "docs": ["capped<2"]}
    project(".", "app", dependencies=["strict", "lib", "capped"], groups=groups, uv=WORKSPACE | settings)
    outer = {"outer": {"path": "../../vendor/outer"}}
    project(
        "packages/lib", "lib", package=False, dependencies=["leaf", "outer"], uv={"package": False, "sources": outer}
    )
    project("packages/leaf", "leaf", computed=["beta"])
    inner = {"wheel-only": {"path": "../../wheels/wheel_only-0.5-py3-none-any.whl"}}
    project("vendor/outer", "outer", dependencies=["wheel-only"], uv={"sources": inner})

    ours = installed(ensured("."))
    assert not [path for path in index.requests if any(name in path for name in ("leaf", "outer", "wheel-only"))]
    assert ours == synced()
    assert {"alpha", "leaf", "outer", "wheel-only"} < ours.keys()


def test_a_named_pyproject_keeps_a_siblings_sibling(index):
    index.add("leaf", "9.0"), index.add("lint")
    project(
        ".",
        "app",
        dependencies=["lib"],
        groups={"dev": ["lint"]},
        uv=WORKSPACE | {"sources": {"lib": {"workspace": True}}},
    )
    project("packages/lib", "lib", dependencies=["leaf"], uv={"sources": {"leaf": {"workspace": True}}})
    project("packages/leaf", "leaf")
    assert resolve("pyproject.toml").pins == {"lib": [], "leaf": []}


def test_a_member_has_its_roots_index_and_limit_on_uploads(index, make_index, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    private = make_index()
    index.add("secret", "9.0"), private.add("secret", "1.0")
    index.add("alpha", "1.0"), index.add("alpha", "2.0", uploaded="2024-01-01T00:00:00Z")
    own = {"index": [{"name": "own", "url": private.url, "explicit": True}], "sources": {"secret": {"index": "own"}}}
    project(".", uv=WORKSPACE | own | {"exclude-newer": "2022-01-01"})
    project("packages/lib", "lib", package=False, dependencies=["secret", "alpha"])
    assert resolve("packages/lib").pins == {"secret": ["1.0"], "alpha": ["1.0"]}


def test_parts_that_conflict_and_machines_that_are_ruled_out_are_refused(index):
    index.add("alpha", "1.0"), index.add("alpha", "2.0")
    settings = {"conflicts": [[{"extra": "old"}, {"extra": "new"}]], "environments": ["os_name == 'posix'"]}
    project(".", "app", package=False, optional_dependencies={"old": ["alpha<2"], "new": ["alpha>1"]}, uv=settings)
    assert resolve(".", extras=["old"]).pins == {"alpha": ["1.0"]}
    assert "the extra new and the extra old cannot go together" in refusal(".", all_extras=True).message
    with pytest.raises(EnvkitError, match="is not for"):
        resolve(".", targets=[Target("3.11", "win_amd64")])


@pytest.mark.parametrize(
    "setting",
    [
        {"resolution": "lowest"},
        {"fork-strategy": "fewest"},
        {"required-environments": ["os_name == 'nt'"]},
        {"override-dependencies": [{"package": {"name": "alpha"}, "dependencies": ["beta"]}]},
    ],
)
def test_a_setting_that_is_not_honoured_is_named(index, setting):
    index.add("alpha")
    project(".", "app", package=False, dependencies=["alpha"], uv=setting)
    (finding,) = explain(".").findings
    assert finding.code == "setting-ignored"
    assert next(iter(setting)) in finding.message


def test_commands_that_are_lost_for_want_of_a_build_system_are_named():
    project(".", "app", package=False, scripts={"app": "app:main"})
    (finding,) = read_spec(".").findings
    assert (finding.code, finding.fixes) == ("setting-ignored", ("add a [build-system] table",))


@pytest.mark.integration
def test_overrides_and_no_deps_install_a_freeze_with_one_inconsistent_pin(index):
    index.add("alpha", "1.0"), index.add("alpha", "2.0"), index.add("gamma")
    index.add("beta", requires=["alpha<2", "gamma"])
    write("freeze.txt", "alpha==2.0\nbeta==1.0\n"), write("overrides.txt", "alpha==2.0\n")
    assert refusal("freeze.txt").code == "conflict"
    assert versions("freeze.txt", no_deps=True) == {"alpha": "2.0", "beta": "1.0"}
    assert versions("freeze.txt", overrides="overrides.txt") == {"alpha": "2.0", "beta": "1.0", "gamma": "1.0"}
    write("overrides.txt", "alpha==1.0\n")
    assert versions("freeze.txt", overrides="overrides.txt")["alpha"] == "1.0"
    assert explain("freeze.txt", no_deps=True).ok


def test_a_lock_records_the_parts_and_overrides_that_it_was_made_with(index, monkeypatch):
    for name in ("alpha", "beta", "lint"):
        index.add(name, "1.0"), index.add(name, "2.0")
    project(
        "old/app", "app", dependencies=["alpha<2"], optional_dependencies={"more": ["beta"]}, groups={"dev": ["lint"]}
    )
    write("old/overrides.txt", "alpha==2.0\n")
    options = {"all_extras": True, "no_dev": True, "no_install_project": True, "overrides": "old/overrides.txt"}
    resolve("old/app", **options).write("old/pylock.toml")
    Path("old").rename("new")
    assert resolve("new/pylock.toml").pins == Lock.read("new/pylock.toml").pins == {"alpha": ["2.0"], "beta": ["2.0"]}
    assert check_lock("new/pylock.toml").ok
    write("new/overrides.txt", "")
    assert {finding.code for finding in check_lock("new/pylock.toml").findings} == {"lock-stale"}


def test_a_lock_cannot_leave_out_a_group_that_it_was_made_with(index):
    index.add("lint")
    project(".", "app", package=False, groups={"dev": ["lint"]})
    resolve(".").write("pylock.toml")
    assert read_spec(".").lock.pins == {"lint": ["1.0"]}
    assert "made with the group dev" in refusal(".", no_dev=True).message
    assert resolve("pylock.toml", no_dev=True).pins == {}
