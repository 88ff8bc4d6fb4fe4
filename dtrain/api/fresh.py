"""A job's net with its first values, as a launch would begin with them."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dtrain.api.big_tables import make_param
from dtrain.api.engine import Engine
from dtrain.api.runner import local_kernels
from dtrain.checkpoint.restore import fresh_origin
from dtrain.data.array_store import ArrayStore
from dtrain.data.dataset_info import DatasetInfo
from dtrain.data.reading import check_shape
from dtrain.errors import InputError
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array
from dtrain.layers.inputs import Input
from dtrain.layers.memory import MemoryData
from dtrain.net.model import Model, build_model
from dtrain.optim.initialisers import initialise
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.params import ParamSpec
from dtrain.user.code import own_scope


def fresh_engine(job: JobProto, user_code: Sequence[Any]) -> Engine:
    with own_scope(user_code):
        model = build_model(job, _read_info)
        return Engine(job, model, _first_values(job, model), user_code)


def _first_values(job: JobProto, model: Model) -> dict[str, Array]:
    origin = fresh_origin(job, model, warnings.warn)

    def make_rows(spec: ParamSpec, rows: range) -> Array:
        if spec.name in origin.files:
            return np.array(origin.read(spec.name, rows)[0], order="C")
        out = np.empty((len(rows), *spec.shape[1:]), np.float32)
        key, start = random_key(job.seed, "init", spec.name), rows.start * spec.row_size
        initialise(local_kernels(), out.reshape(-1), spec.init, spec.shape, key, start)
        return out

    return {name: make_param(s, partial(make_rows, s)) for name, s in model.params.items()}


def _read_info(layer: Input) -> DatasetInfo:
    """A kMemoryData that has no arrays yet is built on one record of the shape that it states."""
    conf, label_count = layer.conf.store_conf, layer.conf.label_count
    if not isinstance(layer, MemoryData) or conf.path:
        return layer.read_info()
    if not 1 <= len(conf.shape) <= 3 or min(*conf.shape, label_count) < 1:
        raise InputError(
            "it needs the shape of one record, and a label_count of 1 or more. Add "
            "store_conf { shape: [3, 32, 32] }, or shape: 13 for flat records."
        )
    check_shape(tuple(conf.shape))
    values, labels = np.zeros((1, *conf.shape), np.uint8), np.zeros((1, label_count), int)
    layer.store = ArrayStore(values, labels, str)
    info = layer.read_info()
    del layer.store
    return info
