"""What CUDA builds need and hold. A version that is in no table is unknown. All as of December 2026."""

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
