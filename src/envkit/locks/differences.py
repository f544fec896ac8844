"""`lock-differs`: two locks that disagree on a package that both hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from packaging.version import Version

from envkit._model.report import Finding, Severity
from envkit._model.target import Target
from envkit.formats.packages import LockedPackage
from envkit.locks.scope import Scope, sample, where

Pair = tuple[tuple[LockedPackage, ...], tuple[LockedPackage, ...]]


def differences(first: Scope, second: Scope, declared: Sequence[Target]) -> Iterator[Finding]:
    pairings = _pairings(first, second, declared)
    machines = [ours for ours, _ in pairings]
    met: dict[Pair, list[Target]] = defaultdict(list)
    for our_machine, their_machine in pairings:
        theirs = second.on(their_machine)
        for name, entries in first.on(our_machine).items():
            if name in theirs:
                met[tuple(entries), tuple(theirs[name])].append(our_machine)
    for (ours, others), affected in sorted(met.items(), key=lambda item: item[0][0][0].name):
        if not any(_agree(one, other) for one, other in product(ours, others)):
            scope = where([*dict.fromkeys(affected)], [*dict.fromkeys(machines)])
            yield _finding(first, second, ours[0], others[0], scope)


def _pairings(first: Scope, second: Scope, declared: Sequence[Target]) -> list[tuple[Target, Target]]:
    """Each machine against itself where both locks serve it; else each lock on the machines that it was made for."""
    if declared:
        return [(machine, machine) for machine in declared]
    known = dict.fromkeys([*first.lock.targets, *second.lock.targets])
    if not known and first.origin.universal != second.origin.universal:
        known = dict.fromkeys((second if first.origin.universal else first).intended())
    shared = [machine for machine in known or sample() if first.is_meant_for(machine) and second.is_meant_for(machine)]
    return [(machine, machine) for machine in shared] or list(product(first.intended(), second.intended()))


def _agree(one: LockedPackage, other: LockedPackage) -> bool:
    if one.commit and other.commit:
        return one.commit == other.commit
    return _same_version(one, other) and _changed_file(one, other) is None


def _same_version(one: LockedPackage, other: LockedPackage) -> bool:
    if bool(one.commit) != bool(other.commit):
        return not (one.address is None or other.address is None)
    if one.version is None or other.version is None:
        return True
    if one.entry is None or other.entry is None:  # conda tells a CUDA build in its build string, not with a `+`
        return Version(one.version.public) == Version(other.version.public)
    return one.version == other.version


def _changed_file(one: LockedPackage, other: LockedPackage) -> str | None:
    """A file that both locks name, with other contents."""
    hashes = {file.filename: file.sha256 for file in one.files if file.sha256}
    changed = (f.filename for f in other.files if f.sha256 and hashes.get(f.filename, f.sha256) != f.sha256)
    return next(changed, None)


def _finding(first: Scope, second: Scope, one: LockedPackage, other: LockedPackage, scope: str) -> Finding:
    severity: Severity = "error"
    message = f"{first.name} has {one}, but {second.name} has {other}{scope}"
    fixes = [f"require {_as_requirement(one)} in the sources of {second.name}, then run: {second.origin.command}"]
    if filename := _changed_file(one, other):
        message = f"{first.name} and {second.name} give different hashes for {filename}"
        fixes = [f"take {one.name} from the same index in both, then run: {second.origin.command}"]
    elif _is_cpu_twin(one, other) or _is_cpu_twin(other, one):
        severity, fixes = "warning", []
        message += "\nThese are the CPU build and another build of one release."
    return Finding("lock-differs", severity, one.name, message, tuple(fixes))


def _is_cpu_twin(one: LockedPackage, other: LockedPackage) -> bool:
    return other.version is not None and str(one.version) == f"{other.version.public}+cpu"


def _as_requirement(package: LockedPackage) -> str:
    if package.commit and package.address:
        return f"{package.name} @ git+{package.address.url}@{package.commit}"
    return str(package)
