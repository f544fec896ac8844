"""What envkit shares with uv's cache, and what it must not."""

import fcntl
import os
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import resolve
from envkit._index import local_files
from envkit._store.detaching import can_clone
from envkit._store.inventory import Inventory
from tests.environments.helpers import ensured, output, refusal, site, write
from tests.support.machine import require


def uv_installs(index, name):
    command = [find_uv_bin(), "pip", "install", "-q", "--target", "by-uv", "--link-mode", "copy", "-i", index.url, name]
    subprocess.run(command, check=True)


def copies(module):
    """The cache of each unpacked copy."""
    caches = Path.home() / ".cache"
    return [path.relative_to(caches).parts[0] for path in caches.glob(f"**/archive-v*/*/{module}/__init__.py")]


@pytest.mark.parametrize(("budget", "cache_of_the_rest"), [("", "uv"), ("1GB", "envkit")])
def test_a_wheel_that_uv_has_is_not_fetched_or_kept_again(index, monkeypatch, budget, cache_of_the_rest):
    alpha, _ = index.add("alpha"), index.add("beta")
    lock = resolve(["alpha", "beta"])
    uv_installs(index, "alpha")
    alpha.unlink()
    monkeypatch.setenv("ENVKIT_MAX_SIZE", budget)
    for store in ("one", "two"):
        env = ensured(lock, store=store)
    assert (copies("alpha"), copies("beta")) == (["uv"], [cache_of_the_rest])
    assert [path for path in site(env).rglob("*.py") if path.stat().st_nlink > 1] == []


@pytest.mark.integration
@pytest.mark.parametrize("version", ["1.0", "1.0+cpu"])
def test_another_file_of_the_same_name_in_uvs_cache_is_not_taken(index, version):
    index.add("alpha", version, files={"alpha/__init__.py": "value = 'old'"})
    uv_installs(index, "alpha")
    wheel = index.add("alpha", version, files={"alpha/__init__.py": "value = 'new'"})
    lock = resolve(["alpha"])
    assert output(ensured(lock), "import alpha; print(alpha.value)") == "new"
    (locked,) = lock.pylock.packages[0].wheels
    write("pylock.toml", lock.dumps().replace(locked.hashes["sha256"], "0" * 64))
    assert (refusal("pylock.toml").code, wheel.exists()) == ("hash-mismatch", True)


@pytest.fixture
def xfs(tmp_path):
    require(os.geteuid() == 0 and shutil.which("mkfs.xfs"), "this needs root and mkfs.xfs")
    with open("disk", "wb") as disk:
        disk.truncate(400_000_000)
    os.mkdir("xfs")
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", "disk"], check=True)
    require(not subprocess.run(["mount", "-o", "loop", "disk", "xfs"], check=False).returncode, "XFS does not mount")
    yield tmp_path / "xfs"
    subprocess.run(["umount", "xfs"], check=True)
    os.unlink("disk")


def shares_its_blocks(path):
    fiemap, flush, shared = 0xC020660B, 1, 0x2000
    with open(path, "rb") as file:
        answer = fcntl.ioctl(file, fiemap, struct.pack("QQIIII", 0, 2**40, flush, 0, 1, 0) + bytes(56))
    return bool(struct.unpack_from("I", answer, 32 + 40)[0] & shared)


@pytest.mark.trial
def test_files_are_cloned_where_the_file_system_can(index, xfs, monkeypatch):
    index.add("alpha", files={"alpha/data.bin": "x" * 1_000_000})
    monkeypatch.setenv("UV_CACHE_DIR", str(xfs / "uv"))
    data = site(ensured(["alpha"], store=xfs / "store")) / "alpha/data.bin"
    assert (can_clone(str(xfs)), shares_its_blocks(data), data.stat().st_nlink) == (True, True, 1)
    data.write_text("edited")
    assert next(xfs.glob("uv/archive-v*/*/alpha/data.bin")).stat().st_size == 1_000_000


def test_a_local_wheel_is_hashed_once_and_again_after_any_write(monkeypatch):
    monkeypatch.setattr(local_files, "_SETTLED_SECONDS", 0)
    path, reads = Path(write("wheel", "one")), []

    def read():
        return local_files.remembered("text", path, lambda: reads.append(1) or path.read_text())

    assert (read(), read(), len(reads)) == ("one", "one", 1)
    before = path.stat()
    time.sleep(0.01)
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read() == "two"


def test_a_detached_file_keeps_its_bytes_and_mode_and_is_its_own():
    os.mkdir("env")
    for name, size, mode in (("empty", 0, 0o444), ("program", 600_000, 0o777)):
        Path(name).write_bytes(os.urandom(size))
        os.chmod(name, mode)
        os.link(name, f"env/{name}")
    linked, detached = Inventory.take("env"), Inventory.take("env", detach=True)
    assert detached.contents == linked.contents == Inventory.take("env").contents
    assert detached.stamps == Inventory.take("env").stamps
    statuses = [os.stat(f"env/{name}") for name in ("empty", "program")]
    assert [(status.st_nlink, status.st_mode & 0o777) for status in statuses] == [(1, 0o444), (1, 0o777)]
