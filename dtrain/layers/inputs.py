"""Layers that read records. Any worker can read any rows of any step."""

import math
import sys
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtrain.data.order import record_indices
from dtrain.data.store import Store, open_store
from dtrain.errors import InputError
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, Forward, Layer, register, require_at_least
from dtrain.layers.shapes import Shape

VALUES, LABELS = 0, 1  # An input layer's outputs.


class Survey(NamedTuple):
    """All that planning needs to know of a store."""

    records: int
    shape: tuple[int, ...]


@register("kRecordInput")
class RecordInput(Layer):
    conf_field = "store_conf"
    source_counts = range(1)
    survey: Survey  # Set before `setup`.
    classes = sys.maxsize  # Lowered to that of the losses that read the labels.

    def take_survey(self) -> Survey:
        if not self.conf.store_conf.path:
            raise InputError('it has no data. Add store_conf { path: "..." batchsize: 64 }.')
        self._statistics  # noqa: B018 - a bad mean or std file is refused before training
        return Survey(len(self._store), self._store.shape)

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
        return {}

    def reshape(self) -> list[Shape]:
        return [self.record_shape[1:] + self.record_shape[:1], ()]

    def flops(self) -> int:
        return 0

    def forward(self, context: Context) -> Forward:
        return self.read(context, context.step), None

    def read(self, context: Context, step: int) -> list[Array]:
        """The values and labels of the context's rows in any step, from any thread."""
        conf = self.conf.store_conf
        shuffle = conf.shuffle if conf.HasField("shuffle") else context.training
        # The key leaves out the layer, so that stores of matching records stay matched.
        key = random_key(context.seed, "shuffle") if shuffle else None
        positions = step * self.batch_size + context.rows[VALUES]
        indices = record_indices(positions, self.survey.records, key)
        values, labels = self._store.read(indices)
        self._check_labels(indices, labels)
        records = values.reshape(len(indices), *self.record_shape)
        mean, scale = (array.reshape(self.record_shape) for array in self._statistics)
        return [context.kernels.normalise(records, mean, scale), labels]

    def _check_labels(self, indices: Array, labels: Array) -> None:
        if self.classes == sys.maxsize:
            return
        if (outside := np.flatnonzero((labels < 0) | (labels >= self.classes))).size:
            raise InputError(
                f"{self._store.describe(int(indices[outside[0]]))} has label "
                f"{labels[outside[0]]}, but the net has {self.classes} classes, 0 to "
                f"{self.classes - 1}. Correct the label, or raise the last layer's num_output."
            )

    @cached_property
    def _store(self) -> Store:
        return open_store(self.conf.store_conf.backend, self.conf.store_conf.path)

    @cached_property
    def _statistics(self) -> tuple[Array, Array]:
        """The mean and 1 / std of each element."""
        conf = self.conf.store_conf
        mean = self._per_element("mean", conf.mean_file, conf.mean_value)
        std = self._per_element("std", conf.std_file, conf.std_value)
        if not std.all():
            raise InputError(f"{conf.std_file or 'std_value'} holds a std of 0. Use 1 instead.")
        return mean, 1 / std

    def _per_element(self, name: str, path: str, constant: float) -> Array:
        size = math.prod(self._store.shape)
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
