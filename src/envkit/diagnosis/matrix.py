"""Where a requirement has a wheel: a grid of Python versions by platform."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from envkit._model.errors import bad_input
from envkit._model.lazy import Unpack
from envkit._model.options import SpecOptions
from envkit._model.releases import Release
from envkit._model.report import Finding, Report
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import aligned, join_words
from envkit._solver.catalog import Catalog
from envkit.compatibility.mismatch import wheel_file
from envkit.compatibility.names import base_name, dotted
from envkit.compatibility.nearest import RELEASED_PYTHONS
from envkit.diagnosis.explanation import diagnose, read, split_wheels
from envkit.diagnosis.outcome import LISTING_SECONDS
from envkit.diagnosis.releases import allowed, finals, has_wheel, installable
from envkit.formats.reading import SpecLike
from envkit.formats.spec import Spec

_PYTHONS = [str(p) for p in RELEASED_PYTHONS if p.implementation == "cpython" and not p.free_threaded and p.minor >= 7]
_PLATFORMS = [
    "manylinux_2_17_x86_64",
    "manylinux_2_28_x86_64",
    "manylinux_2_39_x86_64",
    "manylinux_2_39_aarch64",
    "musllinux_1_2_x86_64",
    "macosx_15_0_x86_64",
    "macosx_15_0_arm64",
    "win_amd64",
]
_LEGEND = "wheel, or the newest version with one; source: must be built; -: nothing fits; n/a: not required"


class Cell(NamedTuple):
    """`offers` is "wheel", "source", "nothing" or "not-required"."""

    python: str
    platform: str
    offers: str
    version: str | None


def wheel_matrix(
    spec: SpecLike,
    *,
    pythons: Sequence[str] = (),
    platforms: Sequence[str] = (),
    pip: str | None = None,
    **options: Unpack[SpecOptions],
) -> Report:
    """Show where each requirement has a wheel, from the listings alone: dependencies are not followed.

    Args:
        spec: Requirements or wheels, as for `explain`.
        pythons: The rows (default: every CPython from 3.7).
        platforms: The columns, as wheel platform tags (default: the common ones).
        pip: The version of the pip that will install.
        **options: The extras, groups and indexes.

    Returns:
        A report whose summary is the grids, and whose JSON has them under `matrix`.

    Raises:
        EnvkitError: The spec is unreadable or is a lock, or an index does not answer.

    Example:
        >>> report = wheel_matrix(["open3d==0.15.2"], pythons=["3.11"], platforms=["win_amd64"])
        >>> report.to_dict()["matrix"][0]["cells"][0]["offers"]
        'nothing'
    """
    wheels, rest = split_wheels(spec)
    loaded = read(rest, **options)
    if loaded.lock:
        raise bad_input(loaded.path, "--matrix takes requirements, not a lock", "give the file that it was locked from")
    if loaded.is_conda:
        raise bad_input(
            loaded.path, "--matrix takes pip's requirements, and not conda's", "name those of its pip section"
        )
    rows, columns = list(dict.fromkeys(pythons or _PYTHONS)), list(dict.fromkeys(platforms or _PLATFORMS))
    targets = [Target(python, platform, pip) for python in rows for platform in columns]
    lines = [*(Requirement("", url=wheel) for wheel in wheels), *loaded.requirements]
    grids: dict[Requirement, list[Cell]] = {}
    findings: list[Finding] = []
    with Catalog(loaded.indexes, max_age=LISTING_SECONDS) as catalog, Catalog(loaded.indexes) as fresh:
        catalog.prefetch(line.name for line in lines if not line.url)
        for line in lines:
            if releases := _releases(line, catalog) or _releases(line, fresh):
                grids[line] = [_cell(line, releases, target, loaded) for target in targets]
            elif line.url:
                message = f"{line.located} is built from source wherever it is installed"
                findings.append(Finding("source-build", "warning", str(line), message))
            else:
                alone = dataclasses.replace(loaded, requirements=(dataclasses.replace(line, marker=None),))
                findings += diagnose(alone, Target()).findings
    details = [{"requirement": str(line), "cells": [cell._asdict() for cell in cells]} for line, cells in grids.items()]
    return Report(findings, _text(grids, columns), {"matrix": details})


def _releases(line: Requirement, catalog: Catalog) -> list[Release]:
    if line.url is None:
        return finals(allowed(catalog.releases(line.name), [line]))
    if not line.url.partition("#")[0].partition("?")[0].endswith(".whl"):
        return []
    file = wheel_file(line.url)
    return [Release(line.name, Version(file.filename.split("-")[1]), line.url, (file,))]


def _cell(line: Requirement, releases: Sequence[Release], target: Target, spec: Spec) -> Cell:
    if not line.applies_to(target):
        return Cell(target.python, target.platform, "not-required", None)
    if wheel := next((release for release in releases if has_wheel(release, target)), None):
        return Cell(target.python, target.platform, "wheel", str(wheel.version))
    if source := next((release for release in releases if installable(release, target, spec.indexes)), None):
        return Cell(target.python, target.platform, "source", str(source.version))
    return Cell(target.python, target.platform, "nothing", None)


def _text(grids: dict[Requirement, list[Cell]], columns: Sequence[str]) -> str:
    uniform = [
        line
        for line, cells in grids.items()
        if len(grids) > 1 and len({(cell.offers, cell.version) for cell in cells}) == 1 and cells[0].offers == "wheel"
    ]
    blocks = [f"{line.located}\n{_table(line, cells, columns)}" for line, cells in grids.items() if line not in uniform]
    blocks += [f"A wheel fits everywhere: {join_words(map(str, uniform))}"] if uniform else []
    return "\n\n".join([*blocks, _LEGEND]) if blocks else ""


def _table(line: Requirement, cells: Sequence[Cell], columns: Sequence[str]) -> str:
    systems = [Target(platform=column).system for column in columns]
    rows = [
        ["", *(f"{base_name(system)} {dotted(system.version)}".strip() for system in systems)],
        ["Python", *(system.arch for system in systems)],
    ]
    for start in range(0, len(cells), len(columns)):
        rows.append([cells[start].python, *(_mark(line, cell) for cell in cells[start : start + len(columns)])])
    return "\n".join(aligned(rows))


def _mark(line: Requirement, cell: Cell) -> str:
    if cell.offers == "wheel" and cell.version and not (line.pinned_version or line.url):
        return cell.version
    return {"nothing": "-", "not-required": "n/a"}.get(cell.offers, cell.offers)
