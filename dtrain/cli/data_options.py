"""The options that say how data is to be read, and the opening of data by them."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dtrain.data.dataset_info import Store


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
        "--ignore",
        "ignore_column",
        multiple=True,
        metavar="COLUMN",
        help="Leave a column out. Repeat it for several.",
    ),
    click.option(
        "--no-label",
        "has_label",
        flag_value=False,
        default=True,
        help="The table has no label column.",
    ),
    click.option("--text-labels", is_flag=True, help="Labels are names, even those like 7."),
    click.option(
        "--header/--no-header",
        "has_header",
        default=None,
        help="Whether a table's first row names its columns.",
    ),
    click.option(
        "--separator",
        default="",
        callback=_parse_separator,
        help="What parts a table's cells, such as ';' or tab.",
    ),
    click.option(
        "--decimal-mark", default="", metavar="[.|,]", help="The mark in a table's numbers."
    ),
    click.option(
        "--label-file", default="", metavar="FILE", help="The labels of an IDX or .npy file."
    ),
    click.option(
        "--image-folder",
        default="",
        metavar="FOLDER",
        help="Where the paths in a list of images start.",
    ),
    click.option("--bgr", is_flag=True, help="Decode images as Caffe does: blue, green, red."),
]


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_READING_OPTIONS):
        command = option(command)
    return command


def notify(text: str) -> None:
    click.echo(text, err=True)


def open_data(path: str, backend: str, **options: Any) -> "dict[str, Store]":
    from dtrain.data.convert import open_splits
    from dtrain.data.reading import Reading

    return open_splits(backend, path, Reading(**options, guess=True, notify=notify))
