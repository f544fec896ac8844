"""Working with a lock: sending it elsewhere, trying a change, moving one pin, and asking why."""

import json
import shutil
from pathlib import Path

import pytest

from envkit import InputError, Lock, ensure_env, resolve, why
from tests.conda.conftest import entry, write_lock
from tests.support.machine import codes, envkit
from tests.support.packages import make_wheel


def paths(lock="pylock.toml"):
    return {one.name: (one.archive or one.wheels[0]).path for one in Lock.read(lock).pylock.packages}


def test_paths_stay_absolute_or_relative_as_they_were_written(tmp_path, monkeypatch):
    shared, lone = make_wheel(tmp_path / "site" / "wheels", "shared"), make_wheel(tmp_path / "site", "lone")
    make_wheel(tmp_path / "project" / "vendor", "near")
    monkeypatch.chdir("project")
    Path("r.in").write_text(f"shared\nnear\n{lone}\n")
    expected = {"shared": str(shared), "lone": str(lone), "near": "vendor/near-1.0-py3-none-any.whl"}
    resolve("r.in", find_links=[shared.parent, "vendor"]).write("pylock.toml")
    assert paths() == expected
    resolve("pylock.toml").write("pylock.toml")
    assert (paths(), Lock.read("pylock.toml").table["find-links"]) == (expected, [str(shared.parent), "vendor"])

    job = shutil.copytree(".", tmp_path / "spool" / "job-17")
    with ensure_env(job / "pylock.toml") as env:
        env.run(["python", "-c", "import shared, near, lone"], check=True)


def test_one_package_moves_to_the_version_named_and_a_dry_run_writes_nothing(index):
    index.add("app", requires=["lib"])
    index.add("lib")
    Path("r.in").write_text("app\n")
    quiet = envkit("lock", "r.in", "-q")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")
    before = Path("pylock.toml").read_text()
    for version in ("2.0", "3.0"):
        index.add("app", version, requires=["lib"])
        index.add("lib", version)

    tried = envkit("lock", "r.in", "-P", "lib==2.0", "--dry-run", "--json")
    assert json.loads(tried.stdout)["changes"] == [{"name": "lib", "old": "1.0", "new": "2.0"}]
    assert Path("pylock.toml").read_text() == before
    moved = resolve("pylock.toml", upgrade_packages=["lib<3"])
    assert (moved.pins, "constraints" in moved.table) == ({"app": ["1.0"], "lib": ["2.0"]}, False)
    with pytest.raises(InputError, match="not a package to upgrade"):
        resolve("pylock.toml", upgrade_packages=["lib=2"])


def test_why_gives_a_chain_through_each_package_that_needs_it(index):
    index.add("app", requires=["web", "text", "plot; extra == 'gui'"], extras=["gui"])
    for name in ("web", "plot"):
        index.add(name, requires=["text"])
    index.add("text")
    chains = [["text"], ["app", "text"], ["app", "web", "text"]]
    assert why("Text", ["app", "text"]).details["chains"] == chains
    resolve(["app", "text"]).write("pylock.toml")
    index.close()
    assert why("text", "pylock.toml").details["chains"] == chains
    assert envkit("why", "web", "pylock.toml").stdout == "app==1.0 -> web==1.0\n"
    assert codes(why("plot", "pylock.toml")) == ["package-missing"]


def test_why_reads_a_conda_lock_and_does_not_guess_where_nothing_is_recorded():
    write_lock(entry("python", "3.11.9", "zlib"), entry("zlib", "1.3"))
    assert str(why("zlib", "conda-lock.yml")) == "python==3.11.9 -> zlib==1.3"
    Path("pins.txt").write_text("app==1\nlib==1\n")
    assert codes(why("lib", Lock.read("pins.txt"))) == ["undetermined"]
