import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envkit import Target, prune, resolve
from envkit._store.store import Store
from envkit.environments.pins import PinMemory
from envkit.formats.reading import load_spec
from tests.environments.helpers import ensured, files_holding, output, refusal, site, version, write
from tests.support.machine import python
from tests.support.packages import make_project, make_wheel


def test_a_reuse_starts_no_process_and_loads_nothing_heavy(index):
    index.add("alpha", requires=["beta"])
    index.add("beta")
    built = ensured(write("requirements.txt", "alpha\n"))
    assert (built.origin, version(built), version(built, "beta")) == ("built", "1.0", "1.0")
    index.close()
    os.mkdir("job")
    program = (
        "import sys; before = set(sys.modules); from envkit import ensure_env\n"
        "env = ensure_env('../requirements.txt'); print(env.origin, env.path, *set(sys.modules) - before)"
    )
    origin, path, *loaded = subprocess.check_output([sys.executable, "-c", program], cwd="job", text=True).split()
    assert (origin, path) == ("reused", str(built.path))
    assert not {"subprocess", "packaging", "dataclasses", "click", "logging", "platformdirs"} & set(loaded)


def test_pins_stay_put_until_a_refresh(index):
    index.add("alpha")
    first = ensured(write("a.txt", "alpha\n"))
    index.add("alpha", "2.0")
    Path("b.txt").write_text("# saved by PowerShell\r\nAlpha\r\n", encoding="utf-16")
    assert ensured("b.txt").path == ensured(["alpha"]).path == first.path
    assert len(prune(all=True)) == 1
    rebuilt = ensured("a.txt")
    assert (rebuilt.origin, version(rebuilt)) == ("built", "1.0")
    assert version(ensured("a.txt", refresh=True)) == "2.0"
    assert version(ensured("b.txt")) == "2.0"


def test_a_refresh_that_fails_keeps_the_old_pins(index):
    index.add("alpha")
    ensured(["alpha"])
    index.add("alpha", "2.0", files={"alpha/__init__.py": "raise SystemExit(3)"})
    assert refusal(["alpha"], refresh=True, smoke="python -c 'import alpha'").code == "smoke-failed"
    assert version(ensured(["alpha"])) == "1.0"


def test_includes_variables_and_pip_settings_count(index, monkeypatch):
    for number in "1234":
        index.add("alpha", number)
    write("main.txt", "-r more.txt\n")
    write("more.txt", "alpha<2\n")
    assert version(ensured("main.txt")) == "1"
    write("more.txt", "alpha<${LIMIT}\n")
    monkeypatch.setenv("LIMIT", "3")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.path.abspath("pip.conf"))
    assert version(ensured("main.txt")) == "2"
    monkeypatch.setenv("LIMIT", "5")
    assert version(ensured("main.txt")) == "4"
    write("pip.conf", f"[global]\nconstraint = {os.path.abspath(write('site.txt', 'alpha<4'))}\n")
    assert version(ensured("main.txt")) == "3"


def test_a_changed_local_wheel_gives_a_new_environment():
    wheel = make_wheel("wheels", "alpha", files={"alpha/mark.py": "value = 1"})
    options = {"find_links": "wheels", "no_index": True}
    first = ensured(["alpha"], **options)
    before = wheel.stat()
    make_wheel("wheels", "alpha", files={"alpha/mark.py": "value = 2"})
    os.utime(wheel, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = ensured(["alpha"], **options)
    assert [output(env, "from alpha.mark import value; print(value)") for env in (first, second)] == ["1", "2"]
    wheel.unlink()
    assert ensured(["alpha"], **options).path == second.path


@pytest.mark.integration
def test_a_changed_project_gives_a_new_environment_unless_it_is_editable():
    code = make_project("project", "alpha") / "src/alpha/__init__.py"
    copied, editable = ensured(["./project"]), ensured(["-e ./project"])
    write("project/.hidden", "an editor's swap file")
    assert ensured(["./project"]).path == copied.path
    code.write_text("__version__ = 'edited'")
    assert (version(ensured(["./project"])), version(copied)) == ("edited", "1.0")
    assert (ensured(["-e ./project"]).path, version(editable)) == (editable.path, "edited")


def test_a_relative_path_follows_the_working_folder(monkeypatch, tmp_path):
    for number in "12":
        make_wheel(tmp_path / number / "wheels", "alpha", number)
        monkeypatch.chdir(tmp_path / number)
        assert version(ensured(["alpha"], find_links="wheels", no_index=True)) == number


def test_a_lock_is_installed_as_it_is(index):
    index.add("alpha")
    lock = resolve(["alpha"])
    lock.write("pylock.toml")
    index.add("alpha", "2.0")
    env = ensured(lock)
    assert (version(env), ensured("pylock.toml").path) == ("1.0", env.path)
    foreign = resolve(["alpha"], targets=[Target("3.11", "win_amd64")])
    assert refusal(foreign).code == "lock-uncovered"


@pytest.mark.integration
def test_a_lock_brings_its_python_and_heeds_only_binary(index):
    minor = "3.9"
    python(minor)
    index.add("alpha", sdist=True, static_metadata=True)
    lock = resolve(["alpha"], targets=[Target(minor)])
    assert refusal(lock, only_binary=True).code == "source-build"
    assert site(ensured(lock)).parent.name == f"python{minor}"


@pytest.mark.integration
def test_a_private_repository_leaves_no_password_behind(make_index, monkeypatch):
    server = make_index(login=("me", "git-secret"))
    make_project("project", "alpha")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm first"
    publish = 'git clone -q --bare . "$0" && git -C "$0" update-server-info'
    subprocess.run(["sh", "-c", f"{commit} && {publish}", server.folder / "alpha.git"], cwd="project", check=True)
    monkeypatch.setenv("PASS", "git-secret")
    lines = [f"alpha @ git+{server.root.replace('://', '://me:${PASS}@')}/files/alpha.git"]
    ensured(lines)
    prune(all=True)
    shutil.rmtree(Path.home() / ".cache/uv")
    assert version(ensured(lines)) == "1.0"
    assert not files_holding("git-secret", Path.home())


def test_the_name_of_remembered_pins_never_changes():
    spec = load_spec(["Alpha[b,a]>=1,<2; os_name == 'posix'"], index_url="https://me:secret@example.org/simple")
    assert PinMemory(Store(), spec, Target("3.11.7", "manylinux_2_28_x86_64")).name == "3bfc8b8048f808f3afccc8d0"


def test_no_secret_is_stored_and_a_new_token_changes_nothing(make_index, monkeypatch, caplog):
    caplog.set_level("INFO", "envkit")
    index, other = make_index(login=("me", "first-secret")), make_index(login=("me", "first-secret"))
    index.add("alpha")
    direct = other.file_url(other.add("beta"))
    login = "://me:${PASS}@"
    write("r.txt", f"-i {index.url}\nalpha\nbeta @ {direct}?token=${{PASS}}\n".replace("://", login))
    monkeypatch.setenv("PASS", "first-secret")
    first = ensured("r.txt")
    assert "first-secret" not in caplog.text
    assert not files_holding("first-secret", Path.home())
    assert direct in (site(first) / "beta-1.0.dist-info/direct_url.json").read_text()
    assert "RECORD" not in caplog.text
    index.add("alpha", "2.0")
    index.login = other.login = ("me", "second-secret")
    monkeypatch.setenv("PASS", "second-secret")
    prune(all=True)
    assert ensured("r.txt").path == first.path


def test_a_token_written_into_an_address_is_not_stored(index):
    lines = [f"alpha @ {index.file_url(index.add('alpha'))}?token=written-out"]
    first = ensured(lines)
    assert ensured([*lines, "# another request"]).origin == "reused"
    assert not files_holding("written-out", Store().root)
    prune(all=True)
    assert ensured(lines).path == first.path


def test_remembered_pins_whose_file_is_gone_point_to_refresh():
    options = {"find_links": make_wheel("wheels", "alpha").parent, "no_index": True}
    ensured(["alpha"], **options)
    prune(all=True)
    shutil.rmtree(Path.home() / ".cache/uv")
    os.unlink("wheels/alpha-1.0-py3-none-any.whl")
    assert "--refresh" in refusal(["alpha"], **options).fixes[-1]


def test_building_can_be_switched_off(index):
    index.add("alpha")
    assert refusal(["alpha"], build=False).code == "no-environment"
    assert not index.requests
    assert ensured(["alpha"]).path == ensured(["alpha"], build=False).path


def test_install_options(index):
    index.add("alpha")
    plain, linked = ensured(["alpha"]), ensured(["alpha"], hard_links=True, compile_bytecode=True)
    assert [(site(env) / "alpha/__init__.py").stat().st_nlink for env in (plain, linked)] == [1, 2]
    assert [(site(env) / "alpha/__pycache__").exists() for env in (plain, linked)] == [False, True]


@pytest.mark.parametrize("minor", [pytest.param(f"3.{n}", marks=[pytest.mark.integration]) for n in range(7, 14)])
def test_every_python(index, minor):
    python(minor)
    index.add("alpha")
    env = ensured(["alpha"], python=minor)
    assert output(env, "import alpha, sys; print('%d.%d' % sys.version_info[:2])") == minor


@pytest.mark.registry
@pytest.mark.parametrize("minor", ["3.7", "3.12"])
def test_seeding_pip(minor):
    env = ensured([], python=python(minor), seed_pip=True)
    assert str(env.path) in subprocess.check_output([env.path / "bin/pip", "--version"], text=True)
    assert ensured([], python=python(minor), seed_pip=True, verify="hash").origin == "reused"


@pytest.mark.parametrize(
    "options", [{"verify": "yes"}, {"timeout": -1}, {"python": 3.10}, {"smoke": "'open"}, {"smoke": [""]}]
)
def test_bad_arguments(options):
    assert refusal([], **options).code == "bad-input"


def test_unreadable_records_only_cost_time(index):
    index.add("alpha")
    first = ensured(["alpha"])
    for record in Path(Store().own("requests")).iterdir():
        record.write_text("[1, 2")
    shutil.rmtree(f"{first.path}.notes")
    again = ensured(["alpha"])
    assert (again.origin, again.path) == ("reused", first.path)
