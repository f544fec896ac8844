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
  - pip:
      - flask==2.2.2  # the server
"""


def test_builds_of_another_platform_go_and_the_pip_section_is_cured():
    Path("environment.yml").write_text(EXPORTED_ON_WINDOWS)

    report = repair("environment.yml", write=True)

    print(report)
    assert report.ok
    assert Path("environment.yml").read_text().split("dependencies:\n")[1].splitlines() == [
        "  - python=3.10.13",
        "  - six=1.16.0=pyh6c4a22f_0",
        "  - pip:",
        "      - flask==2.2.2  # the server",
        "      - werkzeug<3",
    ]


def test_a_bound_on_a_package_that_conda_brings_is_a_line_of_condas():
    Path("environment.yml").write_text("channels: [conda-forge]\ndependencies:\n  - python=3.10\n  - flask=2.2.2\n")

    report = repair("environment.yml", write=True)

    print(report)
    assert Path("environment.yml").read_text().endswith("  - flask=2.2.2\n  - werkzeug<3\n")
