"""The order of records: maps a position in the sequence of epochs to a record's index."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Small stores are shuffled many epochs at a time, so that a batch rarely needs a new sort.
_MIN_BLOCK = 4096


def record_indices(positions: NDArray[np.int64], count: int, key: int | None) -> NDArray[np.int64]:
    """File order if `key` is None; otherwise each epoch is a permutation given by (key, epoch)."""
    if key is None or not positions.size:
        return positions % count
    epochs = -(-_MIN_BLOCK // count)
    blocks, offsets = np.divmod(positions, epochs * count)
    indices = np.empty_like(positions)
    for block in set(blocks.tolist()):
        inside = blocks == block
        indices[inside] = _shuffled_epochs(count, key, block * epochs, epochs)[offsets[inside]]
    return indices


@lru_cache(maxsize=8)
def _shuffled_epochs(count: int, key: int, first: int, epochs: int) -> NDArray[np.int64]:
    """Sort each epoch's records by a hash. It has no ties, so any sort gives the same order."""
    epoch_keys = split_mix(np.uint64(key), np.arange(first, first + epochs, dtype=np.uint64))
    ranks = split_mix(epoch_keys[:, None], np.arange(count, dtype=np.uint64))
    return ranks.argsort(axis=1).ravel()


def split_mix(
    seed: np.uint64 | NDArray[np.uint64], counters: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """The draws of SplitMix64 with these numbers. NumPy's own streams may change by version."""
    x = seed + (counters + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
