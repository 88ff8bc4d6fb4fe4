"""CIFAR-10's binary batches: for each record, a byte for its label and three planes of pixels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dtrain.data.classes import natural_sort
from dtrain.data.dataset_info import Batch, DatasetInfo
from dtrain.data.formats.array_store import FileArray
from dtrain.data.formats.lines import numbered_lines
from dtrain.data.read_options import ReadOptions
from dtrain.errors import InputError

SHAPE, RECORD_BYTES, CLASSES = (3, 32, 32), 3073, 10
BATCHES = {"train": "data_batch_*.bin", "test": "test_batch.bin"}


class CifarStore:
    """A store over one CIFAR-10 batch file, or over those of one split in a folder."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._paths, names = [path], list[str]()
        if path.is_dir():
            pattern = BATCHES.get(options.split, BATCHES["train"])
            self._paths = [path / name for name in natural_sort(f.name for f in path.glob(pattern))]
            if not self._paths:
                raise InputError(f"{path} has no {pattern}. Name CIFAR-10's binary version.")
            if (meta := path / "batches.meta.txt").is_file():
                names = [line.strip() for _, line in numbered_lines(meta) if line.strip()]
        self._batches = [_batch(file) for file in self._paths]
        self._starts = np.cumsum([0, *map(len, self._batches)])
        self.info = DatasetInfo(int(self._starts[-1]), SHAPE, class_names=tuple(names))

    def read(self, indices: NDArray[np.int64]) -> Batch:
        rows = np.empty((len(indices), RECORD_BYTES), np.uint8)
        for start, batch in zip(self._starts, self._batches, strict=False):
            inside = (start <= indices) & (indices < start + len(batch))
            rows[inside] = batch[indices[inside] - start]
        if (wrong := np.flatnonzero(rows[:, 0] >= CLASSES)).size:
            raise InputError(
                f"{self.describe(indices[wrong[0]])} has label {rows[wrong[0], 0]}, which CIFAR-10 "
                "has not. Fetch the file again."
            )
        return rows[:, 1:].copy(), rows[:, 0].astype(np.int64)

    def describe(self, index: int) -> str:
        batch = int(np.searchsorted(self._starts, index, "right")) - 1
        return f"record {index - self._starts[batch]} of {self._paths[batch]}"


def _batch(path: Path) -> FileArray:
    count, rest = divmod(size := path.stat().st_size, RECORD_BYTES)
    if rest or not count:
        raise InputError(
            f"{path} has {size:,} bytes, which are not whole CIFAR-10 records of {RECORD_BYTES:,}. "
            "Fetch the binary version again."
        )
    with path.open("rb") as file:
        return FileArray(file, 0, np.uint8, (count, RECORD_BYTES))
