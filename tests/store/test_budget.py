import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from envkit import InputError, ensure_env, list_envs, prune
from envkit._model.folders import cache_folder
from envkit._store import locking
from envkit._store.caches import mark_used, using_caches
from envkit._store.locking import Deadline
from envkit._store.store import Store
from tests.environments.helpers import ensured, site, version
from tests.store.test_store import obtain
from tests.support.machine import envkit

MEGABYTE = 1_000_000


def cached(name, size, days_ago):
    path = Path(os.path.dirname(cache_folder("builds")), name)
    path.mkdir(parents=True)
    (path / "file").write_bytes(b"x" * size)
    os.utime(path, (0, time.time() - days_ago * 86400))
    return path


def du():
    """What the system says that the store and every cache take, uv's too."""
    return int(subprocess.check_output(["du", "-sk", Path.home()]).split()[0]) * 1024


def specs():
    return [entry.spec for entry in list_envs()]


def test_the_budget_holds_and_spares_what_is_leased(index, monkeypatch, caplog):
    for name in ("a", "b", "c"):
        index.add(name, files={f"{name}.bin": "x" * MEGABYTE})
    monkeypatch.setenv("ENVKIT_MAX_SIZE", "3MB")
    with ensure_env(["a"]) as held:
        for name in ("b", "c"):
            ensured([name])
            assert (specs(), du() <= 3 * MEGABYTE) == ([name, "a"], True)
        (site(held) / "__pycache__").mkdir(exist_ok=True)
        (site(held) / "__pycache__/large.pyc").write_bytes(b"x" * MEGABYTE)
    assert (specs(), du() <= 3 * MEGABYTE) == (["a"], True)

    monkeypatch.setenv("ENVKIT_MAX_SIZE", "1kB")
    assert (ensured(["a"]).origin, specs()) == ("reused", ["a"])
    assert os.listdir(Store().own("requests"))
    assert "more than ENVKIT_MAX_SIZE=1kB" in caplog.text
    assert [entry.spec for entry in prune()] == ["a"]


def test_a_malformed_budget_is_refused_before_any_work(monkeypatch):
    monkeypatch.setenv("ENVKIT_MAX_SIZE", "lots")
    with pytest.raises(InputError, match="ENVKIT_MAX_SIZE='lots': not a size"):
        ensure_env(["absent"])


def test_caches_and_environments_go_in_the_order_of_their_last_use():
    wheel, conda = cached("builds/v1/wheels/source/key", MEGABYTE, 1), cached("conda-1/hash", MEGABYTE, 3)
    listing = cached("index-1/0a", 100_000, 0)
    os.utime(obtain(size=MEGABYTE).slot.lease, (0, time.time() - 2 * 86400))
    sizes = {entry.kind: round(entry.size, -5) for entry in list_envs(caches=True)}
    assert sizes == {"environment": MEGABYTE, "built-wheels": MEGABYTE, "conda-packages": MEGABYTE, "listings": 100_000}
    assert [entry["kind"] for entry in json.loads(envkit("list", "--json").stdout)] == ["environment"]
    assert "(cache: built wheels)" in envkit("list").stdout

    def pruned(**options):
        return [entry.kind for entry in prune(caches=True, **options)]

    assert pruned(older_than="36h", dry_run=True) == ["environment", "conda-packages"]
    assert (pruned(max_size="3.1MB"), listing.exists()) == (["listings"], False)
    assert (pruned(max_size="2.1MB"), conda.exists()) == (["conda-packages"], False)
    assert pruned(max_size="1.1MB") == ["environment"]
    assert (pruned(all=True), wheel.parent.exists()) == (["built-wheels"], False)


def test_a_build_keeps_the_parts_of_the_caches_that_it_uses():
    used, idle = cached("conda-1/used", 1, 5), cached("conda-1/idle", 1, 4)
    with using_caches():
        mark_used(used)
        prune(all=True)
        assert (used.exists(), idle.exists()) == (True, False)
    prune(all=True)
    assert not used.exists()


@pytest.mark.integration
def test_pruning_all_leaves_the_same_few_files_for_any_number_of_specs_and_forgets_no_pin(index, monkeypatch):
    def left(*names):
        for name in names:
            index.add(name, "1.0")
            ensured([name])
        prune(all=True)
        return sorted(Path.home().rglob("*"))

    monkeypatch.setenv("ENVKIT_MAX_SIZE", "1GB")
    assert left("alpha") == left("beta", "gamma")
    index.add("alpha", "2.0")
    assert version(ensured(["alpha"])) == "1.0"
    prune(all=True, pins=True)
    assert version(ensured(["alpha"])) == "2.0"


def test_a_lock_file_that_is_pruned_under_a_waiter_is_not_what_it_holds(monkeypatch):
    store, real = Store(), locking._lock
    path = store.own("locks", "name")

    def pruned_first(*arguments, **options):
        monkeypatch.setattr(locking, "_lock", real)
        prune()
        assert not os.path.exists(path)
        real(*arguments, **options)

    monkeypatch.setattr(locking, "_lock", pruned_first)
    with store.locks.exclusively(path, Deadline()):
        assert store.locks.is_held(path)
