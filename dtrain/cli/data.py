"""Commands that make data and starter files."""

import re
import shlex
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dtrain.errors import InputError

if TYPE_CHECKING:
    from dtrain.data.survey import Store

HELD_OUT = 0.15

takes_folder = click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)


def _parse_shape(context: click.Context, option: click.Parameter, text: str) -> tuple[int, ...]:
    if text and not re.fullmatch(r"\[?\d{1,9}( ?[,x ] ?\d{1,9}){0,2}\]?", text):
        raise click.BadParameter("write it as 3,64,64 (channels, height, width) or 784.")
    return tuple(map(int, re.findall(r"\d+", text)))


def _parse_separator(context: click.Context, option: click.Parameter, text: str) -> str:
    return "\t" if text in ("\\t", "tab") else text


# Each is named after the field of store_conf that it stands for.
_READING_OPTIONS = [
    click.option("--backend", default="", help="The data's format, if it cannot be told."),
    click.option(
        "--shape", default="", callback=_parse_shape, metavar="C,H,W", help="Resize images to it."
    ),
    click.option(
        "--label",
        "label_column",
        multiple=True,
        metavar="COLUMN",
        help="A table's label, by name or by position from 1; -1 is the last.",
    ),
    click.option(
        "--ignore", "ignore_column", multiple=True, metavar="COLUMN", help="Leave a column out."
    ),
    click.option(
        "--no-label", "has_label", flag_value=False, default=True, help="A table has none."
    ),
    click.option("--text-labels", is_flag=True, help="Labels are names, even those like 7."),
    click.option("--header/--no-header", "has_header", default=None, help="Of a table."),
    click.option("--separator", default="", callback=_parse_separator, help="Of a table's cells."),
    click.option("--decimal-mark", default="", metavar="[.|,]", help="Of a table's numbers."),
    click.option("--label-file", default="", metavar="FILE", help="Of an IDX or .npy file."),
    click.option("--image-folder", default="", metavar="FOLDER", help="Of a list of images."),
    click.option("--bgr", is_flag=True, help="Decode images as Caffe does: blue, green, red."),
]


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_READING_OPTIONS):
        command = option(command)
    return command


def _notify(text: str) -> None:
    click.echo(text, err=True)


def _open(path: str, backend: str, **options: Any) -> "dict[str, Store]":
    from dtrain.data.convert import open_splits
    from dtrain.data.reading import Reading

    return open_splits(backend, path, Reading(**options, guess=True, notify=_notify))


@click.command()
@takes_folder
@click.option("--data", "path", metavar="PATH", help="Your own data, in place of the sample.")
@click.option(
    "--task",
    type=click.Choice(["classify", "regress"]),
    help="What to do with labels that are whole numbers, if the guess is wrong.",
)
@reads_data
def init(folder: Path, path: str | None, task: str | None, **options: Any) -> None:
    """Write a cluster.conf, a job.conf and their data, ready to launch inside DIR.

    \b
    Examples:
      dtrain init demo
      dtrain init pets --data photos
      dtrain init houses --data houses.csv --label price
    """
    from dtrain.data.prepare import write_sample
    from dtrain.data.staging import staged

    texts = {
        name: (files("dtrain.cli") / "starter" / name).read_text()
        for name in ("cluster.conf", "job.conf")
    }
    for name in texts:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists. Choose another folder, or move it away.")
    if path is None:
        if task or any(value for name, value in options.items() if name != "has_label"):
            raise InputError("those options describe your own data. Name it with --data PATH.")
        write_sample(folder / "data")
    else:
        texts["job.conf"] = _start_from(_open(path, **options), folder, task, options["shape"])
        texts["cluster.conf"] = texts["cluster.conf"].replace("runs/lenet", "runs/first")
    with staged(folder, list(texts)) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(text, "utf-8")
    click.echo(f"Ready: cd {shlex.quote(str(folder))} && dtrain launch cluster.conf job.conf")


def _start_from(
    stores: "dict[str, Store]", folder: Path, task: str | None, shape: tuple[int, ...]
) -> str:
    """Convert the data into the folder, and give the job for it."""
    from dtrain.cli.data_display import progress_display
    from dtrain.cli.first_job import FirstJob, classes_of, net_shape
    from dtrain.data.convert import converted, reshaped

    first = next(iter(stores.values()))
    if not first.survey.label_count:
        raise InputError(
            "the data has no labels. Put images in a folder for each class, or name the labels "
            "with --label or --label-file."
        )
    if (shape := shape or net_shape(first)) != first.survey.shape:
        _notify(f"Records take the shape {','.join(map(str, shape))}. Choose another with --shape.")
    stores = {name: reshaped(s, shape) for name, s in stores.items() if s.survey.label_count}
    held_out = min(HELD_OUT, 10_000 / first.survey.records) if len(stores) == 1 else 0
    with (
        progress_display() as progress,
        converted(stores, folder / "data", "lmdb", held_out, progress) as tallies,
    ):
        job = FirstJob(tallies, classes_of(tallies, task))
    is_guess = not (task or first.survey.class_names) and job.train.classes is not None
    _notify(job.summary + " If that is wrong, start again with --task." * is_guess)
    return job.text()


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

    prepare.prepare(name, folder, source, _notify)
    click.echo(f"{folder / 'train'}\n{folder / 'test'}")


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

    stores = _open(path, **options)
    with (
        progress_display() as progress,
        converted(stores, folder, to, validation, progress) as tallies,
    ):
        names = [*tallies, MEAN_FILE, STD_FILE]
    click.echo("\n".join(str(folder / name) for name in names))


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
    """Read and check every record; show their count, shape and class balance.

    \b
    Example:
      dtrain data info photos --sheet photos.png
    """
    from dtrain.cli.data_display import description, progress_display
    from dtrain.data.convert import tally_of

    stores = _open(path, **options)
    if sheet:
        from dtrain.data.contact_sheet import write_contact_sheet

        write_contact_sheet(next(iter(stores.values())), sheet)
    for name, store in stores.items():
        with progress_display() as progress:
            tally = tally_of(store, "Reading", progress)
        click.echo("\n".join([f"split    {name}"] * (len(stores) > 1) + [*description(tally)]))
