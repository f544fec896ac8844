"""`sh job.sh` on a worker."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from envkit import list_envs, list_workers, prune, prune_workers
from tests.layers.conftest import uv
from tests.packs.helpers import environ, job, layers, probed, tools, work


def wrap(name, code):
    """Put shell code ahead of one of the worker's tools."""
    path = tools("tools") / name
    path.unlink(missing_ok=True)
    path.write_text(f'#!/bin/sh\n{code}\nexec {shutil.which(name)} "$@"\n')
    path.chmod(0o755)


def test_it_gives_the_heads_environment_with_its_commands_and_code(head):
    assert json.loads(job("--json").stdout)["origin"] == "built"
    folder = job().stdout.removesuffix("\n")
    assert json.loads(job("--json").stdout) == {"path": folder, "python": f"{folder}/bin/python", "origin": "reused"}
    assert job("--", "tiny").stdout == job("app").stdout == f"{folder}\n"
    assert job("--", "tiny-tool", "a b", "$HOME").stdout == "Its own docstring. 1.0 a b $HOME\n"
    read = "import app, sys; print(open(app.__path__[0] + '/page.html').read(), open(sys.argv[1]).read())"
    assert job("--", "python", "-c", read, f"{folder}/share/tiny/it's data.txt").stdout == "page data\n"
    found = probed("sh", "job.sh", "--", "python")
    assert found.digest == head
    assert not any(package["altered"] for package in found.context["packages"].values())
    assert len(layers()) == 2
    assert [one["name"] for one in json.loads(uv("pip", "list", "-p", folder, "--format=json"))] == ["app", "tiny"]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_it_becomes_the_command(head, shell):
    start = [shutil.which(shell), "job.sh"]
    code = "import os, sys; print(os.getpid(), input(), os.getenv('PYTHONPATH'), os.getenv('LC_ALL')); sys.exit(7)"
    variables = environ(PYTHONPATH="/elsewhere")
    process = subprocess.Popen([*start, "--", "python", "-c", code], env=variables, stdin=-1, stdout=-1, stderr=-1)
    assert process.communicate(b"typed\n") == (f"{process.pid} typed None None\n".encode(), b"")
    assert process.returncode == 7
    Path("show.py").write_text("import os; print(os.environ['PYTHONPATH'])")
    assert work(*start, "--inherit", "PYTHONPATH", "--", "show.py", PYTHONPATH="/kept").stdout == "/kept\n"
    Path("orphan").write_text("#!/no/such/interpreter\n")
    Path("orphan").chmod(0o755)
    for command in ("no-such", "cd", "./orphan"):
        assert "error[command-not-found]" in work(*start, "--", command, status=78).stderr


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_pack_that_is_piped_or_was_copied_as_text_is_refused(head, shell):
    piped = work("sh", "-c", f"cat job.sh | PATH=$PATH:{os.defpath} {shell}", status=78)
    assert "save the pack" in piped.stderr
    Path("job.sh").write_bytes(Path("job.sh").read_bytes().replace(b"\n", b"\r\n"))
    assert "and not as text" in work(shutil.which(shell), "job.sh", status=78).stderr


def test_32_tasks_that_start_together_unpack_once(head):
    wrap("tar", f"echo >>{os.path.abspath('unpacked')}; sleep 0.3")
    tasks = [subprocess.Popen(["sh", "job.sh"], env=environ(), stdout=-1, stderr=-1) for _ in range(32)]
    ((printed, complaints),) = {task.communicate() for task in tasks}
    assert {task.returncode for task in tasks} == {0}
    assert (Path(os.fsdecode(printed.strip())).is_dir(), complaints) == (True, b"")
    assert len(Path("unpacked").read_text()) == len(layers()) == 2


def test_a_task_that_waits_takes_over_from_one_that_is_killed(head):
    wrap("tar", f"if mkdir {os.path.abspath('first')} 2>/dev/null; then sleep 60; fi")
    first = subprocess.Popen(["sh", "job.sh"], env=environ(), start_new_session=True)
    while not os.path.exists("first"):
        time.sleep(0.01)
    second = subprocess.Popen(["sh", "job.sh", "--", "tiny-tool"], env=environ(), stdout=-1)
    os.killpg(first.pid, signal.SIGKILL)
    assert second.communicate()[0] == b"Its own docstring. 1.0\n"
    first.wait()
    assert len(layers()) == 2


@pytest.mark.integration
def test_a_silent_lock_from_another_machine_is_passed_over(head):
    job()
    os.makedirs("shared/packs-1")
    os.symlink("node2+other+12+34", f"shared/packs-1/{layers()[0]}.lock.0")
    job("--", "tiny", store="shared")
    assert layers("shared") == layers()


def test_what_was_changed_on_the_worker_is_unpacked_again(head):
    site = next(Path(job().stdout.strip()).glob("lib/*/site-packages"))
    for damage in ((site / "tiny/cli.py").unlink, (site / "added.py").touch):
        damage()
        assert "is unpacked again" in job("--", "tiny").stderr
        assert job("--", "tiny").stderr == ""
    assert not (site / "added.py").exists()


def test_a_file_that_is_cut_off_or_altered_is_refused(head):
    whole = Path("job.sh").read_bytes()
    first = whole.index(b"\npart ") + 1
    for length in (200, 400, first // 2, first + 200, len(whole) - 1):
        Path("job.sh").write_bytes(whole[:length])
        assert "job.sh is cut off" in job("--", "tiny", status=78).stderr
    for place in (first // 2, first, first + 16, first + 30, first + 200, len(whole) - 100, len(whole) - 2):
        Path("job.sh").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert "error[hash-mismatch]: job.sh was altered" in job("--", "tiny", status=78).stderr
    assert len(layers()) == 1  # the lower one was sound in the last two


def test_the_wrong_python_or_processor_is_refused(head):
    Path("other").write_text("#!/bin/sh\necho 3.5.2; echo $0")
    Path("other").chmod(0o755)
    wanted = ".".join(map(str, sys.version_info[:3]))
    assert f"needs Python {wanted}, and ENVKIT_PYTHON names 3.5.2" in job(status=78, ENVKIT_PYTHON="./other").stderr
    assert layers() == []
    wrap("uname", "echo Linux s390x; exit")
    assert "this machine is s390x" in job(status=78).stderr
    os.unlink("tools/sha256sum")
    assert "job.sh needs sha256sum" in job(status=78).stderr


def test_the_store_is_a_private_temporary_folder_unless_one_is_named(head):
    own = Path("scratch", f"envkit-user-{os.geteuid()}").absolute()
    own.parent.mkdir()
    assert job(ENVKIT_STORE="", TMPDIR=str(own.parent)).stdout.startswith(f"{own}/packs-1/")
    assert own.stat().st_mode & 0o777 == 0o700
    assert "error[store-unwritable]" in job(store="job.sh/store", status=78).stderr


STORE = {"store": "node's store"}


def here(function, **options):
    return function(**STORE, **options)


def via(function, **options):
    (entries,) = {list_envs: list_workers, prune: prune_workers}[function](via="env", **STORE, **options).values()
    return entries


@pytest.fixture
def no_envkit(head, monkeypatch):
    """So that `via` hears from the shell alone."""
    monkeypatch.setenv("PATH", os.defpath)


def test_list_and_prune_see_what_was_unpacked_into_the_store(no_envkit):
    assert (via(list_envs), via(prune), os.path.exists(STORE["store"])) == ([], [], False)
    top = Path(job().stdout.strip())
    assert set(here(list_envs)) == set(via(list_envs))
    assert {entry.path.name for entry in here(list_envs)} == set(layers())
    os.utime(f"{top}.use", (0, 0))
    (lease := Path(f"{top}.use", "elsewhere+0-0+1+1")).touch()
    assert here(prune, all=True) == []
    for path in (lease, lease.parent):
        os.utime(path, (0, 0))
    os.makedirs(f"{top}.work.elsewhere+0-0+1+1")
    os.utime(f"{top}.work.elsewhere+0-0+1+1", (0, 0))
    assert len(here(prune, all=True, dry_run=True)) == 2
    assert [entry.path for entry in here(prune, older_than="1d")] == [top]
    assert len(here(prune, max_size=1)) == 1
    assert os.listdir(top.parent) == []


@pytest.mark.integration
@pytest.mark.parametrize("ask", [here, via])
@pytest.mark.parametrize(
    "start",
    [
        "sh job.sh env -i /bin/sh -c 'echo; read line'",
        "sh job.sh sh -c 'exec 3<&0; (echo; read line) <&3 &'",
        """exec "$(sh job.sh)/bin/python" -c 'input("\\n")'""",
    ],
    ids=["command", "what it left running", "python itself"],
)
def test_prune_spares_a_job(no_envkit, ask, start):
    with subprocess.Popen(["sh", "-c", start], env=environ(), stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        if "&" in start:
            process.wait()
        assert [entry.in_use for entry in ask(list_envs)] == [True, True]
        assert ask(prune, all=True) == []
        process.communicate(b"\n")
    assert len(ask(prune, all=True)) == 2
