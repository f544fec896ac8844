"""Sets that people have reported to resolve and then fail, against the real index. Each cure is judged by uv."""

import glob
import os
from pathlib import Path

import pytest

from tests.repairs.public import repaired, uv_flags, uv_verdict
from tests.support.machine import python

pytestmark = [pytest.mark.trial, pytest.mark.registry]

_CLIENT = """python -c 'import openai; openai.OpenAI(api_key="x", base_url="http://127.0.0.1:9")'"""
_TOKENIZER = "python -c 'from transformers import BertTokenizerFast'"
_TWINS = "opencv-python==4.6.0.66 opencv-python-headless==4.5.3.56 numpy<2"

# Python, requirements, smoke command, what the machine lacks, and the start of each line of the cure.
CASES = {
    "flask": ("3.10", "flask==2.2.2", None, "", "flask==2.2.2 werkzeug<3"),
    "diffusers": ("3.10", "diffusers==0.24.0", None, "", "diffusers==0.24.0 huggingface-hub<0.26"),
    "openai": ("3.11", "openai==1.40.0", _CLIENT, "", "openai==1.40.0 httpx<0.28"),
    "tensorboardx": ("3.8", "tensorboardX==2.1", None, "", "tensorboardx==2.1 protobuf<3.21"),
    "pandas": ("3.10", "pandas==2.0.3", None, "", "pandas==2.0.3 numpy<2"),
    "tensorboard": ("3.12", "tensorboard==2.20.0", "tensorboard --version", "", "tensorboard==2.20.0 setuptools<82"),
    "gputil": ("3.12", "GPUtil==1.4.0", None, "", "gputil==1.4.0 setuptools"),
    "soundfile": ("3.9", "SoundFile==0.10.3.post1", None, "libsndfile.so*", "soundfile==0.12"),
    "libgl": ("3.11", "opencv-python==4.10.0.84", None, "libGL.so*", "opencv-python-headless==4.10.0.84"),
    "twins": ("3.9", _TWINS, None, "", "opencv-python-headless==4.5.3.56 numpy<2"),
    "psycopg2": ("3.11", "psycopg2==2.9.9", None, "pg_config", "psycopg2-binary==2.9.9"),
    "visdom": ("3.11", "visdom==0.2.4", None, "", "visdom==0.2.4"),
    "pyyaml": ("3.10", "PyYAML==5.4.1", None, "", "pyyaml==6.0"),
    "tokenizers": ("3.12", "transformers==4.30.2", _TOKENIZER, "cargo rustc", "transformers==4.34.0"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_reported_fault_gets_a_cure_of_one_change(case):
    minor, lines, smoke, lacking, cure = CASES[case]
    folders = [*os.get_exec_path(), *glob.glob("/usr/lib/*-linux-gnu")]
    hiding = [path for name in lacking.split() for folder in folders for path in glob.glob(f"{folder}/{name}")]
    Path("requirements.txt").write_text("\n".join(lines.split()) + "\n")

    report = repaired("requirements.txt", "--python", python(minor), *["--smoke", smoke] * bool(smoke), hiding=hiding)

    assert report["ok"], report["findings"]
    assert len(report["edits"]) == 1
    assert all(line.startswith(start) for line, start in zip(report["requirements"], cure.split(), strict=True))
    assert uv_verdict("requirements.txt", minor, *uv_flags(report), smoke=smoke, hiding=hiding) is None
