import os
import subprocess
import sys

import pytest

from envkit._cli import quick_run
from envkit._cli.environments import run_command
from envkit._store import stamps
from envkit._store.entries import _joined, _packed
from envkit._store.inventory import Inventory
from tests.environments.helpers import ensured, site, write
from tests.support.machine import envkit


def flag(name):
    return "--" + name.replace("_", "-")


@pytest.mark.parametrize(
    "line",
    [
        *(f"spec {flag(name)} -- a --b" for name in quick_run.SWITCHES),
        *(f"{flag(name)} none spec {flag(name)}=hash -- a" for name in (*quick_run.VALUES, *quick_run.LISTS)),
        *(f"{name} --offline spec a" for name in quick_run.SHORT),
        "-- a -- b",
        "job.py --offline word",
        "--with job.py job.py -- --python x",
    ],
)
def test_a_plain_line_is_read_as_click_reads_it(line):
    defaults = run_command.make_context("run", ["--", "a"]).params
    read, options = quick_run.parse(line.split())
    assert defaults | options | {"line": read} == run_command.make_context("run", line.split()).params


@pytest.mark.parametrize("line", ["", "spec", "-h", "--no_index -- a", "--offline=1 -- a", "--python -- a", "a.py -x"])
def test_any_other_is_left_to_click(line):
    assert quick_run.parse(line.split()) is None


def test_a_ready_environment_needs_no_click_and_any_other_is_explained(index):
    index.add("alpha")
    env = ensured(write("requirements.txt", "alpha\n"))
    line = ["run", "requirements.txt", "--", "python", "-c", "import alpha"]
    ready = subprocess.run([sys.executable, "-X", "importtime", "-m", "envkit", *line], capture_output=True, check=True)
    loaded = {row.split()[-1] for row in ready.stderr.decode().splitlines()}
    assert ("envkit._store.stamps" in loaded, loaded & {"click", "json", "hashlib", "pathlib", "subprocess"}) == (
        True,
        set(),
    )
    refused = envkit("run", "requirements.txt", "--", "absent")
    assert (refused.returncode, "command-not-found" in refused.stderr) == (78, True)
    (site(env) / "alpha/__init__.py").unlink()
    refused = envkit(*line[:2], "--no-build", *line[2:])
    assert (refused.returncode, refused.stderr.count("alpha/__init__.py was deleted")) == (78, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("processes", [1, 3])
def test_every_file_is_checked_by_one_of_the_processes(processes, tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_processes", lambda _: processes)
    monkeypatch.setattr(stamps, "_CHUNK_BYTES", 30)
    os.makedirs("lib/site-packages")
    for name in ("a", "z", *(f"lib/site-packages/{number}" for number in range(9))):
        write(name, "")
    taken = Inventory.take(str(tmp_path))
    listed = _joined(taken.contents)
    assert stamps.are_unchanged(str(tmp_path), listed, _packed(taken.stamps))
    assert not stamps.are_unchanged(str(tmp_path), listed.rpartition(b"\0")[0], _packed(taken.stamps))
    for wrong in range(len(taken.stamps)):
        noted = [stamp + (number == wrong) for number, stamp in enumerate(taken.stamps)]
        assert not stamps.are_unchanged(str(tmp_path), listed, _packed(noted))
