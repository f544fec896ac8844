import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

# As pytest does, it lists its plug-ins, and then shows what a subprocess and sys.prefix lead to.
RUNNER = """\
import importlib.metadata, pathlib, subprocess, sys
__version__ = "1.0"

def main():
    print(*sorted(one.load().NAME for one in importlib.metadata.entry_points(group="runner")))
    print(*sorted(path.name for path in pathlib.Path(sys.prefix, "share", "runner").iterdir()))
    print(subprocess.check_output([sys.executable, "-c", "import sys; print(*sorted(sys.hooked))"], text=True), end="")
"""
WHOLE = "plugin runner\nplugin.txt runner.txt\nplugin runner\n"
SPLIT = "import space.runner, space.plugin, split.runner, split.plugin"


def parts(name):
    """An entry point, a .pth file, data, and a share in a namespace package and in a regular one."""
    return {
        f"{name}/hook.py": f"NAME = {name!r}\n",
        f"{name}-1.0.dist-info/entry_points.txt": f"[runner]\n{name} = {name}.hook\n"
        + "[console_scripts]\nrunner = runner:main\n" * (name == "runner"),
        f"{name}.pth": f"import sys; sys.hooked = {{*getattr(sys, 'hooked', ()), {name!r}}}\n",
        f"{name}-1.0.data/data/share/runner/{name}.txt": name,
        f"{name}-1.0.data/scripts/{name}-tool": f"#!python\n{SPLIT}\nprint('whole')\n",
        f"space/{name}.py": "",
        f"split/{name}.py": "",
    }


@pytest.fixture
def published(index):
    """`runner`, which needs `core`, and its `plugin`."""
    index.add("core")
    own = {"runner/__init__.py": RUNNER, "split/__init__.py": ""}
    index.add("runner", requires=["core"], files=parts("runner") | own)
    index.add("plugin", requires=["runner"], files=parts("plugin"))
    return index


def said(env, *command):
    return env.run(command, capture_output=True, text=True, check=True).stdout


def assert_whole(env):
    assert said(env, "runner") == WHOLE
    assert said(env, "runner-tool") == said(env, "plugin-tool") == "whole\n"
    subprocess.run([env.python, "-c", SPLIT], env={}, check=True)


def uv(*arguments):
    return subprocess.run([find_uv_bin(), *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def install(folder, *wheels):
    """Put wheels in a venv that envkit did not make."""
    if not Path(folder).exists():
        uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "--no-deps", "--link-mode", "copy", *wheels)
    return Path(folder).resolve()
