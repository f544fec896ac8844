import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

import envkit
from tests.benchmarks.harness import ENVKIT, UV, amount, compare, peak_memory, run
from tests.benchmarks.workload import generated
from tests.fingerprints.environments import Venv, program
from tests.support.machine import python

pytestmark = pytest.mark.registry


@pytest.fixture
def ml(ml_wheels):
    """The workload, with a pip of its own as the peer."""
    venv = Venv("ml", *ml_wheels.glob("*.whl"), python=python("3.11"))
    run(UV, "pip", "install", "--python", venv.python, "pip")
    run(venv.python, "-m", "pip", "freeze")  # compiles pip
    run(*ENVKIT, "fingerprint", "--python", venv, "-o", "head.json")
    return venv


def test_taking_a_fingerprint(ml):
    take = ["fingerprint", "--python", ml, "-o", "worker.json"]
    for work, flags, goal in (("fingerprint, every byte", [], 2), ("fingerprint --quick", ["--quick"], 0.75)):
        compare(
            work,
            lambda flags=flags: run(*ENVKIT, *take, *flags),
            lambda: run(ml.python, "-m", "pip", "freeze"),
            peer_name="pip freeze",
            goal=goal,
            rounds=11,
        )
        assert envkit.compare("head.json", "worker.json").ok
    amount("fingerprint, file size", Path("head.json").stat().st_size / 1e6, " MB", goal=2)

    with open(ml.site / "huge.so", "wb") as file:
        file.truncate(2_000_000_000)
    # The probe is a process of its own, so the two peaks are added up.
    measure = (
        "import envkit, resource, sys; envkit.fingerprint(sys.argv[1]).write('huge.json')\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1])"
    )
    probe, own = map(int, run(sys.executable, "-c", measure, ml).split()[:2])
    amount("fingerprint with a 2 GB file, peak memory with the probe's", (probe + own) / 1000, " MB", goal=150)


def test_what_the_system_libraries_add(ml):
    """The peer is the same command, from a copy of envkit whose probe leaves them out."""
    for name in ("with", "without"):
        shutil.copytree(Path(envkit.__file__).parent, f"{name}/envkit")
    probe, line = Path("without/envkit/_probe.py"), "libraries = _system_libraries(packages)"
    assert line in probe.read_text()
    probe.write_text(probe.read_text().replace(line, "libraries = None"))
    for flags in ([], ["--quick"]):
        take = partial(run, sys.executable, "-m", "envkit", "fingerprint", "--python", ml, "-o", "worker.json", *flags)
        ours, peer = partial(take, cwd="with"), partial(take, cwd="without")
        compare(" ".join(["fingerprint", *flags]), ours, peer, peer_name="no system libraries", goal=1.2, rounds=21)
        recorded = [envkit.Fingerprint.read(f"{name}/worker.json").context["libraries"] for name in ("with", "without")]
        assert [bool(libraries) for libraries in recorded] == [True, False]


def test_taking_a_fingerprint_by_number_of_files(tmp_path, scale):
    generated(tmp_path, 58 * scale)
    venv = Venv("many", *tmp_path.glob("wheels/*.whl"), python=python("3.11"))
    run(UV, "pip", "install", "--python", venv.python, "--compile-bytecode", "pip")
    for flags in ([], ["--quick"]):
        take = [*ENVKIT, "fingerprint", "--python", venv, "-o", "head.json", *flags]
        work = " ".join(["fingerprint", *flags]) + f", {11_600 * scale:,} small files"
        ours, peer = partial(run, *take), partial(run, venv.python, "-m", "pip", "freeze")
        compare(work, ours, peer, peer_name="pip freeze", goal=None)


def test_comparing_many_files(ml):
    ml.write("numpy/version.py", "# edited", "a")
    run(*ENVKIT, "fingerprint", "--python", ml, "-o", "edited.json")
    for number in range(1000):
        Path(f"{number}.json").hardlink_to("edited.json" if number % 20 == 0 else "head.json")

    def workers(count):
        files = [f"{number}.json" for number in range(count)]
        printed = run(*ENVKIT, "compare", "head.json", *files, "--ignore", "package-content", "--json")
        assert [len(group["workers"]) for group in json.loads(printed)["groups"]] == [count // 20, count - count // 20]

    compare("compare 1,000 workers", lambda: workers(1000), lambda: workers(100), peer_name="100", goal=11, rounds=3)


def test_simulated_workers_through_via(ml):
    """One real answer is sent again under many names, line by line in turn as srun would."""
    envkit_via = ["compare", "head.json", "--worker-python", ml.python, "--via"]
    run(*ENVKIT, *envkit_via, program("record", '"$@" | tee answer'))
    Path("replay.py").write_text(
        "import sys\n"
        "sys.stdin.read()\n"
        "for line in open('answer', 'rb'):\n"
        "    start, _, rest = line.split(b' ', 2)\n"
        "    sys.stdout.buffer.writelines(b'%s %012d %s' % (start, n, rest) for n in range(int(sys.argv[1])))\n"
    )

    def command(count):
        return [*envkit_via, f"{sys.executable} replay.py {count}"]

    def workers(count):
        assert run(*ENVKIT, *command(count)).endswith(f"{count} match\n")

    compare("--via, 200 workers", lambda: workers(200), lambda: workers(20), peer_name="20", goal=11, rounds=3)
    for count in (20, 100, 200):
        peak_memory(f"--via, {count} workers, the head's peak memory", "-m", "envkit", *command(count), goal=None)
