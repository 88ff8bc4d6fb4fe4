"""Runs part of a graph in this process, as the only worker of a plan."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import NoReturn, cast

import numpy as np

from dtrain.api.inputs import reads_stores
from dtrain.api.sparse_tables import take_rows
from dtrain.data.dataset_info import Store
from dtrain.data.ids import IdStore
from dtrain.kernels.cpu import load_kernels
from dtrain.kernels.protocol import Array, ServerKernels
from dtrain.layers.base import Context, End, Forward, Gradients, Layer
from dtrain.layers.inputs import VALUES, Input
from dtrain.layers.store_input import StoreInput
from dtrain.machine import usable_cores
from dtrain.net.graph import BatchSizes, Graph, Node, Tensor
from dtrain.net.partition.placement import place
from dtrain.net.partition.rewrite import partition
from dtrain.net.run.neural_net import NeuralNet
from dtrain.proto.layer_pb2 import LayerProto
from dtrain.proto.updater_pb2 import ParamGenProto
from dtrain.ps.params import ParamSpec
from dtrain.ps.rows import lazy_zeros
from dtrain.score import Score

# Backward goes only as far as there are params, so a Tap has one, with no elements.
_NOTHING = ParamSpec("/nothing", (0,), ParamGenProto(), lr_scale=1, wd_scale=1)


@cache
def local_kernels() -> ServerKernels:
    return load_kernels(usable_cores())


class Probe(End):
    """Keeps its source's value, and sends back the gradient that it is handed."""

    trains = True
    value: Array
    gradient: Array | None = None

    def forward(self, context: Context, x: Array) -> Forward:
        self.value = x
        return [], x.shape

    def backward(self, context: Context, shape: tuple[int, ...]) -> Gradients:
        return [context.kernels.zeros(shape) if self.gradient is None else self.gradient]


class Tap(Layer):
    """Passes its source on, and keeps the gradient that comes back."""

    gradient: Array

    def forward(self, context: Context, x: Array) -> Forward:
        return [x], None

    def backward(self, context: Context, saved: None, dy: Array) -> Gradients:
        self.gradient = dy
        return [None]


class Feed(Input):
    """Stands in for an input layer, and reads what it is told to."""

    def __init__(self, original: Input) -> None:
        super().__init__(original.conf)
        self.original = original
        self.use(None)

    def use(self, store: Store | None, batch_size: int = 0, labelled: bool = True) -> None:
        """Read this store in its order, or else the layer's own data as the job says."""
        if store is None:
            self.reader = copy.copy(self.original)
        else:
            source = store if labelled else _Unlabelled(store)
            self.reader = reads_stores(self.original).reading(source, batch_size, labelled)
        self.info = self.reader.info if store is None else store.info
        self.batch_size = self.reader.batch_size

    def read(self, context: Context, step: int) -> list[Array]:
        return self.reader.read(context, step)


class _Unlabelled:
    """A store whose labels, if it has any, do not have to suit the net."""

    def __init__(self, store: Store) -> None:
        self.store, self.describe = store, store.describe
        self.info = store.info._replace(label_count=0, class_names=())

    def read(self, indices: Array) -> tuple[Array, Array]:
        return self.store.read(indices)[0], np.empty((len(indices), 0), np.int64)

    def read_ids(self, indices: Array) -> Array:
        return cast("IdStore", self.store).read_ids(indices)


class LocalWorker:
    """The nodes behind one output and some ends. It is also their `Params`."""

    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, ParamSpec],
        seed: int,
        output: Tensor | None,
        ends: Collection[str],
        training: bool,
        taps_inputs: bool,
    ) -> None:
        self.values: Mapping[str, Array] = {}
        self.gradients: dict[str, Array] = {}
        self.feeds: dict[str, Feed] = {}
        self.taps: dict[str, Tap] = {}
        self.probe = Probe(LayerProto(name="/output"))
        kept = graph.ancestry(*ends, *([output.node] if output else []))
        wanted = [node for node in graph.nodes.values() if node.name in kept]
        if output:
            wanted.append(Node(self.probe.name, self.probe, (output,), (), {}))
        nodes = self._wired(wanted, taps_inputs)
        self.graph = replace(graph, phase="train" if training else "test", nodes=nodes)
        specs = {**specs, _NOTHING.name: _NOTHING}
        parts = partition(self.graph, specs, place(self.graph, 1, 0, {}), 1, 1)
        self.tables = {name: _LocalTable(self, name) for name in specs if specs[name].is_sparse}
        self.net = NeuralNet(parts, 0, specs, self, _no_link, local_kernels(), seed, self.tables)

    def _wired(self, wanted: list[Node], taps_inputs: bool) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        tapped: dict[Tensor, Tensor] = {}
        for node in wanted:
            sources = tuple(tapped.get(source, source) for source in node.sources)
            nodes[node.name] = replace(node, sources=sources)
            if not isinstance(node.layer, Input):
                continue
            nodes[node.name].layer = self.feeds[node.name] = Feed(node.layer)
            values = Tensor(node.name, VALUES)
            is_read = any(values in reader.sources for reader in wanted)  # Or only its ids are.
            if taps_inputs and is_read and isinstance(node.layer, StoreInput):
                tap = self.taps[node.name] = Tap(LayerProto(name=f"{node.name}/tap"))
                nodes[tap.name] = Node(
                    tap.name, tap, (values,), node.shapes[:1], {}, (_NOTHING.name,)
                )
                tapped[values] = Tensor(tap.name)
        return nodes

    def forward(
        self, values: Mapping[str, Array], step: int, sizes: BatchSizes
    ) -> dict[str, Score]:
        self.values, self._pass = {**values, _NOTHING.name: np.zeros(0, np.float32)}, (step, sizes)
        return self.net.run(step, sizes, only_backward=False)

    def backward(self, gradient: Array | None) -> dict[str, Array]:
        self.probe.gradient, self.gradients = gradient, {}
        self.net.run(*self._pass, only_backward=True)
        self.gradients.pop(_NOTHING.name, None)
        return self.gradients

    def value(self, name: str, rows: range) -> Array:
        return self.values[name]

    def gradient(self, name: str, rows: range) -> Array:
        if name not in self.gradients:
            value = self.values[name]
            self.gradients[name] = (
                lazy_zeros(value.shape) if name in self.tables else np.zeros_like(value)
            )
        return self.gradients[name]

    def finish_gradient(self, name: str) -> None:
        pass


class _LocalTable:
    def __init__(self, worker: LocalWorker, name: str) -> None:
        self.worker, self.name = worker, name

    def pull(self, ids: Array) -> Array:
        return take_rows(self.worker.values[self.name], ids)

    def add(self, ids: Array, gradients: Array) -> None:
        self.worker.gradients[self.name][ids] += gradients

    def finish(self) -> None:
        pass


def _no_link(*_: object) -> NoReturn:
    raise AssertionError("a lone worker has no bridges")
