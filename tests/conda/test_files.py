"""Reading environment.yml and conda-lock.yml, which needs neither the extra nor a network."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import Env, EnvkitError, InputError, Lock, Target, ensure_env
from envkit._conda.solver import virtual_packages
from envkit._model.conda import storable_address
from envkit._store.inventory import Inventory
from envkit.formats.conda_specs import parse_dependency, version_matches
from envkit.formats.reading import load_spec
from tests.conda.conftest import entry, write_environment, write_lock
from tests.support.machine import codes, envkit

LINUX, WINDOWS = Target("3.11", "manylinux_2_28_x86_64"), Target("3.11", "win_amd64")
PYTHON = entry("python", "3.11.9", "zlib")
ZLIB = entry("zlib", "1.3")


def read(text, encoding="utf-8"):
    Path("environment.yml").write_bytes(text.encode(encoding))
    return load_spec("environment.yml")


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("NumPy", "numpy"),
        ("numpy=1.26", "numpy 1.26.*"),
        ("numpy = 1.26", "numpy 1.26.*"),
        ("numpy 1.26", "numpy ==1.26"),
        ("numpy==1.26.*", "numpy 1.26.*"),
        ("numpy=1.26.4=py311h0_0", "numpy ==1.26.4 py311h0_0"),
        ("numpy >= 1.20, <2 | 2.1*", "numpy >=1.20,<2|2.1.*"),
        ("libblas=*=*mkl", "libblas * *mkl"),
        ("conda-forge::numpy[version='>=1,<2', build=py*]", "conda-forge::numpy >=1,<2 py*"),
    ],
)
def test_match_specs(line, meaning):
    assert str(parse_dependency(line)) == meaning


@pytest.mark.integration
def test_versions_match_as_they_do_in_rattler():
    rattler = pytest.importorskip("rattler")
    versions = [
        "1",
        "1.0",
        "1.1",
        "1.10",
        "1.1.1",
        "1.1.1w",
        "1.1a1",
        "1.1.0rc1",
        "1.1.post1",
        "1.1dev1",
        "2026c",
        "1!0.4",
    ]
    specs = [f"{sign}{version}" for sign in ("==", "!=", "<", "<=", ">", ">=") for version in versions]
    for spec in [*specs, "1.1.*", "1.*", "!=1.1.*", "1.1.1.*", "~=1.1", "~=1.1.0", ">=1.1,<2.0a0|2026c", "*"]:
        for version in versions:
            theirs = rattler.VersionSpec(spec).matches(rattler.Version(version))
            assert version_matches(spec, version) == theirs, (spec, version)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_an_environment_as_people_write_it(encoding, newline):
    Path("base.txt").write_text("left>=2\n")
    text = """\
name: job  # a remark
dependencies:
- python=3.10
- pywin32  # [win]
- sel(linux): nomkl
- pip:
  - --extra-index-url https://example.org/simple
  - -r file:base.txt
  - right==1.0  # [linux]
variables: {THREADS: 4.10}
prefix: /home/someone/envs/job
"""
    spec = read(text.replace("\n", newline), encoding)
    assert [*map(str, spec.dependencies_on(LINUX))] == ["python 3.10.*", "nomkl", "pip"]
    assert [one.name for one in spec.dependencies_on(WINDOWS)] == ["python", "pywin32", "pip"]
    assert [one.located for one in spec.requirements] == ["left>=2 (base.txt:1)", "right==1.0 (environment.yml:9)"]
    assert [one.name for one in spec.requirements if one.applies_to(WINDOWS)] == ["left"]
    assert spec.indexes.extra_index_urls == ("https://example.org/simple",)
    assert (spec.channels, spec.env_vars) == (("conda-forge",), {"THREADS": "4.10"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        ("name: job", "no `dependencies:`"),
        ("name:\xa0job\ndependencies: [python]", "no-break spaces"),
        ("dependencies:\n\t- python", "not tabs"),
        ("dependencies: python", "is a list"),
        ("dependencies:\n- python: 3.11", "write python=VERSION"),
        ("dependencies:\n- pip\n  - six", "environment.yml:2: cannot read"),
        ("dependencies: [python]\npip: [six]", "would ignore the section `pip:`"),
        ("dependencies: [python]\ndependencies: [six]", "given twice"),
        ("dependencies:\n- six  # [py38]", "none of the selectors"),
        ("dependencies:\n- pip:\n  - six=1.16", "write == in place of ="),
        ("dependencies: [python]\nchannels: [--help]", "a channel is a name"),
        ("dependencies: " + "[" * 100_000, "nest"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_environment_names_the_cause(text, words):
    with pytest.raises(InputError) as error:
        read(text)
    assert words in str(error.value.report)


def test_a_lock_of_conda_locks_own_survives_a_move():
    wheel = {"manager": "pip", "url": "https://example.org/Left-1.10-py3-none-any.whl"}
    checkout = {"manager": "pip", "url": "git+https://example.org/r.git@v1", "hash": {"sha256": "a" * 40}}
    write_lock(PYTHON, ZLIB, entry("left", "1.10", **wheel), entry("right", "2", **checkout))
    Path("sub").mkdir()
    Lock.read("conda-lock.yml").write("sub/conda-lock.yml")
    lock = Lock.read("sub/conda-lock.yml")
    left, right = lock.select(LINUX)
    assert (str(left.version), left.wheels[0].url, right.vcs.commit_id) == ("1.10", wheel["url"], "a" * 40)
    assert lock.sources == (Path("environment.yml").resolve(),)
    assert lock.targets == (Target("3.11.9", "manylinux_2_28_x86_64"),)


def test_only_the_main_category_counts_unless_another_is_named():
    url = "https://example.org/left-1-py3-none-any.whl"
    lock = Lock.read(write_lock(PYTHON, ZLIB, entry("left", "1", manager="pip", url=url, category="dev")))
    assert (len(lock.select(LINUX)), len(lock.select(LINUX, groups=["dev"]))) == (0, 1)


def test_a_lock_that_is_cut_off_is_refused():
    lines = Lock.read(write_lock(PYTHON, ZLIB, entry("zstd", "1"))).dumps().splitlines(keepends=True)
    for length in range(len(lines)):
        Path("cut.yml").write_text("".join(lines[:length]))
        with pytest.raises(InputError):
            Lock.read("cut.yml")
    with pytest.raises(InputError, match="lacks zlib"):
        Lock.read(write_lock(PYTHON))


@pytest.mark.parametrize(
    "change", [{"url": "https://example.org/..%2F.."}, {"hash": {"sha256": "../x"}}, {"version": ["1"]}, {"hash": {}}]
)
def test_a_damaged_entry_is_refused(change):
    with pytest.raises(InputError, match="not a valid lock"):
        Lock.read(write_lock(PYTHON, {**ZLIB, **change}))


@pytest.mark.parametrize(
    ("packages", "options", "code"),
    [
        ([entry("python", "3.11.9", platform="win-64")], {}, "lock-uncovered"),
        ([entry("python", "3.11.9", "__glibc >=2.99")], {}, "glibc-too-old"),
        ([entry("python", "3.11.9")], {"python": "3.12"}, "python-version"),
    ],
)
def test_a_lock_for_another_machine_is_refused_before_any_download(packages, options, code):
    with pytest.raises(EnvkitError) as error:
        ensure_env(write_lock(*packages), **options)
    assert codes(error.value.report) == [code]


def without_the_extra(*arguments):
    code = "import sys; sys.modules.update(rattler=None, conda_lock=None); from envkit._cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.integration
def test_without_the_extra_check_works_and_the_rest_give_the_install_command():
    write_environment("python=3.11")
    write_lock(PYTHON, ZLIB)
    assert without_the_extra("check", "conda-lock.yml").returncode == 0
    Path("requirements.txt").touch()
    fetch = ["requirements.txt", "--python", "3.8.5", "--fetch-python"]
    for arguments in (["lock", "environment.yml"], ["ensure", "conda-lock.yml"], ["ensure", *fetch]):
        result = without_the_extra(*arguments)
        assert (result.returncode, "pip install 'envkit[conda]'" in result.stderr) == (1, True), result.stderr


def test_locking_never_overwrites_the_environment_file():
    before = write_environment("python").read_text()
    assert envkit("lock", "environment.yml", "-o", "environment.yml").returncode == 2
    assert envkit("lock", "environment.yml", "-o", "pylock.toml").returncode == 2
    assert Path("environment.yml").read_text() == before


def test_the_weakest_machine_sets_glibc_and_cuda():
    fleet = [
        Target("3.11", "manylinux_2_35_x86_64", cuda_driver="535.183.01"),
        Target("3.11", "manylinux_2_17_x86_64", cuda_driver="570.86"),
    ]
    assert (virtual_packages(fleet)["__glibc"], virtual_packages(fleet)["__cuda"]) == ("2.17", "12.2")
    assert "__cuda" not in virtual_packages([LINUX])


def test_conda_learns_the_oldest_processor_and_its_own_variables_overrule(monkeypatch):
    new, old = (Target("3.11", LINUX.platform, cuda_driver="570.86", cpu_level=f"x86-64-v{n}") for n in (4, 3))
    assert [virtual_packages(fleet)["__archspec"] for fleet in ([new, old], [new, LINUX])] == [
        "1 x86_64_v3",
        "1 x86_64",
    ]
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.8")
    monkeypatch.setenv("CONDA_OVERRIDE_ARCHSPEC", "skylake")
    assert (virtual_packages([LINUX])["__cuda"], virtual_packages([new])["__archspec"]) == ("11.8", "1 skylake")
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "")
    assert "__cuda" not in virtual_packages([new])

    lock = Lock.read(write_lock(PYTHON, ZLIB, entry("_x86_64-microarch-level", "4")))
    assert [[gap.code for gap in lock.select(one, strict=False).gaps] for one in (new, old)] == [
        [],
        ["cpu-unsupported"],
    ]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("https://me:hunter22@example.org/t/tk-123/c", "https://example.org/c"),
        ("https://$USER:$PASS@example.org/t/$TOKEN/c", "https://${USER}:${PASS}@example.org/t/${TOKEN}/c"),
    ],
)
def test_a_channels_secrets_are_not_stored(given, stored):
    assert storable_address(given) == stored


def test_an_environment_is_active_without_a_shell(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "etc/conda/env_vars.d").mkdir(parents=True)
    (tmp_path / "etc/conda/env_vars.d/gdal.json").write_text(json.dumps({"DATA": "theirs", "MODE": "theirs"}))
    (tmp_path / "conda-meta/state").write_text(json.dumps({"env_vars": {"MODE": "ours"}}))
    environ = Env(tmp_path, "prebuilt").environ()
    assert (environ["DATA"], environ["MODE"], environ["CONDA_PREFIX"]) == ("theirs", "ours", str(tmp_path))


def test_fontconfigs_cache_is_no_damage(tmp_path):
    (tmp_path / "var/cache/fontconfig").mkdir(parents=True)
    inventory = Inventory.take(str(tmp_path))
    for name in ("var/cache/fontconfig/fonts.cache", "var/cache/other"):
        (tmp_path / name).touch()
    assert inventory.changes(str(tmp_path)) == [("var/cache/other", "added")]
