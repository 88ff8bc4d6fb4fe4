"""Makes a LocalModel: a trained one from its workspace, or a new one from a job."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtrain.api.local_model import LocalModel
from dtrain.api.local_worker import local_kernels
from dtrain.api.sparse_tables import make_param, read_param
from dtrain.checkpoint.format import MODEL, newest_intact
from dtrain.checkpoint.restore import initial_restore_point
from dtrain.checkpoint.tensor_file import read_shapes
from dtrain.data.dataset_info import DatasetInfo
from dtrain.errors import InputError
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array
from dtrain.layers.inputs import Input
from dtrain.layers.store_input import MemoryData
from dtrain.net.model import Model, build_model
from dtrain.optim.initialisers import initialise
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.params import ParamSpec
from dtrain.user.code import own_scope
from dtrain.workspace.description import read_description
from dtrain.workspace.folder import Workspace


def load_model(root: Path) -> LocalModel:
    """The final model or, from a run that has not finished, the newest checkpoint's."""
    workspace = Workspace(root)
    with own_scope():
        job, model = read_description(workspace)
    path, checkpoint = workspace.model, None
    state = (workspace.stored_status() or {}).get("state")
    # A resumed run that has not finished still has the model of the run before it.
    is_final = path.exists() and (state == "finished" or not workspace.status_file.exists())
    if not is_final and (newest := newest_intact(workspace.checkpoints)):
        checkpoint, path = newest.folder, newest.folder / MODEL
    if not path.exists():
        raise InputError(
            f"{root} has no model and no checkpoint. Let the job finish, or end it with "
            f"`dtrain stop {root}`."
        )
    shapes = read_shapes(path)
    for name, spec in model.params.items():
        if shapes.get(name) != spec.shape:
            raise InputError(
                f'{path} has no param "{name}" of shape {list(spec.shape)}, which '
                f"{workspace.job} needs. Take both files from the same run."
            )
    params = {name: read_param(path, spec) for name, spec in model.params.items()}
    return LocalModel(job, model, params, checkpoint=checkpoint)


def new_model(job: JobProto, user_code: Sequence[Any]) -> LocalModel:
    """A job's model with the initial values that a launch would give it."""
    with own_scope(user_code):
        model = build_model(job, _read_info)
        return LocalModel(job, model, _initial_values(job, model), user_code)


def _initial_values(job: JobProto, model: Model) -> dict[str, Array]:
    origin = initial_restore_point(job, model, warnings.warn)

    def make_rows(spec: ParamSpec, rows: range) -> Array:
        if spec.name in origin.files:
            return np.array(origin.read(spec.name, rows)[0], order="C")
        out = np.empty((len(rows), *spec.shape[1:]), np.float32)
        key, start = random_key(job.seed, "init", spec.name), rows.start * spec.row_size
        initialise(local_kernels(), out.reshape(-1), spec.init, spec.shape, key, start)
        return out

    return {name: make_param(s, partial(make_rows, s)) for name, s in model.params.items()}


def _read_info(layer: Input) -> DatasetInfo:
    if isinstance(layer, MemoryData) and not layer.conf.store_conf.path:
        return layer.stated_info()
    return layer.read_info()
