"""Which locks a store gets, and what they do under forks and kills."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from envkit import EnvkitError, list_envs, prune
from envkit._store import locking, mounts
from envkit._store.entries import Slot
from envkit._store.locking import Deadline
from envkit._store.store import Store
from tests.environments.helpers import wait_for
from tests.store.test_store import is_sound, obtain

ROOT = "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"


@pytest.mark.parametrize(
    ("file_system", "local"),
    [
        ("nfs4 head:/x rw,vers=4.2,local_lock=none", False),
        ("nfs head:/x rw,vers=3,nolock,local_lock=all", True),
        ("nfs4 head:/x rw,local_lock=flock", True),
        ("nfs4 head:/x rw,local_lock=posix", False),
        ("lustre 192.0.2.1@tcp:/x rw,flock,lazystatfs", False),
        ("lustre 192.0.2.1@tcp:/x rw,localflock", True),
        ("fuse.sshfs head:/x rw,user_id=0", True),
        ("fuse.glusterfs head:/x rw", False),
        ("fuseblk /dev/sdb1 rw", False),
        ("tmpfs tmpfs rw", False),
    ],
)
def test_the_mount_tells_whether_locks_are_local(file_system, local, tmp_path, monkeypatch):
    covered = f"30 21 0:40 / {tmp_path}/the\\040disk rw - fuse.sshfs old:/ rw\n"
    Path("table").write_text(f"{ROOT}{covered}31 21 0:41 / {tmp_path}/the\\040disk rw master:2 - {file_system}\n")
    monkeypatch.setattr(mounts, "_TABLE", "table")
    os.symlink("the disk/deep", "link")
    assert mounts.locks_are_local("the disk/store") == mounts.locks_are_local("link/store") == local
    assert not mounts.locks_are_local("the disk2/store")


@pytest.fixture(params=["flock", "soft"])
def kind(request, isolated_settings):
    if request.param == "soft":
        request.getfixturevalue("soft")


@pytest.fixture
def soft(isolated_settings):
    os.makedirs(Store().own())
    Path(Store().own("soft-locks")).touch()


def claims():
    return list(Path(Store().own()).rglob("*+*"))


def test_a_fork_during_a_prune_holds_nothing(kind, monkeypatch):
    obtain()
    children, clear, lock = [], Slot.clear, locking._lock

    def forking(then):
        def fork(*arguments, **options):
            then(*arguments, **options)
            children.append(os.fork())
            if not children[-1]:
                time.sleep(600)
                os._exit(0)

        return fork

    try:
        with monkeypatch.context() as patch:
            patch.setattr(Slot, "clear", forking(clear))
            patch.setattr(locking, "_lock", forking(lock))
            assert len(prune(all=True)) == 1
        assert len(children) == 5  # listing, locking, clearing, and the removal of two lock files
        assert obtain(deadline=Deadline(60)).path.endswith("0")
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def test_a_prune_that_is_stuck_holds_no_call_past_its_limit():
    entry = obtain()
    with Store().locks.if_free(entry.slot.lease):
        with pytest.raises(EnvkitError, match="timed-out"):
            Store(deadline=Deadline(0.1)).find("key", "stat")
        entry.slot.retire()
        assert not is_sound()


def test_a_soft_lease_lasts_as_long_as_any_copy(soft):
    entry = obtain(hold=True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=entry.leases):
        entry.close()
        assert (len(claims()), prune(all=True)) == (1, [])
    wait_for(lambda: not claims())
    wait_for(lambda: prune(all=True))


def test_a_claim_from_another_machine_holds_until_it_expires(soft):
    claim = Path(obtain().path).with_name("shared+0.lease+00000000+4000000+abcd")
    claim.touch()
    assert ([entry.in_use for entry in list_envs()], prune(all=True)) == ([True], [])
    os.utime(claim, (0, time.time() - 3700))
    assert (len(prune(all=True)), claims()) == (1, [])


def test_the_claim_of_a_killed_keeper_ends_at_once_on_its_own_machine(soft):
    entry = obtain(hold=True)
    os.kill(int(claims()[0].name.split("+")[3]), signal.SIGKILL)
    wait_for(lambda: prune(all=True))
    entry.close()


@pytest.mark.integration
def test_soft_locks_alone_let_one_build_at_a_time(soft, monkeypatch):
    monkeypatch.setattr(locking, "_lock", lambda *_, **__: None)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(entry.built for entry in pool.map(obtain, ["key"] * 3)) == [False, False, True]
    assert not claims()


def test_a_reader_who_can_leave_no_soft_lock_is_still_seen_on_its_own_node(soft, monkeypatch, caplog):
    obtain()
    with monkeypatch.context() as read_only:
        read_only.setattr(os, "access", lambda *_: False)
        entry = Store("mine", shared=Store().root).find("key", "stat")
    assert ("may not see it in use" in caplog.text, claims(), prune(all=True)) == (True, [], [])
    entry.close()
