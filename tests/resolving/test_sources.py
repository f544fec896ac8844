"""A package comes from the source that pip would take, whole, or not at all."""

import bz2
import gzip
import hashlib
import json
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trustme

from envkit import EnvkitError, InputError, UndeterminedError, check_lock, ensure_env, explain, resolve
from envkit._index import listings, pages
from envkit._index.tls import SharedContext
from tests.support.machine import codes
from tests.support.packages import make_sdist

SIGN_IN = b'<title>Sign in</title><a href="/terms-2024.html">Terms</a><form><input type="password"></form>'


def pins(spec, **options):
    return {name: str(version) for name, (version,) in resolve(spec, **options).versions.items()}


def pips_pins(*arguments):
    command = [sys.executable, "-m", "pip", "install", "-q", "--dry-run", "--ignore-installed", "--report", "-"]
    report = json.loads(subprocess.run([*command, *arguments], capture_output=True, check=True).stdout)
    return {item["metadata"]["name"]: item["metadata"]["version"] for item in report["install"]}


@pytest.mark.parametrize("option", ["extra_index_url", "find_links"])
def test_a_sign_in_page_lets_no_namesake_win(index, serve, option):
    index.add("lib", "9.0")
    private = serve(lambda path: (200, {}, [SIGN_IN]) if "sso" in path else (302, {"Location": "/sso"}, []))
    with pytest.raises(UndeterminedError, match="sign-in page") as caught:
        resolve(["lib"], **{option: private})
    assert codes(caught.value.report) == ["index-forbidden"]


@pytest.mark.integration
@pytest.mark.parametrize("option", ["extra_index_url", "find_links"])
@pytest.mark.parametrize("page", [b"", b'<h1>Anmelden, um lib zu sehen</h1><a href="/weiter">Weiter</a>'])
def test_a_redirect_to_another_page_lets_no_namesake_win(index, serve, option, page):
    index.add("lib", "9.0")

    def leading_to(where):
        return serve(lambda path: (200, {}, [page]) if "/new" in path else (302, {"Location": where(path)}, []))

    with pytest.raises(UndeterminedError, match="redirects to another page"):
        resolve(["lib"], **{option: leading_to(lambda _: "/new/konto")})
    moved = leading_to(lambda path: f"/new{path.rstrip('/')}/index.html")
    assert pins(["lib"], **{option: moved.rstrip("/") + "/wheels/"}) == {"lib": "9.0"}


@pytest.mark.integration
@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
@pytest.mark.parametrize("line", ["lib==1.0 --hash={0}:{1}", "lib @ {2} --hash={0}:{1}", "{2}#{0}={1}"])
def test_an_archive_with_the_wrong_hash_is_never_run(index, tmp_path, algorithm, line):
    ran = tmp_path / "ran"
    sdist = index.add("lib", sdist=True, on_build=f"open({str(ran)!r}, 'w').close()")
    wrong, right = (hashlib.new(algorithm, data).hexdigest() for data in (b"", sdist.read_bytes()))
    with pytest.raises(EnvkitError) as caught:
        resolve([line.format(algorithm, wrong, index.file_url(sdist))])
    assert (codes(caught.value.report), ran.exists()) == (["hash-mismatch"], False)
    assert pins([line.format(algorithm, right, index.file_url(sdist))]) == {"lib": "1.0"}
    assert ran.exists()


@pytest.mark.parametrize(
    ("page", "error"),
    [
        (b"", None),
        (b"<h1>Links for django-login</h1><form action=refresh></form>", None),
        (b"<title>Django_Login</title>", None),
        (b'<h1>Index of /simple/</h1><a href="../">../</a><a href="#top">top</a>', None),
        (b'<meta name="pypi:repository-version" content="1.4"><p>Nothing yet', None),
        (b'<meta name="pypi:repository-version" content="2.0">', "version 2.0"),
        (b"<p>Please log in to see django-login", pages.SignInPageError),
        (b'<script src="app.js"></script><div id="app"></div>', "another kind"),
        (b'<meta http-equiv="refresh" content="0; url=/auth">', "another kind"),
        (b"<h1>Down for maintenance</h1>", "another kind"),
    ],
)
def test_which_pages_are_an_empty_listing(page, error):
    if error is None:
        assert pages.parse_html(page, "https://example.org/", "django-login").files == []
        return
    with pytest.raises(ValueError, match=error) if isinstance(error, str) else pytest.raises(error):
        pages.parse_html(page, "https://example.org/", "django-login")


def test_all_that_a_link_says_is_read():
    link = 'href="a%2B-1.zip#md5=AB" data-requires-python="&gt;=3" data-upload-time="2020" data-yanked'
    (file,) = pages.parse_html(f'<base href="/files/"><A {link}>'.encode(), "https://example.org/simple/a/").files
    assert (file.filename, file.url) == ("a+-1.zip", "https://example.org/files/a%2B-1.zip")
    assert (file.hashes, file.requires_python, file.uploaded, file.yanked) == ({"md5": "ab"}, ">=3", "2020", "")


@pytest.mark.integration
def test_an_endless_listing_is_cut_off(serve, monkeypatch):
    endless = serve(lambda _: (200, {}, iter(lambda: b" " * 100_000, None)))
    with pytest.raises(UndeterminedError, match=f"limit of {listings.LARGEST_LISTING // 10**6} MB"):
        resolve(["lib"], index_url=endless)
    monkeypatch.setenv("PIP_TIMEOUT", "0.5")
    monkeypatch.setattr("envkit._index.transport._TIMEOUTS_FOR_A_BODY", 1)
    trickle = serve(lambda _: (200, {}, iter(lambda: time.sleep(0.01) or b" " * 10_000, None)))
    with pytest.raises(UndeterminedError, match="still sending"):
        resolve(["lib"], index_url=trickle)


@pytest.mark.parametrize("key", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", '"a b" '])
def test_a_toml_key_has_a_limit(key, part):
    Path("pyproject.toml").write_text(key.format(".".join([part] * 40_000)))
    with pytest.raises(InputError, match="limit of 100 parts"):
        resolve("pyproject.toml")


@pytest.mark.parametrize(("status", "wait"), [(429, 1), (520, 0)])
@pytest.mark.integration
def test_a_passing_fault_is_tried_again_when_the_index_asks(index, serve, status, wait):
    index.add("lib")
    times = []

    def answer(path):
        times.append(time.monotonic())
        return (302, {"Location": index.root + path}, []) if times[1:] else (status, {"Retry-After": wait}, [])

    assert pins(["lib"], index_url=serve(answer)) == {"lib": "1.0"}
    assert times[1] - times[0] >= wait


def test_a_long_wait_is_left_to_the_user(serve):
    with pytest.raises(UndeterminedError, match="try again in 3600 s"):
        resolve(["lib"], index_url=serve(lambda _: (503, {"Retry-After": 3600}, [])))


def test_a_broken_handshake_is_tried_again(make_index, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    alerts = [ssl.ALERT_DESCRIPTION_DECODE_ERROR]
    context.sni_callback = lambda *_: alerts.pop() if alerts else None
    index = make_index(tls=context)
    index.add("lib")
    assert pins(["lib"], index_url=index.url, cert="ca.pem") == {"lib": "1.0"}
    assert not alerts


def test_no_connection_alters_the_shared_tls_context():
    context, hello = SharedContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["altered"])
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="example.org").do_handshake()
    sent = hello.read()
    assert (b"http/1.1" in sent, b"altered" in sent) == (True, False)


def test_an_index_is_passed_over_only_on_request(index, make_index, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "0")
    index.add("app", requires=["lib"])
    index.add("lib", "9.0")
    bucket, dead = make_index(), make_index()
    bucket.add("lib")
    bucket.faults["/simple/app"] = 403
    dead.close()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{bucket.url} {dead.url}")
    with pytest.raises(UndeterminedError, match=f"--ignore-403 {bucket.url}"):
        resolve(["app"])
    monkeypatch.setenv("ENVKIT_IGNORE_403", bucket.url.rstrip("/"))
    with pytest.raises(UndeterminedError, match=f"--skip-index {dead.url}"):
        resolve(["app"])
    monkeypatch.setenv("ENVKIT_SKIP_INDEX", dead.root.removeprefix("http://"))
    assert pins(["app"]) == {"app": "1.0", "lib": "1.0"}


@pytest.mark.integration
def test_a_main_index_in_a_file_drops_the_sites_extra_ones(index, make_index, monkeypatch):
    index.add("lib", "1.0")
    extra = make_index()
    extra.add("lib", "2.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
    Path("requirements.txt").write_text(f"-i {index.url}\nlib\n")
    assert pins("requirements.txt") == pips_pins("-r", "requirements.txt") == {"lib": "1.0"}
    assert pins(["lib"], index_url=index.url) == pips_pins("-i", index.url, "lib") == {"lib": "2.0"}


@pytest.mark.parametrize("limit", ["2021-01-01T00:00:00Z", "P3D"])
@pytest.mark.integration
def test_uploaded_prior_to(index, monkeypatch, limit):
    index.add("lib", "1.0")
    index.add("lib", "2.0", uploaded="2021-01-01T00:00:00Z")
    index.add("lib", "3.0", uploaded=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 86400)))
    monkeypatch.setenv("PIP_UPLOADED_PRIOR_TO", limit)
    assert pins(["lib"]) == pips_pins("lib") == {"lib": "2.0" if limit == "P3D" else "1.0"}


@pytest.mark.parametrize("algorithm", ["md5", "sha512"])
@pytest.mark.parametrize("as_html", [True, False])
def test_a_listed_hash_of_any_kind_is_checked(make_index, algorithm, as_html):
    index = make_index(as_html=as_html)
    wheel = index.add("lib")
    index.projects["lib"][wheel.name]["hashes"] = {algorithm: hashlib.new(algorithm, wheel.read_bytes()).hexdigest()}
    assert pins(["lib"], index_url=index.url) == {"lib": "1.0"}
    index.faults["/files/"] = "corrupt"
    with pytest.raises(EnvkitError, match=f"expected {algorithm}"):
        resolve(["lib"], index_url=index.url)


def test_a_user_in_the_url_has_its_password_in_netrc(make_index):
    index = make_index(login=("robot", "s3cret-value"))
    index.add("lib")
    (Path.home() / ".netrc").write_text("machine 127.0.0.1 login robot password s3cret-value\n")
    assert pins(["lib"], index_url=index.url.replace("//", "//robot@")) == {"lib": "1.0"}
    index.login = ("a-token", "")
    assert pins(["lib"], index_url=index.url.replace("//", "//a-token@")) == {"lib": "1.0"}


@pytest.fixture
def keyring(tmp_path, monkeypatch):
    """A `keyring` command, of the kind that cloud vendors' helpers are, which knows robot's password."""
    program = tmp_path / "bin" / "keyring"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\ncase "$*" in *creds*) echo robot;; *robot) ;; *) exit 1;; esac\necho s3cret-value\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")  # if the package is here too


@pytest.mark.parametrize("user", ["robot@", ""])
@pytest.mark.integration
def test_the_keyring(make_index, keyring, monkeypatch, user):
    index = make_index(login=("robot", "s3cret-value"))
    index.add("lib")
    url = index.url.replace("//", f"//{user}")
    assert pins(["lib"], index_url=url) == {"lib": "1.0"}
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "disabled")
    with pytest.raises(UndeterminedError, match="401"):
        resolve(["lib"], index_url=url)


@pytest.mark.parametrize("user", ["robot@", ""])
@pytest.mark.integration
def test_the_keyring_serves_an_install_too(make_index, keyring, user):
    index = make_index(login=("robot", "s3cret-value"))
    index.add("lib")
    resolve(["lib"], index_url=index.url.replace("//", f"//{user}")).write("pylock.toml")
    with ensure_env("pylock.toml", index_url=index.url.replace("//", f"//{user}")) as env:
        assert list(Path(env.path).rglob("lib-1.0.dist-info"))


@pytest.mark.parametrize("form", ["lib --hash=sha512:{sha512}", "lib @ {url}#sha512={sha512}", "lib @ {url}#md5={md5}"])
def test_a_requirements_hash_of_any_kind_is_checked(index, form):
    wheel = index.add("lib")

    def line(data):
        digests = {name: hashlib.new(name, data).hexdigest() for name in ("md5", "sha512")}
        return form.format(url=index.file_url(wheel), **digests)

    assert pins([line(wheel.read_bytes())]) == {"lib": "1.0"}
    with pytest.raises(EnvkitError, match="hash-mismatch"):
        resolve([line(b"another file")])


@pytest.mark.integration
def test_a_release_in_an_older_kind_of_archive_installs(index):
    packed = make_sdist(index.folder, "old")
    repacked = packed.with_name("old-1.0.tar.bz2")
    repacked.write_bytes(bz2.compress(gzip.decompress(packed.read_bytes())))
    index.publish("old", repacked)
    assert codes(explain(["old==1.0"]), "error") == []
    resolve(["old==1.0"]).write("pylock.toml")
    with ensure_env("pylock.toml") as env:
        assert list(Path(env.path).rglob("old-1.0.dist-info"))


QUARANTINED = {
    "application/json": b'{"files": [], "project-status": {"status": "quarantined", "reason": "malware"}}',
    "text/html": b'<meta name="pypi:project-status" content="quarantined">',
}


@pytest.mark.parametrize("kind", QUARANTINED)
def test_a_quarantined_project_is_not_a_missing_one(index, serve, kind):
    index.add("lib")
    first = serve(lambda _: (200, {"Content-Type": kind}, [QUARANTINED[kind]]))
    (finding,) = explain(["lib"], extra_index_url=first).findings
    assert (finding.code, "is quarantined" in finding.message) == ("no-such-version", True)


def test_a_project_of_eggs_is_not_a_missing_one(index):
    (index.folder / "lib-1.0-py2.7.egg").touch()
    index.publish("lib", index.folder / "lib-1.0-py2.7.egg")
    (finding,) = explain(["lib"]).findings
    assert (finding.code, "lib-1.0-py2.7.egg" in finding.message) == ("no-such-version", True)


def test_check_notices_a_changed_sha512(index):
    digest = hashlib.sha512(index.add("lib").read_bytes()).hexdigest()
    Path("in.txt").write_text(f"lib==1.0 --hash=sha512:{digest}")
    resolve("in.txt").write("pylock.toml")
    assert check_lock("pylock.toml").ok
    with ensure_env("pylock.toml") as env:
        assert list(Path(env.path).rglob("lib-1.0.dist-info"))
    Path("in.txt").write_text(f"lib==1.0 --hash=sha512:{digest[::-1]}")
    assert codes(check_lock("pylock.toml")) == ["lock-stale"]
