"""Which source leads, with stand-ins for PyTorch's indexes."""

import shutil
from pathlib import Path

import pytest

from envkit import EnvkitError, Target, resolve
from tests.support.machine import codes
from tests.support.packages import make_wheel

LINUX = Target("3.11", "manylinux_2_28_x86_64")
ARM = Target("3.11", "manylinux_2_28_aarch64")
MAC = Target("3.11", "macosx_14_0_arm64")
WINDOWS = Target("3.11", "win_amd64")


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.integration) for case in cases]


def tag(target):
    return f"cp311-cp311-{target.platform}"


def selected(lock, target):
    return {package.name: str(package.version) for package in lock.select(target)}


def as_folder(index, path):
    """The same projects as a `file:` index, which can have any path."""
    for name, files in index.projects.items():
        folder = Path(path, name)
        folder.mkdir(parents=True)
        for filename in files:
            shutil.copy(index.folder / filename, folder)
        links = (f'<a href="{file}#sha256={files[file]["hashes"]["sha256"]}">{file}</a>' for file in files)
        (folder / "index.html").write_text("\n".join(links))
    return Path(path).absolute().as_uri()


@pytest.fixture
def torch_index(index, make_index):
    builds = make_index()
    for source in (index, builds):
        source.add("requests", "2.28.1")
        source.add("torchvision", "0.2.0")
    index.add("requests", "2.32.5")
    for target in (LINUX, ARM, MAC, WINDOWS):
        for version in ("2.9.1", "2.10.0"):
            index.add("torch", version, tag=tag(target), requires=["cuda-bits; sys_platform == 'linux'"])
        index.add("torchvision", "0.24.1", tag=tag(target), requires=["torch==2.9.1"])
        index.add("torchvision", "0.25.0", tag=tag(target), requires=["torch==2.10.0"])
    index.add("cuda-bits")
    for target in (LINUX, WINDOWS):
        builds.add("torch", "2.9.1+cpu", tag=tag(target))
        builds.add("torchvision", "0.24.1+cpu", tag=tag(target), requires=["torch==2.9.1+cpu"])
    return builds


@pytest.mark.parametrize(
    "path", ["whl/cpu", None, *slow("whl/nightly/cu128/", "pytorch-wheels/cu121", "torch-cpu/simple")]
)
def test_an_index_like_pytorchs_leads_only_for_its_own_builds(torch_index, path):
    lines = [f"--extra-index-url {as_folder(torch_index, path) if path else torch_index.url}", "requests", "torch"]
    assert selected(resolve(lines, targets=[LINUX]), LINUX) == {"requests": "2.32.5", "torch": "2.9.1+cpu"}
    assert selected(resolve([*lines, "torchvision"], targets=[MAC]), MAC)["torchvision"] == "0.25.0"


def test_a_build_with_no_label_still_leads(torch_index, index):
    torch_index.add("torchvision", "0.24.1", tag=tag(ARM), requires=["own-build"])
    index.add("own-build")
    lock = resolve([f"--extra-index-url {as_folder(torch_index, 'whl/cu128')}", "torchvision"], targets=[ARM])
    assert selected(lock, ARM) == {"torchvision": "0.24.1", "own-build": "1.0"}


def test_a_private_package_beside_torch_builds_still_beats_its_namesake(torch_index, index):
    torch_index.add("ours", "1.0", files={"ours/private.py": ""})
    index.add("ours", "1.0")
    index.add("ours", "99")
    lock = resolve([f"--extra-index-url {torch_index.url}", "ours"], targets=[LINUX])
    assert selected(lock, LINUX) == {"ours": "1.0"}


def test_a_folder_of_wheels_leads_with_all_of_them(torch_index):
    make_wheel("wheels", "requests", "2.28.1")
    make_wheel("wheels", "torch", "2.9.1+cpu")
    assert selected(resolve(["-f wheels", "requests"], targets=[LINUX]), LINUX) == {"requests": "2.28.1"}


@pytest.mark.parametrize("lines", [["torch==2.9.1"], *slow(["torchvision"])])
def test_builds_of_one_release_are_one_version_for_a_fleet(torch_index, lines):
    lines = [f"--extra-index-url {torch_index.url}", *lines]
    for previous in (None, resolve(lines, targets=[LINUX]), resolve([*lines, "torch<2.10"], targets=[MAC])):
        lock = resolve(lines, targets=[LINUX, MAC, WINDOWS], previous=previous)
        assert [selected(lock, target)["torch"] for target in (LINUX, MAC, WINDOWS)] == [
            "2.9.1+cpu", "2.9.1", "2.9.1+cpu"
        ]  # fmt: skip
        assert "cuda-bits" not in lock.versions
        assert codes(lock.report, "warning") == []
    assert resolve(lines, targets=[LINUX, MAC, WINDOWS], previous=lock).dumps() == lock.dumps()


@pytest.mark.integration
def test_each_target_keeps_the_build_that_is_written_for_it(torch_index):
    for target in (LINUX, WINDOWS):
        torch_index.add("torch", "2.9.1+cu128", tag=tag(target))
    builds = {"linux": "2.9.1+cu128", "win32": "2.9.1+cpu", "darwin": "2.9.1"}
    lines = [f"torch=={version}; sys_platform == '{system}'" for system, version in builds.items()]
    lock = resolve([f"--extra-index-url {torch_index.url}", *lines], targets=[LINUX, WINDOWS, MAC])
    assert [selected(lock, target)["torch"] for target in (LINUX, WINDOWS, MAC)] == [*builds.values()]


@pytest.mark.parametrize("line", ["torch==2.9.1+cpu", "app"])
@pytest.mark.integration
def test_no_other_build_stands_in_for_one_that_is_asked_for(torch_index, line):
    torch_index.add("app", requires=["torch==2.9.1+cpu"])
    with pytest.raises(EnvkitError):
        resolve([f"--extra-index-url {torch_index.url}", line], targets=[LINUX, MAC])


def test_falling_back_to_the_plain_build_is_said(torch_index):
    lines = [f"--extra-index-url {torch_index.url}", "torch==2.10.0"]
    (finding,) = resolve(lines, targets=[LINUX]).report.findings
    assert (finding.code, finding.severity) == ("local-version", "warning")
    assert finding.fixes[0].startswith("use torch==2.9.1+cpu")
    assert codes(resolve(lines, targets=[MAC]).report) == []
