"""The command `completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for Tab completion.

    It completes commands and options, and the ids, queues and nodes of a running cluster.

    \b
    Examples:  eval "$(mohair completion bash)"    # in ~/.bashrc
               eval "$(mohair completion zsh)"     # in ~/.zshrc, after compinit
               mohair completion fish > ~/.config/fish/completions/mohair.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "mohair", "_MOHAIR_COMPLETE").source())
