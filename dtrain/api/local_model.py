"""A model in this process, loaded or new: what `dtrain.Net` and the commands run."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dtrain.api.inputs import reopen_store, require_labels, require_stores
from dtrain.api.local_worker import LocalWorker, PassSpec, local_kernels
from dtrain.api.outputs import NetOutput, find_output, inference_graph, label_sources
from dtrain.api.sparse_tables import make_param, read_param
from dtrain.checkpoint.format import MODEL, newest_intact
from dtrain.checkpoint.restore import initial_restore_point
from dtrain.checkpoint.tensor_file import read_shapes
from dtrain.data.dataset_info import DatasetInfo, Store
from dtrain.errors import InputError, located, suggest
from dtrain.kernels.protocol import Array, random_key
from dtrain.layers.inputs import Input
from dtrain.layers.shapes import outer_shape, to_outer
from dtrain.layers.store_input import MemoryData, StoreInput
from dtrain.net.build.phases import is_in
from dtrain.net.graph import Graph
from dtrain.net.metrics import metrics_of
from dtrain.net.model import Model, build_model
from dtrain.optim.initialisers import initialise
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.params import ParamSpec
from dtrain.score import Score
from dtrain.user.code import own_scope
from dtrain.workspace.description import read_description
from dtrain.workspace.folder import Workspace

Shapes = Mapping[str, tuple[int, ...]]


class LocalModel:
    """A model with the values of its params."""

    def __init__(
        self,
        job: JobProto,
        model: Model,
        params: dict[str, Array],
        user_code: Sequence[Any] = (),
        checkpoint: Path | None = None,
    ) -> None:
        self.job, self.model, self.params, self.user_code = job, model, params, user_code
        self.checkpoint = checkpoint  # Where the params came from, if not from a final model.
        self._resized: dict[object, LocalModel] = {}
        self._workers: dict[object, LocalWorker] = {}

    def values(self) -> dict[str, Array]:
        """The params as kernels need them, whatever the caller has put in their place."""
        specs = self.model.params
        for name in self.params.keys() - specs.keys():
            raise InputError(f'the net has no param "{name}". {suggest(str(name), specs)}')
        for name, spec in specs.items():
            if (shape := np.shape(self.params.get(name, 0))) != spec.shape:
                raise InputError(
                    f'params["{name}"] has shape {list(shape)}, but must have {list(spec.shape)}.'
                )
        # A sparse table may be a read-only map of a file, which a writable copy would read whole.
        return {
            name: np.require(
                self.params[name], np.float32, ["C"] if spec.is_sparse else ["C", "A", "W"]
            )
            for name, spec in specs.items()
        }

    def worker(self, graph: Graph, pass_spec: PassSpec) -> LocalWorker:
        """The worker for such passes. It is made once."""
        if (key := (graph.phase, pass_spec)) not in self._workers:
            self._workers[key] = LocalWorker(graph, self.model.params, self.job.seed, pass_spec)
        return self._workers[key]

    def output(self, layer: str | None) -> NetOutput:
        return find_output(self.job, self.model, layer)

    def predictions(self, stores: Mapping[str, Store], layer: str | None) -> Iterator[Array]:
        """The answers to the stores' records, a batch at a time. There is at least one batch."""
        output = self.output(layer)
        records = require_stores(output.graph.inputs_of(output.tensor.node), stores)
        worker, values = self.worker(output.graph, PassSpec(output.tensor)), self.values()
        batch_size = min(proxy.original.batch_size for proxy in worker.inputs.values())
        for name, proxy in worker.inputs.items():
            proxy.use(stores[name], batch_size, labelled=False)
        if not records:
            yield np.zeros((0, *outer_shape(output.graph.shape(output.tensor))), np.float32)
        for step, sizes in enumerate(worker.graph.batches(-1)):
            worker.forward(values, step, sizes)
            yield np.array(to_outer(local_kernels(), worker.capture.value))

    def evaluate(self, stores: Mapping[str, Store]) -> dict[str, Any]:
        """Score each record once: those of the stores or, with none, the job's own."""
        graph = inference_graph(self.model)
        if not graph.losses:
            raise InputError(f"the {graph.phase} net has no loss to evaluate. Add one to the job.")
        if stores:
            require_stores(graph.inputs_of(*graph.losses), stores)
        worker, values = self.worker(graph, PassSpec(None, tuple(graph.losses))), self.values()
        labelled = set[str]().union(*(label_sources(graph, loss) for loss in graph.losses))
        for name, proxy in worker.inputs.items():
            store = stores[name] if stores else reopen_store(proxy.original)
            if store and name in labelled:
                require_labels(store, proxy.original)
            proxy.use(store, labelled=name in labelled)
        totals: dict[str, Score] = defaultdict(Score)
        samples = 0
        for step, sizes in enumerate(worker.graph.batches(-1)):
            samples += max(sizes)
            for name, score in worker.forward(values, step, sizes).items():
                totals[name] = totals[name].plus(score)
        if not samples:
            raise InputError("there are no records to evaluate. Give at least one.")
        return {"loss": None, "accuracy": None, **metrics_of(graph, totals), "samples": samples}

    def export(self, path: Path, layer: str | None) -> None:
        from dtrain.export.model import write_onnx

        output = self.output(layer)
        write_onnx(path, self.job.name, output.graph, output.tensor, self.values(), output.classes)

    def resized(self, shapes: Shapes) -> "LocalModel":
        """The same params in a net whose inputs, by name, have images of these shapes."""
        if not shapes:
            return self
        if (key := tuple(shapes.items())) not in self._resized:
            with located(f"on images of {' and '.join(str(list(s)) for s in shapes.values())}"):
                self._resized[key] = self._rebuilt(shapes)
        self._resized[key].params = self.params
        return self._resized[key]

    def with_test_net(self) -> "LocalModel":
        """This model, plus the test net if the job has data for one that it never ran."""
        if "test" in self.model.graphs or not _has_test_data(self.job):
            return self
        return self._rebuilt({}, test_steps=-1)

    def _rebuilt(self, shapes: Shapes, **fields: Any) -> "LocalModel":
        job, olds = copy.deepcopy(self.job), self.model.inputs
        job.MergeFrom(JobProto(**fields))
        for conf in job.neuralnet.layer:
            if conf.name in shapes:
                conf.store_conf.ClearField("shape")
        infos = (old.info._replace(shape=shapes.get(old.name, old.info.shape)) for old in olds)
        with own_scope(self.user_code):
            model = build_model(job, lambda layer: next(infos, None) or layer.read_info())
        for name, spec in model.params.items():
            if spec.shape != (shape := self.model.params[name].shape):
                raise InputError(
                    f'param "{name}" would be {list(spec.shape)}, but it is {list(shape)}. Give '
                    "images of the net's own size, or use global pooling."
                )
        for old, new in zip(olds, model.inputs, strict=False):
            if isinstance(old, StoreInput) and isinstance(new, StoreInput):
                new.adopt_statistics(old)
        return LocalModel(job, model, self.params, self.user_code)


def _has_test_data(job: JobProto) -> bool:
    return any(
        is_in(conf, "test") and not is_in(conf, "train")
        for conf in job.neuralnet.layer
        if not conf.srclayers
    )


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
