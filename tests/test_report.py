import copy
import dataclasses
import json
import pickle

import pytest

from envkit._model.errors import failure
from envkit._model.report import Edit, Finding, Fix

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
