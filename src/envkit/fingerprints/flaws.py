"""What no sound install leaves behind: shadowed packages, duplicate metadata, shared files and strays."""

from collections.abc import Collection, Iterator

from envkit._model.report import Finding
from envkit._model.text import join_words
from envkit.fingerprints.fingerprint import Fingerprint
from envkit.fingerprints.reports import error, few, file_differences

# It only hands crashes to Ubuntu's bug reporter, if that is installed. An edited one is a stray like any other.
DEBIANS_SITECUSTOMIZE = ("sitecustomize.py", "Q9gRJdkjdrGmnVOnESagQc")


def flaws(this: Fingerprint, other: Fingerprint | None, side: str) -> Iterator[Finding]:
    """The flaws of `this`, called `side`, that `other` does not share."""
    for name, module in _unshared(this, other, "shadows"):
        folder, package = this.context["shadows"].get(name), this.context["packages"].get(name, {})
        version = f", which has version {package['version']}" if package and package["location"] == folder else ""
        lines = [f"{name} is shadowed on the {side}: `import {module}` finds the copy in {folder}{version}"]
        fixes = "remove that copy", "or take its folder off PYTHONPATH; for the user site, set PYTHONNOUSERSITE=1"
        yield error("package-shadowed", name, lines, *fixes)
    for name, versions in _unshared(this, other, "duplicates"):
        folder = this.context["packages"].get(name, {}).get("location")
        lines = [f"{name} has metadata for {join_words(versions)} on the {side}, in {folder}"]
        fix = f"delete its leftover .dist-info or .egg-info there, then reinstall {name}"
        yield error("package-duplicate", name, lines, fix)
    for pair, files in _unshared(this, other, "overlaps"):
        names = pair.split()
        lines = [f"{join_words(names)} own the same files on the {side}, so the last one installed wins", *few(files)]
        yield error("package-duplicate", ", ".join(names), lines, "uninstall both, then install the one that you need")


def added_strays(fingerprint: Fingerprint) -> dict[str, str]:
    """The stray files with their hashes, without the sitecustomize.py that comes with Debian's Python."""
    return dict(sorted(fingerprint.identity["strays"].items() - {DEBIANS_SITECUSTOMIZE}))


def hidden_by(fingerprint: Fingerprint, names: Collection[str]) -> set[str]:
    """The modules that shadow these packages."""
    return {module for name, module in fingerprint.identity["shadows"].items() if name in names}


def strays(head: Fingerprint, worker: Fingerprint, explained: Collection[str]) -> Iterator[Finding]:
    """One finding for each top-level name with stray files that differ, apart from the `explained` modules."""
    by_top: dict[str, list[tuple[str, str]]] = {}
    for file, how in file_differences(added_strays(head), added_strays(worker)).items():
        by_top.setdefault(file.partition("/")[0], []).append((file, how))
    for top, files in by_top.items():
        if top.partition(".")[0] in explained and not top.endswith(".pth"):
            continue
        file, how = files[0]
        folder = (head if file not in added_strays(worker) else worker).context["strays"].get(top)
        if len(files) == 1:
            subject, lines = file, [f"{file} belongs to no package and can be loaded from {folder}: {how}"]
        else:
            subject, lines = (
                top,
                [f"{len(files)} files under {top} belong to no package and can be loaded from {folder}"],
            )
            lines += few([f"{file}: {how}" for file, how in files])
        yield error("stray-file", subject, lines, "remove it, or make it the same on both")


def _unshared(this: Fingerprint, other: Fingerprint | None, part: str) -> list[tuple[str, list[str]]]:
    shared = other.identity[part] if other else {}
    return [(name, value) for name, value in sorted(this.identity[part].items()) if shared.get(name) != value]
