"""A target as conda's solvers see it: virtual packages."""

from collections.abc import Sequence

from envkit._model.target import Target

# The Linux driver series that came with each CUDA, which is the CUDA version that such a driver reports. Windows
# series are a few higher, and below the next row. Second-hand: NVIDIA's CUDA release notes have the table.
_CUDA_OF_SERIES = {
    384: "9.0",
    390: "9.1",
    396: "9.2",
    410: "10.0",
    418: "10.1",
    440: "10.2",
    450: "11.0",
    455: "11.1",
    460: "11.2",
    465: "11.3",
    470: "11.4",
    495: "11.5",
    510: "11.6",
    515: "11.7",
    520: "11.8",
    525: "12.0",
    530: "12.1",
    535: "12.2",
    545: "12.3",
    550: "12.4",
    555: "12.5",
    560: "12.6",
    570: "12.8",
    575: "12.9",
    580: "13.0",
    590: "13.1",
}


def virtual_packages(targets: Sequence[Target]) -> dict[str, str]:
    """What all of these machines of one platform have: the oldest system, and the oldest driver of those with one."""
    system = min((target.system for target in targets), key=lambda system: system.version or (0, 0))
    version = ".".join(map(str, system.version or ()))
    packages = {
        "linux": {"__unix": "0", "__linux": "5.10", "__glibc": version},
        "macos": {"__unix": "0", "__osx": version},
        "windows": {"__win": "10"},
    }[system.os]
    series = min((int(target.cuda_driver.split(".")[0]) for target in targets if target.cuda_driver), default=0)
    known = [first for first in _CUDA_OF_SERIES if first <= series]
    return {**packages, "__cuda": _CUDA_OF_SERIES[max(known)]} if known else packages
