"""Flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets the shell complete file names, and leaves it to the library to say what is wrong with one.
ANY_PATH = click.Path(readable=False)
SPEC_SUFFIXES = (".txt", ".in", ".toml", ".py", ".yml", ".yaml", ".lock")


def combined(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def suggesting(*words: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion for a flag that takes other values too."""
    return lambda _context, _parameter, typed: [word for word in words if word.startswith(typed)]


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

store_option = click.option(
    "--store", type=click.Path(), metavar="DIR", help="The store (default: ENVKIT_STORE, or your cache folder)."
)

# What an environment holds and must pass, for each command that builds one.
contents_options = combined(
    click.option(
        "--with", "with_packages", multiple=True, metavar="REQ", help="Add this requirement, and move no pin of SPEC's."
    ),
    click.option("--smoke", multiple=True, metavar="CMD", help="A command that must succeed in the environment."),
    click.option("--imports", is_flag=True, help="Require that the packages import, as `envkit doctor` checks."),
    click.option("--refresh", is_flag=True, help="Resolve again, instead of keeping the remembered pins."),
    click.option("--compile-bytecode", is_flag=True, help="Compile .pyc files, for a quicker first import."),
    click.option("--seed-pip", is_flag=True, help="Put pip in the environment."),
    store_option,
)

route_options = combined(
    click.option("--ssh", multiple=True, metavar="HOST", help="A worker to reach with your ssh client."),
    click.option("--ssh-config", type=click.Path(exists=True), metavar="FILE", help="Use this for ~/.ssh/config."),
    click.option("--via", multiple=True, metavar="PREFIX", help="A command that reaches workers, such as 'srun -N4'."),
    click.option("--jobs", type=click.IntRange(1), default=16, metavar="N", help="Commands at a time (default: 16)."),
)

worker_options = combined(
    route_options,
    click.option(
        "--timeout",
        type=click.FloatRange(0, 1_000_000, min_open=True),
        default=300,
        metavar="SECONDS",
        help="How long to wait for a worker (default: 300).",
    ),
)

selection_options = combined(
    click.option("--extra", "extras", multiple=True, metavar="NAME", help="Include an extra of a project or lock."),
    click.option("--group", "groups", multiple=True, metavar="NAME", help="Include a dependency group."),
)

project_options = combined(
    click.option("--all-extras", is_flag=True, help="Include every extra."),
    click.option("--all-groups", is_flag=True, help="Include every dependency group."),
    click.option("--no-dev", is_flag=True, help="Leave out the group dev."),
    click.option("--no-group", "no_groups", multiple=True, metavar="NAME", help="Leave out a dependency group."),
    click.option("--no-default-groups", is_flag=True, help="Leave out the groups that are installed unasked."),
    click.option("--package", metavar="NAME", help="Take this member of a workspace."),
    click.option("--all-packages", is_flag=True, help="Take every member of a workspace."),
    click.option("--no-install-project", is_flag=True, help="Install a project's dependencies without the project."),
    click.option(
        "--overrides",
        multiple=True,
        type=ANY_PATH,
        metavar="FILE",
        help="Requirements that replace every other on the same packages.",
    ),
    click.option("--no-deps", is_flag=True, help="Install what is listed, and nothing that it requires."),
)

index_options = combined(
    click.option("-i", "--index-url", metavar="URL", help="The main index (default: as pip is set up)."),
    click.option("--extra-index-url", multiple=True, metavar="URL", help="An index to ask before the main one."),
    click.option("-f", "--find-links", multiple=True, metavar="DIR|URL", help="A folder or page of wheels."),
    click.option("--no-index", is_flag=True, help="Use --find-links alone."),
    click.option("--skip-index", multiple=True, metavar="INDEX", help="Leave out an index, by its URL, host or name."),
    click.option("--ignore-403", multiple=True, metavar="INDEX", help="Take this index's 403 for a missing project."),
    click.option("--cert", type=click.Path(), metavar="FILE", help="The CA bundle for the indexes."),
    click.option("--exclude-newer", metavar="DATE", help="Resolve as of a date, such as 2024-06-30."),
    click.option("--only-binary", is_flag=True, help="Refuse to build from source."),
    click.option("--offline", is_flag=True, help="Use only local files and what is cached."),
)

build_options = combined(
    click.option(
        "--no-build-isolation-package",
        multiple=True,
        metavar="NAME",
        help="Build this package last, against the other installed ones.",
    ),
    click.option("--build-constraints", multiple=True, type=ANY_PATH, metavar="FILE", help="Limit build dependencies."),
    click.option(
        "-C",
        "--config-setting",
        "--config-settings",
        "config_setting",
        multiple=True,
        metavar="KEY=VALUE",
        help="A setting for build backends.",
    ),
)

# The command receives these as `**options: Unpack[SpecOptions]`.
spec_options = combined(selection_options, project_options, index_options, build_options)
