"""From any data to stores that are fast to read, with their mean and std."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dtrain.atomic import staged
from dtrain.data.classes import UNKNOWN, Numbering, spell
from dtrain.data.dataset_info import Batch, DatasetInfo, Store, blocks
from dtrain.data.detect import splits_of
from dtrain.data.kvfile import kvfile_writer
from dtrain.data.lmdb_writer import lmdb_writer
from dtrain.data.reading import Reading
from dtrain.data.records import Label
from dtrain.data.statistics import MetricsReport, write_statistic
from dtrain.data.store import (
    INFO_FILE,
    open_like,
    open_store,
    read_finite,
    reading_from,
    with_shape,
)
from dtrain.errors import InputError

# Hears what is being done, and how many of how many records are through.
Progress: TypeAlias = Callable[[str, int, int], None]

WRITERS = {"lmdb": lmdb_writer, "kvfile": kvfile_writer}
MEAN_FILE, STD_FILE = "mean.binaryproto", "std.binaryproto"
_GOLDEN = (5**0.5 - 1) / 2
_STRATA = 4096


def open_splits(backend: str, path: str, reading: Reading) -> dict[str, Store]:
    """The stores of a data set, all in the first's shape. A lone store counts as "train"."""
    reading = replace(reading, once=True)
    with reading_from(path):
        splits = list(splits_of(Path(path))) if path and not reading.split else []
    first, *others = splits or [reading.split]
    store = reshaped(open_store(backend, path, replace(reading, split=first)), reading.shape)
    stores = {first if others else "train": store}
    for split in others:
        stores[split] = open_like(path, store.info, replace(reading, split=split))
    return stores


def reshaped(store: Store, shape: tuple[int, ...]) -> Store:
    if fitted := with_shape(store, shape or store.info.shape):
        return fitted
    raise InputError(
        f"records of shape {list(store.info.shape)} cannot take the shape {list(shape)}. Give "
        "one with as many values or, for images, any [C, H, W] with 1 or 3 channels."
    )


@contextmanager
def converted(
    stores: Mapping[str, Store], folder: Path, to: str, validation: float, progress: Progress
) -> Iterator[dict[str, MetricsReport]]:
    """Write each store to a folder of its name, and `validation` of the first to "val".

    They appear when the block succeeds.
    """
    first = next(iter(stores))
    if validation and "val" in stores:
        raise InputError("the data has a validation split of its own. Leave --validation out.")
    names = [first, *["val"] * bool(validation), *list(stores)[1:]]
    tallies: dict[str, MetricsReport] = {}
    with staged(folder, [*names, MEAN_FILE, STD_FILE]) as scratch:
        for name, store in stores.items():
            parts = [name, "val"] if validation and name == first else [name]
            info = _numbered_as(store.info, stores[first].info)
            tallies |= {part: MetricsReport(info) for part in parts}
            holdout = _Holdout(validation, bool(info.class_names))
            with ExitStack() as stack:
                adds = {part: stack.enter_context(WRITERS[to](scratch / part)) for part in parts}
                for values, labels in _batches(store, info, f"Writing {folder / name}", progress):
                    destinations = holdout(labels) if parts[1:] else np.zeros(len(values), bool)
                    for number, part in enumerate(parts):
                        batch = values[destinations == number], labels[destinations == number]
                        tallies[part].add(*batch)
                        for record in _records(batch, info):
                            adds[part](*record)
        for name, tally in tallies.items():
            if not tally.info.records:
                raise InputError(
                    f"{stores[first].info.records} records leave none for {folder / name}. "
                    "Bring more records, or change --validation."
                )
            (scratch / name / INFO_FILE).write_text(tally.info.to_json())
        _write_statistics(scratch, tallies[first])
        yield tallies


def tally_of(store: Store, title: str, progress: Progress) -> MetricsReport:
    tally = MetricsReport(store.info)
    for batch in _batches(store, store.info, title, progress):
        tally.add(*batch)
    return tally


def records_of(store: Store) -> Iterator[tuple[NDArray[Any], Label]]:
    for indices in blocks(store.info):
        yield from _records(read_finite(store, indices), store.info)


def _numbered_as(info: DatasetInfo, first: DatasetInfo) -> DatasetInfo:
    return info._replace(class_names=first.class_names) if info.label_count else info


def _batches(store: Store, wanted: DatasetInfo, title: str, progress: Progress) -> Iterator[Batch]:
    """All records, with their classes numbered as `wanted` has them."""
    names, total = store.info.class_names, store.info.records
    numbering = Numbering(names, wanted.class_names)
    progress(title, 0, total)
    for indices in blocks(store.info):
        values, labels = read_finite(store, indices)
        if names != wanted.class_names:
            classes = numbering(labels) if wanted.class_names else np.full(len(labels), UNKNOWN)
            if (unknown := np.flatnonzero(classes == UNKNOWN)).size:
                label = labels[unknown[0]]
                raise InputError(
                    f'{store.describe(int(indices[unknown[0]]))} is of class "'
                    f'{names[label] if names else spell(label)}", which the training data lacks. '
                    "Correct the name, or remove its records."
                )
            labels = classes
        yield values, labels
        progress(title, int(indices[-1]) + 1, total)


def _records(batch: Batch, info: DatasetInfo) -> Iterator[tuple[NDArray[Any], Label]]:
    values, labels = batch
    found = labels.tolist()
    if labels.ndim > 1 or labels.dtype.kind == "f":
        found = list(map(tuple, labels.reshape(len(labels), info.label_count).tolist()))
    return zip(values.reshape(len(values), *info.shape), found, strict=True)


class _Holdout:
    """Picks a share of each class's records, evenly spread but with no period, as they go by.

    `keeps_first` leaves every class a record to train on. Whole numbers may be no classes at all.
    """

    def __init__(self, share: float, keeps_first: bool) -> None:
        self._share, self._keeps_first, self._seen = share, keeps_first, Counter[int]()

    def __call__(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        is_class = labels.ndim == 1 and labels.dtype.kind == "i"
        picked = []
        for stratum in (labels % _STRATA).tolist() if is_class else [0] * len(labels):
            self._seen[stratum] += 1
            place = (self._seen[stratum] * _GOLDEN + stratum * 2**0.5) % 1
            picked.append(place < self._share and self._seen[stratum] > self._keeps_first)
        return np.array(picked, bool)


def _write_statistics(folder: Path, tally: MetricsReport) -> None:
    """The mean of each element. The std is each channel's, since a corner's may be next to 0."""
    shape = tally.info.shape
    write_statistic(folder / MEAN_FILE, tally.values.mean.reshape(shape))
    write_statistic(folder / STD_FILE, tally.divisors())
