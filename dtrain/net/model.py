"""A job's nets for all phases, and the params that they share."""

import json
import math
import os
from dataclasses import dataclass, replace
from itertools import zip_longest

from dtrain.data.survey import Survey
from dtrain.errors import InputError, located, suggest
from dtrain.layers.inputs import Input
from dtrain.layers.rbm import RBMLayer
from dtrain.net.build import Surveyor, build_graph
from dtrain.net.graph import Graph, Node
from dtrain.net.length import require_stopping_metric, settle_length
from dtrain.net.user_code import load_user_code
from dtrain.optim.initialisers import check_init
from dtrain.proto import updater_pb2
from dtrain.proto.job_pb2 import JobProto, kUserAlg
from dtrain.proto.updater_pb2 import ParamGenProto, ParamProto

FLOAT_BYTES = 4
MAKE_DENSE = "Set sparse: false in the embedding_conf."


@dataclass(frozen=True)
class ParamSpec:
    """A whole param. It is always cut along its first axis, into rows."""

    name: str
    shape: tuple[int, ...]
    init: ParamGenProto
    lr_scale: float
    wd_scale: float
    is_statistic: bool = False  # The workers say how it changes, and no updater touches it.
    measurers: int = 0  # The layers whose changes to a statistic are averaged.
    is_sparse: bool = False  # Only the rows that a step reads travel and change.

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * FLOAT_BYTES

    @property
    def frozen(self) -> bool:
        return self.measurers == 0 if self.is_statistic else self.lr_scale == 0


@dataclass(frozen=True)
class Model:
    graphs: dict[str, Graph]  # By phase; only those that the job runs.
    params: dict[str, ParamSpec]

    def notices(self) -> list[str]:
        """What the job says of layers that will have no effect."""
        nodes = [node for graph in self.graphs.values() for node in graph.nodes.values()]
        used = {
            graph.nodes[name].layer.written_name
            for graph in self.graphs.values()
            for name in graph.ancestry(*graph.ends)
        }
        idle = [
            f'layer "{n.layer.written_name}" leads to no loss, so it is not run.'
            for n in nodes
            if n.layer.written_name not in used
        ]
        stray = [
            f'layer "{node.layer.written_name}": {field.name} has no effect on a '
            f"{node.layer.type_name}."
            for node in nodes
            for field, _ in node.layer.conf.ListFields()
            if field.name.endswith("_conf") and field.name != node.layer.conf_field
            if node.layer.conf.srclayers or not node.sources  # Not the twins that carry labels.
        ]
        own = [
            f'layer "{node.layer.written_name}": {text}'
            for node in nodes
            for text in node.layer.notices()
        ]
        return list(dict.fromkeys(idle + stray + own))


def evaluation_steps(job: JobProto) -> dict[str, int]:
    """The batches in one round of each evaluation that the job asks for, in the order they run."""
    steps = {"validate": job.validate_steps, "test": job.test_steps}
    return {phase: count for phase, count in steps.items() if count}


def take_survey(layer: Input) -> Survey:
    return layer.take_survey()


def build_model(job: JobProto, survey: Surveyor = take_survey) -> Model:
    """Build and check every net. Only `survey` touches files.

    What the job leaves to its data is written into it: train_steps, if it gives train_epochs.
    """
    load_user_code(job)
    rounds = {"train": 1, **evaluation_steps(job)}
    train = build_graph(job, "train", survey, trained=())
    graphs = {"train": train}
    graphs |= {
        phase: build_graph(job, phase, survey, train.inputs) for phase in evaluation_steps(job)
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
    params = _own_params(train)
    for spec in params.values():
        if spec.is_sparse and job.train_one_batch.alg == kUserAlg:
            raise InputError(f'a user_alg needs all of the table "{spec.name}". {MAKE_DENSE}')
        if spec.is_sparse and job.cluster.nserver_groups > 1:
            raise InputError(
                f'the sparse table "{spec.name}" needs one server group, since several reconcile '
                "whole params. Set nserver_groups to 1, or sparse: false in the embedding_conf."
            )
    _require_same_ids(graphs)
    aliases = {
        conf.name: conf.share_from
        for node in train.nodes.values()
        for conf in node.layer.conf.param
        if conf.name and conf.share_from
    }
    twins = train.written_layers
    for phase, graph in graphs.items():
        for node in graph.nodes.values():
            name = node.layer.written_name
            with located(f'layer "{name}" of the {phase} net'):
                node.params = _resolve(node, twins.get(name, node), params, aliases)
        for sizes in set(graph.batches(min(rounds[phase], 1))):
            for micro_batch in range(job.micro_batches):
                graph.rows(sizes, micro_batch, job.micro_batches)
    for node in train.nodes.values():
        for name in node.params:
            if node.layer.measures and params[name].is_statistic:
                params[name] = replace(params[name], measurers=params[name].measurers + 1)
    if rbms := [node for node in train.nodes.values() if isinstance(node.layer, RBMLayer)]:
        below = params.keys() - {name for node in rbms for name in node.params}
        params |= {name: replace(params[name], lr_scale=0) for name in below}
    return Model(graphs, params)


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


def _param_confs(node: Node) -> list[tuple[str, str, ParamProto]]:
    """Each param's role, name and conf."""
    confs = node.layer.conf.param
    if len(confs) > len(node.param_shapes):
        roles = ", ".join(node.param_shapes) or "none"
        raise InputError(f"it lists {len(confs)} params, but has {roles}. Remove the others.")
    pairs = zip_longest(node.param_shapes, confs, fillvalue=None)
    return [
        (role, (conf and conf.name) or f"{node.layer.written_name}.{role}", conf or ParamProto())
        for role, conf in pairs
        if role
    ]


def _own_params(train: Graph) -> dict[str, ParamSpec]:
    params: dict[str, ParamSpec] = {}
    for layer, node in train.written_layers.items():
        with located(f'layer "{layer}"'):
            for role, name, conf in _param_confs(node):
                if conf.share_from:
                    continue
                if name in params:
                    raise InputError(
                        f'another param is named "{name}". Rename one, or tie them with '
                        f'share_from: "{name}".'
                    )
                with located(f'param "{name}"'):
                    params[name] = _spec(name, role, node, conf)
    return params


def _spec(name: str, role: str, node: Node, conf: ParamProto) -> ParamSpec:
    if conf.HasField("user_type") or conf.type == updater_pb2.kUser:
        raise InputError("dtrain has no user types of params. Give its init a user_type instead.")
    init, shape = conf.init, node.param_shapes[role]
    if not init.ListFields():
        init = node.layer.default_init(role)
    elif not init.HasField("type"):
        raise InputError(f"init has no type. {suggest('', updater_pb2.InitMethod.keys())}")
    check_init(init, shape)
    if not (0 <= conf.lr_scale < math.inf and 0 <= conf.wd_scale < math.inf):
        raise InputError("lr_scale or wd_scale is out of range. Set both to 0 or more.")
    is_statistic, is_sparse = role in node.layer.statistic_roles, node.layer.is_sparse
    if is_sparse and init.type == updater_pb2.kUserInit:
        raise InputError(f"a user's init makes the whole table at once. {MAKE_DENSE}")
    return ParamSpec(
        name, shape, init, conf.lr_scale, conf.wd_scale, is_statistic, is_sparse=is_sparse
    )


def _resolve(
    node: Node, trained: Node, params: dict[str, ParamSpec], aliases: dict[str, str]
) -> tuple[str, ...]:
    """The names of a node's params. One that lists none takes those of its twin in training."""
    borrows = not node.layer.conf.param and node.param_shapes.keys() == trained.param_shapes.keys()
    names = []
    for role, name, conf in _param_confs(trained if borrows else node):
        name = conf.share_from or name
        name = aliases.get(name, name)
        if name not in params:
            raise InputError(f'the train net has no param "{name}". {suggest(name, params)}')
        if params[name].shape != node.param_shapes[role]:
            raise InputError(
                f'its {role} has shape {list(node.param_shapes[role])}, but param "{name}" has '
                f"{list(params[name].shape)}. Give both layers the same sizes and inputs."
            )
        if params[name].is_statistic != (role in node.layer.statistic_roles):
            raise InputError(f'its {role} cannot be param "{name}": only one is a statistic.')
        if params[name].is_sparse != node.layer.is_sparse:
            raise InputError(f'param "{name}" is a sparse table in only one layer. {MAKE_DENSE}')
        names.append(name)
    return tuple(names)
