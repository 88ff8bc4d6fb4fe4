"""The command that writes text."""

import codecs
import math
import os
from pathlib import Path

import click

from dtrain.cli.workspace_argument import takes_workspace
from dtrain.errors import located


@click.command()
@takes_workspace
@click.option("--prompt", default="", metavar="TEXT", help="The text to continue.")
@click.option(
    "--length",
    type=click.IntRange(0),
    default=500,
    show_default=True,
    metavar="N",
    help="Bytes to add.",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0),
    default=1.0,
    show_default=True,
    metavar="T",
    help="Lower is safer and duller; 0 always takes the likeliest byte.",
)
@click.option("--seed", type=int, metavar="N", help="Chooses the draws.  [default: the job's seed]")
def generate(
    workspace: Path, prompt: str, length: int, temperature: float, seed: int | None
) -> None:
    """Continue a prompt with a trained character model.

    \b
    Example:
      dtrain generate runs/char-rnn --prompt "The " --length 300 --temperature 0.7
    """
    from dtrain.api.loading import load_model
    from dtrain.kernels.cpu import load_kernels
    from dtrain.net.run.generate import Stepper, TextGenerator

    if not math.isfinite(temperature):
        raise click.BadParameter(f"{temperature} is not finite.", param_hint="'--temperature'")
    saved, start = load_model(workspace), os.fsencode(prompt)
    with located(str(workspace)):
        seed = saved.job.seed if seed is None else seed
        stepper = Stepper(saved.model.graphs["train"], saved.params, load_kernels())
        generator = TextGenerator(stepper, start, temperature, seed)
    # A model of bytes can spell a character wrongly.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    click.echo(decoder.decode(start), nl=False)
    for byte in generator.write(length):
        click.echo(decoder.decode(byte), nl=False)
    click.echo(decoder.decode(b"", final=True))
