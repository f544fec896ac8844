"""What metadata shows before anything is installed."""

import contextlib

import pytest
from packaging.tags import sys_tags
from packaging.version import Version

from envkit import EnvkitError, ensure_env, explain, resolve
from envkit._model.releases import File
from envkit.compatibility.packages import Package, incompatibilities
from tests.diagnosis.conftest import cpython, linux, only
from tests.support.machine import codes

COMPILED = File("", "", cpython(11))


@pytest.mark.parametrize(
    ("pins", "kinds"),
    [
        ("pandas==2.0.3 numpy==2.0.0", ["numpy"]),
        ("pandas==2.2.2 numpy==2.0.0", []),
        ("pandas==2.0.3 numpy==1.26.4", []),
        ("torch==2.10.0 torchaudio==2.11.0", ["torch"]),
        ("torch==2.14.0 torchaudio==2.11.0 torchvision==0.29.1", []),
        ("torch==2.16.0 torchvision==0.29.2", []),
        ("torch==2.1.0 torchaudio==2.0.2 torchvision==0.17.0", ["torch", "torch"]),
        ("torch==1.13.1 torchaudio==0.13.1 torchvision==0.14.1", []),
        ("torch==2.1.0 cupy-cuda11x==13.0", ["cuda"]),
        ("torch==2.1.0 cupy-cuda12x==13.0 nvidia-cudnn-cu12==8.9", []),
        ("nvidia-cublas-cu11==11.10 nvidia-cublas-cu12==12.1 nvidia-cudnn-cu11==8.5 nvidia-cudnn-cu12==9.1", ["cuda"]),
        ("torch==2.14.0 nvidia-cutlass-dsl-libs-cu12==4.8 nvidia-cutlass-dsl-libs-cu13==4.8", []),
        ("jaxlib==0.4.20+cuda12.cudnn89 nvidia-cudnn-cu12==9.1", ["cudnn"]),
        ("opencv-python==4.10.0.84 opencv-contrib-python-headless==4.11", ["twin"]),
        ("onnxruntime==1.20 onnxruntime-gpu==1.20", ["twin"]),
        ("faiss-cpu==1.9 faiss-gpu==1.7", ["twin"]),
        ("psycopg==3.2 psycopg-binary==3.2", []),
        ("tensorrt==10 tensorrt-cu12==10", []),
    ],
)
def test_pins_alone(pins, kinds):
    packages = {name: Package(Version(v), COMPILED) for name, v in (pin.split("==") for pin in pins.split())}
    assert [fault.kind for fault in incompatibilities(packages, linux())] == kinds


@pytest.fixture
def arrays(index):
    index.add("numpy", "1.26", tag=cpython(11))
    for minor in (11, 13):
        index.add("numpy", "2.1", tag=cpython(minor), uploaded="2024-08-01T00:00:00Z")
    index.add("frames", "1.0", tag=cpython(11), requires=["numpy"], uploaded="2023-06-01T00:00:00Z")
    index.add("frames", "1.1", tag=cpython(11), requires=["numpy"], uploaded="2023-09-01T00:00:00Z")
    index.add("frames", "2.0", tag=cpython(11), requires=["numpy"], uploaded="2024-07-01T00:00:00Z")
    return index


def test_a_wheel_compiled_before_numpy_2(arrays):
    finding = only(explain(["frames==1.0"], target=linux()), "abi-mismatch")
    assert finding.severity == "warning"
    assert finding.fixes == (
        "require numpy<2 (resolves)",
        "use frames==2.0, the nearest newer release that fits (resolves)",
    )
    assert codes(resolve(["frames==1.0"], targets=[linux()]).report) == ["abi-mismatch"]


def test_a_ready_lock_warns_with_no_index(arrays):
    resolve(["frames==1.0"], targets=[linux()]).write("pylock.toml")
    arrays.close()
    assert "frames==1.0 (pylock.toml)" in only(explain("pylock.toml", target=linux()), "abi-mismatch").message


@pytest.mark.parametrize("from_lock", [False, True])
def test_ensure_warns_once_and_before_it_installs(index, caplog, from_lock):
    index.add("numpy", "2.1")
    wheel = index.add("frames", tag=str(next(sys_tags())), requires=["numpy"])
    spec = ["frames"]
    if from_lock:
        resolve(spec).write(spec := "pylock.toml")
        index.faults[wheel.name] = 404  # so the warning cannot have come after installing
    with pytest.raises(EnvkitError) if from_lock else contextlib.nullcontext():
        ensure_env(spec).close()
    assert caplog.text.count("warning[abi-mismatch]: frames==1.0") == 1


def test_pure_python_and_wheels_that_need_no_numpy_are_left_alone(arrays):
    arrays.add("pure", requires=["numpy"])
    arrays.add("loaded", requires=["numpy"], tag="py3-none-manylinux2014_x86_64")
    arrays.add("other", tag=cpython(11), requires=["numpy; extra == 'tests'"])
    assert codes(explain(["pure", "loaded", "other", "frames"], target=linux())) == []


def test_a_fix_does_not_lead_to_a_set_that_cannot_import(arrays):
    arrays.add("frames", "0.9", tag=cpython(8))
    fix = only(explain(["frames==0.9"], target=linux()), "python-too-new").fixes[0]
    assert fix == "use frames==1.0, the nearest newer release that fits, with numpy<2 (resolves)"


def test_a_companion_of_another_torch(index):
    for version in ("2.10.0", "2.11.0"):
        index.add("torch", version)
    index.add("torchaudio", "2.10.0", requires=["torch==2.10.0"])
    index.add("torchaudio", "2.11.0")
    finding = only(explain(["torch==2.10.0", "torchaudio"], target=linux()), "abi-mismatch")
    assert [fix.split(",")[0] for fix in finding.fixes] == ["use torchaudio==2.10.0", "use torch==2.11.0"]


def test_twins_by_their_names_unless_one_requires_the_other(index):
    for name in ("viewer", "viewer-headless", "driver-binary"):
        index.add(name)
    index.add("app", requires=["viewer-headless"])
    index.add("driver", requires=["driver-binary; extra == 'binary'"])
    report = explain(["viewer", "app", "driver", "driver-binary"], target=linux())
    assert only(report, "package-clash").fixes == ("remove viewer (line 1) (resolves with your other pins)",)


def test_an_extra_that_does_not_exist(index):
    index.add("arrays", extras=["cuda12", "cuda12-local"], requires=["old; extra == 'undeclared'"])
    index.add("old")
    finding = only(explain(["arrays[cuda12_pip]==1.0"], target=linux()), "unknown-extra")
    assert finding.fixes == ("if you meant arrays[cuda12]==1.0, write that (resolves)",)
    assert codes(resolve(["arrays[cuda12-pip]"], targets=[linux()]).report, "warning") == ["unknown-extra"]
    assert codes(explain(["arrays[CUDA12_Local,undeclared]"], target=linux())) == []


def test_a_first_source_that_holds_a_package_back_says_so(index, make_index):
    first = make_index()
    for source, version in ((first, "1.0"), (index, "1.0"), (index, "2.0")):
        source.add("lib", version)
    for report in (
        explain(["lib"], target=linux(), extra_index_url=[first.url]),
        resolve(["lib"], targets=[linux()], extra_index_url=[first.url]).report,
    ):
        assert (
            f"held at 1.0 by {first.url}, which is asked first\n{index.url} has 2.0"
            in only(report, "held-back").message
        )
    assert codes(explain(["lib<2"], target=linux(), extra_index_url=[first.url])) == []
