"""Fixes that would do harm are not offered, and the smallest comes first."""

from envkit import explain
from tests.diagnosis.conftest import cpython, linux, only
from tests.support.machine import codes


def test_a_source_archive_beside_wheels_for_windows_is_not_for_windows_alone(index):
    index.add("psycopg2", "2.9.9", tag=cpython(11, "win_amd64"))
    index.add("psycopg2", "2.9.9", sdist=True)
    index.add("psycopg2-binary", "2.9.9", tag=cpython(11))
    for options in ({}, {"only_binary": True}):
        (finding,) = explain(["psycopg2==2.9.9"], target=linux(), **options).findings
        assert finding.fixes[0] == "use psycopg2-binary==2.9.9, the same code with wheels (resolves)"
        assert "sys_platform" not in str(finding)
        assert "it is built only for Windows" not in str(finding)


def test_a_newer_python_is_not_sent_to_an_ancient_pure_release(index):
    index.add("client", "0.13", uploaded="2014-01-01T00:00:00Z")
    index.add("client", "3.8", tag=cpython(11), extras=["fast"], uploaded="2023-01-01T00:00:00Z")
    index.add("client", "3.9", tag=cpython(12), extras=["fast"], uploaded="2023-11-01T00:00:00Z")
    assert only(explain(["client[fast]==3.8"], target=linux("3.12")), "python-too-new").fixes == (
        "use client[fast]==3.9, the nearest newer release that fits (resolves)",
        "use Python 3.11 (everything resolves there as written)",
    )


def test_the_fix_that_skips_fewer_releases_comes_first(index):
    for version in range(1, 7):
        index.add(
            "lib", f"{version}.0", tag=cpython(11, "manylinux_2_39_x86_64" if 1 < version < 6 else "linux_x86_64")
        )
    for pinned, first in (("2.0", "use lib==1.0"), ("5.0", "use lib==6.0")):
        assert only(explain([f"lib=={pinned}"], target=linux()), "glibc-too-old").fixes[0].startswith(first)


def test_one_package_is_not_sent_to_an_older_python_and_another_to_a_newer(index):
    index.add("early", tag=cpython(9))
    index.add("late", tag=cpython(12))
    report = explain(["early", "late"], target=linux())
    assert sorted(codes(report)) == ["python-too-new", "python-too-old"]
    assert "use Python" not in str(report)


def test_a_python_that_another_pin_rules_out_is_not_offered(index):
    index.add("early", tag=cpython(9))
    index.add("modern", requires_python=">=3.10")
    assert "use Python" not in str(explain(["early", "modern"], target=linux()))


def test_one_source_build_is_not_traded_for_another(index):
    for version, needs in (("1.0", "left"), ("2.0", "right")):
        index.add("app", version, requires=[needs])
        index.add(needs, tag=cpython(8))
        index.add(needs, sdist=True)
    for version in ("1.0", "2.0"):
        assert "use app" not in str(explain([f"app=={version}"], target=linux()))


def test_the_summary_does_not_say_resolves_of_what_was_never_read(index):
    index.add("plain", sdist=True, requires=["nowhere"])
    index.add("stated", sdist=True, static_metadata=True)
    assert "the dependencies of plain==1.0 are unknown" in explain(["plain"], target=linux()).summary
    assert "Resolves" not in explain(["plain"], target=linux()).summary
    assert explain(["stated"], target=linux()).summary.startswith("Resolves, with warnings")


def test_keeping_one_of_two_lines_keeps_the_extras_of_both(index):
    for version in ("1.0", "2.0"):
        index.add("lib", version, extras=["fast"])
    fixes = only(explain(["lib==1.0", "lib[fast]==2.0"], target=linux()), "conflict").fixes
    assert fixes[0].startswith("keep only lib==1.0 (line 1), as lib[fast]==1.0 (resolves")
