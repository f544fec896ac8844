import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import EnvkitError
from envkit.fingerprints.probing import take_fingerprint
from envkit.integrations.dask import compare_cluster, gate_report, install_gate, remove_gate
from tests.clusters.recipes import EXAMPLES, errors
from tests.support.machine import codes, envkit, python
from tests.support.nodes import Daemons, clean_variables, free_port, listens, make_environment, require_installed

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:Mismatched versions")]

QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
TINY = "__import__('tiny').__version__"


class Cluster(Daemons):
    def __init__(self, folder, pythons):
        super().__init__(folder)
        self._pythons, port = pythons, free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self._start("scheduler", "same", "distributed.cli.dask_scheduler", "--port", port)
        self.wait_for(lambda: listens(port))

    def add_worker(self, name, kind=None, nanny="--no-nanny"):
        options = [self.address, "--name", name, "--nthreads", 1, nanny, "--local-directory", self.folder / name]
        return self._start(name, kind or name, "distributed.cli.dask_worker", *options)

    def _start(self, name, kind, *command):
        return self.start(name, self._pythons[kind], "-m", *command, *QUIET, env=clean_variables(self.folder / name))

    def client(self):
        from distributed import Client

        return Client(self.address)


@pytest.fixture(scope="module")
def pythons(loopback_only, tmp_path_factory):
    """Only the client has envkit."""
    require_installed("distributed")
    folder = tmp_path_factory.mktemp("environments")
    newer = python("3.12" if sys.version_info.minor != 12 else "3.13")
    return {
        "client": make_environment(folder / "client", "distributed", "envkit", tiny="1.0"),
        "same": make_environment(folder / "same", "distributed", tiny="1.0"),
        "other": make_environment(folder / "other", "distributed", tiny="2.0"),
        "newer": make_environment(folder / "newer", "distributed", python=newer, tiny="1.0"),
    }


@pytest.fixture(scope="module")
def head(pythons, tmp_path_factory):
    return take_fingerprint(pythons["same"], environ=clean_variables(tmp_path_factory.mktemp("head")))


@pytest.fixture
def cluster(pythons, tmp_path):
    with Cluster(tmp_path, pythons) as cluster:
        yield cluster


def names(client):
    return sorted(client.run_on_scheduler(lambda dask_scheduler: [one.name for one in dask_scheduler.workers.values()]))


def test_compare_reports_each_worker_with_no_envkit_on_the_cluster(pythons, head, tmp_path):
    head.write("head.json")
    with Cluster(tmp_path, pythons) as cluster, cluster.client() as client:
        assert envkit("compare", "head.json", "--dask", cluster.address).returncode == 3  # no worker is no match
        workers = {name: cluster.add_worker(name) for name in ("same", "other", "newer")}
        client.wait_for_workers(3, timeout=120)
        result = envkit("compare", "head.json", "--dask", cluster.address, "--json")
        assert errors(result).keys() == {"package-version", "python-version"}
        assert "other" in errors(result)["package-version"]
        assert "newer" in errors(result)["python-version"]

        workers["newer"].send_signal(signal.SIGSTOP)
        report = compare_cluster(client, head, timeout=8, quick=True)
        assert sorted(codes(report, "error")) == ["package-version", "worker-unreachable"]


@pytest.mark.parametrize(("address", "status"), [("127.0.0.1:{port}", 3), ("nonsense://x", 2), ("nonsense", 2)])
def test_a_wrong_address_is_no_match(pythons, address, status):
    address = address.format(port=free_port())
    assert envkit("compare", pythons["same"], "--quick", "--dask", address, "--timeout", "1").returncode == status


def test_an_older_dask_is_refused_before_any_connection(pythons, monkeypatch):
    monkeypatch.setattr("distributed.__version__", "2022.12.1")
    for call in (compare_cluster, install_gate):
        with pytest.raises(EnvkitError, match=r"needs distributed 2023\.1\.0 or later, and this process has 2022"):
            call(f"127.0.0.1:{free_port()}", pythons["same"], quick=True)


def test_late_workers_that_differ_get_no_task_and_the_client_hears_why(cluster, head, tmp_path):
    with cluster.client() as client, pytest.warns(UserWarning, match="envkit kept") as warnings:
        assert install_gate(client, head).ok
        # Work is already waiting, so an ungated worker would be handed some the moment that it joined.
        work = f"open({str(tmp_path / 'ran')!r}, 'a').write(__import__('sys').prefix + ' ') and {TINY}"
        futures = [client.submit(eval, work, {}, pure=False) for _ in range(20)]
        refused = [cluster.add_worker("other", nanny="--nanny"), cluster.add_worker("newer")]
        assert [worker.wait(120) for worker in refused] == [0, 0]
        assert not Path("ran").exists()
        cluster.add_worker("same", nanny="--nanny")
        assert set(client.gather(futures)) == {"1.0"}
        assert names(client) == ["same"]
        assert sorted(codes(gate_report(client), "error")) == ["package-version", "python-version"]
        assert compare_cluster(client, head, quick=True).findings == ()  # the nanny's own variables do not count
    heard = dict(str(warning.message).partition(" out:\n")[::2] for warning in warnings)
    assert "error[package-version]" in heard["envkit kept the Dask worker other"]
    assert "error[python-version]" in heard["envkit kept the Dask worker newer"]


@pytest.mark.filterwarnings("ignore:envkit kept")
def test_the_gate_closes_workers_already_there_and_can_be_replaced_or_removed(cluster, head):
    with cluster.client() as client:
        cluster.add_worker("same")
        other = cluster.add_worker("other")
        client.wait_for_workers(2, timeout=120)
        assert install_gate(client, head, ignore=["package-version"]).ok
        assert names(client) == ["other", "same"]
        assert codes(install_gate(client, head), "error") == ["package-version"]
        assert other.wait(60) == 0
        assert client.submit(eval, TINY, {}).result(60) == "1.0"

        pins = "".join(f"{name}=={package['version']}\n" for name, package in head.identity["packages"].items())
        Path("pins.txt").write_text(pins)
        assert install_gate(client, "pins.txt", quick=True).ok  # a lock needs more of envkit's code there
        assert names(client) == ["same"]

        remove_gate(client)
        cluster.add_worker("let-in", "other")
        client.wait_for_workers(2, timeout=120)
        assert client.submit(eval, TINY, {}, workers=["let-in"], pure=False).result(60) == "2.0"
        with pytest.raises(EnvkitError, match="no gate"):
            gate_report(client)


def test_the_recipe_admits_workers_like_the_client_that_have_no_envkit(cluster, pythons):
    cluster.add_worker("same")
    cluster.add_worker("other")
    with cluster.client() as client:
        client.wait_for_workers(2, timeout=120)
    command = [pythons["client"], EXAMPLES / "dask_gate.py", cluster.address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout.startswith("6\n"), result.stdout + result.stderr
    assert "error[package-version]" in result.stdout
    assert result.stdout.endswith("the gate has kept out other\n")
    assert "UserWarning: envkit kept the Dask worker other out" in result.stderr
    assert "package-missing" not in result.stdout

    script = "import sys, distributed as d; from envkit.integrations.dask import *; client = d.Client(sys.argv[1]);"
    script += "print(compare_cluster(client, quick=True).ok, install_gate(client, quick=True, strict=True))"
    result = subprocess.run([pythons["client"], "-c", script, cluster.address], capture_output=True, text=True)
    assert (result.stdout[:5], "error[package-missing]" in result.stdout) == ("True ", True), result.stderr
