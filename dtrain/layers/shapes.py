"""How tensors are described: the shape of one row, and which rows are at hand."""

from typing import NamedTuple, TypeAlias

from dtrain.kernels.protocol import Array

# One row as it lies in memory: (D,) features, an (H, W, C) image, or () for a label.
Shape: TypeAlias = tuple[int, ...]


class Rows(NamedTuple):
    """Some rows of a tensor: their ascending indices among the `total` of the global batch."""

    indices: Array
    total: int


def show_shape(shape: Shape) -> str:
    """A row's shape as users write it, channels first."""
    return "x".join(map(str, shape[-1:] + shape[:-1])) or "label"
