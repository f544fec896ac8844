"""`envkit completion`."""

import click
from click.shell_completion import get_completion_class

from envkit._cli.command import command


@command("completion", 'eval "$(envkit completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script that completes envkit's commands.

    \b
    bash, zsh:  eval "$(envkit completion bash)"   in ~/.bashrc or ~/.zshrc
    fish:       envkit completion fish | source    in config.fish
    """
    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(context.find_root().command, {}, "envkit", "_ENVKIT_COMPLETE").source())
