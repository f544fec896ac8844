import subprocess
import sys

import pytest
from uv import find_uv_bin

from envkit import InputError, explain_log
from tests.diagnosis.conftest import LINUX, cpython, only
from tests.support.machine import codes, python

OWN = sys.version_info.minor


def not_found(requirement, versions):
    return (
        f"ERROR: Could not find a version that satisfies the requirement {requirement} (from versions: {versions})\n"
        f"ERROR: No matching distribution found for {requirement}\n"
    )


def failing(*command, **options):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode != 0
    return result.stdout


def by_pip(*lines, interpreter=sys.executable):
    return failing(interpreter, "-m", "pip", "download", "--no-cache-dir", *lines)


def by_uv(*lines, index):
    command = [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, "--index-url", index.url]
    return failing(*command, input="\n".join(lines))


OLD_PIP = "Downloading base-5.4-cp38-cp38-manylinux1_x86_64.whl (662 kB)\n" + not_found("meshes==2.0", "1.0, 1.1")


def test_two_causes_fit_and_the_commands_tell_them_apart(meshes):
    report = explain_log(OLD_PIP)
    assert codes(report) == ["pip-too-old", "glibc-too-old"]
    assert "`python -m pip --version` and `ldd --version`" in report.summary
    assert "Python 3.8 on Linux x86_64 (glibc 2.27 or later), with pip older than 20.3" in str(report.findings[0])


@pytest.mark.parametrize(
    ("clue", "expected"),
    [
        ("Running: python -m pip install 'pip<20.2'", ["pip-too-old"]),
        ("agent.package_manager.pip_version = <20.2", ["pip-too-old"]),
        ("pip<20.2 ; python_version < '3.10', pip<22.3 ; python_version >= '3.10'", ["pip-too-old"]),
        ("Collecting pip<20.2\nSuccessfully installed pip-20.1.1", ["pip-too-old"]),
        ("WARNING: You are using pip version 21.1.1; however, version 22 is available.", ["glibc-too-old"]),
        (
            "Using cached other-1-cp38-cp38-manylinux_2_28_x86_64.manylinux1_x86_64.whl",
            ["pip-too-old", "glibc-too-old"],
        ),
        ("Using cached other-1-cp38-cp38-manylinux_2_24_x86_64.whl", ["glibc-too-old"]),
        ("Collecting not-pip<20.2", ["pip-too-old", "glibc-too-old"]),
    ],
)
def test_other_clues_narrow_the_causes(meshes, clue, expected):
    assert codes(explain_log(f"{clue}\n{OLD_PIP}")) == expected


def test_what_the_user_knows_narrows_them_too(meshes):
    assert codes(explain_log(OLD_PIP, pip="23.0")) == ["glibc-too-old"]


def test_timestamps_colours_and_wrapping_change_nothing(meshes):
    lines = OLD_PIP.replace("1.0, 1.1", "1.0, 1\n.1").splitlines()
    log = "".join(f"2024-01-0{n} 10:00:0{n},5 worker:gpu0 \x1b[31m{line}\x1b[0m\r\n" for n, line in enumerate(lines))
    assert explain_log(log) == explain_log(OLD_PIP)


def test_releases_made_since_the_log_are_allowed_for(meshes):
    finding = only(explain_log(not_found("meshes==1.1", "2.0, 3.0")), "python-too-new")
    assert "The log came from Python 3.9 " in finding.message
    finding = only(explain_log(not_found("meshes==2.0", "3.0")), "python-too-new")
    assert "The log came from Python 3.10 or 3.11 " in finding.message


def test_an_old_pips_log_from_32_bit_windows(index):
    index.add("flow", tag=cpython(7, "win_amd64"))
    paths = r"c:\users\me\appdata\local\programs\python\python37-32\lib\site-packages"
    assert codes(explain_log(f"{paths}\n{not_found('flow', '')}")) == ["wrong-arch"]


def test_releases_deleted_since_the_log_are_allowed_for(meshes):
    assert codes(explain_log(not_found("meshes==2.0", "0.1, 0.2"), python="3.13", platform=LINUX)) == ["python-too-new"]


def test_a_mirror_that_is_behind_is_not_blamed_on_the_machine(index):
    for version in (1, 2, 3):
        index.add("tool", f"{version}.0", uploaded=f"202{version}-01-01T00:00:00Z")
    assert "mirror" in only(explain_log(not_found("tool==3.0", "1.0, 2.0")), "no-such-version").message


@pytest.mark.integration
def test_a_real_pips_list_identifies_its_python(meshes):
    finding = only(explain_log(by_pip("meshes==1.1", interpreter=python("3.9"))), "python-too-new")
    assert "The log came from Python 3.9 " in finding.message
    assert finding.fixes[0].startswith("use meshes==2.0")


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        (["future-only==2.0"], "python-too-old", f"The log came from Python 3.{OWN}"),
        (["winonly==1.0"], "wrong-os", "built only for Windows"),
        (["yaml"], "wrong-name", "pyyaml"),
        (["base==2.0", "tool==1.0"], "conflict", "base<2 (required by tool==1.0)"),
    ],
)
@pytest.mark.integration
def test_what_real_installers_print(index, installer, lines, code, words):
    index.add("future-only", "2.0", requires_python=f">=3.{OWN + 1}")
    index.add("future-only", "1.0", requires_python=f"==3.{OWN}.*")
    index.add("winonly", tag="py3-none-win32.win_amd64")
    index.add("base", "1.0")
    index.add("base", "2.0")
    index.add("tool", requires=["base<2"])
    report = explain_log(by_pip(*lines) if installer == "pip" else by_uv(*lines, index=index))
    assert codes(report) == [code]
    assert words in str(report)


def test_a_failed_build_is_traced_to_the_missing_wheel(index):
    index.add("native", tag=cpython(7))
    index.add("native", sdist=True, on_build="raise SystemExit('no compiler')")
    log = f"/usr/lib/python3.{OWN}/site-packages\n/root/.cache\n" + by_pip("native==1.0")
    assert codes(explain_log(log)) == ["python-too-new", "source-build"]


def test_an_unsupported_wheel_needs_no_index(index):
    log = (
        "Using cached base-1-cp310-cp310-manylinux1_x86_64.whl\n"
        "ERROR: big-1.12.0+cu102-cp38-cp38-linux_x86_64.whl is not a supported wheel on this platform.\n"
    )
    assert codes(explain_log(log)) == ["python-too-new"]
    assert index.requests == []


def test_an_unreachable_index_is_not_a_missing_package(index):
    index.close()
    report = explain_log(by_pip("--retries", "1", "anything"))
    assert codes(report) == ["index-unreachable"]
    assert report.exit_status == 3


def test_a_frozen_path(index):
    index.add("six", "1.15")
    log = "ERROR: Could not install packages due to an OSError: [Errno 2] No such file or directory: "
    finding = only(explain_log(f"{log}'/croot/six_1600000000000/work'"), "freeze-artifact")
    assert "six==1.15" in finding.fixes[0]


def test_python_2():
    log = "DEPRECATION: Python 2.7 reached the end of its life\n" + not_found("tool==3", "1, 2")
    assert codes(explain_log(log)) == ["python-too-old"]


def test_a_log_with_no_failure_is_not_ok():
    assert explain_log("Successfully installed six-1.16\n").exit_status == 3


def test_a_huge_log_is_refused():
    with pytest.raises(InputError, match="50 MB"):
        explain_log("x" * 50_000_001)
