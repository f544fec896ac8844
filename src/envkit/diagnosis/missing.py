"""Findings for a version that no index has."""

from packaging.version import Version

from envkit._model.report import Finding, Fix
from envkit._model.spec import Requirement
from envkit._model.text import join_words, storable_url
from envkit._solver.ranking import is_yanked
from envkit.compatibility import cuda
from envkit.compatibility.cuda_tables import TORCH_BUILDS, TORCH_INDEX
from envkit.compatibility.mismatch import PYTHON_CAUSES
from envkit.compatibility.wording import dotted
from envkit.diagnosis.edits import Change, edits_for, with_versions
from envkit.diagnosis.gpu import NOT_CONFIGURED, build_advice, index_line
from envkit.diagnosis.inquiry import Inquiry
from envkit.diagnosis.offers import finals, nearest_miss
from envkit.diagnosis.repins import nearest_releases, root_fixes, smallest_first
from envkit.diagnosis.unfit import change_words


def as_version(text: str | None) -> Version | None:
    try:
        return Version(text or "")
    except ValueError:
        return None


def places(inquiry: Inquiry) -> str:
    """Where envkit looked, as a sentence."""
    settings = inquiry.catalog.settings
    named = [*filter(None, [settings.index_url]), *settings.extra_index_urls]
    indexes = [] if settings.no_index else [*map(storable_url, named), *([] if settings.index_url else ["PyPI"])]
    asked = [*indexes, *map(storable_url, settings.find_links)]
    cutoff = f", for files uploaded by {settings.exclude_newer:%Y-%m-%d}" if settings.exclude_newer else ""
    cached = " (offline, as last cached)" if settings.offline and indexes else ""
    return f"Looked in {join_words(asked)}{cutoff}{cached}." if asked else "No index or --find-links is configured."


def missing_version(inquiry: Inquiry, line: Requirement) -> Finding:
    releases = inquiry.catalog.releases(line.name)
    versions = [release.version for release in finals(releases)]
    lines = [f"{inquiry.describe(line)} matches no release of {line.name}"]
    if yanked := [str(r.version) for r in releases if is_yanked(r) and line.specifier.contains(r.version, True)]:
        lines = [
            f"{inquiry.describe(line)} matches only yanked releases ({join_words(yanked[:3])}), which need an exact pin"
        ]
    span = f"releases run from {versions[-1]} to" if len(versions) > 1 else "only release is"
    lines.append(f"Its {span} {versions[0]}. {places(inquiry)}")
    if line not in inquiry.spec.requirements:
        fixes = smallest_first(root_fixes(inquiry, line))
        return Finding("no-such-version", "error", line.name, "\n".join(lines), fixes)
    bounds = (as_version(specifier.version.removesuffix(".*")) for specifier in line.specifier)
    anchor = min(filter(None, bounds), default=versions[0])
    fixes = [*_slips(inquiry, line, versions), *smallest_first(nearest_releases(inquiry, line, anchor))]
    return Finding("no-such-version", "error", line.name, "\n".join(lines), tuple(fixes))


def _slips(inquiry: Inquiry, line: Requirement, versions: list[Version]) -> list[str]:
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
        if (trial := inquiry.attempt(inquiry.replacing(line, pin))).solution:
            return [inquiry.fix(f"if you meant {pin}, write that", trial)]
    return []


def local_version(inquiry: Inquiry, line: Requirement, pinned: Version) -> Finding:
    """A `+label` names a build that lives on its maker's own index, or on one machine."""
    label, target = pinned.local or "", inquiry.target
    lines = [f"{inquiry.describe(line)} asks for the +{label} build, which no configured index has"]
    if line.name in (*cuda.TORCH_FAMILY, "torchtext", "torchcodec"):
        lines.append("PyPI takes no version with a + in it; PyTorch keeps each build on an index of its own.")
        fixes, remark = _torch_index_fix(inquiry, line, pinned, lines)
    else:
        lines.append(f"PyPI takes no version with a + in it: someone else built this one. {places(inquiry)}")
        fixes = ["add the index or page that it came from, with --extra-index-url or --find-links (not tried)"]
        remark = ""
    plain = with_versions(line, f"=={pinned.public}")
    listed = any(release.version == Version(pinned.public) for release in inquiry.catalog.releases(line.name))
    written = line in inquiry.spec.requirements
    if listed and written and (trial := inquiry.attempt(inquiry.replacing(line, plain))).solution:
        build = cuda.plain_torch_build(pinned, target) if line.name == "torch" else None
        if build in (None, "cpu") or cuda.torch_suits(pinned, build, target):
            fixes.append(inquiry.fix(f"use {plain}, {remark or 'which is another build'}", trial))
    elif written and target.system.os == "macos":
        fixes += smallest_first(nearest_releases(inquiry, line, Version(pinned.public)))
    fixes += smallest_first(root_fixes(inquiry, line))
    return Finding("local-version", "error", line.name, "\n".join(lines), tuple(fixes))


def _torch_index_fix(inquiry: Inquiry, line: Requirement, pinned: Version, lines: list[str]) -> tuple[list[str], str]:
    label, target, settings = pinned.local or "", inquiry.target, inquiry.catalog.settings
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
    plain_release = [r for r in inquiry.catalog.releases(line.name) if r.version == Version(pinned.public)]
    miss = nearest_miss(plain_release, target, settings)
    also = ""
    if miss and miss[1].code in PYTHON_CAUSES:
        also = f", and {change_words(miss[1], target)}"
        lines.append(f"The index alone is unlikely to help: the plain {pinned.public} {miss[1].reason}.")
    if not configured:
        edits = edits_for(Change(), inquiry.spec, option=index_line(label))
        return [Fix(f"add the line `{index_line(label)}`{also}", NOT_CONFIGURED, edits=edits)], remark
    lines.append("The index for that build is configured, but does not have this version.")
    advice = build_advice(pinned, target, inquiry) if line.name == "torch" else []
    nearest = nearest_releases(inquiry, line, pinned, suits=lambda r: r.version.local == label)
    return [*advice, *smallest_first(nearest)], remark
