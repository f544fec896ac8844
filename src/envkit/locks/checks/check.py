"""`check_lock`: is a lock in step with its sources, its targets and other locks?"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from envkit._model.conda import CondaSpec
from envkit._model.errors import bad_input
from envkit._model.files import StrPath
from envkit._model.report import Finding, Report
from envkit._model.spec import Spec
from envkit._model.target import Target
from envkit._model.text import counted, join_words
from envkit.formats.settings import as_strings
from envkit.locks.checks import machines, staleness
from envkit.locks.checks.coverage import uncovered, unusable_on_gpu
from envkit.locks.checks.differences import differences
from envkit.locks.checks.sources import Sources, read_sources, refuse_as_lock
from envkit.locks.lock import Lock
from envkit.locks.readers import read_lock
from envkit.locks.readers.commands import argument, shown
from envkit.locks.readers.shape import AnyLock


def check_lock(
    lock: StrPath | Lock,
    *sources: StrPath | Lock,
    targets: Sequence[Target] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> Report:
    """Check a lock, offline, against its sources (default: those it records), its targets and any other locks.

    A lock is a pylock.toml, uv.lock, poetry.lock, conda-lock.yml or pinned requirements file. `extras` and `groups`
    say which parts of a pyproject.toml it covers, where it does not record that. An unreadable file raises an
    `InputError`.
    """
    checked = _as_lock(lock, "the lock") or refuse_as_lock(lock)
    declared = [targets] if isinstance(targets, Target) else list(targets)
    files, others = _sorted_out(checked, sources)
    written = read_sources(checked, files, as_strings(extras), as_strings(groups))
    relock = _relock(checked, files)
    lists_files = bool(checked.conda) or any(package.files for package in checked.packages)
    # Beside another lock, one that records no target may well be for another machine than this.
    installing = machines.installing(checked, declared) if declared or checked.targets or files or not others else []
    findings = [
        *_stale(checked, written, declared, relock, alone=not others),
        *uncovered(checked, installing, relock),
        *unusable_on_gpu(checked, declared),
        *(finding for pair in combinations([checked, *others], 2) for finding in differences(*pair, declared)),
    ]
    if checked.conda or any(isinstance(spec, CondaSpec) for spec in written.specs.values()):
        from envkit.locks.checks import conda

        findings += [*conda.stale(checked, written.specs, relock), *conda.uncovered(checked, installing)]
    if declared and checked.packages and not lists_files:
        findings.append(_unchecked(checked, "lists no files, so it cannot show that the targets have one"))
    if not files and not others and checked.tool != "envkit":
        fix = f"name its source, or another lock: envkit check {argument(checked.name)} SOURCE"
        findings.append(_unchecked(checked, "records no source to check it against", fix, fatal=not lists_files))
    report = Report(findings)
    covered = installing if lists_files else []
    return Report(findings, _summary(checked, files, others, covered)) if report.ok else report


def _as_lock(given: StrPath | Lock, name: str) -> AnyLock | None:
    if not isinstance(given, Lock):
        return read_lock(given)
    from envkit.locks.conda.lock import CondaLock
    from envkit.locks.readers.conda import from_conda_lock
    from envkit.locks.readers.standard import from_lock

    if isinstance(given, CondaLock):
        return from_conda_lock(given, name, given.base / "conda-lock.yml")
    return from_lock(given, name, given.base / "pylock.toml")


def _sorted_out(lock: AnyLock, given: Sequence[StrPath | Lock]) -> tuple[list[Path], list[AnyLock]]:
    """The files that the lock must satisfy, and the other locks."""
    if not given:
        for path in lock.sources:
            if not os.path.exists(path):
                fix = f"restore it, or name the source: envkit check {argument(lock.name)} SOURCE"
                raise bad_input(lock.name, f"it was made from {shown(path)}, which does not exist", fix)
        return list(lock.sources), []
    recorded = _recorded(lock)
    files: list[Path] = []
    others: list[AnyLock] = []
    for one in given:
        is_recorded = not isinstance(one, Lock) and os.path.realpath(one) in recorded
        other = None if is_recorded else _as_lock(one, "the other lock")
        if isinstance(one, Lock) or (other and not _is_pinned_source(other, lock)):
            others += filter(None, [other])
        else:
            files.append(Path(one))
    # Some of the recorded sources stand for all, or what the rest ask for would seem to have been dropped.
    if files and set(map(os.path.realpath, files)) < recorded:
        files = [path for path in lock.sources if os.path.exists(path)]
    return files, others


def _recorded(lock: AnyLock) -> set[str]:
    return {os.path.realpath(path) for path in lock.sources if os.path.exists(path)}


def _is_pinned_source(other: AnyLock, lock: AnyLock) -> bool:
    """A requirements.txt that is pinned by hand, beside a lock proper that names no source of its own."""
    by_hand = other.tool == "text" and not other.sources and Path(other.name).name.startswith("requirements")
    return by_hand and not lock.sources and (lock.tool != "text" or lock.name.endswith(".lock"))


def _relock(lock: AnyLock, files: Sequence[Path]) -> str:
    """The lock's own command, or one that names the sources in hand if they are not the recorded ones."""
    named = " ".join(map(argument, files))
    is_recorded = set(map(os.path.realpath, files)) <= _recorded(lock)
    if lock.tool == "envkit" and not is_recorded:
        return f"envkit lock {named} -o {lock.relock.removeprefix('envkit lock ')}"
    return lock.relock.replace("SOURCE", named or "SOURCE")


def _stale(
    lock: AnyLock, sources: Sources, declared: Sequence[Target], relock: str, *, alone: bool
) -> Iterator[Finding]:
    intended = machines.intended(lock, declared)
    is_new_source = lock.tool == "envkit" and relock != lock.relock
    fix = f"{relock} {machines.target_flags(lock.targets)}" if is_new_source else relock
    if not sources.specs:
        if alone and lock.tool == "envkit":  # made from a list of lines, which it records
            yield from staleness.unsatisfied(_pins_only(lock), Spec(tuple(lock.made_from)), intended, fix)
        return
    merged = sources.merged()
    yield from staleness.unsatisfied(lock, merged, intended, fix)
    if sources.inherited:
        yield from staleness.unsatisfied(_pins_only(lock), Spec(sources.inherited), intended, fix)
    for name, spec in sources.specs.items():
        yield from staleness.wrong_python(lock, spec, name, relock)
    for url in sources.unfetched:
        yield _unchecked(lock, f"was not checked against {url}, since a check uses no network")
    # Without an include, what was dropped cannot be told from what the include asks for.
    if not sources.lacks_requirements:
        yield from staleness.dropped(lock, merged, join_words(sources.specs, "or"), intended, fix)


def _pins_only(lock: AnyLock) -> AnyLock:
    return dataclasses.replace(lock, records_extras=False, made_from=())


def _unchecked(lock: AnyLock, reason: str, *fixes: str, fatal: bool = False) -> Finding:
    return Finding("undetermined", "error" if fatal else "warning", lock.name, f"{lock.name} {reason}", fixes)


def _summary(lock: AnyLock, files: Sequence[Path], others: Sequence[AnyLock], covered: Sequence[Target]) -> str:
    claims = [f"satisfies {join_words(map(shown, files))}"] if files else []
    if covered:
        claims.append(f"covers {covered[0] if len(covered) == 1 else counted(len(covered), 'target')}")
    for other in others:
        shared = len(lock.by_name.keys() & other.by_name.keys())
        claims.append(f"agrees with {other.name} on {counted(shared, 'shared package')}")
    return f"{lock.name} {join_words(claims)}" if claims else ""
