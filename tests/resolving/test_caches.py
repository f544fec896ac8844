"""What is fetched once: an unchanged listing, a file with no listed hash, and a server's address."""

import os
import socket
import time
from pathlib import Path

import pytest

from envkit import Target, ensure_env, explain, prune, resolve
from envkit._model.folders import cache_folder
from tests.support.machine import codes


def age_the_listings(seconds):
    for path in Path(cache_folder("index-1")).glob("[0-9a-f]*"):
        os.utime(path, (time.time() - seconds,) * 2)


def unhashed(index, name, **options):
    path = index.add(name, **options)
    index.projects[name][path.name]["hashes"] = {}
    return path


@pytest.mark.parametrize("line", ["lib", "lib==1.0"])
def test_an_unchanged_listing_is_not_sent_again(make_index, line):
    index = make_index(etags=True)
    index.add("lib")
    first = resolve([line], index_url=index.url)
    index.bytes_sent, index.requests = 0, []
    assert resolve([line], index_url=index.url) == first
    assert (index.requests, index.bytes_sent) == (["/simple/lib/"], 0)

    index.add("lib", "1.0+rebuilt")
    assert resolve([line], index_url=index.url).pins == {"lib": ["1.0+rebuilt"]}


def test_explain_asks_again_only_once_the_listing_is_old(make_index):
    index = make_index(etags=True)
    index.add("lib")

    def asked():
        index.bytes_sent, index.requests = 0, []
        assert explain(["lib==1.0"], target=Target(), index_url=index.url).ok
        return index.requests

    assert asked()
    assert asked() == []
    age_the_listings(301)
    assert (asked(), index.bytes_sent) == (["/simple/lib/"], 0)
    assert asked() == []


def test_only_the_listing_that_lacks_a_version_is_asked_for_again(index):
    index.add("lib")
    index.add("other")
    lines = ["lib==2.0", "other==1.0"]
    assert codes(explain(lines, target=Target())) == ["no-such-version"]
    assert index.requests.count("/simple/lib/") == 1
    index.requests.clear()
    assert codes(explain(lines, target=Target())) == ["no-such-version"]
    assert index.requests == ["/simple/lib/"]
    index.add("lib", "2.0")
    assert explain(lines, target=Target()).ok


def test_a_pinned_listing_serves_other_versions_offline(index):
    for version in ("1.0", "2.0"):
        index.add("lib", version)
        resolve([f"lib=={version}"])
    index.close()
    assert resolve(["lib"], offline=True).pins == {"lib": ["2.0"]}
    assert resolve(["lib==1.0"], offline=True).pins == {"lib": ["1.0"]}


def test_a_wheel_with_no_hash_is_downloaded_once_to_be_read_hashed_and_installed(make_index):
    index = make_index(ranges=False)
    size = unhashed(index, "lib", files={"lib/data": os.urandom(100_000)}).stat().st_size
    with ensure_env(["lib"], index_url=index.url) as env:
        assert len([*Path(env.path).glob("lib/*/site-packages/lib/data")]) == 1
    assert size < index.bytes_sent < 2 * size + 1000  # the request for a range is answered in full, and dropped
    assert [path for path in index.requests if path.endswith(".whl")] == ["/files/lib-1.0-py3-none-any.whl"] * 2
    prune(all=True, caches=True)
    assert os.listdir(cache_folder("files-1")) == []


@pytest.mark.parametrize("etags", [True, False])
def test_a_kept_wheel_never_stands_in_for_one_that_has_changed(make_index, etags):
    index = make_index(etags=etags, pep658=True)

    def locked():
        index.bytes_sent = 0
        return resolve(["lib"], index_url=index.url).pylock.packages[0].wheels[0].hashes

    size = unhashed(index, "lib", files={"lib/data": os.urandom(100_000)}).stat().st_size
    first = locked()
    assert (locked(), index.bytes_sent < size) == (first, etags)
    (kept,) = Path(cache_folder("files-1")).glob("*/*.whl")
    kept.write_bytes(b"damaged")
    assert locked() == first
    unhashed(index, "lib", files={"lib/data": b"other"})
    assert locked() != first


def test_many_connections_look_a_name_up_once(index, monkeypatch):
    names, asked, look_up = [f"lib{number}" for number in range(20)], [], socket.getaddrinfo
    for name in names:
        index.add(name)

    def slowly(host, *others):
        asked.append(host)
        time.sleep(0.05)
        return look_up("127.0.0.1", *others)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    assert explain(names, target=Target(), index_url=index.url.replace("127.0.0.1", "localhost")).ok
    assert asked == ["localhost"]
