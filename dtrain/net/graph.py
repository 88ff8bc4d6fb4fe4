"""One phase's net as a graph of layers and whole tensors, before it is partitioned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtrain.errors import located
from dtrain.even_split import even_share
from dtrain.layers.base import End, Layer
from dtrain.layers.inputs import Input
from dtrain.layers.loss import Loss
from dtrain.layers.output import Output
from dtrain.layers.shapes import Rows, Shape


class Tensor(NamedTuple):
    """An output of a node."""

    node: str
    port: int = 0


@dataclass
class Node:
    """A layer in a graph, with its sources and the shapes that follow from them."""

    name: str
    layer: Layer
    sources: tuple[Tensor, ...]
    shapes: tuple[Shape, ...]  # Of its outputs.
    param_shapes: Mapping[str, tuple[int, ...]]  # By role.
    params: tuple[str, ...] = ()  # By name, once sharing is resolved.


# The rows that each input layer reads in one pass, in the order of `Graph.inputs`.
BatchSizes = tuple[int, ...]


@dataclass
class Graph:
    """The net of one phase."""

    phase: str
    nodes: dict[str, Node]  # Sources come before their readers.

    def add(self, layer: Layer, *sources: Tensor) -> Node:
        """Set a layer up for the shapes of its sources, and append it as a node."""
        shapes = [self.shape(source) for source in sources]
        param_shapes = layer.setup(*shapes) or {}
        node = Node(layer.name, layer, sources, tuple(layer.reshape(*shapes)), param_shapes)
        self.nodes[node.name] = node
        return node

    def shape(self, tensor: Tensor) -> Shape:
        return self.nodes[tensor.node].shapes[tensor.port]

    def source_shapes(self, node: Node) -> list[Shape]:
        return [self.shape(source) for source in node.sources]

    @property
    def written_layers(self) -> dict[str, Node]:
        """A node for each layer of the job; of an unrolled one, its last copy."""
        return {node.layer.written_name: node for node in self.nodes.values()}

    @property
    def inputs(self) -> list[Input]:
        return [node.layer for node in self.nodes.values() if isinstance(node.layer, Input)]

    @property
    def losses(self) -> list[str]:
        return [node.name for node in self.nodes.values() if isinstance(node.layer, Loss)]

    @property
    def ends(self) -> list[str]:
        return [node.name for node in self.nodes.values() if isinstance(node.layer, End)]

    @property
    def outputs(self) -> list[Output]:
        return [node.layer for node in self.nodes.values() if isinstance(node.layer, Output)]

    def ancestry(self, *names: str) -> set[str]:
        """These nodes, and all that they read from, however indirectly."""
        found = set(names)
        for node in reversed(self.nodes.values()):
            if node.name in found:
                found.update(source.node for source in node.sources)
        return found

    def inputs_of(self, *names: str) -> list[Input]:
        """The input layers that these nodes depend on."""
        ancestry = self.ancestry(*names)
        return [layer for layer in self.inputs if layer.name in ancestry]

    @property
    def full_batch(self) -> BatchSizes:
        return tuple(layer.batch_size for layer in self.inputs)

    def rows_read(self, name: str) -> int:
        """The rows that a layer reads from a full batch."""
        return self.rows(self.full_batch, 0, 1)[self.nodes[name].sources[0]].total

    def batches(self, steps: int) -> Iterator[BatchSizes]:
        """The passes of one test: `steps` full batches or, for -1, every record once."""
        if steps >= 0:
            yield from (self.full_batch for _ in range(steps))
            return
        left = [layer.info.records for layer in self.inputs]
        while any(left):
            yield (sizes := tuple(map(min, left, self.full_batch)))
            left = [count - size for count, size in zip(left, sizes, strict=True)]

    def rows(self, sizes: BatchSizes, micro_batch: int, micro_batches: int) -> dict[Tensor, Rows]:
        """The rows of every tensor that belong to one micro-batch."""
        rows: dict[Tensor, Rows] = {}
        input_sizes = iter(sizes)
        for node in self.nodes.values():
            sources = [rows[source] for source in node.sources]
            if isinstance(node.layer, Input):
                size = next(input_sizes)
                own = even_share(size, micro_batches, micro_batch)
                sources = [Rows(np.arange(own.start, own.stop, dtype=np.int64), size)]
            with located(f'layer "{node.name}"'):
                outputs = node.layer.output_rows(len(node.shapes), *sources)
            rows.update((Tensor(node.name, port), found) for port, found in enumerate(outputs))
        return rows
