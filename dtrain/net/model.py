"""Builds a job's nets for all phases, and checks what concerns the job as a whole."""

import json
import math
import os
from dataclasses import dataclass
from fractions import Fraction

from dtrain.config.event_schedule import evaluation_steps
from dtrain.errors import InputError, RunError, located
from dtrain.layers.inputs import Input
from dtrain.net.build.builder import InfoReader, build_graph
from dtrain.net.build.notices import layer_notices
from dtrain.net.build.params import assign_params
from dtrain.net.graph import Graph
from dtrain.net.metrics import metrics_of
from dtrain.optim.schedules import learning_rate
from dtrain.optim.updaters import state_names
from dtrain.proto import updater_pb2
from dtrain.proto.job_pb2 import JobProto, kUserAlg
from dtrain.proto.updater_pb2 import kUserChange
from dtrain.ps.params import ParamSpec
from dtrain.score import Score
from dtrain.user.code import Sources, UserCode, activate, current
from dtrain.user.contracts import Algorithm

MAX_STEPS = 2**31 - 1


@dataclass(frozen=True)
class Model:
    """A job's graphs and the params that they share. It holds no values."""

    graphs: dict[str, Graph]  # By phase; only those that the job runs.
    params: dict[str, ParamSpec]
    user_code: UserCode

    @property
    def inputs(self) -> list[Input]:
        """The input layers of all phases, in the order in which they were built."""
        return [layer for graph in self.graphs.values() for layer in graph.inputs]

    def notices(self) -> list[str]:
        return layer_notices(self.graphs, self.params)


def build_model(
    job: JobProto,
    read_info: InfoReader = lambda layer: layer.read_info(),
    code: Sources | None = None,
) -> Model:
    """Build and check every net. It reads only what `read_info` does, and user code not in `code`.

    What the job leaves to its data is written into it: train_steps, if it gives train_epochs.
    """
    user_code = _load_user_code(job, code)
    train = build_graph(job, "train", read_info, trained=())
    graphs = {"train": train}
    graphs |= {
        phase: build_graph(job, phase, read_info, train.inputs) for phase in evaluation_steps(job)
    }
    _resolve_length(job, train)
    if job.HasField("early_stopping") and "validate" in graphs:
        _require_stopping_metric(job, graphs["validate"])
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


def _resolve_length(job: JobProto, train: Graph) -> None:
    """Turn train_epochs into train_steps, and end a cosine there unless it says where."""
    if job.HasField("train_epochs"):
        epochs = Fraction(f"{job.train_epochs:.7g}")  # As it was typed, not as float32 holds it.
        epoch = max(Fraction(layer.info.records, layer.batch_size) for layer in train.inputs)
        if (steps := math.ceil(epochs * epoch)) > MAX_STEPS:
            raise InputError(f"train_epochs makes over {MAX_STEPS:,} steps. Lower it.")
        if job.step > steps > 0:
            raise InputError(
                f"step is past the {steps:,} steps that train_epochs makes. Lower it, or leave "
                "it out."
            )
        job.train_steps = steps
    schedule = job.updater.learning_rate
    if schedule.type == updater_pb2.kCosine and not schedule.cosine_conf.HasField("change_freq"):
        schedule.cosine_conf.change_freq = max(job.train_steps, 1)


def _require_stopping_metric(job: JobProto, validation: Graph) -> None:
    conf = job.early_stopping
    metric = conf.Metric.Name(conf.metric).lower()
    scores = {validation.nodes[n].layer.written_name: Score(rows=1) for n in validation.losses}
    if metric not in metrics_of(validation, scores):
        raise InputError(
            f"early_stopping watches the {metric}, but the validate net has none. Choose the "
            "other metric."
        )


def _load_user_code(job: JobProto, saved: Sources | None) -> UserCode:
    """Load it, and check its updater, schedule and algorithm. Layers check the rest."""
    activate(job, saved)
    with located("updater"):
        state_names(job.updater)
    if (schedule := job.updater.learning_rate).type == kUserChange:
        with located("updater.learning_rate"):
            try:
                learning_rate(schedule, 0)
            except RunError as error:
                raise InputError(str(error)) from None
    if (conf := job.train_one_batch).alg == kUserAlg:
        with located("train_one_batch"):
            current().make(conf.user_alg, Algorithm, conf.setting)
    return current()
