"""An environment.yml from another platform, against conda-forge."""

from pathlib import Path

import pytest

from envkit import repair
from tests.conda.conftest import conda_forge  # noqa: F401

pytestmark = [pytest.mark.trial, pytest.mark.registry, pytest.mark.usefixtures("conda_forge")]

EXPORTED_ON_WINDOWS = """\
name: app
channels:
  - conda-forge
dependencies:
  - python=3.10.13=h4de0772_1_cpython
  - six=1.16.0=pyh6c4a22f_0
  - vs2015_runtime=14.36.32532=h05e6639_17
  - flask=2.2.2
  - pip:
      - yaml  # x
"""


def test_builds_of_another_platform_go_and_what_conda_brings_is_bounded_among_its_lines():
    Path("environment.yml").write_text(EXPORTED_ON_WINDOWS)

    assert repair("environment.yml", write=True).ok

    assert Path("environment.yml").read_text().split("dependencies:\n")[1].splitlines() == [
        "  - python=3.10.13",
        "  - six=1.16.0=pyh6c4a22f_0",
        "  - flask=2.2.2",
        "  - werkzeug<3",
        "  - pip:",
        "      - pyyaml  # x",
    ]
