"""Generates text from a trained character model, one byte at a time."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dtrain.data.formats.text import numbering, show_bytes
from dtrain.errors import InputError, RunError
from dtrain.kernels.protocol import Array, Kernels, random_key
from dtrain.layers.base import Context, Param
from dtrain.layers.ids import NextId
from dtrain.layers.loss import ClassLoss, LikelihoodLoss
from dtrain.layers.text import TextInput
from dtrain.net.graph import Graph, Node, Tensor


class Stepper:
    """Runs an unrolled net a time step at a time. Step t runs copy t, or else the last copy."""

    def __init__(self, graph: Graph, params: Mapping[str, Array], kernels: Kernels) -> None:
        self.graph, self.params, self.kernels = graph, params, kernels
        self.loss, self.text = _last_prediction(graph)
        self.scores = self.loss.sources[0]
        self.last = _time(graph.nodes[self.scores.node])
        needed = {graph.nodes[name].layer.written_name for name in graph.ancestry(self.scores.node)}
        self.copies: dict[int, list[Node]] = defaultdict(list)
        for node in graph.nodes.values():
            if node.layer.written_name in needed and node.layer is not self.text:
                self.copies[_time(node)].append(node)
                if not node.sources or any(self._lag(node, each) < 0 for each in node.sources):
                    raise InputError(
                        f'layer "{node.layer.written_name}" needs more than the text so far, so '
                        "the net cannot write."
                    )
        self.history: deque[dict[str, Sequence[Array]]] = deque(maxlen=self.last + 1)

    def feed(self, id_: int) -> Array:
        """Take the next id, and give each id's log chance of following it, up to a constant."""
        now: dict[str, Sequence[Array]] = {self.text.name: [np.array([id_], np.int64)]}
        self.history.appendleft(now)
        row = np.zeros(1, np.int64)
        for node in self.copies[len(self.history) - 1]:
            context = Context(self.kernels, 0, False, [row] * len(node.shapes), total_rows=1)
            context.params = [Param(self.params[name]) for name in node.params]
            xs = [self._value(source, self._lag(node, source)) for source in node.sources]
            now[node.layer.written_name], _ = node.layer.forward(context, *xs)
        size = len(self.text.vocabulary)
        if self.graph.nodes[self.scores.node].layer.written_name not in now:
            return np.zeros(size)  # A shift has left the first steps without a prediction.
        scores = self.kernels.flatten(self._value(self.scores, 0))
        loss = self.loss.layer
        if isinstance(loss, LikelihoodLoss) and not loss.conf.nllloss_conf.log_input:
            scores = self.kernels.log(scores)
        return np.asarray(scores[0, :size], np.float64)

    def _lag(self, reader: Node, source: Tensor) -> int:
        node = self.graph.nodes[source.node]
        return _time(reader) - (source.port if node.layer is self.text else _time(node))

    def _value(self, source: Tensor, lag: int) -> Array:
        layer = self.graph.nodes[source.node].layer
        return self.history[lag][layer.written_name][0 if layer is self.text else source.port]


def _time(node: Node) -> int:
    return node.layer.conf.unroll_index


def _last_prediction(graph: Graph) -> tuple[Node, TextInput]:
    """The latest loss whose labels are the byte after its scores' time step, and their text."""
    found = []
    for node in graph.nodes.values():
        if isinstance(node.layer, ClassLoss) and node.layer.scale:
            scores, labels = node.sources
            if isinstance((source := graph.nodes[labels.node]).layer, NextId):
                labels = source.sources[0]
            text = graph.nodes[labels.node].layer
            if isinstance(text, TextInput) and labels.port == _time(graph.nodes[scores.node]) + 1:
                found.append((labels.port, node, text))
    if not found:
        raise InputError(
            "the net does not predict the next character of a text at each time step. Train one "
            "that leads from a kCharRNN layer to a kSoftmaxLoss."
        )
    _, loss, text = max(found, key=lambda each: each[0])
    return loss, text


class TextGenerator:
    """Continues a prompt. The same model, prompt, temperature and seed give the same bytes."""

    def __init__(self, stepper: Stepper, prompt: bytes, temperature: float, seed: int) -> None:
        self.stepper, self.temperature, self.seed = stepper, temperature, seed
        self.vocabulary = vocabulary = self.stepper.text.vocabulary
        if unknown := bytes(dict.fromkeys(prompt.translate(None, vocabulary))):
            raise InputError(
                f"the model's vocabulary lacks {show_bytes(unknown)} of the prompt. Use only "
                "characters of the training text."
            )
        self.scores = np.zeros(len(vocabulary))
        start = b"\n" if b"\n" in vocabulary else b""
        for id_ in numbering(vocabulary)[list(prompt or start)]:
            self.scores = self.stepper.feed(id_)

    def write(self, length: int) -> Iterator[bytes]:
        draw, key = np.empty(1, np.float32), random_key(self.seed, "generate")
        for position in range(length):
            self.stepper.kernels.fill_uniform(draw, key, position, 0, 1)
            id_ = choose(self.scores, self.temperature, float(draw[0]))
            yield self.vocabulary[id_ : id_ + 1]
            self.scores = self.stepper.feed(id_)


def choose(scores: Array, temperature: float, draw: float) -> int:
    """Where a draw from [0, 1) falls in softmax(scores / temperature)."""
    if not np.isfinite(scores.max()):
        raise RunError("the model's scores are not finite. Train it again with a lower base_lr.")
    if not temperature:
        return int(scores.argmax())
    with np.errstate(over="ignore"):
        bounds = np.exp((scores - scores.max()) / temperature).cumsum()
    return int(bounds.searchsorted(draw * bounds[-1], "right"))
