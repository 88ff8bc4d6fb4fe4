"""Which of a net's tensors is its answer."""

from dataclasses import replace
from typing import NamedTuple

from dtrain.errors import InputError, suggest
from dtrain.layers.arithmetic import Pow
from dtrain.layers.base import End
from dtrain.layers.binary import SigmoidLoss
from dtrain.layers.connection import Concate
from dtrain.layers.inputs import IDS, VALUES, Input
from dtrain.layers.loss import ClassLoss, Loss, SoftmaxLoss
from dtrain.layers.normalisation import Softmax
from dtrain.layers.rbm import Visible
from dtrain.net.graph import Graph, Node, Tensor
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.layer_pb2 import LayerProto


class NetOutput(NamedTuple):
    graph: Graph
    tensor: Tensor
    is_answer: bool  # Or else it is some layer's features.
    classes: tuple[str, ...] = ()  # What each value stands for, if it classifies.


def inference_graph(model: Model) -> Graph:
    return next(model.graphs[p] for p in ("test", "validate", "train") if p in model.graphs)


def main_end(job: JobProto, graph: Graph) -> Node:
    """The loss of greatest weight and, of equals, the last in the file."""
    places = {conf.name: place for place, conf in enumerate(job.neuralnet.layer)}

    def rank(node: Node) -> tuple[float, int]:
        return node.layer.scale if isinstance(node.layer, Loss) else -1, places.get(
            node.layer.written_name, -1
        )

    return max((node for node in graph.nodes.values() if isinstance(node.layer, End)), key=rank)


def find_node(job: JobProto, graph: Graph, name: str | None) -> Node:
    if name is None:
        return main_end(job, graph)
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
        return _with_rows_kept(NetOutput(graph, tensor, isinstance(node.layer, End)))
    if isinstance(node.layer, SigmoidLoss):
        graph, tensor = _beside_zero(graph, tensor, node.name)
    if isinstance(node.layer, SoftmaxLoss | SigmoidLoss):
        softmax = Softmax(LayerProto(name=f"{node.name}/probabilities", type="kSoftmax"))
        added = Node(softmax.name, softmax, (tensor,), ((node.layer.classes,),), {})
        graph, tensor = replace(graph, nodes={**graph.nodes, added.name: added}), Tensor(added.name)
    behind_labels = graph.ancestry(node.sources[1].node)
    names = next(layer.class_names for layer in graph.inputs if layer.name in behind_labels)
    classes = (*names, *map(str, range(len(names), node.layer.classes)))[: node.layer.classes]
    return _with_rows_kept(NetOutput(graph, tensor, True, classes))


def _beside_zero(graph: Graph, score: Tensor, name: str) -> tuple[Graph, Tensor]:
    """The two scores whose softmax is the sigmoid of one."""
    shape = graph.shape(score)
    zero = Pow(LayerProto(name=f"{name}/zero", type="kPow", pow_conf={"scale": 0}))
    both = Concate(
        LayerProto(name=f"{name}/both", type="kConcate", concate_conf={"concate_dim": 1})
    )
    zero.setup(shape)
    added = [
        Node(zero.name, zero, (score,), (shape,), {}),
        Node(both.name, both, (Tensor(zero.name), score), tuple(both.reshape(shape, shape)), {}),
    ]
    return replace(graph, nodes=graph.nodes | {n.name: n for n in added}), Tensor(both.name)


def inputs_behind(graph: Graph, *names: str) -> list[Input]:
    behind = graph.ancestry(*names)
    return [layer for layer in graph.inputs if layer.name in behind]


def label_sources(graph: Graph, name: str) -> set[str]:
    """The input layers whose labels a node needs."""
    return {
        source.node
        for behind in graph.ancestry(name)
        for source in graph.nodes[behind].sources
        if isinstance(graph.nodes[source.node].layer, Input) and source.port not in (VALUES, IDS)
    }


def _with_rows_kept(output: NetOutput) -> NetOutput:
    graph = output.graph
    rows = graph.rows(graph.full_batch, 0, 1)
    for name in graph.ancestry(output.tensor.node):
        if any(rows[s].total != rows[Tensor(name)].total for s in graph.nodes[name].sources):
            raise InputError(
                f'layer "{name}" cuts or joins batches, so the net has no answer for each record. '
                "Ask for a layer before it."
            )
    return output
