import hashlib
import json
import os
import sys
import time
import zipfile

import pytest

from envkit import UndeterminedError, _probe, compare, fingerprint
from envkit.fingerprints.probing import read_answer, worker_expression
from tests.fingerprints.environments import Venv, call, found, program, usual_wheels
from tests.support.machine import PYTHONS


@pytest.mark.parametrize("minor", PYTHONS)
@pytest.mark.integration
def test_every_python_in_any_locale(minor, venv, monkeypatch):
    own = Venv("own", python=PYTHONS[minor], with_uv=False)
    venv.install(usual_wheels()[1], target=own.site)
    own.write("naïve.py")
    taken = fingerprint(own)
    assert taken.target.python == call(own.python, "-c", "import platform; print(platform.python_version())").strip()
    assert len(taken.target.markers) == 11
    assert (list(taken.identity["packages"]), list(taken.identity["strays"])[-1:]) == (["certifi"], ["naïve.py"])
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    assert fingerprint(own, quick=True).digest == taken.digest


def test_imports_nothing_from_the_environment(venv, tmp_path, monkeypatch):
    for name in ("json", "hashlib", "csv", "platform"):
        venv.write(tmp_path / "early" / f"{name}.py", "raise SystemExit('imported')")
    venv.write("alpha/__init__.py", "raise SystemExit('imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "early"))
    assert "json.py" in fingerprint(venv).identity["strays"]


def test_survives_a_wrecked_environment(head, venv):
    (venv.site / "empty-1.0.dist-info").mkdir()
    (venv.site / ".dist-info").mkdir()
    for name in ("METADATA", "RECORD", "direct_url.json", "WHEEL"):
        venv.write(f"junk-2.dist-info/{name}")
        (venv.site / "junk-2.dist-info" / name).write_bytes(b'\xff\0[1]\n"a,b\n,,\n/,x\n../,\n' + b"z" * 5000)
    venv.write("odd-3.dist-info/direct_url.json", '{"url": "//[", "dir_info": {"editable": true}}')
    venv.write("sitecustomize.py", "import atexit; print('{hello', end=''); atexit.register(print, 'bye')")
    (venv.site / "alpha/core.py").unlink()
    os.mkfifo(venv.site / "alpha/core.py")
    (venv.site / "loop").symlink_to(venv.site)
    (venv.site / "self.py").symlink_to("self.py")
    (venv.site / os.fsdecode(b"bad\xff\n\x1b[31m.py")).touch()
    worker = fingerprint(venv)
    worker.write("worker.json")
    report = compare(head, "worker.json")
    assert {("package-extra", "empty"), ("package-extra", "junk"), ("stray-file", "self.py")} <= set(found(report))
    assert "alpha/core.py: unreadable on the worker" in str(report)
    assert "\x1b" not in str(report)


def test_packages_without_a_record(venv):
    venv.write("plain-1.2-py3.11.egg-info", "Name: Plain\nVersion: 1.2\n")
    venv.write("plain.py")
    venv.write("PyThing.egg-info/PKG-INFO", "Name: PyThing\r\nVersion: 5.4\r\n\r\nVersion: 9")
    venv.write("PyThing.egg-info/top_level.txt", "thing\n")
    venv.write("thing/__init__.py")
    venv.write("listed-3.egg-info/installed-files.txt", "../elsewhere.py\nPKG-INFO\n")
    venv.write("elsewhere.py")
    head = fingerprint(venv)
    versions = {name: package["version"] for name, package in head.identity["packages"].items()}
    assert versions.items() >= {"plain": "1.2", "pything": "5.4", "listed": "3"}.items()
    for file, name in (("plain.py", "plain"), ("thing/__init__.py", "pything"), ("elsewhere.py", "listed")):
        venv.write(file, "edited")
        assert found(compare(head, venv, quick=True)) == [("package-content", name)]
        venv.write(file)


def test_setup_py_develop_and_zip_files(venv, tmp_path, monkeypatch):
    venv.write(tmp_path / "project/mine.egg-info/PKG-INFO", "Name: mine\nVersion: 1\n")
    venv.write(tmp_path / "project/mine/__init__.py")
    venv.write("mine.egg-link", f"{tmp_path / 'project'}\n.")
    venv.write("easy-install.pth", f"{tmp_path / 'project'}\n")
    head = fingerprint(venv)
    venv.write(tmp_path / "project/mine/__init__.py", "edited")
    zipfile.ZipFile("code.zip", "w").close()
    monkeypatch.setenv("PYTHONPATH", "code.zip")
    assert found(compare(head, venv, ignore="env-var")) == [("editable-source", "mine"), ("stray-file", "code.zip")]


def conda_install(venv, build="h1_0"):
    """A record as conda writes it, for a file with the prefix in it."""
    text = f"prefix={venv.path}"
    venv.write(venv.path / "etc/blas.conf", text)
    hashes = {"sha256": "ab" * 32, "sha256_in_prefix": hashlib.sha256(text.encode()).hexdigest()}
    record = {
        "url": "https://conda.example.org/t/tk-0123456789/private/linux-64/libblas.conda",
        "files": ["etc/blas.conf"],
        "paths_data": {"paths": [{"_path": "etc/blas.conf", "path_type": "hardlink", **hashes}]},
    }
    venv.write(venv.path / f"conda-meta/lib-blas-3.9-{build}.json", json.dumps(record))
    return venv


def test_conda_records():
    one, two = conda_install(Venv("one")), conda_install(Venv("second"))
    head = fingerprint(one)
    assert head.digest == fingerprint(two).digest == fingerprint(two, quick=True).digest
    assert head.context["conda"]["lib-blas"]["url"] == "https://conda.example.org/private/linux-64/libblas.conda"
    two.write(two.path / "etc/blas.conf", "edited")
    assert "etc/blas.conf: different bytes" in str(compare(head, two))
    report = compare(head, conda_install(Venv("three"), "mkl_2"))
    assert found(report) == [("package-content", "lib-blas")]
    assert "h1_0 on the head and mkl_2 on the worker" in str(report)
    assert found(compare(head, Venv("plain"))) == [("package-missing", "conda")]


def test_inside_a_running_worker(head, venv, tmp_path):
    venv.write(tmp_path / "added/vendored.py")
    venv.write(tmp_path / "expression", worker_expression())
    task = "import sys; sys.path.insert(0, 'added'); was = sys.path[:]; print(eval(open('expression').read()))"
    assert read_answer(call(venv.python, "-c", f"{task}; assert sys.path == was")).digest == head.digest


def test_variables_that_a_framework_sets_count_as_unset(venv, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "6640")
    answer = read_answer(eval(worker_expression(str(venv.python), defaults={"PYTHONHASHSEED": "6640"})))
    assert "PYTHONHASHSEED" not in answer.context["variables"]


def test_an_interpreter_that_fails():
    with pytest.raises(UndeterminedError, match="error while loading shared libraries"):
        fingerprint(program("python", "echo error while loading shared libraries >&2; exit 127"))


def test_default_is_the_running_python():
    assert fingerprint(quick=True).context["machine"]["prefix"] == sys.prefix


@pytest.mark.parametrize(
    ("script", "driver", "devices"),
    [
        ("echo '535.183.01, NVIDIA A10, 8.6'; echo '535.183.01, Tesla T4, 7.5'", "535.183.01", ["8.6", "7.5"]),
        (r"printf '552.22, NVIDIA RTX A4000, [N/A]\r\n'", "552.22", [None]),
        ("case $1 in *compute_cap) exit 2;; esac; echo '440.33, Tesla V100'", "440.33", [None]),
        ("echo 'NVIDIA-SMI has failed'; exit 9", None, []),
        ("echo 'No devices were found'; exit 6", None, []),
        ("echo 'Driver/library version mismatch'; exit 18", "unknown", []),
        ("exec /bin/sleep 60", "unknown", []),
        (None, None, []),
    ],
)
def test_nvidia_smi(script, driver, devices, tmp_path, monkeypatch):
    if script:
        program("bin/nvidia-smi", script)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(_probe, "GPU_SECONDS", 1 if "sleep" in str(script) else 30)
    start = time.monotonic()
    seen = _probe.gpus()
    assert time.monotonic() - start < 60
    assert ("unknown" if seen.get("unknown") else seen["driver"]) == driver
    assert [device["compute_capability"] for device in seen["devices"]] == devices


def test_gpus_that_are_unknown_are_not_said_to_be_alike(venv, tmp_path, monkeypatch):
    program("bin/nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    taken = fingerprint(venv)
    report = compare(taken, taken, strict=True)
    assert (report.ok, report.summary) == (False, "the environments differ")
    assert "worker: nvidia-smi ended with status 18: Driver/library version mismatch" in str(report)


def test_gpus_reach_the_report_and_the_target(head, venv, tmp_path, monkeypatch):
    program("bin/nvidia-smi", "echo '570.1, NVIDIA B200, 10.0'; echo '570.1, NVIDIA A10, 8.6'")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    worker = fingerprint(venv)
    assert (worker.target.cuda_driver, worker.target.gpu) == ("570.1", "sm_86")
    assert "NVIDIA A10 and NVIDIA B200 with driver 570.1 on the worker" in str(compare(head, worker))
