"""Each fix that changes lines carries edits, and applying them does what it says."""

import json
from pathlib import Path

import pytest

from envkit import explain, read_spec
from envkit.diagnosis.edits import Change, edits_for, with_versions
from tests.diagnosis.conftest import LINUX, cpython, linux, only
from tests.support.machine import envkit


@pytest.fixture
def packages(index):
    index.add("my-lib", "1.0", tag=cpython(8), extras=["fast"])
    index.add("my-lib", "2.0", extras=["fast"])
    index.add("fine")
    index.add("winonly", tag="py3-none-win_amd64")
    index.add("opencv-python")
    index.add("numpy", "1.26")
    index.add("numpy", "2.0")
    index.add("frames", tag=cpython(11), requires=["numpy"])
    index.add("app", "1.0", requires=["numpy<2"])
    index.add("app", "2.0", requires=["numpy"])


def applied(text, edits):
    lines = text.splitlines()
    for edit in edits:
        if edit["old"] is None:
            lines.append(edit["new"])
        else:
            assert lines[edit["line"] - 1] == edit["old"]
            lines[edit["line"] - 1] = edit["new"]
    return "\n".join(line for line in lines if line is not None)


def project(dependencies):
    return f'[project]\nname = "p"\nversion = "1"\ndependencies = {dependencies}'


def script(dependencies):
    return f"# /// script\n# dependencies = {dependencies}\n# ///"


CASES = [
    ("r.txt", " My_Lib[fast] == 1.0 ; os_name=='posix'  # why", [" My_Lib[fast]==2.0 ; os_name=='posix'  # why"]),
    ("r.txt", "fine\r\nmy-lib==1.0\r\n", ["fine\nmy-lib==2.0"]),
    ("r.txt", "my-lib\t==1.0 --trusted-host example.org", ["my-lib==2.0 --trusted-host example.org"]),
    ("r.txt", "my-lib \\\n  ==1.0\nfine", ["my-lib==2.0\nfine"]),
    ("r.txt", "my-lib==${WANTED}", ["my-lib==2.0"]),
    ("r.txt", "my-lib==1.0\nmy-lib[fast]<2\nmy-lib>0", ["my-lib==2.0\nmy-lib[fast]==2.0\nmy-lib>0"]),
    ("r.txt", "fine\njson  # parsing", ["fine"]),
    ("r.txt", "cv2; os_name == 'posix'", ["opencv-python; os_name == 'posix'"]),
    ("r.txt", "fine @ file:///croot/fine_1/work ; os_name=='posix'", ["fine==1.0 ; os_name=='posix'"]),
    ("r.txt", "my-lib[fsat]==2.0", ["my-lib[fast]==2.0"]),
    ("r.txt", "winonly; os_name != 'x'", ['winonly; os_name != "x" and sys_platform == "win32"']),
    ("r.txt", "frames", ["frames\nnumpy<2"]),
    ("r.txt", "numpy==1.26\nnumpy==2.0", ["numpy==1.26", "numpy==2.0"]),
    ("r.txt", "numpy==2.0\napp==1.0", ["numpy==1.26\napp==1.0", "numpy==2.0\napp==2.0"]),
    ("pyproject.toml", project('["fine", "my-lib==1.0"]'), [project('["fine", "my-lib==2.0"]')]),
    ("pyproject.toml", project('["json", "fine"]'), [project('["fine"]')]),
    ("pyproject.toml", project("[\n  'json',  # no\n  'fine',\n]"), [project("[\n  'fine',\n]")]),
    ("pyproject.toml", project('["winonly"]'), [project("[\"winonly; sys_platform == 'win32'\"]")]),
    ("pyproject.toml", project('["frames"]  # old'), [project('["frames", "numpy<2"]  # old')]),
    ("pyproject.toml", project(r'["cv2; os_name != \"x\""]'), [project(r'["opencv-python; os_name != \"x\""]')]),
    ("job.py", script('["json", "fine"]'), [script('["fine"]')]),
]
# Each case takes several solves, so the everyday tests run every third.
SPREAD = [pytest.param(*case, marks=[pytest.mark.integration] * bool(n % 3)) for n, case in enumerate(CASES)]


@pytest.mark.parametrize(("name", "before", "afters"), SPREAD)
def test_applying_a_fix_cures_the_file(packages, monkeypatch, name, before, afters):
    monkeypatch.setenv("WANTED", "1.0")
    Path(name).write_bytes(before.encode())
    (finding,) = explain(name, target=linux()).findings
    assert {(edit["file"], edit["tried"]) for edit in finding.edits} == {(name, "resolves")}
    fixes = sorted({edit["fix"] for edit in finding.edits})
    assert [applied(before, [edit for edit in finding.edits if edit["fix"] == fix]) for fix in fixes] == afters
    for after in afters:
        Path(name).write_text(after)
        assert explain(name, target=linux()).findings == ()


@pytest.mark.integration
def test_the_json_names_the_included_file_and_its_line(packages):
    Path("more").mkdir()
    Path("more/base.txt").write_text("# pins\nmy-lib==1.0\n")
    Path("requirements.txt").write_text("fine\n-r more/base.txt\n")
    result = envkit("explain", "-r", "requirements.txt", "--python", "3.11", "--platform", LINUX, "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert finding["edits"] == [
        {"fix": 0, "file": "more/base.txt", "line": 2, "old": "my-lib==1.0", "new": "my-lib==2.0", "tried": "resolves"}
    ]


def test_an_edit_that_leaves_other_blockers_is_not_marked_as_tried(packages):
    (edit,) = only(explain(["nowhere", "my-lib==1.0"], target=linux()), "python-too-new").edits
    assert edit == {"fix": 0, "file": None, "line": 2, "old": "my-lib==1.0", "new": "my-lib==2.0", "tried": None}


def test_an_index_line_to_add_is_an_edit_that_was_not_tried(index):
    index.add("torch", "2.1.0")
    edits = only(explain(["torch==2.1.0"], target=linux(cuda_driver="470.1")), "driver-too-old").edits
    assert [(edit["old"], edit["new"].split("/")[-1], edit["tried"]) for edit in edits] == [
        ("torch==2.1.0", "torch==2.1.0+cu118", None),
        (None, "cu118", None),
    ]


def test_a_file_with_hashes_can_lose_a_line_but_takes_no_new_version(packages):
    hashed = f" \\\n    --hash=sha256:{'0' * 64}\n"
    Path("r.txt").write_text(f"my-lib==1.0{hashed}json==1{hashed}")
    report = explain("r.txt", target=linux())
    assert only(report, "python-too-new").edits == ()
    assert [(edit["line"], edit["new"]) for edit in only(report, "stdlib-module").edits] == [(3, None), (4, None)]


def test_an_item_of_an_environment_file_is_edited_in_place():
    Path("environment.yml").write_text("dependencies:\n  - pip:\n    - 'my-lib[fast]==1.0'  # why\n    - json\n")
    spec = read_spec("environment.yml")
    lib, module = spec.requirements
    assert edits_for(Change(((lib, with_versions(lib, "==2.0")), (module, None))), spec) == [
        ("environment.yml", 3, "    - 'my-lib[fast]==1.0'  # why", "    - 'my-lib[fast]==2.0'  # why"),
        ("environment.yml", 4, "    - json", None),
    ]
