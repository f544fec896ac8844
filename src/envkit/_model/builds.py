"""How source code is to be built into wheels."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

ALL = ":all:"

# What compilers, build tools and well-known setup.py files read. Those that only set the speed are left out.
_VARIABLES = (
    "CC CXX CPP FC F77 F90 LDSHARED MPICC CFLAGS CXXFLAGS CPPFLAGS FFLAGS LDFLAGS ARCHFLAGS RUSTFLAGS CPATH "
    "C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH PKG_CONFIG_PATH MACOSX_DEPLOYMENT_TARGET CMAKE_ARGS "
    "CMAKE_PREFIX_PATH CMAKE_BUILD_TYPE CUDA_HOME CUDA_PATH CUDACXX CUDAHOSTCXX CUDAARCHS NVCC_FLAGS "
    "NVCC_APPEND_FLAGS NVCC_PREPEND_FLAGS ROCM_HOME ROCM_PATH TORCH_CUDA_ARCH_LIST PYTORCH_ROCM_ARCH FORCE_CUDA "
    "FORCE_CPU FORCE_ONLY_CUDA FORCE_ONLY_CPU FORCE_CMAKE WITH_CUDA USE_CUDA BUILD_WITH_CUDA MMCV_WITH_OPS "
    "HDF5_DIR HDF5_MPI DS_BUILD_OPS FLASH_ATTN_CUDA_ARCHS SETUPTOOLS_SCM_PRETEND_VERSION"
)
_FAMILIES = (
    r"(DS_BUILD|HOROVOD_(GPU|WITH|WITHOUT|NCCL)|SKBUILD|SETUPTOOLS_SCM_PRETEND|APEX)_\w+"
    r"|\w+_(FORCE_BUILD|FORCE_CXX11_ABI|SKIP_CUDA_BUILD|CUDA_ARCHITECTURES|TARGET_DEVICE)"
)
_MORE_VARIABLES = "ENVKIT_BUILD_VARIABLES"


def build_variable_names() -> list[str]:
    """The environment variables, set or not, that are taken to shape a build."""
    named = os.environ.get(_MORE_VARIABLES, "").replace(",", " ").split()
    families = (name for name in os.environ if re.fullmatch(_FAMILIES, name))
    return sorted({*_VARIABLES.split(), _MORE_VARIABLES, *named, *families})


def build_variables() -> dict[str, str]:
    """Those of them that are set."""
    names = (name for name in build_variable_names() if name != _MORE_VARIABLES)
    return {name: os.environ[name] for name in names if os.environ.get(name)}


class Recipe(NamedTuple):
    """What `BuildSettings` say of one package. Config settings read `KEY=VALUE`, and so do variables."""

    isolated: bool
    constraints: tuple[str, ...]
    config_settings: tuple[str, ...]
    extra_dependencies: tuple[str, ...]
    variables: tuple[str, ...]


@dataclass(frozen=True)
class BuildSettings:
    """The caller's, the project's, a lock's and the site's settings for builds. Names are normalised.

    `no_isolation` names the packages that are built against the environment. The mappings are by package, and in
    them and in `no_isolation`, `ALL` stands for every package. `metadata` holds core metadata that the user stated,
    to be taken in place of a package's own; one with no `Version` holds for every release.
    """

    constraints: tuple[str, ...] = ()
    no_isolation: frozenset[str] = frozenset()
    config_settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    extra_dependencies: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    variables: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    metadata: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)

    def recipe(self, name: str) -> Recipe:
        def of(table: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
            return (*table.get(ALL, ()), *table.get(name, ()))

        return Recipe(
            self.no_isolation.isdisjoint({name, ALL}),
            tuple(sorted(self.constraints)),
            of(self.config_settings),
            tuple(sorted(of(self.extra_dependencies))),
            tuple(sorted(of(self.variables))),
        )
