"""How source code is to be built into wheels."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from envkit._model import caller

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
    named = caller.environ().get(_MORE_VARIABLES, "").replace(",", " ").split()
    families = (name for name in caller.environ() if re.fullmatch(_FAMILIES, name))
    return sorted({*_VARIABLES.split(), _MORE_VARIABLES, *named, *families})


def build_variables() -> dict[str, str]:
    """Those of them that are set."""
    names = (name for name in build_variable_names() if name != _MORE_VARIABLES)
    return {name: caller.environ()[name] for name in names if caller.environ().get(name)}


class Recipe(NamedTuple):
    """What `BuildSettings` say of one package. Config settings read `KEY=VALUE`, and so do variables."""

    isolated: bool
    constraints: tuple[str, ...]
    config_settings: tuple[str, ...]
    extra_dependencies: tuple[str, ...]
    variables: tuple[str, ...]

    @property
    def is_usual(self) -> bool:
        return self.isolated and not any(self[1:])


class StatedMetadata(NamedTuple):
    """What the user says of a package, in place of its own metadata. With no `version`, it holds for every release."""

    name: str
    version: str | None
    requires: tuple[str, ...]
    requires_python: str
    extras: tuple[str, ...]


@dataclass(frozen=True)
class BuildSettings:
    """The caller's, the project's, a lock's and the site's settings for builds. Names are normalised.

    Attributes:
        constraints: Limits on build dependencies. `constraint_files` hold more; each comes with what named it.
        no_isolation: The packages that are built against the environment. Here and in the mappings, which are by
            package, `ALL` stands for every one.
        isolation_optional: Those that are built so only if, in isolation, their build misses a module.
    """

    constraints: tuple[str, ...] = ()
    no_isolation: frozenset[str] = frozenset()
    config_settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    extra_dependencies: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    variables: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    metadata: tuple[StatedMetadata, ...] = ()
    constraint_files: tuple[tuple[str, str], ...] = ()
    isolation_optional: frozenset[str] = frozenset()

    def recipe(self, name: str) -> Recipe:
        def of(table: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
            return (*table.get(ALL, ()), *table.get(name, ()))

        return Recipe(
            self.no_isolation.isdisjoint({name, ALL}),
            tuple(sorted(self.constraints)),
            tuple(sorted(of(self.config_settings), key=lambda line: line.partition("=")[0])),
            tuple(sorted(of(self.extra_dependencies))),
            tuple(sorted(of(self.variables))),
        )


def combined(parts: Iterable[BuildSettings]) -> BuildSettings:
    """All of `parts` as one. They add up, but the first to give a config setting or a variable decides it."""
    parts = list(parts)

    def by_package(tables: Iterable[Mapping[str, tuple[str, ...]]], *, keyed: bool) -> dict[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = {}
        for name, lines in (item for table in tables for item in table.items() if item[1]):
            earlier = found.get(name, ())
            taken = {line.partition("=")[0] for line in earlier if keyed}
            found[name] = (
                *earlier,
                *(one for one in lines if one not in earlier and one.partition("=")[0] not in taken),
            )
        return found

    return BuildSettings(
        tuple(dict.fromkeys(line for part in parts for line in part.constraints)),
        frozenset(name for part in parts for name in part.no_isolation),
        by_package((part.config_settings for part in parts), keyed=True),
        by_package((part.extra_dependencies for part in parts), keyed=False),
        by_package((part.variables for part in parts), keyed=True),
        tuple(dict.fromkeys(stated for part in parts for stated in part.metadata)),
        tuple(dict.fromkeys(file for part in parts for file in part.constraint_files)),
        frozenset(name for part in parts for name in part.isolation_optional),
    )
