"""Random access to labelled records, whatever the format on disk."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dtrain.config.paths import missing_path
from dtrain.data.lmdb_store import open_lmdb
from dtrain.data.survey import Survey
from dtrain.errors import InputError, suggest


class Store(Protocol):
    @property
    def survey(self) -> Survey: ...

    def read(self, indices: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """One row of uint8 or float32 values in C,H,W order for each index, and the labels.

        Labels are int64 or float32: (N,) if a record has one, otherwise (N, label_count).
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


def open_like(path: str, trained: Survey) -> Store:
    """Any data, labelled or not, as records like those that a net was trained on."""
    store = open_store("lmdb", path)
    if math.prod(store.survey.shape) != math.prod(trained.shape):
        raise InputError(
            f"the records of {path} are {list(store.survey.shape)}, but the net was trained on "
            f"{list(trained.shape)}. Give it records of that shape."
        )
    return store
