"""What every command shares: `--quiet`, and a help that opens with an example and groups the flags."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from envkit._cli.output import note_quiet

# A flag that is not listed is the command's own, and comes first.
_SECTIONS = {
    "Target machines": "--platform --pip --cuda-driver --gpu --target",
    "Workers": "--ssh --ssh-config --via --ray --dask --worker-python --worker-store --jobs",
    "Checks": "--smoke --imports --verify --writable",
    "Store": "--store --shared-store --prebuilt --refresh --no-build --compile-bytecode --hard-links --seed-pip",
    "Parts of a project": (
        "--extra --group --all-extras --all-groups --no-dev --no-group --no-default-groups --package --all-packages"
        " --no-install-project --overrides --no-deps"
    ),
    "Indexes": (
        "--index-url --extra-index-url --find-links --no-index --skip-index --ignore-403 --cert --exclude-newer"
        " --only-binary --offline"
    ),
    "Builds from source": "--no-build-isolation-package --build-constraints --config-setting",
    "Output": "--json --quiet --help",
}


class Command(click.Command):
    """`examples` are whole command lines."""

    def __init__(self, *arguments: Any, examples: Sequence[str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.examples = examples
        words = "Show no progress, and no report unless it has a warning or an error."
        quiet = click.Option(["-q", "--quiet"], is_flag=True, expose_value=False, callback=note_quiet, help=words)
        self.params.append(quiet)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.examples)
        super().format_help(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_SECTIONS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                titles = (title for title, flags in _SECTIONS.items() if set(option.opts) & set(flags.split()))
                sections[next(titles, "Options")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def command(name: str, *examples: str, cls: type[Command] = Command) -> Callable[[Callable[..., Any]], click.Command]:
    return click.command(name, cls=cls, examples=examples)


def write_examples(formatter: click.HelpFormatter, examples: Sequence[str]) -> None:
    formatter.write("Examples:\n" if len(examples) > 1 else "Example:\n")
    formatter.write("".join(f"  {example}\n" for example in examples) + "\n")
