"""uv's and Poetry's indexes, on loopback. Where the settings are uv's, uv itself is the judge."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import EnvkitError, InputError, Lock, Target, check_lock, ensure_env, explain, resolve
from tests.support.machine import codes
from tests.support.packages import make_project

LINUX, MACOS = Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "macosx_14_0_arm64")
ON_LINUX = "marker = \"sys_platform == 'linux'\""


@pytest.fixture
def indexes(index, make_index, monkeypatch):
    """The public index, which is the main one for both tools, and two others: `a` and `b`."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    user_file = Path.home() / ".config/uv/uv.toml"
    user_file.parent.mkdir(parents=True)
    user_file.write_text(f'index-url = "{index.url}"')
    a, b = make_index(), make_index()
    index.add("app", requires=["lib", "util"])
    for where, name, version in ((index, "lib", "1.0"), (a, "lib", "1.0"), (b, "lib", "1.0"), (a, "util", "1.0")):
        where.add(name, version)
    index.add("util", "2.0")
    index.add("util", "3.0", uploaded="2024-01-01T00:00:00Z")
    return {"public": index, "a": a, "b": b}


def project(indexes, text, dependencies=("app", "lib")):
    head = f'[project]\nname = "p"\nversion = "1"\nrequires-python = "==3.11.*"\ndependencies = {list(dependencies)}\n'
    Path("pyproject.toml").write_text(head + filled(indexes, text))
    return "pyproject.toml"


def filled(indexes, text):
    for name, index in indexes.items():
        text = text.replace(f"<{name}>", index.url).replace(f"<{name} folder>", str(index.folder))
    return text


def chosen(lock, indexes, target=LINUX):
    """Each package as `name version index`."""
    roots = {place: name for name, index in indexes.items() for place in (f"{index.root}/", str(index.folder))}
    files = [(one, one.wheels[0].url or one.wheels[0].path) for one in lock.select(target)]
    return sorted(f"{one.name} {one.version} {roots[next(r for r in roots if r in file)]}" for one, file in files)


def uvs_lock(*arguments):
    command = [find_uv_bin(), "export", "--python", sys.executable, "--no-cache", "-o", "pylock.uv.toml", *arguments]
    result = subprocess.run([*command, "--no-emit-project"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return Lock.read("pylock.uv.toml")


def named(name, *more):
    return "\n".join(["[[tool.uv.index]]", f'name = "{name}"', f'url = "<{name}>"', *more, ""])


def source(entry):
    return f"[tool.uv.sources]\nlib = {entry}\n"


EXPLICIT = named("a", "explicit = true") + named("b", "explicit = true")
CASES = {
    "first index": (named("a"), {}),
    "order": (named("b") + named("a"), {}),
    "explicit and unused": (EXPLICIT, {}),
    "tied": (EXPLICIT + source('{index = "a"}'), {}),
    "tied past an earlier index": (named("a") + named("b") + source('{index = "b"}'), {}),
    "tied by marker": (EXPLICIT + source(f'{{index = "a", {ON_LINUX}}}'), {}),
    "tied past find-links": (EXPLICIT + source('{index = "a"}'), {"UV_FIND_LINKS": "<b folder>"}),
    "flat": ('[[tool.uv.index]]\nurl = "<a folder>"\nformat = "flat"', {}),
    "default comes last": (named("public", "default = true") + named("b"), {}),
    "best match": ('[tool.uv]\nindex-strategy = "unsafe-best-match"\n' + named("a"), {}),
    "older keys": ('[tool.uv]\nextra-index-url = ["<a>"]\n' + named("b"), {}),
    "a date": ('[tool.uv]\nexclude-newer = "2023-01-01T00:00:00Z"', {}),
    "a date by package": ('[tool.uv]\nexclude-newer-package = {util = "2023-01-01T00:00:00Z"}', {}),
    "UV_INDEX": (named("a"), {"UV_INDEX": "<b>"}),
    "UV_INDEX takes over a name": (EXPLICIT + source('{index = "a"}'), {"UV_INDEX": "a=<b>"}),
    "UV_EXTRA_INDEX_URL": (named("b"), {"UV_EXTRA_INDEX_URL": "<a>"}),
    "UV_DEFAULT_INDEX": (named("a", "default = true"), {"UV_DEFAULT_INDEX": "<public>"}),
    "UV_INDEX_URL": (named("public", "default = true"), {"UV_INDEX_URL": "<a>"}),
    "UV_EXCLUDE_NEWER": ("[tool.uv]\npackage = false", {"UV_EXCLUDE_NEWER": "2023-01-01T00:00:00Z"}),
    "UV_INDEX_STRATEGY": (named("a"), {"UV_INDEX_STRATEGY": "unsafe-best-match"}),
}


@pytest.mark.integration
@pytest.mark.parametrize("case", CASES)
def test_the_same_packages_from_the_same_indexes_as_uv(indexes, monkeypatch, case):
    text, variables = CASES[case]
    for name, value in variables.items():
        monkeypatch.setenv(name, filled(indexes, value))
    ours, uvs = resolve(project(indexes, text), targets=[LINUX, MACOS]), uvs_lock()
    for target in (LINUX, MACOS):
        assert chosen(ours, indexes, target) == chosen(uvs, indexes, target)


@pytest.mark.integration
def test_uvs_layout_for_pytorch(indexes):
    public, gpu, cpu = indexes.values()
    for version in ("2.8.0", "2.9.1"):
        cpu.add("torch", version, tag="py3-none-macosx_11_0_arm64")
        public.add("torch", version)
        gpu.add("torch", f"{version}+cu128", tag="py3-none-manylinux_2_28_x86_64", requires=["util"])
    ties = f"[tool.uv.sources]\ntorch = [{{index = 'a', {ON_LINUX}}}, {{index = 'b', {ON_LINUX.replace('==', '!=')}}}]"
    spec = project(indexes, EXPLICIT + ties, ["torch"])
    ours, uvs = resolve(spec, targets=[LINUX, MACOS]), uvs_lock()
    assert chosen(ours, indexes) == chosen(uvs, indexes) == ["torch 2.9.1+cu128 a", "util 3.0 public"]
    assert chosen(ours, indexes, MACOS) == chosen(uvs, indexes, MACOS) == ["torch 2.9.1 b"]
    assert "/simple/torch/" not in public.requests
    assert not codes(ours.report, "warning")

    gpu.add("torch", "2.10.0+cu128", tag="py3-none-manylinux_2_28_x86_64")
    assert [*map(str, resolve(spec, targets=[LINUX, MACOS]).versions["torch"])] == ["2.9.1", "2.9.1+cu128"]
    for name in [name for name in gpu.projects["torch"] if "2.10" not in name]:
        del gpu.projects["torch"][name]
    with pytest.raises(EnvkitError, match="version-split"):
        resolve(spec, targets=[LINUX, MACOS])
    assert len(resolve(spec, targets=[LINUX, MACOS], allow_split=True).versions["torch"]) == 2


@pytest.mark.integration
def test_an_index_for_each_extra(indexes):
    text = '[project.optional-dependencies]\nx = ["lib"]\ny = ["lib"]\n'
    text += '[tool.uv]\nconflicts = [[{extra = "x"}, {extra = "y"}]]\n'
    spec = project(indexes, text + EXPLICIT + source('[{index = "a", extra = "x"}, {index = "b", extra = "y"}]'), [])
    ours = chosen(resolve(spec, targets=[LINUX], extras=["y"]), indexes)
    assert ours == chosen(uvs_lock("--extra", "y"), indexes) == ["lib 1.0 b"]
    Path(spec).write_text(Path(spec).read_text().replace("conflicts =", "# conflicts ="))
    with pytest.raises(EnvkitError, match="tied to both a and b"):
        resolve(spec, extras=["x", "y"])


@pytest.mark.parametrize("text", [EXPLICIT + source('{index = "a"}'), named("a"), named("a", "default = true")])
def test_a_private_package_is_never_its_public_namesake(indexes, text):
    indexes["public"].add("lib", "2.0")
    spec = project(indexes, text, ["lib>=2"])
    report = explain(spec)
    assert codes(report, "error") == ["no-such-version"]
    assert (indexes["a"].url in str(report), indexes["public"].url in str(report)) == (True, False)
    assert "/simple/lib/" not in indexes["public"].requests


def test_a_tie_needs_its_index(indexes):
    with pytest.raises(InputError, match="no index has that name"):
        resolve(project(indexes, source('{index = "typo"}')))


@pytest.mark.integration
def test_a_changed_tie_is_noticed(indexes):
    indexes["b"].add("lib", files={"lib/from_b": ""})
    spec = project(indexes, EXPLICIT + source('{index = "a"}'), ["lib"])
    resolve(spec).write("pylock.toml")
    with ensure_env(spec) as env:
        assert not list(Path(env.path).rglob("from_b"))
    assert check_lock("pylock.toml").ok
    project(indexes, EXPLICIT + source('{index = "b"}'), ["lib"])
    assert codes(check_lock("pylock.toml")) == ["lock-stale"]
    with ensure_env(spec) as env:
        assert list(Path(env.path).rglob("from_b"))


def test_a_login_goes_by_the_indexs_name_even_from_a_lock(indexes, monkeypatch):
    indexes["a"].login = ("robot", "s3cret/value")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "robot")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "s3cret/value")
    text = named("a", "explicit = true").replace('"a"', '"our-own"') + source('{index = "our-own"}')
    resolve(project(indexes, text, ["lib"])).write("pylock.toml")
    os.remove("pyproject.toml")
    assert "s3cret" not in Path("pylock.toml").read_text()
    with ensure_env("pylock.toml") as env:
        assert list(Path(env.path).rglob("lib-1.0.dist-info"))


def test_uv_toml_holds_for_a_requirements_file_below_it(indexes):
    Path("uv.toml").write_text(filled(indexes, '[pip]\nextra-index-url = ["<b>"]\nresolution = "lowest"'))
    Path("jobs").mkdir()
    Path("jobs/requirements.txt").write_text("lib")
    lock = resolve("jobs/requirements.txt", targets=[LINUX])
    assert chosen(lock, indexes) == ["lib 1.0 b"]
    assert [(one.code, one.subject.split()[-1]) for one in lock.report.findings] == [
        ("setting-ignored", "(resolution)")
    ]


@pytest.mark.parametrize(
    ("name", "value", "severity"),
    [
        ("PIP_IGNORE_REQUIRES_PYTHON", "1", "warning"),
        ("PIP_IGNORE_REQUIRES_PYTHON", "no", None),
        ("PIP_USE_DEPRECATED", "legacy-resolver", "warning"),
        ("UV_RESOLUTION", "lowest", "warning"),
        ("UV_RESOLUTION", "highest", None),
        ("UV_TORCH_BACKEND", "cpu", "error"),
        ("UV_INDEX_URL", "<a>", "error"),
        ("UV_INDEX_URL", "<public>", None),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(indexes, monkeypatch, name, value, severity):
    monkeypatch.setenv(name, filled(indexes, value))
    found = [(finding.code, finding.severity, finding.subject) for finding in explain(["lib"]).findings]
    assert found == ([("setting-ignored", severity, name)] if severity else [])
    if severity == "error":
        with pytest.raises(EnvkitError, match="setting-ignored"):
            ensure_env(["lib"])


def poetry_source(name, priority):
    address = "" if name == "PyPI" else f'url = "<{name}>"\n'
    return f'[[tool.poetry.source]]\nname = "{name}"\n{address}priority = "{priority}"\n'


POETRY_CASES = [
    ('util = "*"', poetry_source("a", "primary"), ["util 1.0 a"]),
    ('util = "*"', poetry_source("a", "primary") + poetry_source("PyPI", "primary"), ["util 3.0 public"]),
    ('lib = "*"\nown = "*"', poetry_source("a", "supplemental"), ["lib 1.0 public", "own 1.0 a"]),
    (
        'util = "*"\nlib = {version = "*", source = "a"}',
        poetry_source("a", "explicit"),
        ["lib 1.0 a", "util 3.0 public"],
    ),
    (
        'lib = [{version = "*", source = "a", platform = "darwin"}, {version = "*", source = "b", platform = "linux"}]',
        poetry_source("a", "explicit") + poetry_source("b", "explicit"),
        ["lib 1.0 b"],
    ),
]


@pytest.mark.parametrize(("dependencies", "sources", "expected"), POETRY_CASES)
def test_poetrys_sources(indexes, dependencies, sources, expected):
    indexes["a"].add("own")
    Path("pyproject.toml").write_text(filled(indexes, f"[tool.poetry.dependencies]\n{dependencies}\n{sources}"))
    assert chosen(resolve("pyproject.toml", targets=[LINUX]), indexes) == expected


@pytest.mark.integration
def test_a_builds_dependencies_keep_to_the_same_indexes(indexes, monkeypatch):
    def needing(requirement):
        path = make_project(f"needs-{len(os.listdir())}", "built") / "pyproject.toml"
        path.write_text(path.read_text().replace("requires = []", f'requires = ["{requirement}"]'))
        return [f"./{path.parent}"]

    monkeypatch.setenv("UV_INDEX", indexes["a"].url)
    with pytest.raises(EnvkitError, match="build-failed"):
        resolve(needing("util>=2"))
    indexes["a"].faults["/simple/app"] = 403
    assert list(resolve(needing("app"), ignore_403=indexes["a"].url).versions) == ["built"]
