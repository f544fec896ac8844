"""Asking uv what its own lock installs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from envkit._uv.command import run_uv, uv_environment

_EVERY = "*"


class Export(NamedTuple):
    """A pylock.toml whose paths start in the folder that was asked about, or else uv's words for why there is none."""

    text: str = ""
    refusal: str = ""

    @property
    def is_conflict(self) -> bool:
        return "incompatible with the declared conflicts" in self.refusal

    @property
    def is_uvs_own_limit(self) -> bool:
        """uv would download each file that has no hash, for every platform; and it reads only plain UTF-8."""
        signs = ("connectivity is disabled", "Failed to download", "valid UTF-8", "carriage return must be followed")
        return any(words in self.refusal for words in signs)


def export_lock(
    folder: Path,
    *,
    script: Path | None = None,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    no_groups: Sequence[str] = (),
    no_default_groups: bool = False,
    package: str | None = None,
    all_packages: bool = False,
    no_install_project: bool = False,
) -> Export:
    """What `uv sync --frozen` would install in `folder`, on every platform. Nothing is fetched, built or written."""
    arguments = ["export", "--frozen", "--offline", "--no-header", "--format=pylock.toml"]
    for kind, names in (("extra", extras), ("group", groups)):
        arguments += [f"--all-{kind}s"] if _EVERY in names else [f"--{kind}={name}" for name in names]
    arguments += ["--no-dev" if name == "dev" else f"--no-group={name}" for name in no_groups]
    arguments += [f"--script={script}"] * bool(script) + [f"--package={package}"] * bool(package)
    arguments += ["--no-default-groups"] * no_default_groups + ["--all-packages"] * all_packages
    result = run_uv([*arguments, *["--no-emit-project"] * no_install_project], uv_environment(), cwd=folder)
    if result.returncode == 0:
        return Export(result.stdout)
    return Export(
        refusal=" ".join(result.stderr[max(0, result.stderr.find("error:")) :].split()).removeprefix("error: ")
    )
