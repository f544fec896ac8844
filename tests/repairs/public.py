"""Repairing against the real index, and judging the result by uv and plain imports."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.machine import python
from tests.support.registries import run_fenced

_IMPORT_NAMED = r"""
import glob, os, re, subprocess, sys, sysconfig
def plain(name): return re.sub(r"[-_.]", "", name).lower()
failed = []
for record in glob.glob(os.path.join(sysconfig.get_path("purelib"), "*.dist-info", "RECORD")):
    name = plain(os.path.basename(os.path.dirname(record)).split("-")[0])
    if name in map(plain, sys.argv[1:]):
        tops = sorted(set(re.findall(r"(?m)^([A-Za-z]\w*)(?:/__init__\.py|\.py|\.[\w-]+\.so),", open(record).read())))
        tops = [top for top in tops if not re.match("tests?|examples?|docs?|setup|benchmarks?", top)]
        for module in [top for top in tops if plain(top) == name] or [t for t in tops if plain(t) in name] or tops[:1]:
            result = subprocess.run([sys.executable, "-Ic", "import " + module], capture_output=True, text=True)
            if result.returncode and "ImproperlyConfigured" not in result.stderr:
                failed.append(module + ": " + result.stderr.strip().rpartition("\n")[2][:150])
sys.exit("; ".join(failed) or 0)
"""


def repaired(*arguments, hiding=(), **options):
    """The JSON of `envkit repair --write`."""
    command = [sys.executable, "-m", "envkit", "repair", *map(str, arguments), "--write", "--json"]
    result = run_fenced(*command, hiding=hiding, stdout=subprocess.PIPE, text=True, **options)
    report = json.loads(result.stdout)
    print(report["summary"])
    return report


def uv_verdict(file, minor, *flags, smoke=None, hiding=()):
    """Why uv's install of a requirements file does not import what it names; None if it does."""
    venv, uv = Path("uv-venv").absolute(), find_uv_bin()
    steps = [
        [uv, "venv", "-q", "--python", python(minor), venv],
        [uv, "pip", "install", "-q", "--python", venv, "-r", file, *flags],
        [venv / "bin/python", "-IB", "-c", _IMPORT_NAMED, *_names(Path(file))],
    ]
    steps += [[venv / "bin" / words[0], *words[1:]] for words in map(shlex.split, filter(None, [smoke]))]
    try:
        for step in steps:
            result = run_fenced(*step, hiding=hiding, capture_output=True, text=True)
            if result.returncode:
                return " ".join(result.stderr.split())[:300]
    finally:
        shutil.rmtree(venv, ignore_errors=True)
    return None


def uv_flags(report):
    """The flags that a repair printed, but for those that choose the Python."""
    told = (one["fixes"][0].split()[-2:] for one in report["findings"] if one["code"] == "held-back")
    flags = [*report["flags"], *next(told, ())]
    return flags[2:] if flags[:1] == ["--python"] else flags


def _names(file):
    if file.suffix == ".toml":
        file = file.with_name("requirements.txt")
    for line in file.read_text(errors="replace").splitlines():
        if line.startswith("-r"):
            yield from _names(file.parent / line[2:].strip())
        elif name := re.match(r"\s*(\w[\w.-]*)", line):
            yield name[1]
