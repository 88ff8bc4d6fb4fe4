"""An LMDB of Caffe Datums. Record i is the i-th in the byte order of the keys."""

import math
import threading
import weakref
from array import array
from collections import deque
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from dtrain.data.datum import BatchDecoder
from dtrain.data.survey import Survey
from dtrain.errors import InputError, located

_KEYS_AT_ONCE = 1 << 16


class LmdbStore:
    def __init__(self, path: Path, data_file: Path) -> None:
        self._path = path
        self.stamp = _stamp(data_file)
        try:
            # Without a lock file, a read-only mount works and readers are unlimited.
            self._env = lmdb.open(str(data_file), subdir=False, readonly=True, lock=False)
        except lmdb.Error as error:
            raise self._unreadable(error) from None
        try:
            self._check_length(data_file)
            self._index_keys()
            [first] = self._fetch([0])
            with located(self.describe(0)):
                self._decoder = BatchDecoder(first)
            # Entries that are not records, such as "__len__", usually sort last.
            self.read(np.array([len(self) - 1]))
        except BaseException:
            self.close()
            raise

    @property
    def shape(self) -> tuple[int, ...]:
        return self._decoder.shape

    @property
    def survey(self) -> Survey:
        return Survey(len(self), self.shape)

    def __len__(self) -> int:
        return len(self._key_starts) - 1

    def read(self, indices: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        wanted, content, labels = indices.tolist(), bytearray(), []
        for index, value in zip(wanted, self._fetch(wanted), strict=True):
            try:
                labels.append(self._decoder.append(value, content))
            except InputError as error:
                raise InputError(f"{self.describe(index)}: {error}") from None
        values = np.frombuffer(content, self._decoder.dtype)
        return values.reshape(len(wanted), math.prod(self.shape)), np.array(labels, np.int64)

    def describe(self, index: int) -> str:
        return f'record {index} (key "{repr(self._key(index))[2:-1]}") of {self._path}'

    def close(self) -> None:
        self._env.close()

    def _check_length(self, data_file: Path) -> None:
        """Touching a mapped page past the end of the file would kill the process with SIGBUS."""
        needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        if (size := data_file.stat().st_size) < needed:
            raise InputError(
                f"{self._path} is cut short: it has {size:,} of {needed:,} bytes. "
                "Copy or build it again."
            )

    def _index_keys(self) -> None:
        """Lay the keys end to end, which takes a third of the memory of a list."""
        parts, lengths = [], array("H")
        try:
            with self._env.begin() as transaction:
                # An unfinished download can end in zeros. Seeking there raises; stepping aborts.
                transaction.cursor().last()
                keys = transaction.cursor().iternext(keys=True, values=False)
                while some := list(islice(keys, _KEYS_AT_ONCE)):
                    parts.append(b"".join(some))
                    lengths.extend(map(len, some))
        except lmdb.Error as error:
            raise self._unreadable(error) from None
        if not parts:
            raise InputError(f"{self._path} has no records. Build it again, or name another store.")
        self._keys = b"".join(parts)
        self._key_starts = array("q", accumulate(lengths, initial=0))

    def _key(self, index: int) -> bytes:
        return self._keys[self._key_starts[index] : self._key_starts[index + 1]]

    def _fetch(self, indices: list[int]) -> list[bytes]:
        try:
            with self._env.begin() as transaction:  # one for each call, so threads share none
                return [transaction.get(self._key(index), b"") for index in indices]
        except lmdb.Error as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: lmdb.Error) -> InputError:
        cause = str(error).rpartition(": ")[2]
        return InputError(
            f"cannot read {self._path} as an LMDB ({cause}). "
            "Name the folder that holds data.mdb; if this is it, copy or build it again."
        )


# LMDB forbids opening a file twice in one process, under any name, so stores are found by inode.
_open_stores: weakref.WeakValueDictionary[tuple[int, int], LmdbStore] = (
    weakref.WeakValueDictionary()
)
_kept_open: deque[LmdbStore] = deque(maxlen=8)
_opening = threading.Lock()


def open_lmdb(path: Path) -> LmdbStore:
    """`path` is the LMDB's folder, or its data file."""
    data_file = path / "data.mdb" if path.is_dir() else path
    if not data_file.is_file():
        inner = sorted(str(found.parent) for found in path.glob("*/data.mdb"))
        hint = " or ".join(f'"{name}"' for name in inner[:4]) or "a folder that has one"
        raise InputError(f"{path} is not an LMDB: it has no data.mdb. Name {hint}.")
    status = data_file.stat()
    inode = (status.st_dev, status.st_ino)
    with _opening:
        store = _open_stores.get(inode)
        if store is None or store.stamp != _stamp(data_file):
            if store is not None:
                store.close()
            store = _open_stores[inode] = LmdbStore(path, data_file)
            _kept_open.append(store)
        return store


def _stamp(data_file: Path) -> tuple[int, int]:
    status = data_file.stat()
    return status.st_size, status.st_mtime_ns
