"""The commands that use a trained model: eval, predict, export and generate."""

import codecs
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dtrain.cli.options import FILE, takes_json, takes_workspace
from dtrain.errors import InputError, located

if TYPE_CHECKING:
    from dtrain.api.local_model import LocalModel

takes_layer = click.option(
    "--layer", metavar="NAME", help="Give this layer's features instead of the net's answer."
)


@contextmanager
def _loaded(workspace: Path) -> Iterator["LocalModel"]:
    """Load a workspace's model. Inside the block, what user code prints goes to stderr."""
    from dtrain.api.local_model import load_model

    with redirect_stdout(sys.stderr):
        model = load_model(workspace)
        if model.checkpoint:
            click.echo(f"{workspace} has not finished, so this is {model.checkpoint}.", err=True)
        yield model


@click.command("eval")
@takes_workspace
@click.argument("source", metavar="[INPUT]", required=False)
@takes_json
def evaluate(workspace: Path, source: str | None, as_json: bool) -> None:
    """Score a model on labelled records.

    They are those of INPUT, or else the job's test data.

    \b
    Example:
      dtrain eval runs/lenet --json
    """
    from dtrain.api.inputs import open_input
    from dtrain.api.outputs import inference_graph
    from dtrain.display import counted, scores

    with _loaded(workspace) as model:
        model = model.with_test_net() if source is None else model
        graph = inference_graph(model.model)
        if source is None and graph.phase != "test":
            data = "training" if graph.phase == "train" else "validation"
            click.echo(f"The job has no test, so this is the score on its {data} data.", err=True)
        stores = {} if source is None else open_input(graph.inputs, source, needs_labels=True)
        result = model.evaluate(stores)
    shown = {name: figure for name, figure in result.items() if figure is not None}
    text = f"{scores(shown)}  on {counted(result['samples'], 'sample')}"
    click.echo(json.dumps(result) if as_json else text)


@click.command()
@takes_workspace
@click.argument("source", metavar="INPUT")
@click.option(
    "--output",
    "-o",
    metavar="FILE.csv",
    type=FILE,
    help="Write there instead of to standard output.",
)
@takes_layer
def predict(workspace: Path, source: str, output: Path | None, layer: str | None) -> None:
    """Write a model's answer to each record, as a CSV.

    INPUT is a table, an image, a folder of images or any other store. It needs no labels.

    \b
    Example:
      dtrain predict runs/digits test.csv --output predictions.csv
    """
    from dtrain.api.inputs import open_input
    from dtrain.api.predictions_csv import csv_lines, file_names
    from dtrain.atomic import replacing

    if output and output.exists() and Path(source).exists() and output.samefile(source):
        raise InputError(f"{output} is the input, which would be lost. Give --output another name.")
    stdout = sys.stdout
    with _loaded(workspace) as model:
        result = model.output(layer)
        stores = open_input(result.graph.inputs_of(result.tensor.node), source, needs_labels=False)
        (store,), column = stores.values(), "score" if result.is_prediction else "feature"
        batches = model.predictions(stores, layer)
        texts = csv_lines(batches, column, result.classes, file_names(store))
        lines = (text.encode(errors="surrogateescape") for text in texts)  # As the files are named.
        if not output:
            stdout.buffer.writelines(lines)
            return
        with replacing(output) as temporary, temporary.open("wb") as file:
            file.writelines(lines)
    click.echo(f"Wrote {store.info.records:,} rows to {output}.", err=True)


@click.command()
@takes_workspace
@click.argument("file", metavar="FILE.onnx", type=FILE)
@takes_layer
def export(workspace: Path, file: Path, layer: str | None) -> None:
    """Write a model as ONNX. It takes raw float32 records, and gives what `predict` does.

    \b
    Example:
      dtrain export runs/lenet lenet.onnx
    """
    with _loaded(workspace) as model:
        model.export(file, layer)
    click.echo(f"Wrote {file}.", err=True)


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
    from dtrain.api.local_model import load_model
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
