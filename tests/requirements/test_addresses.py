import hashlib
import json
import os
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

import envkit as library
from envkit import EnvkitError, Fingerprint, InputError, Lock, UndeterminedError, ensure_env, read_spec
from tests.support.machine import codes, envkit


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        data = self.server.files.get(self.path.partition("?")[0], 404)
        if isinstance(data, int):
            return self.reply(data)
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        return self.reply(304) if self.headers["If-None-Match"] == tag else self.reply(200, data, tag)

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if isinstance(status := self.server.files.get(self.path), int):
            return self.reply(status)
        self.server.files[self.path.partition("?")[0]] = data
        return self.reply(200)

    def reply(self, status, body=b"", tag=""):
        self.server.statuses.append(status)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": tag, "Location": "/login"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(monkeypatch, tmp_path_factory, isolated_settings):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := tmp_path_factory.mktemp("tls") / "ca.pem")
    monkeypatch.setenv("PIP_CERT", str(bundle))
    monkeypatch.setenv("PIP_RETRIES", "0")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.files, server.statuses, server.url = {}, [], f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "-r ../common.txt\n"),
        ("pyproject.toml", '[project]\nname = "mine"\nversion = "1"\ndependencies = ["left"]\n'),
        ("job.py", '# /// script\n# dependencies = ["left"]\n# ///\n'),
        ("Pipfile", '[packages]\nleft = "*"\n'),
        ("environment.yml", "dependencies:\n- python\n- pip:\n  - left\n"),
    ],
)
def test_a_spec_is_read_from_its_address_and_not_from_its_namesake_here(site, name, text):
    site.files |= {f"/job/{name}": text.encode(), "/common.txt": "left\n".encode("utf-16")}
    Path(name).write_text(text.replace("left", "local").replace("-r ../common.txt", "local"))
    spec = read_spec(f"{site.url}/job/{name}?version=2")
    assert ([one.name for one in spec.requirements], spec.findings) == (["left"], ())


def test_a_change_at_the_address_is_seen_and_its_secrets_are_not_kept(site, index):
    index.add("left")
    index.add("left", "2.0")
    address = f"{site.url}/requirements.txt?token=hunter2hunter2".replace("://", "://me:hunter2@")
    site.files["/requirements.txt"] = f"-i {index.url.replace('://', '://me:hunter2@')}\nleft==1.0\n".encode()
    assert [ensure_env(address).origin for _ in range(2)] == ["built", "reused"]
    site.files["/requirements.txt"] = b"left==2.0\n"
    assert ensure_env(address).fingerprint().identity["packages"]["left"]["version"] == "2.0"
    kept = [path for path in Path.home().rglob("*") if path.is_file() and not path.is_symlink()]
    assert not [path for path in kept if b"hunter2" in path.read_bytes()]
    site.files["/requirements.txt"] = b"left 2\n"
    with pytest.raises(InputError, match=r"requirements\.txt:1") as refusal:
        ensure_env(address)
    assert "hunter2" not in json.dumps(refusal.value.report.to_dict())


def test_locks_and_fingerprints(site, index):
    index.add("left")
    site.files["/requirements.txt"] = b"left\n"
    lock = library.resolve(f"{site.url}/requirements.txt")
    assert lock.sources == ()
    site.files["/pylock.toml"] = lock.dumps().encode()
    assert list(Lock.read(f"{site.url}/pylock.toml").versions) == ["left"]
    env = ensure_env(f"{site.url}/pylock.toml")
    env.fingerprint().write(f"{site.url}/head")
    assert Fingerprint.read(f"{site.url}/head").digest == env.fingerprint().digest
    assert library.compare(f"{site.url}/pylock.toml", f"{site.url}/head").ok
    assert ensure_env(lock, python=f"{site.url}/head").path == env.path
    assert codes(library.compare(f"{site.url}/head", ensure_env([])), "error") == ["package-missing"]


def test_explain_takes_an_address_for_a_spec_and_not_for_a_package(site, index):
    site.files["/requirements.txt"] = b"absent\n"
    assert "error[no-such-project]" in envkit("explain", f"{site.url}/requirements.txt?version=2").stdout


@pytest.mark.parametrize("name", ["job.sh", "env.tar.gz"])
def test_a_pack_is_the_same_at_an_address(site, name):
    library.pack([], f"{site.url}/v1.2/{name}?signature=hunter2")
    assert site.files[f"/v1.2/{name}"] == library.pack([], name).read_bytes()


@pytest.mark.integration
def test_a_bundle_is_downloaded_again_only_when_it_has_changed(site, index):
    index.add("left")
    index.add("right")
    address = f"{site.url}/job?signature=hunter2"
    Path("requirements.txt").write_text("left\n")
    assert envkit("bundle", "requirements.txt", "-o", address).stdout == f"{site.url}/job?signature=****\n"
    assert [ensure_env(address).origin, ensure_env(address + "x").origin] == ["built", "reused"]
    assert ensure_env(address, offline=True).origin == "reused"
    assert site.statuses == [200, 200, 304]
    library.bundle(["right"], address)
    assert list(ensure_env(address).fingerprint().identity["packages"]) == ["right"]
    library.prune(all=True)
    assert not os.listdir(Path(os.environ["ENVKIT_STORE"], "v1", "downloads"))


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (404, InputError, "no such file"),
        (403, UndeterminedError, "index-forbidden"),
        (503, UndeterminedError, "index-error"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", InputError, "a web page"),
        (b"#" * 10_000_001, InputError, "limit of 10 MB"),
    ],
    ids=["absent", "forbidden", "down", "page", "large"],
)
def test_no_file_differs_from_no_answer(site, answer, error, words):
    site.files["/requirements.txt"] = answer
    with pytest.raises(error, match=words):
        ensure_env(f"{site.url}/requirements.txt")


@pytest.mark.parametrize("status", [302, 403])
def test_an_upload_that_was_not_taken_is_an_error(site, status):
    site.files |= {"/job.envkit": status, "/login": b"Sign in"}
    with pytest.raises(UndeterminedError, match=str(status)):
        library.bundle([], f"{site.url}/job.envkit")


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("ftp://example.org/a.txt", "not supported"),
        ("s3://bucket", "s3://BUCKET/KEY"),
        ("s3://me:hunter2/hunter2@bucket/a.txt", "with no login"),
        ("s3://bucket/a.txt", r"envkit\[s3\]"),
    ],
)
def test_an_address_that_cannot_be_used(address, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(EnvkitError, match=words) as refusal:
        ensure_env(address)
    assert "hunter2" not in str(refusal.value)
