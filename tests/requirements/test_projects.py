from pathlib import Path

import pytest

from envkit.formats.poetry_versions import version_range
from envkit.formats.reading import load_spec
from tests.requirements.helpers import lines, refusal, write

PROJECT = """\
[project]
name = "My_App"
requires-python = ">=3.9"
dependencies = [
    "six",
    "colorama; os_name == \\"nt\\"",
]
[project.optional-dependencies]
Fast_IO = ["six", "ujson"]
all = ["my-app[fast-io,all]; os_name == 'posix'"]
[dependency-groups]
test = ["pytest"]
dev = [{include-group = "test"}, "ruff"]
"""


def test_a_project_gives_its_dependencies_with_their_lines():
    spec = load_spec(write("pyproject.toml", PROJECT))
    assert [one.located for one in spec.requirements] == ["six (pyproject.toml:5)", "colorama (pyproject.toml:6)"]
    assert str(spec.requires_python) == ">=3.9"
    assert lines("pyproject.toml", extras="fast.io", groups=["dev"])[2:] == [
        "ruff (pyproject.toml:13)",
        "pytest (pyproject.toml:12)",
        "six (pyproject.toml:9)",
        "ujson (pyproject.toml:9)",
    ]


def test_an_extra_that_names_the_project_brings_in_other_extras():
    spec = load_spec(write("pyproject.toml", PROJECT.encode("utf-16")), extras=["all"])
    assert [(one.name, str(one.marker)) for one in spec.requirements[2:]] == [
        ("six", 'os_name == "posix"'),
        ("ujson", 'os_name == "posix"'),
    ]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (PROJECT, {"extras": ["gpu"]}, "no extra 'gpu'; it has fast-io and all"),
        (PROJECT, {"groups": ["docs"]}, "no dependency group 'docs'"),
        (PROJECT.replace('"pytest"', '{include-group = "dev"}'), {"groups": ["dev"]}, "cycle: dev -> test -> dev"),
        (PROJECT.replace('"six",\n', '"six=1",\n'), {}, "pyproject.toml:5: cannot read `six=1`"),
        (PROJECT.replace(">=3.9", "3.9"), {}, "pyproject.toml:3: '3.9' is no range"),
        ('[project]\ndependencies = "six"', {}, "project.dependencies must be a list"),
        ('[project]\ndependencies = ["--pre"]', {}, "cannot read `--pre`"),
        ('[project]\ndynamic = ["dependencies"]', {}, "does not list its dependencies"),
        ("[tool.ruff]", {}, "does not list its dependencies"),
        ("[project", {}, "not valid TOML"),
        ('lock-version = "2.0"\ncreated-by = "x"\npackages = []', {}, "upgrade envkit"),
        ('lock-version = "1.0"', {}, "not a valid lock"),
    ],
)
def test_a_faulty_file_is_refused(text, options, words):
    assert words in refusal(write("pyproject.toml", text), **options)


def test_only_projects_and_locks_have_extras():
    assert "only a project or a lock" in refusal(["six"], extras=["x"])


def test_dependencies_that_setuptools_takes_from_a_file():
    write("app/r.txt", "six\n")
    text = '[project]\ndynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies = {file = ["r.txt"]}'
    assert lines(write("app/pyproject.toml", text)) == ["six (app/r.txt:1)"]


def test_uvs_sources_are_not_swapped_for_namesakes_on_the_index():
    write("libs/c/pyproject.toml", '[project]\nname = "c"')
    text = """
        [project]
        dependencies = ["a[x]", "b", "c", "d"]
        [tool.uv]
        workspace.members = ["libs/*"]
        index = [
            {name = "own", url = "https://example.org/own", explicit = true},
            {name = "unused", url = "https://example.org/unused", explicit = true},
        ]
        [tool.uv.sources]
        a = {git = "https://example.org/a", tag = "v1"}
        b = {path = "b", editable = true}
        c = {workspace = true}
        d = {index = "own"}
    """
    spec, here = load_spec(write("pyproject.toml", text)), Path.cwd().as_uri()
    assert [(str(one), one.editable) for one in spec.requirements] == [
        ("a[x] @ git+https://example.org/a@v1", False),
        (f"b @ {here}/b", True),
        (f"c @ {here}/libs/c", True),
        ("d", False),
    ]
    assert [index.url for index in spec.indexes.sources_for("d")] == ["https://example.org/own/"]
    assert not spec.indexes.extra_index_urls


def test_poetrys_own_tables():
    text = """[tool.poetry]
        extras.plot = ["Plotly"]
        group.dev.dependencies.pytest = "*"
        [tool.poetry.dependencies]
        python = "^3.9"
        numpy = [{version = "^1.26", python = "<3.12"}, {version = "2.1", platform = "linux"}]
        plotly = {version = "~5.9", optional = true, extras = ["express"]}
    """
    spec = load_spec(write("pyproject.toml", text), extras=["plot"], groups=["dev"])
    assert [(str(one), str(one.marker)) for one in spec.requirements] == [
        ("numpy<2,>=1.26", 'python_version < "3.12"'),
        ("numpy==2.1", 'sys_platform == "linux"'),
        ("pytest", "None"),
        ("plotly[express]<5.10,>=5.9", "None"),
    ]
    assert (spec.requirements[0].origin, str(spec.requires_python)) == ("pyproject.toml:6", "<4,>=3.9")


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [("^0.2.3", ">=0.2.3,<0.3"), ("^0.0", ">=0.0,<0.1"), ("~1", ">=1,<2"), (">= 1 <3", ">=1,<3"), ("1.*", "==1.*")],
)
def test_poetrys_constraints(constraint, expected):
    assert version_range(constraint) == expected


SCRIPT = '#!python\n# /// script\n# requires-python = ">=3.11"\n#\n# dependencies = [\n#   "rich",\n# ]\n# ///\n'


@pytest.mark.parametrize("name", ["job.py", "job"])
def test_a_script_gives_its_block(name):
    spec = load_spec(write(name, (SCRIPT + "import rich\n").replace("\n", "\r\n")))
    assert [one.located for one in spec.requirements] == [f"rich ({name}:6)"]
    assert str(spec.requires_python) == ">=3.11"


@pytest.mark.parametrize(
    ("text", "words"),
    [("import rich", "no `# /// script`"), (SCRIPT[:-6], "job.py:2: this"), (SCRIPT + "\n" + SCRIPT, "not the only")],
)
def test_a_script_without_one_whole_block_is_refused(text, words):
    assert words in refusal(write("job.py", text))


def test_a_lock_is_read_as_a_lock_under_any_name():
    text = 'lock-version = "1.0"\ncreated-by = "pip"\nrequires-python = ">=3.9"\npackages = []\n'
    spec = load_spec(write("worker.lock", text))
    assert (spec.pylock.created_by, spec.path, str(spec.requires_python)) == (
        "pip",
        Path.cwd() / "worker.lock",
        ">=3.9",
    )
