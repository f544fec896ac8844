"""Packages that install together and then do not run together, as far as their metadata shows."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import combinations
from typing import Literal, NamedTuple

from packaging import pylock
from packaging.version import Version

from envkit._model.releases import File, wheel_tags
from envkit._model.target import Target
from envkit.compatibility import cuda

# NumPy's ABI became that of version 2 with 2.0.0rc1: nothing compiled before that day can be made for it.
_NUMPY_2_DATE = "2024-03-30"
# The first release that runs with NumPy 2, for where an index or a lock gives no dates or requirements, and for
# releases that the date misses. Model-compiled, December 2026, after the projects' release notes and NumPy's list
# "Ecosystem compatibility with numpy 2.0".
_FIRST_FOR_NUMPY_2 = {
    "h5py": "3.11",
    "matplotlib": "3.8.4",
    "pandas": "2.2.2",
    "pyarrow": "16",
    "scikit-image": "0.23",
    "scikit-learn": "1.4.2",
    "scipy": "1.13",
    "torch": "2.3",
    **dict.fromkeys(["onnxruntime", "onnxruntime-gpu"], "1.19"),
    **{f"opencv{part}-python{kind}": "4.10.0.84" for part in ("", "-contrib") for kind in ("", "-headless")},
}
# From these releases on, torch's companions also run with any later torch. Source: their own requirements.
_STABLE_ABI = {"torchaudio": (2, 11), "torchvision": (0, 29)}

# NVIDIA's libraries that make up CUDA itself. Its other packages may well bring a part for each major version.
_CUDA_RUNTIME = re.compile(
    r"cuda-toolkit|nvidia-(cuda-runtime|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl)(-cu\d+)?"
)

# Builds of one project under several names differ by one of these endings, and install the same files.
_VARIANT = re.compile(r"-(headless|binary|cpu|gpu|rocm|nightly|cu\d+|cuda\d+x?)$")
# Twins whose plain name is a whole build too, and those whose names give no hint. Model-compiled, December 2026,
# from the projects' own install notes.
_TWINS = (
    ("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless"),
    ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino", "onnxruntime-training"),
    ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-nightly"),
    ("psycopg2", "psycopg2-binary"),
    ("xgboost", "xgboost-cpu"),
    ("paddlepaddle", "paddlepaddle-gpu"),
    ("pillow", "pillow-simd"),
    ("pycrypto", "pycryptodome"),
    ("pyjwt", "jwt"),
    ("pdfminer", "pdfminer-six"),
)
_FAMILIES = {name: family[0] for family in _TWINS for name in family}


class Package(NamedTuple):
    """What is known of a package on one target. `wheel` is the one that it installs.

    `requires` are the projects that it requires there, and None if unknown. `optional` adds those of unused extras.
    """

    version: Version
    wheel: File | None = None
    requires: Collection[str] | None = None
    optional: Collection[str] = ()


def locked_packages(entries: Iterable[pylock.Package]) -> dict[str, Package]:
    """What a lock tells of the entries that were selected for one target, each with its one file."""
    packages = {}
    for entry in entries:
        wheel = None
        for one in entry.wheels or ():
            wheel = File(one.filename, "", wheel_tags(one.filename), uploaded=str(one.upload_time or ""))
        requires = None if entry.dependencies is None else [str(need.get("name")) for need in entry.dependencies]
        if entry.version:
            packages[str(entry.name)] = Package(entry.version, wheel, requires)
    return packages


class Incompatibility(NamedTuple):
    """`name` does not go with `other`. `needs` is what it takes of that one, such as `<2`, where that is known."""

    kind: Literal["numpy", "torch", "cuda", "cudnn", "twin"]
    name: str
    other: str
    needs: str = ""
    majors: tuple[int, ...] = ()  # of CUDA or cuDNN, for `name` and for `other`


def incompatibilities(packages: Mapping[str, Package], target: Target) -> list[Incompatibility]:
    """Return the pairs among `packages`, which are keyed by normalised name, that are unlikely to run together.

    >>> incompatibilities({"pandas": Package(Version("2.0.3"), wheel), "numpy": Package(Version("2.1"))}, Target())
    [Incompatibility(kind='numpy', name='pandas', other='numpy', needs='<2', majors=())]
    """
    packages = {n: p for n, p in packages.items() if not n.startswith("nvidia-") or _CUDA_RUNTIME.fullmatch(n)}
    majors = list(_cuda_majors(packages, target))
    # Two majors of CUDA bring a dozen of NVIDIA's libraries twice, which is one fault.
    twins = [twin for twin in _twins(packages) if not (majors and twin.name.startswith("nvidia-"))]
    return [*_before_numpy_2(packages), *_torch_releases(packages), *(majors or _cudnn_majors(packages)), *twins]


def _before_numpy_2(packages: Mapping[str, Package]) -> Iterator[Incompatibility]:
    if "numpy" not in packages or packages["numpy"].version.major < 2:
        return
    for name, (version, wheel, requires, _) in packages.items():
        if name in _FIRST_FOR_NUMPY_2:
            old = version.release < Version(_FIRST_FOR_NUMPY_2[name]).release and bool(wheel and not _is_pure(wheel))
        else:
            old = wheel is not None and predates_numpy_2(wheel) and "numpy" in (requires or ())
        if old:
            yield Incompatibility("numpy", name, "numpy", "<2")


def predates_numpy_2(wheel: File) -> bool:
    """Whether a file is a compiled wheel that is known to be older than NumPy 2's ABI."""
    return wheel.tags is not None and not _is_pure(wheel) and "" < (wheel.uploaded or "") < _NUMPY_2_DATE


def _is_pure(wheel: File) -> bool:
    """A wheel for any Python's ABI, such as `py3-none-manylinux`, reaches NumPy through ctypes if at all."""
    return (wheel.tags or "").endswith("-any") or (wheel.tags or "").startswith("py")


def torch_of(name: str, version: Version) -> tuple[int, int] | None:
    """The series of torch that a release of torchvision or torchaudio was made for."""
    major, minor = version.major, version.minor
    if name == "torchaudio":
        return (2, minor) if major == 2 else (1, minor) if major == 0 and 4 <= minor <= 13 else None
    return None if major or minor < 5 else (1, minor - 1) if minor < 15 else (2, minor - 15)


def _torch_releases(packages: Mapping[str, Package]) -> Iterator[Incompatibility]:
    torch = packages.get("torch")
    for name, stable in _STABLE_ABI.items():
        if torch and name in packages and (series := torch_of(name, packages[name].version)):
            open_ended = packages[name].version.release >= stable
            own = (torch.version.major, torch.version.minor)
            # Nightly builds run ahead of each other, and say for themselves which torch they need.
            if (own < series or (own > series and not open_ended)) and not packages[name].version.is_devrelease:
                needs = ">={}.{}" if open_ended else "=={}.{}.*"
                yield Incompatibility("torch", name, "torch", needs.format(*series))


def _cuda_majors(packages: Mapping[str, Package], target: Target) -> Iterator[Incompatibility]:
    versions = {name: package.version for name, package in packages.items()}
    uses = cuda.cuda_uses(versions, target, {name: package.requires or () for name, package in packages.items()})
    for use in uses[1:]:
        both_torch = {use.name, uses[0].name} <= {*cuda.TORCH_FAMILY}  # mixed builds, which have their own finding
        if use.cuda[0] != uses[0].cuda[0] and not both_torch:
            yield Incompatibility("cuda", use.name, uses[0].name, majors=(use.cuda[0], uses[0].cuda[0]))


def _cudnn_major(name: str, version: Version) -> int | None:
    """The cuDNN that a package is (`nvidia-cudnn-cu12`), or that its label says it is built for (`+cuda12.cudnn89`)."""
    if re.fullmatch(r"nvidia-cudnn(-cu\d+)?", name):
        return version.major
    label = re.search(r"cudnn(\d)", version.local or "")
    return int(label[1]) if label else None


def _cudnn_majors(packages: Mapping[str, Package]) -> Iterator[Incompatibility]:
    majors = [(name, major) for name in sorted(packages) if (major := _cudnn_major(name, packages[name].version))]
    for name, major in majors[1:]:
        if major != majors[0][1]:
            yield Incompatibility("cudnn", name, majors[0][0], majors=(major, majors[0][1]))


def known_twins(name: str) -> list[str]:
    """Other projects that are known to install the same modules."""
    return [other for other, family in _FAMILIES.items() if other != name and family == _FAMILIES.get(name)]


def _twins(packages: Mapping[str, Package]) -> Iterator[Incompatibility]:
    families: dict[str, list[str]] = {}
    for name in sorted(packages):
        families.setdefault(_FAMILIES.get(name) or _VARIANT.sub("", name), []).append(name)
    for family, names in families.items():
        for name, other in combinations(names, 2):
            one, two = packages[name], packages[other]
            # One that requires the other is its plug-in or its front, as psycopg is of psycopg-binary.
            related = other in {*(one.requires or ()), *one.optional} or name in {*(two.requires or ()), *two.optional}
            by_rule = family not in (name, other) or None not in (one.requires, two.requires)
            plain_nvidia = family in (name, other) and family.startswith("nvidia-")  # CUDA 13's have their own folder
            if not related and not plain_nvidia and (by_rule or {name, other} <= _FAMILIES.keys()):
                yield Incompatibility("twin", name, other)
