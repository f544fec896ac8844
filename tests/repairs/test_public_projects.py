"""Public repositories as they are, beside uv. PUBLIC_REPOSITORIES names a folder that holds a clone of each.

A clone is called `OWNER+NAME`, and only its requirement files and its code are checked out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.repairs.public import repaired, uv_flags, uv_verdict
from tests.support.machine import require
from tests.support.registries import run_fenced

pytestmark = [pytest.mark.trial, pytest.mark.registry]

_CLONES = os.environ.get("PUBLIC_REPOSITORIES")

# The commit that last changed the requirements, and a Python of that time, 3.7 at the oldest.
RESEARCH = {
    "zhouhaoyi+Informer2020": ("7b737c30e8de", "3.7"),
    "yenchenlin+nerf-pytorch": ("9e8d08fedaf9", "3.9"),
    "jaywalnut310+vits": ("2b91ceff2520", "3.7"),
    "google-research+simclr": ("67442bda732f", "3.7"),
    "eric-mitchell+direct-preference-optimization": ("e05cf705c1d6", "3.8"),
    "AliaksandrSiarohin+first-order-model": ("980229857003", "3.9"),
    "princeton-nlp+tree-of-thought-llm": ("733b009f627f", "3.7"),
    "jadore801120+attention-is-all-you-need-pytorch": ("3c3c19035df2", "3.7"),
    "xai-org+grok-1": ("7050ed204b82", "3.11"),
    "Uason-Chen+CTR-GCN": ("e1eef2d50b07", "3.7"),
    "HKUDS+LLMRec": ("5c8f10abcefa", "3.9"),
}
OTHERS = {
    "miguelgrinberg+flasky": ("3beedd6", "3.12"),
    "gothinkster+django-realworld-example-app": ("2363ab0", "3.7"),
    "gothinkster+flask-realworld-example-app": ("b49f301", "3.7"),
    "eriklindernoren+ML-From-Scratch": ("9a69f58", "3.7"),
    "tkipf+gcn": ("a3ef9a2", "3.7"),
    "karpathy+arxiv-sanity-lite": ("6df5f1d", "3.9"),
    "jakevdp+PythonDataScienceHandbook": ("475499f", "3.7"),
    "alejandro-ao+ask-multiple-pdfs": ("362e852", "3.11"),
    "plotly+dash-stock-tickers-demo-app": ("8e662d9", "3.7"),
    "twintproject+twint": ("446b4097", "3.8"),
}
# These run as they are. uv picks other releases of their loose requirements, which do not, so it is given the lock.
CHOSEN_OTHERWISE_BY_UV = {"google-research+simclr"}


def check_out(name):
    """Returns the commit's date."""
    require(_CLONES, "PUBLIC_REPOSITORIES is not set")
    subprocess.run(["git", "clone", "-q", "--shared", "--no-checkout", Path(_CLONES, name), "."], check=True)
    subprocess.run(["git", "reset", "-q", {**RESEARCH, **OTHERS}[name][0]], check=True)
    subprocess.run(["git", "checkout", "-q", "--", "requirements*"], check=True)
    subprocess.run(["git", "checkout", "-q", "--", "*.py"], check=True)
    # A page of links on another host gets an empty stand-in.
    file = Path("requirements.txt")
    if b"-f http" in file.read_bytes():
        Path("links").mkdir()
        file.write_bytes(re.sub(rb"-f http\S+", b"-f links", file.read_bytes()))
    return subprocess.check_output(["git", "log", "-1", "--format=%cs"], text=True).strip()


@pytest.mark.parametrize("name", [*RESEARCH, *OTHERS])
def test_a_public_project_runs_again(name):
    check_out(name)

    report = repaired("requirements.txt")

    assert report["ok"], [finding["message"] for finding in report["findings"]]
    file = Path("requirements.txt")
    # pip takes this option after a requirement, where grok-1 has it. uv takes it only on a line of its own.
    file.write_bytes(file.read_bytes().replace(b" -f links", b"\n-f links"))
    if name in CHOSEN_OTHERWISE_BY_UV:
        file = Path("pylock.toml")
        locking = run_fenced(sys.executable, "-m", "envkit", "lock", "requirements.txt", "--python", report["python"])
        assert locking.returncode == 0
    assert uv_verdict(file, report["python"], *uv_flags(report)) is None


@pytest.mark.parametrize("name", OTHERS)
def test_uv_alone(name):
    """Prints what uv makes of it, as it is and as of its date."""
    day, minor = check_out(name), OTHERS[name][1]
    verdicts = [
        uv_verdict("requirements.txt", minor, *flags) for flags in ((), ("--exclude-newer", f"{day}T23:59:59Z"))
    ]
    print(f"{name}: as it is, {verdicts[0] or 'it runs'}; as of {day}, {verdicts[1] or 'it runs'}")
