import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.clusters.recipes import SCRIPTS, TRAIN, errors, search_path
from tests.support.machine import envkit
from tests.support.nodes import clean_variables, make_environment
from tests.support.packages import make_wheel
from tests.support.slurm import NODE_ENVIRONMENT, Slurm
from tests.support.sshd import SshHosts

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("loopback_only")]


def test_two_of_three_hosts_have_drifted_and_all_match_after_one_push(tmp_path):
    head = make_environment(tmp_path / "the head", tiny="1.0")
    versions = {"same": "1.0", "newer": "2.0", "edited": "1.0"}
    (tmp_path / "ssh").mkdir()
    with SshHosts(tmp_path / "ssh") as hosts:
        for name, version in versions.items():
            home = hosts.add(name, make_environment(tmp_path / name, tiny=version).parent)
            (home / ".bashrc").write_text("echo 'Welcome {to} the cluster'\n")
        next(Path("edited").glob("lib/*/site-packages/tiny/__init__.py")).write_text("")
        variables = clean_variables(tmp_path / "home", PATH=search_path(hosts.client_folder()))
        everyone = [word for name in versions for word in ("--ssh", name)]

        def run(*words):
            return envkit(*words, "--json", env=variables)

        before = json.loads(run("compare", head, *everyone).stdout)
        assert before["summary"] == "1 matches; 2 differ, in 2 ways"
        (fix,) = {one["fixes"][-1].split("`")[1] for one in before["findings"] if one["severity"] == "error"}
        assert shlex.split(fix) == ["envkit", "push", str(head.parents[1]), "--ssh", "newer", "--ssh", "edited"]

        hosts.add("stranger", known=False)
        pushed = run("push", head.parents[1], *everyone, "--ssh", "stranger")
        assert (pushed.returncode, list(errors(pushed))) == (3, ["worker-unreachable"])
        workers = json.loads(pushed.stdout)["workers"]
        (python,) = {os.path.relpath(one["python"], hosts.folder / name) for name, one in workers.items()}
        after = run("compare", head, *everyone, "--worker-python", f"~/{python}")
        assert (after.returncode, json.loads(after.stdout)["summary"]) == (0, "3 match")

        assert [entry["worker"] for entry in json.loads(run("list", *everyone).stdout)] == list(versions)
        assert len(json.loads(run("prune", "--all", "--ssh", "newer").stdout)) == 1
        assert [os.path.exists(one["python"]) for one in workers.values()] == [True, False, True]


def test_one_srun_gives_every_node_the_environment(tmp_path):
    wheel = make_wheel("wheels", "tiny", files={"tiny/weights.bin": os.urandom(3_000_000)})
    Path("requirements.txt").write_text(f"{wheel}\n")
    Path("train.py").write_text(TRAIN)
    disks = {name: tmp_path / name for name in ("one", "two")}
    for folder in (*disks.values(), tmp_path / "slurm"):
        folder.mkdir()
    with Slurm(tmp_path / "slurm", disks) as slurm:

        def push(launcher):
            flags = ["--via", launcher, "--worker-store", NODE_ENVIRONMENT, "--worker-python", sys._base_executable]
            result = slurm.run(SCRIPTS / "envkit", "push", "requirements.txt", *flags, "--json")
            assert result.returncode == 0, result.stdout + result.stderr
            return json.loads(result.stdout)["workers"]

        push("srun -N1 --nodelist two")
        workers = push("srun -N2 --ntasks-per-node=1")
        assert {name: one["origin"] for name, one in workers.items()} == {"one": "built", "two": "reused"}
        assert slurm.run("srun", "-N2", workers["one"]["python"], "train.py").stdout.count("with tiny 1.0") == 2

        assert slurm.run(SCRIPTS / "envkit", "pack", "requirements.txt", "-o", "job.sh").returncode == 0
        job = slurm.run(
            "srun", "-N2", "sh", "job.sh", "--", "python", "train.py", ENVKIT_STORE=NODE_ENVIRONMENT / "job"
        )
        assert job.stdout.count("with tiny 1.0") == 2, job.stderr
