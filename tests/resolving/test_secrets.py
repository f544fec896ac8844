"""Hiding a secret changes no meaning, and no secret is left behind."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from envkit import EnvkitError, Lock, capture, check_lock, ensure_env, explain, resolve
from envkit._model.secrets import as_first_stored, redact, storable_url
from envkit.formats.variables import Variables
from tests.support.machine import codes, envkit
from tests.support.packages import make_project, make_sdist, make_wheel

TOKEN = "zq81Kd0PwX7mN4vB2rT6"


def installed(spec, **options):
    """The environment's path, and what its package `b` says of itself."""
    with ensure_env(spec, **options) as env:
        return env.path, next(Path(env.path).rglob("b/__init__.py")).read_text()


def leaks(*outputs):
    """The files that envkit or uv wrote, and the outputs, that hold the token."""
    files = [path for path in (*Path.home().rglob("*"), *Path().glob("pylock*")) if path.is_file()]
    in_files = [path for path in files if not path.is_symlink() and TOKEN.encode() in path.read_bytes()]
    return [*in_files, *(path for path in files if TOKEN in str(path)), *(text for text in outputs if TOKEN in text)]


@pytest.fixture
def builds(serve):
    """A server with one wheel's name, whose content is the build that the path or the query names."""
    wheels = {name: make_wheel(name, "b", files={"b/__init__.py": name}).read_bytes() for name in ("b100", "b101")}

    def answer(path):
        return (404, {}, []) if path.endswith(".metadata") else (200, {}, [wheels[re.search(r"b10\d", path)[0]]])

    return serve(answer).removesuffix("/simple/")


@pytest.mark.parametrize(
    "address", ["${S3_KEY}/{file}", "{file}?token=${S3_KEY}", "{file}?buildKey={value}", "{file}?token={value}"]
)
@pytest.mark.integration
def test_another_path_or_query_is_another_environment(builds, monkeypatch, address):
    for build in ("b100", "b101"):
        monkeypatch.setenv("S3_KEY", f"builds/{build}")
        written = address.replace("{file}", "b-1.0-py3-none-any.whl").replace("{value}", build)
        Path("requirements.txt").write_text(f"b @ {builds}/{written}")
        assert installed("requirements.txt")[1] == build


def test_an_entrys_key_spells_an_address_as_the_first_release_did():
    url = "https://example.org/${DL_TOKEN}/b.zip?private_token=%s&auth=${CI_TOKEN}"
    assert as_first_stored(url % "${GL}") == url % "****"


def test_check_sees_another_query(builds):
    Path("requirements.txt").write_text(f"b @ {builds}/b-1.0-py3-none-any.whl?buildKey=b100")
    resolve("requirements.txt").write("pylock.toml")
    assert check_lock("pylock.toml").ok
    Path("requirements.txt").write_text(f"b @ {builds}/b-1.0-py3-none-any.whl?buildKey=b101")
    assert codes(check_lock("pylock.toml")) == ["lock-stale"]


@pytest.mark.integration
def test_a_commit_is_itself_whatever_a_variable_holds(monkeypatch):
    folder = make_project(Path("b").absolute(), "b")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    for text in ("one", "two"):
        (folder / "src/b/__init__.py").write_text(text)
        for step in (["add", "."], ["commit", "-qm", text]):
            subprocess.run([*git, *step], check=True)
        commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
        monkeypatch.setenv("CACHE_KEY", commit)
        Path("requirements.txt").write_text(f"b @ git+{folder.as_uri()}@{commit}")
        path, content = installed("requirements.txt")
        assert content == text
    assert capture(path).pylock.packages[0].vcs.commit_id == commit


def test_a_new_login_or_token_leaves_the_environment(make_index, monkeypatch):
    index = make_index()
    url = index.file_url(index.add("b")).replace("//", "//robot:${PW}@")
    Path("requirements.txt").write_text(f"b @ {url}?private_token=${{GL}}")
    paths = set()
    for password, token in (("one", "1"), ("two", "1"), ("two", "2")):
        index.login, index.requests = ("robot", password), []
        monkeypatch.setenv("PW", password)
        monkeypatch.setenv("GL", token)
        paths.add(installed("requirements.txt")[0])
        assert bool(index.requests) == ((password, token) != ("two", "1"))
    assert len(paths) == 1


def test_a_password_rewrites_no_address(index, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    url = index.file_url(index.add("pytest-postgresql"))
    lock = resolve(["pytest-postgresql"])
    assert lock.pylock.packages[0].wheels[0].url == url
    # What the first release wrote.
    Path("pylock.toml").write_text(lock.dumps().replace("files/pytest_postgres", "files/pytest_${POSTGRES_PASSWORD}"))
    assert Lock.read("pylock.toml").pylock.packages[0].wheels[0].url == url


def test_an_index_cannot_ask_for_a_variable(index, monkeypatch):
    monkeypatch.setenv("MY_SECRET", TOKEN)
    wheel = index.add("b")
    index.projects["b"][wheel.name]["url"] = f"/${{MY_SECRET}}/{wheel.name}"
    assert not explain(["b"]).ok
    assert TOKEN not in str(index.requests)


@pytest.fixture
def guarded(serve):
    """A server that wants the token somewhere in every address. Its listings' links are absolute."""
    files = {path.name: path.read_bytes() for path in (make_wheel("dist", "b"), make_sdist("dist", "b"))}

    def answer(path):
        name = path.partition("?")[0].rpartition("/")[2]
        if path.endswith("/simple/b/"):
            link = f"{root}/{TOKEN}/files/%s" if TOKEN in path else f"{root}/%s?X-Amz-Date=1&X-Amz-Signature={TOKEN}"
            listed = [{"filename": one, "url": link % one, "hashes": {}} for one in files if one.endswith(".whl")]
            return 200, {"Content-Type": "application/json"}, [json.dumps({"files": listed}).encode()]
        return (200, {}, [files[name]]) if TOKEN in path and name in files else (403, {}, [])

    root = serve(answer).removesuffix("/simple/")
    return root


@pytest.mark.parametrize(
    "line",
    [
        "b @ {root}/b-1.0-py3-none-any.whl?private_token=${GL}",
        "b @ {root}/b-1.0-py3-none-any.whl?X-Amz-Signature=" + TOKEN,
        "b @ {root}/${GL}/b-1.0.tar.gz",
        "-i {root}/${GL}/simple\nb",
        "-i {root}/simple\nb",
    ],
)
@pytest.mark.integration
def test_no_token_is_left_behind(guarded, monkeypatch, line):
    monkeypatch.setenv("GL", TOKEN)
    Path("requirements.txt").write_text(line.replace("{root}", guarded))
    runs = [envkit("lock", "requirements.txt"), envkit("ensure", "pylock.toml")]
    assert [run.returncode for run in runs] == [0, 0], runs[-1].stderr
    assert ("secret-omitted" in runs[0].stdout + runs[0].stderr) == (TOKEN in line)
    assert check_lock("pylock.toml").ok
    installed("requirements.txt", compile_bytecode=True)
    assert leaks(*(run.stdout + run.stderr for run in runs)) == []


def test_a_token_that_the_shell_put_in(guarded, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", TOKEN)
    resolve(["b"], index_url=f"{guarded}/{TOKEN}/simple").write("pylock.toml")
    assert leaks() == []
    monkeypatch.delenv("INDEX_TOKEN")
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("another machine"))
    with pytest.raises(EnvkitError, match="INDEX_TOKEN is not set"):
        ensure_env("pylock.toml")


@pytest.mark.parametrize(
    ("address", "name", "value", "kept"),
    [
        ("example.org/${}/simple", "DEPLOY_TOKEN", "a", True),
        ("example.org/${}/simple", "GL", TOKEN, True),
        ("example.org/whl/${}", "CUDA", "cu128", False),
        ("example.org/${}/b.zip", "VLLM_COMMIT", "0a" * 20, False),
        ("example.org/b.zip?a=${}", "A", "1", True),
        ("example.org/b-${}-py3-none-any.whl", "VERSION_KEY", "1", False),
        ("example.org/${}", "S3_KEY", "builds/b-1.tar.gz", False),
        ("${}/simple", "SECRET_HOST", "example.org", False),
    ],
)
def test_which_variables_stay_in_an_address(monkeypatch, address, name, value, kept):
    monkeypatch.setenv(name, value)
    line = "https://" + address.replace("${}", f"${{{name}}}")
    assert Variables().expand(line) == (line if kept else "https://" + address.replace("${}", value))


@pytest.mark.parametrize(
    ("query", "stored"),
    [
        ("buildKey=b100&ref=main", None),
        ("author=ada", None),
        ("sig=a&v=1", "sig=****&v=1"),
        (f"key={TOKEN[::-1]}", "key=****"),
    ],
)
def test_which_parameters_are_secret(query, stored):
    url = f"https://ada:pw@example.org/b.zip?{query}"
    assert storable_url(url) == redact(url) == f"https://example.org/b.zip?{stored or query}"
