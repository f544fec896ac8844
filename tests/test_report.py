import copy
import dataclasses
import json
import pickle

import pytest

from envkit._model.errors import failure
from envkit._model.report import Edit, Finding, Fix, Report
from envkit._model.report_text import wrapped

EDITS = [Edit("requirements.txt", 3, "a==1", "a==2"), Edit("requirements.txt", 4, "b", None)]
FIX = Fix("use a==2", "resolves", edits=EDITS, tried="resolves")
FINDING = Finding("conflict", "error", "a", "a is wrong", ("wait", FIX))
AS_JSON = [
    {"fix": 1, "file": "requirements.txt", "line": 3, "old": "a==1", "new": "a==2", "tried": "resolves"},
    {"fix": 1, "file": "requirements.txt", "line": 4, "old": "b", "new": None, "tried": "resolves"},
]


@pytest.mark.parametrize(
    "carried",
    [
        lambda finding: pickle.loads(pickle.dumps(finding)),
        copy.deepcopy,
        lambda finding: dataclasses.replace(finding, severity="error"),
        lambda finding: Finding(**json.loads(json.dumps(finding.to_dict()))),
        lambda finding: failure(finding.code, finding.subject, finding.message, *finding.fixes).report.findings[0],
    ],
)
def test_a_finding_keeps_its_fixes_and_edits_when_it_is_carried(carried):
    finding = carried(FINDING)
    assert finding == FINDING
    assert finding.fixes == ("wait", "use a==2 (resolves)")
    assert finding.to_dict()["edits"] == AS_JSON


def test_edits_follow_their_fix():
    assert [edit["fix"] for edit in dataclasses.replace(FINDING, fixes=FINDING.fixes[::-1]).edits] == [0, 0]
    assert dataclasses.replace(FINDING, fixes=("one", "other")).edits == ()


def test_an_edit_holds_no_password():
    fix = Fix("remove it", edits=[Edit(None, 1, "a @ https://me:hunter22@example.org/a.zip", None)])
    assert "hunter22" not in json.dumps(Finding("conflict", "error", "a", "a is wrong", [fix]).to_dict())


def no_wheel(name):
    cause = Finding(
        "python-too-new", "warning", name, f"{name}==1 has no wheel", (f"use {name}==2", "or use Python 3.9")
    )
    return [cause, Finding("source-build", "warning", name, f"{name}==1 will be built from source")]


def test_a_long_report_leads_with_what_to_do_and_says_nothing_twice():
    report = Report([finding for name in "abcd" for finding in no_wheel(name)])
    lead, _, rest = str(report).partition("\n\n")
    assert lead == "What to do:\n  fix: use Python 3.9\n    for a, b, c and d"
    assert rest.splitlines()[:3] == [
        "warning[python-too-new]: a==1 has no wheel",
        "  It will be built from source [source-build].",
        "  fix: use a==2",
    ]
    assert (rest.count("warning["), rest.count("Python 3.9")) == (4, 0)
    assert [len(finding["fixes"]) for finding in report.to_dict()["findings"]] == [2, 0] * 4


def test_a_short_report_keeps_each_fix_under_its_finding():
    assert str(Report([FINDING])) == str(FINDING)


def test_only_findings_that_say_the_same_are_folded():
    def held(name, source):
        return Finding("held-back", "info", name, f"{name} is held at {len(name)}.0 by {source}")

    report = Report(
        [held("x", "the mirror"), held("yy", "glibc 2.17"), held("zzz", "the mirror"), held("w", "the mirror")]
    )
    assert str(report).splitlines() == [
        "info[held-back]: x is held at 1.0 by the mirror",
        "  Likewise zzz and w.",
        "info[held-back]: yy is held at 2.0 by glibc 2.17",
    ]


def test_wrapping_keeps_addresses_and_tables_whole():
    address, row = "https://example.org/" + "a-b/" * 30, "name    " + "3.10 " * 30
    lines = wrapped(f"  fix: {'word ' * 30}{address}\n{row}", 200).splitlines()
    assert [line.strip() for line in lines if len(line) > 80] == [address, row.strip()]
    assert lines[1].startswith("      word")
