"""What a workspace keeps besides job.conf and the params, so that its model needs no data."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from dtrain.atomic import replacing
from dtrain.config.files import with_paths
from dtrain.config.paths import as_utf8, missing_path
from dtrain.config.syntax import parse_into
from dtrain.data.dataset_info import DatasetInfo
from dtrain.errors import InputError, explain_read_errors, located
from dtrain.layers.inputs import Input
from dtrain.layers.store_input import StoreInput
from dtrain.net.model import Model, build_model
from dtrain.proto.job_pb2 import JobProto
from dtrain.workspace.folder import DESCRIPTION, Workspace

FORMAT_VERSION = 1
STATISTICS, CODE = "inputs.safetensors", "code"
ARRAYS = "arrays"  # The folder for those of kMemoryData layers.


class Description(NamedTuple):
    """A workspace's job, and the nets built from it."""

    job: JobProto
    model: Model


class StoredRun(NamedTuple):
    """A description as it is stored: no user code has run, and paths are as the job gave them."""

    job: JobProto
    launched_in: Path
    code: dict[str, Path]  # The copy of each user_code file, by the job's path.
    infos: list[tuple[str, str, DatasetInfo]]  # With the phase and name of each input layer.
    statistics: dict[str, Any]

    def read_code(self) -> dict[str, bytes]:
        with explain_read_errors(CODE):
            return {path: copy.read_bytes() for path, copy in self.code.items()}


def write_description(workspace: Workspace, job: JobProto, model: Model) -> None:
    code = {
        f"{CODE}/{number}-{Path(path).name}": model.user_code.sources[path]
        for number, path in enumerate(job.user_code)
    }
    statistics = {
        f"{key}/{name}": np.array(values, np.float32)
        for key, layer in _store_inputs(model).items()
        for name, values in zip(("mean", "scale"), layer.statistics, strict=True)
    }
    description = {
        "format_version": FORMAT_VERSION,
        "launched_in": str(Path.cwd()),
        "user_code": list(code),
        "inputs": [
            {"phase": phase, "layer": layer.name, "survey": json.loads(layer.info.to_json())}
            for phase, graph in model.graphs.items()
            for layer in graph.inputs
        ],
    }
    text = json.dumps(description, indent=1) + "\n"
    files = code | {STATISTICS: save(statistics), DESCRIPTION: text.encode()}
    for name, content in files.items():
        with replacing(workspace.root / name) as temporary:
            temporary.write_bytes(content)


def read_stored_run(workspace: Workspace) -> StoredRun:
    root = workspace.root
    if not root.exists():
        raise InputError(missing_path(root))
    if not (root / DESCRIPTION).is_file():
        raise InputError(
            f"{root} is no workspace: it has no {DESCRIPTION}. Name the folder that `launch` "
            "wrote the model to."
        )
    try:
        found = json.loads((root / DESCRIPTION).read_bytes())
        if found["format_version"] > FORMAT_VERSION:
            raise InputError(f"{root} was written by a later dtrain. Upgrade dtrain to read it.")
        infos = [
            (entry["phase"], entry["layer"], DatasetInfo.from_json(json.dumps(entry["survey"])))
            for entry in found["inputs"]
        ]
        job = JobProto()
        parse_into(job, workspace.job.read_text("utf-8"), str(workspace.job))
        copies = (root / CODE / Path(name).name for name in found["user_code"])
        code = dict(zip(job.user_code, copies, strict=True))
        return StoredRun(job, Path(found["launched_in"]), code, infos, load_file(root / STATISTICS))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"{root} is damaged: {error}. Copy the whole workspace again.") from None


def read_description(workspace: Workspace) -> Description:
    """The job and its nets, built from the workspace alone. This runs the job's user code."""
    stored = read_stored_run(workspace)
    job = with_paths(stored.job, partial(_located, workspace.root, stored.launched_in))
    job.user_code[:] = map(as_utf8, stored.code.values())
    infos = [(layer, info) for _, layer, info in stored.infos]
    with located(str(workspace.job)):
        return Description(job, _rebuild(job, infos, stored.statistics))


def staged_copy(root: Path, path: str) -> Path | None:
    """The workspace's own file, if a path is that of the arrays of a launch from Python."""
    copy = root / ARRAYS / Path(path).name
    return copy if Path(path).parent.name == ARRAYS and copy.exists() else None


def _located(root: Path, launched_in: Path, path: str) -> str:
    """Where data is now: in the workspace, where the launch found it, or at the same path here."""
    found = staged_copy(root, path) or launched_in / path
    return as_utf8(found) if path and os.path.exists(found) else path  # noqa: PTH110


def _rebuild(
    job: JobProto, infos: list[tuple[str, DatasetInfo]], statistics: dict[str, Any]
) -> Model:
    changed = InputError(f"its inputs differ from those in {DESCRIPTION}. Undo that change.")

    def next_info(layer: Input) -> DatasetInfo:
        if not infos or infos[0][0] != layer.name:
            raise changed
        return infos.pop(0)[1]

    model = build_model(job, next_info)
    for key, layer in _store_inputs(model).items():
        if f"{key}/mean" not in statistics:
            raise changed
        layer.statistics = statistics[f"{key}/mean"], statistics[f"{key}/scale"]
    return model


def _store_inputs(model: Model) -> dict[str, StoreInput]:
    return {
        f"{phase}/{layer.name}": layer
        for phase, graph in model.graphs.items()
        for layer in graph.inputs
        if isinstance(layer, StoreInput)
    }
