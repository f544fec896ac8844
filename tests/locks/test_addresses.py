"""Installing a lock that names files or hashes, and gives no addresses."""

import shutil
from pathlib import Path

import pytest

from envkit import EnvkitError, bundle, compare, ensure_env, explain
from tests.locks.foreign import pipenv_entry, poetry_entry, write_pipenv_lock, write_poetry_lock
from tests.support.machine import codes


def poetry(public, private):
    return write_poetry_lock(poetry_entry(public, "lib"), poetry_entry(private, "own", source="Our-Index"))


def pipenv(public, private):
    packages = pipenv_entry(public, "lib") | pipenv_entry(private, "own", index="Our-Index")
    return write_pipenv_lock(packages, sources={"first": public.url, "Our-Index": private.url})


both = pytest.mark.parametrize("make", [poetry, pipenv])


@pytest.fixture
def private(index, make_index):
    """Each index has a namesake of the other's package."""
    private = make_index()
    for one, word in ((index, "public"), (private, "private")):
        for name in ("lib", "own"):
            one.add(name, files={f"{name}/side.py": f"print({word!r})"})
    return private


def refusal(lock, **options):
    with pytest.raises(EnvkitError) as caught:
        ensure_env(lock, **options)
    return caught.value.report


@both
def test_each_package_comes_from_its_own_index_and_is_reused_offline(index, private, make):
    lock = make(index, private)
    with ensure_env(lock, extra_index_url=private.url) as env:
        assert env.run(["python", "-c", "import lib.side, own.side"], capture_output=True).stdout.split() == [
            b"public",
            b"private",
        ]
        assert compare(lock, env).ok
    assert not [path for path in index.requests if "own" in path] + [path for path in private.requests if "lib" in path]
    bundle(lock, "job.envkit")
    index.close()
    private.close()
    Path("elsewhere").mkdir()
    with ensure_env(shutil.copy(lock, "elsewhere/copy.lock"), extra_index_url=private.url) as again:
        assert (again.path, again.origin) == (env.path, "reused")
    with ensure_env("job.envkit", store="other-store") as unpacked:
        assert compare(lock, unpacked).ok


def test_a_namesake_is_no_stand_in_even_with_the_same_file(index, private):
    lock = poetry(index, private)
    index.publish("own", Path(shutil.copy(private.folder / "own-1.0-py3-none-any.whl", index.folder)))
    del private.projects["own"]
    report = refusal(lock)
    assert (codes(report), report.findings[0].subject) == (["no-such-version"], "own")
    assert not [path for path in index.requests if "own" in path]


@pytest.mark.parametrize(("make", "listed"), [(poetry, True), (pipenv, True), (poetry, False)])
def test_a_changed_file_is_refused(index, private, make, listed):
    lock = make(index, private)
    if listed:
        private.add("own", files={"own/other.py": ""})
    else:
        private.faults["own-1.0"] = "corrupt"
    assert codes(refusal(lock)) == ["hash-mismatch"]


def test_a_folder_of_the_same_files_serves_with_no_index(index, private):
    lock = pipenv(index, private)
    Path("wheels").mkdir()
    shutil.copy(index.folder / "lib-1.0-py3-none-any.whl", "wheels")
    assert codes(refusal(lock, no_index=True, find_links="wheels")) == ["no-such-version"]
    shutil.copy(private.folder / "own-1.0-py3-none-any.whl", "wheels")
    ensure_env(lock, no_index=True, find_links="wheels").close()
    assert index.requests + private.requests == []


@both
@pytest.mark.integration
def test_logins_come_from_variables_and_reach_no_file(index, private, make, monkeypatch, tmp_path):
    private.login = ("me", "sesame-sesame")
    lock = Path(make(index, private))
    lock.write_text(lock.read_text().replace(private.url, private.url.replace("//", "//me:${PASSWORD}@")))
    monkeypatch.setenv("PASSWORD", "sesame-sesame")
    if make is poetry:
        monkeypatch.setenv("POETRY_HTTP_BASIC_OUR_INDEX_USERNAME", "me")
        monkeypatch.setenv("POETRY_HTTP_BASIC_OUR_INDEX_PASSWORD", "sesame-sesame")
    ensure_env(lock).close()
    assert not [path for path in Path.home().rglob("*") if path.is_file() and b"sesame-sesame" in path.read_bytes()]


@pytest.mark.integration
def test_hashes_choose_among_the_files_of_an_index_that_lists_none(index):
    index.add("lib", tag="py2.py3-none-any")
    lock = write_pipenv_lock(pipenv_entry(index, "lib"))
    index.add("lib", tag="py311-none-any")  # a better fit, which came after the lock
    for file in index.projects["lib"].values():
        file["hashes"] = {}
    assert explain(lock).ok
    with ensure_env(lock) as env:
        assert "py2.py3" in next(env.path.glob("lib/*/site-packages/lib-*/WHEEL")).read_text()


def test_only_the_first_source_is_searched_unless_the_pipfile_says_so(index, private):
    private.add("deep")
    lock = write_pipenv_lock(pipenv_entry(private, "deep"), sources={"a": index.url, "b": private.url})
    assert codes(explain(lock)) == ["no-such-version"]
    Path("Pipfile").write_text("[pipenv]\ninstall_search_all_sources = true\n")
    assert explain(lock).ok


def test_a_package_that_pipenv_builds_is_built(index):
    index.add("lib")
    index.add("lib", sdist=True)
    assert codes(explain(write_pipenv_lock(pipenv_entry(index, "lib")))) == []
    assert codes(explain(write_pipenv_lock(pipenv_entry(index, "lib", no_binary=True)))) == ["source-build"]
