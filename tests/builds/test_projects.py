"""Local projects, whose files do not hold still."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import virtualenv

from envkit import resolve
from envkit._model.trees import source_files
from tests.builds.helpers import buildable, builds, commit, drop_environments, git
from tests.environments.helpers import ensured, output, pause, site, version, wait_for, write

SETUPTOOLS = {"find_links": Path(virtualenv.__file__).parent / "seed/wheels/embed"}


def setuptools_project(requires="setuptools"):
    Path("project/alpha").mkdir(parents=True)
    write("project/pyproject.toml", f"[build-system]\nrequires = {requires.split()}")
    write("project/setup.py", "import setuptools; setuptools.setup(name='alpha', version='1', packages=['alpha'])")
    write("project/alpha/__init__.py", "__version__ = 'new'")
    write("project/alpha/gone.py", "")


@pytest.mark.parametrize("line", ["./project", pytest.param("-e ./project", marks=pytest.mark.integration)])
def test_a_project_is_compiled_once(index, line):
    index.add("other")
    buildable("project")
    assert version(ensured([line])) == version(ensured([line, "other"])) == "1.0"
    assert builds() == ["alpha"]


@pytest.mark.integration
def test_what_a_build_writes_into_its_project_does_not_cause_another():
    generated = "(HERE / 'src/alpha/__init__.py').write_text('__version__ = 2')"
    buildable("project", in_hook=f"{generated}; (HERE / 'log.txt').write_text(str(os.getpid()))")
    first = ensured(["./project"])
    assert (version(first), ensured(["./project"]).path, builds()) == ("2", first.path, ["alpha"])


@pytest.mark.integration
def test_editable_projects_of_one_name_keep_their_own_code_and_binaries():
    for name in ("one", "two"):
        project = buildable(name, on_build="(HERE / 'src/alpha/fast.so').touch()")
        (project / "src/alpha/__init__.py").write_text(f"__version__ = {name!r}")
    assert [version(ensured([f"-e ./{name}"])) for name in ("one", "two")] == ["one", "two"]
    os.unlink("one/src/alpha/fast.so")
    drop_environments()
    assert version(ensured(["-e ./one"])) == "one"
    assert os.path.exists("one/src/alpha/fast.so")


@pytest.mark.integration
def test_an_edit_during_the_build_that_is_undone_before_its_end():
    steps = [
        pause("started", "edited"),
        "seen = (HERE / 'src/alpha/__init__.py').read_text()",
        pause("read", "restored"),
    ]
    code = buildable("project", in_hook="\n".join(steps), code="seen") / "src/alpha/__init__.py"
    original = code.read_text()
    with ThreadPoolExecutor(1) as pool:
        env = pool.submit(ensured, ["./project"])
        for reached, text, resume in (("started", "__version__ = 'edited'", "edited"), ("read", original, "restored")):
            wait_for(lambda reached=reached: os.path.exists(reached) or env.done())
            code.write_text(text)
            Path(resume).touch()
    assert version(env.result()) == "1.0"


@pytest.mark.parametrize(
    "requires",
    [
        pytest.param("setuptools", marks=pytest.mark.integration),
        pytest.param("setuptools==59.8.0 wheel==0.37.1", marks=pytest.mark.registry),
    ],
)
def test_setuptools_leftovers_are_not_installed(requires):
    setuptools_project(requires)
    assert (site(ensured(["./project"], **SETUPTOOLS)) / "alpha/gone.py").exists()
    shutil.copytree("project/alpha", "project/build/lib/alpha", dirs_exist_ok=True)  # as `pip install .` leaves it
    os.unlink("project/alpha/gone.py")
    os.utime(write("project/alpha/__init__.py", "__version__ = 'old'"), (10**9, 10**9))
    env = ensured(["./project"], **SETUPTOOLS)
    assert (version(env), (site(env) / "alpha/gone.py").exists()) == ("old", False)


@pytest.mark.registry
def test_a_version_that_comes_from_git_follows_it():
    setuptools_project("setuptools setuptools-scm")
    scm = "use_scm_version={'write_to': 'alpha/_version.py'}"
    write("project/setup.py", Path("project/setup.py").read_text().replace("version='1'", scm))
    write("project/.gitignore", "_version.py\n*.egg-info")
    commit("project")
    for tag in ("1.5", "2.5"):
        git("project", "commit", "--allow-empty", "-qm", "Release")
        git("project", "tag", tag)
        drop_environments()
        assert output(ensured(["./project"]), "from alpha._version import version; print(version)") == tag


@pytest.mark.integration
def test_code_behind_a_linked_folder_counts():
    project = buildable("project")
    (project / "src").rename("shared")
    (project / "src").symlink_to("../shared")
    assert version(ensured(["./project"])) == "1.0"
    write("shared/alpha/__init__.py", "__version__ = 'edited'")
    assert version(ensured(["./project"])) == "edited"


def test_what_the_packaging_names_elsewhere_counts():
    for path in ("project/.version", "project/.env", "README.md", "src/a.py", "lib/setup.py", "unnamed/b.py"):
        Path(path).parent.mkdir(exist_ok=True)
        write(path, "")
    write("project/pyproject.toml", "readme = '../README.md'\nlib = { path = '../lib' }\nall = ['..', '../project']")
    write("project/setup.cfg", "version = file: .version\npackage_dir = =../src\nexclude = .env")
    assert list(source_files("project")) == ["pyproject.toml", "setup.cfg", "../README.md", "../src/a.py", ".version"]


def test_links_to_data_sets_and_in_circles_are_not_followed():
    for folder in ("project", "data", "lib", "other"):
        os.mkdir(folder)
    for number in range(2000):
        Path(f"data/{number}.jpg").touch()
    links = {"project/data": "../data", "project/lib": "../lib", "project/up": "..", "project/self": "self"}
    for link, target in {**links, "lib/other": "../other", "other/lib": "../lib", "lib/back": "../project"}.items():
        os.symlink(target, link)
    write("other/a.py", "")
    assert list(source_files("project")) == ["lib/other/a.py"]


@pytest.mark.integration
@pytest.mark.parametrize("locked", [False, True])
def test_an_edit_during_the_build_that_is_undone_after_it(locked):
    code = buildable("project", in_hook=pause("started", "edited")) / "src/alpha/__init__.py"
    write(
        "project/pyproject.toml", Path("project/pyproject.toml").read_text() + "[project]\nname='alpha'\nversion='1.0'"
    )
    spec, original = resolve(["./project"]) if locked else ["./project"], code.read_text()
    with ThreadPoolExecutor(1) as pool:
        env = pool.submit(ensured, spec)
        wait_for(Path("started").exists)
        code.write_text("__version__ = 'edited'")
        Path("edited").touch()
    assert version(env.result()) == "edited"
    code.write_text(original)
    assert version(ensured(spec)) == "1.0"


@pytest.mark.integration
def test_a_dependency_added_while_the_metadata_is_built(index):
    index.add("other")
    project = buildable("project", in_hook=pause("started", "edited"))
    with ThreadPoolExecutor(1) as pool:
        env = pool.submit(ensured, ["./project"])
        wait_for(Path("started").exists)
        backend = project / "backend.py"
        backend.write_text(backend.read_text().replace("**{", "requires=['other'], **{"))
        Path("edited").touch()
    assert version(env.result(), "other") == "1.0"
