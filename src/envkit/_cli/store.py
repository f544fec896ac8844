"""`envkit list` and `envkit prune`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from envkit._cli.command import command
from envkit._cli.options import json_option, store_option, worker_options
from envkit._cli.output import end_if_silent, show_json, show_text, working
from envkit._model.text import aligned, counted

if TYPE_CHECKING:
    from envkit.environments import StoredEnv


_caches_option = click.option("--caches", is_flag=True, help="Give the caches' rows in the JSON too.")


@command("list", "envkit list")
@store_option
@_caches_option
@worker_options
@json_option
def list_command(store: str | None, caches: bool, as_json: bool, **options: Any) -> None:
    """List stored environments and caches, with their size and use. With --ssh or --via, list the workers'."""
    if workers := _take_workers(options, caches=caches):
        from envkit.shipping.upkeep import list_workers

        with working(as_json=as_json):
            answers = list_workers(store=store, **workers)
        _show_workers(answers, "{}", as_json)
        return
    from envkit.environments import list_envs

    with working(as_json=as_json):
        entries = list_envs(store=store, caches=caches or not as_json)
    if as_json:
        show_json([entry.to_dict() for entry in entries])
    else:
        _show(entries, f"{_total(entries)} in the store" + _cached(entries, ", and {} in caches"))


@command("prune", "envkit prune --older-than 30d")
@click.option("--older-than", metavar="AGE", help="Remove what was last used longer ago, such as 30d.")
@click.option("--max-size", metavar="SIZE", help="Remove the least recently used, down to a size such as 50GB.")
@click.option("--all", is_flag=True, help="Remove all that is not in use.")
@click.option("--pins", is_flag=True, help="Forget the remembered pins too.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@store_option
@_caches_option
@worker_options
@json_option
def prune_command(caches: bool, pins: bool, as_json: bool, **options: Any) -> None:
    """Remove environments and caches that no job is using.

    With no option, what killed builds and damage left behind is removed, and what is beyond ENVKIT_MAX_SIZE.

    With --ssh or --via, remove the workers' environments.
    """
    verb = "Would remove" if options["dry_run"] else "Removed"
    if workers := _take_workers(options, caches=caches, pins=pins):
        from envkit.shipping.upkeep import prune_workers

        with working(as_json=as_json):
            answers = prune_workers(**options, **workers)
        _show_workers(answers, f"{verb.lower()} {{}}", as_json)
        return
    from envkit.environments import prune

    with working(as_json=as_json):
        entries = prune(**options, pins=pins, caches=caches or not as_json)
    if as_json:
        show_json([entry.to_dict() for entry in entries])
    else:
        _show(entries, f"{verb} {_total(entries)}" + _cached(entries, ", and {} from caches"))


def _take_workers(options: dict[str, Any], **only_here: bool) -> dict[str, Any]:
    """Take the flags that reach workers out of `options`. They are returned if they name any."""
    workers = {name: options.pop(name) for name in ("ssh", "via", "ssh_config", "timeout", "jobs")}
    if not workers["ssh"] and not workers["via"]:
        return {}
    for flag in filter(only_here.get, only_here):
        raise click.UsageError(f"--{flag} does not go with --ssh or --via")
    return workers


def _show_workers(answers: "Mapping[str, Sequence[StoredEnv] | str]", summary: str, as_json: bool) -> None:
    listed = {name: entries for name, entries in answers.items() if not isinstance(entries, str)}
    if as_json:
        show_json([{"worker": name, **entry.to_dict()} for name, entries in listed.items() for entry in entries])
    else:
        for name, entries in listed.items():
            _show(entries, f"{name}: {summary.format(_total(entries))}")
    end_if_silent(answers)


def _show(entries: "Sequence[StoredEnv]", summary: str) -> None:
    """Plain columns, never wrapped or cut, so that a path can be copied."""
    rows = [("PATH", "PYTHON", "SIZE", "LAST USED", "IN USE", "SPEC")] if entries else []
    for entry in entries:
        used = f"{entry.last_used.astimezone():%Y-%m-%d %H:%M}"
        spec = (entry.spec or "").replace("\n", " ") if entry.complete else "(incomplete)"
        spec = spec if entry.kind == "environment" else f"(cache: {entry.kind.replace('-', ' ')})"
        in_use = "yes" if entry.in_use else "no"
        rows.append((str(entry.path), entry.python or "-", _size(entry.size), used, in_use, spec))
    show_text("\n".join([*aligned(rows), summary]))


def _total(entries: "Sequence[StoredEnv]") -> str:
    sizes = [entry.size for entry in entries if entry.kind == "environment"]
    return f"{counted(len(sizes), 'environment')} ({_size(sum(sizes))})"


def _cached(entries: "Sequence[StoredEnv]", words: str) -> str:
    size = sum(entry.size for entry in entries if entry.kind != "environment")
    return words.format(_size(size)) if size else ""


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
