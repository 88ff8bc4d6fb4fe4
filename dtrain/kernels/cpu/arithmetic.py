"""CPU kernels for arithmetic on elements and rows, and for ranking scores."""

import math
from collections.abc import Sequence

import numpy as np

from dtrain.kernels.cpu.library import Library, empty, require_size
from dtrain.kernels.protocol import Array

LARGEST_WHOLE_POWER = 2**62


class ArithmeticKernels:
    """The part of `CpuKernels` that works element by element or row by row."""

    _library: Library

    def _map(self, name: str, inputs: Sequence[Array], *constants: float) -> Array:
        y = empty(*inputs[0].shape)
        require_size(y.size, *inputs)
        self._library.map(name, y.size, *inputs, *constants, y)
        return y

    def subtract(self, a: Array, b: Array) -> Array:
        return self._map("subtract", (a, b))

    def multiply(self, a: Array, b: Array) -> Array:
        return self._map("times", (a, b))

    def divide(self, a: Array, b: Array) -> Array:
        return self._map("divide", (a, b))

    def affine(self, x: Array, scale: float, shift: float) -> Array:
        return self._map("affine", (x,), scale, shift)

    def times_sign(self, x: Array, signs: Array) -> Array:
        return self._map("times_sign", (x, signs))

    def log(self, x: Array) -> Array:
        return self._map("logarithm", (x,))

    def exp(self, x: Array) -> Array:
        return self._map("exponential", (x,))

    def power(self, x: Array, exponent: float) -> Array:
        if exponent % 1 == 0 and abs(exponent) <= LARGEST_WHOLE_POWER:
            return self._map("whole_power", (x,), int(exponent))
        return self._map("real_power", (x,), exponent)

    def add_bias(self, x: Array, bias: Array) -> Array:
        require_size(x.shape[-1], bias)
        y = empty(*x.shape)
        self._library.call("add_to_rows", math.prod(x.shape[:-1]), x.size, x, bias.size, bias, y)
        return y

    def row_sums(self, x: Array) -> Array:
        y = empty(len(x), 1)
        self._library.call("row_sums", len(x), x.size, x, math.prod(x.shape[1:]), y)
        return y

    def fill_rows(self, values: Array, shape: Sequence[int]) -> Array:
        require_size(shape[0], values)
        y = empty(*shape)
        self._library.call("fill_rows", len(y), y.size, values, math.prod(shape[1:]), y)
        return y

    def sum_of_squares(self, x: Array) -> float:
        return float(self.row_sums(self.multiply(x, x)).sum(dtype=np.float64))

    def best_indices(self, scores: Array, count: int) -> Array:
        rows, classes = scores.shape
        y = empty(rows, min(count, classes))
        self._library.call("best_indices", rows, scores.size, scores, classes, y.shape[1], y)
        return y

    def count_correct(self, scores: Array, labels: Array, top_k: int) -> int:
        rows, classes = scores.shape
        require_size(rows, labels)
        ranks = np.empty(rows, np.int64)
        self._library.call("label_ranks", rows, scores.size, scores, classes, labels, ranks)
        return int(np.count_nonzero(ranks < top_k))

    def likelihood_loss(
        self, chances: Array, labels: Array, is_log: bool, scale: float
    ) -> tuple[float, Array]:
        rows, classes = chances.shape
        require_size(rows, labels)
        losses, gradient = empty(rows), empty(rows, classes)
        arguments = chances, classes, labels, is_log, scale, losses, gradient
        self._library.call("likelihood", rows, chances.size, *arguments)
        return float(losses.sum(dtype=np.float64)), gradient
