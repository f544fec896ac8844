"""Findings about CUDA builds: the driver, the GPU's kernels, and torch's companions."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby, islice

from packaging.version import Version

from envkit._model.errors import EnvkitError
from envkit._model.releases import Release
from envkit._model.report import Edit, Finding, Fix, Severity
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import join_words
from envkit.compatibility import cuda
from envkit.compatibility.cuda import LOWEST_DRIVER, TORCH_INDEX, CudaUse
from envkit.compatibility.names import OS_NAMES, dotted
from envkit.compatibility.packages import Incompatibility
from envkit.compatibility.tags import best_wheel
from envkit.diagnosis.edits import Change, edits_for, with_versions
from envkit.diagnosis.fixes import nearest_releases, smallest_first
from envkit.diagnosis.problem import Problem
from envkit.diagnosis.releases import finals, has_wheel

NOT_CONFIGURED = "not tried: envkit asks only the indexes that you configure"
_SERIES_READ = 8


def index_line(label: str) -> str:
    return f"--extra-index-url {TORCH_INDEX}{label}"


def build_advice(version: Version, target: Target, problem: Problem | None = None) -> list[str]:
    """The build of torch that suits the target, from the tables alone."""
    suitable = cuda.suitable_torch(version, target)
    if suitable is None:
        return []
    release, label = suitable
    pin = release if release.endswith("*") else f"{release}+{label}"
    action = f"use torch=={pin}, as {label} suits the target, and add the line `{index_line(label)}`"
    return [Fix(action, NOT_CONFIGURED, edits=_index_edits(problem, {"torch": pin}, label))]


def _index_edits(problem: Problem | None, pins: Mapping[str, str], label: str) -> list[Edit]:
    if problem is None:
        return []
    change = Change()
    for name, version in pins.items():
        change = change.adding(problem.limiting(name, f"=={version}"))
    return edits_for(change, problem.spec, option=index_line(label))


def judge_gpu(
    versions: Mapping[str, Version],
    target: Target,
    *,
    describe: Callable[[str], str] | None = None,
    problem: Problem | None = None,
) -> list[Finding]:
    """Hold the CUDA builds among some packages against the target's driver and GPU, and against each other.

    Args:
        versions: The packages, by normalised name.
        target: The machine. With no driver or GPU in it, only mixed builds of torch are found.
        describe: Says where a name came from.
        problem: What was solved, for the packages' requirements and for fixes that are tried. Without it no index is
            asked.
    """
    describe = describe or (lambda name: f"{name}=={versions[name]}")
    pins = problem.solution.pins.values() if problem else ()
    requires = {pin.name: [need.name for need in problem.needs(pin)] for pin in pins if problem}
    uses = cuda.cuda_uses(versions, target, requires)
    torch = next((use for use in uses if use.name == "torch"), None)
    findings = list(_mixed_builds(versions, torch, target, describe, problem))
    if uses and target.gpu_unknown and not target.cuda_driver:
        message = f"could not find out whether the driver runs {describe(uses[0].name)}: {target.gpu_unknown}"
        fixes = ["try again once nvidia-smi answers", "or name the machine with --cuda-driver and --gpu"]
        findings.append(Finding("undetermined", "error", "gpu", message, tuple(fixes)))
    if not (target.cuda_driver or target.gpu) or target.system.os == "macos":
        return findings
    for use in uses:
        faults = list(_faults(use, target, describe(use.name)))
        fixes = []
        if any(severity == "error" for _, severity, _, _ in faults):
            fixes += build_advice(use.version, target, problem) if use is torch else []
            fixes += _runnable_builds(problem, use) if problem else []
        for code, severity, message, own in faults:
            findings.append(Finding(code, severity, use.name, message, (*fixes, *own) if severity == "error" else ()))
    if "torch" in versions and torch is None and not versions["torch"].local:
        findings.append(_without_cuda(versions["torch"], target, describe("torch"), problem))
    return findings


def _faults(use: CudaUse, target: Target, who: str) -> Iterator[tuple[str, Severity, str, list[str]]]:
    built = f"{who} is built for CUDA {dotted(use.cuda)}"
    driver, lowest = cuda.driver_runs(use.cuda, target), cuda.lowest_driver(use.cuda, target)
    if driver is None:
        yield "gpu-unknown", "info", f"{built}; which driver that needs is unknown to this version of envkit", []
    elif not driver:
        message = f"{built}, which needs driver {lowest} or later; the target has {target.cuda_driver}\n{use.evidence}"
        runs = [version[0] for version in LOWEST_DRIVER if cuda.driver_runs(version, target)]
        message += f" That driver runs builds up to CUDA {max(runs)}." if runs else ""
        yield "driver-too-old", "error", message, [f"upgrade the NVIDIA driver to {lowest} or later (not tried)"]
    if use.name != "torch":
        return
    gpu = cuda.gpu_runs_torch(use.version, use.cuda, target)
    if gpu is None:
        yield "gpu-unknown", "info", f"{built}; whether it has kernels for {target.gpu} is unknown to envkit", []
    elif not gpu:
        kernels = join_words(f"sm_{kernel}" for kernel in cuda.torch_kernels(use.version, use.cuda, target) or ())
        message = f"{built} and has no kernels for {target.gpu}\nIt has kernels for {kernels}.\n{use.evidence}"
        unhelped = "no build in envkit's tables suits this GPU and driver: build torch from source (not tried)"
        yield "gpu-unsupported", "error", message, [] if build_advice(use.version, target) else [unhelped]


def _without_cuda(version: Version, target: Target, who: str, problem: Problem | None) -> Finding:
    if cuda.plain_torch_build(version, target) != "cpu":
        return Finding("gpu-unknown", "info", "torch", f"{who}: which CUDA it is built for, if any, is unknown")
    system = OS_NAMES[target.system.os]
    fixes = build_advice(version, target, problem)
    if target.system.os == "linux":
        system += f" on {target.system.arch}"
        fixes += _suitable_releases(problem, version) if problem else []
        fixes.append("take a CUDA build for aarch64 from PyTorch's index, or NVIDIA's for a Jetson (not tried)")
    message = f"{who} will not use the target's GPU: PyPI's torch for {system} has no CUDA"
    return Finding("cpu-only-build", "warning", "torch", message, tuple(fixes))


def _suitable_releases(problem: Problem, version: Version) -> list[str]:
    line = next((line for line in problem.wanted if line.name == "torch" and not line.url), Requirement("torch"))
    return smallest_first(nearest_releases(problem, line, version, suits=lambda r: _suits(r, problem.target)))


def _mixed_builds(
    versions: Mapping[str, Version],
    use: CudaUse | None,
    target: Target,
    describe: Callable[[str], str],
    problem: Problem | None,
) -> Iterator[Finding]:
    torch = versions.get("torch")
    if torch is None or target.system.os == "macos":
        return
    plain = cuda.plain_torch_build(torch, target)
    own = _build_label(torch) if torch.local else cuda.label_of(use.cuda) if use else plain
    for name in cuda.TORCH_FAMILY[1:]:
        version = versions.get(name)
        if version is None or version.local == torch.local:
            continue
        if name == "torchaudio" and not version.local and version < Version("0.11"):
            continue  # these held no CUDA code, and went with every build
        other = _build_label(version) if version.local else plain
        if own is None or other is None or own == other:
            continue
        certain = bool(torch.local and version.local) or own[:4] != other[:4]  # cu11 against cu12, or against cpu
        label = own if torch.local else other
        pins = {"torch": f"{torch.public}+{label}", name: f"{version.public}+{label}"}
        both = join_words(f"{project}=={pin}" for project, pin in pins.items())
        action = f"take both from one build: {both}, with the line `{index_line(label)}`"
        yield Finding(
            "conflict",
            "error" if certain else "warning",
            name,
            f"{describe(name)} is a {other} build, but {describe('torch')} is a {own} build\n"
            f"They install together, but {name}'s compiled code is made for the torch of its own build.",
            (Fix(action, "not tried", edits=_index_edits(problem, pins, label)),),
        )


def _build_label(version: Version) -> str | None:
    """`cu118` of `+cu118.with.pypi.cudnn`; None for a label that is not one of PyTorch's."""
    label = version.local or ""
    if label.startswith("rocm"):
        return label
    first = label.partition(".")[0]
    return first if first in ("cpu", "xpu") or cuda.named_cuda(first) else None


def _runnable_builds(problem: Problem, use: CudaUse) -> list[str]:
    """The fixes that the configured indexes can supply, each one tried."""
    line = next((line for line in problem.wanted if line.name == use.name and not line.url), None)
    if use.name == "torch":
        return _suitable_releases(problem, use.version)
    if line is None:
        return []
    if cuda.named_cuda(line.name):
        return _sibling_project(problem, line, use.cuda[0], use.cuda[0] - 1)
    return _older_release(problem, line, use)


def one_cuda_fixes(problem: Problem, fault: Incompatibility) -> list[str]:
    """Bring either side to the other's major version of CUDA, where a name or a table says how."""
    fixes = []
    for name, major, wanted in zip((fault.name, fault.other), fault.majors, fault.majors[::-1], strict=True):
        line = next((line for line in problem.wanted if line.name == name and not line.url), None)
        if line and cuda.named_cuda(name):
            fixes += _sibling_project(problem, line, major, wanted)
        elif line and name == "torch":
            suits = partial(_is_built_for, wanted, problem.target)
            anchor = problem.solution.pins[name].version
            fixes += smallest_first(nearest_releases(problem, line, anchor, clearing=name, suits=suits))
    return fixes


def _is_built_for(major: int, target: Target, torch: Release) -> bool:
    build = cuda.named_cuda(torch.version.local or cuda.plain_torch_build(torch.version, target))
    return build is not None and build[0] == major and _suits(torch, target)


def _suits(torch: Release, target: Target) -> bool:
    return cuda.torch_suits(torch.version, torch.version.local or cuda.plain_torch_build(torch.version, target), target)


def _sibling_project(problem: Problem, line: Requirement, own: int, major: int) -> list[str]:
    """`cupy-cuda11x` for `cupy-cuda12x`."""
    if not cuda.driver_runs((major,), problem.target):
        return []
    name = re.sub(rf"(?<=cu){own}|(?<=cuda){own}", str(major), line.name)
    for sibling in (dataclasses.replace(each, name=name) for each in (line, with_versions(line, ""))):
        if (trial := problem.attempt(problem.replacing(line, sibling))).solution:
            return [problem.fix(f"use {sibling}, the build for CUDA {major}", trial)]
    return []


def _older_release(problem: Problem, line: Requirement, use: CudaUse) -> list[str]:
    """The last release of an earlier series whose NVIDIA libraries run on the driver."""
    target, catalog = problem.target, problem.catalog
    older = [r for r in finals(catalog.releases(line.name)) if r.version < use.version and has_wheel(r, target)]
    for _, series in islice(groupby(older, key=lambda release: release.version.release[:2]), _SERIES_READ):
        release = next(series)
        try:
            metadata = catalog.metadata(release, best_wheel(release.wheels, target))
        except EnvkitError:
            return []
        needs = [need.name for need in metadata.requires if need.name.startswith("nvidia-")] if metadata else []
        builds = set(filter(None, map(cuda.named_cuda, needs)))
        if builds and all(cuda.driver_runs(build, target) for build in builds):
            return smallest_first(nearest_releases(problem, line, use.version, suits=release.__eq__))
    return []
