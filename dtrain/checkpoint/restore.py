"""Where a run's params come from: a checkpoint to resume, `checkpoint_path`, or neither."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dtrain.checkpoint.format import MODEL, Checkpoint
from dtrain.checkpoint.tensor_file import Shapes, read_rows, read_shapes
from dtrain.config.paths import file_stamp, missing_path
from dtrain.data.formats.weights import caffe_layers, singa_files, singa_params
from dtrain.errors import InputError, RunError, explain_read_errors, located, suggest
from dtrain.kernels.protocol import Array
from dtrain.net.model import Model
from dtrain.optim.updaters import state_names
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.params import ParamSpec

Params = Mapping[str, ParamSpec]
Notify = Callable[[str], None]
Stamp = tuple[int, ...]  # Changes whenever a file is touched.


@dataclass(frozen=True)
class RestorePoint:
    """A step, and the sources of the params that the servers are loaded with at that step."""

    step: int
    # By param: what holds its value, then its state. That is a safetensors file, or the array.
    files: Mapping[str, Sequence[Path | Array]]
    is_checkpointed: bool = False
    stamps: Mapping[Path, Stamp] = field(default_factory=dict)  # Of checkpoint_path's files.

    def require_unchanged(self) -> None:
        """A recovery before the first checkpoint reads the files of checkpoint_path again."""
        for path, stamp in self.stamps.items():
            if not path.is_file() or file_stamp(path) != stamp:
                raise RunError(
                    f"{path} has changed since the launch, so the run stops. Launch again."
                )

    def read(self, param: str, rows: range) -> list[Array]:
        return [
            read_rows(held, param, rows) if isinstance(held, Path) else held[rows.start : rows.stop]
            for held in self.files[param]
        ]


def initial_restore_point(job: JobProto, model: Model, notify: Notify) -> RestorePoint:
    """The start of a new run: the params that checkpoint_path names, if any."""
    files: dict[str, list[Path | Array]] = {}
    for entry in map(Path, job.checkpoint_path):
        with located("checkpoint_path"), explain_read_errors(str(entry)):
            files |= _matches(entry, model, notify)
    if files and (others := [name for name in model.params if name not in files]):
        notify(f"checkpoint_path lacks {_listed(others)}, which start from their init.")
    paths = {held for (held,) in files.values() if isinstance(held, Path)}
    return RestorePoint(job.step, files, stamps={path: file_stamp(path) for path in paths})


def _matches(entry: Path, model: Model, notify: Notify) -> dict[str, list[Path | Array]]:
    """What one entry of checkpoint_path holds of the net's params."""
    held: dict[str, Path | Array] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for path in (singa_files(entry) or [entry / MODEL]) if entry.is_dir() else [entry]:
        if not path.is_file():
            raise InputError(missing_path(path))
        if is_safetensors(path):
            shapes |= (found := read_shapes(path))
            held |= dict.fromkeys(found, path)
        else:
            held |= (values := imported(path, model))
            shapes |= {name: value.shape for name, value in values.items()}
    if not (known := [name for name in model.params if name in shapes]):
        raise InputError(
            f"{entry} holds none of the net's params. Name them, or for Caffe the layers, as it "
            f"does. {suggest(next(iter(model.params), ''), shapes)}"
        )
    _require_shapes(entry, shapes, {name: model.params[name] for name in known})
    restore_point = RestorePoint(0, files := {name: [held[name]] for name in known})
    for name in known:
        restore_point.read(name, range(1))  # A type that cannot be read is refused now.
    # PyTorch counts a batch norm's batches, for an average that dtrain does not offer.
    if unused := [n for n in shapes if n not in files and not n.endswith("num_batches_tracked")]:
        notify(f"The net has no use for {_listed(unused)} in {entry}.")
    return files


def _listed(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if names[12:] else "")


def restore_point_of(checkpoint: Checkpoint, job: JobProto, model: Model) -> RestorePoint:
    """Refuses a checkpoint that does not fit the job."""
    with located(f"cannot resume {checkpoint.folder}"):
        _require_fit(checkpoint, job, model.params)
    files = dict.fromkeys(model.params, checkpoint.files)
    return RestorePoint(checkpoint.step, files, is_checkpointed=True)


def _require_fit(checkpoint: Checkpoint, job: JobProto, params: Params) -> None:
    instead = "Undo that change, or start a new run from it with checkpoint_path."
    shapes = read_shapes(checkpoint.files[0])
    for name in sorted(shapes.keys() ^ params.keys()):
        holder = "the checkpoint" if name in shapes else "the job"
        raise InputError(f'only {holder} has a param "{name}". {instead}')
    _require_shapes(checkpoint.files[0], shapes, params)
    if checkpoint.state_names != state_names(job.updater):
        raise InputError(f"the job has another kind of updater than the checkpoint. {instead}")
    if checkpoint.step > job.train_steps:
        raise InputError(
            f"train_steps is {job.train_steps}. Raise it to {checkpoint.step} or more."
        )


def _require_shapes(path: Path, shapes: Shapes, params: Params) -> None:
    for name, spec in params.items():
        if shapes[name] != spec.shape:
            raise InputError(
                f'param "{name}" is {list(shapes[name])} in {path.name} but {list(spec.shape)} in '
                "the job. Restore the layer's size, or start it afresh under another name."
            )


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    return path.suffix == ".safetensors" or start[5:] == b"\0\0\0{"


def imported(path: Path, model: Model) -> dict[str, Array]:
    """The file's values under the net's names and in its shapes, as far as they match."""
    values = _by_layer(path, model) if "caffemodel" in path.name.lower() else singa_params(path)
    for name in values.keys() & model.params.keys():
        if not np.isfinite(values[name]).all():
            raise InputError(f'param "{name}" in {path} is not finite. Name an earlier checkpoint.')
        # Both pad shapes with ones, and SINGA keeps each filter as one row.
        shape = model.params[name].shape
        forms = shape, (shape[0], math.prod(shape[1:]))
        if _squeezed(values[name].shape) in map(_squeezed, forms):
            values[name] = values[name].reshape(shape)
    return values


def _by_layer(path: Path, model: Model) -> dict[str, Array]:
    nodes = model.graphs["train"].nodes.values()
    params = {node.layer.written_name: node.params for node in nodes if node.params}
    values: dict[str, Array] = {}
    for layer, blobs in caffe_layers(path).items():
        if layer not in params:
            values[layer] = blobs[0]  # To be reported as unused.
        elif len(blobs) != len(params[layer]):
            raise InputError(
                f'layer "{layer}" has {len(blobs)} params in {path.name} but {len(params[layer])} '
                "in the job. Correct its bias_term, or start it afresh under another name."
            )
        else:
            values.update(zip(params[layer], blobs, strict=True))
    return values


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
