"""Counts which class a net takes each class for, in tests and validations."""

from collections import Counter
from functools import partial

from dtrain.kernels.protocol import Array
from dtrain.layers.loss import ClassLoss
from dtrain.net.graph import Graph
from dtrain.net.run.neural_net import NeuralNet

MOST_CLASSES = 1024


def judges(graph: Graph) -> list[ClassLoss]:
    """The first layer that the accuracy comes from, with its copies in time."""
    layers = [node.layer for node in graph.nodes.values() if isinstance(node.layer, ClassLoss)]
    first = min(layers, key=lambda layer: (layer.top_k, layer.trains), default=None)
    if not first or first.classes > MOST_CLASSES:
        return []
    return [layer for layer in layers if layer.written_name == first.written_name]


def count_confusion(net: NeuralNet) -> Counter[int]:
    """Counts that the net's passes add to from here on, by `label * MOST_CLASSES + guess`."""
    counts, kernels = Counter[int](), net.kernels

    def count(layer: ClassLoss, scores: Array, labels: Array) -> None:
        guesses = kernels.best_indices(layer.class_scores(kernels, scores), 1)
        cells = kernels.download(labels) * MOST_CLASSES
        counts.update((cells + kernels.download(guesses).astype(int).ravel()).tolist())

    net.watchers = {layer: partial(count, layer) for layer in judges(net.net.graph)}
    return counts
