import json
from pathlib import Path

import pytest

from tests.diagnosis.conftest import LINUX
from tests.diagnosis.test_logs import OLD_PIP
from tests.support.machine import envkit


def test_each_declared_target_is_explained(meshes):
    Path("my reqs.txt").write_text("meshes==2.0\n")
    meshes.add("extra")
    targets = ["--python", "3.8", "--python", "3.11", "--platform", LINUX]
    result = envkit("explain", "extra", "-r", "my reqs.txt", *targets, "--json")
    assert result.returncode == 1
    (finding,) = json.loads(result.stdout)["findings"]
    assert "(my reqs.txt:1)" in finding["message"]
    assert finding["message"].endswith(f"This holds for Python 3.11 on {LINUX}.")


def test_with_no_target_it_is_this_machine_and_its_pip(index):
    index.add("tool")
    result = envkit("explain", "tool")
    assert result.returncode == 0
    assert "(pip " in result.stdout


@pytest.mark.integration
def test_a_log_comes_from_standard_input_or_a_file_as_powershell_saves_it(meshes):
    Path("install.log").write_text(OLD_PIP, encoding="utf-16", newline="\r\n")
    piped = envkit("explain", "--log", "-", "--pip", "20.1", input=OLD_PIP)
    assert piped.returncode == 1
    assert piped.stdout.startswith("error[pip-too-old]")
    assert envkit("explain", "--log", "install.log", "--pip", "20.1").stdout == piped.stdout


def test_the_matrix_shows_the_newest_wheel_in_each_cell(meshes):
    meshes.add("meshes", "1.0", sdist=True, requires_python="<3.9")
    axes = ["--python", "3.8", "--python", "3.12", "--platform", "manylinux2014_x86_64", "--platform", LINUX]
    rows = envkit("explain", "meshes", "--matrix", *axes, "--platform", "win_amd64").stdout.splitlines()
    assert [row.split() for row in rows[1:5]] == [
        ["glibc", "2.17", "glibc", "2.31", "Windows"],
        ["Python", "x86_64", "x86_64", "amd64"],
        ["3.8", "1.1", "2.0", "source"],
        ["3.12", "-", "3.1", "-"],
    ]


def test_the_matrix_as_json_and_for_a_missing_project(meshes):
    result = envkit("explain", "meshes==2.0", "nowhere", "--matrix", "--json")
    report = json.loads(result.stdout)
    assert [finding["code"] for finding in report["findings"]] == ["no-such-project"]
    assert {cell["python"] for cell in report["matrix"][0]["cells"] if cell["offers"] == "wheel"} == {
        "3.7",
        "3.8",
        "3.9",
    }


def test_bad_usage_and_unreadable_input_exit_2():
    assert envkit("explain").returncode == 2
    assert envkit("explain", "--log", "gone.log").returncode == 2


@pytest.mark.integration
def test_a_file_named_without_r_is_read_and_a_cuda_version_is_no_driver(index, tmp_path):
    (tmp_path / "wants.txt").write_text("absent\n")
    assert "absent (wants.txt:1)" in envkit("explain", "wants.txt").stdout
    assert "not of the NVIDIA driver" in envkit("explain", "absent", "--cuda-driver", "12.4").stderr
