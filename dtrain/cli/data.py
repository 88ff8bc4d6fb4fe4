"""Commands that make stores and look into them."""

import os
from pathlib import Path
from typing import Any

import click

from dtrain.cli.data_options import notify, open_data, reads_data

takes_folder = click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)


@click.group()
def data() -> None:
    """Make stores of records, and look into them.

    \b
    Example:
      dtrain data info data/fashion-mnist/train
    """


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

    prepare.prepare(name, folder, source, notify)
    click.echo(os.fsencode(f"{folder / 'train'}\n{folder / 'test'}"))


@data.command()
@click.argument("path", metavar="SOURCE")
@takes_folder
@click.option("--to", type=click.Choice(["lmdb", "kvfile"]), default="lmdb", show_default=True)
@click.option(
    "--validation",
    type=click.FloatRange(0, 1, max_open=True),
    default=0,
    metavar="SHARE",
    help="Move this share of each class, such as 0.1, to DIR/val.",
)
@reads_data
def convert(path: str, folder: Path, to: str, validation: float, **options: Any) -> None:
    """Make the store DIR/train from any data, with its mean and std.

    Where SOURCE has splits, DIR/val and DIR/test are made too.

    \b
    Example:
      dtrain data convert photos data --shape 3,64,64 --validation 0.1
    """
    from dtrain.cli.data_display import progress_display
    from dtrain.data.convert import MEAN_FILE, STD_FILE, converted

    stores = open_data(path, **options)
    with (
        progress_display() as progress,
        converted(stores, folder, to, validation, progress) as tallies,
    ):
        names = [*tallies, MEAN_FILE, STD_FILE]
    click.echo(b"\n".join(bytes(folder / name) for name in names))


@data.command()
@click.argument("path")
@click.option(
    "--sheet",
    metavar="FILE.png",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw some of the images, with their labels.",
)
@reads_data
def info(path: str, sheet: Path | None, **options: Any) -> None:
    """Show the count, shape and class balance of any data.

    Every record is read and checked.

    \b
    Example:
      dtrain data info photos --sheet photos.png
    """
    from dtrain.cli.data_display import description, progress_display
    from dtrain.data.convert import tally_of

    stores = open_data(path, **options)
    if sheet:
        from dtrain.data.contact_sheet import write_contact_sheet

        write_contact_sheet(next(iter(stores.values())), sheet)
    for name, store in stores.items():
        with progress_display() as progress:
            tally = tally_of(store, "Reading", progress)
        click.echo("\n".join([f"split    {name}"] * (len(stores) > 1) + [*description(tally)]))
