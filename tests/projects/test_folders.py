"""What a folder gives, with uv as the judge."""

import re
import shutil
from pathlib import Path

import pytest

from envkit import Lock, Target, bundle, check_lock, compare, explain, read_spec, resolve
from tests.environments.helpers import ensured, refusal, write
from tests.projects.helpers import envkit, installed, options_of, project, synced, uv
from tests.support.packages import make_project

MEMBERS = {"members": ["packages/*"]}
SOURCES = {"lib": {"workspace": True}, "leaf": {"workspace": True}}
CHOICES = [
    (".", []),
    (".", ["--no-dev", "--all-extras"]),
    (".", ["--all-groups", "--no-group=docs", "--no-install-project"]),
    (".", ["--package=lib", "--group=docs"]),
    (".", ["--all-packages"]),
    (".", ["--group=docs", "--no-default-groups"]),
    ("packages/lib/src", ["--all-groups", "--extra=old"]),
    ("packages/leaf", ["--no-install-project"]),
]
MACHINES = [Target("3.9", "manylinux_2_28_x86_64"), Target("3.13", "macosx_14_0_arm64"), Target("3.11", "win_amd64")]


def workspace(index, root):
    for name in ("alpha", "beta", "gamma", "delta", "lint", "docs", "fuzz", "lib", "leaf"):
        index.add(name, "1.0"), index.add(name, "2.0", requires_python=">=3.11")
    own = {"dependencies": ["alpha", "lib"], "optional_dependencies": {"more": ["beta"]}} if root else {}
    project(".", root, uv={"workspace": MEMBERS, "sources": SOURCES}, groups={"dev": ["lint"], "docs": ["docs"]}, **own)
    needs = ["leaf", "gamma; os_name == 'posix'"]
    project(
        "packages/lib", "lib", dependencies=needs, optional_dependencies={"old": ["alpha<2"]}, groups={"dev": ["fuzz"]}
    )
    project("packages/leaf", "leaf", computed=["delta"])


def selected(spec, target):
    packages = spec.lock.select(target, extras=spec.extras, groups=spec.groups)
    return {(one.name, one.directory.path if one.directory else one.version, one.index) for one in packages}


@pytest.mark.integration
@pytest.mark.parametrize(("root", "locked"), [("app", True), ("app", False), (None, False)])
def test_a_workspace_installs_as_uv_sync_does(index, root, locked):
    workspace(index, root)
    for folder, flags in CHOICES[:4] if locked else CHOICES:
        theirs = synced(*flags, cwd=folder)
        if not locked:
            Path("uv.lock").unlink()
        assert installed(ensured(folder, **options_of(flags))) == theirs, (folder, flags)


@pytest.mark.parametrize("root", ["app", pytest.param(None, marks=pytest.mark.integration)])
def test_walking_a_lock_gives_what_uv_exports(index, root):
    workspace(index, root)
    uv("lock")
    shutil.copy("uv.lock", "copy.lock")
    for flags in (flags for folder, flags in CHOICES if folder == "."):
        exported, walked = (read_spec(name, **options_of(flags)) for name in ("uv.lock", "copy.lock"))
        assert (exported.lock.graph, bool(walked.lock.graph)) == (None, True)
        for machine in MACHINES:
            assert selected(walked, machine) == selected(exported, machine), (flags, machine)


@pytest.mark.integration
def test_an_extra_chooses_its_index_even_where_the_lock_has_no_hashes(index, make_index):
    other = make_index()
    index.add("torch", "2.0", files={"torch/kind": "usual"}), other.add("torch", "2.0", files={"torch/kind": "cpu"})
    settings = {
        "conflicts": [[{"extra": "cpu"}, {"extra": "gpu"}]],
        "sources": {"torch": [{"index": "cpu", "extra": "cpu"}]},
        "index": [{"name": "cpu", "url": other.url, "explicit": True}],
    }
    extras = {"cpu": ["torch"], "gpu": ["torch"]}
    project(".", "app", package=False, dependencies=["torch"], optional_dependencies=extras, uv=settings)
    uv("lock")
    for _ in ("with hashes", "without"):
        for extra, kind in (("cpu", "cpu"), ("gpu", "usual")):
            assert next(ensured(".", extras=[extra]).path.rglob("kind")).read_text() == kind
        assert refusal(".", all_extras=True).code == "conflict"
        write("uv.lock", re.sub(r', hash = "[^"]*"', "", Path("uv.lock").read_text()))


@pytest.mark.integration
def test_a_uv_lock_goes_wherever_a_lock_goes(index):
    index.add("alpha", "1.0"), index.add("lint"), index.add("docs")
    project(
        ".", "app", dependencies=["alpha"], groups={"dev": ["lint"], "docs": ["docs"]}, uv={"default-groups": ["docs"]}
    )
    theirs = synced()
    index.add("alpha", "2.0")
    assert explain("uv.lock").ok
    assert check_lock(".").summary.startswith("uv.lock satisfies")
    assert compare("uv.lock", ".venv").findings == ()
    assert envkit("guard", "uv.lock", "--python", ".venv/bin/python", "--", "true").returncode == 0
    assert [one.subject for one in compare("uv.lock", ensured(".", no_default_groups=True)).findings] == ["docs"]
    bundled = installed(ensured(bundle(".", "app.envkit")))
    assert {name: found[0] for name, found in bundled.items()} == {name: found[0] for name, found in theirs.items()}
    assert resolve(".").pins == {"alpha": ["1.0"], "app": [], "docs": ["1.0"]}
    assert resolve(".", upgrade_packages=["alpha"]).pins["alpha"] == ["2.0"]


@pytest.mark.integration
def test_requirements_and_their_project_install_together(index, monkeypatch):
    index.add("alpha", "1.0"), index.add("alpha", "2.0"), index.add("beta")
    make_project("clone", "app", requires=["alpha"], extras=["more"])
    make_project("clone/vendored", "vendored"), make_project("vendored", "namesake")
    write("clone/requirements.txt", "alpha<2\n./vendored\n")
    assert resolve("clone").pins == {"alpha": ["1.0"], "app": [], "vendored": []}
    assert resolve("clone", no_install_project=True).pins == {"alpha": ["1.0"], "vendored": []}


@pytest.mark.integration
def test_all_extras_are_those_that_the_backend_tells(index):
    index.add("beta")
    make_project(".", "app", requires=["beta; extra == 'more'"], extras=["more"])
    resolve(".", all_extras=True).write("pylock.toml")
    assert Lock.read("pylock.toml").pins == {"app": [], "beta": ["1.0"]}
    assert check_lock("pylock.toml").ok


@pytest.mark.registry
@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "import setuptools\nsetuptools.setup(name='app', py_modules=[], install_requires=['six'])"},
        {
            "pyproject.toml": "",
            "setup.cfg": "[metadata]\nname = app\n[options]\npy_modules =\ninstall_requires = six\n",
        },
    ],
)
def test_setuptools_own_files(files):
    for name, text in files.items():
        write(name, text)
    found = installed(ensured("."))
    assert (found.keys(), found["app"][1:]) == ({"app", "six"}, (Path.cwd().as_uri(), True))
    assert ensured(name).path == ensured(".").path


def test_a_setup_cfg_alone_gives_its_requirements_and_says_so():
    listed = "install_requires =\n  alpha>=1  # why\n  beta; os_name == 'nt'\n"
    listed += "[options.extras_require]\nmore = file: more.txt"
    (
        write("setup.cfg", f"[metadata]\nname = app\n[options]\npython_requires = >=3.8\n{listed}"),
        write("more.txt", "gamma"),
    )
    spec = read_spec(".", extras=["more"])
    assert ([*map(str, spec.requirements)], str(spec.requires_python)) == (["alpha>=1", "beta", "gamma"], ">=3.8")
    assert [(one.code, one.subject) for one in spec.findings] == [("setting-ignored", "setup.cfg")]


@pytest.mark.parametrize(
    ("text", "python"),
    [
        (b"3.12\n", "3.12"),
        (b"\xef\xbb\xbf# ours\r\ncpython@3.10.4\r\n3.9\r\n", "3.10.4"),
        (b"pypy3.10-7.3.17", "pypy3.10"),
        (b"", None),
        (b"my-venv", None),
    ],
)
def test_python_version(text, python):
    write("requirements.txt", "")
    Path(".python-version").write_bytes(text)
    spec = read_spec(".")
    assert (spec.python, [one.code for one in spec.findings]) == (python, ["setting-ignored"] * (text == b"my-venv"))
    assert read_spec("requirements.txt").python is None


def test_two_files_that_disagree_are_both_named(index):
    index.add("alpha", "1.0")
    project("locks", "app", package=False, dependencies=["alpha"])
    uv("lock", cwd="locks")
    resolve("locks").write("locks/pylock.toml")
    assert read_spec("locks").path.name == "uv.lock"
    index.add("alpha", "2.0")
    uv("lock", "--upgrade", cwd="locks")
    assert "locks/uv.lock and locks/pylock.toml: they disagree: one has alpha 2.0" in refusal("locks").message

    write("requirements.txt", "alpha==1.0\n")
    write("environment.yml", "dependencies:\n- python\n- pip:\n  - -r requirements.txt\n")
    assert read_spec(".").is_conda
    for listed in ("alpha=2.0", "beta"):
        write("environment.yml", f"dependencies:\n- {listed}\n")
        assert "environment.yml and requirements.txt: they disagree" in refusal(".").message


def test_a_uv_project_that_lists_nothing_itself_comes_before_a_requirements_file():
    project(".", "app", computed=["alpha"], uv={"default-groups": []})
    write("requirements.txt", "beta\n")
    assert [one.name for one in read_spec(".").requirements] == ["app"]


def test_a_folder_or_a_part_that_is_not_there(index):
    assert "has no lock, pyproject.toml" in refusal(".").message
    project(".", "app", package=False, uv={"workspace": MEMBERS})
    for _ in ("unlocked", "locked"):
        for options in ({"package": "other"}, {"extras": ["other"]}, {"groups": ["other"]}):
            finding = refusal(".", **options)
            assert (finding.code, "other" in finding.message) == ("bad-input", True)
        uv("lock")
