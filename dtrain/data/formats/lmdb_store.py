"""Reads and writes LMDBs of Caffe Datums."""

import threading
import weakref
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from dtrain.atomic import staged
from dtrain.data.dataset_info import Batch, DatasetInfo
from dtrain.data.formats.records import AddRecord, DatumDecoder, Label, encode_datum
from dtrain.data.read_options import ReadOptions
from dtrain.errors import InputError, located

_KEYS_AT_ONCE = 4096
_TRANSACTION_BYTES = 4 << 20


class LmdbStore:
    """A store over an LMDB. Record i is the i-th in the byte order of the keys."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._file, self._once = path, _open_file(path), options.once
        [first] = self._file.fetch([0])
        with located(self.describe(0)):
            self._decoder = DatumDecoder(first, options)
        self.info = DatasetInfo(len(self._file), self._decoder.shape, self._decoder.label_count)
        # Entries that are not records, such as "__len__", usually sort last.
        self.read(np.array([len(self._file) - 1]))

    def read(self, indices: NDArray[np.int64]) -> Batch:
        values = self._file.fetch(indices.tolist())
        if self._once:
            self._file.release_pages()
        return self._decoder.batch(values, lambda row: self.describe(int(indices[row])))

    def describe(self, index: int) -> str:
        return f'record {index} (key "{repr(self._file.key(index))[2:-1]}") of {self._path}'


class _File:
    """An open LMDB and the index of its keys, shared by the stores of one process."""

    def __init__(self, path: Path, data_file: Path, stamp: tuple[int, int]) -> None:
        self._path, self.stamp, self._mapped = path, stamp, threading.Lock()
        try:
            # Without a lock file, a read-only mount works and readers are unlimited.
            self._env = lmdb.open(bytes(data_file), subdir=False, readonly=True, lock=False)
            try:
                self._check_length(data_file)
                self._index_keys()
            except BaseException:
                self.close()
                raise
        except lmdb.Error as error:
            raise self._unreadable(error) from None

    def __len__(self) -> int:
        return len(self._key_starts) - 1

    def release_pages(self) -> None:
        """Map the file anew, so that what was read no longer counts as this process's memory."""
        with self._mapped:
            self._env.set_mapsize(self._env.info()["map_size"])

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
        with self._env.begin() as transaction:
            # An unfinished download can end in zeros. Seeking there raises; stepping aborts.
            transaction.cursor().last()
        start = b""
        while True:
            with self._env.begin() as transaction:
                cursor = transaction.cursor()
                keys = cursor.iternext(values=False) if cursor.set_range(start) else iter(())
                some = list(islice(keys, _KEYS_AT_ONCE))
                following = next(keys, None)
            parts.append(b"".join(some))
            lengths.extend(map(len, some))
            if following is None:
                break
            if following <= start:
                raise lmdb.Error("its keys are out of order")
            start = following
            self.release_pages()
        if not lengths:
            raise InputError(f"{self._path} has no records. Build it again, or name another store.")
        self._keys = b"".join(parts)
        self._key_starts = array("q", accumulate(lengths, initial=0))

    def key(self, index: int) -> bytes:
        return self._keys[self._key_starts[index] : self._key_starts[index + 1]]

    def fetch(self, indices: list[int]) -> list[bytes]:
        try:
            with self._mapped, self._env.begin() as transaction:
                get, keys, starts = transaction.get, self._keys, self._key_starts
                return [get(keys[starts[i] : starts[i + 1]], b"") for i in indices]
        except lmdb.Error as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: lmdb.Error) -> InputError:
        cause = str(error).rpartition(": ")[2]
        return InputError(
            f"cannot read {self._path} as an LMDB ({cause}). "
            "Name the folder that holds data.mdb; if this is it, copy or build it again."
        )


# LMDB forbids opening a file twice in one process, under any name, so files are found by inode.
_open_files: weakref.WeakValueDictionary[tuple[int, int], _File] = weakref.WeakValueDictionary()
_kept_open: deque[_File] = deque(maxlen=8)
_opening = threading.Lock()


def _open_file(path: Path) -> _File:
    """`path` is the LMDB's folder, or its data file."""
    data_file = path / "data.mdb" if path.is_dir() else path
    if not data_file.is_file():
        inner = sorted(str(found.parent) for found in path.glob("*/data.mdb"))
        hint = " or ".join(f'"{name}"' for name in inner[:4]) or "a folder that has one"
        raise InputError(f"{path} is not an LMDB: it has no data.mdb. Name {hint}.")
    status = data_file.stat()
    inode, stamp = (status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns)
    with _opening:
        file = _open_files.get(inode)
        if file is None or file.stamp != stamp:
            if file is not None:
                file.close()
            file = _open_files[inode] = _File(path, data_file, stamp)
            _kept_open.append(file)
        return file


def write_lmdb(path: Path, records: Iterable[tuple[NDArray[Any], Label]]) -> int:
    """Make a new store of (values, label) pairs, and return their number."""
    count = 0
    with staged(path.parent, [path.name]) as temporary, lmdb_writer(temporary / path.name) as add:
        for values, label in records:
            add(values, label)
            count += 1
    return count


@contextmanager
def lmdb_writer(folder: Path) -> Iterator[AddRecord]:
    entries: list[tuple[bytes, bytes]] = []
    count = size = 0

    def add(values: NDArray[Any], label: Label) -> None:
        nonlocal count, size
        entries.append((b"%08d" % count, datum := encode_datum(values, label)))
        count += 1
        size += len(datum) + 128  # With Python's overhead, for tiny records.
        if size >= _TRANSACTION_BYTES:
            _append(env, entries)
            entries.clear()
            size = 0

    try:
        with lmdb.open(bytes(folder), lock=False, sync=False) as env:
            yield add
            _append(env, entries)
            env.sync(True)
    except lmdb.Error as error:
        raise InputError(f"cannot write an LMDB: {error}.") from None


def _append(env: lmdb.Environment, entries: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with env.begin(write=True) as transaction:
                _, added = transaction.cursor().putmulti(entries, append=True)
        except lmdb.MapFullError:
            env.set_mapsize(2 * env.info()["map_size"])
        else:
            break
    if added != len(entries):  # a ninth digit breaks the order of the keys
        raise InputError("a store holds at most 100,000,000 records.")
    env.set_mapsize(env.info()["map_size"])  # A new map holds none of the pages that were touched.
