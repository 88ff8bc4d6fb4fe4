"""The `init` command, which writes starter files."""

import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dtrain.cli.data import notify, open_data, reads_data
from dtrain.errors import InputError

if TYPE_CHECKING:
    from dtrain.data.dataset_info import Store

HELD_OUT = 0.15


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--data", "path", metavar="PATH", help="Your own data, in place of the sample.")
@click.option(
    "--task",
    type=click.Choice(["classify", "regress"]),
    help="What to do with labels that are whole numbers, if the guess is wrong.",
)
@reads_data
def init(folder: Path, path: str | None, task: str | None, **options: Any) -> None:
    """Write a first job, for your data or for a sample.

    DIR gets a cluster.conf, a job.conf and their data, ready to launch inside it.

    \b
    Examples:
      dtrain init demo
      dtrain init pets --data photos
      dtrain init houses --data houses.csv --label price
    """
    from dtrain.atomic import staged
    from dtrain.data.prepare import write_sample

    if folder.is_file():
        raise InputError(
            f"{folder} is a file. Name a folder for the job, and the data after --data: "
            f"dtrain init demo --data {shlex.quote(str(folder))}"
        )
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
        notify("The job trains LeNet on the bundled sample. For your own data, use --data PATH.")
    else:
        texts["job.conf"] = _start_from(open_data(path, **options), folder, task, options["shape"])
        texts["cluster.conf"] = texts["cluster.conf"].replace("runs/lenet", "runs/first")
    with staged(folder, list(texts)) as temporary:
        for name, text in texts.items():
            (temporary / name).write_text(text, "utf-8")
    ready = f"Ready: cd {shlex.quote(str(folder))} && dtrain launch cluster.conf job.conf"
    click.echo(os.fsencode(ready))  # The folder's name may not be UTF-8.


def _start_from(
    stores: "dict[str, Store]", folder: Path, task: str | None, shape: tuple[int, ...]
) -> str:
    """Convert the data into the folder, and give the job for it."""
    from dtrain.cli.data_display import progress_display
    from dtrain.cli.first_job import FirstJob, classes_of, net_shape
    from dtrain.data.convert import converted, reshaped

    first = next(iter(stores.values()))
    if not first.info.label_count:
        raise InputError(
            "the data has no labels. Put images in a folder for each class, or name the labels "
            "with --label or --label-file."
        )
    if (shape := shape or net_shape(first)) != first.info.shape:
        notify(f"Records take the shape {','.join(map(str, shape))}. Choose another with --shape.")
    for name, store in stores.items():
        if not store.info.label_count:
            notify(f"Leaving out the split {name}: its {store.info.records:,} records lack labels.")
    stores = {name: reshaped(s, shape) for name, s in stores.items() if s.info.label_count}
    held_out = min(HELD_OUT, 10_000 / first.info.records) if len(stores) == 1 else 0
    with (
        progress_display() as progress,
        converted(stores, folder / "data", "lmdb", held_out, progress) as by_split,
    ):
        job = FirstJob(by_split, classes_of(by_split, task))
    is_guess = not (task or first.info.class_names) and job.train.classes is not None
    notify(job.summary + " If that is wrong, start again with --task." * is_guess)
    return job.text()
