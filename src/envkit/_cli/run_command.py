"""Reading the arguments of `envkit run` with click."""

import click

from envkit._cli.command import Command
from envkit._cli.run_line import RunLine
from envkit.environments.scripts import SCRIPT_SUFFIXES


class RunCommand(Command):
    """Passes `line`, a `RunLine`, in place of the argument `words`. Flags that envkit lacks go to a script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else [*args]
        after = args[len(own) + 1 :] if "--" in args else None
        if after is None and any(word.lower().endswith(SCRIPT_SUFFIXES) for word in own):
            # Only a first look tells a script from the value of a flag.
            ctx.ignore_unknown_options = True
            found = self.make_parser(ctx).parse_args([*own])[0].get("words")
            ctx.ignore_unknown_options = (
                isinstance(found, tuple) and bool(found) and found[0].lower().endswith(SCRIPT_SUFFIXES)
            )
        rest = super().parse_args(ctx, own)
        if not ctx.resilient_parsing:
            try:
                ctx.params["line"] = RunLine.of(ctx.params.pop("words"), after)
            except ValueError as error:
                raise click.UsageError(str(error)) from None
        return rest
