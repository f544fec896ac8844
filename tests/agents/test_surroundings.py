"""`cwd` and `variables`. The process's own folder and variables would each give another result."""

import asyncio
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.environments.helpers import ensured, files_holding, output, refusal, version
from tests.support.packages import make_project, make_wheel


def test_jobs_side_by_side_each_get_their_own_project_index_and_build(make_index):
    make_project(".", "agent")
    before = dict(os.environ)

    def job(number):
        index = make_index(login=("user", f"password-{number}"))
        index.add("alpha", f"{number}.0")
        record = "import os; (HERE / 'flags').write_text(os.environ['CFLAGS'])"
        folder = make_project(f"jobs/{number}", "job", f"{number}.0", on_build=record)
        (folder / "requirements.txt").write_text("-e .\nalpha==${WANTED}\n")
        (folder / "netrc").write_text(f"machine 127.0.0.1 login user password password-{number}\n")
        variables = {"PIP_INDEX_URL": index.url, "WANTED": f"{number}.0", "CFLAGS": f"-O{number}"}
        variables["NETRC"] = str((folder / "netrc").absolute())
        options = {"cwd": folder, "variables": variables, "smoke": "sh -c 'echo $WANTED >smoked'"}
        env = ensured("requirements.txt", **options)
        assert ensured("requirements.txt", **options).origin == "reused"
        assert refusal("requirements.txt", cwd=folder).code == "bad-input"
        written = [(folder / name).read_text().strip() for name in ("flags", "smoked")]
        return version(env, "job"), version(env), *written

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(job, [1, 2])) == [("1.0", "1.0", "-O1", "1.0"), ("2.0", "2.0", "-O2", "2.0")]
    assert dict(os.environ) == before
    assert files_holding("password-1", Path.home()) == []


def test_the_same_words_mean_other_files_in_another_folder():
    for folder, number in ((Path(), "1.0"), (Path("job"), "2.0")):
        for name in ("alpha", "beta", "gamma"):
            make_wheel(folder / "wheels", name, number)
            make_wheel(folder / "wheels", name, "9.0")
        (folder / "more.txt").write_text(f"alpha=={number}\n")
        (folder / "overrides.txt").write_text(f"beta=={number}\n")
        (folder / "pip.conf").write_text("[install]\nconstraint = limits.txt\n")
        (folder / "limits.txt").write_text(f"gamma=={number}\n")
    Path("job/python").symlink_to(sys._base_executable)
    spec = ["-r more.txt", "beta", "gamma"]
    options = {"find_links": "wheels", "overrides": "overrides.txt", "variables": {"PIP_CONFIG_FILE": "pip.conf"}}
    every = "import alpha, beta, gamma; print(alpha.__version__, beta.__version__, gamma.__version__)"
    assert output(ensured(spec, **options), every) == "1.0 1.0 1.0"
    env = ensured(spec, cwd="job", store=os.environ["ENVKIT_STORE"], **options)
    assert output(env, every) == "2.0 2.0 2.0"
    assert ensured([], cwd="job", store="store", python="./python").path.is_relative_to(Path("job/store").absolute())


def test_a_calls_own_home_and_proxy(make_index, monkeypatch):
    proxy = make_index()
    proxy.add("alpha")
    Path("home/.config/pip").mkdir(parents=True)
    Path("home/.config/pip/pip.conf").write_text("[global]\nextra-index-url = http://127.0.0.1:1/simple/\n")
    monkeypatch.setenv("no_proxy", "*")
    variables = {"HOME": os.path.abspath("home"), "http_proxy": proxy.root}
    variables |= dict.fromkeys(["PIP_CONFIG_FILE", "no_proxy"])
    assert version(ensured(["alpha"], variables=variables)) == "1.0"


@pytest.mark.integration
def test_a_calls_own_secret_reaches_no_message_log_or_file(index, caplog):
    caplog.set_level(logging.INFO, "envkit")
    wheel = index.add("alpha", sdist=True, on_build="import os; print(os.environ['UV_DEFAULT_INDEX']); exit(1)")
    token, events = "s3cr3t-0123456789", []
    spec = [f"--index-url {index.url}?token=${{TOKEN}}", f"alpha @ {index.file_url(wheel)}?token=${{TOKEN}}"]
    finding = refusal(spec, variables={"TOKEN": token}, on_event=events.append)
    assert (finding.code, f"{index.url}?token=" in finding.message) == ("build-failed", True)
    assert token not in f"{finding} {events} {caplog.text}"
    assert files_holding(token, Path.home()) == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cwd": "gone"}, "no such folder"),
        ({"cwd": 3}, "no such folder"),
        ({"variables": ["A=hunter2"]}, "a mapping"),
        ({"variables": {"A=hunter2": "1"}}, "no ="),
        ({"variables": {"JOBS": 4}}, "expected text"),
        ({"cancel": True}, "threading.Event"),
        ({"on_event": []}, "a function"),
        ({"on_event": asyncio.sleep}, "cannot await"),
    ],
)
def test_bad_arguments(options, said):
    finding = refusal([], **options)
    assert (finding.code, said in finding.message, "hunter2" in str(finding)) == ("bad-input", True, False)
