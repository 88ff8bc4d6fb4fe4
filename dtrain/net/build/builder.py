"""From layer confs to a checked graph with shapes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from graphlib import CycleError, TopologicalSorter

from dtrain.data.dataset_info import DatasetInfo
from dtrain.errors import InputError, located
from dtrain.layers.base import End, Layer, class_of, written_name
from dtrain.layers.checks import require_at_least
from dtrain.layers.connection import Concate, Slice
from dtrain.layers.ids import Embedding, IdReader, NextId
from dtrain.layers.inputs import IDS, LABELS, TARGETS, VALUES, Input
from dtrain.layers.loss import ClassLoss, EuclideanLoss, LikelihoodLoss, SigmoidLoss
from dtrain.layers.output import Output
from dtrain.layers.shapes import show_shape
from dtrain.layers.text import TextInput
from dtrain.net.build.contrastive import open_rbms
from dtrain.net.build.phases import layers_of
from dtrain.net.build.shorthands import expand_shorthands, fold_parsers, with_sublayers
from dtrain.net.build.unroll import require_few_layers, unroll
from dtrain.net.graph import Graph, Node, Tensor
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.layer_pb2 import LayerProto

InfoReader = Callable[[Input], DatasetInfo]
# Only a typo reaches these sizes. Planning them would hang or exhaust memory.
MAX_BATCH_SIZE = 2**24
MAX_ROW_VALUES = 2**31
MAX_DENSE_VALUES = 2**36  # In one param.


def build_graph(
    job: JobProto, phase: str, read_info: InfoReader, trained: Sequence[Input]
) -> Graph:
    """`trained` are the inputs of the train net, whose classes those of other phases take."""
    confs = expand_shorthands(fold_parsers(layers_of(with_sublayers(job.neuralnet.layer), phase)))
    confs = unroll(open_rbms(confs, job.train_one_batch), job.neuralnet.unroll_len)
    require_few_layers(len(confs), job.micro_batches)
    builder = _Builder(confs, Graph(phase, {}), read_info)
    for conf in builder.ordered:
        with located(f'layer "{written_name(conf)}"'):
            builder.add(conf)
            if isinstance(layer := builder.graph.nodes[conf.name].layer, Input):
                layer.match_training(trained)
    if not builder.graph.ends:
        raise InputError(f"the {phase} net has no loss. End it with a kSoftmaxLoss layer.")
    return builder.graph


class _Builder:
    """Adds layers to a graph in order, and finds the output of each source that they read."""

    def __init__(self, confs: dict[str, LayerProto], graph: Graph, read_info: InfoReader) -> None:
        self.confs, self.graph, self.read_info = confs, graph, read_info
        self.ordered = _sources_first(confs)
        # A layer's ancestors are a set of bits, since those of a long chain are quadratic in size.
        self.positions = {conf.name: position for position, conf in enumerate(self.ordered)}
        self.ancestry: dict[str, int] = {}
        self.latest_time: dict[str, int] = {}  # The last time step that each layer depends on.
        for position, conf in enumerate(self.ordered):
            above = map(self.ancestry.__getitem__, conf.srclayers)
            self.ancestry[conf.name] = reduce(operator.or_, above, 1 << position)
            times = map(self.latest_time.__getitem__, conf.srclayers)
            self.latest_time[conf.name] = max([conf.unroll_index, *times])
        # Each layer's readers as (name, position in srclayers), in the order of the file.
        self.readers: dict[str, list[tuple[str, int]]] = {name: [] for name in confs}
        for conf in confs.values():
            for position, source in enumerate(conf.srclayers):
                if not self._only_names_labels(conf, position):
                    self.readers[source].append((conf.name, position))

    def _depends_on(self, name: str, ancestor: str) -> bool:
        return bool(self.ancestry[name] >> self.positions[ancestor] & 1)

    def _only_names_labels(self, conf: LayerProto, position: int) -> bool:
        """Whether a loss names a layer that its scores came through, and so takes no part of it."""
        if position != 1:
            return False
        reads_labels = issubclass(class_of(conf), ClassLoss | Output)
        return reads_labels and self._depends_on(conf.srclayers[0], conf.srclayers[1])

    def add(self, conf: LayerProto) -> None:
        if not conf.HasField("type"):
            raise InputError("it has no type. Add one, such as type: kInnerProduct.")
        if conf.partition_dim not in (0, 1, -1):
            raise InputError(f"partition_dim is {conf.partition_dim}. Use 0, 1 or -1.")
        require_at_least(0, partition_id=conf.partition_id)
        layer = class_of(conf)(conf)
        counts = layer.source_counts
        if len(conf.srclayers) not in counts:
            wanted = f"at least {counts[0]}" if len(counts) > 2 else " or ".join(map(str, counts))
            raise InputError(
                f"it has {len(conf.srclayers)} srclayers. Give a {layer.type_name} {wanted}."
            )
        sources = [
            self._source(layer, position)
            for position in range(len(conf.srclayers))
            if not self._only_names_labels(conf, position)
        ]
        if isinstance(layer, Input):
            layer.info = self.read_info(layer)
        if isinstance(layer, Slice):
            self._count_parts(layer)
        if isinstance(layer, ClassLoss) or (isinstance(layer, Output) and self._has_labels(conf)):
            sources = [sources[0], self._labels(sources[-1], conf.srclayers[-1], LABELS, layer)]
        if isinstance(layer, EuclideanLoss) and self._targets_labels(sources):
            through = conf.srclayers[-1]
            start = sources[0] if self._depends_on(conf.srclayers[0], through) else sources[-1]
            sources = [sources[0], self._labels(start, through, TARGETS, layer)]
        if isinstance(layer, LikelihoodLoss | SigmoidLoss):
            layer.check_source(self.graph.nodes[sources[0].node].layer.type_name)
        _require_within_limits(self.graph.add(layer, *sources))
        if isinstance(layer, ClassLoss):
            for reader in self.graph.inputs_of(sources[1].node):
                reader.classes = min(reader.classes, layer.classes)
                if isinstance(layer, SigmoidLoss) and len(reader.class_names) > 2:
                    raise InputError(
                        f'it tells two classes apart, but layer "{reader.name}" has '
                        f"{len(reader.class_names)}. Correct the labels, or use a kSoftmaxLoss."
                    )
                reader.require_classes(layer.classes)

    def _source(self, layer: Layer, position: int) -> Tensor:
        conf = layer.conf
        source = self.graph.nodes[conf.srclayers[position]]
        if not source.shapes:
            raise InputError(f'it reads from "{source.name}", which ends a net. Read its source.')
        if isinstance(source.layer, Slice):
            return Tensor(source.name, self.readers[source.name].index((conf.name, position)))
        if isinstance(source.layer, TextInput):
            return Tensor(source.name, _text_port(source.layer, layer, position))
        if isinstance(source.layer, Input) and source.layer.info.id_columns:
            return Tensor(source.name, _table_port(source.layer, layer, position))
        return Tensor(source.name)

    def _count_parts(self, layer: Slice) -> None:
        readers = len(self.readers[layer.name])
        if not layer.sizes and not layer.conf.slice_conf.HasField("num_slices"):
            layer.parts = max(readers, 1)
        if readers > layer.parts:
            raise InputError(
                f"it makes {layer.parts} parts for {readers} readers. Make more parts, or put a "
                "kSplit behind one."
            )

    def _has_labels(self, output: LayerProto) -> bool:
        source = self.graph.nodes[output.srclayers[0]].layer
        is_labelled = isinstance(source, Input) and source.info.label_count == 1
        return is_labelled or len(output.srclayers) > 1

    def _targets_labels(self, sources: Sequence[Tensor]) -> bool:
        """Whether a distance is to the records' labels, and not to its second source's values."""
        if len(sources) == 1:
            return True
        size, target = math.prod(self.graph.shape(sources[0])), self.graph.nodes[sources[1].node]
        if isinstance(target.layer, Input):
            return target.layer.info.label_count == size
        return not self.graph.shape(sources[1])

    def _labels(self, tensor: Tensor, through: str, port: int, reader: Layer) -> Tensor:
        """The labels of a tensor's rows, from the input layer that is behind `through`."""
        node = self.graph.nodes[tensor.node]
        while node.sources and not _moves_rows(node.layer):
            if isinstance(node.layer, NextId):
                return tensor
            tensor = next(
                (source for source in node.sources if self._depends_on(source.node, through)),
                node.sources[0],
            )
            node = self.graph.nodes[tensor.node]
        if isinstance(node.layer, TextInput):
            return Tensor(node.name, node.layer.port_at(self._time(reader.conf)) + 1)
        if not node.sources:
            return Tensor(node.name, port)
        # Labels follow their rows through a copy of each layer that slices or joins batches.
        name = f"{node.name}/{'labels' if port == LABELS else 'targets'} of {through}"
        if name not in self.graph.nodes:
            conf = LayerProto(name=name, type=node.layer.conf.type)
            conf.slice_conf.num_slices = len(node.shapes)
            sources = [self._labels(source, through, port, reader) for source in node.sources]
            _require_within_limits(self.graph.add(type(node.layer)(conf), *sources))
        return Tensor(name, tensor.port)

    def _time(self, conf: LayerProto) -> int:
        """A copy's time step or, for a layer that is not unrolled, the latest that it sees."""
        if conf.HasField("unroll_index"):
            return conf.unroll_index
        return self.latest_time[conf.name]


def _text_port(text: TextInput, reader: Layer, position: int) -> int:
    """The output of a text that holds the ids which a layer reads in its time step."""
    port = text.port_at(reader.conf.unroll_index)
    if isinstance(reader, IdReader):
        reader.text = text
        return port + reader.steps_ahead
    if not (isinstance(reader, ClassLoss) and position == 1):
        raise InputError(f'"{text.name}" gives ids. Put a kOneHot or kEmbedding layer in between.')
    return port


def _table_port(table: Input, reader: Layer, position: int) -> int:
    """The output that a layer reads of a table with id columns."""
    if isinstance(reader, Embedding):
        reader.id_source = table
        return IDS
    if not table.info.value_count and not (isinstance(reader, End) and position == 1):
        raise InputError(f'"{table.name}" has only id columns. Put a kEmbedding layer in between.')
    return VALUES


def _moves_rows(layer: Layer) -> bool:
    return isinstance(layer, Slice | Concate) and layer.axis == 0


def _sources_first(confs: dict[str, LayerProto]) -> list[LayerProto]:
    sorter = TopologicalSorter({name: list(conf.srclayers) for name, conf in confs.items()})
    try:
        return [confs[name] for name in sorter.static_order()]
    except CycleError as error:
        cycle = " -> ".join(f'"{name}"' for name in error.args[1])
        raise InputError(f"layers form a cycle: {cycle}. Change one of their srclayers.") from None


def _require_within_limits(node: Node) -> None:
    if isinstance(node.layer, Input) and node.layer.batch_size > MAX_BATCH_SIZE:
        raise InputError(
            f"a batch has {node.layer.batch_size:,} rows. Make it at most {MAX_BATCH_SIZE:,}."
        )
    for shape in node.shapes:
        if math.prod(shape) > MAX_ROW_VALUES:
            raise InputError(
                f"one row of its result is {show_shape(shape)}, past the limit of "
                f"{MAX_ROW_VALUES:,} values. Make the layer smaller."
            )
    for role, shape in node.param_shapes.items():
        if math.prod(shape) > MAX_DENSE_VALUES and not node.layer.is_sparse:
            raise InputError(
                f"its {role} has shape {list(shape)}, past the limit of {MAX_DENSE_VALUES:,} "
                "values. Make the layer or its source smaller."
            )
