"""Which releases are chosen."""

import subprocess

import pytest

from envkit import EnvkitError, Target, resolve
from tests.support.machine import codes
from tests.support.packages import make_project, make_wheel

OLD_LINUX = Target("3.11", "manylinux_2_17_x86_64")
OLD, NEW = "cp311-cp311-manylinux2014_x86_64", "cp311-cp311-manylinux_2_28_x86_64"


def pins(lines, target=OLD_LINUX, **options):
    return {p.name: str(p.version) for p in resolve(lines, targets=[target], **options).pylock.packages}


def refusal(lines, **options):
    with pytest.raises(EnvkitError) as caught:
        pins(lines, **options)
    return codes(caught.value.report, "error")


def test_an_older_wheel_beats_a_newer_release_that_needs_compiling(index):
    index.add("fast", "1.0", tag=OLD)
    index.add("fast", "2.0", tag=NEW)
    index.add("fast", "2.0", sdist=True)
    index.add("fast", "3.0", sdist=True)
    assert pins(["fast"]) == {"fast": "1.0"}


def test_a_dependent_steps_back_rather_than_compile_its_dependency(index):
    index.add("fast", "1.0", tag=OLD)
    index.add("fast", "2.0", tag=NEW)
    index.add("fast", "2.0", sdist=True)
    index.add("app", "1.0", requires=["fast"])
    index.add("app", "2.0", requires=["fast>=2"])
    lock = resolve(["app"], targets=[OLD_LINUX])
    assert [str(version) for (version,) in lock.versions.values()] == ["1.0", "1.0"]
    assert "app==2.0 needs fast>=2, which is held back too" in str(lock.report)


def test_a_source_only_dependency_is_built_and_costs_no_downgrade(index):
    index.add("app", "0.1")
    index.add("app", "1.3", requires=["grammar==4.9.*"])
    index.add("grammar", "4.9.3", sdist=True, requires=["helper"])
    index.add("grammar", "4.13")
    index.add("helper")
    assert pins(["app"]) == {"app": "1.3", "grammar": "4.9.3", "helper": "1.0"}
    assert refusal(["app==1.3"], only_binary=True)


def test_with_no_fitting_wheel_the_newest_source_is_chosen(index):
    index.add("fast", "0.1", sdist=True)
    index.add("fast", "1.0", tag=NEW)
    index.add("fast", "1.0", sdist=True)
    index.add("fast", "2.0", tag=OLD)
    assert pins(["fast<2"]) == {"fast": "1.0"}


def test_static_metadata_spares_the_build(index, tmp_path):
    index.add("lib", sdist=True, static_metadata=True, requires=["helper"], on_build="raise SystemExit(1)")
    index.add("helper")
    assert pins(["lib"]) == {"lib": "1.0", "helper": "1.0"}


def test_a_failed_build_shows_its_output(index):
    index.add("lib", sdist=True, on_build="raise SystemExit('no compiler here')")
    with pytest.raises(EnvkitError, match=r"(?s)build-failed.*no compiler here"):
        pins(["lib"])


@pytest.mark.parametrize(("glibc", "version"), [("2_26", "1.0"), ("2_27", "2.0")])
def test_a_glibc_that_uv_cannot_name_is_exact(index, glibc, version):
    index.add("fast", "1.0", tag=OLD)
    index.add("fast", "2.0", tag="cp311-cp311-manylinux_2_27_x86_64")
    assert pins(["fast"], Target("3.11", f"manylinux_{glibc}_x86_64")) == {"fast": version}


@pytest.mark.parametrize(
    ("python", "tag"), [("3.6", "cp36-cp36m"), ("3.13t", "cp313-cp313t"), ("pypy3.9", "pp39-pypy39_pp73")]
)
def test_pythons_that_uv_cannot_name(index, python, tag):
    index.add("fast", "1.0", tag=f"{tag}-win_amd64")
    index.add("fast", "2.0", tag="cp313-cp313-win_amd64")
    assert pins(["fast"], Target(python, "win_amd64")) == {"fast": "1.0"}


def test_requires_python_counts_where_only_the_wheel_states_it(tmp_path):
    make_wheel("wheels", "lib", "1.0", requires_python=">=3.8.1")
    make_wheel("wheels", "lib", "2.0", requires_python=">=3.9")
    assert pins(["lib"], Target("3.8", "win32"), find_links="wheels") == {"lib": "1.0"}


def test_the_first_index_with_a_fitting_version_wins(index, make_index):
    private = make_index()
    private.add("ours", "1.0", sdist=True, static_metadata=True)
    private.add("shared", "1.0")
    private.add("foreign", "1.0", tag="py3-none-win_amd64")
    for name in ("ours", "shared", "foreign"):
        index.add(name, "9.0")
    found = pins(["ours", "shared>=2", "foreign"], extra_index_url=private.url)
    assert found == {"ours": "1.0", "shared": "9.0", "foreign": "9.0"}


def test_index_order_holds_over_many_indexes(index, make_index):
    indexes = [make_index() for _ in range(6)]
    for number, each in enumerate(indexes, 1):
        each.add("lib", f"{number}.0")
    assert pins(["lib>=5"], extra_index_url=[each.url for each in indexes]) == {"lib": "5.0"}


def test_prereleases_are_taken_only_when_invited_or_alone(index):
    index.add("lib", "1.0")
    index.add("lib", "2.0rc1")
    index.add("young", "0.1a1")
    index.add("app", requires=["lib>=2.0b1"])
    assert pins(["lib", "young"]) == {"lib": "1.0", "young": "0.1a1"}
    assert pins(["lib>=1.0rc1"]) == {"lib": "2.0rc1"}
    assert pins(["app"])["lib"] == "2.0rc1"


def test_a_prerelease_is_no_way_out_of_a_conflict(index):
    index.add("lib", "1.0", requires=["base>=2"])
    index.add("lib", "0.1a1")
    index.add("base", "1.0")
    index.add("base", "2.0")
    assert refusal(["lib", "base<2"]) == ["conflict"]


def test_a_yanked_release_needs_an_exact_pin(index):
    index.add("lib", "1.0")
    index.add("lib", "2.0", yanked="broken")
    assert pins(["lib"]) == {"lib": "1.0"}
    assert codes(resolve(["lib==2.0"], targets=[OLD_LINUX]).report) == ["yanked"]
    assert refusal(["lib>1"])


def test_exclude_newer(index):
    index.add("lib", "1.0", uploaded="2021-04-01T23:00:00.5Z")
    index.add("lib", "2.0", uploaded="2021-04-02T01:00:00Z")
    assert pins(["lib"], exclude_newer="2021-04-01") == {"lib": "1.0"}


def test_extras_and_markers_follow_the_target(index):
    requires = ["a; extra == 'one'", "b; extra == 'two'", "c; sys_platform == 'win32' and extra == 'One'"]
    index.add("app", requires=[*requires, "app[one]; extra == 'all'"], extras=["one", "two", "all"])
    for name in "abc":
        index.add(name)
    assert set(pins(["app[all]"])) == {"app", "a"}
    assert set(pins(["app[one]"], Target("3.11", "win_amd64"))) == {"app", "a", "c"}


def test_old_malformed_dependencies_still_bind(index):
    index.add("app", requires=["lib (>=5.1.*)"])
    index.add("lib", "5.0")
    assert refusal(["app"])
    index.add("lib", "5.2")
    assert pins(["app"]) == {"app": "1.0", "lib": "5.2"}


def test_hashes_choose_the_file_and_refuse_a_changed_one(index):
    index.add("lib", tag=OLD)
    index.add("lib")
    index.add("app", requires=["lib"])
    digest = {name: file["hashes"]["sha256"] for files in index.projects.values() for name, file in files.items()}
    lock = resolve([f"lib==1.0 --hash=sha256:{digest['lib-1.0-py3-none-any.whl']}"], targets=[OLD_LINUX])
    assert lock.pylock.packages[0].wheels[0].name == "lib-1.0-py3-none-any.whl"
    assert refusal([f"lib==1.0 --hash=sha256:{'0' * 64}"]) == ["hash-mismatch"]
    assert refusal([f"app==1.0 --hash=sha256:{digest['app-1.0-py3-none-any.whl']}"]) == ["hash-missing"]


def test_paths_urls_and_repositories(index, tmp_path):
    by_url = index.add("by-url", "1.0")
    index.add("by-url", "2.0")
    index.add("helper")
    make_project("my project", "folder", requires=[f"by-url @ {index.file_url(by_url)}"])
    repository = make_project(tmp_path / "repository", "cloned", "3.0", requires=["helper"])
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], check=True)
    lock = resolve(["by-url", "-e './my project'", f"git+{repository.as_uri()}"], targets=[OLD_LINUX])
    packages = {package.name: package for package in lock.pylock.packages}
    assert packages["by-url"].archive.url == index.file_url(by_url)
    assert packages["folder"].directory.editable
    assert packages["cloned"].vcs.commit_id == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert "helper" in packages


def test_a_wheel_file_for_another_system_is_refused():
    wheel = make_wheel(".", "fast", tag=OLD)
    assert refusal([f"./{wheel}"], target=Target("3.11", "macosx_14_0_arm64")) == ["wrong-os"]


def test_the_sites_constraints_hold_whether_pips_or_uvs(index, tmp_path, monkeypatch):
    for version in ("1.0", "2.0", "3.0"):
        index.add("lib", version)
    (tmp_path / "site.txt").write_text("lib<3\n")
    (tmp_path / "uv.txt").write_text("lib<2\n")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "site.txt"))
    assert pins(["lib"]) == {"lib": "2.0"}
    monkeypatch.setenv("UV_CONSTRAINT", str(tmp_path / "uv.txt"))
    assert pins(["lib"]) == {"lib": "1.0"}


@pytest.mark.registry
def test_hydra_core_is_current_although_it_needs_a_source_build():
    lock = resolve(["hydra-core<1.4"], targets=[OLD_LINUX])
    assert lock.versions["hydra-core"][0].release >= (1, 3, 2)
    assert [f.subject for f in lock.report.findings if f.code == "source-build"] == ["antlr4-python3-runtime"]


def test_dependencies_learnt_by_building_for_another_system_come_with_a_warning(index):
    index.add("lib", sdist=True)
    assert "dependencies-unknown" in codes(resolve(["lib"], targets=[Target(platform="win_amd64")]).report)
    assert "dependencies-unknown" not in codes(resolve(["lib"]).report)
