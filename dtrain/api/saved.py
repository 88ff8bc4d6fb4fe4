"""A trained model, read from its workspace."""

from pathlib import Path
from typing import NamedTuple

from dtrain.api.big_tables import read_param
from dtrain.checkpoint.format import MODEL
from dtrain.checkpoint.restore import newest_whole
from dtrain.checkpoint.tensor_file import read_shapes
from dtrain.errors import InputError
from dtrain.kernels.protocol import Array
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto
from dtrain.user.code import own_scope
from dtrain.workspace.description import read_description
from dtrain.workspace.folder import Workspace


class Saved(NamedTuple):
    job: JobProto
    model: Model
    params: dict[str, Array]
    checkpoint: Path | None  # Where the params came from, if not from a final model.


def read_workspace(root: Path) -> Saved:
    """The final model or, from a run that has not finished, the newest checkpoint's."""
    workspace = Workspace(root)
    with own_scope():
        job, model = read_description(workspace)
    path, checkpoint = workspace.model, None
    if (not path.exists() or _went_on(workspace)) and (newest := newest_whole(workspace)):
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
    return Saved(job, model, params, checkpoint)


def _went_on(workspace: Workspace) -> bool:
    """Whether a resumed run has left the model of the one before it behind."""
    status = workspace.stored_status()
    return bool(status and status["state"] != "finished")
