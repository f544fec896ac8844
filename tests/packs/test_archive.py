"""env.tar.gz, wherever it is unpacked."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from envkit import ensure_env, pack
from tests.packs.helpers import TINY, probed, unpacked, work
from tests.support.isolation import isolated, require_isolation
from tests.support.machine import python, require
from tests.support.packages import make_wheel

CHILD = "import subprocess, sys; subprocess.run([sys.executable, '-Ic', 'import sys, tiny; print(sys.executable)'])"


def test_it_works_with_no_step_afterwards(head):
    folder = unpacked().rename("moved again").absolute()
    Path("link").symlink_to(folder / "bin/tiny")
    assert work(folder / "bin/app").stdout == work("./link").stdout == f"{folder}\n"
    assert work("moved again/bin/tiny-tool").stdout == "Its own docstring. 1.0\n"
    assert work(folder / "bin/python3", "-c", CHILD).stdout == f"{folder}/bin/python\n"
    assert work("moved again/bin/envkit-run", "tiny").stdout == f"{folder}\n"
    for shell in ("sh", "bash"):
        assert work(shutil.which(shell), "-uc", '. "moved again/bin/activate"; tiny').stdout == f"{folder}\n"
    found = probed(folder / "bin/python")
    assert (found.digest, found.context["libraries"]) == (head, {})
    assert "error[python-not-found]" in work(folder / "bin/app", ENVKIT_PYTHON="sh", status=78).stderr


def test_it_is_one_plain_gzip_stream(head):
    with tarfile.open("env.tar.gz", "r|gz") as archive:
        names = [member.name for member in archive]
    assert {"bin/python", "code/app/src/app/page.html"} < set(names)


@pytest.mark.integration
@pytest.mark.parametrize("minor", ["3.7", "3.10", "3.13"])
def test_other_pythons(minor):
    options = {"python": python(minor), "find_links": make_wheel("wheels", "tiny", **TINY).parent, "no_index": True}
    pack(["tiny"], "env.tar.gz", **options)
    pack(["tiny"], "job.sh", **options)
    folder = unpacked()
    assert work(folder / "bin/python", "-c", CHILD).stdout == f"{folder}/bin/python\n"
    with ensure_env(["tiny"], **options) as env:
        assert (
            probed(folder / "bin/python").digest == probed("sh", "job.sh", "python").digest == env.fingerprint().digest
        )


@pytest.mark.integration
def test_an_image_has_the_same_files_and_works_read_only():
    require(shutil.which("mksquashfs"), "squashfs-tools is not installed")
    require_isolation()
    options = {"find_links": make_wheel("wheels", "tiny", **TINY).parent, "no_index": True, "compile_bytecode": True}
    for name in ("env.tar.gz", "env.sqsh", "env.sqsh"):
        pack(["tiny"], name, **options)
    subprocess.run(["unsquashfs", "-q", "-n", "-d", "image", "env.sqsh"], check=True)
    subprocess.run(["diff", "-r", "--no-dereference", "image", unpacked()], check=True)
    script = "mount --bind -o ro image /mnt; /mnt/bin/tiny; /mnt/bin/python -vc 'import tiny' 2>&1"
    said = subprocess.check_output(isolated("sh", "-ec", script), text=True)
    assert said.startswith("/mnt\n")
    assert re.search(r"tiny/__pycache__/\S+ matches", said)
