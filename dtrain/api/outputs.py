"""Finds the tensor of a net that `predict` and `export` give."""

from dataclasses import replace
from typing import Any, NamedTuple

from dtrain.errors import InputError, suggest
from dtrain.layers.base import End, class_of
from dtrain.layers.inputs import IDS, VALUES, Input
from dtrain.layers.loss import ClassLoss, Loss, SigmoidLoss, SoftmaxLoss
from dtrain.layers.rbm import Visible
from dtrain.net.graph import Graph, Node, Tensor
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.layer_pb2 import LayerProto


class NetOutput(NamedTuple):
    """The tensor that `predict` gives, in a graph that computes it."""

    graph: Graph
    tensor: Tensor
    is_prediction: bool  # Or else it is some layer's features.
    classes: tuple[str, ...] = ()  # What each value stands for, if it classifies.


def inference_graph(model: Model) -> Graph:
    return next(model.graphs[p] for p in ("test", "validate", "train") if p in model.graphs)


def _main_end(job: JobProto, graph: Graph) -> Node:
    """The loss of greatest weight and, of equals, the last in the file."""
    places = {conf.name: place for place, conf in enumerate(job.neuralnet.layer)}

    def rank(node: Node) -> tuple[float, int]:
        weight = node.layer.scale if isinstance(node.layer, Loss) else -1
        return weight, places.get(node.layer.written_name, -1)

    return max((node for node in graph.nodes.values() if isinstance(node.layer, End)), key=rank)


def find_node(job: JobProto, graph: Graph, name: str | None) -> Node:
    if name is None:
        return _main_end(job, graph)
    if name not in graph.nodes:
        raise InputError(
            f'the {graph.phase} net has no layer "{name}". {suggest(str(name), graph.nodes)}'
        )
    return graph.nodes[name]


def tensor_of(node: Node) -> Tensor:
    """A layer's output or, for one that ends the net, the scores that it reads."""
    if isinstance(node.layer, Visible):
        return node.sources[1]  # The hidden units.
    return Tensor(node.name) if node.shapes else node.sources[0]


def find_output(job: JobProto, model: Model, name: str | None) -> NetOutput:
    """What `predict` gives for a layer. Behind a softmax or sigmoid loss, probabilities."""
    graph = inference_graph(model)
    if name not in graph.nodes and name in model.graphs["train"].nodes:
        graph = model.graphs["train"]
    node = find_node(job, graph, name)
    tensor = tensor_of(node)
    if not isinstance(node.layer, ClassLoss):
        return _require_row_per_record(NetOutput(graph, tensor, isinstance(node.layer, End)))
    if isinstance(node.layer, SoftmaxLoss | SigmoidLoss):
        graph = replace(graph, nodes=dict(graph.nodes))
        tensor = _add_probabilities(graph, node)
    names = graph.inputs_of(node.sources[1].node)[0].class_names
    classes = (*names, *map(str, range(len(names), node.layer.classes)))[: node.layer.classes]
    return _require_row_per_record(NetOutput(graph, tensor, True, classes))


def _add_probabilities(graph: Graph, loss: Node) -> Tensor:
    """Add the softmax of a loss's scores. The sigmoid of one score is the softmax of 0 and it."""

    def add(name: str, *sources: Tensor, **fields: Any) -> Tensor:
        conf = LayerProto(name=f"{loss.name}/{name}", **fields)
        return Tensor(graph.add(class_of(conf)(conf), *sources).name)

    scores = loss.sources[0]
    if isinstance(loss.layer, SigmoidLoss):
        zero = add("zero", scores, type="kPow", pow_conf={"scale": 0})
        scores = add("both", zero, scores, type="kConcate", concate_conf={"concate_dim": 1})
    return add("probabilities", scores, type="kSoftmax")


def label_sources(graph: Graph, name: str) -> set[str]:
    """The input layers whose labels a node needs."""
    return {
        source.node
        for behind in graph.ancestry(name)
        for source in graph.nodes[behind].sources
        if isinstance(graph.nodes[source.node].layer, Input) and source.port not in (VALUES, IDS)
    }


def _require_row_per_record(output: NetOutput) -> NetOutput:
    graph = output.graph
    rows = graph.rows(graph.full_batch, 0, 1)
    for name in graph.ancestry(output.tensor.node):
        if any(rows[s].total != rows[Tensor(name)].total for s in graph.nodes[name].sources):
            raise InputError(
                f'layer "{name}" cuts or joins batches, so the net has no answer for each record. '
                "Ask for a layer before it."
            )
    return output
