"""Which CUDA a set of packages is built for, and whether the target's driver and GPU can run it.

The tables are as of December 2026. A version that is in none of them is unknown.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from packaging.version import Version

from envkit._model.target import Target
from envkit.compatibility.names import dotted

Cuda = tuple[int, ...]  # (12, 1), or (12,) where the minor version is open

TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
_VERSIONED_AS_CUDA = re.compile(r"cuda-toolkit|nvidia-cuda-(runtime|nvrtc|cupti)(-cu\d+)?")
_BUILD = re.compile(r"(?:^|[-.])cu(?:da)?(1\d|9)(\d?)x?(?:$|[-.])")

# CUDA (major, minor) or (major,) to the lowest (Linux, Windows) driver. From 11 on, any minor version runs on its
# major's lowest driver. Source: the driver tables of NVIDIA's CUDA Toolkit release notes, read in copies of that page.
LOWEST_DRIVER: dict[tuple[int, ...], tuple[str, str]] = {
    (9, 2): ("396.26", "397.44"),
    (10, 2): ("440.33", "441.22"),
    (11, 0): ("450.36.06", "451.22"),
    (11,): ("450.80.02", "452.39"),
    (12,): ("525.60.13", "528.33"),
    (13,): ("580", "580"),
}

TORCH_INDEX = "https://download.pytorch.org/whl/"

# torch's minor version to (the build that PyPI has for Linux x86_64, the CUDA builds on PyTorch's own index).
# Sources: from 1.12, the compatibility matrix in PyTorch's RELEASE.md (read in a copy) and its "Previous PyTorch
# Versions" page. The first column, and the rows before 1.12, are second-hand.
TORCH_BUILDS: dict[tuple[int, ...], tuple[str, tuple[str, ...]]] = {
    (1, 8): ("cu102", ("cu102", "cu111")),
    (1, 9): ("cu102", ("cu102", "cu111")),
    (1, 10): ("cu102", ("cu102", "cu113")),
    (1, 11): ("cu102", ("cu102", "cu113")),
    (1, 12): ("cu102", ("cu102", "cu113", "cu116")),
    (1, 13): ("cu117", ("cu116", "cu117")),
    (2, 0): ("cu117", ("cu117", "cu118")),
    (2, 1): ("cu121", ("cu118", "cu121")),
    (2, 2): ("cu121", ("cu118", "cu121")),
    (2, 3): ("cu121", ("cu118", "cu121")),
    (2, 4): ("cu121", ("cu118", "cu121", "cu124")),
    (2, 5): ("cu124", ("cu118", "cu121", "cu124")),
    (2, 6): ("cu124", ("cu118", "cu124", "cu126")),
    (2, 7): ("cu126", ("cu118", "cu126", "cu128")),
    (2, 8): ("cu128", ("cu126", "cu128", "cu129")),
    (2, 9): ("cu128", ("cu126", "cu128", "cu130")),
    (2, 10): ("cu128", ("cu126", "cu128", "cu130")),
    (2, 11): ("cu130", ("cu126", "cu128", "cu130")),
    (2, 12): ("cu130", ("cu126", "cu130", "cu132")),
    (2, 13): ("cu130", ("cu126", "cu130", "cu132")),
    (2, 14): ("cu130", ("cu126", "cu130", "cu132")),
}

# (processor, builds, first and last torch, the compute capabilities with kernels); the first row that matches holds.
# Sources: for torch 2.12 to 2.14, the CUDA support matrix in PyTorch's RELEASE.md (read in a copy). The rest is
# second-hand, from copies of PyTorch's build scripts for Linux.
TORCH_KERNELS: tuple[tuple[str, str, tuple[int, int], tuple[int, int], tuple[int, ...]], ...] = (
    ("x86_64", "cu102", (1, 8), (1, 12), (37, 50, 60, 70)),
    ("x86_64", "cu110", (1, 7), (1, 7), (37, 50, 60, 70, 75, 80)),
    ("x86_64", "cu111 cu113 cu115 cu116 cu117", (1, 8), (2, 0), (37, 50, 60, 70, 75, 80, 86)),
    ("x86_64", "cu118", (2, 0), (2, 7), (37, 50, 60, 70, 75, 80, 86, 90)),
    ("x86_64", "cu121 cu124 cu126", (2, 1), (2, 14), (50, 60, 70, 75, 80, 86, 90)),
    ("x86_64", "cu128 cu129", (2, 8), (2, 10), (70, 75, 80, 86, 90, 100, 120)),
    ("x86_64", "cu128 cu129 cu130 cu132", (2, 7), (2, 14), (75, 80, 86, 90, 100, 120)),
    ("aarch64", "cu126", (2, 12), (2, 14), (80, 90)),
    ("aarch64", "cu130 cu132", (2, 12), (2, 14), (80, 90, 100, 110, 120)),
)

# PyPI's torch for Linux on aarch64 has no CUDA up to this series; later ones require NVIDIA's libraries there too.
LAST_CPU_ONLY_ON_ARM = (2, 10)

# Jetson parts run only kernels built for them, and none of the rows above has any.
JETSON = frozenset({53, 62, 72, 87})


class CudaUse(NamedTuple):
    """A package built for CUDA, and how that is known."""

    name: str
    version: Version
    cuda: Cuda
    evidence: str


def named_cuda(text: str | None) -> Cuda | None:
    """The CUDA in a build label (`cu118`, `cuda11.cudnn82`) or a name (`cupy-cuda12x`)."""
    match = _BUILD.search(text or "")
    return tuple(int(part) for part in match.groups() if part) if match else None


def label_of(cuda: Cuda) -> str:
    return "cu" + "".join(map(str, cuda))


def plain_torch_build(version: Version, target: Target) -> str | None:
    """The build that PyPI has under this version of torch: `cu121`, `cpu`, or None for unknown."""
    if version.release[:2] not in TORCH_BUILDS:
        return None
    if target.system.os != "linux":
        return "cpu"
    if target.system.arch == "aarch64" and version.release[:2] <= LAST_CPU_ONLY_ON_ARM:
        return "cpu"
    return TORCH_BUILDS[version.release[:2]][0] if target.system.arch in ("x86_64", "aarch64") else None


def _is_library(name: str) -> bool:
    return name.startswith("nvidia-") or name == "cuda-toolkit"


def _library_cuda(names: Iterable[str], versions: Mapping[str, Version]) -> tuple[Cuda, str] | None:
    """The most exact CUDA version that these NVIDIA libraries tell, and the library that tells it."""
    told = [
        (versions[name].release[:2] if _VERSIONED_AS_CUDA.fullmatch(name) else named_cuda(name), name)
        for name in sorted(names, reverse=True)
        # Packages that run well on a CPU, such as xgboost, require NCCL alone.
        if name in versions and _is_library(name) and "nccl" not in name
    ]
    return max(((cuda, name) for cuda, name in told if cuda), key=lambda pair: len(pair[0]), default=None)


def cuda_uses(
    versions: Mapping[str, Version], target: Target, requires: Mapping[str, Collection[str]]
) -> list[CudaUse]:
    """One package of each family, and NVIDIA's own libraries only where nothing else shows their CUDA.

    `requires` holds dependencies, where known.
    """
    uses = []
    for name, version in versions.items():
        if _is_library(name):
            if alone := _library_cuda([name], versions):
                uses.append(CudaUse(name, version, alone[0], "It is one of NVIDIA's CUDA libraries."))
        elif cuda := named_cuda(version.local):
            uses.append(CudaUse(name, version, cuda, f"The +{version.local} in its version names the CUDA build."))
        elif told := _library_cuda(requires.get(name, ()), versions):
            uses.append(CudaUse(name, version, told[0], f"It is a CUDA build: it requires {told[1]}."))
        elif cuda := named_cuda(name):
            uses.append(CudaUse(name, version, cuda, "Its name says which CUDA it is built for."))
        elif name == "torch" and not version.local and (cuda := named_cuda(plain_torch_build(version, target))):
            evidence = "PyPI's torch for Linux is itself a CUDA build, although its version does not say so."
            uses.append(CudaUse(name, version, cuda, evidence))
    distinct: dict[tuple[str, int], CudaUse] = {}
    for use in sorted(uses, key=lambda use: (use.name != "torch", _is_library(use.name), -len(use.cuda), use.name)):
        family = "torch" if use.name in TORCH_FAMILY else use.name.partition("-")[0]
        if not (_is_library(use.name) and any(major == use.cuda[0] for _, major in distinct)):
            distinct.setdefault((family, use.cuda[0]), use)
    return list(distinct.values())


def lowest_driver(cuda: Cuda, target: Target) -> str | None:
    row = LOWEST_DRIVER.get(cuda) or LOWEST_DRIVER.get(cuda[:1])
    return row and row[target.system.os == "windows"]


def driver_runs(cuda: Cuda, target: Target) -> bool | None:
    """None is unknown; a target with no driver named has nothing against it."""
    if target.cuda_driver is None:
        return True
    lowest = lowest_driver(cuda, target)
    if lowest is None:
        return None
    driver = Version(target.cuda_driver).release
    return driver >= Version(lowest).release[: len(driver)]  # "525" names a branch, not its first day


def torch_kernels(version: Version, cuda: Cuda, target: Target) -> tuple[int, ...] | None:
    processor = "x86_64" if target.system.arch == "amd64" else target.system.arch
    for arch, labels, first, last, kernels in TORCH_KERNELS:
        if arch == processor and label_of(cuda) in labels.split() and first <= version.release[:2] <= last:
            return kernels
    return None


def gpu_runs_torch(version: Version, cuda: Cuda, target: Target) -> bool | None:
    """None is unknown. A kernel runs on a GPU of the same major version and an equal or higher minor one."""
    if target.gpu is None:
        return True
    gpu, kernels = int(target.gpu.removeprefix("sm_")), torch_kernels(version, cuda, target)
    if kernels is None or gpu in JETSON:
        return None
    return any(kernel // 10 == gpu // 10 and kernel <= gpu for kernel in kernels)


def torch_suits(version: Version, label: str | None, target: Target) -> bool:
    """Whether this CUDA build is known to run on the target's driver and GPU."""
    cuda = named_cuda(label)
    return bool(cuda and driver_runs(cuda, target) and gpu_runs_torch(version, cuda, target))


def suitable_torch(version: Version, target: Target) -> tuple[str, str] | None:
    """The version nearest to this one (`2.1.0` itself, or a series such as `2.7.*`) with a build that suits."""
    series = list(TORCH_BUILDS)
    if target.system.arch not in ("x86_64", "amd64"):
        return None
    own = bisect_left(series, version.release[:2])
    for minor in sorted(series, key=lambda minor: abs(series.index(minor) - own)):
        for label in reversed(TORCH_BUILDS[minor][1]):
            if torch_suits(Version(dotted(minor)), label, target):
                return version.public if minor == version.release[:2] else f"{dotted(minor)}.*", label
    return None
