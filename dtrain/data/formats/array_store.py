"""A store over arrays, which may be in memory or in a file."""

import math
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dtrain.data.cache import CacheEntry
from dtrain.data.dataset_info import Batch, DatasetInfo, with_channels
from dtrain.errors import InputError


class FileArray:
    """An array in a file. Unlike a memory map, it takes no memory, and survives a truncation."""

    def __init__(
        self, file: BinaryIO, offset: int, dtype: DTypeLike, shape: tuple[int, ...]
    ) -> None:
        self.dtype, self.shape, self._offset = np.dtype(dtype), shape, offset
        self._name, self._descriptor = Path(file.name), os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._written = file.status.st_mtime_ns if isinstance(file, CacheEntry) else None
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self.end = offset + shape[0] * self._row_bytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        rows, size = np.empty((len(indices), *self.shape[1:]), self.dtype), self._row_bytes
        if not rows.size:
            return rows
        content = rows.reshape(-1).view(np.uint8).data
        starts = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist()]
        runs = zip(starts, [*starts[1:], len(rows)], indices[starts].tolist(), strict=True)
        for start, stop, first in runs:
            into = content[start * size : stop * size]
            if os.preadv(self._descriptor, [into], self._offset + first * size) != len(into):
                raise InputError(f"{self._name} was cut short while it was read. Restore it.")
        if self._written and os.fstat(self._descriptor).st_mtime_ns != self._written:
            raise InputError(
                f"{self._name}, a cache of decoded data, was changed while it was read. Run the "
                "command again, with --resume if it is a launch: the cache is then repaired."
            )
        return rows


Rows: TypeAlias = NDArray[Any] | FileArray  # Either gives its rows for an array of indices.


class ArrayStore:
    """A store of `values` (N, ...) in C,H,W order, and `labels` (N,), (N, K) or None."""

    def __init__(
        self,
        values: Rows,
        labels: Rows | None,
        describe: Callable[[int], str],
        channels_last: bool = False,
    ) -> None:
        self.values, self.describe, self._channels_last = values, describe, channels_last
        self.labels = np.empty((len(values), 0), np.int64) if labels is None else labels
        shape = values.shape[1:]
        shape = shape[-1:] + shape[:-1] if channels_last else with_channels(shape)
        self.info = DatasetInfo(len(values), shape, math.prod(self.labels.shape[1:]))

    def read(self, indices: NDArray[np.int64]) -> Batch:
        values, labels = np.asarray(self.values[indices]), np.asarray(self.labels[indices])
        if self._channels_last:
            values = np.ascontiguousarray(values.transpose(0, 3, 1, 2))
        with np.errstate(over="ignore", invalid="ignore"):  # `read_finite` refuses the result.
            if values.dtype != np.uint8:
                values = values.astype(np.float32, copy=False)
            labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64, copy=False)
        count = self.info.label_count
        return (
            values.reshape(len(indices), math.prod(self.info.shape)),
            labels.ravel() if count == 1 else labels.reshape(len(indices), count),
        )
