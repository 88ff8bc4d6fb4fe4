"""Input layers that read batches of records from a store."""

import math
import sys
from functools import cached_property

import numpy as np

from dtrain.data.classes import Numbering, spell
from dtrain.data.order import record_indices
from dtrain.data.store import Store, open_store
from dtrain.data.survey import Survey
from dtrain.errors import InputError
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, register, require_at_least
from dtrain.layers.inputs import VALUES, Input
from dtrain.layers.shapes import Shape


@register("kRecordInput")
class StoreInput(Input):
    """`store` and `statistics` are read from files on first use, unless they were assigned."""

    conf_field = "store_conf"

    def take_survey(self) -> Survey:
        self.statistics  # noqa: B018 - a bad mean or std file is refused before training
        return self.store.survey

    def setup(self) -> dict[str, tuple[int, ...]]:
        conf = self.conf.store_conf
        self.batch_size = sum(conf.batchsize)
        require_at_least(1, batchsize=min(conf.batchsize, default=0))
        shape = tuple(conf.shape) or self.survey.shape
        if len(shape) > 3 or min(shape) < 1 or math.prod(shape) != math.prod(self.survey.shape):
            raise InputError(
                f"shape is {list(shape)}, but the records of {conf.path} are "
                f"{list(self.survey.shape)}. Correct shape, or leave it out."
            )
        self.record_shape = (1, *shape) if len(shape) == 2 else shape
        self.class_names = tuple(conf.class_name) or self.survey.class_names
        return {}

    def reshape(self) -> list[Shape]:
        return [self.record_shape[1:] + self.record_shape[:1], (), (self.survey.label_count,)]

    def read(self, context: Context, step: int) -> list[Array]:
        conf = self.conf.store_conf
        shuffle = conf.shuffle if conf.HasField("shuffle") else context.training
        # The key leaves out the layer, so that stores of matching records stay matched.
        key = random_key(context.seed, "shuffle") if shuffle else None
        positions = step * self.batch_size + context.rows[VALUES]
        indices = record_indices(positions, self.store.survey.records, key)
        values, labels = self.store.read(indices)
        records = values.reshape(len(indices), *self.record_shape)
        mean, scale = (array.reshape(self.record_shape) for array in self.statistics)
        targets = labels.astype(np.float32).reshape(len(indices), self.store.survey.label_count)
        return [
            context.kernels.normalise(records, mean, scale),
            self._classes_of(indices, labels),
            targets,
        ]

    def _classes_of(self, indices: Array, labels: Array) -> Array:
        if labels.ndim != 1:
            return np.zeros(len(indices), np.int64)
        classes = self._numbering(labels)
        if self.classes == sys.maxsize:
            return classes
        if (outside := np.flatnonzero((classes < 0) | (classes >= self.classes))).size:
            raise InputError(
                f"{self.store.describe(int(indices[outside[0]]))} has label "
                f"{spell(labels[outside[0]])}, but the net has {self.classes} classes, 0 to "
                f"{self.classes - 1}. Correct the label, or raise the last layer's num_output."
            )
        return classes

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self.store.survey.class_names, self.class_names)

    @cached_property
    def store(self) -> Store:
        if not self.conf.store_conf.path:
            raise InputError('it has no data. Add store_conf { path: "..." batchsize: 64 }.')
        return open_store(self.conf.store_conf.backend, self.conf.store_conf.path)

    @cached_property
    def statistics(self) -> tuple[Array, Array]:
        """The mean and 1 / std of each element, flat and in C,H,W order."""
        conf = self.conf.store_conf
        mean = self._per_element("mean", conf.mean_file, conf.mean_value)
        std = self._per_element("std", conf.std_file, conf.std_value)
        if not std.all():
            raise InputError(f"{conf.std_file or 'std_value'} holds a std of 0. Use 1 instead.")
        return mean, 1 / std

    def _per_element(self, name: str, path: str, constant: float) -> Array:
        size = math.prod(self.store.survey.shape)
        values = np.full(size, constant, np.float32)
        if path:
            first, _ = open_store(self.conf.store_conf.backend, path).read(np.zeros(1, np.int64))
            values = first[0].astype(np.float32)
        if values.size != size:
            raise InputError(
                f"{name}_file {path} has {values.size} values, but a record has {size}. "
                "Compute it from these records."
            )
        if not np.isfinite(values).all():
            raise InputError(f"{path or name + '_value'} is not finite. Give a number.")
        return values
