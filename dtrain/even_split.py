"""Splits a count into parts whose sizes differ by at most one."""

from collections.abc import Sequence
from itertools import accumulate, pairwise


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
