"""Writing a cure into each kind of file, with all else left as it was."""

import codecs
import dataclasses
from pathlib import Path

import pytest

from envkit import EnvkitError, Target, read_spec
from envkit._model.conda import CondaDependency
from envkit.diagnosis.edits import with_versions
from envkit.repairs.drafts import BuildLimit, Draft, Limit, Put, Unisolated
from envkit.repairs.editing import write_draft
from envkit.repairs.output import copies
from envkit.repairs.reading import read_files

BOUND = Limit("lib", "<2", "why")


def edited(name, content, *steps):
    """A step may be a function of the spec. Returns the files and the flags."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    spec, files, main = read_files(name, {})
    draft = Draft(spec, Target(), tuple(step(spec) if callable(step) else step for step in steps))
    return files, write_draft(draft, None, files, main, "")


def written(name, content, *steps):
    files, flags = edited(name, content, *steps)
    files.write(files.edited(), {})
    assert not flags.words()
    read_spec(name)
    return Path(name).read_bytes() if isinstance(content, bytes) else Path(name).read_text()


def line(spec, name):
    return next(one for one in (*spec.requirements, *spec.constraints, *spec.dependencies) if one.name == name)


def moving(name, specifier):
    return lambda spec: Put(line(spec, name), with_versions(line(spec, name), specifier), "why")


def dropping(name):
    return lambda spec: Put(line(spec, name), None, "why")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (b"", "latin-1"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_encoding_line_ends_comments_and_order_stay(mark, encoding, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(encoding)

    before = "# für alle\nApp[x] == 1.0 ; os_name != 'x'  # café\n\ngone\nlast"
    after = "# für alle\nApp[x]==1.1 ; os_name != 'x'  # café\n\nlast\nlib<2\n"
    assert written("r.txt", saved(before), moving("app", "==1.1"), dropping("gone"), BOUND) == saved(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [("lib", "lib<2"), ("lib>=1,<3", "lib<2,>=1"), ("lib~=1.5", "lib<2,~=1.5"), ("lib!=1.3", "lib!=1.3,<2")],
)
def test_a_bound_narrows_the_line_that_names_its_package(before, after):
    assert written("r.txt", f"{before}\n", BOUND) == f"{after}\n"


def test_a_line_changes_in_the_file_that_holds_it():
    Path("base.txt").write_text("app==1\n")
    Path("limits.txt").write_text("lib>=1  # ours\n")
    assert (
        written("r.txt", "-r base.txt\n-c limits.txt\n", moving("app", "==2"), BOUND) == "-r base.txt\n-c limits.txt\n"
    )
    assert (Path("base.txt").read_text(), Path("limits.txt").read_text()) == ("app==2\n", "lib<2,>=1  # ours\n")


def test_a_secret_on_a_changed_line_is_written_back_and_not_masked():
    before = "app==1 --extra-index-url https://me:hunter2@example.org/simple\n"
    assert written("r.txt", before, moving("app", "==2")) == before.replace("==1", "==2")


def test_lines_in_condas_spelling_become_pips():
    before = "app=1.0=py38h54aff64_0  # ours\nlib = 1.5\n"
    assert written("r.txt", before, moving("lib", "==1.6")) == "app==1.0  # ours\nlib==1.6\n"


PROJECT = '[project]\nname = "p"\nversion = "1"\n'
POETRY = '[tool.poetry]\nname = "p"\n\n[tool.poetry.dependencies]\npython = "^3.8"\n'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('dependencies = ["app[x]"]  # ]\n', 'dependencies = ["app[x]", "lib<2"]  # ]\n'),
        ("dependencies = []\n", 'dependencies = ["lib<2"]\n'),
        ('dependencies = [\n  "app",  # a\n]\n', 'dependencies = [\n  "app",  # a\n  "lib<2",\n]\n'),
        ("dependencies = [\n\t'app'  # a\n\t# b\n]\n", "dependencies = [\n\t'app',  # a\n\t\"lib<2\"\n\t# b\n]\n"),
        ("dependencies = [\n]\n", 'dependencies = [\n    "lib<2",\n]\n'),
        ('dependencies = ["lib>=1", "app"]\n', 'dependencies = ["lib<2,>=1", "app"]\n'),
        ("\n[tool.other]\ndependencies = []\n", 'dependencies = ["lib<2"]\n\n[tool.other]\ndependencies = []\n'),
    ],
)
def test_a_bound_in_a_pyproject(before, after):
    assert written("pyproject.toml", PROJECT + before, BOUND) == PROJECT + after


def test_several_changes_to_one_line_of_toml():
    steps = moving("app", "==2"), dropping("gone"), BOUND, Limit("more", "", "why")
    after = written("pyproject.toml", PROJECT + 'dependencies = ["app==1", "gone", "b"]\n', *steps)
    assert after == PROJECT + 'dependencies = ["app==2", "b", "lib<2", "more"]\n'


def test_poetrys_tables():
    before = POETRY + 'app = "1.0"  # a\nB = { version = "^1", extras = ["x"] }\ngone = "*"\n\n[tool.other]\n'
    after = POETRY + 'app = "==2"  # a\nB = { version = "==3", extras = ["x"] }\nlib = "<2"\n\n[tool.other]\n'
    assert written("pyproject.toml", before, moving("app", "==2"), moving("b", "==3"), dropping("gone"), BOUND) == after


def test_a_script_holds_bounds_and_build_settings_in_its_block():
    before = '#!/bin/x\n# /// script\n# dependencies = [\n#   "app==1",\n# ]\n# ///\ndependencies = []\n'
    steps = moving("app", "==2"), BOUND, BuildLimit("cython", "<3", "why"), Unisolated("app", "why")
    assert written("job.py", before, *steps) == (
        '#!/bin/x\n# /// script\n# dependencies = [\n#   "app==2",\n#   "lib<2",\n# ]\n#\n# [tool.uv]\n'
        '# build-constraint-dependencies = ["cython<3"]\n# no-build-isolation-package = ["app"]\n'
        "# ///\ndependencies = []\n"
    )
    assert read_spec("job.py").indexes.builds.recipe("app")[:2] == (False, ("cython<3",))


def test_what_a_requirements_file_cannot_hold_becomes_flags():
    files, flags = edited("r.txt", "app\n", BuildLimit("cython", "<3", "why"), Unisolated("app", "why"))
    assert flags.words() == ["--build-constraints", "build-constraints.txt", "--no-build-isolation-package", "app"]
    assert files.edited() == {str(Path("build-constraints.txt").resolve()): b"cython<3\n"}


def without_build(name):
    return lambda spec: Put(line(spec, name), line(spec, name)._replace(version="1.2.*", build="*"), "why")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "  - a=1.2=h_0  # x\n  - gone\n  - pip:\n    - app\n",
            "  - a=1.2  # x\n  - c<3\n  - pip:\n    - app\n    - lib<2\n",
        ),
        ("- gone\n- 'a=1.2=h_0'\n", "- 'a=1.2'\n- c<3\n- pip\n- pip:\n  - lib<2\n"),
        ("  [gone, a=1.2=h_0, {pip: [app]}]\n", "  ['c<3', a=1.2, {pip: ['lib<2', app]}]\n"),
    ],
)
def test_an_environment_yml(before, after):
    steps = without_build("a"), dropping("gone"), Put(None, CondaDependency("c", "<3"), "why"), BOUND
    start, end = "name: e\ndependencies:\n", "prefix: /p\n"
    assert written("environment.yml", start + before + end, *steps) == start + after + end


def test_a_hashed_line_gets_the_hashes_of_its_new_release():
    def rehashed(spec):
        new = dataclasses.replace(with_versions(line(spec, "app"), "==2"), hashes=frozenset([f"sha256:{'b' * 64}"]))
        return Put(line(spec, "app"), new, "why")

    before = f"app==1 \\\n    --hash=sha256:{'a' * 64} \\\n    --hash=sha256:{'c' * 64}\n    # via us\n"
    assert written("r.txt", before, rehashed) == f"app==2 \\\n    --hash=sha256:{'b' * 64}\n    # via us\n"


def test_an_output_elsewhere_finds_its_includes_and_copies_those_that_changed():
    Path("out").mkdir()
    Path("same.txt").write_text("other\n")
    Path("base.txt").write_text("app==1\n")
    files, _ = edited("r.txt", "-r same.txt\n-r base.txt  # b\n", moving("app", "==2"))
    files.write(copies(files, files.text("r.txt"), "out/new.txt", [*files.contents]), {})
    assert Path("out/new.txt").read_text() == "-r ../same.txt\n-r new.base.txt  # b\n"
    assert [*map(str, read_spec("out/new.txt").requirements)] == ["other", "app==2"]
    assert Path("base.txt").read_text() == "app==1\n"


def test_a_file_that_changed_meanwhile_is_not_written_and_neither_is_another():
    Path("base.txt").write_text("app==1\n")
    files, _ = edited("r.txt", "-r base.txt\n", moving("app", "==2"), BOUND)
    Path("r.txt").write_text("-r base.txt\nmine\n")
    with pytest.raises(EnvkitError, match="changed while"):
        files.write(files.edited(), {})
    assert (Path("r.txt").read_text(), Path("base.txt").read_text()) == ("-r base.txt\nmine\n", "app==1\n")
