"""How a path is to be read, and the limits on what is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from dtrain.data.dataset_info import DatasetInfo
from dtrain.errors import InputError
from dtrain.proto.input_pb2 import StoreProto

MAX_VALUES = 1 << 24  # In one record.


@dataclass(frozen=True)
class Reading:
    """The fields up to `id_column` are those of StoreProto; None or empty is "find out"."""

    shape: tuple[int, ...] = ()
    split: str = ""
    label_file: str = ""
    image_folder: str = ""
    bgr: bool = False
    has_label: bool = True
    separator: str = ""
    has_header: bool | None = None
    label_column: tuple[str, ...] = ()
    ignore_column: tuple[str, ...] = ()
    decimal_mark: str = ""
    text_labels: bool = False
    id_column: tuple[str, ...] = ()

    like: DatasetInfo | None = None  # The training data, whose columns a table must have.
    guess: bool = False  # Choose and `notify` where a job would be refused as unclear.
    needs_labels: bool = field(default=True, repr=False)  # If not, no record is left out for one.
    once: bool = field(default=False, repr=False)  # Decoded images would not be read again.
    notify: Callable[[str], None] = field(default=lambda text: None, repr=False)

    def __post_init__(self) -> None:
        if self.shape:
            check_shape(self.shape)
        if self.decimal_mark not in ("", ".", ","):
            raise InputError(f'decimal_mark is "{self.decimal_mark}". Set it to "." or ",".')
        if set(self.separator) & set('"\r\n'):
            raise InputError("separator holds a quote or a line end. Leave it out.")

    @property
    def has_ids(self) -> bool:
        return bool(self.like.id_columns if self.like else self.id_column)

    @classmethod
    def of(cls, conf: StoreProto) -> "Reading":
        given = {
            found.name: tuple(value) if found.is_repeated else value
            for found, value in conf.ListFields()
            if found.name in cls.__dataclass_fields__
        }
        return cls(**given)  # type: ignore[arg-type]


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) > 3 or min(shape, default=1) < 1:
        raise InputError(f"a record's shape is {list(shape)}. Make it [D], [H, W] or [C, H, W].")
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"a record of shape {list(shape)} is past the limit of {MAX_VALUES:,} values. "
            "Use smaller records."
        )


def with_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A record's shape as (C, H, W) or (D,)."""
    return (1, *shape) if len(shape) == 2 else shape or (1,)
