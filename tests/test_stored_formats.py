"""What a release stored still opens. The samples are never to be changed: add one for each new format."""

import functools
import hashlib
import json
import shutil
from pathlib import Path

from envkit import Lock, Target, check_lock, ensure_env, list_envs, prune
from envkit._model.options import InstallOptions
from envkit._store.store import Store
from envkit.environments.pins import PinMemory
from envkit.environments.plan import entry_key
from envkit.formats.reading import load_spec
from tests.packs.helpers import probed, unpacked, work
from tests.support.machine import REPOSITORY, python, require

SAMPLES = REPOSITORY / "tests" / "samples"
LINUX = Target("3.11", "manylinux_2_17_x86_64")


def test_a_store_of_format_1_gives_its_pins_and_its_entry():
    store = Store()
    shutil.copytree(SAMPLES / "store-1", store.root)
    (manifest,) = Path(store.root).glob("v1/entries/*/0.manifest")
    manifest.write_text(manifest.read_text().replace("STORE", store.root))

    spec = load_spec(["tiny[more]>=1"], index_url="https://example.org/simple")
    packages = PinMemory(store, spec, LINUX).exact().lock.select(LINUX)
    interpreter = [("/usr/bin/python3.11", "3.11.2", "cp311"), ["0" * 64]]
    store.find(entry_key(packages, [], interpreter, InstallOptions()), "hash").close()

    (listed,) = list_envs()
    assert (listed.complete, listed.python, [*listed.packages]) == (True, "3.11.2", ["tiny==1.0"])
    assert [entry.path for entry in prune(all=True)] == [listed.path]


def test_a_lock_of_format_1():
    shutil.copy(SAMPLES / "pylock.format-1.toml", "pylock.toml")
    Path("requirements.in").write_text("tiny[more]>=1\n")
    lock = Lock.read("pylock.toml")
    linux, windows = lock.targets
    assert (linux.cuda_driver, linux.gpu) == ("535.183.01", "sm_86")
    assert [package.name for package in lock.select(windows)] == ["tiny", "winlib"]
    assert lock.dumps() == Path("pylock.toml").read_text()
    assert check_lock("pylock.toml").ok


def test_a_conda_lock_of_format_1():
    lock = Lock.read(SAMPLES / "conda-lock-1.yml")
    assert lock.targets == (Target("3.11.9", LINUX.platform),)
    assert lock.table["variables"] == {"MODE": "fast"}
    assert sorted(lock.conda_on("linux-64")) == ["python", "six"]


def test_a_bundle_of_format_1_builds():
    require(Target().system[:2] == LINUX.system[:2], "the sample is for Linux on x86_64")
    with ensure_env(SAMPLES / "bundle-1.envkit", python=python("3.11")) as env:
        env.run(["python", "-c", "import tiny"], check=True)


def test_packs_of_format_1_run_and_keep_their_fingerprint():
    require(Target().system[:2] == LINUX.system[:2], "the samples are for Linux on x86_64")
    run = functools.partial(work, ENVKIT_PYTHON=str(python("3.11")))
    for start in (["sh", SAMPLES / "pack-1.sh"], [unpacked(SAMPLES / "pack-1.tar.gz") / "bin/envkit-run"]):
        assert run(*start, "tiny-tool").stdout == "Its own docstring. 1.0\n"
        packages = json.dumps(probed(*start, "python", run=run).identity["packages"], sort_keys=True)
        assert hashlib.sha256(packages.encode()).hexdigest().startswith("b59461a1eee894939d8548d4")
