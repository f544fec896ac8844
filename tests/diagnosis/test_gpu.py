import os

import pytest
from packaging.version import Version

from envkit import Target, ensure_env, explain, fingerprint, resolve
from envkit.compatibility import cuda
from envkit.compatibility.cuda import TORCH_BUILDS
from envkit.diagnosis.gpu import judge_gpu
from tests.diagnosis.conftest import linux, only
from tests.fingerprints.environments import Venv, program
from tests.support.machine import codes


def judged(pins, target):
    return judge_gpu({name: Version(v) for name, v in (pin.split("==") for pin in pins.split())}, target)


@pytest.mark.parametrize(
    ("pins", "target", "expected"),
    [
        ("torch==2.1.0", linux(cuda_driver="470.182.03"), ["driver-too-old"]),
        ("torch==2.1.0", linux(cuda_driver="525.60.13", gpu="sm_89"), []),
        ("torch==2.1.0", linux(cuda_driver="525"), []),
        ("torch==2.1.0", linux(), []),
        ("torch==2.1.0+cu118", linux(cuda_driver="470.182.03"), []),
        ("torch==2.1.0+cu121", Target("3.11", "win_amd64", cuda_driver="527.41"), ["driver-too-old"]),
        ("torch==2.1.0+cpu", linux(cuda_driver="390.1", gpu="sm_120"), []),
        ("torch==1.8.0", linux(gpu="sm_86"), ["gpu-unsupported"]),
        ("torch==1.8.0", linux(gpu="sm_75"), []),
        ("torch==2.6.0", linux(gpu="sm_120"), ["gpu-unsupported"]),
        ("torch==2.7.0+cu128", linux(gpu="sm_70"), ["gpu-unsupported"]),
        ("torch==2.8.0+cu128", linux(gpu="sm_70"), []),
        ("torch==9.0.0", linux(gpu="sm_86"), ["gpu-unknown"]),
        ("torch==9.0.0+cu170", linux(gpu="sm_86", cuda_driver="600.1"), ["gpu-unknown", "gpu-unknown"]),
        ("torch==2.1.0", Target("3.11", "win_amd64", gpu="sm_86"), ["cpu-only-build"]),
        ("torch==2.10.0", Target("3.11", "manylinux_2_28_aarch64", gpu="sm_90"), ["cpu-only-build"]),
        ("torch==2.12.0", Target("3.11", "manylinux_2_28_aarch64", gpu="sm_90"), []),
        ("torch==2.12.0", Target("3.11", "manylinux_2_28_aarch64", cuda_driver="570.1"), ["driver-too-old"]),
        ("torch==2.8.0+cu129", linux(gpu="sm_70"), []),
        ("torch==2.8.0+cu129", linux(gpu="sm_61"), ["gpu-unsupported"]),
        ("torch==2.13.0+cu129", linux(gpu="sm_70"), ["gpu-unsupported"]),
        ("cupy-cuda12x==13.0", linux(cuda_driver="470.1"), ["driver-too-old"]),
        ("jaxlib==0.4.20+cuda12.cudnn89", linux(cuda_driver="470.1"), ["driver-too-old"]),
        ("nvidia-cuda-runtime==13.0.48 nvidia-cublas==13.0", linux(cuda_driver="570.1"), ["driver-too-old"]),
        ("torch==2.1.0 nvidia-cublas-cu12==12.1", linux(cuda_driver="470.1"), ["driver-too-old"]),
        ("xgboost==2.1 nvidia-nccl-cu12==2.2", linux(cuda_driver="470.1"), []),
        ("torch==2.1.0+cu118 torchvision==0.16.0+cu121", linux(), ["conflict"]),
        ("torch==2.1.0+cu118 torchaudio==2.1.0", linux(), ["conflict"]),
        ("torch==2.1.0+cu121 torchvision==0.16.0", linux(), []),
        ("torch==1.8.1+cu111 torchvision==0.9.1+cu111 torchaudio==0.8.1", linux(), []),
    ],
)
def test_builds_against_drivers_and_gpus(pins, target, expected):
    assert [finding.code for finding in judged(pins, target)] == expected


@pytest.mark.parametrize("driver", ["440.33", "470.82.01", "535.54.03", "580.65.06"])
@pytest.mark.parametrize("gpu", ["sm_37", "sm_61", "sm_86", "sm_90", "sm_120"])
def test_the_build_recommended_has_nothing_against_it(driver, gpu):
    target = linux(cuda_driver=driver, gpu=gpu)
    for major, minor in TORCH_BUILDS:
        if suitable := cuda.suitable_torch(Version(f"{major}.{minor}.0"), target):
            assert judged(f"torch=={suitable[0].replace('*', '0')}+{suitable[1]}", target) == []


@pytest.fixture
def torches(index):
    index.add("nvidia-cuda-runtime-cu11", "11.7.99")
    index.add("nvidia-cuda-runtime-cu12", "12.1.105")
    index.add("torch", "2.0.1", requires=["nvidia-cuda-runtime-cu11"])
    index.add("torch", "2.1.0", requires=["nvidia-cuda-runtime-cu12"])
    return index


def test_an_old_driver_gets_a_build_and_a_release_that_run(torches):
    finding = only(explain(["torch==2.1.0"], target=linux(cuda_driver="470.182.03")), "driver-too-old")
    assert "CUDA 12.1, which needs driver 525.60.13" in finding.message
    assert "torch==2.1.0+cu118" in finding.fixes[0]
    assert "not tried" in finding.fixes[0]
    assert finding.fixes[1] == "use torch==2.0.1, the nearest older release that fits (resolves)"


def test_a_wheels_own_requirements_outweigh_the_table(torches):
    torches.add("torch", "2.2.0", requires=["nvidia-cuda-runtime-cu11"])
    assert codes(explain(["torch==2.2.0"], target=linux(cuda_driver="470.182.03"))) == []


def test_any_package_that_requires_nvidia_libraries_gets_the_driver_check(torches):
    for version, major in (("1.0", 11), ("2.0", 12)):
        torches.add("flow", version, extras=["gpu"], requires=[f"nvidia-cuda-runtime-cu{major}; extra == 'gpu'"])
    target = linux(cuda_driver="470.182.03")
    assert explain(["flow"], target=target).ok
    finding = only(explain(["flow[gpu]"], target=target), "driver-too-old")
    assert finding.subject == "flow"
    assert finding.fixes[0].startswith("use flow[gpu]==1.0")


def test_a_build_label_gets_the_index_line_to_add(torches):
    finding = only(explain(["torch==2.0.1+cu118"], target=linux()), "local-version")
    assert "`--extra-index-url https://download.pytorch.org/whl/cu118` (not tried" in finding.fixes[0]
    assert finding.fixes[1] == "use torch==2.0.1, which on PyPI is built for CUDA 11.7 (resolves)"


def test_a_build_that_is_not_on_the_index_is_still_held_against_the_gpu(torches):
    report = explain(["torch==1.12.0+cu102"], target=linux(gpu="sm_86"))
    assert codes(report) == ["local-version", "gpu-unsupported"]


def test_resolving_warns_of_a_mismatch(torches):
    lock = resolve(["torch==2.1.0"], targets=[linux(cuda_driver="470.182.03")])
    assert codes(lock.report, "warning") == ["driver-too-old"]


def test_a_driver_that_could_not_be_read_is_never_a_fit(index, tmp_path, monkeypatch, caplog):
    index.add("flow", requires=["nvidia-cuda-runtime-cu12"])
    index.add("nvidia-cuda-runtime-cu12", "12.1.105")
    index.add("plain")
    program("bin/nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for target in (None, fingerprint(Venv("worker")).target):
        report = explain(["flow"], target=target)
        assert (report.exit_status, codes(report)) == (3, ["undetermined"])
    assert explain(["plain"]).summary.startswith("Fits")
    assert codes(resolve(["flow"]).report, "warning") == ["undetermined"]
    ensure_env(["flow"]).close()
    assert "could not find out whether the driver runs" in caplog.text
