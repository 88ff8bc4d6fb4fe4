"""Sets of rows of a sparse table, as workers and servers both hold them."""

import mmap
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from dtrain.kernels.protocol import Array, Kernels

# Distinct rows in ascending order, and a vector for each.
RowVectors = tuple[Array, Array]


def sum_by_row(kernels: Kernels, terms: Sequence[RowVectors]) -> RowVectors:
    """Each row's vectors are added in the order of the terms."""
    if len(terms) == 1:
        return terms[0]
    rows, indices = np.unique(np.concatenate([rows for rows, _ in terms]), return_inverse=True)
    vectors = np.concatenate([vectors for _, vectors in terms])
    sums = kernels.zeros((len(rows), vectors.shape[1]))
    kernels.look_up_gradient(kernels.upload(indices), kernels.upload(vectors), sums, True)
    return rows, kernels.download(sums)


def find_rows(held: Array, wanted: Array) -> tuple[Array, Array]:
    """Which of the wanted rows are among the ascending rows that are held, and where those lie."""
    at = np.searchsorted(held, wanted)
    found = at < len(held)
    found[found] = held[at[found]] == wanted[found]
    return found, at[found]


def lazy_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Only the small pages that are written take memory. NumPy would ask for huge ones."""
    nbytes = max(int(np.prod(shape)) * np.dtype(dtype).itemsize, 1)
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE))
