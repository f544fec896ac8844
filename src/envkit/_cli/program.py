"""The `envkit` program, and its table of commands."""

from importlib import import_module
from itertools import takewhile

import click

from envkit._cli.command import write_examples

# Each command with its module, which loads only when it is called, so that `envkit run` does not pay for the others.
_TASKS = {
    "Run a project": {"ensure": "environments", "run": "environments", "list": "store", "prune": "store"},
    "Find and mend a failure": {"explain": "explain", "doctor": "doctor", "repair": "repair"},
    "Lock it for a fleet": {"lock": "lock", "check": "check", "why": "why", "capture": "capture"},
    "Prove that workers agree": {"fingerprint": "fingerprints", "compare": "compare", "guard": "guard"},
    "Put it on workers": {"bundle": "bundle", "pack": "pack", "push": "push"},
    "Set up a shell": {"completion": "completion"},
}
_MODULES = {name: module for commands in _TASKS.values() for name, module in commands.items()}


class _LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"{__package__}.{_MODULES[cmd_name]}"), f"{cmd_name}_command")
        return command

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, ["envkit run -- pytest", "envkit repair --write", "envkit push --ssh node1"])
        super().format_help(ctx, formatter)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _TASKS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl([(f"{one.name:11}", one.get_short_help_str(limit=80)) for one in commands])

    def invoke(self, ctx: click.Context) -> object:
        wants_json = "--json" in takewhile("--".__ne__, ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if wants_json:
                from envkit._cli.output import show_json
                from envkit._model.errors import bad_input

                show_json(bad_input("usage", error.format_message()).report.to_dict())
            raise


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="envkit")
def program() -> None:
    """Build verified Python environments, and prove that head and workers are identical.

    Exit status: 0 fine, 1 an error was found, 2 bad usage or unreadable input, 3 could not find out.
    """
