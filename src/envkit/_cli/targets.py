"""The flags that declare target machines."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from envkit._cli.options import ANY_PATH, combined, suggesting

if TYPE_CHECKING:
    from envkit._model.target import Target

_COMMON_PLATFORMS = (
    *(f"manylinux_2_{glibc}_{arch}" for glibc in (17, 28, 31, 34, 35, 39) for arch in ("x86_64", "aarch64")),
    *("musllinux_1_2_x86_64", "musllinux_1_2_aarch64", "macosx_14_0_arm64", "macosx_14_0_x86_64", "win_amd64"),
)

target_options = combined(
    click.option(
        "--python", "pythons", multiple=True, type=ANY_PATH, metavar="X", help="A version, interpreter or environment."
    ),
    click.option(
        "--platform",
        "platforms",
        multiple=True,
        metavar="TAG",
        shell_complete=suggesting(*_COMMON_PLATFORMS),
        help="A wheel platform tag, such as manylinux_2_28_x86_64, macosx_14_0_arm64 or win_amd64.",
    ),
    click.option("--pip", metavar="VERSION", help="The pip that will install, if it is an old one."),
    click.option("--cuda-driver", metavar="VERSION", help="The NVIDIA driver, such as 535.183.01."),
    click.option("--gpu", metavar="SM", help="The GPU's compute capability, such as sm_86."),
    click.option(
        "--target",
        "fingerprints",
        multiple=True,
        type=click.Path(),
        metavar="FILE",
        help="A real machine, by its fingerprint.",
    ),
)


def take_target_flags(options: dict[str, Any]) -> dict[str, Any]:
    """Take the arguments of `declared_targets` out of a command's `options`."""
    return {name: options.pop(name) for name in ("pythons", "platforms", "pip", "cuda_driver", "gpu", "fingerprints")}


def declared_targets(
    pythons: Sequence[str],
    platforms: Sequence[str],
    pip: str | None,
    cuda_driver: str | None,
    gpu: str | None,
    fingerprints: Sequence[str],
    *,
    default_python: str | None = None,
) -> "list[Target]":
    """Every `--python` with every `--platform`, then each fingerprint's machine; empty if no flag was given."""
    from envkit._model.target import Target

    overrides = {name: value for name, value in {"pip": pip, "cuda_driver": cuda_driver, "gpu": gpu}.items() if value}
    targets: list[Target] = []
    if pythons or platforms or (overrides and not fingerprints):
        for python in pythons or [""]:
            targets += [_target(python, platform, default_python) for platform in platforms or [""]]
    if fingerprints:
        from envkit.fingerprints import Fingerprint

        targets += [Fingerprint.read(path).target for path in fingerprints]
    return list(dict.fromkeys(dataclasses.replace(target, **overrides) for target in targets))  # type: ignore[arg-type]


def _target(python: str, platform: str, default: str | None) -> "Target":
    """With no `python` the target takes `default`, or else the running one, and knows that none was asked for."""
    from envkit._model.target import PythonVersion, Target

    if platform and (not python or PythonVersion.parse(python)):
        return Target(python, platform, default_python=default or f"3.{Target().python_version.minor}")
    from envkit._interpreters import local_target

    local = local_target(python or default)
    if platform:
        return Target(local.python, platform, local.pip)
    return dataclasses.replace(local, default_python="" if python else local.python)
