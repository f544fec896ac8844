"""Workers for packs: a PATH of only the promised tools, and a machine with nothing else on it."""

import os
import shutil
import subprocess
from pathlib import Path

from envkit import _probe
from envkit.fingerprints.probing import read_answer
from tests.support.isolation import isolated, require_isolation
from tests.support.machine import PYENV_ROOT

# sh, tar, gzip, and those of coreutils that a pack calls.
TOOLS = "sh tar gzip cat chmod cksum date dd env id ln ls mkdir mv nproc printf readlink rm sha256sum sleep stat tail"
TOOLS += " touch uname"

TOOL = '''\
"""Its own docstring."""
from __future__ import annotations
import sys, tiny
print(__doc__, tiny.__version__, *sys.argv[1:])
'''
TINY = {
    "files": {
        "tiny/cli.py": "import sys\ndef main():\n    print(sys.prefix)\n",
        "tiny-1.0.data/scripts/tiny-tool": f"#!python\n{TOOL}",
        "tiny-1.0.data/data/share/tiny/it's data.txt": "data",
    },
    "scripts": {"tiny": "tiny.cli:main"},
}


def tools(folder):
    folder = Path(folder).absolute()
    if not folder.exists():
        folder.mkdir(parents=True)
        for name in TOOLS.split():
            (folder / name).symlink_to(shutil.which(name))
    return folder


def environ(store="node's store", **more):
    return {"PATH": str(tools("tools")), "ENVKIT_STORE": os.path.abspath(store), **more}


def work(*command, status=0, input=None, **settings):
    """Run a command as a job would: with none of the head's variables."""
    command = [*map(str, command)]
    result = subprocess.run(command, env=environ(**settings), input=input, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def job(*arguments, **options):
    return work("sh", "job.sh", *arguments, **options)


def unpacked(archive="env.tar.gz", folder="some other place"):
    os.makedirs(folder)
    subprocess.run(["tar", "-xzf", archive, "-C", folder], check=True)
    return Path(folder).absolute()


def probed(*python, run=work):
    """The fingerprint that the probe takes when this command starts it."""
    return read_answer(run(*python, "-", input=Path(_probe.__file__).read_text()).stdout)


def layers(store="node's store"):
    return sorted(path.name for path in Path(store, "packs-1").iterdir() if path.suffix != ".use")


_BARE = """
for folder in /usr/local /opt "$HIDDEN" /usr/lib/python3*; do [ ! -d "$folder" ] || mount -t tmpfs none "$folder"; done
mount --bind "$SHARED" /mnt
mount -t tmpfs -o "mode=1777,size=$DISK" none /tmp
cd "/mnt/job files"
mount --bind /mnt/bin /usr/bin
exec /mnt/setpriv --reuid 54321 --regid 54321 --clear-groups /usr/bin/env -i "$@"
"""


class BareWorker:
    """Runs commands as a user with no name or home, with no network, no Python, and only `TOOLS` in /usr/bin.

    Each gets an empty /tmp of `disk` bytes. Its working folder is `folder`, which it cannot write.
    """

    def __init__(self, shared):
        require_isolation()
        self._shared, self.folder = Path(shared).absolute(), Path(shared, "job files").absolute()
        self.folder.mkdir(parents=True)
        (self._shared / "bin").mkdir()
        shutil.copy(shutil.which("setpriv"), self._shared)
        for name in TOOLS.split():
            shutil.copy(shutil.which(name), self._shared / "bin")

    def __call__(self, *command, status=0, input=None, disk="8g"):
        variables = {"PATH": os.environ["PATH"], "HIDDEN": str(PYENV_ROOT), "SHARED": str(self._shared), "DISK": disk}
        command = isolated("sh", "-ec", _BARE, "bare", *command)
        result = subprocess.run(command, env=variables, input=input, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result
