"""Findings for what no index has: a version, a build, a project, or a name that is not the project's own."""

import dataclasses
import re
import sys
from datetime import datetime, timezone
from difflib import get_close_matches
from urllib.parse import unquote

from packaging.version import Version

from envkit._model.conda import CONDA_NAMES
from envkit._model.errors import UndeterminedError
from envkit._model.indexes import default_index
from envkit._model.modules import IMPORT_NAMES, STDLIB_SPANS, WELL_KNOWN
from envkit._model.report import Finding, Fix, Severity
from envkit._model.secrets import storable_url
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit._solver.ranking import is_yanked
from envkit.compatibility import cuda
from envkit.compatibility.cuda import TORCH_BUILDS, TORCH_INDEX
from envkit.compatibility.mismatch import PYTHON_CAUSES
from envkit.compatibility.names import dotted
from envkit.diagnosis.edits import Change, edits_for, with_versions
from envkit.diagnosis.fixes import nearest_releases, root_fixes, smallest_first
from envkit.diagnosis.gpu import NOT_CONFIGURED, build_advice, index_line
from envkit.diagnosis.problem import Problem, Trial
from envkit.diagnosis.releases import finals, nearest_miss
from envkit.diagnosis.unfit import change_words

# The lists here are model-compiled, December 2026, and hold normalised names.
# Where conda, Apple and Poetry build packages; `pip freeze` then names the folder in place of the version.
BUILD_FOLDER = re.compile(r"/work(/dist/|#|$)|conda|/croot|/tmp/build/|/ci(_\d+)?/|/b/abs_|/AppleInternal/|/pypoetry/")

# Names that are on the index, as a source archive that refuses to build.
PLACEHOLDERS = frozenset({"pytorch", "skimage", "sklearn"})

_CONDA = (
    "anaconda-anon-usage anaconda-client anaconda-navigator anaconda-project blas ca-certificates clyent conda "
    "conda-build conda-content-trust conda-libmamba-solver conda-package-handling conda-repo-cli conda-token "
    "conda-verify cpuonly cudatoolkit cudnn libffi libgcc-ng libmambapy libstdcxx-ng menuinst mkl-fft mkl-random "
    "mkl-service navigator-updater ncurses python python-abi pytorch-cuda pytorch-mutex"
)
_DEBIAN = (
    "apt-clone apturl brlapi cloud-init command-not-found cupshelpers defer distro-info language-selector louis "
    "pkg-resources python-apt python-debian screen-resolution-extra systemd-python ubuntu-advantage-tools "
    "ubuntu-drivers-common ubuntu-pro-client ufw unattended-upgrades usb-creator xkit"
)
# What `pip freeze` or `conda list` shows although another installer put it there, to that installer.
FOREIGN_PACKAGES = {**dict.fromkeys(_CONDA.split(), "conda"), **dict.fromkeys(_DEBIAN.split(), "Debian or Ubuntu")}

_MODULES = frozenset(name.lower().replace("_", "-") for name in sys.stdlib_module_names)


def as_version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except ValueError:
        return None


def places(problem: Problem, name: str) -> str:
    """Where envkit looked for a project, as a sentence."""
    settings = problem.catalog.settings
    sources, why = settings.sources_for(name), ""
    listing = {release.source for release in problem.catalog.releases(name)}
    if tie := next((tie for tie in settings.ties if tie.package == name), None):
        why = f", to which {tie.origin} ties it"
    elif last := next((one for one in sources[:-1] if one.final and storable_url(one.url) in listing), None):
        sources, why = sources[: sources.index(last) + 1], ", and no further, as uv's index-strategy has it"
    asked = [
        "PyPI" if not settings.index_url and one.url == default_index() else storable_url(one.url) for one in sources
    ]
    moment = settings.cutoff_for(name)
    cutoff = f", for files uploaded by {moment:%Y-%m-%d}" if moment else ""
    cached = " (offline, as last cached)" if settings.offline and not all(one.flat for one in sources) else ""
    return (
        f"Looked in {join_words(asked)}{why}{cutoff}{cached}." if asked else "No index or --find-links is configured."
    )


def missing_version(problem: Problem, line: Requirement) -> Finding:
    releases = problem.catalog.releases(line.name)
    versions = [release.version for release in finals(releases)]
    lines = [f"{problem.describe(line)} matches no release of {line.name}"]
    if yanked := [str(r.version) for r in releases if is_yanked(r) and line.specifier.contains(r.version, True)]:
        lines = [
            f"{problem.describe(line)} matches only yanked releases ({join_words(yanked[:3])}), which need an exact pin"
        ]
    span = f"releases run from {versions[-1]} to" if len(versions) > 1 else "only release is"
    lines.append(f"Its {span} {versions[0]}. {places(problem, line.name)}")
    if line not in problem.spec.requirements:
        fixes = smallest_first(root_fixes(problem, line))
        return Finding("no-such-version", "error", line.name, "\n".join(lines), fixes)
    bounds = (as_version(specifier.version.removesuffix(".*")) for specifier in line.specifier)
    anchor = min(filter(None, bounds), default=versions[0])
    fixes = [*_slips(problem, line, versions), *smallest_first(nearest_releases(problem, line, anchor))]
    return Finding("no-such-version", "error", line.name, "\n".join(lines), tuple(fixes))


def _slips(problem: Problem, line: Requirement, versions: list[Version]) -> list[str]:
    """Releases that the pin may be a slip for: one with more parts, or with a different first part."""
    pinned = as_version(line.pinned_version)
    if pinned is None:
        return []
    parts = pinned.release
    longer = [version for version in versions if version.release[: len(parts)] == parts]
    # A slip in the first part shows only where no release has that first part.
    strange = len(parts) > 2 and all(version.major != pinned.major for version in versions)
    shifted = [version for version in versions if strange and version.release[1 : len(parts)] == parts[1:]]
    for version in (longer or shifted)[:1]:
        pin = with_versions(line, f"=={version}")
        if (trial := problem.attempt(problem.replacing(line, pin))).solution:
            return [problem.fix(f"if you meant {pin}, write that", trial)]
    return []


def local_version(problem: Problem, line: Requirement, pinned: Version) -> Finding:
    """A `+label` names a build that lives on its maker's own index, or on one machine."""
    label, target = pinned.local or "", problem.target
    lines = [f"{problem.describe(line)} asks for the +{label} build, which no configured index has"]
    if line.name in (*cuda.TORCH_FAMILY, "torchtext", "torchcodec"):
        lines.append("PyPI takes no version with a + in it; PyTorch keeps each build on an index of its own.")
        fixes, remark = _torch_index_fix(problem, line, pinned, lines)
    else:
        lines.append(f"PyPI takes no version with a + in it: someone else built this one. {places(problem, line.name)}")
        fixes = ["add the index or page that it came from, with --extra-index-url or --find-links (not tried)"]
        remark = ""
    plain = with_versions(line, f"=={pinned.public}")
    listed = any(release.version == Version(pinned.public) for release in problem.catalog.releases(line.name))
    written = line in problem.spec.requirements
    if listed and written and (trial := problem.attempt(problem.replacing(line, plain))).solution:
        build = cuda.plain_torch_build(pinned, target) if line.name == "torch" else None
        if build in (None, "cpu") or cuda.torch_suits(pinned, build, target):
            fixes.append(problem.fix(f"use {plain}, {remark or 'which is another build'}", trial))
    elif written and target.system.os == "macos":
        fixes += smallest_first(nearest_releases(problem, line, Version(pinned.public)))
    fixes += smallest_first(root_fixes(problem, line))
    return Finding("local-version", "error", line.name, "\n".join(lines), tuple(fixes))


def _torch_index_fix(problem: Problem, line: Requirement, pinned: Version, lines: list[str]) -> tuple[list[str], str]:
    label, target, settings = pinned.local or "", problem.target, problem.catalog.settings
    plain = cuda.plain_torch_build(pinned, target) if line.name == "torch" else None
    built_for = cuda.named_cuda(plain)
    remark = (
        f"which on PyPI is built for CUDA {dotted(built_for)}" if built_for else "which has no CUDA" if plain else ""
    )
    if target.system.os == "macos":
        lines.append("There are no such builds for macOS.")
        return [], remark
    configured = any(f"{TORCH_INDEX}{label}" in (url or "") for url in (settings.index_url, *settings.extra_index_urls))
    known = TORCH_BUILDS.get(pinned.release[:2], ("", ()))[1] if line.name == "torch" else ()
    if known and cuda.named_cuda(label) and label not in known:
        lines.append(f"The CUDA builds of this torch that envkit knows of are {join_words(known)}.")
    plain_release = [r for r in problem.catalog.releases(line.name) if r.version == Version(pinned.public)]
    miss = nearest_miss(plain_release, target, settings)
    also = ""
    if miss and miss[1].code in PYTHON_CAUSES:
        also = f", and {change_words(miss[1], target)}"
        lines.append(f"The index alone is unlikely to help: the plain {pinned.public} {miss[1].reason}.")
    if not configured:
        edits = edits_for(Change(), problem.spec, option=index_line(label))
        return [Fix(f"add the line `{index_line(label)}`{also}", NOT_CONFIGURED, edits=edits)], remark
    lines.append("The index for that build is configured, but does not have this version.")
    advice = build_advice(pinned, target, problem) if line.name == "torch" else []
    nearest = nearest_releases(problem, line, pinned, suits=lambda r: r.version.local == label)
    return [*advice, *smallest_first(nearest)], remark


def in_stdlib(name: str, target: Target) -> bool:
    return target.python_version.minor in STDLIB_SPANS[name] if name in STDLIB_SPANS else name in _MODULES


def mistaken_name(problem: Problem, line: Requirement, severity: Severity = "error") -> Finding | None:
    """For a requirement that is in trouble: whether its name is to blame."""
    name, who = line.name, problem.describe(line)
    if right := IMPORT_NAMES.get(name) or CONDA_NAMES.get(name):
        kind = "the name that is imported" if name in IMPORT_NAMES else "conda's name"
        message = f"{who} is {kind}; the project to install is {right}"
        return Finding("wrong-name", severity, name, message, tuple(_rename(problem, line, right)))
    if in_stdlib(name, problem.target):
        message = f"{who} is part of the standard library of Python {problem.target.python}, so pip does not install it"
        fixes = _removal(problem, line)
        if name in ("tkinter", "venv", "distutils"):
            fixes.append(
                f"if importing it fails, install your system's python3-{name.removesuffix('inter')} (not tried)"
            )
        return Finding("stdlib-module", severity, name, message, tuple(fixes))
    if name in STDLIB_SPANS and not problem.catalog.releases(name):
        span = STDLIB_SPANS[name]
        when = f"from Python 3.{span.start} on" if span.start else f"up to Python 3.{span[-1]}"
        message = f"{who} is no project: it is part of the standard library {when}"
        fixes = _rename(problem, line, "setuptools") if name == "distutils" else _removal(problem, line)
        return Finding("stdlib-module", severity, name, message, tuple(fixes))
    if maker := FOREIGN_PACKAGES.get(name):
        message = f"{who} was installed by {maker}, not from an index, and only came into this file by being listed"
        return Finding("freeze-artifact", severity, name, message, tuple(_removal(problem, line)))
    return None


def missing_project(problem: Problem, line: Requirement) -> Finding:
    if why := problem.catalog.withheld(line.name):
        message = f"{problem.describe(line)} exists, but {why}"
        return Finding("no-such-version", "error", line.name, message, smallest_first(root_fixes(problem, line)))
    fixes = [
        *_respelt(problem, line),
        *smallest_first(root_fixes(problem, line)),
        "check the spelling; for a private package, add its index with --extra-index-url (not tried)",
    ]
    message = f"{problem.describe(line)}: no project of that name has any release\n{places(problem, line.name)}"
    return Finding("no-such-project", "error", line.name, message, tuple(fixes))


def _respelt(problem: Problem, line: Requirement) -> list[str]:
    known = [*WELL_KNOWN, *CONDA_NAMES.values()]
    for name in get_close_matches(line.name, known, 1, 0.8) if line in problem.spec.requirements else ():
        meant = dataclasses.replace(line, name=name)
        if name != line.name and (trial := problem.attempt(problem.replacing(line, meant))).solution:
            return [problem.fix(f"if you meant {meant}, write that", trial)]
    return []


def missing_path(problem: Problem, name: str, line: Requirement) -> Finding:
    path = unquote(line.url or "")
    if not (line.name and BUILD_FOLDER.search(path)):
        message = f"{problem.describe(line)} names a path that is not on this machine"
        fixes = [
            "copy it here, or correct the path (not tried)",
            *(_pin_instead(problem, line, path) if line.name else []),
        ]
        return Finding("freeze-artifact" if line.name else "no-such-file", "error", name, message, tuple(fixes))
    message = (
        f"{problem.describe(line)} names the folder where the package was once built, on another machine\n"
        "`pip freeze` writes such lines for packages that conda or another installer put there."
    )
    fixes = _removal(problem, line) if name in FOREIGN_PACKAGES else _pin_instead(problem, line, path)
    fixes.append("write the file again, where it came from, with `pip list --format=freeze` (not tried)")
    return Finding("freeze-artifact", "error", name, message, tuple(fixes))


def _pin_instead(problem: Problem, line: Requirement, path: str) -> list[str]:
    try:
        if not problem.catalog.releases(line.name):
            return []
    except UndeterminedError:
        return [f"write {line.name}==VERSION, as `pip list` shows it there (not tried: the index did not answer)"]
    version, basis = _frozen_version(problem, line.name, path)

    def attempt(version: Version | None) -> Trial:
        return problem.attempt(problem.replacing(line, with_versions(line, f"=={version}" if version else "")))

    if version is None or not (attempt(version).solution or attempt(version).untried):
        newest = attempt(None).solution
        if newest is None:
            return []
        version, basis = newest.pins[line.name].version, "the newest that fits, which may not be the one frozen"
    return [problem.fix(f"write {with_versions(line, f'=={version}')}, {basis}", attempt(version))]


def _frozen_version(problem: Problem, name: str, path: str) -> tuple[Version | None, str]:
    named = re.search(r"/[\w.]+-(\d[\w.]*?)(-[^/]*\.whl|\.tar\.gz)(#|$)", path)
    if version := as_version(named and named[1]):
        return version, "the version in the file's name"
    stamp = re.search(r"_(\d{10})\d{3}/", path)  # conda-build names its folder after the time, in milliseconds
    if stamp is None:
        return None, ""
    built = datetime.fromtimestamp(int(stamp[1]), timezone.utc).isoformat()
    for release in finals(problem.catalog.releases(name)):
        if not is_yanked(release) and any(file.uploaded and file.uploaded < built for file in release.files):
            return release.version, f"the newest release on {built[:10]}, when that folder was made"
    return None, ""


def _rename(problem: Problem, line: Requirement, right: str) -> list[str]:
    if line not in problem.spec.requirements:
        return [
            *smallest_first(root_fixes(problem, line)),
            f"ask the maintainers of {line.origin} to require {right} (not tried)",
        ]
    renamed = dataclasses.replace(line, name=right, hashes=frozenset())
    choices = (
        [renamed, with_versions(renamed, f"=={line.pinned_version}.*")]
        if re.fullmatch(r"[\d.]*\d", line.pinned_version or "")
        else [renamed]
    )
    for choice in [*choices, with_versions(renamed, "")]:
        trial = problem.attempt(problem.replacing(line, choice))
        if trial.solution or trial.untried:
            return [problem.fix(f"write {choice} instead", trial)]
    failure = f"tried: that does not resolve yet either; `envkit explain {right}` says why"
    return [problem.fix(f"write {right} instead", trial, failure=failure)]


def _removal(problem: Problem, line: Requirement) -> list[str]:
    if line not in problem.spec.requirements:
        return smallest_first(root_fixes(problem, line))
    return [
        problem.fix("remove the line", problem.attempt(problem.replacing(line, None)), "the rest resolves without it")
    ]
