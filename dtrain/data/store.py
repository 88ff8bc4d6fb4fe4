"""Random access to labelled records, whatever the format on disk."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dtrain.config.paths import missing_path
from dtrain.data.lmdb_store import open_lmdb
from dtrain.errors import InputError, suggest


class Store(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """That of every record: (C, H, W) or (D,)."""

    def __len__(self) -> int: ...

    def read(self, indices: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """One row of uint8 or float32 values in C,H,W order for each index, and the labels.

        There may be no indices, and several threads may read at once.
        """

    def describe(self, index: int) -> str:
        """The record's name in messages, by which a user can find it."""


_BACKENDS: dict[str, Callable[[Path], Store]] = {"lmdb": open_lmdb}


def open_store(backend: str, path: str) -> Store:
    """Open a store for reading. Opening it again costs nothing unless it changed on disk."""
    if backend not in _BACKENDS:
        raise InputError(f'unknown backend "{backend}". {suggest(backend, _BACKENDS)}')
    if not path:
        raise InputError('the store has no path. Give one, as in path: "data/train".')
    try:
        if not Path(path).exists():
            raise InputError(missing_path(Path(path)))
        return _BACKENDS[backend](Path(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
