"""Shapes and rows of tensors, and conversion between their two layouts.

Inside a net ("inner") images are channels-last. Users see them ("outer") as N,C,H,W.
"""

import math
from typing import NamedTuple, TypeAlias

from dtrain.kernels.protocol import Array, Kernels

# One row as it lies in memory: (D,) features, an (H, W, C) image, or () for a label.
Shape: TypeAlias = tuple[int, ...]


class Rows(NamedTuple):
    """Some rows of a tensor: their ascending indices among the `total` of the global batch."""

    indices: Array
    total: int


def show_shape(shape: Shape) -> str:
    """A row's shape as users write it, channels first."""
    return "x".join(map(str, outer_shape(shape))) or "label"


def outer_shape(shape: Shape) -> tuple[int, ...]:
    return shape[-1:] + shape[:-1]


def inner_shape(shape: tuple[int, ...]) -> Shape:
    return shape[1:] + shape[:1]


def to_outer(kernels: Kernels, x: Array) -> Array:
    """A NumPy array, which may share memory with x."""
    if x.ndim < 3:
        return kernels.download(x)
    return kernels.download(kernels.flatten(x)).reshape(len(x), *outer_shape(x.shape[1:]))


def to_inner(kernels: Kernels, x: Array) -> Array:
    """x is a contiguous float32 NumPy array."""
    flat = kernels.upload(x.reshape(len(x), math.prod(x.shape[1:])))
    return kernels.unflatten(flat, (len(x), *inner_shape(x.shape[1:])))
