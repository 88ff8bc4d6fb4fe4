"""Making an LMDB of Caffe Datums."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import lmdb
from numpy.typing import NDArray

from dtrain.atomic import staged
from dtrain.data.records import Label, encode_datum
from dtrain.errors import InputError

# Takes values that are uint8 or float32, of shape (C, H, W) or (D,), and their label.
AddRecord: TypeAlias = Callable[[NDArray[Any], Label], None]

_TRANSACTION_BYTES = 4 << 20


def write_lmdb(path: Path, records: Iterable[tuple[NDArray[Any], Label]]) -> int:
    """Make a new store of (values, label) pairs, and return their number."""
    count = 0
    with staged(path.parent, [path.name]) as scratch, lmdb_writer(scratch / path.name) as add:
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
        count, size = count + 1, size + len(datum) + 128  # With Python's share, for tiny records.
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
