"""Timing envkit beside a peer in one run. Benchmarks print; they never fail on a time."""

import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from uv import find_uv_bin

UV = find_uv_bin()
ENVKIT = [os.path.join(sysconfig.get_path("scripts"), "envkit")]
WORKLOADS = Path(__file__).parent / "workloads"
RESULTS = []


def run(*command, **options):
    """Run a command to success, and return its standard output."""
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def remove(*folders):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()


def compare(work, ours, peer, *, peer_name, goal, rounds=5, before=lambda: None):
    """Time two calls in turn, with an untimed `before` ahead of each. `goal` is the highest ratio wanted, or None."""
    times = ([], [])
    for _ in range(rounds):
        for call, samples in zip((ours, peer), times, strict=True):
            before()
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    mine, theirs = map(statistics.median, times)
    figure = f"{mine / theirs:.2f}x {peer_name} ({mine * 1000:.1f} ms against {theirs * 1000:.1f} ms)"
    _record(work, figure, mine / theirs, goal, "x")


def peak_memory(work, *command, goal, **options):
    """Record the peak resident megabytes of a Python command's own process: `-m module ...` or `-c code`."""
    report = Path(f"peak-{os.urandom(4).hex()}").resolve()
    wrapper = (
        "import atexit, runpy, sys\n"
        f"atexit.register(lambda: open({str(report)!r}, 'w').write(open('/proc/self/status').read()))\n"
        "kind, what = sys.argv[1:3]\n"
        "sys.argv = sys.argv[2:]\n"
        "exec(what) if kind == '-c' else runpy.run_module(what, run_name='__main__')"
    )
    run(sys.executable, "-c", wrapper, *command, **options)
    amount(work, int(report.read_text().partition("VmHWM:")[2].split()[0]) / 1000, " MB", goal=goal)


def amount(work, value, unit, *, goal):
    _record(work, f"{value:.2f}{unit}", value, goal, unit)


def _record(work, figure, value, goal, unit):
    verdict = "" if goal is None else f"; goal {goal}{unit}: {'met' if value <= goal else 'MISSED'}"
    RESULTS.append(f"{work}: {figure}{verdict}")
