"""Packs on a worker with no network, no Python and no privileges."""

import functools
import os
import re
import shutil
from pathlib import Path

import pytest

from envkit import Target, ensure_env, pack
from tests.conda.conftest import conda_forge, write_environment  # noqa: F401
from tests.packs.helpers import TINY, BareWorker, probed, unpacked
from tests.support.machine import envkit, python
from tests.support.packages import make_project, make_wheel

pytestmark = pytest.mark.integration

# What conda-forge's Python finds by the folder that it was installed in.
FINDS_ITS_DATA = (
    "import ssl, sqlite3, zoneinfo;"
    "print(ssl.create_default_context().cert_store_stats()['x509'] > 50, zoneinfo.ZoneInfo('Asia/Tokyo'))"
)


@pytest.fixture
def bare():
    return BareWorker("shared")


def test_without_a_python_it_is_refused(head, bare):
    shutil.copy("job.sh", bare.folder)
    assert "and this machine has no Python" in bare("sh", "job.sh", status=78).stderr


@pytest.mark.registry
@pytest.mark.usefixtures("conda_forge")
def test_with_a_fetched_python(bare):
    make_wheel("wheels", "tiny", **TINY)
    make_project("app", "app", requires=["tiny"])
    options = {"python": python("3.11"), "find_links": "wheels", "no_index": True}
    with ensure_env(["-e ./app"], **options) as env:
        digest = env.fingerprint().digest
    for name in ("job.sh", "env.tar.gz"):
        pack(["-e ./app"], bare.folder / name, fetch_python=True, **options)
    shutil.rmtree(os.environ["ENVKIT_STORE"])
    shutil.rmtree("app")
    unpacked(bare.folder / "env.tar.gz", bare.folder / "an archive")

    for start in (["sh", "job.sh", "--"], ["an archive/bin/envkit-run"]):
        assert probed(*start, "python", run=bare).digest == digest
        assert bare(*start, "sh", "-c", 'tiny-tool; python -c "$0"', FINDS_ITS_DATA).stdout == (
            "Its own docstring. 1.0\nTrue Asia/Tokyo\n"
        )
    assert bare("an archive/bin/tiny").stdout == "/mnt/job files/an archive\n"

    full = bare("sh", "-c", "sh job.sh; echo $?; ls /tmp/*/packs-1", disk="30m")
    assert "error[disk-full]" in full.stderr
    assert [line for line in full.stdout.splitlines() if not line.endswith(".use")] == ["78"]


@pytest.mark.registry
@pytest.mark.usefixtures("conda_forge")
def test_a_conda_spec(bare):
    make_project("app", "app")
    write_environment(
        "python=3.11", "file", "fontconfig", "pygments", {"pip": ["-e ./app"]}, variables={"MODE": "it's fast"}
    )
    with ensure_env("environment.yml") as env:
        digest = env.fingerprint().digest
    pack("environment.yml", bare.folder / "job.sh")
    result = envkit("pack", "environment.yml", "-o", "env.tar.gz")
    assert re.search("Programs of .*libmagic.* name the folder", result.stderr)
    shutil.rmtree(os.environ["ENVKIT_STORE"])
    unpacked("env.tar.gz", bare.folder / "an archive")

    script = 'echo $MODE; pygmentize -N a.py; python -c "import app; $0"'
    for start in (["sh", "job.sh", "--"], ["an archive/bin/envkit-run"]):
        assert probed(*start, "python", run=bare).digest == digest
        assert bare(*start, "sh", "-c", script, FINDS_ITS_DATA).stdout == "it's fast\npython\nTrue Asia/Tokyo\n"
    # `file` has the path of its database compiled in.
    assert "shell script" in bare("ENVKIT_STORE=/tmp/a b", "sh", "job.sh", "file", "job.sh").stdout


@pytest.mark.trial
@pytest.mark.registry
@pytest.mark.usefixtures("conda_forge")
def test_another_target_with_its_python(bare):
    options = {"find_links": make_wheel("wheels", "tiny", **TINY).parent, "no_index": True, "fetch_python": True}
    older = Target("3.12", f"manylinux_2_28_{Target().system.arch}")
    pack(["tiny"], bare.folder / "job.sh", target=older, **options)
    said = bare("sh", "job.sh", "sh", "-c", 'tiny-tool; python -c "$0"; python -V', FINDS_ITS_DATA).stdout
    assert said.startswith("Its own docstring. 1.0\nTrue Asia/Tokyo\nPython 3.12.")


@pytest.mark.trial
@pytest.mark.registry
@pytest.mark.usefixtures("conda_forge")
def test_torch(bare):
    """From PyPI, with its CUDA libraries, unless TORCH_WHEELS names a folder with another build."""
    folder = os.environ.get("TORCH_WHEELS")
    lines, options = ["torch", "numpy"], {"python": python("3.11"), "find_links": [folder] if folder else []}
    lines[0] += f"=={next(Path(folder).glob('torch-*')).name.split('-')[1]}" if folder else ""
    pack(lines, bare.folder / "job.sh", fetch_python=True, **options)
    with ensure_env(lines, **options) as env:
        digest = env.fingerprint().digest
    shutil.rmtree(os.environ["ENVKIT_STORE"])
    code = "import torch; x = torch.ones(3, requires_grad=True); (x @ x).backward(); print(x.grad.numpy())"
    assert bare("sh", "job.sh", "--", "python", "-c", code, disk="16g").stdout == "[2. 2. 2.]\n"
    assert probed("sh", "job.sh", "python", run=functools.partial(bare, disk="16g")).digest == digest
