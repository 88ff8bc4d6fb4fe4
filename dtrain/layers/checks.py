"""Checks of the fields of a layer's conf."""

import math
from collections.abc import Container

from google.protobuf.message import Message

from dtrain.errors import InputError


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
