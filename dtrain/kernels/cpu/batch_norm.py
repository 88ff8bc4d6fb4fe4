"""CPU kernels for batch normalisation."""

import math
from collections.abc import Sequence

import numpy as np

from dtrain.kernels.cpu.library import Library, ceil_div, empty, require_size
from dtrain.kernels.cpu.target import LANES
from dtrain.kernels.protocol import Array, NormStatistics

BLOCK = 64
"""Terms in one running sum. The shape alone fixes the blocks, so threads change no bit."""


class BatchNormKernels:
    """The part of `CpuKernels` that measures and normalises channels."""

    _library: Library

    def moments(self, x: Array) -> Array:
        pixels, channels = math.prod(x.shape[:-1]), x.shape[-1]
        blocks = empty(ceil_div(pixels, BLOCK), 3, channels)
        self._library.call("block_moments", len(blocks), x.size, x, pixels, channels, BLOCK, blocks)
        return self._merged(blocks)

    def merge_moments(self, parts: Sequence[Array]) -> Array:
        return self._merged(np.array(parts))

    def _merged(self, parts: Array) -> Array:
        channels = parts.shape[-1]
        while len(parts) != 1:
            merged = empty(max(1, ceil_div(len(parts), BLOCK)), 3, channels)
            arguments = parts, len(parts), channels, BLOCK, merged
            self._library.call("merge_moments", len(merged), parts.size, *arguments)
            parts = merged
        return parts.reshape(3, channels)

    def batch_norm(self, x: Array, statistics: NormStatistics, weight: Array, bias: Array) -> Array:
        y, channels = empty(*x.shape), x.shape[-1]
        require_size(channels, bias)
        scale = self._factors(channels, statistics, weight, None)[0]
        arguments = x, channels, statistics.mean, scale, bias, y
        self._library.call("rescale", math.prod(x.shape[:-1]), x.size, *arguments)
        return y

    def batch_norm_sums(self, x: Array, dy: Array, statistics: NormStatistics) -> Array:
        pixels, channels = math.prod(x.shape[:-1]), x.shape[-1]
        require_size(x.size, dy)
        require_size(channels, statistics.mean, statistics.variance)
        blocks = empty(ceil_div(pixels, BLOCK), 3, channels)
        arguments = x, dy, pixels, channels, BLOCK, *statistics, blocks
        self._library.call("block_norm_sums", len(blocks), x.size, *arguments)
        sums = empty(3, channels)
        columns = ceil_div(sums.size, LANES)
        self._library.call("add_rows", columns, 0, blocks, len(blocks), sums.size, sums, False)
        return sums

    def batch_norm_gradient(
        self, x: Array, dy: Array, statistics: NormStatistics, weight: Array, sums: Array | None
    ) -> Array:
        require_size(x.size, dy)
        dx, channels = empty(*x.shape), x.shape[-1]
        factors = self._factors(channels, statistics, weight, sums)
        arguments = x, dy, channels, statistics.mean, factors, dx
        self._library.call("norm_gradient", math.prod(x.shape[:-1]), x.size, *arguments)
        return dx

    def _factors(
        self, channels: int, statistics: NormStatistics, weight: Array, sums: Array | None
    ) -> Array:
        require_size(channels, statistics.mean, statistics.variance, weight)
        require_size(3 * channels, sums)
        factors = empty(3, channels)
        arguments = statistics.variance, statistics.epsilon, weight, sums, factors
        self._library.map("norm_factors", channels, *arguments)
        return factors
