"""`envkit lock`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envkit._cli.command import command
from envkit._cli.options import json_option, spec_options
from envkit._cli.output import finish, working
from envkit._cli.targets import declared_targets, take_target_flags, target_options

if TYPE_CHECKING:
    from envkit._model.report import Report
    from envkit.locks import Lock


@command("lock", "envkit lock --platform macosx_14_0_arm64 --platform manylinux_2_28_x86_64")
@click.argument("spec", type=click.Path(), default=".")
@target_options
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="The lock to write (default: pylock.toml).")
@click.option("--export", type=click.Path(), metavar="FILE.txt", help="Also write hashed requirements for an old pip.")
@click.option("-U", "--upgrade", is_flag=True, help="Choose every version afresh.")
@click.option(
    "-P",
    "--upgrade-package",
    "upgrade_packages",
    multiple=True,
    metavar="NAME",
    help="Choose this one afresh, or as in NAME==1.2.",
)
@click.option("--allow-split", is_flag=True, help="Let targets with no version in common get different ones.")
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@spec_options
@json_option
def lock_command(
    spec: str, output: str | None, export: str | None, dry_run: bool, as_json: bool, **arguments: Any
) -> None:
    """Lock one set of versions for every target.

    The targets are every --python with every --platform, and each --target. With none, the target is this machine.

    Locking again keeps the pins, and the targets and options that are not given anew. A lock as SPEC stands for the
    file that it was made from. An environment.yml is locked as conda-lock.yml.
    """
    with working(as_json=as_json):
        report = _lock(spec, output, export, dry_run, arguments)
    finish(report, as_json=as_json)


def _lock(spec: str, output: str | None, export: str | None, dry_run: bool, arguments: dict[str, Any]) -> "Report":
    from packaging.pylock import is_valid_pylock_path

    from envkit._model.errors import bad_input
    from envkit._model.urls import is_address
    from envkit.formats.lock import Lock
    from envkit.locks.resolving import lockable, resolve

    loaded = lockable(spec)
    is_conda = loaded.is_conda
    name = output or (spec if loaded.lock else "conda-lock.yml" if is_conda else "pylock.toml")
    if is_address(name):
        raise bad_input(name, "a lock is written to a file", "name one with -o, and upload that")
    path = Path(name)
    if is_conda:
        Lock.require_name(path, conda=True)
    elif not is_valid_pylock_path(path):
        problem = "pip and uv know a lock by its name, which must be pylock.toml or pylock.NAME.toml"
        raise bad_input(path, problem, "for a requirements file, use --export FILE.txt")
    if export and is_conda:
        raise bad_input(export, "--export is for pip, which cannot install conda packages")
    if export and (not export.endswith(".txt") or Path(export).resolve() in [file.resolve() for file in loaded.files]):
        raise bad_input(export, "--export needs a name that ends in .txt and is none of the sources")
    previous = Lock.read(path) if path.exists() else None

    flags = take_target_flags(arguments)
    # A machine's own pip does not install the lock, so it limits the wheels only if --pip says so.
    targets = [
        dataclasses.replace(t, pip=flags["pip"]) for t in declared_targets(**flags, default_python=loaded.python)
    ]
    lock = resolve(spec, targets=targets, previous=previous, **arguments)
    if not dry_run:
        if export:
            lock.write(export)
        lock.write(path)
    return _outcome(lock, previous, path, dry_run)


def _outcome(lock: "Lock", previous: "Lock | None", path: Path, dry_run: bool) -> "Report":
    from envkit._model.report import Report
    from envkit._model.text import counted
    from envkit.locks.resolving import changes

    changed = changes(previous.pins if previous else {}, lock.pins)
    lines = [_change_line(**change) for change in changed] if previous or dry_run else []
    before = previous.targets if previous else ()
    lines += [f"- no longer for {target}" for target in before if str(target) not in map(str, lock.targets)]
    verdict = "" if previous is None else f"; {len(changed) or 'none'} changed"
    verdict += "; not written" if dry_run else ""
    lines.append(f"{path}: {counted(len(lock.pins), 'package')} for {counted(len(lock.targets), 'target')}{verdict}")
    return Report(lock.report.findings, "\n".join(lines), {"path": str(path), "changes": changed})


def _change_line(name: str | None, old: str | None, new: str | None) -> str:
    if old and new:
        return f"~ {name} {old} -> {new}"
    return f"+ {name} {new}" if new else f"- {name} {old}"
