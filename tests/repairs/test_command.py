"""`envkit repair` as a user runs it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from envkit import InputError, list_envs, repair
from envkit._cli.program import program
from tests.repairs.helpers import release, removing_a_name, spec_file
from tests.support.machine import codes, envkit


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"write": True, "output": "new.txt"}, "cannot go together"),
        ({"spec": ["app"], "write": True}, "no file to rewrite"),
        ({"output": "absent/new.txt"}, "cannot write it"),
        ({"output": "notes.toml"}, "is not a spec of the same format"),
        ({"good": "last week"}, "neither a file nor a date"),
        ({"good": "requirements.txt"}, "pins no package"),
        ({"timeout": 0}, "above 0"),
        ({"python": 3.1}, "in quotes"),
        ({"spec": ["app ^1"]}, "cannot read"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, words):
    spec_file("[project]\n", "notes.toml")
    with pytest.raises(InputError, match=words):
        repair(**{"spec": spec_file("app\n"), **arguments})


@pytest.mark.integration
def test_json_and_an_output_file(index):
    removing_a_name(index)
    Path("base.txt").write_text("app==1.0\n")

    result = envkit("repair", spec_file("-r base.txt\n"), "--python", sys.executable, "-o", "new.txt", "--json")

    report = json.loads(result.stdout)
    reason = "app 1.0 needs lib.old, which lib 2.0 removed"
    edit = {"file": "requirements.txt", "line": None, "old": None, "new": "lib<2", "reason": reason, "tried": "runs"}
    assert (result.returncode, report["edits"], report["written"]) == (0, [edit], ["new.txt"])
    assert report["python"] == "{}.{}".format(*sys.version_info)
    assert (Path("requirements.txt").read_text(), Path("new.txt").read_text()) == (
        "-r base.txt\n",
        "-r base.txt\nlib<2\n",
    )
    assert "Trial 2: lib<2" in result.stderr


@pytest.mark.integration
def test_a_file_that_changes_during_the_search_is_kept(index):
    removing_a_name(index)
    smoke = [["python", "-c", "open('requirements.txt', 'w').write('mine')"]]

    report = repair(spec_file("app==1.0\n"), python=sys.executable, smoke=smoke, write=True)

    assert (codes(report), Path("requirements.txt").read_text()) == (["file-changed"], "mine")


@pytest.mark.integration
@pytest.mark.parametrize("stop", ["timeout", "interrupt"])
def test_a_stop_leaves_no_process_and_no_file(index, stop):
    note = Path("pid").absolute()
    release(
        index,
        "app",
        "1.0",
        "2020-01-01",
        f"import os, time\nopen({str(note)!r}, 'w').write(str(os.getpid()))\ntime.sleep(100)",
    )
    command = [sys.executable, "-m", "envkit", "repair", spec_file("app\n"), "--python", sys.executable, "--write"]
    with subprocess.Popen(
        [*command, *["--timeout", "8"] * (stop == "timeout")], stdout=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not (note.exists() and note.read_text()):
            time.sleep(0.05)
        if stop == "interrupt":
            process.send_signal(signal.SIGINT)
        said = process.communicate()[0]

    assert (process.returncode, "timed-out" in said) == ((3, True) if stop == "timeout" else (-signal.SIGINT, False))
    if note.exists():
        status = Path(f"/proc/{note.read_text()}/status")
        assert not status.exists() or "zombie" in status.read_text()
    assert not list_envs()
    assert not [*Path(os.environ["HOME"]).glob("**/pyvenv.cfg")]


def test_a_failed_ensure_or_explain_points_to_repair_where_that_could_help(index):
    index.add("app", "1.0")
    pointer = "envkit repair 'my file.txt'"
    for arguments in (["ensure"], ["explain", "-r"]):
        assert pointer in CliRunner().invoke(program, [*arguments, spec_file("app==2\n", "my file.txt")]).stderr
    assert "repair" not in CliRunner().invoke(program, ["ensure", spec_file("nobody\n")]).output
