"""A repair in words: the diff with its reasons, what the user must not miss, and what still fails."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from envkit._model.conda import CondaDependency
from envkit._model.report import Finding
from envkit._model.secrets import redact
from envkit._model.spec import Requirement
from envkit._model.text import join_some, join_words
from envkit.compatibility import cuda
from envkit.compatibility.names import dotted
from envkit.diagnosis.gpu import index_line
from envkit.diagnosis.missing import as_version
from envkit.diagnosis.warnings import refused_by_pip
from envkit.repairs.drafts import Draft, Slot, Unisolated
from envkit.repairs.resolving import Offers, unknown_extras
from envkit.repairs.solving import Resolved, passed_over
from envkit.repairs.texts import Hunk
from envkit.repairs.trials import Outcome, Stage
from envkit.repairs.yaml_lines import spelt

_FOR_GPU = re.compile(r"gpu|cuda|cudnn|rocm|[-+_]cu\d+")
_WIDEST = 44  # reasons line up after lines of up to this length


def diff(hunks: Sequence[Hunk], main: str | None, draft: Draft, flags: Sequence[str]) -> list[str]:
    """A file's name stands before its lines, unless it is the only one and the user named it."""
    rows: list[tuple[str, str]] = []
    for before, hunk in zip([None, *hunks], hunks, strict=False):
        if hunk.file != (before.file if before else main) or (not before and hunks[-1].file != main):
            rows.append((f"{hunk.file or 'the list'}:", ""))
        old, new = (hunk.old or "").split("\n"), (hunk.new or "").split("\n")
        rows += [(f"- {line}", hunk.reasons.get("", "")) for line in _only_in(old, new)]
        rows += [(f"+ {line}", hunk.reasons.get(raw, "")) for raw in new for line in _only_in([raw], old)]
    unisolated = (step for step in draft.steps if isinstance(step, Unisolated) and step.name in flags)
    rows += [(f"+ --no-build-isolation-package {step.name}", step.why) for step in unisolated]
    rows += [(f"+ --with {slot.new}", "; ".join(slot.reasons)) for slot in draft.changed if str(slot.new) in flags]
    width = max((len(line) for line, why in rows if why and len(line) <= _WIDEST), default=0)
    return [f"{line:<{width}}    # {why}" if why else line for line, why in rows]


def _only_in(lines: Sequence[str], others: Sequence[str]) -> list[str]:
    """Hashes, and a comma that an added item needs, are written and not shown."""

    def bare(line: str) -> str:
        return re.sub(r",(?=\s*(#|$))", "", line)

    shown = (line for line in lines if bare(line) not in map(bare, others) and not line.lstrip().startswith("--hash"))
    return [text for line in shown if (text := _readable(line).removesuffix("\\").strip())]


def _readable(line: str) -> str:
    return redact(re.sub("[\ud800-\udfff]", "\ufffd", line))


def edit_entries(hunks: Sequence[Hunk], *, runs: bool) -> list[dict[str, Any]]:
    return [
        {
            "file": hunk.file,
            "line": hunk.number,
            "old": hunk.old and _readable(hunk.old),
            "new": hunk.new and _readable(hunk.new),
            "reason": redact("; ".join(filter(None, hunk.reasons.values()))),
            "tried": "runs" if runs else None,
        }
        for hunk in hunks
    ]


def requirement_lines(draft: Draft) -> list[str]:
    lines = (f"{line}; {line.marker}" if line.marker else str(line) for line in draft.spec.requirements)
    return [*dict.fromkeys([*map(spelt, draft.spec.dependencies), *lines])]


def what_works(outcome: Outcome) -> str:
    """As in "built, and imported flask"."""
    if outcome.stage is not Stage.RUN:
        return "it resolves" if outcome.stage is Stage.BUILD else ""
    commands = [str(check) for check in sorted(outcome.passed) if check.action == "run"]
    done = [f"imported {join_some(outcome.imported, 8)}"] * bool(outcome.imported)
    done += [f"ran {join_words(commands)}"] * bool(commands)
    return ", ".join(["built", *done[:-1], f"and {done[-1]}"]) if done else "built"


def losses(at: Resolved) -> Iterator[Finding]:
    """A warning for each extra, and each build for a GPU, that the changes lose."""
    for slot in at.draft.changed:
        if isinstance(slot.old, Requirement):
            yield from _lost_extras(slot.old, slot, at)
            yield from _lost_build(slot.old, slot, at)
        elif isinstance(slot.old, CondaDependency) and _FOR_GPU.search(f"{slot.old.name} {slot.old.build}"):
            chosen = at.part.conda.packages.get(slot.old.name) if at.part.conda else None
            if chosen is None or not _FOR_GPU.search(f"{chosen.name} {chosen.build}"):
                now = f"{chosen} is not" if chosen else "nothing takes its place"
                yield _cpu_only(slot.old.name, f"{slot.old.located} is for a GPU, and {now}")


def _lost_extras(old: Requirement, slot: Slot, at: Resolved) -> Iterator[Finding]:
    pin = at.solution.pins.get(slot.new.name) if slot.new else None
    pin = pin or at.solution.pins.get(old.name)
    asked = frozenset[str]().union(*(line.extras for line in pin.required_by)) if pin else frozenset()
    lost = (old.extras - asked) | (unknown_extras(old, pin) if pin else frozenset())
    if lost:
        instead = f"; {slot.new} asks for {join_words(sorted(asked - old.extras))}" if asked - old.extras else ""
        message = f"{old.located} asks for the extra {join_words(sorted(lost))}, which the repaired set does not have"
        yield Finding("unknown-extra", "warning", old.name, message + instead, ("check that it has what you need",))


def _lost_build(old: Requirement, slot: Slot, at: Resolved) -> Iterator[Finding]:
    was, pin = as_version(old.pinned_version), at.solution.pins.get(slot.new.name) if slot.new else None
    if was and was.local and pin and pin.version.local != was.local:
        build = pin.version.local or (
            cuda.plain_torch_build(pin.version, at.part.target) if pin.name == "torch" else None
        )
        built_for = cuda.named_cuda(build)
        what = f"is built for CUDA {dotted(built_for)}" if built_for else "has no CUDA" if build else "is another build"
        is_torchs = old.name in cuda.TORCH_FAMILY
        source = f"the line `{index_line(was.local)}`" if is_torchs else "the index that it came from"
        message, fix = f"{old.located} becomes {pin}, which {what}", f"to keep +{was.local}, add {source} (not tried)"
        code = "cpu-only-build" if build == "cpu" and _FOR_GPU.search(f"+{was.local}") else "local-version"
        yield Finding(code, "warning", old.name, message, (fix,))
    elif _FOR_GPU.search(old.name) and old.name not in at.solution.pins and not (pin and _FOR_GPU.search(pin.name)):
        yield _cpu_only(
            old.name, f"{old.located} is for a GPU, and " + (f"{pin} takes its place" if pin else "is left out")
        )


def _cpu_only(name: str, message: str) -> Finding:
    return Finding("cpu-only-build", "warning", name, message, ("check that the job still finds its GPU",))


def for_other_installers(at: Resolved) -> Iterator[Finding]:
    """What pip and uv must be told, to choose from the repaired file as envkit did."""
    if newer := passed_over(at):
        names = [release.name for release in newer]
        message = (
            f"pip and uv would try to compile {join_some(map(str, newer))}, which envkit passed over\n"
            f"It took the newest with a wheel for {at.part.target}."
        )
        fixes = f"give pip or uv --only-binary {','.join(names)}", "or keep what ran, with `envkit lock`"
        yield Finding("held-back", "info", join_some(names), message, fixes)
    yield from (dataclasses.replace(one, severity="warning") for one in refused_by_pip(Offers.of(at.part, at.solution)))


def remaining(outcome: Outcome) -> list[Finding]:
    """What still fails, once for each cause."""
    distinct = {fault.finding.message.partition(": ")[2] or fault.check: fault for fault in reversed(outcome.faults)}
    findings = (fault.finding for fault in reversed(distinct.values()))
    return [dataclasses.replace(f, severity="error", fixes=tuple(map(_without_note, f.fixes))) for f in findings]


def _without_note(fix: str) -> str:
    """The search has tried most of what `doctor` would call untried."""
    return re.sub(r" \(not tried\)$|; not tried(?=\)$)", "", str(fix))
