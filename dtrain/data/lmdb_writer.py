"""Making an LMDB of Caffe Datums."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import lmdb
from numpy.typing import NDArray

from dtrain.data.datum import encode_datum
from dtrain.data.staging import staged
from dtrain.errors import InputError

_TRANSACTION_BYTES = 8 << 20


def write_lmdb(path: Path, records: Iterable[tuple[NDArray[Any], int]]) -> int:
    """Make a new store of (values, label) pairs, and return their number.

    Values are uint8 or float32, of shape (C, H, W) or (D,).
    """
    with staged(path.parent, [path.name]) as scratch:
        try:
            with lmdb.open(str(scratch / path.name), lock=False, sync=False) as env:
                for entries in _transactions(records):
                    _append(env, entries)
                env.sync(True)
                return env.stat()["entries"]
        except lmdb.Error as error:
            raise InputError(f"cannot write {path}: {error}.") from None


def _transactions(
    records: Iterable[tuple[NDArray[Any], int]],
) -> Iterator[list[tuple[bytes, bytes]]]:
    entries, size = [], 0
    for index, (values, label) in enumerate(records):
        datum = encode_datum(values, label)
        entries.append((b"%08d" % index, datum))
        size += len(datum)
        if size >= _TRANSACTION_BYTES:
            yield entries
            entries, size = [], 0
    yield entries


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
