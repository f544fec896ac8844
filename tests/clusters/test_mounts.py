"""One store on two real mounts, each at the same path in a namespace that stands for a node."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.environments.helpers import pause, wait_for, write
from tests.support.machine import require
from tests.support.nodes import Daemons, free_port, listens
from tests.support.packages import make_wheel
from tests.support.sshd import SshHosts

pytestmark = pytest.mark.integration

_BRICK = """\
volume disk
  type storage/posix
  option directory {disk}
  option volume-id 00000000-0000-0000-0000-000000000001
  option reserve 0
end-volume
volume locks
  type features/locks
  subvolumes disk
end-volume
volume brick
  type performance/io-threads
  subvolumes locks
end-volume
volume server
  type protocol/server
  option transport-type tcp
  option transport.socket.bind-address 127.0.0.1
  option transport.socket.listen-port {port}
  option auth.addr.brick.allow *
  option auth-path brick
  subvolumes brick
end-volume
"""
_CLIENT = """\
volume client
  type protocol/client
  option transport-type tcp
  option remote-host 127.0.0.1
  option remote-port {port}
  option remote-subvolume brick
end-volume
"""


def sshfs(folder, disk):
    require(shutil.which("sshfs"), "sshfs is not installed")
    hosts = SshHosts(folder)
    hosts.add("server")
    server = ["-o", "sftp_server=/usr/lib/openssh/sftp-server"]
    if b"no_contain_symlinks" in subprocess.run(["sshfs", "-h"], capture_output=True, check=False).stdout:
        server += ["-o", "no_contain_symlinks"]  # a venv's python is a link that leads out of the mount
    return hosts, lambda point: ["sshfs", "-f", "-F", hosts.config, *server, f"server:{disk}", point]


def glusterfs(folder, disk):
    require(shutil.which("glusterfsd"), "glusterfs-server is not installed")
    daemons, port = Daemons(folder), free_port()
    os.setxattr(disk, "trusted.glusterfs.volume-id", bytes(15) + b"\1")
    (folder / "brick.vol").write_text(_BRICK.format(disk=disk, port=port))
    (folder / "client.vol").write_text(_CLIENT.format(port=port))
    daemons.start("brick", "glusterfsd", "-N", "-f", folder / "brick.vol", "-l", "/dev/stderr", env=os.environ)
    daemons.wait_for(lambda: listens(port))
    return daemons, lambda point: ["glusterfs", "-N", "-f", folder / "client.vol", "-l", "/dev/stderr", point]


@pytest.fixture(params=[sshfs, glusterfs])
def nodes(request, loopback_only, tmp_path):
    """Commands that run envkit on the nodes `a` and `b`, and on the file server."""
    require(os.path.exists("/dev/fuse"), "there is no FUSE")
    for name in ("daemons", "disk", "a", "b", "store"):
        os.mkdir(name)
    make_wheel("wheels", "alpha")
    write("requirements.txt", "--no-index\n--find-links wheels\nalpha\n")
    daemons, mount = request.param(tmp_path / "daemons", tmp_path / "disk")
    with daemons:
        for name in "ab":
            daemons.start(name, *mount(tmp_path / name), env=os.environ)
            daemons.wait_for(lambda name=name: os.path.ismount(name))
        enter = 'hostname "$0"; mount --bind "$0" store; ENVKIT_STORE=store exec "$@"'
        yield lambda node, *words: ["unshare", "-mu", "sh", "-ec", enter, node, sys.executable, "-m", "envkit", *words]
        subprocess.run(["umount", "-l", "a", "b"], check=True)


def answer(command):
    result = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_a_prune_on_one_node_spares_a_job_on_another(nodes):
    answer(nodes("a", "ensure", "requirements.txt"))
    wait_for(lambda: [entry["in_use"] for entry in answer(nodes("b", "list"))] == [False])  # which b now has cached
    job = pause("started", "resume") + "import alpha"
    with subprocess.Popen(nodes("a", "run", "requirements.txt", "--", "python", "-c", job)) as running:
        try:
            wait_for(Path("started").exists)
            assert answer(nodes("b", "prune", "--all")) == []
            assert [entry["in_use"] for entry in answer(nodes("b", "list"))] == [True]
            if soft := os.path.exists("disk/v1/soft-locks"):
                assert answer(nodes("disk", "prune", "--all")) == []
        finally:
            Path("resume").touch()
    assert running.returncode == 0
    assert soft == os.path.exists("daemons/ssh_config")
    wait_for(lambda: answer(nodes("b", "prune", "--all")), 60)
    assert not list(Path("disk").glob("v1/entries/*/0"))


def test_nodes_that_start_at_once_build_once(nodes):
    commands = [nodes(node, "ensure", "requirements.txt", "--json") for node in "abab"]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    results = [json.loads(process.communicate()[0]) for process in started]
    assert sorted(result["origin"] for result in results) == ["built", "reused", "reused", "reused"]
    assert len({result["path"] for result in results}) == 1
