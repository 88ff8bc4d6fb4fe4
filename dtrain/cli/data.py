"""Commands that make data and starter files."""

import shlex
from importlib.resources import files
from pathlib import Path

import click

from dtrain.errors import InputError

takes_folder = click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)


@click.command()
@takes_folder
def init(folder: Path) -> None:
    """Write a cluster.conf, a job.conf and sample data, ready to launch inside DIR.

    \b
    Example:
      dtrain init demo
    """
    from dtrain.data.prepare import write_sample

    names = ("cluster.conf", "job.conf")
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists. Choose another folder, or move it away.")
    write_sample(folder / "data")
    for name in names:
        (folder / name).write_bytes((files("dtrain.cli") / "starter" / name).read_bytes())
    click.echo(f"Ready: cd {shlex.quote(str(folder))} && dtrain launch cluster.conf job.conf")


@click.group()
def data() -> None:
    """Make stores of records."""


@data.command()
@click.argument("name", type=click.Choice(["fashion-mnist", "mnist"], case_sensitive=False))
@takes_folder
@click.option(
    "--from",
    "source",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Read the IDX files from there instead of downloading them.",
)
def prepare(name: str, folder: Path, source: Path | None) -> None:
    """Build a public data set as the LMDBs DIR/train and DIR/test.

    \b
    Example:
      dtrain data prepare fashion-mnist data/fashion-mnist
    """
    from dtrain.data import prepare

    prepare.prepare(name, folder, source, lambda text: click.echo(text, err=True))
    click.echo(f"{folder / 'train'}\n{folder / 'test'}")
