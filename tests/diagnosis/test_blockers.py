from pathlib import Path

import pytest

from envkit import EnvkitError, Target, explain, resolve
from tests.diagnosis.conftest import LINUX, cpython, linux, only
from tests.support.machine import codes
from tests.support.packages import make_wheel


def test_a_set_that_fits_has_no_findings(meshes):
    report = explain(["meshes==2.0"], target=linux("3.8", pip="20.3"))
    assert report.ok
    assert str(report) == f"Fits Python 3.8 on {LINUX} (pip 20.3)"


def test_an_old_pip_is_named_with_both_ways_out(meshes):
    finding = only(explain(["meshes==2.0"], target=linux("3.8", pip="20.1.1")), "pip-too-old")
    assert finding.fixes == (
        "upgrade pip to 20.3 or later (everything then resolves as written)",
        "use meshes==1.1, the nearest older release that fits (resolves)",
    )


def test_every_blocker_is_named_at_once_with_its_line(meshes):
    meshes.add("winonly", tag="py3-none-win_amd64")
    meshes.add("fine")
    meshes.add("app", requires=["middle"])
    meshes.add("middle", requires=["gone>=2", "modern"])
    meshes.add("modern", requires_python=">=3.13")
    Path("requirements.txt").write_text("fine\nmeshes==2.0\nwinonly\nnowhere\n\napp\nfine==7\n")
    report = explain("requirements.txt", target=linux())
    first_lines = {finding.subject: (finding.code, finding.message.split("\n")[0]) for finding in report.findings}
    assert {name: code for name, (code, _) in first_lines.items()} == {
        "meshes": "python-too-new",
        "winonly": "wrong-os",
        "nowhere": "no-such-project",
        "fine": "no-such-version",
        "gone": "no-such-project",
        "modern": "python-too-old",
    }
    assert "meshes==2.0 (requirements.txt:2)" in first_lines["meshes"][1]
    assert "gone>=2 (required by app (requirements.txt:6) -> middle==1.0)" in first_lines["gone"][1]


def test_a_fix_is_the_nearest_release_that_resolves_with_the_other_pins(index):
    index.add("base", "1.0")
    index.add("base", "2.0")
    index.add("tool", "5.0", tag=cpython(8))
    for version in range(1, 12):
        if version != 5:
            index.add("tool", f"{version}.0", requires=["base==1.0" if version in (1, 2, 8, 9, 11) else "base==2.0"])
    assert only(explain(["tool==5.0", "base==1.0"], target=linux()), "python-too-new").fixes == (
        "use tool==8.0, the nearest newer release that fits (resolves with your other pins)",
        "use tool==2.0, the nearest older release that fits (resolves with your other pins)",
        "use Python 3.8 (everything resolves there as written)",
    )


def test_a_release_that_does_not_resolve_is_not_offered_as_a_fix(meshes):
    Path("limits.txt").write_text("meshes<3\n")
    finding = only(explain(["meshes==2.0", "-c limits.txt"], target=linux()), "python-too-new")
    assert not any(fix.startswith("use meshes") for fix in finding.fixes)


def test_the_pythons_offered_are_those_on_which_the_whole_set_resolves(meshes):
    meshes.add("helper", requires=["inner"])
    meshes.add("inner", requires_python=">=3.8")
    finding = only(explain(["meshes==2.0", "helper"], target=linux()), "python-too-new")
    assert "use Python 3.8 or 3.9 (everything resolves there as written)" in finding.fixes


def test_a_loose_requirement_gets_the_smallest_change_over_all_its_releases(meshes):
    assert codes(explain(["meshes>=2"], target=linux("3.8", pip="20.1"))) == ["pip-too-old"]


def test_the_marker_offered_for_a_package_of_one_system_works(index):
    index.add("winonly", tag="py3-none-win_amd64")
    (fix,) = only(explain(["winonly==1.0"], target=linux()), "wrong-os").fixes
    line = fix.split("`")[1]
    assert line == 'winonly==1.0; sys_platform == "win32"'
    assert explain([line], target=linux()).ok


def test_a_blocked_dependency_is_fixed_by_another_release_of_what_pulled_it_in(meshes):
    meshes.add("viewer", "1.0", requires=["meshes==2.0"])
    meshes.add("viewer", "2.0", requires=["meshes==3.0"])
    finding = only(explain(["viewer==1.0"], target=linux()), "python-too-new")
    assert "meshes==2.0 (required by viewer==1.0)" in finding.message
    assert finding.fixes[0] == "use viewer==2.0, the nearest newer release that fits (resolves)"


def test_a_conflict_names_both_sides_and_moves_either(index):
    for version in ("1.0", "1.5", "2.0"):
        index.add("base", version)
    index.add("tool", "1.0", requires=["base<2"])
    index.add("tool", "1.1", requires=["base"])
    finding = only(explain(["base==2.0", "tool==1.0"], target=linux()), "conflict")
    assert finding.message.startswith("base==2.0 (line 1) conflicts with base<2 (required by tool==1.0 (line 2))")
    assert [fix.split(",")[0] for fix in finding.fixes] == ["use base==1.5", "use tool==1.1"]


def test_a_conflict_that_no_one_project_shows_still_names_the_lines(index):
    for version, needs in (("1", ["x==1", "y==2"]), ("2", ["x==2", "y==1"])):
        index.add("a", version, requires=needs)
        index.add("b", version, requires=[f"x=={version}", f"y=={version}"])
        index.add("x", version)
        index.add("y", version)
    report = explain(["a", "b"], target=linux())
    assert codes(report) == ["conflict"]
    assert "a (line 1)" in str(report)
    assert "b (line 2)" in str(report)


@pytest.mark.parametrize("deeper", [False, True])
def test_a_conflict_that_another_release_would_avoid_is_not_blamed(index, deeper):
    index.add("top", requires=["mid"])
    index.add("mid", "1.0", requires=["lib"])
    index.add("mid", "2.0", requires=["lib>=2"])
    index.add("lib", "1.0", requires=["under"] if deeper else ["num>=2"])
    index.add("lib", "2.0")
    index.add("under", requires=["num>=2"])
    index.add("num", "1.0")
    index.add("num", "2.0")
    finding = only(explain(["top==1.0", "lib==1.0", "num==1.0"], target=linux()), "conflict")
    assert finding.subject == "num"
    assert "num==1.0 (line 3) conflicts with num>=2 (required by lib==1.0 (line 2)" in finding.message
    assert "mid" not in str(finding)


def test_where_only_a_pre_release_fits_that_is_said(index):
    index.add("app", requires=["lib"])
    index.add("lib", "1.0", requires=["num>=2"], tag=cpython(11))
    index.add("lib", "2.0rc1")
    index.add("num", "1.0")
    index.add("num", "2.0")
    conflict = only(explain(["app", "num==1.0"], target=linux()), "conflict")
    assert "Only a pre-release fits" in conflict.message
    assert conflict.fixes[0] == "use lib==2.0rc1, as only a pre-release fits (resolves with your other pins)"
    assert "lib==2.0rc1 (required by app)" in only(explain(["app"], target=linux("3.12")), "pre-release").message
    assert codes(explain(["lib>=2.0rc1"], target=linux("3.12"))) == []
    unfit = only(explain(["lib==1.0"], target=linux("3.12")), "python-too-new")
    assert unfit.fixes[0] == "use lib==2.0rc1, as only a pre-release fits (resolves)"


def test_with_a_source_archive_the_cause_is_a_warning_and_no_code_runs(meshes, tmp_path):
    meshes.add("meshes", "2.0", sdist=True, on_build=f"open({str(tmp_path / 'ran')!r}, 'w')")
    report = explain(["meshes==2.0"], target=linux())
    assert report.ok
    assert codes(report, "warning") == ["python-too-new", "source-build"]
    assert only(report, "python-too-new").fixes[0].startswith("use meshes==3.0")
    assert not (tmp_path / "ran").exists()
    assert codes(explain(["meshes==2.0"], target=linux(), only_binary=True), "error") == ["python-too-new"]


def test_a_release_with_no_wheels_is_not_built_to_learn_its_dependencies(index):
    index.add("plain", sdist=True, requires=["nowhere"])
    assert "cannot be known without building" in only(explain(["plain"], target=linux()), "source-build").message
    assert codes(explain(["plain"], target=linux(), only_binary=True), "error") == ["source-build"]


def test_a_yanked_pin_warns_and_a_range_of_yanked_releases_fails(index):
    index.add("tool", "1.0")
    index.add("tool", "2.0", yanked="it ate files")
    finding = only(explain(["tool==2.0"], target=linux()), "yanked")
    assert "it ate files" in finding.message
    assert finding.fixes[0].startswith("use tool==1.0")
    assert "only yanked" in only(explain(["tool>=2"], target=linux()), "no-such-version").message


def test_a_loose_requirement_that_the_target_holds_back_says_so(meshes):
    assert (
        "held at 3.0 by Python 3.9 on manylinux_2_31_x86_64\nmeshes==3.1 is built for Python 3.10 to 3.12"
        in only(explain(["meshes"], target=linux("3.9")), "held-back").message
    )


def test_metadata_that_only_a_current_pip_refuses(index):
    index.add("base", "5.4")
    index.add("sloppy", requires=["base (>=5.1.*)"])
    assert codes(explain(["sloppy"], target=linux(pip="24.2")), "error") == ["pip-too-new"]
    assert codes(explain(["sloppy"], target=linux(pip="23.3"))) == []


def test_a_wheel_is_explained_by_its_name_with_no_network(index):
    url = f"{index.root}/files/big-1.0-{cpython(8)}.whl"
    for spec in (url, [url], [f"big @ {url}"]):
        assert codes(explain(spec, target=linux())) == ["python-too-new"]
    assert explain(url, target=linux("3.8")).ok
    assert index.requests == []


def test_a_wheel_on_disk_is_held_to_its_requires_python(tmp_path):
    wheel = make_wheel(tmp_path, "modern", requires_python=">=3.12")
    assert codes(explain(wheel, target=linux())) == ["python-too-old"]


def test_a_project_is_held_to_its_own_requires_python():
    Path("pyproject.toml").write_text('[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.12"\n')
    assert codes(explain("pyproject.toml", target=linux())) == ["python-too-old"]


def test_a_lock_is_explained_from_its_own_files(meshes):
    lock = resolve(["meshes==2.0"], targets=[linux("3.8")])
    lock.write("pylock.toml")
    meshes.close()
    for spec in (lock, "pylock.toml"):
        assert explain(spec, target=linux("3.8")).ok
        assert "glibc-too-old" in codes(explain(spec, target=Target("3.8", "manylinux2014_x86_64")))


def test_a_failed_resolve_raises_the_same_report(meshes):
    with pytest.raises(EnvkitError) as raised:
        resolve(["meshes==2.0", "nowhere"], targets=[linux()])
    assert raised.value.report.findings == explain(["meshes==2.0", "nowhere"], target=linux()).findings


def test_targets_that_disagree_are_named_with_the_reason(meshes):
    with pytest.raises(EnvkitError) as raised:
        resolve(["meshes"], targets=[linux("3.8"), linux("3.12")])
    message = only(raised.value.report, "conflict").message
    assert f"Python 3.8 on {LINUX} takes 2.0" in message
    assert "2.0 is built for Python 3.7 to 3.9" in message
