import resource
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest

from tests.benchmarks.harness import ENVKIT, UV, WORKLOADS, amount, compare, peak_memory, run

PLATFORM = "manylinux_2_28_x86_64"


def explaining(path):
    return ["explain", "-r", path, "--python", "3.11", "--platform", PLATFORM]


def compiling(path):
    return [UV, "pip", "compile", path, "--python-version", "3.11", "--python-platform", "x86_64-manylinux_2_28"]


@pytest.fixture
def empty_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache" / "uv"))
    return lambda: shutil.rmtree(tmp_path / "cache", ignore_errors=True)


def pins(index, count):
    for number in range(count):
        for version in ("1.0", "2.0", "3.0"):
            index.add(f"package{number}", version, requires=[f"package{number // 2}"] if number else [])
    path = Path(f"pins-{count}.txt")
    path.write_text("".join(f"package{number}==2.0\n" for number in range(count)))
    return path


@pytest.mark.registry
@pytest.mark.parametrize(("name", "goal"), [("ml.in", 3), ("ml-py311.txt", 2.5)])
def test_a_real_set_that_fits(empty_caches, name, goal):
    path = WORKLOADS / name
    ours, peer = (lambda: run(*ENVKIT, *explaining(path))), (lambda: run(*compiling(path)))
    compare(f"explain {name}, cold caches", ours, peer, peer_name="uv pip compile", goal=goal, before=empty_caches)
    empty_caches()
    peak_memory(f"explain {name}, peak memory", "-m", "envkit", *explaining(path), goal=300)


@pytest.mark.registry
def test_warm_caches_beside_cold(monkeypatch, tmp_path):
    def explain(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        run(*ENVKIT, *explaining(WORKLOADS / "ml-py311.txt"))

    def forget():
        shutil.rmtree(tmp_path / "cold", ignore_errors=True)

    explain("warm")
    warm, cold = (lambda: explain("warm")), (lambda: explain("cold"))
    compare("explain ml-py311.txt, warm caches", warm, cold, peer_name="cold caches", goal=0.25, before=forget)


# What goes wrong in real freezes: other installers' packages, versions that never were, a wheel that is too old for
# the Python, pins that contradict each other, and dependencies that were left out.
SPOILT = {
    "conda": "22.11.1",
    "anaconda-navigator": "2.3.1",
    "navigator-updater": "0.3.0",
    "tqdm": "4.99.99",
    "six": "1.99",
    "pyarrow": "9.0.0",
    "botocore": "1.34.0",
    "h11": "0.7.0",
}
LEFT_OUT = ("certifi", "idna", "jinja2", "markupsafe", "packaging", "tzdata")


def cpu_seconds(path, status):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([*ENVKIT, *map(str, explaining(path))], capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert result.returncode == status, result.stdout + result.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@pytest.mark.registry
def test_a_freeze_that_fails(empty_caches):
    fitting, failing = WORKLOADS / "freeze-py311.txt", Path("failing.txt")
    versions = dict(line.split("==") for line in fitting.read_text().split()) | SPOILT
    failing.write_text("".join(f"{name}=={versions[name]}\n" for name in sorted(versions) if name not in LEFT_OUT))
    seconds = {}
    for _ in range(3):
        for path, status in ((fitting, 0), (failing, 1)):
            empty_caches()
            for caches in ("cold", "warm"):
                seconds.setdefault((path, caches), []).append(cpu_seconds(path, status))
    for caches in ("cold", "warm"):
        fails, fits = (statistics.median(seconds[path, caches]) for path in (failing, fitting))
        work = f"explain a failing freeze, {caches} caches: {fails:.2f} s of CPU against {fits:.2f} s for one that fits"
        amount(work, fails / fits, "x", goal=4)


def test_time_grows_linearly(index, empty_caches):
    few, many = pins(index, 50), pins(index, 500)
    ours, peer = (lambda: run(*ENVKIT, *explaining(many))), (lambda: run(*ENVKIT, *explaining(few)))
    compare("explain 500 pins, cold caches", ours, peer, peer_name="50 pins", goal=10, rounds=3, before=empty_caches)
    empty_caches()
    peak_memory("explain 500 pins, peak memory", "-m", "envkit", *explaining(many), goal=300)
