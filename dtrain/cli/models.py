"""Commands that take a trained model out of its workspace."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dtrain.cli.workspace_argument import takes_workspace
from dtrain.errors import InputError

if TYPE_CHECKING:
    from dtrain.api.engine import Engine

takes_layer = click.option(
    "--layer", metavar="NAME", help="Give this layer's features instead of the net's answer."
)


@contextmanager
def _loaded(workspace: Path) -> Iterator["Engine"]:
    """What user code prints meanwhile stays out of the results."""
    from dtrain.api.engine import Engine
    from dtrain.api.saved import read_workspace

    with redirect_stdout(sys.stderr):
        saved = read_workspace(workspace)
        if saved.checkpoint:
            click.echo(f"{workspace} has not finished, so this is {saved.checkpoint}.", err=True)
        yield Engine(saved.job, saved.model, saved.params)


@click.command("eval")
@takes_workspace
@click.argument("source", metavar="[INPUT]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
def evaluate(workspace: Path, source: str | None, as_json: bool) -> None:
    """Score a model on labelled records.

    They are those of INPUT, or else the job's test data.

    \b
    Example:
      dtrain eval runs/lenet --json
    """
    from dtrain.api.heads import inference_graph
    from dtrain.api.inputs import open_input
    from dtrain.display import counted, scores

    with _loaded(workspace) as engine:
        engine = engine.tested() if source is None else engine
        graph = inference_graph(engine.model)
        if source is None and graph.phase != "test":
            data = "training" if graph.phase == "train" else "validation"
            click.echo(f"The job has no test, so this is the score on its {data} data.", err=True)
        stores = {} if source is None else open_input(graph.inputs, source, needs_labels=True)
        result = engine.evaluate(stores)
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
    type=click.Path(dir_okay=False, path_type=Path),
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
    from dtrain.api.heads import inputs_behind
    from dtrain.api.inputs import file_names, open_input
    from dtrain.api.table import csv_lines
    from dtrain.atomic import replacing

    if output and output.exists() and Path(source).exists() and output.samefile(source):
        raise InputError(f"{output} is the input, which would be lost. Give --output another name.")
    stdout = sys.stdout
    with _loaded(workspace) as engine:
        head = engine.head(layer)
        stores = open_input(inputs_behind(head.graph, head.tensor.node), source, needs_labels=False)
        (store,), column = stores.values(), "score" if head.is_answer else "feature"
        batches = engine.predictions(stores, layer)
        texts = csv_lines(batches, column, head.classes, file_names(store))
        lines = (text.encode(errors="surrogateescape") for text in texts)  # As the files are named.
        if not output:
            stdout.buffer.writelines(lines)
            return
        with replacing(output) as temporary, temporary.open("wb") as file:
            file.writelines(lines)
    click.echo(f"Wrote {store.info.records:,} rows to {output}.", err=True)


@click.command()
@takes_workspace
@click.argument("file", metavar="FILE.onnx", type=click.Path(dir_okay=False, path_type=Path))
@takes_layer
def export(workspace: Path, file: Path, layer: str | None) -> None:
    """Write a model as ONNX. It takes raw float32 records, and gives what `predict` does.

    \b
    Example:
      dtrain export runs/lenet lenet.onnx
    """
    with _loaded(workspace) as engine:
        engine.export(file, layer)
    click.echo(f"Wrote {file}.", err=True)
