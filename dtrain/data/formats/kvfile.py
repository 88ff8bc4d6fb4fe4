"""SINGA's kvfile, alone or as a shard's shard.dat: keys and values, each after its length."""

import itertools
import os
import weakref
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from dtrain.data.cache import cached
from dtrain.data.dataset_info import MAX_VALUES, Batch, DatasetInfo
from dtrain.data.formats.array_store import FileArray
from dtrain.data.formats.records import AddRecord, BatchDecoder, Label, decode_record, encode_record
from dtrain.data.read_options import ReadOptions
from dtrain.errors import InputError, located

SHARD = "shard.dat"
MAX_KEY_BYTES = 4096
_MAX_VALUE_BYTES = 5 * MAX_VALUES + 4096
_SPANS_AT_ONCE = 1 << 15


def entry(key: bytes, value: bytes) -> bytes:
    return b"".join(len(part).to_bytes(8, "little") + part for part in (key, value))


class KvfileStore:
    """A store over a kvfile. The offsets of its values are indexed once, into the cache."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path = path / SHARD if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{path.parent} is not a kvfile, nor a folder with {SHARD}. Name one.")
        with cached(path, "kvfile", self._index) as (file, count):
            self._spans = FileArray(file, 0, np.int64, (count, 2))
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with located(self.describe(0)):
            self._decoder = BatchDecoder(self._fetch(np.zeros(1, np.int64))[0], decode_record)
        self.info = DatasetInfo(count, self._decoder.shape, self._decoder.label_count)

    def read(self, indices: NDArray[np.int64]) -> Batch:
        return self._decoder.batch(self._fetch(indices), lambda row: self.describe(indices[row]))

    def describe(self, index: int) -> str:
        return f"record {index} of {self._path}"

    def _fetch(self, indices: NDArray[np.int64]) -> list[bytes]:
        spans = self._spans[indices].tolist()
        return [os.pread(self._descriptor, size, start) for start, size in spans]

    def _index(self, out: BinaryIO) -> int:
        """Write where each value starts and how long it is."""
        count, end, spans = 0, self._path.stat().st_size, array("q")
        with self._path.open("rb") as file:
            while file.tell() < end:
                with located(self.describe(count)):
                    _skip(file, end, "key", range(MAX_KEY_BYTES + 1))
                    spans.extend(_skip(file, end, "value", range(1, _MAX_VALUE_BYTES + 1)))
                count += 1
                if not count % _SPANS_AT_ONCE:
                    out.write(spans)
                    del spans[:]
        if not count:
            raise InputError(f"{self._path} has no records. Build it again, or name another store.")
        out.write(spans)
        return count


def _skip(file: BinaryIO, end: int, part: str, sizes: range) -> tuple[int, int]:
    """Step over a key or a value, and give its start and size."""
    length = file.read(8)
    start, size = file.tell(), int.from_bytes(length, "little")
    if len(length) == 8 and size not in sizes:
        raise InputError(
            f"its {part} claims {size:,} bytes, where {sizes[0]} to {sizes[-1]:,} are allowed. "
            "If this is a kvfile, copy or build it again."
        )
    if len(length) < 8 or start + size > end:
        raise InputError(f"the file is cut short inside its {part}. Copy or build it again.")
    file.seek(size, os.SEEK_CUR)
    return start, size


@contextmanager
def kvfile_writer(folder: Path) -> Iterator[AddRecord]:
    """Make a folder with a shard.dat, which SINGA too opens as a kvfile."""
    numbers = itertools.count()

    def add(values: NDArray[Any], label: Label) -> None:
        file.write(entry(b"%08d" % next(numbers), encode_record(values, label)))

    folder.mkdir()
    with (folder / SHARD).open("wb") as file:
        yield add
        file.flush()
        os.fsync(file)
