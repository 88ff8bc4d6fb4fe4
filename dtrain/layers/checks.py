"""Checks of a layer's conf and sources."""

import math
from collections.abc import Container

from google.protobuf.message import Message

from dtrain.errors import InputError
from dtrain.layers.shapes import Shape, show_shape


def unused_fields(conf: Message, names: Container[str], where: str) -> list[str]:
    """A notice for each of these fields that the conf gives."""
    given = (field.name for field, _ in conf.ListFields())
    return [f"{name} has no effect {where}." for name in given if name in names]


def require_at_least(least: int, **fields: float) -> None:
    for name, value in fields.items():
        if not least <= value < math.inf:
            raise InputError(f"{name} is {value:g}. Set it to {least} or more.")


def require_at_most(most: int, **fields: int) -> None:
    for name, value in fields.items():
        if value > most:
            raise InputError(f"{name} is {value}. Set it to {most:,} or less.")


def require_image(shape: Shape) -> None:
    if len(shape) != 3:
        raise InputError(
            f"it needs images, but its source gives {show_shape(shape)} flat features. "
            "Put it before any inner product, or give the input a shape of [C, H, W]."
        )
