"""Workers reached through a command. The ssh here is a script that runs the remote shell locally."""

import json
import os
import shlex
import sys
import time
from pathlib import Path

import pytest

from envkit import InputError, fingerprint
from envkit._transport import sessions
from envkit.integrations.ssh import compare_hosts, compare_via, probe_via
from tests.fingerprints.environments import Venv, found, program, usual_wheels
from tests.support.machine import codes, envkit, python
from tests.support.packages import make_wheel

pytestmark = pytest.mark.integration


@pytest.fixture
def venv(isolated_settings):
    return Venv("the env; touch owned", *usual_wheels())


@pytest.fixture
def head(venv):
    return fingerprint(venv)


def activating(venv):
    return ["env", f"PATH={venv.path / 'bin'}:{os.environ['PATH']}"]


def test_one_answer_among_chatter(head, venv):
    Path("json.py").write_text("raise SystemExit('imported')")
    noisy = program("noisy", """printf 'Welcome {"identity":'; "$@" | sed 's/^/0: /; s/$/\r/'; echo bye""")
    report = compare_via(head, [noisy], python=venv.python, strict=True)
    assert (report.findings, report.summary) == ((), "the environments match")


def test_many_answers_on_one_pipe(head, venv):
    many = {f"alpha/module_{number}.py": "" for number in range(300)}
    other = Venv("other", make_wheel("w", "alpha", "2.0", files=many), usual_wheels()[1])
    pythons = shlex.join(map(str, [venv.python, other.python, venv.python, other.python]))
    srun = program("srun", f'cat > input; for python in {pythons}; do "$python" - < input & done; wait')
    head.write("head.json")
    result = envkit("compare", "head.json", "--via", srun, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["summary"]) == (1, "2 match; 2 differ, all like this")
    assert [finding["code"] for finding in report["findings"]] == ["package-version"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'no such pod' >&2; exit 1", "status 1 (no such pod)"),
        ("true", "ended without an answer"),
        ('"$@" < /dev/null', "ended without an answer"),
        ('"$@" | sed -n 1,3p', "ended without an answer"),
        ('"$@" | sed 3d', "garbled"),
        ("yes", "larger than the limit"),
        ("cat /dev/zero", "larger than the limit"),
        ("yes '@envkit 0123456789ab data aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa|'", "the limit"),
    ],
)
def test_no_answer_is_never_a_match(head, venv, script, words, monkeypatch):
    monkeypatch.setattr(sessions, "SIZE_LIMIT", 1_000_000)
    # The machine's own python3 may hold so much that its answer is over this limit.
    report = compare_via(head, activating(venv), [*activating(venv), program("broken", script)])
    assert (report.exit_status, report.summary) == (3, "1 matches; 1 did not answer")
    assert codes(report) == ["worker-unreachable"]
    assert words in str(report)


def test_an_answer_that_outlasts_its_launcher(head, venv, monkeypatch):
    monkeypatch.setattr(sessions, "_GRACE_SECONDS", 0)
    assert compare_via(head, [program("launch", 'cat > input; "$@" < input &')], python=venv.python).ok


def test_a_launcher_that_loses_a_node(head, venv):
    launcher = program("srun", '"$@"; echo "node2: task 1 failed" >&2; exit 1')
    report = compare_via(head, [launcher], python=venv.python)
    assert (report.exit_status, report.summary) == (3, "1 matches; 1 did not answer")
    venv.write("stray.py")
    assert compare_via(head, [launcher], python=venv.python).exit_status == 1


def test_time_limit_ends_the_whole_command():
    [reason] = probe_via([program("hang", "sleep 60 & echo $! > pid; wait")], timeout=1).values()
    assert "time limit of 1 s" in reason
    status = Path(f"/proc/{Path('pid').read_text().strip()}/stat")
    deadline = time.monotonic() + 10
    while status.exists() and " Z " not in status.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_commands_run_side_by_side_up_to_the_bound():
    script = "echo + >> log; until [ $(grep -c + log) -ge 3 ]; do sleep 0.02; done; sleep 0.1; echo - >> log"
    assert len(probe_via(*[[program("worker", script)]] * 7, jobs=3, timeout=30)) == 7
    log = Path("log").read_text().split()
    assert max(log[:end].count("+") - log[:end].count("-") for end in range(len(log))) == 3


def test_missing_launcher_and_its_secrets():
    [(name, reason)] = probe_via("no-such-launcher --token abc123 -e API_KEY=abc123 --password=abc123").items()
    assert "abc123" not in name
    assert reason.startswith("cannot start no-such-launcher")


def test_oldest_python():
    [answer] = probe_via("env", python=python("3.6"), quick=True).values()
    assert answer.target.python_version.minor == 6


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    script = """
        echo "$@" >> arguments
        while [ "$1" != -- ]; do shift; done
        [ "$2" = down ] && { echo 'ssh: connect to host down: Connection refused' >&2; exit 255; }
        echo 'Welcome!'; exec sh -c "$3"
    """
    program("client/ssh", script)
    monkeypatch.setenv("PATH", f"{tmp_path / 'client'}:{os.environ['PATH']}")


def test_ssh_shows_what_a_launcher_would_see(head, venv, ssh):
    report = compare_hosts(head, ["me@one", "down"], python=venv.python)
    assert found(report) == [("worker-unreachable", "down"), ("command-not-on-path", "alpha, alpha-tool and python")]
    assert "Connection refused" in str(report)
    assert "not on its non-interactive PATH" in str(report)
    assert not Path("owned").exists()
    assert "StrictHostKeyChecking" not in Path("arguments").read_text()


def test_ssh_home_folder_and_ssh_as_a_prefix(head, venv, ssh, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert compare_hosts(head, "one", python=f"~/{venv.path.name}/bin/python").ok
    assert compare_via(head, "ssh -- one", python=venv.python).ok
    assert not Path("owned").exists()


@pytest.mark.parametrize("host", ["-oProxyCommand=touch owned", "a b", "$(id)", "a;b", "", "me@-x", "a\n"])
def test_a_host_is_never_an_option_or_code(host, ssh):
    with pytest.raises(InputError, match="not a host name"):
        compare_hosts(Venv("empty"), [host])
    assert not Path("arguments").exists()


@pytest.mark.parametrize("arguments", [["--via", "'open"], ["--via", " "], ["--via=env", "--worker-python=-c"]])
def test_bad_usage(arguments):
    assert envkit("compare", Venv("empty", python=sys._base_executable), *arguments).returncode == 2
