import errno
import fcntl
import os
import shutil
import time
from pathlib import Path

import platformdirs
import pytest

from envkit import EnvkitError, list_envs, prune
from envkit._store import inventory
from envkit._store.inventory import Inventory
from envkit._store.locking import Deadline
from envkit._store.store import Store


def obtain(key="key", *, size=10, needs=(), hold=False, deadline=None):
    def build(draft):
        Path(draft.path, "package").mkdir(parents=True)
        Path(draft.path, "package/module.py").write_bytes(b"x" * size)
        Path(draft.path, "link").symlink_to("package")
        return Inventory.take(draft.path)

    entry = Store().obtain(key, build, verify="stat", deadline=deadline or Deadline(), details={}, needs=needs)
    if not hold:
        entry.close()
    return entry


def is_sound(verify="stat", key="key", store=None):
    entry = Store(store).find(key, verify)
    if entry:
        entry.close()
    return entry is not None


def edit_in_disguise(root):
    path = root / "package/module.py"
    before = path.stat()
    path.write_bytes(b"y" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def repoint(root):
    (root / "link").unlink()
    (root / "link").symlink_to("/")


def into_a_pipe(root):
    (root / "package/module.py").unlink()
    os.mkfifo(root / "package/module.py")


DAMAGE = {
    "package/module.py was changed": [edit_in_disguise, into_a_pipe, lambda r: (r / "package/module.py").chmod(0o755)],
    "package/module.py was deleted": [lambda root: (root / "package/module.py").unlink()],
    "package/new.py was added": [lambda root: (root / "package/new.py").touch()],
    "empty was added": [lambda root: (root / "empty").mkdir()],
    "package was deleted, with 1 more": [lambda root: shutil.rmtree(root / "package")],
    "link was changed": [repoint],
    "its folder was deleted": [shutil.rmtree],
    "its manifest is unreadable": [
        lambda root: os.truncate(f"{root}.manifest", os.stat(f"{root}.manifest").st_size - 9)
    ],
}


@pytest.mark.parametrize("verify", ["stat", "hash"])
@pytest.mark.parametrize(("words", "damage"), [(words, one) for words, ways in DAMAGE.items() for one in ways])
def test_damage_is_named_and_mended(verify, words, damage, caplog):
    root = Path(obtain().path)
    time.sleep(0.01)  # a kernel's file times may move in steps of a few milliseconds
    damage(root)
    assert not is_sound("hash" if "manifest" in words else verify)
    assert words in caplog.text
    assert obtain().built
    assert (root / "package/module.py").read_bytes() == b"x" * 10


def test_new_times_and_bytecode_are_no_damage_and_are_read_only_once(monkeypatch):
    root = Path(obtain().path)
    (root / "package/__pycache__").mkdir()
    (root / "package/__pycache__/module.pyc").touch()
    os.utime(root / "package/module.py", (1, 1))
    assert is_sound()
    monkeypatch.setattr(inventory, "_examine", None)
    (root / "package/__pycache__/other.pyc").touch()
    assert is_sound()


def test_a_store_restored_at_its_path_is_sound_and_elsewhere_is_not(caplog):
    obtain()
    root = Store().root
    shutil.copytree(root, "copy", symlinks=True)
    assert not is_sound(store="copy")
    assert "it was built at" in caplog.text
    shutil.rmtree(root)
    shutil.copytree("copy", root, symlinks=True)
    os.symlink(root, "alias")
    assert is_sound()
    assert is_sound(store="alias")


def test_prune_by_age_and_size():
    for days, key in enumerate(["new", "middle", "old", "held"]):
        entry = obtain(key, size=1000, hold=key == "held")
        os.utime(entry.slot.lease, (0, time.time() - days * 86400))

    def pruned(**options):
        return [removed.path.parent.name for removed in prune(**options)]

    assert pruned() == []
    assert pruned(older_than="12h", dry_run=True) == ["old", "middle"]
    assert is_sound(key="old")  # which is a use
    assert pruned(max_size="2kB") == ["middle", "new"]
    assert pruned(all=True) == ["old"]
    assert [(listed.size, listed.in_use) for listed in list_envs()] == [(1000, True)]
    assert os.listdir(Store().own("entries")) == ["held"]
    entry.close()


def test_an_entry_is_kept_while_another_needs_it():
    base = obtain("base")
    os.utime(base.slot.lease, (0, 0))
    dependent = obtain("dependent", needs=[base], hold=True)
    assert [listed.in_use for listed in list_envs()] == [True, True]
    dependent.close()
    os.utime(base.slot.lease, (1, 1))
    assert prune(older_than="1d") == []
    assert [removed.path.parent.name for removed in prune(all=True)] == ["dependent", "base"]


def test_an_entry_is_unsound_without_what_it_needs():
    base = obtain("base")
    obtain(needs=[base])
    shutil.rmtree(base.path)
    assert not is_sound()


@pytest.mark.parametrize("options", [{"older_than": "1m"}, {"older_than": -1}, {"max_size": "lots"}])
def test_an_unclear_amount_removes_nothing(options):
    obtain()
    with pytest.raises(EnvkitError, match="write it like"):
        prune(**options)
    assert is_sound()


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
@pytest.mark.integration
def test_a_file_system_without_locks(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    obtain()
    monkeypatch.setattr(fcntl, "flock", refuse)
    held = obtain(hold=True)
    assert (held.built, prune(all=True)) == (False, [])
    held.close()
    with monkeypatch.context() as read_only:
        read_only.setattr(os, "access", lambda *_: False)
        assert Store("mine", shared=Store().root).find("key", "stat")
        with pytest.raises(EnvkitError, match=r"error\[cannot-lock\]"):
            obtain("other")
    assert len(prune(all=True)) == 1


@pytest.mark.parametrize("cache", ["", "/var/cache/me"])
def test_the_default_store_is_in_the_users_cache_folder(monkeypatch, cache):
    monkeypatch.delenv("ENVKIT_STORE")
    monkeypatch.setenv("XDG_CACHE_HOME", cache)
    assert Store().root == platformdirs.user_cache_dir("envkit", appauthor=False)


@pytest.mark.parametrize("name", ["a\nb", "a\rb", "a\tb", "a\udcffb"])
def test_a_store_that_no_script_could_name_is_refused(name, monkeypatch):
    monkeypatch.setenv("ENVKIT_STORE", name)
    with pytest.raises(EnvkitError, match=r"error\[bad-input\].*no script can name"):
        obtain()
    assert not os.listdir()
