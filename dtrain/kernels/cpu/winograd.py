"""Winograd convolution, for square filters of 3 or 5 at stride 1.

Tiles of the image and the filters are spread to a scheme's points. Each point then has a plane: one
matrix product over the channels, or over the tiles for the weight gradient. The results are
collected back. Planes are several times larger than their sources, so the largest are made a block
at a time, and used while they are in the cache.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from dtrain.kernels.cpu.library import Library, ceil_div, empty, odd_lines, require_size
from dtrain.kernels.cpu.product import PLANS_KEPT, Panels, Product, offsets
from dtrain.kernels.cpu.schemes import FILTER, INPUT, OUTPUT, SCHEMES, Scheme
from dtrain.kernels.cpu.target import LANES, TILE_ROWS
from dtrain.kernels.protocol import Array, Pair, Window

BLOCK_FLOATS = 240_000
"""The planes of one block, for each thread."""
# Below these, a block's product would spend its time on loading the other operand.
LEAST_ROWS, LEAST_DEPTH, LEAST_COLUMNS = 24, 64, 2 * LANES

# What moving a vector costs for each point or tap, in vector multiply-adds.
SPREAD_COST, COLLECT_COST, FILTER_COST, PACKING_COST = 14, 14, 14, 11
REQUIRED_GAIN = 1.15


def best_scheme(x_shape: Sequence[int], filters: int, window: Window, groups: int) -> Scheme | None:
    """The scheme that takes the least time over the three passes, if it clearly beats the sum."""
    batch, height, width, channels = x_shape
    taps, out_size = window.kernel[0], window.output_size(height, width)
    if (groups, window.stride, window.dilation, window.kernel[1]) != (1, (1, 1), (1, 1), taps):
        return None
    x_vectors, y_vectors = ceil_div(channels, LANES), ceil_div(filters, LANES)
    forward = taps**2 * channels * y_vectors
    backward = taps * filters * ceil_div(taps * channels, LANES)
    direct = batch * math.prod(out_size) * (2 * forward + backward) + 3 * PACKING_COST * forward

    def cost(scheme: Scheme) -> float:
        def one_pass(size: Sequence[int], depth: int, spread: int, collected: int) -> int:
            tiles = batch * math.prod(ceil_div(length, scheme.outputs) for length in size)
            per_tile = (depth + COLLECT_COST) * collected + SPREAD_COST * spread
            return tiles * per_tile + FILTER_COST * depth * collected

        passes = 2 * one_pass(out_size, channels, x_vectors, y_vectors)
        passes += one_pass((height, width), filters, y_vectors, x_vectors)
        return REQUIRED_GAIN * scheme.points**2 * passes

    fitting = [scheme for scheme in SCHEMES if scheme.taps == taps and cost(scheme) < direct]
    return min(fitting, key=cost, default=None) if batch else None


class _Planes:
    """c = a b in each plane. With `a_transposed`, a is stored a depth at a time."""

    def __init__(
        self, scheme: Scheme, rows: int, depth: int, columns: int, a_transposed: bool
    ) -> None:
        count = scheme.points**2
        a_count, a_length = (depth, rows) if a_transposed else (rows, depth)
        a_pitch, self.c_pitch = _pitch(a_length), _pitch(columns)
        self.a_plane, self.c_plane = odd_lines(a_count * a_pitch), odd_lines(rows * self.c_pitch)
        packed = depth * ceil_div(columns, LANES) * LANES
        self.b_plane = odd_lines(packed)
        runs = [(n * self.a_plane, n * self.c_plane) for n in range(count)]
        panels = Panels(columns, runs, gap=self.b_plane - packed)
        self.a_size, self.b_size, self.c_size = (
            count * plane for plane in (self.a_plane, self.b_plane, self.c_plane)
        )
        self.a_layout = np.array([(j, a_pitch) for j in range(0, a_length, LANES)])
        self.b_layout = np.array(
            [
                (panel.packed_column * depth + j, panel.width)
                for panel in panels.each[: panels.count // count]
                for j in range(0, panel.width, LANES)
            ]
        )
        row_pitch, depth_pitch = (1, a_pitch) if a_transposed else (a_pitch, 1)
        self.product = Product(
            a_rows=offsets((rows, row_pitch)),
            a_depths=offsets((depth, depth_pitch)),
            c_rows=offsets((rows, self.c_pitch)),
            panels=panels,
            row_block=rows,
        )


_planes = lru_cache(4 * PLANS_KEPT)(_Planes)


def _pitch(length: int) -> int:
    return odd_lines(length) if length % 256 == 0 else ceil_div(length, LANES) * LANES


def _blocks(total: int, most: int, unit: int) -> Iterator[range]:
    """Even blocks of whole units."""
    size = ceil_div(ceil_div(total, ceil_div(total, most)), unit) * unit
    return (range(start, min(start + size, total)) for start in range(0, total, size))


def _corners(scheme: Scheme, y_shape: Sequence[int], pad: Pair = (0, 0)) -> Array:
    """The image, row and column at which each tile starts, in y or in an x that is so padded."""
    batch, height, width, _ = y_shape
    grid = np.mgrid[:batch, : height : scheme.outputs, : width : scheme.outputs]
    return np.ascontiguousarray(grid.reshape(3, -1).T - (0, *pad))


class _Correlation:
    """The forward pass, and the input gradient, which is one with the filters flipped."""

    def __init__(
        self, scheme: Scheme, channels: int, y_shape: Sequence[int], pad: Pair, threads: int
    ) -> None:
        self.scheme, self.y_shape, filters = scheme, y_shape, y_shape[3]
        self.x_corners, self.y_corners = _corners(scheme, y_shape, pad), _corners(scheme, y_shape)
        tiles, room = len(self.y_corners), threads * BLOCK_FLOATS // scheme.points**2
        tile_blocks, filter_blocks = [range(tiles)], [range(filters)]
        if tiles >= filters:
            most = max(threads * LEAST_ROWS, filters // 4, room // (channels + filters))
            tile_blocks = list(_blocks(tiles, most, math.lcm(*TILE_ROWS)))
        else:
            most = max(LEAST_COLUMNS, room // (channels + tiles))
            filter_blocks = list(_blocks(filters, most, LEAST_COLUMNS))
        self.blocks = [
            (rows, columns, _planes(scheme, len(rows), channels, len(columns), False))
            for rows in tile_blocks
            for columns in filter_blocks
        ]

    def run(
        self, library: Library, x: Array, weight: Array, bias: Array | None, flipped: bool
    ) -> Array:
        scheme, y, largest = self.scheme, empty(*self.y_shape), self.blocks[0][2]
        a, b, c = empty(largest.a_size), empty(largest.b_size), empty(largest.c_size)
        cells, weight = scheme.taps**2, weight.reshape(-1)
        pitches = (y.shape[3] * cells, cells) if flipped else (cells, x.shape[3] * cells)
        for tiles, filters, planes in self.blocks:
            if filters.start == 0:
                corners = self.x_corners[tiles.start : tiles.stop]
                _spread(library, scheme, INPUT, x, corners, a, planes.a_plane, planes.a_layout)
            if tiles.start == 0:
                library.run(
                    *("spread_filters", x.shape[3], 2 * planes.b_size),
                    *(scheme.matrix_number(FILTER), scheme.taps),
                    *(weight[filters.start * pitches[1] :], *pitches, len(filters), flipped),
                    *(b, planes.b_plane, planes.b_layout),
                )
            planes.product.run(library, a, b, c)
            library.run(
                *("collect_image", len(tiles), planes.c_size),
                *(scheme.matrix_number(OUTPUT), scheme.outputs, c, planes.c_plane, planes.c_pitch),
                *(self.y_corners[tiles.start :], y, *y.shape[1:], filters.start, filters.stop),
                bias,
            )
        return y


class _WeightGradient:
    """Sums over the tiles, in blocks that the number of threads does not change."""

    def __init__(
        self, scheme: Scheme, channels: int, y_shape: Sequence[int], pad: Pair, threads: int
    ) -> None:
        self.scheme, filters = scheme, y_shape[3]
        self.x_corners, self.y_corners = _corners(scheme, y_shape, pad), _corners(scheme, y_shape)
        tiles, room = len(self.y_corners), BLOCK_FLOATS // scheme.points**2
        if tiles >= filters:
            most_tiles = max(LEAST_DEPTH, filters // 2, room // (channels + filters))
            most_filters = filters
        else:
            most_tiles, most_filters = tiles, threads * max(LEAST_ROWS, room // (channels + tiles))
        self.blocks = [
            (depths, rows, _planes(scheme, len(rows), len(depths), channels, True))
            for depths in _blocks(tiles, most_tiles, 1)
            for rows in _blocks(filters, most_filters, LANES)
        ]

    def run(self, library: Library, x: Array, dy: Array, out: Array, accumulate: bool) -> None:
        scheme, largest = self.scheme, self.blocks[0][2]
        a, b, c = empty(largest.a_size), empty(largest.b_size), empty(largest.c_size)
        for tiles, filters, planes in self.blocks:
            if filters.start == 0:
                corners = self.x_corners[tiles.start : tiles.stop]
                _spread(library, scheme, INPUT, x, corners, b, planes.b_plane, planes.b_layout)
            corners = self.y_corners[tiles.start : tiles.stop]
            _spread(
                library, scheme, OUTPUT, dy, corners, a, planes.a_plane, planes.a_layout, filters
            )
            planes.product.run(library, a, b, c, accumulate=tiles.start > 0)
            if tiles.stop == len(self.y_corners):
                library.run(
                    *("collect_filters", len(filters), 2 * planes.c_size),
                    *(scheme.matrix_number(FILTER), scheme.taps, c, planes.c_plane, planes.c_pitch),
                    *(out.reshape(dy.shape[3], -1)[filters.start :], x.shape[3], accumulate),
                )


def _spread(
    library: Library,
    scheme: Scheme,
    role: int,
    x: Array,
    corners: Array,
    planes: Array,
    plane_pitch: int,
    layout: Array,
    channels: range | None = None,
) -> None:
    channels = channels or range(x.shape[3])
    image = x, *x.shape[1:], channels.start, channels.stop
    arguments = scheme.matrix_number(role), *image, corners, planes, plane_pitch, layout
    library.run("spread_image", len(corners), scheme.points**2 * plane_pitch, *arguments)


class WinogradConvolution:
    def __init__(
        self, scheme: Scheme, x_shape: Sequence[int], filters: int, window: Window, threads: int
    ) -> None:
        self.scheme, self.x_shape, self.pad, self.threads = scheme, x_shape, window.pad, threads
        self.y_shape = (x_shape[0], *window.output_size(*x_shape[1:3]), filters)
        self.channels, self.filters = x_shape[3], filters
        self.weight_size = filters * self.channels * scheme.taps**2

    def forward(self, library: Library, x: Array, weight: Array, bias: Array | None) -> Array:
        require_size(self.weight_size, weight)
        require_size(self.filters, bias)
        return self._forward.run(library, x, weight, bias, flipped=False)

    def input_gradient(self, library: Library, dy: Array, weight: Array) -> Array:
        require_size(self.weight_size, weight)
        return self._backward.run(library, dy.reshape(self.y_shape), weight, None, flipped=True)

    def weight_gradient(
        self, library: Library, x: Array, dy: Array, out: Array, accumulate: bool
    ) -> None:
        require_size(self.weight_size, out)
        self._weight_gradient.run(library, x, dy.reshape(self.y_shape), out, accumulate)

    @cached_property
    def _weight_gradient(self) -> _WeightGradient:
        return _WeightGradient(self.scheme, self.channels, self.y_shape, self.pad, self.threads)

    @cached_property
    def _forward(self) -> _Correlation:
        return _Correlation(self.scheme, self.channels, self.y_shape, self.pad, self.threads)

    @cached_property
    def _backward(self) -> _Correlation:
        top, left = (self.scheme.taps - 1 - pad for pad in self.pad)
        return _Correlation(self.scheme, self.filters, self.x_shape, (top, left), self.threads)
