import json
import subprocess
import sys

import pytest

from envkit import ensure_env
from tests.clusters.recipes import EXAMPLES, errors, search_path
from tests.support.isolation import isolated, require_isolation
from tests.support.machine import REPOSITORY, envkit, python
from tests.support.nodes import clean_variables, make_environment, require_installed
from tests.support.sshd import SshHosts, require_openssh

pytestmark = pytest.mark.integration


def with_launcher(interpreter):
    """Add a `ray` command, as a package called ray would."""
    (info,) = interpreter.parents[1].glob("lib/*/site-packages/ray-*.dist-info")
    (info / "entry_points.txt").write_text("[console_scripts]\nray = ray:main\n")
    with open(info / "RECORD", "a") as record:
        record.write("../../../bin/ray,,\n")
    (interpreter.parent / "ray").write_text("#!/bin/sh\n")
    (interpreter.parent / "ray").chmod(0o755)
    return interpreter


@pytest.fixture(scope="module")
def head(loopback_only, tmp_path_factory):
    return with_launcher(make_environment(tmp_path_factory.mktemp("head") / "it's; $(an) env", tiny="1.0", ray="2.0"))


@pytest.fixture(scope="module")
def hosts(head, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    other_python = python("3.8" if sys.version_info[:2] != (3, 8) else "3.9")
    same = with_launcher(make_environment(folder / "same-env", tiny="1.0", ray="2.0"))
    newer = with_launcher(make_environment(folder / "newer-env", tiny="2.0", ray="2.0"))
    older = with_launcher(make_environment(folder / "older-env", python=other_python, tiny="1.0", ray="2.0"))
    with SshHosts(folder) as hosts:
        home = hosts.add("same", same.parent)
        (home / ".bashrc").write_text("echo 'Welcome {to} the cluster'; cd\n")
        (home / "json.py").write_text("raise SystemExit('not the standard library')\n")
        hosts.add("newer", newer.parent)
        hosts.add("older", older.parent)
        hosts.add("inactive")
        hosts.add("stranger", same.parent, known=False)
        (hosts.add("stuck", same.parent) / ".bashrc").write_text("sleep 100\n")
        yield hosts


def compare(head, hosts, *arguments):
    variables = clean_variables(hosts.folder / "home", PATH=search_path(head.parent, hosts.client_folder()))
    return envkit("compare", head, *arguments, "--json", env=variables)


def test_a_host_with_the_same_packages_matches_whatever_its_shell_prints(head, hosts):
    result = compare(head, hosts, "--ssh", "same")
    assert (result.returncode, json.loads(result.stdout)["findings"]) == (0, [])


def test_each_host_is_named_with_its_own_difference(head, hosts):
    found = errors(compare(head, hosts, "--ssh", "same", "--ssh", "newer", "--ssh", "older", "--ssh", "stranger"))
    assert found.keys() == {"package-version", "python-version", "worker-unreachable"}
    assert "newer" in found["package-version"]
    assert "older" in found["python-version"]
    assert "Host key verification failed" in found["worker-unreachable"]


def test_a_launcher_that_is_installed_but_not_on_the_path_shows(head, hosts):
    result = compare(head, hosts, "--ssh", "inactive", "--worker-python", head)
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["code"]) == (0, "command-not-on-path")
    assert "ray are installed on the worker, but not on its non-interactive PATH" in finding["message"]


def test_a_host_that_hangs_is_unreachable_and_the_rest_are_reported(head, hosts):
    result = compare(head, hosts, "--ssh", "stuck", "--ssh", "same", "--timeout", "6")
    assert (result.returncode, list(errors(result))) == (3, ["worker-unreachable"])
    assert "stuck" in errors(result)["worker-unreachable"]
    assert "same" not in errors(result)["worker-unreachable"]


@pytest.mark.parametrize(("names", "status"), [(["same"], 0), (["same", "newer"], 1), (["same", "stranger"], 3)])
def test_the_recipe(head, hosts, names, status):
    variables = clean_variables(hosts.folder / "home", PATH=search_path(head.parent, hosts.client_folder()))
    result = subprocess.run([EXAMPLES / "ssh-preflight.sh", *names], env=variables, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr


ONE_HOST = """
import pathlib, sys
from envkit.integrations.ssh import compare_hosts
from tests.support.sshd import SshHosts
folder, head, worker = map(pathlib.Path, sys.argv[1:])
with SshHosts(folder) as hosts:
    hosts.add("worker", worker.parent)
    print(compare_hosts(head, ["worker"], config=hosts.config))
"""


@pytest.mark.registry
def test_another_patch_of_python_shows(tmp_path):
    """The two Pythons are fetched out here, where there is a network."""
    require_isolation()
    require_openssh()
    require_installed("py-rattler")
    head, worker = (ensure_env([], python=version, fetch_python=True) for version in ("3.8.6", "3.8.5"))
    command = isolated(sys.executable, "-c", ONE_HOST, tmp_path, head.python, worker.python)
    report = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    first = next(line for line in report.splitlines() if line.startswith("error"))
    assert first.startswith("error[python-patch]") and "3.8.5" in first and "3.8.6" in first, report


def test_doctor_needs_nothing_on_the_hosts(head, hosts):
    variables = clean_variables(hosts.folder / "home", PATH=search_path(head.parent, hosts.client_folder()))
    result = envkit("doctor", "--ssh", "same", "--ssh", "older", "--import", "graphlib", "--json", env=variables)
    report = json.loads(result.stdout)
    assert report["workers"]["same"] == {"imported": ["graphlib", "ray", "tiny"], "failed": []}
    assert report["workers"]["older"]["failed"] == ["graphlib"]
    assert envkit("doctor", head.parents[1], "--ssh", "inactive", env=variables).stdout == "Imported ray and tiny.\n"
