"""How two identities differ. Every difference that can change what runs is an error."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from envkit._model.report import Finding
from envkit._model.text import join_words
from envkit.fingerprints.fingerprint import Fingerprint
from envkit.fingerprints.probing import applies
from envkit.fingerprints.reports import SAME_LOCK, beside, error, few, file_differences, some

_SOURCE = "source:"
# It only hands crashes to Ubuntu's bug reporter, if that is installed. An edited one is a stray like any other.
_DEBIANS_SITECUSTOMIZE = ("sitecustomize.py", "Q9gRJdkjdrGmnVOnESagQc")


def identity_differences(head: Fingerprint, worker: Fingerprint) -> list[Finding]:
    """Never empty if the digests differ."""
    if head.digest == worker.digest:
        return []
    if {**head.identity, "strays": added_strays(head)} == {**worker.identity, "strays": added_strays(worker)}:
        message = "the digests differ only by the sitecustomize.py that comes with Debian's Python"
        return [Finding("stray-file", "info", "sitecustomize.py", message)]
    findings = list(_Pair(head, worker).findings())
    unexplained = [beside("the digest", head.digest[:12], worker.digest[:12])]
    return findings or [error("package-content", "environment", unexplained, SAME_LOCK)]


class _Pair:
    def __init__(self, head: Fingerprint, worker: Fingerprint) -> None:
        self.head, self.worker = head, worker
        self.other_platform = head.identity["platform"] != worker.identity["platform"]
        self.other_python = _series(head) != _series(worker)
        # Binary wheels and conditional requirements must then differ, which the one finding for the cause covers.
        self.foreign = self.other_platform or self.other_python
        self.both_conda = bool(head.identity["conda"] and worker.identity["conda"]) and not self.foreign

    def findings(self) -> Iterator[Finding]:
        yield from self._interpreter()
        shadowed = {name for name, _ in self.head.identity["shadows"].items() ^ self.worker.identity["shadows"].items()}
        names = self.head.identity["packages"].keys() | self.worker.identity["packages"].keys()
        for name in sorted(names - shadowed - self._conditional):
            yield from self._package(name)
        yield from self._conda()
        for side, this, other in (("worker", self.worker, self.head), ("head", self.head, self.worker)):
            yield from install_faults(this, other, side)
        yield from strays(self.head, self.worker, hidden_by(self.head, shadowed) | hidden_by(self.worker, shadowed))

    def _interpreter(self) -> Iterator[Finding]:
        head, worker = self.head.context["machine"], self.worker.context["machine"]
        left_out = [f"required on one side only, by their markers: {some(sorted(self._conditional))}"]
        notes = ["binary wheels are compared by version alone", *(left_out if self._conditional else [])]
        if self.other_platform:
            fixes = "fingerprint a machine like the workers as the head", "or accept it with --ignore platform"
            lines = [beside("the platform", head["platform"], worker["platform"]), *notes]
            yield error("platform", "platform", lines, *fixes)
        if self.head.identity["python"] != self.worker.identity["python"]:
            same_number = head["python"] == worker["python"]
            names = [f"{side['python']} ({side['abi']})" if same_number else side["python"] for side in (head, worker)]
            lines = [beside("Python", *names), f"head:   {head['executable']}", f"worker: {worker['executable']}"]
            fix = f"run Python {head['python']} on the worker: `envkit ensure SPEC --python {head['python']}`"
            elsewhere = "or, if a non-interactive shell finds the wrong one, fix its PATH or give --worker-python"
            hints = [fix, elsewhere] if self.worker.context.get("reached_by") == "ssh" else [fix]
            if self.other_python:
                yield error("python-version", "python", lines + ([] if self.other_platform else notes), *hints)
            else:
                yield error("python-patch", "python", lines, *hints)

    @cached_property
    def _conditional(self) -> set[str]:
        if not self.foreign:
            return set()
        return _needed_only_on(self.head, self.worker) | _needed_only_on(self.worker, self.head)

    def _package(self, name: str) -> Iterator[Finding]:
        # A seeded pip is outside the identity, but is installed all the same.
        head, worker = (side.context["packages"].get(name) for side in (self.head, self.worker))
        if self.both_conda and all(package["conda"] for package in (head, worker) if package):
            return
        if not (head and worker) or head["version"] != worker["version"]:
            yield version_finding(name, head and head["version"], worker and worker["version"])
        if not (head and worker and name in self.head.identity["packages"].keys() & self.worker.identity["packages"]):
            return
        files = file_differences(*(side.identity["packages"][name]["files"] for side in (self.head, self.worker)))
        if head["editable"] or worker["editable"]:
            yield from self._editable(name, head["editable"], worker["editable"], files)
            if not (head["editable"] and worker["editable"]):
                return
            files = {file: how for file, how in files.items() if not file.startswith(_SOURCE)}
        if self.foreign:
            same_wheel = head["tags"] and head["tags"] == worker["tags"] and not head["editable"]
            files = {file: how for file, how in files.items() if same_wheel and not _follows_platform(file)}
        if not files or head["version"] != worker["version"]:
            return
        if bool(head["conda"]) == bool(worker["conda"]):
            yield _content_finding(name, head, worker, files)
        elif not self.foreign:
            origins = ("a conda package" if package["conda"] else "a wheel" for package in (head, worker))
            yield error("package-content", name, [beside(f"{name} {head['version']}", *origins)], SAME_LOCK)

    def _editable(self, name: str, head: Any, worker: Any, files: dict[str, str]) -> Iterator[Finding]:
        changes = [f"{file.removeprefix(_SOURCE)}: {how}" for file, how in files.items() if file.startswith(_SOURCE)]
        if head and worker and head["commit"] == worker["commit"]:
            clean = head["commit"] and not (head["dirty"] or worker["dirty"])
            if not changes or (self.other_platform and clean):  # git changes line endings on Windows
                return
        lines = [f"{name} does not run from the same source on the head and the worker"]
        lines += [
            f"head:   {_checkout(head)}",
            f"worker: {_checkout(worker)}",
            *few(changes if head and worker else []),
        ]
        fixes = "commit the changes, and check out the same commit on both", "or install one wheel of it on both"
        yield error("editable-source", name, lines, *fixes)

    def _conda(self) -> Iterator[Finding]:
        heads, workers = self.head.identity["conda"], self.worker.identity["conda"]
        if not self.both_conda:
            if (heads or workers) and not self.foreign:
                kinds = (
                    f"a conda one of {len(side)} packages" if side else "not a conda one" for side in (heads, workers)
                )
                lines = [beside("the environment", *kinds)]
                yield error("package-missing" if heads else "package-extra", "conda", lines, SAME_LOCK)
            return
        for name in sorted(heads.keys() | workers.keys()):
            head, worker = heads.get(name), workers.get(name)
            if not (head and worker) or head["version"] != worker["version"]:
                if name != "python":
                    yield version_finding(name, head and head["version"], worker and worker["version"], conda=True)
            elif head["build"] != worker["build"]:
                lines = [beside(f"the conda build of {name} {head['version']}", head["build"], worker["build"])]
                fix = f"on the worker: conda install {name}={head['version']}={head['build']}"
                yield error("package-content", name, lines, fix)
            elif files := file_differences(head["files"], worker["files"]):
                yield _content_finding(
                    name, self.head.context["conda"][name], self.worker.context["conda"][name], files
                )


def version_finding(
    name: str, expected: str | None, found: str | None, *, where: str = "on the head", conda: bool = False
) -> Finding:
    """The finding for a package that is missing, extra or of another version."""
    label = f"the conda package {name}" if conda else name
    install = f"install {name}{'=' if conda else '=='}{expected} on the worker"
    if found is None:
        return error("package-missing", name, [f"{label} is {expected} {where} and missing on the worker"], install)
    if expected is None:
        lines = [f"{label} is {found} on the worker and not {where}"]
        return error("package-extra", name, lines, f"uninstall {name} on the worker, or add it {where}")
    return error("package-version", name, [f"{label} is {expected} {where} and {found} on the worker"], install)


def _content_finding(name: str, head: Any, worker: Any, files: dict[str, str]) -> Finding:
    damaged = [side for side, package in (("head", head), ("worker", worker)) if files.keys() & package["altered"]]
    cause = (
        f"changed after it was installed on the {' and the '.join(damaged)}" if damaged else "another wheel or build"
    )
    lines = [f"{name} {head['version']} has different files on the head and the worker: {cause}"]
    if head.get("tags") != worker.get("tags"):
        lines.append(
            beside("its wheel", *(" ".join(package.get("tags", ())) or "unknown" for package in (head, worker)))
        )
    lines += few([f"{file}: {how}" for file, how in files.items()])
    fix = f"reinstall {name} on the {' and the '.join(damaged)}, bypassing the installer's cache"
    return error("package-content", name, lines, fix if damaged else SAME_LOCK)


def _checkout(editable: Any) -> str:
    if not editable:
        return "not an editable install"
    state = f"at commit {editable['commit'][:12]}" if editable["commit"] else "not a git checkout, or git is missing"
    return f"{editable['path']}, {state}{', with uncommitted changes' if editable['dirty'] else ''}"


def _series(fingerprint: Fingerprint) -> tuple[list[str], str]:
    python = fingerprint.identity["python"]
    return python["version"].split(".")[:2], python["abi"]


def _follows_platform(file: str) -> bool:
    return file.startswith("../") or ".dist-info/" in file


def _needed_only_on(this: Fingerprint, other: Fingerprint) -> set[str]:
    """The packages that `other` lacks because no requirement for them holds there."""
    absent = this.context["packages"].keys() - other.context["packages"].keys()
    here, there = (side.context["machine"]["markers"] for side in (this, other))
    needs: dict[str, list[tuple[str, bool]]] = {}
    for parent, package in this.context["packages"].items():
        for name in absent & package["requires"].keys():
            if any(applies(marker, here) for marker in package["requires"][name]):
                holds_there = any(applies(marker, there) for marker in package["requires"][name])
                needs.setdefault(name, []).append((parent, holds_there))
    conditional: set[str] = set()
    while more := {
        name
        for name in needs.keys() - conditional
        if all(parent in conditional or not holds_there for parent, holds_there in needs[name])
    }:
        conditional |= more
    return conditional


def install_faults(this: Fingerprint, other: Fingerprint | None, side: str) -> Iterator[Finding]:
    """Shadowed packages, duplicate metadata and shared files of `this`, called `side`, that `other` does not have."""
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
    return dict(sorted(fingerprint.identity["strays"].items() - {_DEBIANS_SITECUSTOMIZE}))


def is_metadata(file: str) -> bool:
    """Publishers edit these files after RECORD is written, as in torch 1.11.0, and nothing in them runs."""
    return file.endswith((".dist-info/METADATA", ".dist-info/WHEEL"))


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
