"""Puts the arrays of kMemoryData layers in the workspace, from where they reach any host."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dtrain.api.arrays import Arrays, array_store, by_input, record_shape
from dtrain.api.frames import as_trained, column_names, label_names
from dtrain.atomic import replacing
from dtrain.config.event_schedule import evaluation_steps
from dtrain.config.fields import excerpt
from dtrain.data.dataset_info import DatasetInfo, with_channels
from dtrain.data.formats.array_files import NAME_ARRAYS
from dtrain.data.formats.array_store import ArrayStore
from dtrain.errors import InputError, located
from dtrain.net.build.phases import PHASES, layers_of
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.layer_pb2 import LayerProto, kMemoryData
from dtrain.workspace.description import ARRAYS
from dtrain.workspace.folder import Workspace

Data: TypeAlias = tuple[Arrays, Arrays | None] | Arrays

_ARGUMENTS = {"train": "data", "validate": "validation_data", "test": "test_data"}


@contextmanager
def staged_arrays(
    job: JobProto, workspace: Workspace, arrays: Mapping[str, Data | None]
) -> Iterator[None]:
    """Give each phase a kMemoryData of its own that names its file. A refusal leaves no file."""
    for phase in ("validate", "test"):
        if arrays[phase] is not None and not job.HasField(f"{phase}_steps"):
            setattr(job, f"{phase}_steps", -1)
    stores, added = {}, []
    trained: dict[str, DatasetInfo] = {}
    for phase in ("train", *evaluation_steps(job)):
        confs = layers_of(job.neuralnet.layer, phase).values()
        waiting = {conf.name: conf for conf in confs if _needs_arrays(conf)}
        with located(_ARGUMENTS[phase]):
            for name, store in _stores(arrays[phase], waiting, trained).items():
                trained.setdefault(name, store.info)
                stores[path := workspace.root / ARRAYS / f"{phase}-{_digest(store)}.npz"] = store
                added.append(_reader(waiting[name], phase, path, store))
    kept = [copy.deepcopy(conf) for conf in job.neuralnet.layer if not _needs_arrays(conf)]
    del job.neuralnet.layer[:]
    job.neuralnet.layer.extend(added + kept)
    new = [path for path in stores if not path.exists()]
    try:
        for path in new:
            _write(path, stores[path])
        yield
    except InputError:
        for path in new:
            with suppress(OSError):
                path.unlink(missing_ok=True)
                path.parent.rmdir()
                workspace.root.rmdir()
        raise


def _needs_arrays(conf: LayerProto) -> bool:
    return conf.type == kMemoryData and not conf.store_conf.path


def _stores(
    data: Data | None, confs: Mapping[str, LayerProto], trained: Mapping[str, DatasetInfo]
) -> dict[str, ArrayStore]:
    if data is not None and not confs:
        raise InputError("the net has no kMemoryData layer to take arrays. Add one, or give none.")
    if isinstance(data, tuple) and len(data) != 2:
        raise InputError(f"it has {len(data)} parts. Give (records, labels).")
    records, labels = data if isinstance(data, tuple) else (data, None)
    values = by_input(records, list(confs), "the records")
    labels_of, stores = by_input(labels, list(confs), "the labels"), {}
    for name, conf in confs.items():
        if name not in values:
            raise InputError(f'the kMemoryData "{name}" needs arrays. Give (records, labels).')
        stores[name] = store = _named_store(values[name], labels_of.get(name), trained.get(name))
        if not store.info.records:
            raise InputError("there are no records. Give at least one.")
        if shape := tuple(conf.store_conf.shape):
            record_shape(store, with_channels(shape))
    return stores


def _named_store(records: Any, labels: Any, trained: DatasetInfo | None) -> ArrayStore:
    """A store with the names of a frame's columns. Test data takes the training order."""
    if trained:
        store = array_store(*as_trained(records, labels, trained, needs_labels=True))
        columns = trained.columns if store.info.shape == trained.shape else ()
        label_columns = trained.label_columns
    else:
        store = array_store(records, labels)
        columns, label_columns = column_names(records), label_names(labels)
    if len(set(columns)) < len(columns):
        twice = next(name for name in columns if columns.count(name) > 1)
        raise InputError(f"several columns are named {excerpt(twice)}. Rename all but one.")
    if len(label_columns) != store.info.label_count:
        label_columns = ()
    store.info = store.info._replace(columns=columns, label_columns=label_columns)
    return store


def _reader(conf: LayerProto, phase: str, path: Path, store: ArrayStore) -> LayerProto:
    reader = copy.deepcopy(conf)
    reader.ClearField("exclude")
    reader.include[:] = [PHASES[phase]]
    reader.store_conf.path, reader.store_conf.backend = str(path), "numpy"
    if not reader.store_conf.shape:  # Or else the file might be taken for channels-last images.
        reader.store_conf.shape.extend(store.info.shape)
    return reader


def _digest(store: ArrayStore) -> str:
    """Files are named by content, so that other arrays never replace those of an earlier run."""
    digest = hashlib.sha256(f"{store.info} {store.values.dtype} {store.labels.dtype}".encode())
    for array in store.values, store.labels:
        for start in range(0, len(array), 1024):
            digest.update(array[np.arange(start, min(start + 1024, len(array)))].tobytes())
    return digest.hexdigest()[:16]


def _write(path: Path, store: ArrayStore) -> None:
    names, labels = store.info.class_names, store.labels
    arrays: dict[str, Any] = {"x": store.values}
    if store.info.label_count:
        arrays["y"] = np.array(names)[np.asarray(labels)] if names else labels
    for field, array in NAME_ARRAYS.items():
        if column_titles := getattr(store.info, field):
            arrays[array] = np.array(column_titles)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
