"""`check_lock`: is a lock in step with its sources, its targets and other locks? None of it uses the network."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import NoReturn

from envkit._model.conda import find_subdir
from envkit._model.errors import EnvkitError, InputError, bad_input
from envkit._model.files import StrPath
from envkit._model.indexes import IndexSettings
from envkit._model.overrides import replaced
from envkit._model.report import Finding, Report
from envkit._model.spec import Requirement
from envkit._model.target import Target
from envkit._model.text import counted, join_words
from envkit._model.urls import Reference, is_address, local_path
from envkit.formats.commands import argument, shown
from envkit.formats.detection import Format, open_input
from envkit.formats.folder import lock_in_folder
from envkit.formats.lock import EVERY, Lock, lock_in
from envkit.formats.reading import written_spec
from envkit.formats.settings import as_strings
from envkit.formats.spec import Spec
from envkit.locks import staleness
from envkit.locks.differences import differences
from envkit.locks.projects import override_lines, recorded_selection
from envkit.locks.scope import Scope, target_flags

_MOST_SHOWN = 3
_MANIFESTS = (Format.PIXI, Format.PYPROJECT)


def check_lock(
    lock: StrPath | Lock,
    *sources: StrPath | Lock,
    targets: Sequence[Target] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> Report:
    """Check a lock, offline, against its sources, its targets and other locks.

    Args:
        lock: What `Lock.read` takes, a project's folder, or a `Lock`.
        *sources: Files that it must satisfy (default: those it records), and other locks that it must agree with.
        targets: The machines that it must cover (default: those it records, or else this one).
        extras: The extras of a pyproject.toml that it covers, where it does not record that.
        groups: The same for dependency groups.

    Raises:
        InputError: A file is unreadable, or `lock` is no lock.

    Example:
        >>> print(check_lock("pylock.toml"))
        pylock.toml satisfies requirements.txt and covers 2 targets
    """
    lock = lock if isinstance(lock, Lock) else lock_in_folder(lock)
    scope = _as_lock(lock, "the lock") or _refuse_as_lock(lock)
    declared, environments = [targets] if isinstance(targets, Target) else list(targets), scope.lock.environments
    if environments:  # of a pixi.lock: the chosen one is checked in full, and the rest against the manifest
        chosen = scope.lock.environment([*as_strings(extras), *as_strings(groups)] or ["default"])
        scope, extras, groups = Scope.of(chosen), (), ()
    files, others = _sorted_out(scope, sources)
    stale, _ = _out_of_date(scope, files, declared, as_strings(extras), as_strings(groups), alone=not others)
    relock = _relock(scope, files)
    lists_files = bool(scope.lock.conda) or any(package.files for package in scope.lock.packages)
    # Beside another lock, one that records no target may well be for another machine than this.
    installing = scope.installing(declared) if declared or scope.lock.targets or files or not others else []
    if scope.lock.conda and not declared:  # an environment with no Python is no fault of the lock's
        installing = [one for one in installing if find_subdir(one) not in scope.lock.conda.refusals]
    findings = [
        *stale,
        *_other_environments(scope, environments, files),
        *_uncovered(scope, installing, relock),
        *_unusable_on_gpu(scope, declared),
        *(finding for pair in combinations([scope, *others], 2) for finding in differences(*pair, declared)),
    ]
    if declared and scope.lock.packages and not lists_files:
        findings.append(_unchecked(scope, "lists no files, so it cannot show that the targets have one"))
    if not files and not others and not scope.is_own:
        fix = f"name its source, or another lock: envkit check {argument(scope.name)} SOURCE"
        findings.append(_unchecked(scope, "records no source to check it against", fix, fatal=not lists_files))
    report = Report(findings)
    covered = installing if lists_files else []
    return Report(findings, _summary(scope, files, others, covered)) if report.ok else report


def with_staleness(spec: Spec) -> Spec:
    """Add a warning if the spec is a lock that its sources have moved on from, and those sources as files to watch."""
    if spec.lock is None or spec.path is None:
        return spec
    findings: Sequence[Finding] = ()
    scope = Scope.of(spec.lock)
    watched: Sequence[Path] = scope.origin.sources
    # A lock is often sent without its sources, and installs whatever state they are in.
    if watched and all(map(os.path.exists, watched)):
        with contextlib.suppress(EnvkitError):
            findings, watched = _out_of_date(scope, watched, (), (), (), alone=True)
    stale = [finding for finding in findings if finding.code == "lock-stale"]
    lines = [finding.message for finding in stale[:_MOST_SHOWN]]
    lines += [f"and {len(stale) - _MOST_SHOWN} more"] * (len(stale) > _MOST_SHOWN)
    message = "\n".join([f"{scope.name} is out of date, and is installed as it is", *lines])
    warnings = [Finding("lock-stale", "warning", scope.name, message, stale[0].fixes)] if stale else []
    # A source that is a folder stands for its files, which are among the rest.
    files = (path for path in (*spec.site_files, *watched) if not os.path.isdir(path))
    return dataclasses.replace(spec, findings=(*spec.findings, *warnings), site_files=tuple(dict.fromkeys(files)))


def _out_of_date(
    scope: Scope,
    files: Sequence[Path],
    declared: Sequence[Target],
    extras: Sequence[str],
    groups: Sequence[str],
    *,
    alone: bool,
) -> tuple[list[Finding], list[Path]]:
    """How the lock and these sources differ, and every file that was read to tell."""
    origin = scope.origin
    if origin.format is Format.UV_LOCK and origin.path and origin.sources[0].resolve() in map(Path.resolve, files):
        from envkit.locks.uv_staleness import uv_lock_changes

        findings, read = uv_lock_changes(open_input(origin.path)._replace(name=origin.name), origin)
        files = [path for path in files if path.resolve() not in map(Path.resolve, read)]
        if not files:
            return findings, read
        # What the lock was made from is accounted for, so further files only need to be satisfied.
        rest, more = _out_of_date(_pins_only(scope), files, declared, extras, groups, alone=alone)
        return [*findings, *rest], [*read, *more]
    # Poetry and pipenv go by a hash of the source. So does the verdict, then, and the lines only say why.
    relock, has_hash = _relock(scope, files), staleness.has_source_hash(origin, files)
    try:
        written = _read_sources(scope, files, extras, groups)
    except InputError:
        if not has_hash:
            raise
        return [], [*files]
    read = [path for spec in written.specs.values() for path in (*spec.files, *spec.site_files)]
    if has_hash:  # a line may still go unmet after a bad merge, or a change in a local dependency
        wanted = Spec((*written.merged().requirements, *written.inherited))
        unmet = staleness.unsatisfied(scope, wanted, scope.intended(declared), relock)
        return [dataclasses.replace(one, severity="warning") for one in unmet], read
    findings = [
        *_stale(scope, written, declared, relock, alone=alone),
        *staleness.conda_changes(scope, written.specs, relock),
    ]
    if has_hash is False and Report(findings).ok:
        message = f"{shown(files[0])} has changed since {scope.name} was made from it"
        findings.append(Finding("lock-stale", "error", scope.name, message, (relock,)))
    return findings, read


def _other_environments(scope: Scope, environments: Mapping[str, Lock], files: Sequence[Path]) -> Iterator[Finding]:
    if not environments or len(files) != 1 or (manifest := open_input(shown(files[0]))).format not in _MANIFESTS:
        return
    changes = Format.PIXI_LOCK.module.changed_environments(environments, manifest)
    for name, words in changes.items():
        yield Finding("lock-stale", "error", name, f"{shown(scope.origin.path or '')} {words}", (scope.origin.command,))
    for name, lock in environments.items():
        if lock is not scope.lock and name not in changes and lock.origin.sources:
            yield from _out_of_date(Scope.of(lock), files, (), (), (), alone=True)[0]


def default_python(path: StrPath) -> str | None:
    """The Python to check a lock on where only a platform is given: the lock's own, not the one that runs envkit."""
    scope = _as_lock(lock_in_folder(path), "")
    return scope.installing()[0].python if scope and not scope.lock.conda else None


def _as_lock(given: StrPath | Lock, unnamed: str) -> Scope | None:
    lock = given if isinstance(given, Lock) else None if os.path.isdir(given) else lock_in(open_input(given))
    return Scope.of(lock, unnamed) if lock else None


def _uncovered(scope: Scope, targets: Sequence[Target], relock: str) -> Iterator[Finding]:
    widened = f"{relock} {target_flags([*scope.lock.targets, *targets])}" if relock.startswith("envkit ") else ""
    for target in targets:
        for extras, groups in scope.choices:
            selection = scope.lock.select(target, extras=extras, groups=groups, strict=False)
            for gap in selection.gaps:
                change = (
                    f"require a {gap.subject} that has a file for it"
                    if gap.mismatch
                    else f"allow {target} in the sources"
                )
                fix = widened or f"{change}, then run: {relock}"
                if gap.code == "python-version":
                    fix = f"{relock} --python {target.python}"
                if gap.code != "bad-input" or (extras, groups) == scope.choices[0]:  # extras may exclude each other
                    yield Finding(
                        "lock-uncovered", "error", gap.subject if gap.mismatch else str(target), gap.message, (fix,)
                    )
            for package, _ in selection.choices:
                if mismatch := selection.source_builds.get(package.name):
                    pinned = f"{package.name}=={package.version}"
                    message = (
                        f"{scope.name} has only the source of {pinned} for {target}\nWhat it has {mismatch.reason}."
                    )
                    yield Finding("source-build", "warning", package.name, message, (widened,) if widened else ())


def _unusable_on_gpu(scope: Scope, targets: Sequence[Target]) -> Iterator[Finding]:
    for target in (target for target in targets if target.cuda_driver or target.gpu or target.gpu_unknown):
        from envkit.diagnosis.gpu import judge_gpu

        pinned = (packages[0] for packages in scope.on(target).values())
        yield from judge_gpu({one.name: one.version for one in pinned if one.version and one.entry}, target)


def _sorted_out(scope: Scope, given: Sequence[StrPath | Lock]) -> tuple[list[Path], list[Scope]]:
    """The files that the lock must satisfy, and the other locks."""
    if not given:
        for path in scope.origin.sources:
            if not os.path.exists(path):
                fix = f"restore it, or name the source: envkit check {argument(scope.name)} SOURCE"
                raise bad_input(scope.name, f"it was made from {shown(path)}, which does not exist", fix)
        return list(scope.origin.sources), []
    recorded = _recorded(scope)
    files: list[Path] = []
    others: list[Scope] = []
    for one in given:
        is_recorded = not isinstance(one, Lock) and os.path.realpath(one) in recorded
        other = None if is_recorded else _as_lock(one, "the other lock")
        if isinstance(one, Lock) or (other and not _is_pinned_source(other, scope)):
            others += filter(None, [other])
        elif is_address(one):
            raise bad_input(one, "a lock is checked against a source on this machine", "save it, and name the file")
        else:
            files.append(Path(one))
    # Some of the recorded sources stand for all, or what the rest ask for would seem to have been dropped.
    if files and set(map(os.path.realpath, files)) < recorded:
        files = [path for path in scope.origin.sources if os.path.exists(path)]
    return files, others


def _recorded(scope: Scope) -> set[str]:
    return {os.path.realpath(path) for path in scope.origin.sources if os.path.exists(path)}


def _is_pinned_source(other: Scope, scope: Scope) -> bool:
    """A requirements.txt that is pinned by hand, beside a lock proper that names no source of its own."""
    by_hand = (
        other.origin.format is Format.PINNED
        and not other.origin.sources
        and Path(other.name).name.startswith("requirements")
    )
    return (
        by_hand
        and not scope.origin.sources
        and (scope.origin.format is not Format.PINNED or scope.name.endswith(".lock"))
    )


def _relock(scope: Scope, files: Sequence[Path]) -> str:
    """The lock's own command, or one that names the sources in hand if they are not the recorded ones."""
    named = " ".join(map(argument, files))
    is_recorded = set(map(os.path.realpath, files)) <= _recorded(scope)
    if scope.is_own and not is_recorded:
        return f"envkit lock {named} -o {scope.origin.command.removeprefix('envkit lock ')}"
    return scope.origin.command.replace("SOURCE", named or "SOURCE")


def _stale(
    scope: Scope, sources: "_Sources", declared: Sequence[Target], relock: str, *, alone: bool
) -> Iterator[Finding]:
    intended = scope.intended(declared)
    is_new_source = scope.is_own and relock != scope.origin.command
    fix = f"{relock} {target_flags(scope.lock.targets)}" if is_new_source else relock
    if not sources.specs:
        if alone and scope.is_own:  # made from a list of lines, which it records
            yield from staleness.unsatisfied(_pins_only(scope), Spec(tuple(scope.origin.requirements)), intended, fix)
        return
    merged = sources.merged()
    yield from staleness.unsatisfied(scope, merged, intended, fix)
    if sources.inherited:
        yield from staleness.unsatisfied(_pins_only(scope), Spec(sources.inherited), intended, fix)
    for name, spec in sources.specs.items():
        yield from staleness.wrong_python(scope, spec, name, relock)
        if scope.is_own and (lifted := sorted({*scope.lock.table.get("overrides", ())} - {*override_lines(spec)})):
            message = f"{scope.name} was made with overrides that {name} no longer has: {join_words(lifted)}"
            yield Finding("lock-stale", "error", "overrides", message, (fix,))
    for url in sources.unfetched:
        yield _unchecked(scope, f"was not checked against {url}, since a check uses no network")
    # Without an include, what was dropped cannot be told from what the include asks for.
    if not sources.lacks_requirements:
        yield from staleness.dropped(scope, merged, join_words(sources.specs, "or"), intended, fix)


def _pins_only(scope: Scope) -> Scope:
    return dataclasses.replace(scope, origin=dataclasses.replace(scope.origin, exact=False, requirements=()))


def _unchecked(scope: Scope, reason: str, *fixes: str, fatal: bool = False) -> Finding:
    return Finding("undetermined", "error" if fatal else "warning", scope.name, f"{scope.name} {reason}", fixes)


def _summary(scope: Scope, files: Sequence[Path], others: Sequence[Scope], covered: Sequence[Target]) -> str:
    claims = [f"satisfies {join_words(map(shown, files))}"] if files else []
    if covered:
        claims.append(f"covers {covered[0] if len(covered) == 1 else counted(len(covered), 'target')}")
    for other in others:
        shared = len(scope.names & other.names)
        claims.append(f"agrees with {other.name} on {counted(shared, 'shared package')}")
    return f"{scope.name} {join_words(claims)}" if claims else ""


@dataclass
class _Sources:
    """`inherited` are the dependencies of the local projects that the sources name, such as `-e .`."""

    specs: dict[str, Spec] = field(default_factory=dict)
    inherited: tuple[Requirement, ...] = ()
    unfetched: list[str] = field(default_factory=list)
    lacks_requirements: bool = False

    def merged(self) -> Spec:
        specs = self.specs.values()
        installed = (one for spec in specs for one in spec.requirements if one.url not in spec.not_installed)
        return Spec(
            tuple(dataclasses.replace(one, extras=one.extras - {EVERY}) for one in installed),
            tuple(one for spec in self.specs.values() for one in (*spec.constraints, *spec.overrides)),
            indexes=next((spec.indexes for spec in self.specs.values() if spec.indexes.ties), IndexSettings()),
        )


def _read_sources(scope: Scope, files: Sequence[Path], extras: Sequence[str], groups: Sequence[str]) -> _Sources:
    sources, origin, options = _Sources(), scope.origin, recorded_selection(scope.lock)
    for name in map(shown, files):
        file = None if os.path.isdir(name) else open_input(name)
        if file is None or "selection" in scope.lock.table:
            parts = extras or options.get("extras", ()), groups or options.get("groups", ())
        elif origin.format is Format.PIXI_LOCK and file.format in _MANIFESTS:
            file, parts = file._replace(format=Format.PIXI), ((), scope.lock.origin.groups)
        else:
            has_parts = file.format in (Format.PYPROJECT, Format.PIPFILE)
            parts = (extras or origin.extras, groups or origin.groups) if has_parts else ((), ())
        sources.specs[name], unfetched = written_spec(file or name, *parts, options)
        sources.unfetched += unfetched
        sources.lacks_requirements |= not all(unfetched.values())
    for spec in (spec for spec in sources.specs.values() if not spec.no_deps):
        inherited = (one for project in spec.requirements for one in _dependencies(project))
        sources.inherited += tuple(replaced(inherited, spec.overrides, spec.excluded))
    return sources


def _dependencies(requirement: Requirement) -> Iterator[Requirement]:
    reference = Reference.parse(requirement.url or "")
    folder = None if reference.vcs else local_path(reference.url)
    project = folder / (reference.subdirectory or "") / "pyproject.toml" if folder else None
    if project is None or not os.path.isfile(project):
        return
    from envkit.formats.document import conditional

    try:
        listed = written_spec(shown(project), sorted(requirement.extras))[0].requirements
    except InputError:
        return  # only its build backend can tell its dependencies
    conditions = frozenset([str(requirement.marker)] if requirement.marker else [])
    # A build passes over [tool.uv.sources], so only names and versions are held against the lock.
    yield from (conditional(one, conditions) for one in listed if not one.url)


def _refuse_as_lock(path: object) -> NoReturn:
    name = str(path)
    loose = [one for one in written_spec(name)[0].requirements if not one.url and not one.pinned_version]
    reason = f": {loose[0].located} is not pinned" if loose else ""
    raise bad_input(name, f"not a lock{reason}", f"name the lock first: envkit check LOCK {argument(name)}")
