"""`envkit check` beside `pip freeze`, and reading a long requirements file beside pip's own reader."""

import sys
from pathlib import Path

import pytest

from envkit import Target, resolve
from tests.benchmarks.harness import ENVKIT, UV, WORKLOADS, compare, run
from tests.support.machine import python
from tests.support.packages import make_wheel

PLATFORMS = ("manylinux_2_17_x86_64", "manylinux_2_34_x86_64", "macosx_14_0_arm64", "win_amd64")


def against_freeze(work, *arguments):
    check, freeze = lambda: run(*ENVKIT, "check", *arguments), lambda: run("env/bin/python", "-m", "pip", "freeze")
    check(), freeze()  # both get their bytecode
    compare(work, check, freeze, peer_name="pip freeze", goal=1, rounds=11)


def install(wheels, requirements):
    run(python("3.11"), "-m", "venv", "env")
    run(UV, "pip", "install", "--python", "./env", "--no-index", "--find-links", wheels, "-r", requirements)


@pytest.mark.registry
def test_check_a_fleet_lock(ml_wheels):
    resolve(WORKLOADS / "ml.in", targets=[Target("3.11", platform) for platform in PLATFORMS]).write("pylock.toml")
    install(ml_wheels, WORKLOADS / "ml-py311.txt")
    against_freeze("check, four targets", "pylock.toml")


def test_check_as_the_lock_grows(scale):
    names = [f"package{number}" for number in range(60 * scale)]
    for name in names:
        make_wheel("wheels", name)
    Path("r.in").write_text("\n".join(names))
    targets = [Target("3.11", platform) for platform in PLATFORMS]
    resolve("r.in", targets=targets, no_index=True, find_links="wheels").write("pylock.toml")
    install("wheels", "r.in")
    against_freeze(f"check, {len(names)} packages", "pylock.toml")


def test_read_a_long_file(scale):
    hashes = "".join(f" \\\n    --hash=sha256:{number:064x}" for number in range(4))
    Path("r.txt").write_text("".join(f"package{number}==1.{number}{hashes}\n" for number in range(500 * scale)))
    pips = "from pip._internal.req import constructors as c, req_file as f\n"
    pips += "list(map(c.install_req_from_parsed_requirement, f.parse_requirements('r.txt', None)))"
    compare(
        f"read {500 * scale} hashed requirements",
        lambda: run(sys.executable, "-c", "from envkit.formats.reading import load_spec; load_spec('r.txt')"),
        lambda: run(sys.executable, "-c", pips),
        peer_name="pip's reader",
        goal=None,
    )
