import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script for dtrain.

    \b
    Example:
      eval "$(dtrain completion bash)"    # in ~/.bashrc, and likewise in ~/.zshrc
      dtrain completion fish > ~/.config/fish/completions/dtrain.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "dtrain", "_DTRAIN_COMPLETE").source())
