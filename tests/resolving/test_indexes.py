"""Reaching indexes, and telling their failures apart."""

import os
import ssl
from pathlib import Path

import pytest
import trustme
from pip._internal.models.index import PyPI

from envkit import EnvkitError, UndeterminedError, resolve
from envkit._model.indexes import default_index
from tests.support.machine import codes, envkit
from tests.support.packages import make_wheel


@pytest.mark.parametrize("options", [{"as_html": True}, {"pep658": True}, {"ranges": False}, {}])
def test_every_kind_of_index_gives_the_same_pins(make_index, options):
    index = make_index(**options)
    index.add("app", requires=["lib"], files={"app/data": os.urandom(3_000_000)})
    index.add("lib", "1.0")
    index.add("lib", "2.0", requires_python=">=4")
    index.add("lib", "3.0", yanked=True)
    for name in ("lib-x-py3-none-any.whl", "lib-9.0.whl", "lib-9.0.win32.exe", "other-9.0.tar.gz"):
        (index.folder / name).touch()
        index.publish("lib", index.folder / name)
    assert [str(version) for (version,) in resolve(["app"], index_url=index.url).versions.values()] == ["1.0", "1.0"]
    assert (index.bytes_sent < 300_000) == options.get("ranges", True)


def test_a_file_with_no_listed_hash_is_hashed(index):
    index.add("lib")
    (file,) = index.projects["lib"].values()
    hashes, file["hashes"] = file["hashes"], {}
    assert resolve(["lib"]).pylock.packages[0].wheels[0].hashes == hashes


@pytest.mark.parametrize(
    ("fault", "code", "attempts"),
    [
        (500, "index-error", 2),
        (403, "index-forbidden", 1),
        ("stall", "index-timeout", 2),
        ("cut", "download-incomplete", 2),
    ],
)
def test_a_failing_index_is_never_a_missing_package(index, make_index, monkeypatch, fault, code, attempts):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    monkeypatch.setenv("PIP_RETRIES", "1")
    index.add("app", requires=["lib"])
    index.add("lib", "9.0")
    private = make_index()
    private.add("lib")
    private.faults["/simple/lib"] = fault
    with pytest.raises(UndeterminedError) as caught:
        resolve(["app"], extra_index_url=private.url)
    assert codes(caught.value.report) == [code]
    assert private.requests.count("/simple/lib/") == attempts


def test_an_index_that_is_down_gives_status_3(index, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "0")
    index.close()
    Path("requirements.in").write_text("lib\n")
    result = envkit("lock", "requirements.in")
    assert (result.returncode, result.stdout) == (3, "")
    assert "index-unreachable" in result.stderr


def test_a_file_that_is_no_wheel():
    make_wheel("wheels", "lib").write_bytes(b"half a download")
    with pytest.raises(EnvkitError, match="broken-package"):
        resolve(["lib"], find_links="wheels")


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE"])
def test_a_sites_own_certificate_authority(make_index, monkeypatch, tmp_path, variable):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    index = make_index(tls=context)
    index.add("lib")
    with pytest.raises(UndeterminedError, match="tls-failure"):
        resolve(["lib"], index_url=index.url)
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert list(resolve(["lib"], index_url=index.url).versions) == ["lib"]


def test_the_default_index_is_pips():
    assert default_index() == f"{PyPI.simple_url}/"


def test_netrc(make_index):
    index = make_index(login=("robot", "s3cret-value"))
    index.add("lib")
    with pytest.raises(UndeterminedError, match="index-forbidden"):
        resolve(["lib"], index_url=index.url)
    (Path.home() / ".netrc").write_text("machine 127.0.0.1 login robot password s3cret-value\n")
    assert list(resolve(["lib"], index_url=index.url).versions) == ["lib"]


def test_a_proxy_carries_the_requests(make_index, monkeypatch):
    proxy = make_index()
    proxy.add("lib")
    monkeypatch.setenv("http_proxy", proxy.root)
    lock = resolve(["lib"], index_url="http://index.example.org/simple")
    assert lock.pylock.packages[0].wheels[0].url.startswith("http://index.example.org/files/")


def test_credentials_reach_no_file_or_message(make_index, tmp_path):
    index = make_index(login=("robot", "s3cret/value"))
    index.add("lib", sdist=True)
    wheel = index.add("by-url")
    login = "://robot:s3cret%2Fvalue@"
    Path("requirements.in").write_text(f"lib\n{index.file_url(wheel).replace('://', login)}\n")
    locked = envkit("lock", "requirements.in", "-i", index.url.replace("://", login), "--export", "pins.txt")
    index.login = ("robot", "changed")
    refused = envkit("lock", "requirements.in", "-i", index.url.replace("://", login))
    assert (locked.returncode, refused.returncode) == (0, 3)
    assert "s3cret" not in locked.stdout + locked.stderr + refused.stdout + refused.stderr
    written = [path for path in (*tmp_path.iterdir(), *Path.home().rglob("*")) if path.is_file()]
    assert [path.name for path in written if b"s3cret" in path.read_bytes()] == ["requirements.in"]


def test_offline_uses_what_an_earlier_run_cached(index):
    index.add("app", requires=["lib"])
    index.add("lib")
    online = resolve(["app"])
    index.close()
    assert resolve(["app"], offline=True) == online
    with pytest.raises(UndeterminedError, match="offline"):
        resolve(["other"], offline=True)


def test_a_damaged_cache_is_only_a_miss(index):
    index.add("app", requires=["lib"])
    index.add("lib")
    sound = resolve(["app"])
    records = [path for path in (Path.home() / ".cache/envkit").glob("index-*/*") if path.is_file()]
    assert records
    for path in records:
        path.write_bytes(path.read_bytes()[:-12])
    assert resolve(["app"]) == sound
