"""How tensors are described: the shape of one row, and which rows are at hand."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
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


def even_sizes(total: int, parts: int) -> list[int]:
    """Sizes that differ by at most one, larger first."""
    size, larger = divmod(total, parts)
    return [size + 1] * larger + [size] * (parts - larger)


def ranges_of(sizes: Sequence[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def even_share(total: int, parts: int, index: int) -> slice:
    """Where part `index` of `even_sizes` lies."""
    size, larger = divmod(total, parts)
    start = index * size + min(index, larger)
    return slice(start, start + size + (index < larger))
