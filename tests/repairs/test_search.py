"""The search, with real builds and imports of generated wheels that have dates."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import ensure_env, list_envs, repair, resolve
from tests.repairs.helpers import lines, one_bad_among, release, removing_a_name, spec_file
from tests.support import packages
from tests.support.machine import codes, python
from tests.support.packages import make_project

HERE = {"python": sys.executable}
slow = pytest.mark.integration


def test_a_removed_name_gets_its_exact_bound_and_only_the_result_is_stored(index):
    removing_a_name(index)

    report = repair(spec_file("app==1.0  # ours\n"), **HERE)

    assert report.summary.split("\n")[0] == "+ lib<2    # app 1.0 needs lib.old, which lib 2.0 removed"
    assert report.summary.endswith("built, and imported app. Pass --write to keep it.")
    assert (lines(report), report.details["trials"]) == (["app==1.0", "lib<2"], 2)
    assert Path("requirements.txt").read_text() == "app==1.0  # ours\n"
    assert len(list_envs()) == 1
    with ensure_env(lines(report), **HERE) as env:
        assert env.origin == "reused"


def test_a_file_that_runs_is_left_alone(index):
    removing_a_name(index)
    stamp = os.stat(spec_file("app\nlib<=1.0\n")).st_mtime_ns

    report = repair("requirements.txt", write=True)

    assert report.ok
    assert (report.details["edits"], report.details["flags"]) == ([], [])
    assert os.stat("requirements.txt").st_mtime_ns == stamp


@slow
def test_uv_is_told_how_to_choose_the_same_wheels(index):
    index.add("app", requires=["native"])
    index.add("native", "1.0")
    index.add("native", "2.0", tag="cp27-cp27m-manylinux1_x86_64")
    index.add("native", "2.0", sdist=True)

    (finding,) = repair(spec_file("app\n"), **HERE).findings

    assert (finding.code, finding.severity, finding.subject) == ("held-back", "info", "native")
    flags = finding.fixes[0].split()[-2:]
    compile_with = [find_uv_bin(), "pip", "compile", "-q", "requirements.txt", "--index-url", index.url, *flags]
    assert "native==1.0" in subprocess.check_output(compile_with, text=True)
    assert not repair(spec_file("app\nnative<2\n"), **HERE).findings


def test_every_blocker_is_fixed_at_once(index):
    for name in ("pyyaml", "frozen", "never", "native"):
        release(index, name, "1.0", "2020-01-01")
    index.add("native", "0.9", tag="cp27-cp27m-manylinux1_x86_64")
    spec = "yaml\nfrozen @ file:///tmp/build/80754af9/frozen_1600000000000/work\nnever==1.0.1\nnative==0.9\n"

    report = repair(spec_file(spec + "pkg-resources==0.0.0\nos\nfunctools32\n"), write=True, **HERE)

    assert report.details["trials"] == 1
    assert Path("requirements.txt").read_text() == "pyyaml\nfrozen==1.0\nnever==1.0\nnative==1.0\n"


@slow
def test_a_well_known_package_that_is_imported_and_not_declared_is_added(index):
    release(index, "needy", "1.0", "2020-01-01", "import six")
    release(index, "six", "1.0", "2020-01-01")

    assert lines(repair(["needy==1.0"], **HERE)) == ["needy==1.0", "six"]


def test_what_has_no_cure_is_reported_and_nothing_is_written_or_guessed(index):
    removing_a_name(index)
    release(index, "needy", "1.0", "2020-01-01", "import secret_sauce")
    release(index, "secret-sauce", "1.0", "2020-01-01")

    report = repair(spec_file("app==1.0\nneedy==1.0\n"), write=True, **HERE)

    assert (report.exit_status, codes(report)) == (1, ["not-repaired", "import-failed"])
    assert "which may be secret-sauce" in report.findings[1].fixes[0]
    assert "+ lib<2" in report.summary
    assert "imported app" in report.summary
    assert not any("secret" in path for path in index.requests)
    assert (Path("requirements.txt").read_text(), list_envs()) == ("app==1.0\nneedy==1.0\n", [])


@slow
def test_a_fault_with_no_suspect_is_found_by_date_and_shrunk_to_the_loosest_bounds(index):
    one_bad_among(index, 16, bad={5, 12})

    report = repair(["app==1.0"], **HERE)

    assert lines(report) == ["app==1.0", "lib005<1.3", "lib012<1.3"]
    assert "import app fails with lib005 1.3: AssertionError" in report.summary
    assert report.details["trials"] <= 20


@slow
@pytest.mark.parametrize("source", ["date", "lock", "commit"])
def test_the_time_to_go_back_to(index, source):
    """Only 1.1 works, so neither the app's own date nor a guess finds it."""
    release(index, "app", "1.0", "2010-01-01", requires=["lib"])
    for minor, year in enumerate([2009, 2012, 2014, 2024]):
        release(index, "lib", f"1.{minor}", f"{year}-01-01")
    good = {"date": "2012-06-01", "lock": "pylock.toml", "commit": None}[source]
    spec_file("app==1.0\n")
    if source == "lock":
        resolve(["app==1.0", "lib==1.1"]).write(good)
    if source == "commit":
        git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
        subprocess.run(git, shell=True, check=True, env={**os.environ, "GIT_COMMITTER_DATE": "2012-06-01T12:00:00Z"})

    report = repair(
        "requirements.txt", smoke="""python -c 'import lib; exit(lib.__version__ != "1.1")'""", good=good, **HERE
    )

    assert lines(report) == ["app==1.0", "lib<1.2"]


@slow
def test_faults_behind_one_another_are_all_cured(index):
    removing_a_name(index)
    release(index, "tool", "1.0", "2020-06-01", "import yaml\nimport pkg_resources")
    release(index, "pyyaml", "6.0", "2021-01-01", files={"yaml.py": ""})
    release(index, "setuptools", "81.0", "2025-01-01", files={"pkg_resources.py": ""})
    release(index, "setuptools", "82.0", "2026-01-01")

    assert lines(repair(["app==1.0", "tool"], **HERE)) == ["app==1.0", "tool", "lib<2", "pyyaml", "setuptools<82"]


@slow
def test_a_pin_moves_only_where_no_bound_cures_and_no_further_than_it_must(index):
    removing_a_name(index)
    for minor in range(1, 8):
        release(index, "app", f"1.{minor}", "2022-06-01", "from lib import old" * (minor < 3), requires=["lib"])

    assert lines(repair(["app==1.0"], **HERE)) == ["app==1.0", "lib<2"]
    assert lines(repair(["app==1.0", "lib==2.1"], **HERE)) in (["app==1.0", "lib==1.5"], ["app==1.3", "lib==2.1"])


@slow
def test_the_python_that_the_pins_fit_is_chosen_and_named(index):
    python("3.9")
    index.add("app", "1.0", tag="cp39-none-any")
    index.add("app", "2.0")

    report = repair(["app==1.0"])

    assert (lines(report), report.details["python"], report.details["flags"]) == (
        ["app==1.0"],
        "3.9",
        ["--python", "3.9"],
    )
    assert "--python 3.9" in report.summary


@slow
def test_another_python_goes_before_an_added_package(index):
    """`asyncore` went in 3.12, which the project's own file asks for."""
    python("3.12"), python("3.11")
    release(index, "app", "1.0", "2023-06-01", "import asyncore")
    release(index, "pyasyncore", "1.0", "2023-01-01", files={"asyncore.py": ""})
    spec_file("# Python 3.12.1 (main)\napp\n")

    assert repair("requirements.txt").details["flags"] == ["--python", "3.11"]
    assert lines(repair("requirements.txt", python="3.12")) == ["app", "pyasyncore"]


@slow
def test_a_build_that_needs_a_constraint_gets_it_as_a_flag(index):
    release(index, "setuptools", "81.0", "2025-01-01", files={"pkg_resources.py": ""})
    release(index, "setuptools", "82.0", "2026-01-01")
    original = packages.project_files

    def needing_setuptools(*arguments, **options):
        files = original(*arguments, **options)
        return {**files, "pyproject.toml": files["pyproject.toml"].replace("[]", '["setuptools"]')}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packages, "project_files", needing_setuptools)
        index.add("old", sdist=True, on_build="import pkg_resources")

    report = repair(spec_file("old\n"), write=True, **HERE)

    assert report.details["flags"] == ["--build-constraints", "build-constraints.txt"]
    assert (Path("requirements.txt").read_text(), Path("build-constraints.txt").read_text()) == (
        "old\n",
        "setuptools<82\n",
    )


@slow
def test_a_wheel_that_avoids_a_system_library(index):
    missing = "raise ImportError('libGL.so.99: cannot open shared object file: No such file or directory')"
    index.add("opencv-python", "4.0", package=False, files={"cv2/__init__.py": missing})
    index.add("opencv-python-headless", "4.0", package=False, files={"cv2/__init__.py": ""})

    assert lines(repair(["opencv-python==4.0"], **HERE)) == ["opencv-python-headless==4.0"]


@slow
def test_an_extra_or_a_cuda_build_is_never_lost_in_silence(index):
    index.add("torch", "2.1.0")
    index.add("app", "2.0")

    report = repair(["torch==2.1.0+cu118", "app[gpu]==1.0"], **HERE)

    assert lines(report) == ["torch==2.1.0", "app[gpu]==2.0"]
    assert sorted(codes(report, "warning")) == ["local-version", "unknown-extra"]


@slow
def test_a_file_with_hashes_gets_them_for_each_new_line_and_pip_reads_it(index):
    removing_a_name(index)
    digests = {name: file["hashes"]["sha256"] for files in index.projects.values() for name, file in files.items()}
    pins = [("app", "1.0"), ("lib", "2.1")]
    spec_file("".join(f"{n}=={v} \\\n    --hash=sha256:{digests[f'{n}-{v}-py3-none-any.whl']}\n" for n, v in pins))

    assert lines(repair("requirements.txt", write=True, **HERE)) == ["app==1.0", "lib==1.5"]

    pip = [sys.executable, "-m", "pip", "download", "-q", "--require-hashes", "-r", "requirements.txt", "-d", "got"]
    subprocess.run(pip, check=True)
    assert sorted(os.listdir("got")) == ["app-1.0-py3-none-any.whl", "lib-1.5-py3-none-any.whl"]


@slow
def test_a_project_whose_own_metadata_repeats_the_pin_that_moves(index):
    index.add("lib", "1.0")
    make_project(".", "mine", requires=["lib==0.9"])
    with open("pyproject.toml", "a") as file:
        file.write('[project]\nname = "mine"\nversion = "1.0"\ndependencies = ["lib==0.9"]\n')

    report = repair(".", write=True, **HERE)

    assert "imported lib and mine" in report.summary
    assert 'dependencies = ["lib==1.0"]' in Path("pyproject.toml").read_text()


@slow
def test_of_two_releases_of_the_same_modules_one_is_kept(index):
    for name, version in (("opencv-python", "4.6"), ("opencv-python-headless", "4.5")):
        index.add(name, version, package=False, files={"cv2/__init__.py": f"version = {version}"})

    assert lines(repair(["opencv-python", "opencv-python-headless"], **HERE)) == ["opencv-python-headless"]


@slow
def test_the_twin_that_another_package_requires_is_the_one_kept(index):
    for name, version in (("pillow", "8.0"), ("pillow-simd", "5.3")):
        index.add(name, version, package=False, files={"PIL/__init__.py": f"version = {version}"})
    index.add("app", "1.0", requires=["pillow"])

    assert lines(repair(["app", "pillow==8.0", "pillow-simd==5.3"], **HERE)) == ["app", "pillow==8.0"]


@slow
def test_what_a_setup_py_requires_is_changed_by_an_override(index):
    removing_a_name(index)
    make_project(".", "mine", requires=["app==0.9"])
    Path("setup.py").write_text("")

    report = repair(".", write=True, **HERE)

    assert report.details["flags"] == ["--overrides", "overrides.txt"], str(report)
    assert Path("overrides.txt").read_text() == "app==1.0\nlib<2\n"


@slow
def test_pins_that_conflict_move_as_little_as_they_can(index):
    for version in ("1.0", "1.1", "1.2", "2.0"):
        index.add("lib", version)
    index.add("app", "1.0", requires=["lib>=1.1"])
    Path("job.py").write_text('# /// script\n# dependencies = ["app==1.0", "lib==1.0"]\n# ///\n')

    assert lines(repair("job.py", write=True, **HERE)) == ["app==1.0", "lib==1.1"]
    assert '["app==1.0", "lib==1.1"]' in Path("job.py").read_text()


@slow
def test_a_moved_pin_keeps_its_extra_under_the_new_name(index):
    index.add("plugin", "1.0")
    index.add("app", "1.0", extras=["cuda12-pip"], requires=["gone==1; extra == 'cuda12-pip'"])
    index.add("app", "1.1", extras=["cuda12"], requires=["plugin; extra == 'cuda12'"])

    report = repair(["app[cuda12-pip]==1.0"], **HERE)

    assert (lines(report), codes(report)) == (["app[cuda12]==1.1"], ["unknown-extra"])


@slow
def test_a_move_that_another_makes_needless_is_taken_back(index):
    index.add("app", "1.0", requires=["lib", "tool"])
    index.add("app", "1.1", requires=["lib>=2", "tool>=2"])
    for name, version in [("lib", "1.0"), ("lib", "2.0"), ("tool", "1.0")]:
        index.add(name, version)

    assert lines(repair(["app==1.1", "lib==1.0", "tool==1.0"], **HERE)) == ["app==1.0", "lib==1.0", "tool==1.0"]


@slow
def test_once_one_pin_without_a_wheel_fails_to_build_all_move_and_none_is_compiled_again(index):
    for name in ("a", "b", "c"):
        index.add(name, "1.0", tag="cp36-none-any")
        index.add(name, "1.0", sdist=True, on_build=f"open({os.path.abspath('builds')!r}, 'a').write({name!r}); 1 / 0")
        index.add(name, "1.1")

    report = repair(["a==1.0", "b==1.0", "c==1.0"], **HERE)

    assert (lines(report), report.details["trials"]) == (["a==1.1", "b==1.1", "c==1.1"], 2)
    assert all(Path("builds").read_text().count(name) <= 1 for name in "abc")


@slow
def test_a_conflict_that_only_building_shows_does_not_build_every_release(index):
    note = f"open({os.path.abspath('builds')!r}, 'a').write('%d ')"
    for minor in range(30):
        index.add("tool", f"1.{minor}", sdist=True, requires=["lib>=2"], on_build=note % minor)
    for version in ("1.0", "2.0"):
        index.add("lib", version)

    assert lines(repair(["tool==1.15", "lib==1.0"], **HERE)) == ["tool==1.15", "lib==2.0"]
    assert len(set(Path("builds").read_text().split())) <= 7


@slow
def test_every_line_of_condas_own_goes_in_one_round_with_its_own_reason(index):
    index.add("app", "1.0")
    foreign = ["conda", "conda-build", "conda-verify", "clyent"]

    report = repair(spec_file("".join(f"{name}==1.0\n" for name in ("app", *foreign))), **HERE)

    assert lines(report) == ["app==1.0"]
    assert all(re.search(rf"- {name}==1.0 +# {name}==1.0 was installed by conda", report.summary) for name in foreign)


@slow
def test_a_frozen_line_of_which_no_release_goes_with_the_rest_is_dropped(index):
    for version in ("1.0", "2.0"):
        index.add("torch", version)
    index.add("clip", "1.0", requires=["torch<2"])
    index.add("trainer", "1.0", requires=["torch>=2"])
    for version in ("1.0", "2.0"):
        index.add("vision", version, requires=[f"torch=={version}"])

    report = repair(["clip==1.0", "torch==2.0", "trainer==1.0", "vision==1.0"], **HERE)

    assert lines(report) == ["torch==2.0", "trainer==1.0", "vision==2.0"]


@slow
def test_no_search_is_made_on_a_python_that_needs_more_changes_only_to_resolve(index):
    python("3.9")
    for name in ("one", "two"):
        release(index, name, "1.0", "2020-01-01", "raise ImportError('too old')")
        release(index, name, "2.0", "2021-01-01")
    index.add("native", "1.0", tag="cp39-none-any")
    index.add("native", "2.0", requires=["base>=2"])
    index.add("base", "1.0"), index.add("base", "2.0")
    pins = ["one==1.0", "two==1.0", "native==1.0", "base==1.0"]

    chosen, given = repair(pins), repair(pins, python="3.9")

    assert lines(chosen) == lines(given) == ["one==2.0", "two==2.0", "native==1.0", "base==1.0"]
    assert chosen.details["trials"] <= given.details["trials"] + 2  # one for each other Python


@slow
def test_a_pin_moves_to_a_release_that_pip_and_uv_can_read(index):
    index.add("zones", "2020.1")
    index.add("frames", "1.0", tag="cp27-cp27m-manylinux1_x86_64")
    index.add("frames", "1.0", sdist=True, requires=["missing"])
    index.add("frames", "1.1", requires=["zones (>=2011k)"])
    index.add("frames", "1.2", requires=["zones>=2017"])

    assert lines(repair(["frames==1.0", "pkg-resources==0.0.0"], **HERE)) == ["frames==1.2"]
    assert codes(repair(["frames==1.1"], **HERE)) == ["pip-too-new"]


@slow
@pytest.mark.parametrize(
    ("sign", "code", "is_dropped"),
    [
        ("conda==22.11.1\n", "import app", True),
        ("conda==22.11.1\n", "import app, charts", False),
        ("conda==22.11.1\n", None, False),
        ("", "import app", False),
    ],
)
def test_a_broken_line_is_dropped_only_if_it_came_with_anaconda_and_the_code_has_no_use_for_it(
    index, sign, code, is_dropped
):
    release(index, "app", "1.0", "2020-01-01")
    release(index, "charts", "0.2", "2017-01-01", "import long_gone")
    if code:
        Path("main.py").write_text(code)

    report = repair(spec_file(f"app==1.0\ncharts==0.2\n{sign}"), **HERE)

    assert (report.ok, "charts==0.2" not in report.details["requirements"]) == (is_dropped, is_dropped)
