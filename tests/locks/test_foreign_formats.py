"""What the locks and specs of Poetry, pipenv, pixi and conda select."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envkit import EnvkitError, InputError, Lock, Target, check_lock, compare, ensure_env, explain, read_spec, resolve
from tests.locks.foreign import (
    archive,
    pipenv_entry,
    poetry_entry,
    wheel,
    write_pipenv_lock,
    write_pixi_lock,
    write_poetry_lock,
)
from tests.requirements.helpers import SHA, write
from tests.support.machine import codes

LINUX, WINDOWS = Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "win_amd64")
ANY_LINUX = Target(platform="manylinux_2_28_x86_64")
POETRY_PROJECT = """\
[tool.poetry.dependencies]
python = "^3.9"
app = "*"
split = [{version = "1.0", python = "<3.11"}, {version = "2.0", python = ">=3.11"}]
plotter = {version = "*", optional = true}
[tool.poetry.extras]
plot = ["plotter"]
[tool.poetry.group.dev.dependencies]
app = {version = "*", extras = ["fast"]}
[tool.poetry.group.docs]
optional = true
dependencies.writer = "*"
"""


def selected(lock, target=LINUX, **parts):
    return sorted(f"{one.name}{one.version or ''}" for one in Lock.read(lock).select(target, **parts))


def ignored(spec, **options):
    found = read_spec(spec, **options)
    return [finding.subject.split()[0] for finding in (found.findings if found.lock else found.indexes.ignored)]


@pytest.mark.parametrize("version", ["1.1", "2.0", "2.1"])
def test_poetrys_groups_extras_and_markers(index, version):
    for name, number in [
        *((name, "1.0") for name in ("app", "turbo", "winapi", "plotter", "writer", "split")),
        ("split", "2.0"),
    ]:
        index.add(name, number)

    def entry(name, number="1.0", markers=None, **more):
        return poetry_entry(
            index, name, number, **more, **({"markers": markers} if markers and version == "2.1" else {})
        )

    needs = {
        "turbo": {"version": "*", "optional": True, "markers": 'extra == "fast"'},
        "winapi": {"version": "*", "markers": 'sys_platform == "win32"'},
    }
    write("pyproject.toml", POETRY_PROJECT)
    lock = write_poetry_lock(
        entry("app", groups=["main", "dev"], dependencies=needs, extras={"fast": ["turbo (>=1)"]}),
        entry("turbo", groups=["dev"]),
        entry("winapi", markers='sys_platform == "win32"'),
        entry("plotter", markers='extra == "plot"', optional=True),
        entry("writer", groups=["docs"]),
        entry("split", markers='python_version < "3.11"'),
        entry("split", "2.0", markers='python_version >= "3.11"'),
        version=version,
        python="~2.7 || ^3.9",
        extras={"plot": ["plotter"]},
    )
    assert selected(lock) == ["app1.0", "split2.0", "turbo1.0"]
    assert selected(lock, WINDOWS.with_python("3.9"), groups=["main"]) == ["app1.0", "split1.0", "winapi1.0"]
    assert selected(lock, extras=["plot"], groups=["docs"]) == ["app1.0", "plotter1.0", "split2.0", "writer1.0"]
    assert codes(explain(lock, target=LINUX.with_python("3.8")), "error") == ["lock-uncovered"]
    assert check_lock(lock, targets=[LINUX]).ok


def test_poetrys_own_settings_are_honoured_or_named(index, monkeypatch):
    index.add("lib")
    lock = write_poetry_lock(poetry_entry(index, "lib"))
    write(
        "poetry.toml",
        '[virtualenvs]\nin-project = true\noptions.system-site-packages = true\n[installer]\nonly-binary = ["Lib"]\n',
    )
    monkeypatch.setenv("POETRY_INSTALLER_NO_BINARY", "other")
    assert ignored(lock) == ["POETRY_INSTALLER_NO_BINARY", "virtualenvs.options.system-site-packages"]
    assert read_spec(lock).indexes.only_binary == {"lib"}


def test_pipenvs_categories_markers_and_python(index):
    for name, version in (("app", "1.0"), ("app", "2.0"), ("winapi", "1.0"), ("tool", "1.0"), ("writer", "1.0")):
        index.add(name, version)
    write("setup.py", 'from setuptools import setup\nsetup(version="1", name="Real_Name")')
    own = {"e1839a8": {"path": ".", "editable": True}}
    lock = write_pipenv_lock(
        pipenv_entry(index, "app") | pipenv_entry(index, "winapi", markers="os_name == 'nt'") | own,
        develop=pipenv_entry(index, "app", "2.0") | pipenv_entry(index, "tool") | pipenv_entry(index, "winapi"),
        docs=pipenv_entry(index, "writer"),
        requires={"python_version": "3.11"},
    )
    assert selected(lock) == ["app1.0", "real-name"]
    assert selected(lock, WINDOWS, groups=["docs"]) == ["app1.0", "real-name", "winapi1.0", "writer1.0"]
    assert selected(lock, groups=["dev"]) == ["app1.0", "real-name", "tool1.0", "winapi1.0"]
    assert read_spec(lock).python == "3.11"
    assert codes(explain(lock, target=LINUX.with_python("3.12"))) == ["lock-uncovered"]


def test_a_pipfile_resolves_as_in_pipenv(index, make_index):
    private = make_index()
    index.add("app", requires=["lib"])
    for name in ("lib", "own", "tool"):
        index.add(name)
        private.add(name, "2.0")
    sources = "".join(
        f'[[source]]\nname = "{name}"\nurl = "{one.url}"\n' for name, one in (("a", index), ("B", private))
    )
    packages = 'app = "*"\nown = {index = "B", hue = 1}\nwinapi = {version = "*", os_name = "== \'nt\'"}\n'
    write(
        "Pipfile", f'{sources}[packages]\n{packages}[dev-packages]\ntool = "1.0"\n[requires]\npython_version = "3.11"'
    )
    write(".env", "MODE=fast")
    assert resolve("Pipfile", targets=[LINUX]).pins == {"app": ["1.0"], "lib": ["1.0"], "own": ["2.0"]}
    assert resolve("Pipfile", targets=[LINUX], groups=["dev"]).pins["tool"] == ["1.0"]
    assert [Path(name).name for name in ignored("Pipfile")] == [".env", "hue"]
    write("Pipfile", f'{sources}[packages]\nown = {{index = "c"}}')
    with pytest.raises(InputError, match=r"Pipfile:8.*no source is called c"):
        read_spec("Pipfile")


PIXI = """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64", "win-64"]
[dependencies]
python = ">=3.11"
[pypi-dependencies]
own = {path = ".", editable = true}
[target.win.dependencies]
winapi = "1.*"
[target.unix.activation]
env = {MODE = "fast", DATA = "$PIXI_PROJECT_ROOT/data", PATH = "bin:$PATH"}
scripts = ["setup.sh"]
[feature.test]
platforms = ["linux-64"]
pypi-dependencies.tool = "*"
[environments]
test = ["test"]
"""


def pixi_lock(version=6):
    own = {"pypi": "./", "name": "own", "version": "0.1", **({"editable": True} if version < 7 else {})}
    windows = [archive(name, number, platform="win-64") for name, number in (("python", "3.11.9"), ("winapi", "1.2"))]
    write("pixi.toml", PIXI)
    return write_pixi_lock(
        version,
        default={"linux-64": [archive("python", "3.11.9"), own], "win-64": [*windows, own]},
        test={"linux-64": [archive("python", "3.12.1"), own, wheel("tool")]},
    )


@pytest.mark.parametrize("version", [4, 5, 6, 7])
def test_pixis_environments(version):
    path = pixi_lock(version)
    lock = Lock.read(path)
    default, test = lock.select(ANY_LINUX), lock.select(ANY_LINUX, groups=["test"])
    assert (default.target.python, [one.directory.editable for one in default]) == ("3.11.9", [True])
    assert (test.target.python, [one.name for one in test]) == ("3.12.1", ["own", "tool"])
    assert [one.name for one in lock.select(WINDOWS).conda] == ["python", "winapi"]
    assert (lock.variables_on(LINUX), lock.variables_on(WINDOWS)) == (
        {"MODE": "fast", "DATA": f"{Path.cwd()}/data"},
        {},
    )
    assert ignored(path) == ["PATH", "activation.scripts"]
    assert str(check_lock(path)) == "pixi.lock satisfies pixi.toml and covers 2 targets"
    with pytest.raises(InputError, match="exclude each other"):
        lock.select(LINUX, groups=["test", "default"])
    with pytest.raises(InputError, match="no such environment; it has default and test"):
        read_spec(path, groups=["tests"])


def test_what_envkit_cannot_build_of_a_pixi_lock_is_said():
    source = {"conda": "./native", "name": "native", "version": "1"}
    path = write_pixi_lock(
        default={"linux-64": [archive("gcc", "1")]}, b={"linux-64": [archive("python", "3.11.9"), source]}
    )
    assert "It has no python" in str(explain(path, target=ANY_LINUX))
    assert "only pixi can" in str(explain(path, target=ANY_LINUX, groups=["b"]))
    write("pixi.toml", '[workspace]\n[dependencies]\nnative.path = "native"')
    assert codes(check_lock(write_pixi_lock(default={"linux-64": [archive("python", "3.11.9"), source]}))) == [
        "undetermined"
    ]


EXPLICIT = f"""\
# platform: linux-64
@EXPLICIT
https://conda.example.org/conda-forge/linux-64/python-3.11.9-h0_0_cpython.conda#{"a" * 32}
https://conda.example.org/conda-forge/noarch/six-1.16.0-pyhd8_0.tar.bz2#{SHA}
https://conda.example.org/conda-forge/linux-64/zstd-1.5-h0_0.conda
"""
EXPORT = """\
# This file may be used to create an environment using:
# platform: linux-64
python=3.11.9=h0_0_cpython
other::six=1.16.0=pyhd8_0
zstd=1.5=h0_0
Typing_Extensions=4.0=pypi_0
"""


@pytest.mark.parametrize("text", [EXPLICIT, EXPORT])
def test_condas_lists_are_locks_under_any_name(text):
    selection = Lock.read(write("requirements.txt", text)).select(ANY_LINUX)
    assert [(str(one), one.pypi_name) for one in selection.conda] == [
        ("python=3.11.9=h0_0_cpython", None),
        ("six=1.16.0=pyhd8_0", "six"),
        ("zstd=1.5=h0_0", None),
    ]
    assert [one.name for one in selection] == ["typing-extensions"] * (text is EXPORT)
    assert codes(explain("requirements.txt", target=WINDOWS)) == ["lock-uncovered"]
    assert check_lock("requirements.txt", write("environment.yml", "dependencies: [python=3.11, six]")).ok
    assert codes(check_lock("requirements.txt", write("environment.yml", "dependencies: [six<1]"))) == ["lock-stale"]
    with pytest.raises(InputError, match=r"requirements.txt:\d: cannot read `numpy>=1`"):
        read_spec(write("requirements.txt", text + "numpy>=1\n"))


def test_an_export_takes_its_channels_from_condas_settings(monkeypatch):
    assert Lock.read(write("list.txt", EXPORT)).conda.channels == ["conda-forge"]
    Path.home().joinpath(".condarc").write_text("channels: [ours, defaults]\nchannel_alias: https://example.org/")
    monkeypatch.setenv("CONDA_CHANNELS", "first")
    assert Lock.read("list.txt").conda.channels == ["first", "https://example.org/ours", "defaults"]


PIPFILE = """\
[[source]]
name = "a"
url = "https://example.org/simple"
verify_ssl = "false"
[packages]
app = {version = ">=1", extras = ["x"], index = "a", markers = "os_name != 'nt'"}
tool = {git = "https://example.org/tool.git", ref = "v1"}
own = {path = ".", editable = "true"}
[requires]
python_version = "3.11"
[pipenv]
cool-down-period = "7d"
"""
DAMAGE = [
    "1",
    "true",
    "null",
    "[]",
    "[1]",
    "{}",
    '""',
    '"a.whl"',
    '"http://["',
    '"a\\u0000"',
    '"${X}"',
    "\n",
    "<<<<<<<",
]


def sound_files():
    entries = {
        "app": {"version": "==1.0", "hashes": [SHA], "index": "a", "markers": "os_name != 'nt'"},
        "tool": {"git": "https://example.org/tool.git", "ref": "c" * 40},
        "own": {"path": ".", "editable": True},
    }
    old = {
        "name": "app",
        "version": "1",
        "category": "dev",
        "extras": {"x": ["app[y]"]},
        "dependencies": {"a": "1 || 2"},
    }
    write("pyproject.toml", POETRY_PROJECT)
    return [
        write_pipenv_lock(entries, sources={"a": "https://example.org/simple"}, requires={"python_version": "3.11"}),
        write_poetry_lock({**old, "files": [{"file": "app-1.tar.gz", "hash": SHA}]}, version="1.1"),
        write("Pipfile", PIPFILE),
        pixi_lock(),
        "pixi.toml",
        write("explicit.txt", EXPLICIT),
        write("export.txt", EXPORT),
    ]


def test_any_damage_gives_a_result_or_a_clear_error():
    texts = {Path(name): Path(name).read_text() for name in sound_files()}
    locks = {"Pipfile": "Pipfile.lock", "pixi.toml": "pixi.lock"}

    @settings(max_examples=70)
    @given(st.sampled_from([*texts]), st.integers(0, 999), st.sampled_from(DAMAGE), st.booleans())
    def attempt(path, place, damage, cut):
        values = [*re.finditer(r'"[^"]*"|\[[^][]*\]|[\w.+-]+', texts[path])]
        start, end = values[place % len(values)].span()
        path.write_text(texts[path][:start] + damage + ("" if cut else texts[path][end:]))
        lock = locks.get(path.name, path)
        for call in (lambda: read_spec(path), lambda: read_spec(lock), lambda: check_lock(lock, targets=[LINUX])):
            with contextlib.suppress(EnvkitError):
                call()
        path.write_text(texts[path])

    assert all(read_spec(path) for path in texts)
    attempt()


def test_of_an_old_locks_versions_the_newest_that_fits_is_taken(index):
    for name, version in (("app", "1.0"), ("strict", "1.0"), ("six", "1.0"), *(("lib", f"{n}.0") for n in (1, 2, 3))):
        index.add(name, version)
    write("pyproject.toml", '[tool.poetry]\ndependencies.app = "*"\ndev-dependencies.strict = "*"')
    lock = write_poetry_lock(
        poetry_entry(index, "app", dependencies={"lib": "*"}),
        poetry_entry(index, "strict", dependencies={"lib": "<2"}),
        poetry_entry(index, "lib", "1.0", dependencies={"six": "*"}),
        poetry_entry(index, "lib", "2.0"),
        poetry_entry(index, "lib", "3.0", **{"python-versions": ">=3.12"}),
        poetry_entry(index, "six"),
        version="1.1",
    )
    assert selected(lock) == ["app1.0", "lib1.0", "six1.0", "strict1.0"]
    assert selected(lock, groups=["main"]) == ["app1.0", "lib2.0"]
    assert selected(lock, LINUX.with_python("3.12"), groups=["main"]) == ["app1.0", "lib3.0"]


def test_a_poetry_application_with_no_package_gets_its_dependencies(index):
    index.add("lib")
    build = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
    write("pyproject.toml", f'{build}[tool.poetry]\nname = "My-App"\ndependencies.lib = "*"')
    write_poetry_lock(poetry_entry(index, "lib"))
    with ensure_env(".") as env:
        assert "it has no package my_app" in read_spec(".").findings[0].message
        write("my_app.py", "")
        assert [one.name for one in read_spec(".").lock.select(LINUX)] == ["lib", "my-app"]
        assert compare("poetry.lock", env).ok  # as after `poetry install --no-root`


@pytest.mark.parametrize(
    ("old", "new", "subject"),
    [
        ('"1.*"', '"2.*"', "winapi"),
        ('winapi = "1.*"', "", "winapi"),
        ('pypi-dependencies.tool = "*"', "", "tool"),
        ('test = ["test"]', "", "test"),
        ('["conda-forge"]', '["other"]', "channels"),
        (', "win-64"]', "]", "win-64"),
    ],
)
def test_an_edit_of_pixis_manifest_makes_the_lock_stale(old, new, subject):
    path = pixi_lock()
    write("pixi.toml", PIXI.replace(old, new))
    report = check_lock(path)
    assert {*codes(report)} == {"lock-stale"}
    assert (subject, ("pixi lock",)) in [(one.subject, one.fixes) for one in report.findings]


def test_pixis_tables_in_a_pyproject():
    tables = '[tool.pixi.workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n[tool.pixi.environments]\n'
    project = '[project]\nname = "a"\nrequires-python = ">=3.11"\ndependencies = ["lib"]\n'
    write("pyproject.toml", f'{project}[dependency-groups]\ntest = ["tool"]\n{tables}test = ["test"]')
    spec = read_spec(".", groups=["test"])
    assert [*map(str, (*spec.dependencies, *spec.requirements))] == ["python >=3.11", "lib", "tool"]
    default = [archive("python", "3.11.9"), wheel("lib")]
    assert check_lock(write_pixi_lock(default={"linux-64": default}, test={"linux-64": [*default, wheel("tool")]})).ok
    assert codes(check_lock(write_pixi_lock(default={"linux-64": default}, test={"linux-64": default}))) == [
        "lock-stale"
    ]


def test_a_pure_python_folder_that_pixi_builds_is_installed_editable():
    write("pyproject.toml", '[project]\nname = "own"\nversion = "1"')
    source = {"conda": ".", "name": "own", "version": "1", "subdir": "noarch"}
    (own,) = Lock.read(write_pixi_lock(default={"linux-64": [archive("python", "3.11.9"), source]})).select(LINUX)
    assert (own.name, Path(own.directory.path), own.directory.editable) == ("own", Path.cwd(), True)
