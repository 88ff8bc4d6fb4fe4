"""A job's nets for all phases, and the params that they share."""

import json
import os
from dataclasses import dataclass

from dtrain.config.event_schedule import evaluation_steps
from dtrain.data.dataset_info import DatasetInfo
from dtrain.errors import InputError
from dtrain.layers.inputs import Input
from dtrain.net.build.builder import InfoReader, build_graph
from dtrain.net.build.length import require_stopping_metric, settle_length
from dtrain.net.build.notices import layer_notices
from dtrain.net.build.params import assign_params
from dtrain.net.build.user_code import load_user_code
from dtrain.net.graph import Graph
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.params import ParamSpec
from dtrain.user.code import Sources, UserCode


@dataclass(frozen=True)
class Model:
    graphs: dict[str, Graph]  # By phase; only those that the job runs.
    params: dict[str, ParamSpec]
    user_code: UserCode

    def notices(self) -> list[str]:
        return layer_notices(self.graphs, self.params)


def _read_info(layer: Input) -> DatasetInfo:
    return layer.read_info()


def build_model(
    job: JobProto, read_info: InfoReader = _read_info, code: Sources | None = None
) -> Model:
    """Build and check every net. It reads only what `read_info` does, and user code not in `code`.

    What the job leaves to its data is written into it: train_steps, if it gives train_epochs.
    """
    user_code = load_user_code(job, code)
    train = build_graph(job, "train", read_info, trained=())
    graphs = {"train": train}
    graphs |= {
        phase: build_graph(job, phase, read_info, train.inputs) for phase in evaluation_steps(job)
    }
    settle_length(job, train)
    if job.HasField("early_stopping") and "validate" in graphs:
        require_stopping_metric(job, graphs["validate"])
    if job.train_steps and not any(getattr(n.layer, "trains", False) for n in train.nodes.values()):
        raise InputError(
            "the train net has no loss. End it with a kSoftmaxLoss layer, or only test with "
            "--set train_steps=0."
        )
    _give_each_file_one_writer(graphs)
    _require_same_ids(graphs)
    params = assign_params(job, graphs)
    _require_paired_rows(job, graphs)
    return Model(graphs, params, user_code)


def _require_paired_rows(job: JobProto, graphs: dict[str, Graph]) -> None:
    """Layers refuse sources whose rows do not match, so each size of batch is tried."""
    rounds = {"train": 1, **evaluation_steps(job)}
    for phase, graph in graphs.items():
        for sizes in set(graph.batches(min(rounds[phase], 1))):
            for micro_batch in range(job.micro_batches):
                graph.rows(sizes, micro_batch, job.micro_batches)


def _require_same_ids(graphs: dict[str, Graph]) -> None:
    """The order of id_column is that of an embedding's vectors."""
    trained = {
        layer.name: list(layer.conf.store_conf.id_column) for layer in graphs["train"].inputs
    }
    for phase, graph in graphs.items():
        for layer in graph.inputs:
            if (wanted := trained.get(layer.name)) and layer.conf.store_conf.id_column != wanted:
                raise InputError(
                    f'layer "{layer.name}" of the {phase} net has other id columns than in '
                    f"training. Give it id_column: {json.dumps(wanted, ensure_ascii=False)}."
                )


def _give_each_file_one_writer(graphs: dict[str, Graph]) -> None:
    """An output layer that is in several nets writes in the test, or else in the validation."""
    writers: dict[str, str] = {}
    for graph in reversed(graphs.values()):
        for layer in graph.outputs:
            if (path := os.path.normpath(layer.path)) not in writers:
                writers[path] = layer.name
            elif writers[path] != layer.name:
                raise InputError(
                    f'layers "{writers[path]}" and "{layer.name}" both write {layer.path}. '
                    "Give each its own path."
                )
            elif len(graph.ends) > 1:
                del graph.nodes[layer.name]
