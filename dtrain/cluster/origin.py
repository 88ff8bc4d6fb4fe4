"""Where a run's params come from: a checkpoint to resume, `checkpoint_path`, or neither."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dtrain.cluster.workspace import Workspace
from dtrain.config.paths import missing_path
from dtrain.errors import InputError, located, suggest
from dtrain.net.model import ParamSpec
from dtrain.optim.updaters import state_names
from dtrain.proto.job_pb2 import JobProto
from dtrain.runtime.checkpoint import MODEL, Checkpoint, DamagedCheckpointError, open_checkpoint
from dtrain.runtime.tensor_file import Shapes, read_rows, read_shapes

Params = Mapping[str, ParamSpec]
Notify = Callable[[str], None]


@dataclass(frozen=True)
class Origin:
    step: int
    files: dict[str, list[Path]]  # By param: the file of its value, then those of its state.
    is_checkpointed: bool = False


def fresh_origin(job: JobProto, params: Params, notify: Notify) -> Origin:
    files: dict[str, list[Path]] = {}
    for entry in job.checkpoint_path:
        with located("checkpoint_path"):
            path = Path(entry) / MODEL if Path(entry).is_dir() else Path(entry)
            if not path.exists():
                raise InputError(missing_path(path))
            shapes = read_shapes(path)
            if not (known := [name for name in params if name in shapes]):
                raise InputError(
                    f"{path} holds none of the net's params. Name them as it does. "
                    f"{suggest(next(iter(params), ''), shapes)}"
                )
            _require_shapes(path, shapes, {name: params[name] for name in known})
            for name in known:
                read_rows(path, name, range(1))  # A type that cannot be read is refused now.
                files[name] = [path]
    if files and (others := [name for name in params if name not in files]):
        notify(f"checkpoint_path lacks {', '.join(others)}, which start from their init.")
    return Origin(job.step, files)


def resumed_origin(job: JobProto, params: Params, workspace: Workspace, notify: Notify) -> Origin:
    if not workspace.checkpoint_steps():
        if workspace.model.exists():
            raise InputError(
                f"{workspace.root} has a model but no checkpoint to resume. Start from it in "
                f"another workspace, with --set checkpoint_path={workspace.model}."
            )
        notify(f"{workspace.root} has no checkpoint, so the job starts at step 0.")
        return fresh_origin(job, params, notify)
    checkpoint = _newest_whole(workspace, notify)
    with located(f"cannot resume {checkpoint.folder}"):
        _require_fit(checkpoint, job, params)
    notify(f"Resuming from step {checkpoint.step}.")
    return Origin(checkpoint.step, dict.fromkeys(params, checkpoint.files), is_checkpointed=True)


def _newest_whole(workspace: Workspace, notify: Notify) -> Checkpoint:
    for step in workspace.checkpoint_steps():
        try:
            return open_checkpoint(workspace.checkpoint(step))
        except DamagedCheckpointError as error:
            notify(f"{error} It is passed over.")
    raise InputError(f"{workspace.root} has no whole checkpoint. Start anew in another workspace.")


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
